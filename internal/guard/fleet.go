package guard

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// countsFor is how long an instance counts after a decision, at the least.
	countsFor = time.Minute
	// renewEntryEvery is added to an entry's life, to cover the decisions until the next renewal.
	renewEntryEvery = 20 * time.Second
)

// fleet is an instance's part in counting those that share its limits.
type fleet struct {
	decided atomic.Bool  // since the last look began
	size    atomic.Int64 // as last counted

	mu      sync.Mutex
	id      uint64
	name    string
	entered string        // the fleet in which the store may have an entry of ours, or ""
	renewed time.Duration // that entry
	active  time.Duration // when a look last followed a decision
	// floor is the size before the store lost the entries. It holds until floorEnds,
	// by when all the others have entered again.
	floor     int64
	floorEnds time.Duration
	counted   bool // size was counted with this instance, which has not been idle since
}

func (f *fleet) init() {
	f.id = rand.Uint64()
	f.renewed = longAgo
	f.active = longAgo
}

// JoinFleet says among which instances this one counts, from its next look on.
func (g *Guard) JoinFleet(name string) {
	f := &g.looks.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if name != f.name {
		f.name = name
		f.renewed = longAgo
		f.counted = false
		f.floor = 0
	}
}

// instances returns how many instances share the limits, which is at least 1.
func (g *Guard) instances() int64 {
	if g.config.Instances > 0 {
		return int64(g.config.Instances)
	}
	return max(g.looks.fleet.size.Load(), 1)
}

func (f *fleet) noteDecision() {
	if !f.decided.Load() {
		f.decided.Store(true)
	}
}

// member returns what a look that begins now is to say of this instance.
func (f *fleet) member(now time.Duration) store.Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := store.Member{Fleet: f.name, ID: f.id}
	if now-f.active > countsFor {
		f.counted = false
	}
	if f.decided.Swap(false) {
		f.active = now
	}
	if idle := now - f.active; idle <= countsFor {
		m.Stay = countsFor + renewEntryEvery - idle
		m.Renew = f.active-f.renewed >= renewEntryEvery
	}
	return m
}

// update takes in what a look has seen.
func (f *fleet) update(m store.Member, view store.View, began time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.Fleet != f.name {
		return
	}
	if m.Renew {
		f.renewed = began
	}
	if f.counted && view.Joined {
		f.floor = f.size.Load()
		f.floorEnds = began + countsFor
	}
	if began >= f.floorEnds {
		f.floor = 0
	}
	f.counted = m.Stay > 0
	f.size.Store(max(int64(view.Instances), f.floor))
}

// moveTo notes the fleet in which an entry is about to be written, or "" for none.
// It removes the entry in any other.
func (f *fleet) moveTo(ctx context.Context, s store.Store, name string) error {
	f.mu.Lock()
	old := store.Member{Fleet: f.entered, ID: f.id}
	f.entered = name
	f.mu.Unlock()
	if old.Fleet == "" || old.Fleet == name {
		return nil
	}
	return s.Leave(ctx, old)
}

// leave stops the looks, and takes this instance out of its fleet. A later decision brings it back.
func (g *Guard) leave(ctx context.Context) error {
	l := &g.looks
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.fleet.decided.Store(false)
	// A look that is on its way could write the entry again.
	if err := l.wait(ctx, l.current()); err != nil {
		return err
	}
	l.fleet.mu.Lock()
	entered := l.fleet.entered != ""
	l.fleet.renewed = longAgo
	l.fleet.active = longAgo
	l.fleet.mu.Unlock()
	if !entered {
		return nil
	}
	return g.withOverrides(ctx, func(ctx context.Context) error { return l.fleet.moveTo(ctx, g.store, "") })
}
