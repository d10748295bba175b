package api_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

var oneSlot = ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Lease: 3 * time.Second}}}

func nothing(context.Context) error { return nil }

func TestASlotIsHeldForAsLongAsItsHandlerRuns(t *testing.T) {
	for name, end := range map[string]func(){"return": func() {}, "panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l, other := newLimiter(t, s, oneSlot), newLimiter(t, s, oneSlot).Handler(ok)
				ctx, hangUp := context.WithCancel(t.Context())
				defer hangUp()
				go func() {
					defer func() { _ = recover() }()
					l.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
						time.Sleep(30*time.Second + time.Millisecond)
						end()
					})).ServeHTTP(httptest.NewRecorder(), request("GET /").WithContext(ctx))
				}()
				for range 30 {
					time.Sleep(time.Second)
					hangUp()
					w := send(other, "GET /")
					require.Equal(t, 429, w.Code)
					assert.Equal(t, "1", w.Header().Get("Retry-After"))
					assert.NotContains(t, w.Header(), "X-Ratelimit-Reset")
				}
				time.Sleep(2 * time.Millisecond)
				assert.Equal(t, []int{200, 200}, codes(other, "GET /", "GET /"), "a refusal is not remembered")
			})
		})
	}
}

func TestASlotThatIsNotRun(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: append(hourly(99), oneSlot.Default...)})
		first := allow(t, l, ann)
		require.NoError(t, l.Release(t.Context(), first))
		second := allow(t, l, ann)
		require.True(t, second.Allowed)
		require.NoError(t, l.Release(t.Context(), first))
		assert.False(t, allow(t, l, ann).Allowed, "the slot was given back twice")
		require.NoError(t, l.Refund(t.Context(), second))

		third := allow(t, l, ann)
		assert.EqualValues(t, 2, third.Quotas[0].Used, "Release keeps the other charges, and Refund does not")
		time.Sleep(3*time.Second - time.Millisecond)
		refusal := allow(t, l, ann)
		time.Sleep(time.Millisecond)
		ran := allow(t, l, ann)
		require.NoError(t, l.Run(t.Context(), ran, nothing))
		peeked, err := l.Peek(t.Context(), ann)
		require.NoError(t, err)

		unreached := func(context.Context) error { t.Error("the work ran"); return nil }
		require.ErrorIs(t, l.Run(t.Context(), refusal, unreached), ratelimit.ErrRefused)
		for _, d := range []ratelimit.Decision{first, second, third, ran, peeked} {
			err := l.Run(t.Context(), d, unreached)
			assert.True(t, err != nil && !errors.Is(err, ratelimit.ErrRefused), err)
		}
	})
}

func TestASlotComesBackAfterAFailedRelease(t *testing.T) {
	for _, link := range []int32{linkRefused, linkHung} {
		onRemote(t, func(t *testing.T, s *remote) {
			l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Lease: time.Hour}}}, ratelimit.Options{Logger: new(logbook).logger()})
			require.NoError(t, l.Run(t.Context(), allow(t, l, ann), func(context.Context) error { s.link.Store(link); return nil }))
			time.Sleep(5 * time.Second)
			s.link.Store(linkUp)
			time.Sleep(3 * time.Second)
			assert.Empty(t, used(t, l, ann))
		})
	}
}

func TestInFlightLimitsStopAtAThousand(t *testing.T) {
	p := oneSlot
	p.Overrides = []ratelimit.Override{{Key: "ann", Factor: 5000}}
	assert.EqualValues(t, 1000, allow(t, newLimiter(t, memstore.New(nil), p), ann).Binding.Limit)
	_, err := newLimiter(t, memstore.New(nil), oneSlot, ratelimit.Options{
		LimitFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (int64, bool) { return 1001, true },
	}).Allow(t.Context(), ann)
	assert.ErrorContains(t, err, "at most 1,000")
}

type statusError int

func (statusError) Error() string          { return "status" }
func (e statusError) RateLimitStatus() int { return int(e) }

func TestTheStatusOfRun(t *testing.T) {
	failure := errors.New("failure")
	for name, test := range map[string]struct {
		work func(ctx context.Context, cancel func()) error
		want []string
	}{
		"nil":               {func(context.Context, func()) error { return nil }, []string{"200"}},
		"an error":          {func(context.Context, func()) error { return failure }, []string{"500"}},
		"an error's own":    {func(context.Context, func()) error { return fmt.Errorf("%w: %w", failure, statusError(401)) }, []string{"401"}},
		"set":               {func(ctx context.Context, _ func()) error { ratelimit.SetStatus(ctx, 401); return failure }, []string{"401"}},
		"nil after the end": {func(_ context.Context, cancel func()) error { cancel(); return nil }, []string{"200"}},
		"an error after it": {func(_ context.Context, cancel func()) error { cancel(); return failure }, []string{"200", "401", "500"}},
		"a panic":           {func(context.Context, func()) error { panic("boom") }, []string{"200", "401", "500"}},
	} {
		var list quotas
		for _, status := range []string{"200", "401", "500"} {
			list = append(list, ratelimit.Quota{Limit: 9, Window: time.Hour, Name: status, Statuses: []string{status}})
		}
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: list})
		ctx, cancel := context.WithCancel(t.Context())
		func() {
			defer func() { assert.Equal(t, name == "a panic", recover() != nil) }()
			err := l.Run(ctx, allow(t, l, ann), func(ctx context.Context) error { return test.work(ctx, cancel) })
			assert.Equal(t, !strings.HasPrefix(name, "nil"), errors.Is(err, failure), name)
		}()
		cancel()
		assert.Equal(t, test.want, slices.Sorted(maps.Keys(used(t, l, ann))), name)
	}
}

func TestOnSettled(t *testing.T) {
	type step func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision)
	set := func(cost int64) step {
		return func(ctx context.Context, _ *ratelimit.Limiter, _ ratelimit.Decision) {
			ratelimit.SetCost(ctx, "tokens", cost)
		}
	}
	settle := func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision) {
		_ = l.Settle(ctx, d, "tokens", 7)
	}
	refund := func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision) { _ = l.Refund(ctx, d) }
	fail := func(ctx context.Context, _ *ratelimit.Limiter, _ ratelimit.Decision) { ratelimit.SetStatus(ctx, 500) }
	for name, test := range map[string]struct {
		during, after []step
		want          string
	}{
		"nothing":                     {nil, nil, "[100]"},
		"set":                         {[]step{set(1), set(30)}, []step{settle}, "[30]"},
		"settled, then set":           {[]step{settle, settle, set(30)}, nil, "[7]"},
		"refunded later":              {[]step{set(30)}, []step{refund, refund}, "[30 0]"},
		"refunded during":             {[]step{refund, set(30)}, []step{refund}, "[0]"},
		"by its status":               {[]step{set(30), fail}, []step{refund}, "[0]"},
		"settled, then by its status": {[]step{settle, fail}, nil, "[7 0]"},
		"a bad cost":                  {[]step{set(-1)}, nil, "[100 error]"},
	} {
		var got []string
		opts := metering
		opts.Logger, opts.OnSettled = new(logbook).logger(), func(_ context.Context, s ratelimit.Settlement) {
			assert.Equal(t, []string{"ann", "chat", "tokens", "100"}, []string{s.Call.User, s.Route, s.Meter, fmt.Sprint(s.Estimate)})
			got = append(got, fmt.Sprint(s.Cost))
			if s.Err != nil {
				got = append(got, "error")
			}
		}
		minute := ratelimit.Quota{Limit: 1000, Window: time.Minute, Meter: "tokens", Statuses: []string{"2xx"}}
		month := ratelimit.Quota{Limit: 1000, Period: ratelimit.Monthly, Meter: "tokens", Statuses: []string{"2xx"}}
		l, call := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"chat": {minute, month}}}, opts), spending(100)
		call.Route = "chat"
		d := allow(t, l, call)
		require.NoError(t, l.Run(t.Context(), d, func(ctx context.Context) error {
			for _, step := range test.during {
				step(ctx, l, d)
			}
			return nil
		}))
		for _, step := range test.after {
			step(t.Context(), l, d)
		}
		assert.Equal(t, test.want, fmt.Sprint(got), name)
	}
}

func TestOnSettledHearsOfAnUnlimitedPlan(t *testing.T) {
	var got []ratelimit.Settlement
	opts, quota := metering, tokens
	opts.OnSettled = func(_ context.Context, s ratelimit.Settlement) { got = append(got, s) }
	quota.Plans, quota.Statuses = map[string]int64{"": ratelimit.Unlimited}, []string{"2xx"}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{quota}}, opts)
	for _, status := range []int{200, 502} {
		send(l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ratelimit.SetCost(r.Context(), "tokens", 42)
			w.WriteHeader(status)
		})), "GET /", "User", "ann")
	}
	assert.Equal(t, []ratelimit.Settlement{{Call: ann, Meter: "tokens", Estimate: 1, Cost: 42}, {Call: ann, Meter: "tokens", Estimate: 1}}, got)
}

func TestTheStatusOfARunIsNotThatOfTheRequestAroundIt(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{
		"/login": {{Limit: 1, Window: time.Hour, Statuses: []string{"401"}}}, "backend": hourly(9),
	}})
	h := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, l.Run(r.Context(), allow(t, l, ratelimit.Call{User: "ann", Route: "backend"}), func(ctx context.Context) error {
			ratelimit.SetStatus(ctx, http.StatusOK)
			return nil
		}))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	assert.Equal(t, []int{401, 429}, codes(h, "POST /login", "POST /login"))
}

func TestFromContext(t *testing.T) {
	var routes []string
	note := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			d, ok := ratelimit.FromContext(r.Context())
			routes = append(routes, fmt.Sprint(d.Route, " ", ok))
			next.ServeHTTP(w, r)
		})
	}
	p := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"/": hourly(9)}}
	l, without := newLimiter(t, memstore.New(nil), p, ratelimit.Options{InContext: true}), newLimiter(t, memstore.New(nil), p)
	send(without.Handler(note(l.Handler(note(l.Limit("inner", per(9, time.Hour))(note(ok)))))), "GET /")
	assert.Equal(t, []string{" false", "/ true", "inner true"}, routes)
}

// overdue has passed its deadline, but has not noticed yet.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Now(), true }

func TestWorkThatFailsAtTheDeadlineKeepsItsCharge(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Hour, Statuses: []string{"2xx"}}}})
	require.Error(t, l.Run(overdue{t.Context()}, allow(t, l, ann), func(context.Context) error { return os.ErrDeadlineExceeded }))
	assert.False(t, allow(t, l, ann).Allowed)
}

func TestACostInsideARunYieldsToTheOuterWorksOwn(t *testing.T) {
	for _, c := range []struct{ before, after, want int64 }{{0, 0, 5}, {90, 0, 90}, {0, 90, 90}} {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{tokens}}, metering)
		setOwn := func(ctx context.Context, cost int64) {
			if cost > 0 {
				ratelimit.SetCost(ctx, "tokens", cost)
			}
		}
		require.NoError(t, l.Run(t.Context(), allow(t, l, ann), func(ctx context.Context) error {
			setOwn(ctx, c.before)
			defer setOwn(ctx, c.after)
			return l.Run(ctx, allow(t, l, ratelimit.Call{User: "bob"}), func(ctx context.Context) error {
				ratelimit.SetCost(ctx, "tokens", 4)
				ratelimit.SetCost(ctx, "tokens", 5)
				return nil
			})
		}))
		assert.Equal(t, c.want, used(t, l, ann)["tokens"], c)
		assert.EqualValues(t, 5, used(t, l, ratelimit.Call{User: "bob"})["tokens"])
	}
}

func TestRunRefundsADecisionWhoseLeaseHasEnded(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			per(1, time.Hour), {Limit: 1, InFlight: true, Lease: time.Second}, {Limit: 1, InFlight: true, Lease: time.Hour, By: "all"},
		}})
		d := allow(t, l, ann)
		time.Sleep(time.Second)
		require.ErrorContains(t, l.Run(t.Context(), d, nothing), "lease has ended")
		assert.True(t, allow(t, l, ann).Allowed)
	})
}

func TestAnAdmissionIsGivenBackIfACallbackPanics(t *testing.T) {
	for name, opts := range map[string]ratelimit.Options{
		"Observe": {Observe: func(context.Context, ratelimit.Event) { panic("oops") }},
		"OnAlert": {OnAlert: func(context.Context, ratelimit.Alert) { panic("oops") }},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
					{Limit: 1, InFlight: true}, {Limit: 2, Period: ratelimit.Daily, Alerts: []int{50}}, fiveFailures,
				}}, opts)
				assert.Panics(t, func() { send(l.Handler(ok), "GET /", "User", "ann") })
				assert.Empty(t, used(t, l, ann))
				assert.Panics(t, func() { _, _ = l.Allow(t.Context(), ratelimit.Call{User: "bob"}) })
				assert.Empty(t, used(t, l, ratelimit.Call{User: "bob"}))
			})
		})
	}
}

func TestAPlainAdmissionIsGivenBackIfOnAlertPanics(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		opts := ratelimit.Options{OnAlert: func(context.Context, ratelimit.Alert) { panic("oops") }}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 2, Period: ratelimit.Daily, Alerts: []int{50}}}}, opts)
		assert.Panics(t, func() { send(l.Handler(ok), "GET /", "User", "ann") })
		assert.Empty(t, used(t, l, ann))
	})
}
