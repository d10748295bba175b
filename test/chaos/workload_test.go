package chaos

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

var routes = map[string][]ratelimit.Quota{
	"requests": {ratelimit.Per(20, longWindow)},
	"burst":    {ratelimit.Per(8, 300*time.Millisecond)},
	"tokens":   {{Limit: 120, Window: longWindow, Meter: "tokens"}, {Limit: 24, Period: ratelimit.Monthly}},
	"exports":  {{Limit: 5, InFlight: true, Lease: time.Hour}},
	"all-kinds": {
		{Limit: 18, Window: longWindow, Ban: time.Hour},
		{Limit: 110, Period: ratelimit.Monthly, Meter: "tokens"},
		{Limit: 6, InFlight: true, Lease: time.Hour},
	},
}

var began = time.Now()

func now() time.Duration { return time.Since(began) }

// witness is one instance's store. It notes which decisions have asked it, and when it has
// answered anything else. It changes no answer.
type witness struct {
	store.Store
	mu       sync.Mutex
	answered map[store.Owner][]time.Duration
}

// eventKey is the context key of a decision's *event.
type eventKey struct{}

func (w *witness) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	if e, ok := ctx.Value(eventKey{}).(*event); ok {
		e.remembered = false
		e.startsNoBan = charges[0].StartsNoBan
		e.owner = new(charges[0].Key.Owner)
	}
	answers, err := w.Store.Take(ctx, mode, charges)
	return answers, w.watch(charges[0].Key.Owner, err)
}

func (w *witness) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	answers, err := w.Store.Adjust(ctx, changes)
	if err == nil {
		w.heard(changes[0].Key.Owner)
	}
	return answers, w.watch(changes[0].Key.Owner, err)
}

// watch returns an error that notes a late reply.
func (w *witness) watch(owner store.Owner, err error) error {
	late, ok := errors.AsType[*store.Late](err)
	if !ok {
		return err
	}
	return &store.Late{Wait: func() ([]store.Answer, error) {
		answers, err := late.Wait()
		if err == nil {
			w.heard(owner)
		}
		return answers, err
	}}
}

func (w *witness) heard(owner store.Owner) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answered[owner] = append(w.answered[owner], now())
}

// heardOf returns when the store has answered something about a user, other than a decision in time.
func (w *witness) heardOf(h *history) []time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range h.events {
		if e.owner != nil {
			return slices.Clone(w.answered[*e.owner])
		}
	}
	return nil
}

// anchor starts periods just before the run, so that none ends during it.
func anchor(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
	return began.UTC().Add(-time.Hour), true
}

func newLimiter(t *testing.T, s store.Store) *ratelimit.Limiter {
	l, err := ratelimit.New(s, ratelimit.Policy{Routes: routes}, &ratelimit.Options{
		User: ratelimit.Header("User"), Meters: map[string]func(*http.Request) int64{"tokens": nil},
		Instances: instances, AnchorFor: anchor, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	return l
}

// caller makes one user's calls on one instance, and records them.
type caller struct {
	t        *testing.T
	history  *history
	instance int
	limiter  *ratelimit.Limiter
	random   *rand.Rand
	open     []work
}

// work is an admission that has yet to be finished.
type work struct {
	ratelimit.Decision
	*event
}

// run makes calls with pauses of up to pace, and then finishes all work.
func (c *caller) run(pace time.Duration) {
	for range 16 {
		time.Sleep(time.Duration(c.random.Int64N(int64(pace))))
		if c.random.IntN(3) < len(c.open) {
			c.finish()
		} else {
			c.decide()
		}
	}
	for len(c.open) > 0 {
		c.finish()
	}
}

func (c *caller) decide() {
	h, tokens := c.history, 1+c.random.Int64N(9)
	e := &event{instance: c.instance, remembered: true}
	for i, q := range h.quotas {
		e.change[i] = 1
		if q.Meter != "" {
			e.change[i] = tokens
		}
	}
	e.start = now()
	d, err := c.limiter.Allow(context.WithValue(context.Background(), eventKey{}, e),
		ratelimit.Call{Route: h.route, User: h.user, Costs: map[string]int64{"tokens": tokens}})
	e.end = now()
	e.allowed, e.degraded = d.Allowed, d.Degraded
	assert.NoError(c.t, err)
	for i, u := range d.Quotas {
		e.used[i], e.banned = u.Used, e.banned || u.Banned
	}
	h.add(e)
	if d.Allowed {
		c.open = append(c.open, work{d, e})
	}
}

// finish refunds some work, or else settles it and gives back its slot.
func (c *caller) finish() {
	ctx, at := context.Background(), c.random.IntN(len(c.open))
	w := c.open[at]
	c.open = slices.Delete(c.open, at, at+1)
	if c.random.IntN(5) == 0 {
		var change units
		for i, cost := range w.change {
			change[i] = -cost
		}
		c.correct(w, change, func() error { return c.limiter.Refund(ctx, w.Decision) })
		return
	}
	for i, q := range c.history.quotas {
		var change units
		if q.Meter != "" {
			cost := c.random.Int64N(12)
			change[i] = cost - w.change[i]
			c.correct(w, change, func() error { return c.limiter.Settle(ctx, w.Decision, q.Meter, cost) })
		} else if q.InFlight {
			change[i] = -w.change[i]
			c.correct(w, change, func() error { return c.limiter.Release(ctx, w.Decision) })
		}
	}
}

func (c *caller) correct(w work, change units, call func() error) {
	e := &event{instance: c.instance, start: now(), change: change, corrects: w.event}
	err := call()
	e.end, e.degraded = now(), err != nil
	if err != nil {
		assert.ErrorIs(c.t, err, ratelimit.ErrUnavailable)
	}
	c.history.add(e)
}
