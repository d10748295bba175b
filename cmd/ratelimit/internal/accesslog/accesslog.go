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
	"runtime"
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
	// FromProxies counts the requests whose caller is itself a trusted proxy.
	FromProxies int64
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
	parsers []*parser // one for each core that is used
	sorter  sorter
}

// New returns an empty Log, or says what is wrong with the options.
func New(opts Options) (*Log, error) {
	const mostCores = 4
	l := &Log{sorter: sorter{memory: sortMemory}}
	for range min(runtime.GOMAXPROCS(0), mostCores) {
		p, err := newParser(opts)
		if err != nil {
			return nil, err
		}
		l.parsers = append(l.parsers, p)
	}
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
	t := fileTally{name: name}
	lines := lineReader{text: text}
	for {
		batch, err := lines.batch()
		if err != nil {
			return fmt.Errorf("cannot read %s after line %d: %w", name, lines.number, err)
		}
		if len(batch) == 0 {
			break
		}
		for i, result := range parseAll(l.parsers, batch) {
			if !t.count(batch[i], result.err) {
				continue
			}
			if result.fromProxy {
				l.FromProxies++
			}
			if err := l.sorter.add(result.request); err != nil {
				return err
			}
		}
	}
	if t.unsure > t.sure {
		return fmt.Errorf("most lines of %s leave the caller in doubt; the first is %v", name, t.firstUnsure)
	}
	if t.sure == 0 && t.FirstSkipped != nil {
		return fmt.Errorf("no line of %s can be read; the first is %v", name, t.FirstSkipped)
	}
	l.Skipped += t.Skipped
	l.IgnoredForwards += t.IgnoredForwards
	l.FirstSkipped = cmp.Or(l.FirstSkipped, t.FirstSkipped)
	return nil
}

// Each gives the requests to yield in order of time, until that returns an error.
// Requests of the same instant keep the order in which they were read.
func (l *Log) Each(yield func(Request) error) error { return l.sorter.each(yield) }

// Close removes the temporary file.
func (l *Log) Close() { l.sorter.close() }

// fileTally is what became of the lines of one file.
type fileTally struct {
	Summary
	name         string
	sure, unsure int64 // of who the caller is
	firstUnsure  *BadLine
}

// count notes the outcome of parsing a line, and reports whether it gave a request.
func (t *fileTally) count(l line, err error) bool {
	if err == nil {
		t.sure++
		return true
	}
	bad := &BadLine{File: t.name, Line: l.number, Cause: err.Error(), Text: l.text[:min(len(l.text), maxShown)]}
	if errors.As(err, new(doubt)) {
		t.unsure++
		t.firstUnsure = cmp.Or(t.firstUnsure, bad)
	}
	if errors.Is(err, errIgnoredForward) {
		t.IgnoredForwards++
		return true
	}
	t.Skipped++
	t.FirstSkipped = cmp.Or(t.FirstSkipped, bad)
	return false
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
