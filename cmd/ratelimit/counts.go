package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// count is one count of one identity, and what the command has learned of it.
type count struct {
	key   store.Key
	whose identity
	rule  *rules.Rule // nil if the policy does not explain the count
	route string      // as in Usage.Route
	// sharers are the quotas that have this count by their Name. Under -route there are none.
	sharers []ratelimit.Quota

	// answer is what Redis holds, which needs no knowledge of the caller's limit or anchor.
	answer  store.Answer
	corrupt bool
	// usage adds the caller's limit. It is nil if the count is not to be shown.
	usage *ratelimit.Usage
}

func (c *count) inUse() bool { return c.answer.Used > 0 || c.answer.Ban > 0 || c.corrupt }

// open reports whether the count is in use, or is an empty one whose period has begun.
func (c *count) open() bool { return c.inUse() || c.answer.Epoch != 0 }

// compareCounts orders by route, and within it puts the counts without a Name first.
func compareCounts(a, b *count) int {
	name := func(c *count) string {
		if c.rule == nil {
			return ""
		}
		return c.rule.Name
	}
	return cmp.Or(
		cmp.Compare(a.route, b.route),
		cmp.Compare(name(a), name(b)),
		cmp.Compare(a.key.Name, b.key.Name),
		cmp.Compare(a.key.Window, b.key.Window),
		cmp.Compare(a.key.Kind, b.key.Kind),
	)
}

// periodEnd returns the end that a calendar count has stored, or the zero Time. Only a stored
// end is sure to be the caller's, since the command does not know Options.AnchorFor.
func (c *count) periodEnd() time.Time {
	if !c.open() || c.answer.End == 0 {
		return time.Time{}
	}
	return time.UnixMilli(c.answer.End).UTC()
}

// names returns the values of -quota that select the count. The last is the name that the
// headers give a quota without a Label or Name, so that every count has one.
func (c *count) names() []string {
	r := c.rule
	if r == nil {
		return nil
	}
	names := []string{r.Label, r.Name}
	for _, q := range c.sharers {
		names = append(names, q.Label)
	}
	names = append(names, rules.Title(c.route, r.By, r.Window, r.Period))
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// varies reports whether the routes that share the count may give it different limits or
// costs. Even a Label can, through an override that names it.
func (c *count) varies() bool {
	return slices.ContainsFunc(c.sharers, func(q ratelimit.Quota) bool {
		first := c.sharers[0]
		return q.Limit != first.Limit || q.Cost != first.Cost || q.Label != first.Label || !maps.Equal(q.Plans, first.Plans)
	})
}

// terms returns the quota under which the command asks for the count. It has no anchor of
// the caller's, so it never moves a period. It has no alerts, since one that fired here
// would reach nobody.
func (c *count) terms(set *rules.Set, plan string) store.Quota {
	var q store.Quota
	limit := int64(store.MaxUnits)
	switch {
	case c.rule != nil:
		q = c.rule.Charge.Quota
		q.Ban = set.Ban(c.rule)
		if own := planLimit(c.rule, plan); own > 0 {
			limit = own
		}
	case c.key.Kind != store.InFlight && c.key.Kind != store.Lifetime:
		q.Ban = &store.Ban{Steps: []time.Duration{time.Second}} // a store reports a ban only to a quota that has one
	}
	q.Key = c.key
	q.Limit = limit
	q.Alerts = nil
	switch c.key.Kind {
	case store.InFlight:
		q.Limit = store.MaxSlots
	case store.Bucket: // the slowest refill, so that no bucket in use looks full
		q.Limit = 1
		q.Burst = store.MaxUnits
	}
	return q
}

// read asks Redis what the counts hold.
func (l *lookup) read(ctx context.Context, counts []*count) error {
	var calls [][]*count
	for _, id := range l.ids {
		own := filter(counts, func(c *count) bool { return c.whose == id })
		calls = slices.AppendSeq(calls, slices.Chunk(own, store.MaxCharges))
	}
	return together(calls, func(some []*count) error { return l.readTogether(ctx, some) })
}

func (l *lookup) readTogether(ctx context.Context, counts []*count) error {
	var charges []store.Charge
	for _, c := range counts {
		charge := store.Charge{Quota: c.terms(l.set, l.plan)}
		if c.key.Kind == store.InFlight {
			charge.Slot = 1
			charge.Lease = time.Second
		}
		charges = append(charges, charge)
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers, err := l.service.store.Take(callCtx, store.Peek, charges)

	corrupt := errors.Is(err, store.ErrCorrupt)
	switch {
	case len(counts) > 1 && (corrupt || errors.Is(err, store.ErrSplit)):
		return together(counts, func(c *count) error { return l.readTogether(ctx, []*count{c}) })
	case corrupt:
		counts[0].corrupt = true
	case err != nil:
		return l.service.conn.failed(err)
	}
	for i, answer := range answers {
		counts[i].answer = answer
	}
	return nil
}

// scan returns the keys that Redis holds for the identities. Their passes run side by side.
func (l *lookup) scan(ctx context.Context) (map[store.Key]bool, error) {
	progress := terminal.Shows(l.con.errOut)
	var pages atomic.Int64
	var mu sync.Mutex
	found := map[store.Key]bool{}

	err := together(slices.Collect(maps.Values(l.owners)), func(owner store.Owner) error {
		var cursor string
		for {
			var keys []store.Key
			err := l.service.ask(ctx, func(ctx context.Context) (err error) {
				keys, cursor, err = l.service.store.List(ctx, owner, cursor)
				return err
			})
			mu.Lock()
			for _, key := range keys {
				found[key] = true
			}
			mu.Unlock()
			if err != nil || cursor == "" {
				return err
			}
			if progress {
				fmt.Fprintf(l.con.errOut, "\rScanning Redis: page %d", pages.Add(1))
			}
		}
	})
	if pages.Load() > 0 {
		fmt.Fprint(l.con.errOut, "\r\x1b[K")
	}
	return found, err
}

// listed is the store under the command's Limiter. The command finds keys by itself,
// so List answers from those, and spares the Limiter a scan.
type listed struct {
	store.Store
	keys  []store.Key
	asked store.Owner // in the last call of List
}

func (s *listed) List(_ context.Context, owner store.Owner, _ string) ([]store.Key, string, error) {
	s.asked = owner
	return filter(s.keys, func(key store.Key) bool { return key.Owner == owner }), "", nil
}

func keysOf(counts []*count) (keys []store.Key) {
	for _, c := range counts {
		keys = append(keys, c.key)
	}
	return keys
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// together works on 64 items at once, so that their calls to Redis share round trips.
func together[T any](items []T, work func(T) error) error {
	for some := range slices.Chunk(items, 64) {
		errs := make([]error, len(some))
		var group sync.WaitGroup
		for i, item := range some {
			group.Go(func() { errs[i] = work(item) })
		}
		group.Wait()
		if err := cmp.Or(errs...); err != nil {
			return err
		}
	}
	return nil
}
