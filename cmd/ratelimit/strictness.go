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
	switch {
	case e.tighter && e.looser:
		return "mixed"
	case e.tighter:
		return "tighter"
	case e.looser:
		return "looser"
	}
	return "changed"
}

// effectOf compares two quotas, either of which may be nil.
func effectOf(before, after *quota) effect {
	if !before.refuses() || !after.refuses() {
		return effect{tighter: after.refuses(), looser: before.refuses()}
	}
	a, b := before.rule, after.rule
	if a.By != b.By || a.InFlight != b.InFlight || a.Meter != b.Meter {
		return effect{tighter: true, looser: true}
	}
	return effect{tighter: refusesMore(b, a), looser: refusesMore(a, b)}
}

func (q *quota) refuses() bool {
	return q != nil && !q.DryRun && !q.Soft && (q.Limit != policy.Unlimited || len(q.Plans) > 0)
}

// refusesMore reports whether r refuses some request that other admits.
func refusesMore(r, other *rules.Rule) bool {
	plans := slices.Concat(slices.Collect(maps.Keys(r.Plans)), slices.Collect(maps.Keys(other.Plans)), []string{""})
	for _, plan := range plans {
		if !allowanceOf(other, plan).within(allowanceOf(r, plan)) {
			return true
		}
	}
	for status := 100; status < 600; status++ {
		if r.Counts(status) && !other.Counts(status) || other.Clears(status) && !r.Clears(status) {
			return true
		}
	}
	return r.CountDenied && !other.CountDenied || r.Queue < other.Queue || keepsOutLonger(r, other)
}

// keepsOutLonger reports whether hitting r's limit can cost a longer wait than hitting other's.
func keepsOutLonger(r, other *rules.Rule) bool {
	// The wait of the nth time. Without a lock-out it is at least the Ban.
	wait := func(r *rules.Rule, n int) time.Duration {
		if len(r.Lockout) == 0 {
			return r.Ban
		}
		return r.Lockout[min(n, len(r.Lockout)-1)]
	}
	for n := range max(1, len(r.Lockout), len(other.Lockout)) {
		ours := wait(r, n)
		if len(r.Lockout) == 0 && len(other.Lockout) > 0 { // only a lock-out empties the count
			ours = max(ours, r.Window)
		}
		if ours > wait(other, n) {
			return true
		}
	}
	return false
}

// allowance is how many requests a rule admits on one plan.
type allowance struct {
	atOnce  float64
	perSpan float64
	span    float64 // in nanoseconds; infinite for a lifetime
	bucket  bool
}

// periodLengths takes a calendar period for a window of its usual length.
var periodLengths = map[policy.Period]float64{
	policy.Daily:    float64(24 * time.Hour),
	policy.Weekly:   float64(7 * 24 * time.Hour),
	policy.Monthly:  float64(30 * 24 * time.Hour),
	policy.Lifetime: math.Inf(1),
}

func allowanceOf(r *rules.Rule, plan string) allowance {
	span := max(1, float64(r.Window), periodLengths[r.Period])
	limit := planLimit(r, plan)
	if limit == policy.Unlimited {
		return allowance{atOnce: math.Inf(1), perSpan: math.Inf(1), span: span}
	}
	cost := r.Cost
	if r.Meter != "" {
		cost = 1
	}
	if r.Burst > 0 {
		return allowance{atOnce: float64(r.BurstAt(limit) / cost), perSpan: float64(limit) / float64(cost), span: span, bucket: true}
	}
	return allowance{atOnce: float64(limit / cost), perSpan: float64(limit / cost), span: span}
}

// within reports whether a caller who keeps to a also keeps to b.
func (a allowance) within(b allowance) bool {
	switch {
	case a.atOnce == 0 || math.IsInf(b.atOnce, 1):
		return true
	case math.IsInf(a.span, 1):
		return a.atOnce <= b.atOnce
	case b.bucket:
		return a.atOnce <= b.atOnce && a.perSpan*b.span <= b.perSpan*a.span
	case a.bucket:
		return a.atOnce+a.perSpan*b.span/a.span <= b.perSpan
	}
	return a.perSpan*math.Ceil(b.span/a.span) <= b.perSpan
}

// generosity orders the overrides of one identity, effect and quota. It is 0 for none,
// and for a plan, which may be either better or worse.
func generosity(o *rules.CheckedOverride) float64 {
	switch {
	case o == nil:
		return 0
	case o.Block:
		return -1
	case o.Exempt:
		return 1
	case o.Factor != 0:
		return o.Factor - 1
	}
	return float64(o.Extra)
}
