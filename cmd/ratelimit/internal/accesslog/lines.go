package accesslog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
)

const maxLine = 1 << 20

var (
	errLongLine = errors.New("the line is longer than 1 MiB")
	errBareCR   = errors.New("the line holds a carriage return, but lines must end in LF or CRLF")
	errUTF16    = errors.New("the text is UTF-16 or UTF-32; convert it to UTF-8, as with iconv -f UTF-16 -t UTF-8")
	errBinary   = errors.New("the line holds binary data; unpack any compression but gzip first")
)

// line is what a server wrote as one line.
type line struct {
	number  int64
	text    string
	wrapped string // as a container runtime stored it, if one did
}

// lineReader gives the lines of a file, less blank ones and comments. It takes off the
// wrappers of Docker's json-file driver and of CRI, and joins the lines that they split.
type lineReader struct {
	text    *bufio.Reader
	number  int64             // of the last line read
	partial map[string][]byte // the start of a split line, by stream
}

// batch returns the next lines, up to about 1 MiB of them, and none after the last.
func (r *lineReader) batch() ([]line, error) {
	const mostLines = 1024
	var lines []line
	for size := 0; size < maxLine && len(lines) < mostLines; {
		l, err := r.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		l.number = r.number
		lines = append(lines, l)
		size += len(l.text)
	}
	return lines, nil
}

// next returns io.EOF after the last line.
func (r *lineReader) next() (line, error) {
	for {
		stored, err := r.read()
		if errors.Is(err, io.EOF) {
			return r.unfinished()
		}
		if err != nil {
			return line{}, err
		}
		r.number++
		l := line{text: trim(stored)}
		if p, ok := unwrap(stored); ok {
			l = line{text: trim(r.join(p)), wrapped: l.text}
		}
		if l.text != "" && l.text[0] != '#' {
			return l, nil
		}
	}
}

// read returns the next line. It cuts one that is too long a little after maxLine.
func (r *lineReader) read() (string, error) {
	text, err := r.text.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		text = bytes.Clone(text)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var more []byte
		more, err = r.text.ReadSlice('\n')
		if len(text) <= maxLine {
			text = append(text, more...)
		}
	}
	if errors.Is(err, io.EOF) && len(text) > 0 {
		err = nil
	}
	return string(text), err
}

// join returns the line that a piece ends, or "" if more of it is to come.
func (r *lineReader) join(p piece) string {
	start := r.partial[p.stream]
	if p.last {
		delete(r.partial, p.stream)
		return string(start) + p.text
	}
	if r.partial == nil {
		r.partial = map[string][]byte{}
	}
	if len(start) <= maxLine {
		r.partial[p.stream] = append(start, p.text...)
	}
	return ""
}

// unfinished returns a split line whose last piece is missing from the file.
func (r *lineReader) unfinished() (line, error) {
	for _, stream := range [...]string{"stdout", "stderr"} {
		if text := trim(r.join(piece{stream: stream, last: true})); text != "" {
			return line{text: text}, nil
		}
	}
	return line{}, io.EOF
}

// piece is a line, or a part of a long one, that a container wrote.
type piece struct {
	stream, text string
	last         bool
}

// unwrap reads {"log":"TEXT\n","stream":"stdout",...} and TIME stdout F TEXT.
func unwrap(stored string) (piece, bool) {
	stored = strings.TrimRight(strings.TrimPrefix(stored, "\ufeff"), "\r\n")
	if strings.HasPrefix(stored, `{"log":`) {
		var docker struct {
			Log    string `json:"log"`
			Stream string `json:"stream"`
		}
		err := json.Unmarshal([]byte(stored), &docker)
		p := piece{stream: docker.Stream, text: docker.Log, last: strings.HasSuffix(docker.Log, "\n")}
		return p, err == nil && isStream(p.stream)
	}
	_, rest, _ := strings.Cut(stored, " ")
	stream, rest, _ := strings.Cut(rest, " ")
	tag, text, _ := strings.Cut(rest, " ")
	return piece{stream: stream, text: text, last: tag == "F"}, isStream(stream) && (tag == "F" || tag == "P")
}

func isStream(name string) bool { return name == "stdout" || name == "stderr" }

// trim drops spaces, a byte order mark, and the zeros that logrotate's copytruncate leaves.
func trim(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimLeft(text, "\x00"), "\ufeff"))
}

// checkText says why a line is no line of text at all.
func checkText(text string) error {
	zeros := strings.Count(text, "\x00")
	switch {
	case zeros > len(text)/3:
		return errUTF16
	case zeros > 0:
		return errBinary
	case len(text) > maxLine:
		return errLongLine
	case strings.Contains(text, "\r"):
		return errBareCR
	}
	return nil
}
