package ratelimit

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/rules"
)

// meters is what Options.OnSettled is to be told of one admission.
type meters struct {
	call  Call
	route string
	list  []meter
}

// meter is one meter of an admission, even if no quota has counted it.
type meter struct {
	name               string
	estimate           int64
	rules              []*rules.Rule
	reported, refunded bool
}

// meters lists the meters of the rules, if Options.OnSettled is set and there are any.
func (c *caller) meters(m *rules.Match) *meters {
	if c.opts.OnSettled == nil {
		return nil
	}
	var list []meter
	for _, r := range m.Rules {
		if r.Meter == "" {
			continue
		}
		i := slices.IndexFunc(list, func(m meter) bool { return m.name == r.Meter })
		if i < 0 {
			_, _ = c.callFor(r) // fills in whose cost it is; an error has been reported if a quota needed that
			i, list = len(list), append(list, meter{name: r.Meter, estimate: c.cost(r)})
		}
		list[i].rules = append(list[i].rules, r)
	}
	if list == nil {
		return nil
	}
	return &meters{c.Call, m.Route, list}
}

// counts reports whether work that ended with this status keeps its cost under any of the meter's rules.
func (m meter) counts(status int) bool {
	return slices.ContainsFunc(m.rules, func(r *rules.Rule) bool { return r.Counts(status) })
}

// watched reports whether the meter's cost depends on the status.
func (m meter) watched() bool {
	return !slices.ContainsFunc(m.rules, func(r *rules.Rule) bool { return len(r.Statuses) == 0 })
}

// without returns the meters that others lacks, or nil if there are none. Both may be nil.
func (ms *meters) without(others *meters) *meters {
	if ms == nil || others == nil {
		return ms
	}
	for i := range others.list {
		ms.list = slices.DeleteFunc(ms.list, func(m meter) bool { return m.name == others.list[i].name })
	}
	if len(ms.list) == 0 {
		return nil
	}
	return ms
}
