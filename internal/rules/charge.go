package rules

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

var periodKinds = map[policy.Period]store.Kind{
	policy.Daily:    store.Daily,
	policy.Weekly:   store.Weekly,
	policy.Monthly:  store.Monthly,
	policy.Lifetime: store.Lifetime,
}

// newCharge returns what a quota, with its defaults filled in, asks of a store. It
// lacks the count's name, and whatever depends on the caller.
func newCharge(q policy.Quota) store.Charge {
	c := store.Charge{Cost: q.Cost, Soft: q.Soft, DryRun: q.DryRun, CountDenied: q.CountDenied}
	switch {
	case q.Window != 0 && q.Burst != 0:
		c.Key = store.Key{Kind: store.Bucket, Window: q.Window}
	case q.Window != 0:
		c.Key = store.Key{Kind: store.Sliding, Window: q.Window}
	case q.Period != 0:
		c.Key.Kind = periodKinds[q.Period]
	case q.InFlight:
		c.Key.Kind = store.InFlight
		c.Lease = q.Lease
	}

	c.Metered = q.Meter != "" || len(q.Statuses) > 0
	c.InProgress = c.Metered
	c.Alerts = slices.Compact(slices.Sorted(slices.Values(q.Alerts)))

	switch {
	case len(q.Lockout) > 0:
		c.Ban = &store.Ban{Steps: slices.Clone(q.Lockout), Lockout: true}
	case q.Ban != 0:
		c.Ban = &store.Ban{Steps: []time.Duration{q.Ban}}
	}
	// With Statuses a ban starts when a request ends, not when one is refused. A lock-out
	// starts at either, or a count that a hang-up has filled would refuse for its whole Window.
	c.StartsNoBan = q.Ban != 0 && len(q.Statuses) > 0
	return c
}

// BurstAt returns what the rule's bucket holds for a caller with this limit: Burst,
// scaled as the limit is and rounded up. A Limit of Closed or Unlimited gives nothing
// to scale by, so Burst then stands as it is written.
func (r *Rule) BurstAt(limit int64) int64 {
	switch {
	case r.Burst == 0 || limit == 0:
		return 0
	case r.Limit <= 0 || limit == r.Limit:
		return r.Burst
	}
	high, low := bits.Mul64(uint64(r.Burst), uint64(limit))
	if high >= uint64(r.Limit) {
		return store.MaxUnits
	}
	burst, rest := bits.Div64(high, low, uint64(r.Limit))
	if burst >= store.MaxUnits {
		return store.MaxUnits
	}
	if rest > 0 {
		burst++
	}
	return int64(burst)
}

// Ban returns a rule's ban with its siblings, or nil if it has none. They depend on the
// other rules of the Set, and so are not part of Rule.Charge.
func (s *Set) Ban(r *Rule) *store.Ban {
	if r.Charge.Ban == nil {
		return nil
	}
	linked := *s.bans.Load()
	return cmp.Or(linked()[r], r.Charge.Ban)
}

// relinkBans has the siblings found anew. That waits for the next decision, since a
// program may add thousands of routes one by one.
func (s *Set) relinkBans() { s.bans.Store(new(sync.OnceValue(s.linkBans))) }

// linkBans finds the siblings of each ban: the counts with the same name, another
// window or kind, and a ban of their own.
func (s *Set) linkBans() map[*Rule]*store.Ban {
	banning := slices.DeleteFunc(s.rulesInForce(), func(r *Rule) bool { return r.Charge.Ban == nil })

	counts := map[string][]store.Key{} // by name, and without it
	for _, r := range banning {
		name := r.id().Name
		if !slices.Contains(counts[name], r.key("")) {
			counts[name] = append(counts[name], r.key(""))
		}
	}
	bans := map[*Rule]*store.Ban{}
	for _, r := range banning {
		ban := *r.Charge.Ban
		for _, key := range counts[r.id().Name] {
			if key != r.key("") {
				ban.Siblings = append(ban.Siblings, key)
			}
		}
		bans[r] = &ban
	}
	return bans
}
