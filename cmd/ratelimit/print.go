package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
)

// console is a command's surroundings.
type console struct {
	redisURL    string // from the environment
	json        bool
	out, errOut io.Writer
}

// print writes value under -json, and otherwise a table and the lines below it.
// It leaves out a table that has only its heading.
func (c *console) print(value any, table [][]string, lines []string) error {
	if c.json {
		encoder := json.NewEncoder(c.out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	if len(table) == 1 {
		table = nil
	}
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	for _, row := range table {
		for i := range row {
			row[i] = terminal.Printable(row[i])
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	for _, line := range lines {
		fmt.Fprintln(w, terminal.Printable(line))
	}
	return w.Flush()
}

var redisURL = regexp.MustCompile(`(?i)(rediss?|unix)://\S+|\S*:\S*@\S*`)

// withoutURLs hides whatever may be a Redis address, which can hold a password.
func withoutURLs(text string) string { return redisURL.ReplaceAllString(text, "redis://...") }

var shellSafe = regexp.MustCompile(`^[\w./:,-][\w./:,=-]*$`)

// shellLine returns a command line that gives exactly these words when it is pasted into bash or zsh.
func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case shellSafe.MatchString(word):
			quoted[i] = word
		case terminal.Printable(word) == word:
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		default:
			var escapes strings.Builder
			for _, b := range []byte(word) {
				fmt.Fprintf(&escapes, `\x%02x`, b)
			}
			quoted[i] = "$'" + escapes.String() + "'"
		}
	}
	return strings.Join(quoted, " ")
}
