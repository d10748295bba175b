package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

const statusHelp = `Usage: ratelimit status -policy FILE -user NAME | -ip ADDRESS | -key NAME=VALUE [flags]

Shows a caller's usage, bans, overage and overrides, and when their periods end.
It changes nothing. The limits are the file's: it cannot know Options.LimitFor.

  ratelimit status -policy policy.yaml -user ann -key org=acme -plan pro
`

type statusCommand struct {
	service service
	caller  callerFlags
	which   selection
}

func (c *statusCommand) define(flags *flag.FlagSet) {
	c.service.define(flags)
	c.caller.define(flags)
	c.which.define(flags)
}

// withCounts checks the flags, and calls work with the counts that they select.
func (c *statusCommand) withCounts(ctx context.Context, con *console, work func(*lookup) error) error {
	if err := c.service.policy.require(); err != nil {
		return err
	}
	ids, err := c.caller.identities()
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		return usageError("say whose usage with -user, -ip or -key")
	}
	for i, id := range ids {
		ids[i], err = countedAs(id, c.service.policy.ipv6Prefix)
		if err != nil {
			return err
		}
	}
	return c.service.with(ctx, con, func() error {
		l, err := lookUp(ctx, con, &c.service, ids, c.which)
		if err != nil {
			return err
		}
		l.noteUnnamed()
		return work(l)
	})
}

// countedAs turns a network that is one caller, as the top callers page and replay
// show an IPv6 one, into an address. It leaves what is no network as it is.
func countedAs(id identity, ipv6Prefix int) (identity, error) {
	if id.by != rules.ByIP || !strings.Contains(id.key, "/") {
		return id, nil
	}
	network, err := netip.ParsePrefix(id.key)
	if err != nil || network.Masked() != ipaddr.Network(network.Addr(), 32, ipv6Prefix) {
		return id, usageError("-ip %q has no count; give one address, or an IPv6 network of -ipv6-prefix bits", id.key)
	}
	return identity{rules.ByIP, network.Addr().String()}, nil
}

func (c *statusCommand) run(ctx context.Context, con *console) error {
	return c.withCounts(ctx, con, func(l *lookup) error {
		if err := l.measure(ctx, l.counts); err != nil {
			return err
		}
		r := l.report(l.counts)
		var lines []string
		if len(r.Counts) == 0 && r.Others == 0 {
			lines = append(lines, l.noUsage())
		}
		for _, shared := range filter(l.counts, (*count).varies) {
			if shared.inUse() {
				r.Notes = append(r.Notes, fmt.Sprintf("%q is shared by routes whose limits or costs may differ; -route shows those of one.", shared.rule.Name))
			}
		}
		hasLifetime := slices.ContainsFunc(r.Counts, func(row row) bool { return row.usage.Period == policy.Lifetime })
		if hasLifetime && slices.ContainsFunc(r.Overrides, override.isGeneralFactor) {
			r.Notes = append(r.Notes, lifetimeNote)
		}
		if hasLifetime || slices.ContainsFunc(r.Counts, func(row row) bool { return row.Overage > 0 }) {
			r.Notes = append(r.Notes, "The limits are the policy file's. If the service sets Options.LimitFor, the caller's own may differ.")
		}
		r.Notes = append(r.Notes, c.service.policy.planNotes(l.plan, len(r.Counts) > 0)...)
		lines = slices.Concat(lines, r.remarks(), r.periods(), r.Notes)
		return con.print(r, r.table(len(l.ids) > 1), lines)
	})
}

func (l *lookup) noUsage() string {
	return fmt.Sprintf("No usage under the prefix %q.", l.service.prefix)
}

// report is what status or reset has found.
type report struct {
	Cleared   bool       `json:"cleared"`
	Counts    []row      `json:"counts"`
	Others    int        `json:"other_counts"` // that are in use, and have no row
	Scanned   bool       `json:"scanned"`
	Overrides []override `json:"overrides"`
	Undo      []string   `json:"undo,omitempty"`
	Notes     []string   `json:"notes,omitempty"`
}

// row is a count as the command prints it.
type row struct {
	Route             string    `json:"route"`
	Name              string    `json:"name"`
	By                string    `json:"by"`
	WindowSeconds     float64   `json:"window_seconds"`
	Used              int64     `json:"used"`
	Limit             int64     `json:"limit"`
	Remaining         int64     `json:"remaining"`
	ResetAfterSeconds float64   `json:"reset_after_seconds"`
	DryRun            bool      `json:"dry_run"`
	Whose             string    `json:"whose"`
	Label             string    `json:"label,omitempty"`
	Period            string    `json:"period,omitempty"`
	PeriodEnd         time.Time `json:"period_end,omitzero"`
	InFlight          bool      `json:"in_flight"`
	Banned            bool      `json:"banned"`
	Blocked           bool      `json:"blocked,omitempty"`
	Bucket            bool      `json:"bucket,omitempty"`
	Soft              bool      `json:"soft,omitempty"`
	Overage           int64     `json:"overage,omitempty"`
	Extra             int64     `json:"extra,omitempty"`

	usage ratelimit.Usage
	rule  *rules.Rule
}

func (l *lookup) report(counts []*count) *report {
	r := &report{Counts: []row{}, Scanned: l.scanned, Overrides: l.overrides, Notes: l.notes}
	for _, c := range counts {
		if c.usage != nil {
			r.Counts = append(r.Counts, l.row(c))
		} else if c.inUse() {
			r.Others++
		}
	}
	return r
}

func (l *lookup) row(c *count) row {
	u := *c.usage
	r := row{
		Route: u.Route, Name: u.Name, Label: u.Label, By: u.By, Whose: c.whose.String(),
		Used: u.Used, Limit: u.Limit, Remaining: u.Remaining, ResetAfterSeconds: u.ResetAfter.Seconds(),
		WindowSeconds: u.Window.Seconds(), Period: periodName(u.Period), PeriodEnd: c.periodEnd(),
		InFlight: u.InFlight, Bucket: u.Bucket, Soft: u.Soft, DryRun: u.DryRun, Banned: u.Banned,
		usage: u, rule: c.rule,
	}
	reaching := filter(l.overrides, func(o override) bool {
		onQuota := o.Quota == "" || o.Quota == u.Label || o.Quota == u.Name
		return onQuota && (o.By == c.whose.by || o.By == rules.ByAll)
	})
	r.Blocked = slices.ContainsFunc(reaching, func(o override) bool { return o.Block })
	if u.Limit == policy.Unlimited {
		return r
	}
	if u.Soft {
		r.Overage = max(0, u.Used-u.Limit)
	}
	for _, o := range reaching {
		r.Extra += o.Extra
	}
	return r
}

// table leaves out whose the rows are, if that goes without saying.
func (r *report) table(withWhose bool) [][]string {
	table := [][]string{{"ROUTE", "QUOTA", "USED", "LIMIT", "NEXT FREE SLOT", "WHOSE"}}
	for _, row := range r.Counts {
		used := strconv.FormatInt(row.Used, 10)
		table = append(table, []string{row.routeText(), row.quotaText(), used, limitText(row.Limit), row.nextSlot(), row.Whose})
	}
	if !withWhose {
		for i, cells := range table {
			table[i] = cells[:len(cells)-1]
		}
	}
	return table
}

// remarks returns the lines about the counts without a row, and about the overrides.
func (r *report) remarks() (lines []string) {
	if r.Others > 0 {
		lines = append(lines, fmt.Sprintf("Counts not shown, which this policy and plan do not explain: %d.", r.Others))
	}
	for _, o := range r.Overrides {
		lines = append(lines, fmt.Sprintf("Override from the %s: %v.", o.Source, o))
	}
	return lines
}

// periods returns a line for each count that has an overage, a grant or an end.
func (r *report) periods() (lines []string) {
	for _, row := range r.Counts {
		var facts []string
		if row.Overage > 0 {
			facts = append(facts, fmt.Sprint("overage ", row.Overage))
		}
		if row.Extra > 0 {
			facts = append(facts, fmt.Sprint("the limit includes a grant of ", row.Extra))
		}
		if !row.PeriodEnd.IsZero() {
			facts = append(facts, "the period ends "+row.PeriodEnd.Format(time.RFC3339))
		}
		if len(facts) > 0 {
			name := terminal.Printable(cmp.Or(row.Label, row.Name, row.routeText()+" per "+span(row.usage.Window, row.usage.Period)))
			lines = append(lines, fmt.Sprintf("%s, for %s: %s.", name, terminal.Printable(row.Whose), strings.Join(facts, "; ")))
		}
	}
	return lines
}

func (r *row) routeText() string {
	switch {
	case r.Route == rules.AllRoutes:
		return "(all routes)"
	case r.Name != "":
		return cmp.Or(r.Route, "(shared)")
	}
	return cmp.Or(r.Route, "(default)")
}

func (r *row) quotaText() string {
	text := r.By + " per " + span(r.usage.Window, r.usage.Period)
	switch {
	case r.InFlight:
		text = r.By + " in flight"
	case r.Bucket: // its LIMIT is the burst, and not a number per window
		text = r.By + " bucket"
	}
	if name := cmp.Or(r.Label, r.Name); name != "" {
		text = name + ": " + text
	}
	if r.Banned && len(r.rule.Lockout) > 0 {
		text += " (locked out)"
	} else if r.Banned {
		text += " (banned)"
	}
	if r.Soft {
		text += " (soft)"
	}
	if r.DryRun {
		text += " (dry run)"
	}
	return text
}

func (r *row) nextSlot() string {
	cost := r.rule.Cost
	if r.rule.Meter != "" { // only the service knows it
		cost = 1
	}
	switch {
	case r.Blocked:
		return "when the block ends"
	case r.Remaining >= cost || r.Soft:
		return "now"
	case r.InFlight && r.Limit >= cost:
		return "when work ends"
	case r.usage.ResetAfter == 0 || r.Limit < cost:
		return "never"
	}
	wait := "in " + terminal.Duration((r.usage.ResetAfter + time.Second - 1).Truncate(time.Second))
	if r.usage.Period == 0 && cost-r.Remaining > 1 { // ResetAfter is the wait for one more unit
		return wait + " or later"
	}
	return wait
}
