// Package guard is a limiter's only way to its store. Its aim is that no request waits
// long for the store, and that the store ends up holding exactly what was served.
//
// It keeps two things for each count. What the store last said of it is "seen": that
// answers a flood of refused requests, is where an outage starts from, and is put back if
// the store loses it. What the store has yet to hear is the count's "backlog", a list of
// entries. An entry says how many units should be in the store and how many are, so a
// local admission, a refund, a rollback and a late reply are all one thing: a difference
// that is written when it can be.
//
// A count's backlog is written before the store decides on that count again, so the
// store's answers never need adjusting.
package guard

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// Config is what a Guard needs to know. All but Instances must be set.
type Config struct {
	Timeout time.Duration
	// Instances replaces the number of instances that the store has counted.
	Instances int
	Logger    func() *slog.Logger
	// Freed is told that this instance has given units of a count back.
	Freed func(store.Key)
	// OverridesChanged is told that the copy of the store's overrides has changed.
	OverridesChanged func()
}

// Guard wraps a store. It is safe for concurrent use, takes less than 100 MB, and runs
// timers only while it has work. Its errors mean an outage unless they wrap [store.ErrCorrupt].
type Guard struct {
	store  store.Store
	config Config
	start  time.Time

	memory  memory
	breaker breaker
	writer  writer
	leases  leases
	looks   looks
	calls   calls
	// finishing counts the goroutines that end work or fire alerts, which Shutdown waits for.
	finishing atomic.Int64

	deadline atomic.Pointer[deadline] // the latest
	// everLost spares decisions a look for lost calls until there has been one.
	everLost atomic.Bool
	// lossLogged is when lost data was last logged, or 0.
	lossLogged atomic.Int64
}

// New returns a Guard for s, without using it.
func New(s store.Store, c Config) *Guard {
	g := &Guard{store: s, config: c, start: s.Now()}
	g.memory.seed = maphash.MakeSeed()
	g.breaker = breaker{
		logger:    c.Logger,
		probe:     g.probe,
		server:    g.server,
		recovered: func() { g.writeWithin(0) },
		outages:   map[string]*outage{},
	}
	g.looks.init(g)
	return g
}

// Health reports what the Guard knows, without asking the store. It keeps the probes of an
// outage going, so that an instance without requests does not look degraded for good.
func (g *Guard) Health() (degraded bool, instances, unwritten int) {
	g.breaker.keepProbing()
	return g.failing(), int(g.instances()), int(g.memory.unwritten.Load())
}

// now returns the time since New. Counts age by it, while timeouts go by the runtime's timers.
func (g *Guard) now() time.Duration { return g.store.Now().Sub(g.start) }

func (g *Guard) server(owner store.Owner) string { return g.store.Place(owner).Server }

// failing reports whether any server has an outage.
func (g *Guard) failing() bool { return g.breaker.failing.Load() > 0 }

// tripped returns why the server of an owner is not being waited on, or nil.
func (g *Guard) tripped(owner store.Owner) error {
	if !g.failing() {
		return nil
	}
	return g.breaker.tripped(g.server(owner))
}

// probe writes a count that is gone a millisecond later. PING would not do: it
// succeeds on a server that refuses writes.
func (g *Guard) probe(owner store.Owner) error {
	ctx, cancel := context.WithTimeout(context.Background(), g.config.Timeout)
	defer cancel()
	key := store.Key{Owner: owner, Window: time.Millisecond, Name: "probe"}
	charge := store.Charge{Quota: store.Quota{Key: key, Limit: store.MaxUnits}, Cost: 1}
	_, err := g.store.Take(ctx, store.Decide, []store.Charge{charge})
	if errors.Is(err, store.ErrCorrupt) {
		return nil
	}
	return g.describe(err)
}

// describe hides [context.DeadlineExceeded], which the application would take for that
// of its own context.
func (g *Guard) describe(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v", g.config.Timeout)
	}
	return err
}

// lossNoticed logs that the store has lost data. One restart loses many counts, which
// come to light over a long time, so it logs at most once an hour.
func (g *Guard) lossNoticed(what string) {
	now := int64(g.now()) + 1
	last := g.lossLogged.Load()
	if last != 0 && now < last+int64(time.Hour) || !g.lossLogged.CompareAndSwap(last, now) {
		return
	}
	g.config.Logger().Warn("ratelimit: the store has lost data, and what this instance remembers is put back",
		"lost", what, "cause", "probably an eviction, or a restart without persistence; set maxmemory-policy to noeviction, and turn on appendonly")
}

// deadline is a context that calls which start close together share, since a timer each
// would be a fifth of their cost. A call may so wait 1/128 less than the Timeout, never more.
type deadline struct {
	context.Context
	cancel  context.CancelFunc // unused: the timer releases the context
	created time.Time
}

// detach returns a context with the values of ctx that ends only by the Timeout.
func (g *Guard) detach(ctx context.Context) context.Context {
	shared := g.deadline.Load()
	if shared == nil || time.Since(shared.created) > g.config.Timeout/128 {
		shared = &deadline{created: time.Now()}
		shared.Context, shared.cancel = context.WithTimeout(context.Background(), g.config.Timeout)
		g.deadline.Store(shared)
	}
	return &detached{shared, ctx}
}

type detached struct {
	*deadline
	values context.Context
}

// Value asks the deadline first, as package context finds a parent's cancellation this way.
func (d *detached) Value(key any) any {
	if v := d.deadline.Value(key); v != nil {
		return v
	}
	return d.values.Value(key)
}
