// Package terminal writes text for a person at a terminal. It serves the command.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Reads reports whether a standard stream is a terminal.
func Reads(r io.Reader) bool {
	f, ok := r.(*os.File)
	return ok && isDevice(f)
}

// Shows is like [Reads] for a stream of output.
func Shows(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && isDevice(f)
}

func isDevice(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// Printable quotes text that a terminal might act on.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Duration writes 2h for 2h0m0s.
func Duration(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

// PrintError writes each line of an error after the command's name.
func PrintError(w io.Writer, err error) {
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(w, "ratelimit:", Printable(strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "ratelimit: ")))
	}
}
