package main

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

// effect says whether a change refuses requests that passed, admits some that did not, or both.
type effect struct{ tighter, looser bool }

func (e effect) String() string {
	return map[effect]string{{}: "changed", {true, false}: "tighter", {false, true}: "looser", {true, true}: "mixed"}[e]
}

func (e *effect) add(tighter, looser bool) {
	e.tighter, e.looser = e.tighter || tighter, e.looser || looser
}

// effectOf compares two quotas, either of which may be nil.
func effectOf(before, after *quota) (e effect) {
	was, is := before.refuses(), after.refuses()
	if !was || !is {
		return effect{is, was}
	}
	a, b := before.rule, after.rule
	if a.By != b.By || a.InFlight != b.InFlight || a.Meter != b.Meter {
		return effect{true, true}
	}
	for _, plan := range slices.Concat(slices.Collect(maps.Keys(a.Plans)), slices.Collect(maps.Keys(b.Plans)), []string{""}) {
		e.add(!implies(a, b, plan), !implies(b, a, plan))
	}
	for status := 100; status < 600; status++ {
		e.add(b.Counts(status) && !a.Counts(status), a.Counts(status) && !b.Counts(status))
	}
	e.add(b.Ban > a.Ban || b.CountDenied && !a.CountDenied, a.Ban > b.Ban || a.CountDenied && !b.CountDenied)
	return e
}

func (q *quota) refuses() bool {
	return q != nil && !q.DryRun && (q.Limit != policy.Unlimited || len(q.Plans) > 0)
}

// implies reports whether a caller who keeps to a's limit also keeps to b's. It
// takes a calendar period for a window of its usual length.
func implies(a, b *rules.Rule, plan string) bool {
	requests := func(r *rules.Rule) float64 {
		if limit := planLimit(r, plan); limit != policy.Unlimited && r.Meter == "" {
			return float64(limit / r.Cost)
		} else if limit != policy.Unlimited {
			return float64(limit)
		}
		return math.Inf(1)
	}
	length := func(r *rules.Rule) float64 {
		days := map[policy.Period]int{policy.Daily: 1, policy.Weekly: 7, policy.Monthly: 30}[r.Period]
		return float64(max(1, r.Window, time.Duration(days)*24*time.Hour))
	}
	return requests(a)*math.Ceil(length(b)/length(a)) <= requests(b)
}
