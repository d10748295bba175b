package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	maxLine  = 1 << 20
	maxShown = 200 // bytes of a line that is skipped
)

var (
	errLongLine = errors.New("the line is longer than 1 MiB")
	errBareCR   = errors.New("the line holds a carriage return, but lines must end in LF or CRLF")
)

// File is a log, plain or compressed with gzip. Its name is only for messages.
type File struct {
	Name string
	io.Reader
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

// fileReader gives the requests of one File in the order of its lines.
type fileReader struct {
	name  string
	text  *bufio.Reader
	json  *jsonParser
	times timeParser

	lines, requests, bad int64
	firstBad             *BadLine
}

func newFileReader(f File, fields Fields) (*fileReader, error) {
	text := bufio.NewReaderSize(f, 64<<10)
	start, err := text.Peek(2)
	if string(start) == "\x1f\x8b" {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(text); err == nil {
			text = bufio.NewReaderSize(unzipped, 64<<10)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot read %s: %w", f.Name, err)
	}
	return &fileReader{name: f.Name, text: text, json: newJSONParser(fields)}, nil
}

// next returns the next request, or io.EOF. It counts the lines that it cannot
// read, and fails if the file has no others.
func (f *fileReader) next() (Request, error) {
	for {
		line, err := f.line()
		switch {
		case errors.Is(err, io.EOF) && f.requests == 0 && f.bad > 0:
			return Request{}, fmt.Errorf("no line of %s can be read; the first is %v", f.name, f.firstBad)
		case errors.Is(err, io.EOF):
			return Request{}, io.EOF
		case err != nil:
			return Request{}, fmt.Errorf("cannot read %s after line %d: %w", f.name, f.lines, err)
		}
		f.lines++
		r, err := f.parse(line)
		if err == nil {
			f.requests++
			return r, nil
		}
		if line = trim(line); line != "" {
			if f.bad++; f.bad == 1 {
				f.firstBad = &BadLine{f.name, f.lines, err.Error(), strings.Clone(line[:min(len(line), maxShown)])}
			}
		}
	}
}

// line returns the next line. It cuts one that is too long a little after maxLine.
func (f *fileReader) line() (string, error) {
	line, err := f.text.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		if more, err = f.text.ReadSlice('\n'); len(line) <= maxLine {
			line = append(line, more...)
		}
	}
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return string(line), err
}

func (f *fileReader) parse(line string) (Request, error) {
	if len(line) > maxLine {
		return Request{}, errLongLine
	}
	if line = trim(line); strings.Contains(line, "\r") {
		return Request{}, errBareCR
	}
	if strings.HasPrefix(line, "{") {
		return f.json.parse(line, &f.times)
	}
	return parseCommon(line, &f.times)
}

// trim drops spaces, a byte order mark, and the zeros that logrotate's copytruncate leaves.
func trim(line string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimLeft(line, "\x00"), "\ufeff"))
}
