package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

const explainHelp = `Usage: ratelimit explain -policy FILE -route ROUTE [flags]

Shows which entries and quotas apply to a request.

  ratelimit explain -policy policy.yaml -route "POST /api/x" -plan pro
`

type explainCommand struct {
	policy policyFile
	route  routeFlag
	plan   string
}

func (c *explainCommand) define(flags *flag.FlagSet) {
	c.policy.define(flags)
	flags.Var(&c.route, "route", "the `route`: \"METHOD /path\" or a plain name")
	flags.StringVar(&c.plan, "plan", "", "show the limits of this `plan`")
}

func (c *explainCommand) run(_ context.Context, con *console) error {
	if err := c.policy.require(); err != nil {
		return err
	}
	query, err := c.route.query()
	if err != nil {
		return err
	}
	set := c.policy.doc.Set
	m := set.ForRequest(query)
	quotas := c.quotas(&m)
	entry := entryInForce(&m)

	var notes []string
	switch {
	case m.Exempt:
		entries := set.Entries(query)
		entry = entries[len(entries)-1].Route
		notes = append(notes, fmt.Sprintf("%s is exempt, by the entry %q.", c.route, entry))
	case entry == "":
		notes = append(notes, fmt.Sprintf("%s has no enforced entry, and there is no default.", c.route))
	}
	if len(set.Policy.Overrides) > 0 && !m.Exempt {
		notes = append(notes, "The policy has overrides too; status shows those of a caller.")
	}
	hasPlans := slices.ContainsFunc(quotas, func(q *quota) bool { return len(q.Plans) > 0 })
	notes = append(notes, c.policy.planNotes(c.plan, hasPlans)...)

	table := [][]string{{"ENTRY", "RATE", "BY", "DETAILS"}}
	for _, q := range quotas {
		table = append(table, []string{q.Entry, q.rate(), q.By, q.details()})
	}
	return con.print(struct {
		Entry  string   `json:"entry"`
		Exempt bool     `json:"exempt"`
		Quotas []*quota `json:"quotas"`
		Notes  []string `json:"notes,omitempty"`
	}{entry, m.Exempt, quotas, notes}, table, notes)
}

// quotas describes m's rules. Entries can stack, and a count that they share is charged once.
func (c *explainCommand) quotas(m *rules.Match) []*quota {
	quotas := []*quota{}
	charged := map[store.Key]bool{}
	for _, r := range m.Rules {
		if charged[m.Key(r)] {
			continue
		}
		q := describe(m, r, c.plan)
		quotas = append(quotas, q)
		charged[m.Key(r)] = q.Limit != policy.Unlimited || q.Soft
	}
	return quotas
}

// entryInForce returns the first enforced entry of m, or "default", or "".
func entryInForce(m *rules.Match) string {
	var entry, fallback string
	for _, r := range m.Rules {
		if name, ok := enforcedEntry(m.Set, r); ok {
			entry = cmp.Or(entry, name)
		} else if inDefault(r) {
			fallback = "default"
		}
	}
	return cmp.Or(entry, fallback)
}
