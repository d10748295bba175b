package api_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

var fiveFailures = ratelimit.Quota{Limit: 5, Window: 15 * time.Minute, Statuses: []string{"401"}, Name: "failures"}

func TestTenPasswordsAtOnce(t *testing.T) {
	counting := fiveFailures
	counting.CountDenied = true
	locking := fiveFailures
	locking.Lockout = []time.Duration{time.Hour}
	for name, q := range map[string]ratelimit.Quota{"plain": fiveFailures, "CountDenied": counting, "Lockout": locking} {
		t.Run(name, func(t *testing.T) {
			everyStore(t, func(t *testing.T, s store.Store) {
				var decisions atomic.Int64
				opts := ratelimit.Options{Observe: observer(func(ratelimit.Event) { decisions.Add(1) })}
				p := ratelimit.Policy{Default: quotas{q}}
				fleet := []*ratelimit.Limiter{newLimiter(t, s, p, opts), newLimiter(t, s, p, opts)}
				logIn := func(status int) int {
					return testkit.Passing(10, 10, func(i int) bool {
						w := send(fleet[i%2].Handler(taking(20*time.Millisecond, status)), "GET /", "User", "ann")
						assert.NotEqual(t, "1", w.Header().Get("Retry-After"), "once the guesses have failed, the wait is known")
						return w.Code == status
					})
				}
				assert.Equal(t, 10, logIn(200))
				assert.Empty(t, used(t, fleet[0], ann))
				assert.Equal(t, 5, logIn(401))
				assert.EqualValues(t, 20, decisions.Load())
			})
		})
	}
}

func TestACrowdedRequestIsHeldForTwoSeconds(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		q := fiveFailures
		q.Limit = 1
		h := newLimiter(t, s, ratelimit.Policy{Default: quotas{q}}).Handler(taking(time.Minute, 401))
		a := newArrivals()
		for _, pause := range []time.Duration{0, 0, 45 * time.Second, 16 * time.Second} {
			time.Sleep(pause)
			a.send(t.Context(), h)
		}
		assert.Equal(t, []string{"401 at 1m0s", "429 at 2s retry 1", "429 at 47s retry 1", "429 at 1m1s retry 839"}, a.result())
	})
}

func TestOpenReservationsGiveAShortWaitAndNoBan(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{{Limit: 10_000, Period: ratelimit.Monthly, Meter: "tokens", Ban: time.Hour}}}
		l := newLimiter(t, s, p, metering)
		other := newLimiter(t, s, p, metering)
		open := allow(t, other, spending(4096))
		allow(t, other, spending(4096))
		d := allow(t, l, spending(4096))
		assert.Equal(t, time.Second, d.RetryAfter)
		assert.False(t, d.Binding.Banned)

		start := time.Now()
		time.AfterFunc(110*time.Millisecond, func() { assert.NoError(t, other.Settle(t.Context(), open, "tokens", 100)) })
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := l.Wait(ctx, spending(4096))
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 150*time.Millisecond)
		assert.Greater(t, allow(t, l, spending(9901)).RetryAfter, 24*time.Hour, "it would not fit anyway")
	})
}

func TestLockoutsGrowAndARightPasswordStartsThemAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{
			Limit: 2, Window: 24 * time.Hour, Statuses: []string{"401"}, ClearOn: []string{"2xx"}, Lockout: []time.Duration{time.Minute, 10 * time.Minute},
		}}})
		lockOut := func(want time.Duration) {
			t.Helper()
			for range 2 {
				assert.Equal(t, 401, send(l.Handler(answering(401)), "GET /", "User", "ann").Code)
			}
			assert.Equal(t, want, allow(t, l, ann).RetryAfter)
			time.Sleep(want)
		}
		lockOut(time.Minute)
		lockOut(10 * time.Minute)
		lockOut(10 * time.Minute)
		assert.Equal(t, 401, send(l.Handler(answering(401)), "GET /", "User", "ann").Code)
		assert.Equal(t, 200, send(l.Handler(answering(200)), "GET /", "User", "ann").Code)
		lockOut(time.Minute)
	})
}

func TestWhatClearsACount(t *testing.T) {
	byHandler := func(h http.HandlerFunc) func(*ratelimit.Limiter, ratelimit.Call) {
		return func(l *ratelimit.Limiter, c ratelimit.Call) { send(l.Handler(h), "GET /", "User", c.User) }
	}
	byRun := func(err error) func(*ratelimit.Limiter, ratelimit.Call) {
		return func(l *ratelimit.Limiter, c ratelimit.Call) {
			_ = l.Run(t.Context(), allow(t, l, c), func(context.Context) error { return err })
		}
	}
	for name, test := range map[string]struct {
		user    string
		succeed func(*ratelimit.Limiter, ratelimit.Call)
		left    int64
	}{
		"a written 200":   {"ann", byHandler(answering(200)), 0},
		"a set one":       {"ann", byHandler(func(_ http.ResponseWriter, r *http.Request) { ratelimit.SetStatus(r.Context(), 200) }), 0},
		"an assumed one":  {"ann", byHandler(ok), 1},
		"another status":  {"ann", byHandler(answering(500)), 1},
		"only an address": {"", byHandler(answering(200)), 1},
		"nil from Run":    {"ann", byRun(nil), 0},
		"an error":        {"ann", byRun(statusError(403)), 1},
	} {
		q := fiveFailures
		q.ClearOn = []string{"2xx"}
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{q}}, ratelimit.Options{Logger: new(logbook).logger()})
		c := ratelimit.Call{User: test.user, IP: "192.0.2.1"}
		byHandler(answering(401))(l, c)
		test.succeed(l, c)
		assert.Equal(t, test.left, used(t, l, c)["failures"], name)
	}
}

func TestABanOutlivesAnEditedWindowButNotItsSibling(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		banning := func(limit int64, window time.Duration) ratelimit.Quota {
			return ratelimit.Quota{Limit: limit, Window: window, Ban: time.Hour}
		}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{banning(1, time.Minute), banning(9, time.Hour)}})
		admitted(t, l, ann, 2)
		time.Sleep(time.Minute)
		d := allow(t, l, ann)
		assert.Equal(t, []bool{true, false}, []bool{d.Quotas[0].Banned, d.Quotas[1].Banned})
		require.NoError(t, l.SetPolicy(ratelimit.Policy{Default: quotas{banning(1, 2*time.Minute)}}))
		assert.Equal(t, 59*time.Minute, allow(t, l, ann).RetryAfter)

		listed, err := l.PeekAll(t.Context(), ann)
		require.NoError(t, err)
		require.Len(t, listed, 1)
		assert.True(t, listed[0].Banned)
		require.NoError(t, l.ResetAll(t.Context(), ann))
		assert.True(t, allow(t, l, ann).Allowed)
	})
}

func TestABurstScalesWithTheLimit(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{
			Default:   quotas{{Limit: 10, Window: time.Hour, Burst: 3, Plans: map[string]int64{"pro": 25, "shut": 0, "huge": 1e12}}},
			Overrides: overrides{{Key: "half", Factor: 0.5}},
		})
		for user, burst := range map[string]int64{"free": 3, "pro": 8, "shut": 0, "half": 2} {
			c := ratelimit.Call{User: user, Plan: user}
			assert.EqualValues(t, burst, admitted(t, l, c, 10), user)
			u := allow(t, l, c).Binding
			assert.True(t, u.Bucket && u.Limit == burst && u.Remaining == 0, u)
			assert.Equal(t, burst, used(t, l, c)[""])
		}
		assert.InDelta(t, 6*time.Minute, allow(t, l, ratelimit.Call{User: "free"}).RetryAfter, float64(time.Minute))
		assert.EqualValues(t, 3e11, allow(t, l, ratelimit.Call{User: "ann", Plan: "huge"}).Binding.Limit)
	})
}

func TestACountThatAHangUpFillsIsLockedOutForOneStep(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{
			Limit: 2, Window: 24 * time.Hour, Statuses: []string{"401"}, Lockout: []time.Duration{time.Minute, 10 * time.Minute},
		}}})
		wrong := l.Handler(answering(401))
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		wrong.ServeHTTP(httptest.NewRecorder(), request("GET /").WithContext(gone))
		assert.Equal(t, 401, send(wrong, "GET /").Code)
		assert.Equal(t, "60", send(wrong, "GET /").Header().Get("Retry-After"))

		time.Sleep(time.Minute)
		assert.Equal(t, []int{401, 401}, codes(wrong, "GET /", "GET /"))
		assert.Equal(t, "600", send(wrong, "GET /").Header().Get("Retry-After"))
	})
}
