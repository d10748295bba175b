package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// keysInReset bounds one call of a reset.
const keysInReset = 256

// Peek fills in the Answer of any number of charges, and charges nothing. It has no fallback.
func (g *Guard) Peek(ctx context.Context, charges []*Charge) error {
	if len(charges) == 0 {
		return nil
	}
	for _, place := range byPlace(g, charges) {
		for step := range slices.Chunk(place, store.MaxCharges) {
			if err := g.peek(ctx, step); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *Guard) peek(ctx context.Context, charges []*Charge) error {
	d := decision{guard: g, now: g.now(), peeks: true}
	for _, c := range charges {
		d.begin(c)
	}
	bounded, cancel := context.WithTimeout(ctx, g.config.Timeout)
	defer cancel()
	err := d.take(bounded, store.Peek, charges)
	if !errors.Is(err, store.ErrSplit) || len(charges) == 1 {
		return err
	}
	for _, step := range split(g, charges) {
		if err := g.peek(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// Set makes a count hold exactly so many units. It replaces what this instance has not written yet.
func (g *Guard) Set(ctx context.Context, c *Charge, used int64) error {
	if err := g.tripped(c.Key.Owner); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.Timeout)
	defer cancel()
	d := decision{guard: g, now: g.now()}
	d.begin(c)
	// Written afterwards, the backlog would land on top.
	if err := d.prepare(ctx, c, false); err != nil {
		return err
	}
	answers, err := g.store.Adjust(ctx, []store.Change{{Op: store.Set, Quota: c.Quota, Units: used}})
	if err != nil || answers[0].Err != nil {
		g.distrust(&c.Key)
		if err == nil {
			err = answers[0].Err
		}
		return g.describe(err)
	}

	c.Answer = answers[0]
	t := c.terms()
	g.forget(&c.Key)
	s := g.memory.shard(c.id)
	s.mu.Lock()
	g.saw(&t, &reply{Answer: c.Answer, ask: c.ask, asked: d.now, heard: g.now()})
	s.mu.Unlock()
	t.fire(&c.Answer)
	return nil
}

// Reset empties any number of counts, in the store and here.
func (g *Guard) Reset(ctx context.Context, keys []store.Key) error {
	for some := range slices.Chunk(keys, keysInReset) {
		if err := g.reset(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

func (g *Guard) reset(ctx context.Context, keys []store.Key) error {
	var err error
	for _, key := range keys {
		err = cmp.Or(err, g.tripped(key.Owner))
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.Timeout)
	defer cancel()
	err = g.store.Reset(ctx, keys)
	for i := range keys {
		if err == nil {
			g.forget(&keys[i])
		} else {
			g.distrust(&keys[i])
		}
	}
	return g.describe(err)
}

// forget drops all that is known of a count that has been emptied.
func (g *Guard) forget(key *store.Key) {
	id := g.memory.id(key)
	s := g.memory.shard(id)
	s.mu.Lock()
	s.changed = s.asks
	delete(s.seen, id)
	if b := s.backlog(id, key.Kind); b != nil {
		b.void()
		b.orders = nil
		g.memory.tidy(b, g.now())
	}
	s.mu.Unlock()
	g.config.Freed(*key)
}

// distrust makes the next decision on a count ask the store, which may have changed it.
func (g *Guard) distrust(key *store.Key) {
	id := g.memory.id(key)
	s := g.memory.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = s.asks
	if last := s.seen[id]; last != nil {
		last.trustUntil = 0
	}
}

// List returns an owner's keys, with those that are not written yet. The Timeout applies to each page.
func (g *Guard) List(ctx context.Context, owner store.Owner) (map[store.Key]bool, error) {
	if err := g.tripped(owner); err != nil {
		return nil, err
	}
	keys := g.unwrittenKeys(owner)
	for cursor := ""; ; {
		bounded, cancel := context.WithTimeout(ctx, g.config.Timeout)
		page, next, err := g.store.List(bounded, owner, cursor)
		cancel()
		if err != nil {
			return nil, g.describe(err)
		}
		for _, key := range page {
			keys[key] = true
		}
		if next == "" {
			return keys, nil
		}
		cursor = next
	}
}

func (g *Guard) unwrittenKeys(owner store.Owner) map[store.Key]bool {
	keys := map[store.Key]bool{}
	s := g.memory.shard(g.memory.id(&store.Key{Owner: owner}))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, backlogs := range [...]map[countID]*backlog{s.billed, s.passing} {
		for _, b := range backlogs {
			if b.Key.Owner == owner {
				keys[b.Key] = true
			}
		}
	}
	return keys
}
