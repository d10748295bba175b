package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/digits"
)

func (r *report) printJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r *report) printText(out io.Writer) error {
	w := new(bytes.Buffer)
	fmt.Fprintf(w, "Replayed %s from %s to %s UTC.\n", count(r.Requests, "request"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	fmt.Fprintf(w, "Refused %s (%.1f%%) from %s.\n", digits.Group(r.Refused), 100*float64(r.Refused)/float64(r.Requests), count(r.CallersRefused, "caller"))
	if r.Blocked > 0 {
		fmt.Fprintf(w, "Overrides blocked %s of those requests.\n", digits.Group(r.Blocked))
	}
	if r.DryRunRefused > 0 {
		fmt.Fprintf(w, "Dry runs would refuse %s more.\n", digits.Group(r.DryRunRefused))
	}
	if r.ServedLate > 0 {
		fmt.Fprintf(w, "Queues served %s late, by up to %gs.\n", count(r.ServedLate, "request"), r.LongestWaitSeconds)
	}
	if r.Skipped > 0 {
		fmt.Fprintf(w, "Skipped %s.\n", count(r.Skipped, "line"))
	}
	if bad := r.FirstSkipped; bad != nil {
		fmt.Fprintf(w, "The first unreadable one is %s:%d, where %s:\n  %s\n", terminal.Printable(bad.File), bad.Line, terminal.Printable(bad.Cause), terminal.Printable(bad.Text))
	}

	refusals := [][]string{{"ENTRY", "QUOTA", "REQUESTS", "REFUSED", "CALLERS REFUSED"}}
	demand := [][]string{{"ENTRY", "QUOTA", "CALLERS", "MEDIAN", "P99", "HIGHEST", "HIGHEST BY"}}
	for _, q := range r.Quotas {
		refused := digits.Group(q.Refused)
		switch {
		case q.Soft:
			refused += " (overage " + digits.Group(q.Overage) + ")"
		case q.Banned > 0 && q.locksOut:
			refused += " (" + digits.Group(q.Banned) + " locked out)"
		case q.Banned > 0:
			refused += " (" + digits.Group(q.Banned) + " banned)"
		}
		refusals = append(refusals, []string{q.Entry, q.title(), digits.Group(q.Requests), refused, digits.Group(q.CallersRefused)})
		if p := q.PeakDemand; p != nil {
			about := ""
			if p.Sampled {
				about = "~"
			}
			demand = append(demand, []string{
				q.Entry, q.title(), about + digits.Group(p.Callers), about + digits.Group(p.Median), about + digits.Group(p.P99), digits.Group(p.Highest), p.HighestBy.String(),
			})
		}
	}
	callers := [][]string{{"CALLER", "REFUSED", "FIRST", "LAST"}}
	for _, c := range r.Callers {
		refused := digits.Group(c.Refused)
		if c.DryRunRefused > 0 {
			refused += " (+" + digits.Group(c.DryRunRefused) + " in dry run)"
		}
		callers = append(callers, []string{c.String(), refused, c.First.Format(time.DateTime), c.Last.Format(time.DateTime)})
	}
	printTable(w, "Refusals by quota:", refusals)
	printTable(w, "Peak demand of a caller in one window or period, refused requests included:", demand)
	printTable(w, "Callers most affected:", callers)

	fmt.Fprintln(w, "\nNotes:")
	for _, note := range r.Notes {
		fmt.Fprintln(w, "-", terminal.Printable(note))
	}
	_, err := w.WriteTo(out)
	return err
}

// printTable leaves out a table that has only its heading.
func printTable(out *bytes.Buffer, title string, rows [][]string) {
	if len(rows) == 1 {
		return
	}
	fmt.Fprintf(out, "\n%s\n", title)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = terminal.Printable(row[i])
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // Writing to a buffer cannot fail.
}

// title describes a quota, as in "search: 10/1m by user".
func (q *quotaReport) title() string {
	title := "unlimited"
	if q.Limit != ratelimit.Unlimited {
		title = fmt.Sprint(q.Limit)
	}
	switch {
	case q.InFlight:
		title += " in flight"
	case q.Period == ratelimit.Lifetime.String():
		title += "/lifetime"
	case q.Period != "":
		title += "/calendar " + q.Period
	default:
		title += "/" + terminal.Duration(q.window)
	}
	if q.Burst > 0 {
		title += fmt.Sprint(" burst ", q.Burst)
	}
	title += " by " + q.By
	if q.Soft {
		title += " (soft)"
	}
	if q.DryRun {
		title += " (dry run)"
	}
	if name := cmp.Or(q.Label, q.Name); name != "" {
		return name + ": " + title
	}
	return title
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return digits.Group(n) + " " + noun
}
