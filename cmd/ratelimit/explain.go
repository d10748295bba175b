package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

func (in *invocation) explain(context.Context) error {
	query, err := in.query()
	if err != nil {
		return err
	}
	m := in.doc.Set.ForRequest(query)
	quotas, charged := []*quota{}, map[store.Key]bool{}
	var entry, fallback string
	var hasPlans bool
	for _, r := range m.Rules {
		if name, ok := enforcedEntry(m.Set, r); ok {
			entry = cmp.Or(entry, name)
		} else if r.Place.Section == rules.InDefault {
			fallback = "default"
		}
		// Entries can stack, and a count that they share is charged once.
		if q := describe(&m, r, in.call.Plan); !charged[m.Key(r)] {
			quotas, charged[m.Key(r)], hasPlans = append(quotas, q), q.Limit != policy.Unlimited, hasPlans || len(r.Plans) > 0
		}
	}

	var notes []string
	if entry = cmp.Or(entry, fallback); m.Exempt {
		entries := m.Set.Entries(query)
		entry = entries[len(entries)-1].Route
		notes = append(notes, fmt.Sprintf("%s is exempt, by the entry %q.", in.call.Route, entry))
	} else if entry == "" {
		notes = append(notes, fmt.Sprintf("%s has no enforced entry, and there is no default.", in.call.Route))
	}
	if len(in.doc.Policy.Overrides) > 0 && !m.Exempt {
		notes = append(notes, "The policy has overrides too; status shows those of a caller.")
	}
	notes = append(notes, in.planNotes(hasPlans)...)

	if in.json {
		return in.printJSON(struct {
			Entry  string   `json:"entry"`
			Exempt bool     `json:"exempt"`
			Quotas []*quota `json:"quotas"`
			Notes  []string `json:"notes,omitempty"`
		}{entry, m.Exempt, quotas, notes})
	}
	rows := [][]string{{"ENTRY", "RATE", "BY", "DETAILS"}}
	for _, q := range quotas {
		rows = append(rows, []string{q.Entry, q.rate(), q.By, q.details()})
	}
	return in.printTable(rows, notes)
}
