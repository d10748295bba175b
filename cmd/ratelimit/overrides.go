package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/rules"
)

func (in *invocation) block(ctx context.Context) error {
	in.override.Block = true
	return in.storeOverride(ctx)
}

func (in *invocation) setOverride(ctx context.Context) error {
	in.override.Plan = in.call.Plan
	if o := in.override; len(slices.DeleteFunc([]bool{o.Exempt, o.Plan != "", o.Factor != 0}, func(set bool) bool { return !set })) != 1 {
		return usageError("give exactly one of -exempt, -plan and -factor")
	}
	return in.storeOverride(ctx)
}

// target returns the one identity that the flags name, and the ID of its override.
func (in *invocation) target() (identity, string, error) {
	ids := in.identities()
	if len(ids) != 1 {
		return identity{}, "", usageError("say whom the override is for, with exactly one of -user, -ip and -key; -key all=all is everybody")
	}
	id, err := rules.OverrideID(ids[0].by, ids[0].key, in.ipv6Prefix)
	if err != nil {
		return identity{}, "", usageError("%s", withoutURLs(err.Error()))
	}
	if ids[0].by == rules.ByAll {
		ids[0].key = ""
	}
	return ids[0], id, nil
}

// changeOverride calls apply for the identity that the flags name, and returns the overrides from before.
func (in *invocation) changeOverride(ctx context.Context, who identity, apply func(*ratelimit.Limiter) error) ([]*rules.CheckedOverride, error) {
	s, err := in.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	limiter, err := in.limiter(s.store, ratelimit.Policy{}, who.by)
	if err != nil {
		return nil, s.classify(err)
	}
	before, err := s.storedOverrides(ctx)
	if err != nil {
		return nil, err
	}
	return before, s.classify(apply(limiter))
}

func withID(list []*rules.CheckedOverride, id string) *override {
	i := slices.IndexFunc(list, func(o *rules.CheckedOverride) bool { return o.ID() == id })
	if i < 0 {
		return nil
	}
	return new(showOverride(list[i].Override, "store"))
}

func (in *invocation) storeOverride(ctx context.Context) error {
	who, id, err := in.target()
	if err != nil {
		return err
	}
	o := in.override
	if o.By, o.Key = who.by, who.key; (in.length == 0) == o.Until.IsZero() {
		return usageError("say when the override ends, with either -for 1h or -until 2030-01-07T09:00Z; one for good belongs in the policy file")
	} else if in.length > 0 {
		o.Until = time.Now().Add(in.length).Round(time.Millisecond)
	}
	before, err := in.changeOverride(ctx, who, func(l *ratelimit.Limiter) error { return l.SetOverride(ctx, o) })
	if err != nil {
		return err
	}

	var notes []string
	if in.doc != nil {
		notes = in.planNotes(false)
		if _, known := policytext.Options(in.doc.Policy).Keys[o.By]; !known && !rules.Builtin(o.By) {
			notes = append(notes, fmt.Sprintf("The policy does not name the key %q; the override applies only if the service's Options.Keys does.", o.By))
		}
	}
	set, replaced := showOverride(o, "store"), withID(before, id)
	if in.json {
		return in.printJSON(struct {
			Override override  `json:"override"`
			Replaced *override `json:"replaced,omitempty"`
			Notes    []string  `json:"notes,omitempty"`
		}{set, replaced, notes})
	}
	if replaced != nil {
		notes = append(notes, fmt.Sprintf("It replaces %v.", replaced))
	}
	return in.printTable(nil, append([]string{set.String()}, notes...))
}

func (in *invocation) lift(ctx context.Context) error {
	who, id, err := in.target()
	if err != nil {
		return err
	}
	before, err := in.changeOverride(ctx, who, func(l *ratelimit.Limiter) error { return l.RemoveOverride(ctx, who.by, who.key) })
	if err != nil {
		return err
	}
	lifted := withID(before, id)
	if in.json {
		return in.printJSON(struct {
			Lifted   bool      `json:"lifted"`
			Override *override `json:"override,omitempty"`
		}{lifted != nil, lifted})
	}
	notes := []string{fmt.Sprintf("Lifted %v.", lifted)}
	if lifted == nil {
		notes = []string{fmt.Sprintf("Nothing to lift: %s has no override under the prefix %q. To lift a ban, use reset.", terminal.Printable(who.String()), in.prefix)}
	}
	others := slices.DeleteFunc(before, func(o *rules.CheckedOverride) bool { return o.ID() == id })
	for _, o := range in.overridesOf(others, who) {
		notes = append(notes, fmt.Sprintf("Still in force, from the %s: %v.", o.Source, o))
	}
	return in.printTable(nil, notes)
}

// overridesOf returns the overrides in force for these identities and for everybody.
func (in *invocation) overridesOf(stored []*rules.CheckedOverride, ids ...identity) []override {
	var inPolicy *rules.Overrides
	if in.doc != nil {
		inPolicy = in.doc.Set.Overrides
	}
	list, inStore := []override{}, rules.NewOverrides(stored)
	ids = slices.DeleteFunc(slices.Clone(ids), func(id identity) bool { return id.by == rules.ByAll })
	for _, id := range append(ids, identity{by: rules.ByAll}) {
		if o := rules.FindOverride(inStore, inPolicy, id.by, id.key, time.Now()); slices.Contains(stored, o) {
			list = append(list, showOverride(o.Override, "store"))
		} else if o != nil {
			list = append(list, showOverride(o.Override, "policy"))
		}
	}
	return list
}

func (in *invocation) listOverrides(ctx context.Context) error {
	s, err := in.dial(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	stored, err := s.storedOverrides(ctx)
	if err != nil {
		return err
	}
	list := []override{}
	for _, o := range stored {
		list = append(list, showOverride(o.Override, "store"))
	}
	if in.doc != nil {
		for _, o := range in.doc.Policy.Overrides {
			if o.Until.IsZero() || o.Until.After(time.Now()) {
				list = append(list, showOverride(o, "policy"))
			}
		}
	}
	slices.SortStableFunc(list, func(a, b override) int { return cmp.Compare(a.whose(), b.whose()) })
	if in.json {
		return in.printJSON(struct {
			Overrides []override `json:"overrides"`
		}{list})
	}
	if len(list) == 0 {
		return in.printTable(nil, []string{fmt.Sprintf("No overrides under the prefix %q.", in.prefix)})
	}
	rows := [][]string{{"WHOSE", "OVERRIDE", "LASTS", "FROM", "NOTE"}}
	for _, o := range list {
		rows = append(rows, []string{o.whose(), o.what(), o.end(), o.Source, o.Note})
	}
	return in.printTable(rows, nil)
}
