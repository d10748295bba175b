package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/policy"
)

// row is the usage of one count, and whose that is.
type row struct {
	ratelimit.Usage
	whose identity
}

// report is what status or reset has found.
type report struct {
	rows      []row
	others    int // counts without a row
	cleared   bool
	scanned   bool
	overrides []override
	notes     []string
}

type countJSON struct {
	Route             string  `json:"route"`
	Name              string  `json:"name"`
	By                string  `json:"by"`
	WindowSeconds     float64 `json:"window_seconds"`
	Used              int64   `json:"used"`
	Limit             int64   `json:"limit"`
	Remaining         int64   `json:"remaining"`
	ResetAfterSeconds float64 `json:"reset_after_seconds"`
	DryRun            bool    `json:"dry_run"`
	Whose             string  `json:"whose"`
	Label             string  `json:"label,omitempty"`
	Period            string  `json:"period,omitempty"`
	InFlight          bool    `json:"in_flight"`
	Banned            bool    `json:"banned"`
}

func (in *invocation) printReport(r *report) error {
	slices.SortStableFunc(r.rows, func(a, b row) int {
		if in.call.Route != "" { // the policy's order
			return 0
		}
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Name, b.Name), cmp.Compare(a.By, b.By), cmp.Compare(a.Window, b.Window))
	})
	if in.json {
		list := []countJSON{}
		for _, u := range r.rows {
			list = append(list, countJSON{
				u.Route, u.Name, u.By, u.Window.Seconds(), u.Used, u.Limit, u.Remaining, u.ResetAfter.Seconds(), u.DryRun,
				u.whose.String(), u.Label, periodName(policy.Period(u.Period)), u.InFlight, u.Banned,
			})
		}
		return in.printJSON(struct {
			Cleared   bool        `json:"cleared"`
			Counts    []countJSON `json:"counts"`
			Others    int         `json:"other_counts"`
			Scanned   bool        `json:"scanned"`
			Overrides []override  `json:"overrides"`
			Notes     []string    `json:"notes,omitempty"`
		}{r.cleared, list, r.others, r.scanned, r.overrides, r.notes})
	}

	columns := min(6, 4+len(in.identities())) // with one identity, whose the rows are goes without saying
	rows := [][]string{[]string{"ROUTE", "QUOTA", "USED", "LIMIT", "NEXT FREE SLOT", "WHOSE"}[:columns]}
	for _, u := range r.rows {
		used, limit := strconv.FormatInt(u.Used, 10), strconv.FormatInt(u.Limit, 10)
		rows = append(rows, []string{routeLabel(u.Usage), quotaLabel(u.Usage), used, limit, nextSlot(u.Usage), u.whose.String()}[:columns])
	}
	var notes []string
	switch {
	case len(r.rows) == 0 && r.others == 0:
		notes = append(notes, fmt.Sprintf("No usage under the prefix %q.", in.prefix))
	case r.cleared:
		notes = append(notes, fmt.Sprintf("Counts cleared: %d.", len(r.rows)+r.others))
	}
	if r.others > 0 {
		notes = append(notes, fmt.Sprintf("Counts not shown, which this policy and plan do not explain: %d.", r.others))
	}
	for _, o := range r.overrides {
		notes = append(notes, fmt.Sprintf("Override from the %s: %v.", o.Source, o))
	}
	return in.printTable(rows, append(notes, r.notes...))
}

func routeLabel(u ratelimit.Usage) string {
	switch {
	case u.Route == "*":
		return "(all routes)"
	case u.Name != "":
		return cmp.Or(u.Route, "(shared)")
	}
	return cmp.Or(u.Route, "(default)")
}

func quotaLabel(u ratelimit.Usage) string {
	label := fmt.Sprintf("%s per %s", u.By, span(u.Window, policy.Period(u.Period)))
	if u.InFlight {
		label = u.By + " in flight"
	}
	if name := cmp.Or(u.Label, u.Name); name != "" {
		label = name + ": " + label
	}
	if u.Banned {
		label += " (banned)"
	}
	if u.DryRun {
		label += " (dry run)"
	}
	return label
}

func nextSlot(u ratelimit.Usage) string {
	switch {
	case u.Remaining > 0:
		return "now"
	case u.InFlight && u.Limit > 0:
		return "when work ends"
	case u.ResetAfter == 0:
		return "never"
	}
	return "in " + terminal.Duration((u.ResetAfter + time.Second - 1).Truncate(time.Second))
}
