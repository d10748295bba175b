package api_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var (
	tokens   = ratelimit.Quota{Limit: 1000, Window: time.Hour, Meter: "tokens", Name: "tokens"}
	metering = ratelimit.Options{Meters: map[string]func(*http.Request) int64{"tokens": nil}, Keys: map[string]ratelimit.KeyFunc{"org": nil}}
)

func spending(cost int64) ratelimit.Call {
	return ratelimit.Call{User: "ann", Costs: map[string]int64{"tokens": cost}}
}

func TestDecision(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, time.Minute), tokens}}, metering)
		spend(t, l, 600)
		time.Sleep(time.Second)
		minute := ratelimit.Usage{By: "user", Limit: 1, Used: 1, Window: time.Minute, ResetAfter: 59 * time.Second, Exceeded: true}
		budget := ratelimit.Usage{Name: "tokens", By: "user", Limit: 1000, Used: 600, Remaining: 400, Window: time.Hour, ResetAfter: 3599 * time.Second}
		for range 2 { // the second time without the store
			assert.Equal(t, ratelimit.Decision{RetryAfter: 59 * time.Second, Binding: minute, Quotas: []ratelimit.Usage{minute, budget}}, allow(t, l, spending(400)))
		}
		budget.Exceeded = true
		assert.Equal(t, ratelimit.Decision{RetryAfter: 3599 * time.Second, Binding: budget, Quotas: []ratelimit.Usage{minute, budget}}, allow(t, l, spending(401)))
		assert.Negative(t, allow(t, l, spending(1001)).RetryAfter)
	})
}

func TestBadCallsAreNamedAndChargeNothing(t *testing.T) {
	var failures int
	opts := metering
	opts.Observe = observer(func(e ratelimit.Event) {
		if e.Err != nil {
			failures++
		}
	})
	everyone := ratelimit.Quota{Limit: 9, Window: time.Hour, By: "all"}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{everyone, tokens}}, opts)
	bad := map[string]ratelimit.Call{
		`"tokens": cost -1`:        spending(-1),
		"cost 9223372036854775807": spending(math.MaxInt64),
		`unknown meter "gas"`:      {User: "ann", Costs: map[string]int64{"gas": 1}},
		`unknown key "team"`:       {User: "ann", Keys: keys{"team": "a"}},
		`no identity for By "user`: {},
		"not an IP address":        {IP: "localhost"},
	}
	for want, call := range bad {
		d, err := l.Allow(t.Context(), call)
		require.ErrorContains(t, err, want)
		assert.False(t, d.Allowed)
	}
	assert.Len(t, bad, failures)
	assert.Empty(t, used(t, l, ratelimit.Call{User: "ann", Keys: keys{"all": "all"}}))
}

func TestTheStoreOwnsTheClock(t *testing.T) {
	server := redistest.Start(t)
	p := ratelimit.Policy{Default: quotas{per(4, time.Hour)}}
	passed := 0
	for _, skew := range []time.Duration{0, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(skew)
			l := newLimiter(t, redisstore.New(redistest.Closing(t, server.NewClient()), nil), p)
			passed += testkit.Passing(1, 3, func(int) bool { return allow(t, l, ann).Allowed })
		})
	}
	assert.Equal(t, 4, passed)
}

func TestAllowReturnsADoneContextsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newRemote()
		l := newLimiter(t, s, ratelimit.Policy{Default: hourly(1)}, ratelimit.Options{Logger: new(logbook).logger()})
		allow(t, l, ratelimit.Call{User: "bob"})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		s.link.Store(linkHung)
		start := time.Now()
		for range 2 {
			_, err := l.Allow(ctx, ann)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		assert.Equal(t, 10*time.Millisecond, time.Since(start))

		time.Sleep(2 * time.Second)
		start = time.Now()
		assert.True(t, allow(t, l, ann).Allowed, "the abandoned call was charged")
		assert.Zero(t, time.Since(start), "the outage went unnoticed")
		s.link.Store(linkUp)
		time.Sleep(time.Minute)
	})
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newRemote()
		l, start := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens}}, metering), time.Now()
		for i := range 3 {
			d, err := l.Wait(t.Context(), spending(1000))
			require.NoError(t, err)
			require.NoError(t, l.Settle(t.Context(), d, "tokens", 1000))
			assert.Equal(t, time.Duration(i)*time.Hour, time.Since(start))
		}
		assert.EqualValues(t, 5, s.takes.Load()-s.peeks.Load())

		start = time.Now()
		_, err := l.Wait(t.Context(), spending(1001))
		require.ErrorContains(t, err, "waiting cannot help")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = l.Wait(ctx, spending(1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = l.Wait(ctx, spending(1))
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestFloodIsAnsweredLocallyAndObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, events := newRemote(), 0
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, time.Hour), per(99, 24*time.Hour)}},
			ratelimit.Options{Observe: observer(func(ratelimit.Event) { events++ })})
		free := time.Now().Add(time.Hour)
		allow(t, l, ann)
		for range 1000 {
			require.Equal(t, time.Until(free), allow(t, l, ann).RetryAfter)
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, 1001, events)
		assert.EqualValues(t, 11, s.takes.Load())
	})
}

func TestRememberedRefusalsEnd(t *testing.T) {
	p := ratelimit.Policy{Default: hourly(1)}
	type change func(t *testing.T, here, elsewhere *ratelimit.Limiter, d ratelimit.Decision) error
	for name, change := range map[string]change{
		"on Reset": func(t *testing.T, l, _ *ratelimit.Limiter, _ ratelimit.Decision) error {
			return l.Reset(t.Context(), ann)
		},
		"on ResetAll": func(t *testing.T, l, _ *ratelimit.Limiter, _ ratelimit.Decision) error {
			return l.ResetAll(t.Context(), ann)
		},
		"on Refund": func(t *testing.T, l, _ *ratelimit.Limiter, d ratelimit.Decision) error {
			return l.Refund(t.Context(), d)
		},
		"on a changed limit": func(_ *testing.T, l, _ *ratelimit.Limiter, _ ratelimit.Decision) error {
			return l.SetPolicy(ratelimit.Policy{Default: hourly(2)})
		},
		"a second after a reset elsewhere": func(t *testing.T, _, other *ratelimit.Limiter, _ ratelimit.Decision) error {
			defer time.Sleep(time.Second)
			return other.Reset(t.Context(), ann)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l := newLimiter(t, s, p)
				d := allow(t, l, ann)
				require.False(t, allow(t, l, ann).Allowed)
				require.NoError(t, change(t, l, newLimiter(t, s, p), d))
				assert.True(t, allow(t, l, ann).Allowed)
			})
		})
	}
}

func TestRememberedRefusalFollowsASharedCount(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, time.Minute), {Limit: 2, Window: time.Hour, By: "all"}}})
		allow(t, l, ann)
		assert.Equal(t, time.Minute, allow(t, l, ann).RetryAfter)
		allow(t, l, ratelimit.Call{User: "bob"})
		assert.Equal(t, time.Hour, allow(t, l, ann).RetryAfter)
	})
}

func TestRefusalsTakeNothingFromOtherQuotasUnderConcurrency(t *testing.T) {
	opts := metering
	opts.Timeout = patient.Timeout
	l := newLimiter(t, redisstore.New(redistest.Start(t).Client(), nil), ratelimit.Policy{Default: quotas{
		{Limit: 10, Window: time.Hour, Name: "hour"}, {Limit: 1000, Window: 24 * time.Hour, Name: "day"},
		{Limit: 55, Window: time.Hour, By: "org", Name: "org"},
	}}, opts)
	assert.Equal(t, 55, testkit.Passing(64, 1000, func(i int) bool {
		d, err := l.Allow(t.Context(), ratelimit.Call{User: fmt.Sprint(max(0, i%20-12)), Keys: keys{"org": "acme"}})
		return assert.NoError(t, err) && d.Allowed
	}))
	var total int64
	for user := range 8 {
		got := used(t, l, ratelimit.Call{User: fmt.Sprint(user)})
		assert.LessOrEqual(t, got["hour"], int64(10))
		assert.Equal(t, got["hour"], got["day"])
		total += got["day"]
	}
	assert.EqualValues(t, 55, total)
}
