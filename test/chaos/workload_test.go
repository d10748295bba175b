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
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// routes has at most one quota of each kind on a route, so that a key's kind names its quota.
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

// witness is a store that notes the calls whose outcome is unknown. It changes no answer.
type witness struct {
	*redisstore.Store
	histories *sync.Map // by store.Owner; a user's first peek enters it
}

// subjectKey is the context key of a decision's *event, or of a peek's *history.
type subjectKey struct{}

func (w *witness) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	res, err := w.Store.Take(ctx, req)
	switch subject := ctx.Value(subjectKey{}).(type) {
	case *history:
		w.histories.Store(req.Charges[0].Key.Owner, subject)
	case *event:
		subject.remembered, subject.doubtful = false, err != nil && !errors.Is(err, store.ErrNotApplied)
	}
	return res, err
}

func (w *witness) Adjust(ctx context.Context, req store.AdjustRequest) (store.AdjustResult, error) {
	res, err := w.Store.Adjust(ctx, req)
	if err == nil || errors.Is(err, store.ErrNotApplied) {
		return res, err
	}
	for _, change := range req.Changes {
		value, _ := w.histories.Load(change.Key.Owner)
		h := value.(*history)
		quota := slices.IndexFunc(h.quotas, func(q ratelimit.Quota) bool {
			return q.InFlight == (change.Key.Kind == store.InFlight) && q.Window == change.Key.Window
		})
		h.mu.Lock()
		h.maybeAdded[quota] += max(0, change.Delta)
		h.maybeRemoved[quota] -= min(0, change.Delta)
		h.mu.Unlock()
	}
	return res, err
}

func newLimiter(t *testing.T, s store.Store, timeout time.Duration) *ratelimit.Limiter {
	// Periods start as the run does, so that none ends during it.
	anchor := func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
		return began.UTC().Add(-time.Hour), true
	}
	l, err := ratelimit.New(s, ratelimit.Policy{Routes: routes}, &ratelimit.Options{
		User: ratelimit.Header("User"), Meters: map[string]func(*http.Request) int64{"tokens": nil},
		Instances: instances, Timeout: timeout, AnchorFor: anchor, Logger: slog.New(slog.DiscardHandler),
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
	h, e, tokens := c.history, &event{instance: c.instance, remembered: true}, 1+c.random.Int64N(9)
	for i, q := range h.quotas {
		if e.change[i] = 1; q.Meter != "" {
			e.change[i] = tokens
		}
	}
	e.start = now()
	d, err := c.limiter.Allow(context.WithValue(context.Background(), subjectKey{}, e),
		ratelimit.Call{Route: h.route, User: h.user, Costs: map[string]int64{"tokens": tokens}})
	e.end, e.allowed, e.degraded = now(), d.Allowed, d.Degraded
	assert.NoError(c.t, err)
	for i, u := range d.Quotas {
		e.used[i], e.banned = u.Used, e.banned || u.Banned
	}
	if h.add(e); d.Allowed {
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
	if e.end, e.degraded = now(), err != nil; err != nil {
		assert.ErrorIs(c.t, err, ratelimit.ErrUnavailable)
	}
	c.history.add(e)
}
