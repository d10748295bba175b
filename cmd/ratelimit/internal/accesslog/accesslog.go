// Package accesslog reads web servers' access logs, and gives their requests in
// order of time.
//
// It never guesses at a line. A wrong caller would lead to a wrong limit, so a line
// that can be read in two ways is refused, with the flag that would settle it.
package accesslog

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
)

// maxShown is how many bytes of a line a message quotes.
const maxShown = 200

// Options says how lines are read. The zero value reads the Common and Combined
// formats, and the JSON of Caddy and Traefik.
type Options struct {
	// Format describes every line, in the variables of nginx's log_format.
	Format string
	// Fields names the members of JSON lines. It rules out Format.
	Fields Fields
	// Trusted lists the proxies whose forwarding header is believed.
	Trusted []netip.Prefix
}

// Summary says what was doubtful in the files that a [Log] has read.
type Summary struct {
	// Skipped counts the lines that hold no request, less blank lines and comments.
	Skipped      int64
	FirstSkipped *BadLine
	// IgnoredForwards counts the requests of public peers that name another client.
	IgnoredForwards int64
}

// BadLine is a line that could not be read.
type BadLine struct {
	File  string `json:"file"`
	Line  int64  `json:"line"`
	Cause string `json:"cause"`
	Text  string `json:"text"` // the start of the line
}

func (b *BadLine) String() string {
	return fmt.Sprintf("%s:%d: %s: %s", b.File, b.Line, b.Cause, b.Text)
}

// Log is the requests of any number of files, whose lines may be in any order. It holds
// about 32 MiB of them in memory and the rest in a temporary file, and must be closed.
type Log struct {
	Summary
	format  *format // nil without Options.Format
	json    *jsonParser
	callers *callerFinder
	times   timeParser
	sorter  sorter
}

// New returns an empty Log, or says what is wrong with the options.
func New(opts Options) (*Log, error) {
	l := &Log{json: newJSONParser(opts.Fields), sorter: sorter{memory: sortMemory}}
	header := forwardedFor
	if opts.Format != "" {
		if opts.Fields != (Fields{}) {
			return nil, errors.New("give either -format or the names of JSON fields, not both")
		}
		var err error
		l.format, err = compileFormat(opts.Format)
		if err != nil {
			return nil, fmt.Errorf("-format %w", err)
		}
		header = cmp.Or(l.format.header, header)
	}
	l.callers = newCallerFinder(header, opts.Trusted)
	return l, nil
}

// Read adds the requests of a file, which may be compressed with gzip. The name is for
// messages. It skips the lines that it cannot read. It fails if that is all of them, or
// if the caller is in doubt in most, because the rest would then be a biased sample.
func (l *Log) Read(name string, file io.Reader) error {
	text, err := unzip(file)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	var requests, sure, unsure int64
	var firstSkipped, firstUnsure *BadLine
	lines := lineReader{text: text}
	for {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("cannot read %s after line %d: %w", name, lines.number, err)
		}
		r, err := l.parse(line)
		if errors.As(err, new(doubt)) {
			unsure++
			if firstUnsure == nil {
				firstUnsure = newBadLine(name, lines.number, err, line.text)
			}
		}
		switch {
		case err == nil:
			sure++
		case errors.Is(err, errIgnoredForward):
			l.IgnoredForwards++
		default:
			l.Skipped++
			if firstSkipped == nil {
				firstSkipped = newBadLine(name, lines.number, err, line.text)
			}
			continue
		}
		requests++
		if err := l.sorter.add(r); err != nil {
			return err
		}
	}
	if unsure > sure {
		return fmt.Errorf("most lines of %s leave the caller in doubt; the first is %v", name, firstUnsure)
	}
	if requests == 0 && firstSkipped != nil {
		return fmt.Errorf("no line of %s can be read; the first is %v", name, firstSkipped)
	}
	if l.FirstSkipped == nil {
		l.FirstSkipped = firstSkipped
	}
	return nil
}

// Each gives the requests to yield in order of time, until that returns an error.
// Requests of the same instant keep the order in which they were read.
func (l *Log) Each(yield func(Request) error) error { return l.sorter.each(yield) }

// Close removes the temporary file.
func (l *Log) Close() { l.sorter.close() }

func newBadLine(file string, number int64, cause error, text string) *BadLine {
	start := strings.Clone(text[:min(len(text), maxShown)])
	return &BadLine{File: file, Line: number, Cause: cause.Error(), Text: start}
}

func unzip(file io.Reader) (*bufio.Reader, error) {
	const bufferSize = 64 << 10
	text := bufio.NewReaderSize(file, bufferSize)
	start, err := text.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(start) != "\x1f\x8b" {
		return text, nil
	}
	unzipped, err := gzip.NewReader(text)
	if err != nil {
		return nil, err
	}
	return bufio.NewReaderSize(unzipped, bufferSize), nil
}

// parse reads one line. With errIgnoredForward it returns the request too.
func (l *Log) parse(line line) (Request, error) {
	if err := checkText(line.text); err != nil {
		return Request{}, err
	}
	e, err := l.split(line.text)
	if err != nil && l.format != nil && line.wrapped != "" {
		// The format may describe the container runtime's wrapper too.
		e, err = l.split(line.wrapped)
	}
	if err != nil {
		return Request{}, err
	}
	r, err := e.request(&l.times)
	if err != nil {
		return Request{}, err
	}
	r.Client, err = l.callers.find(&e)
	return r.clone(), err
}

func (l *Log) split(text string) (entry, error) {
	switch {
	case l.format != nil:
		return l.format.split(text)
	case strings.HasPrefix(text, "{"):
		return l.json.split(text)
	case text == "[" || strings.HasPrefix(text, "[{"):
		return entry{}, errJSONArray
	}
	return splitCommon(text)
}
