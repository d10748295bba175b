package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
)

func (in *invocation) printJSON(value any) error {
	encoder := json.NewEncoder(in.out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printTable leaves out a table that has only its heading.
func (in *invocation) printTable(rows [][]string, notes []string) error {
	w := tabwriter.NewWriter(in.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = terminal.Printable(row[i])
		}
		if len(rows) > 1 {
			fmt.Fprintln(w, strings.Join(row, "\t"))
		}
	}
	for _, note := range notes {
		fmt.Fprintln(w, terminal.Printable(note))
	}
	return w.Flush()
}

var redisURL = regexp.MustCompile(`(?i)(rediss?|unix)://\S*|\S*:\S*@\S*`)

// withoutURLs hides whatever may be a Redis address, which can hold a password.
func withoutURLs(text string) string { return redisURL.ReplaceAllString(text, "redis://...") }
