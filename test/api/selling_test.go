package api_test

import (
	"context"
	"fmt"
	"sync"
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

func TestASoftQuotaCountsWhatIsServed(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		soft := ratelimit.Quota{Limit: 2, Period: ratelimit.Monthly, Soft: true, Name: "month", Plans: map[string]int64{"top": ratelimit.Unlimited, "metered": 0}}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{soft, {Limit: 5, Window: time.Hour, Name: "cap"}}})
		for plan, limit := range map[string]int64{"": 2, "top": ratelimit.Unlimited, "metered": 0} {
			c := ratelimit.Call{User: "on " + plan, Plan: plan}
			assert.Equal(t, 5, testkit.Passing(8, 20, func(int) bool { return allow(t, l, c).Allowed }))
			assert.Equal(t, map[string]int64{"month": 5, "cap": 5}, used(t, l, c), "a refusal by another quota charges no soft one")
			d, err := l.Peek(t.Context(), c)
			require.NoError(t, err)
			u := d.Quotas[0]
			assert.True(t, u.Soft && !u.Exceeded && u.Limit == limit && u.Used == 5, u)
			assert.Equal(t, "cap", d.Binding.Name)
		}
	})
}

func TestWhichQuotaBinds(t *testing.T) {
	soft := ratelimit.Quota{Limit: 1, Period: ratelimit.Monthly, Soft: true}
	slots := ratelimit.Quota{Limit: 2, InFlight: true}
	for name, test := range map[string]struct {
		quotas quotas
		limit  string
	}{
		"a rate beside slots":     {quotas{slots, per(60, time.Minute)}, "60"},
		"slots alone":             {quotas{slots}, "2"},
		"the fewest requests":     {quotas{per(60, time.Minute), {Limit: 1000, Window: time.Hour, Cost: 100}}, "1000"},
		"a hard beside a soft":    {quotas{soft, per(60, time.Minute)}, "60"},
		"a soft alone":            {quotas{soft}, "1"},
		"an unlimited soft one":   {quotas{{Limit: ratelimit.Unlimited, Period: ratelimit.Monthly, Soft: true}}, ""},
		"slots that have no room": {quotas{per(60, time.Minute), {Limit: ratelimit.Closed, InFlight: true}}, "0"},
	} {
		h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: test.quotas}).Handler(ok)
		assert.Equal(t, test.limit, send(h, "GET /").Header().Get("X-RateLimit-Limit"), name)
	}
}

// notices collects alerts, as "user percent used/limit".
type notices struct {
	mu   sync.Mutex
	list []string
}

func (n *notices) options() ratelimit.Options {
	opts := metering
	opts.Logger = new(logbook).logger()
	opts.OnAlert = func(_ context.Context, a ratelimit.Alert) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.list = append(n.list, fmt.Sprintf("%s %d%% %d/%d", a.Call.User, a.Percent, a.Usage.Used, a.Usage.Limit))
	}
	return opts
}

func (n *notices) take() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	list := n.list
	n.list = nil
	return list
}

var alerting = ratelimit.Quota{
	Limit: 100, Period: ratelimit.Monthly, Meter: "tokens", Soft: true, Alerts: []int{100, 50, 80}, Name: "month", Plans: map[string]int64{"pro": 200},
}

func TestAnAlertGoesByFinalUsageAndFiresOnce(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		var n notices
		p := ratelimit.Policy{Default: quotas{alerting}}
		l := newLimiter(t, s, p, n.options())
		estimated := allow(t, l, spending(90))
		require.NoError(t, l.Settle(t.Context(), estimated, "tokens", 10))
		assert.Empty(t, n.take())

		d := spend(t, l, 75)
		assert.Equal(t, []string{"ann 50% 85/100", "ann 80% 85/100"}, n.take())
		require.NoError(t, l.Refund(t.Context(), d))
		spend(t, newLimiter(t, s, p, n.options()), 75)
		assert.Empty(t, n.take())

		spend(t, newLimiter(t, s, p, metering), 15)
		spend(t, l, 1)
		require.Len(t, n.take(), 1, "an instance without OnAlert has used it up")

		upgraded := spending(59)
		upgraded.Plan = "pro"
		require.NoError(t, l.Run(t.Context(), allow(t, l, upgraded), nothing))
		assert.Contains(t, n.take(), "ann 80% 160/200")
	})
}

func TestAlertsOfDryRunsAndOutages(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		type key struct{}
		var got []string
		opts := ratelimit.Options{Logger: new(logbook).logger(), OnAlert: func(ctx context.Context, a ratelimit.Alert) {
			got = append(got, fmt.Sprint(a.Percent, a.Usage.DryRun, ctx.Value(key{}), ctx.Err(), a.Usage.PeriodEnd.Month()))
		}}
		l := newLimiter(t, s, ratelimit.Policy{DryRun: true, Default: quotas{{Limit: 2, Period: ratelimit.Monthly, Alerts: []int{50, 100}}}}, opts)
		ctx := context.WithValue(t.Context(), key{}, 7)
		for _, link := range []int32{linkUp, linkRefused} {
			s.link.Store(link)
			_, err := l.Allow(ctx, ann)
			require.NoError(t, err)
		}
		s.link.Store(linkUp)
		require.NoError(t, l.Shutdown(t.Context()))
		time.Sleep(time.Second)
		assert.Equal(t, []string{"50 true 7 <nil> February", "100 true <nil> <nil> February"}, got)
	})
}

func TestOnAlertCanRefundTheRequestThatRaisedIt(t *testing.T) {
	var l *ratelimit.Limiter
	var d ratelimit.Decision
	var costs []int64
	opts := metering
	opts.OnSettled = func(_ context.Context, s ratelimit.Settlement) { costs = append(costs, s.Cost) }
	opts.OnAlert = func(ctx context.Context, _ ratelimit.Alert) { assert.NoError(t, l.Refund(ctx, d)) }
	l = newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{alerting}}, opts)
	d = allow(t, l, spending(1))
	require.NoError(t, l.Settle(t.Context(), d, "tokens", 60))
	assert.Empty(t, used(t, l, ann))
	assert.Equal(t, []int64{60, 0}, costs)
}

func TestAPeekThatRestoresACountRepeatsNoAlert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := redistest.Mini(t)
		var n notices
		l := newLimiter(t, redisstore.New(client, nil), ratelimit.Policy{Default: quotas{alerting}}, n.options())
		spend(t, l, 85)
		require.Len(t, n.take(), 2)

		server.FlushAll()
		_, err := l.Peek(t.Context(), ann)
		require.NoError(t, err)
		spend(t, l, 15)
		assert.Equal(t, []string{"ann 100% 100/100"}, n.take())
		require.NoError(t, l.Shutdown(t.Context()))
	})
}

func TestCreditsOutliveResetsAndOnlySetUsedLowersThem(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		bought := int64(3)
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Period: ratelimit.Lifetime, Label: "credits"}}}, ratelimit.Options{
			LimitFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (int64, bool) { return bought, true },
			AnchorFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
				t.Error("a lifetime has no anchor")
				return time.Now(), true
			},
		})
		assert.Equal(t, 3, admitted(t, l, ann, 5))
		require.NoError(t, l.Reset(t.Context(), ann))
		require.NoError(t, l.ResetAll(t.Context(), ann))
		w := send(l.Handler(ok), "GET /", "User", "ann")
		assert.Equal(t, 429, w.Code)
		assert.NotContains(t, w.Header(), "Retry-After")
		assert.NotContains(t, w.Header(), "X-Ratelimit-Reset")
		d, err := l.Wait(t.Context(), ann)
		require.ErrorContains(t, err, "waiting cannot help")
		assert.Zero(t, d.Binding.PeriodEnd)

		bought = 5
		assert.Equal(t, 2, admitted(t, l, ann, 5))
		require.NoError(t, l.SetUsed(t.Context(), ann, "credits", 4))
		assert.Equal(t, 1, admitted(t, l, ann, 5))
	})
}

func TestOnlyAFactorThatNamesCreditsScalesThem(t *testing.T) {
	credits := ratelimit.Quota{Limit: 10, Period: ratelimit.Lifetime, Label: "credits"}
	for name, test := range map[string]struct {
		override ratelimit.Override
		admitted int
	}{
		"headroom for one": {ratelimit.Override{Key: "ann", Factor: 2}, 10},
		"less for all":     {ratelimit.Override{By: "all", Factor: 0.5}, 10},
		"by name":          {ratelimit.Override{Key: "ann", Factor: 2, Quota: "credits"}, 20},
	} {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{credits}, Overrides: []ratelimit.Override{test.override}})
		assert.Equal(t, test.admitted, admitted(t, l, ann, 30), name)
	}
}

func TestSetUsed(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		month := ratelimit.Quota{Limit: 10, Period: ratelimit.Monthly, Name: "month"}
		rate := ratelimit.Quota{Limit: 10, Window: time.Hour, Label: "rate"}
		l := newLimiter(t, s, ratelimit.Policy{
			Routes:    routes{"a": {month, rate}, "b": {month, rate, {Limit: 1, InFlight: true, Label: "slots"}}},
			Default:   quotas{{Limit: 10, Window: time.Hour, Burst: 10, Label: "bucket"}},
			AllRoutes: quotas{{Limit: 10, Period: ratelimit.Daily, By: "org", Label: "day"}, {Limit: 10, Window: time.Hour, By: "all", Label: "everybody"}},
		}, metering)
		on := func(route string) ratelimit.Call { return ratelimit.Call{User: "ann", Route: route} }
		acme := ratelimit.Call{Keys: keys{"org": "acme"}}
		allow(t, l, on("a"))
		for range 2 {
			require.NoError(t, l.SetUsed(t.Context(), ann, "month", 7000))
			require.NoError(t, l.SetUsed(t.Context(), on("b"), "rate", 4))
			require.NoError(t, l.SetUsed(t.Context(), on("c"), "bucket", 6))
			require.NoError(t, l.SetUsed(t.Context(), acme, "day", 3))
		}
		assert.Equal(t, map[string]int64{"month": 7000, "a": 1, "b": 4, "c": 6}, used(t, l, ann))
		assert.Equal(t, map[string]int64{"*": 3}, used(t, l, acme))
		assert.False(t, allow(t, l, on("a")).Allowed)
		require.NoError(t, l.SetUsed(t.Context(), on("c"), "month", 0))
		assert.True(t, allow(t, l, on("a")).Allowed)

		for quota, want := range map[string]string{
			"typo": "unknown quota", "": "unknown quota", "rate": "set Call.Route", "slots": "is InFlight", "everybody": `By "all"`,
		} {
			require.ErrorContains(t, l.SetUsed(t.Context(), ann, quota, 1), want)
		}
		require.ErrorContains(t, l.SetUsed(t.Context(), on("a"), "bucket", 1), "a count for each route")
		require.ErrorContains(t, l.SetUsed(t.Context(), ratelimit.Call{}, "month", 1), "names nobody")
		require.ErrorContains(t, l.SetUsed(t.Context(), ann, "month", -1), "not 0 to 10^12")
		require.ErrorContains(t, l.SetUsed(t.Context(), ann, "month", 1e12+1), "not 0 to 10^12")
	})
}

func TestSetUsedAlertsOnlyByAKnownLimit(t *testing.T) {
	var n notices
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{alerting}}, n.options())
	require.NoError(t, l.SetUsed(t.Context(), ann, "month", 120))
	assert.Empty(t, n.take())
	require.NoError(t, l.SetUsed(t.Context(), ratelimit.Call{User: "ann", Plan: "pro"}, "month", 120))
	assert.Equal(t, []string{"ann 50% 120/200"}, n.take())
}

func TestASettlementHasTheUsageThatItLeaves(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		var got []string
		opts := metering
		opts.OnSettled = func(_ context.Context, s ratelimit.Settlement) {
			for _, u := range s.Quotas {
				got = append(got, fmt.Sprint(u.Name, " ", u.Used, " ", u.PeriodEnd.Day()))
			}
		}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(9, time.Hour), alerting}}, opts)
		for _, cost := range []int64{30, 500} {
			require.NoError(t, l.Settle(t.Context(), allow(t, l, spending(50)), "tokens", cost))
		}
		assert.Equal(t, []string{"month 30 1", "month 530 1"}, got)
	})
}

func TestADryRunChangesNoSettlement(t *testing.T) {
	var costs []int64
	opts := metering
	opts.OnSettled = func(_ context.Context, s ratelimit.Settlement) { costs = append(costs, s.Cost) }
	billed := ratelimit.Quota{Limit: 100, Period: ratelimit.Monthly, Meter: "tokens", Cost: 5, Statuses: []string{"2xx"}}
	trial := ratelimit.Quota{Limit: 100, Window: time.Minute, Meter: "tokens", Cost: 20, DryRun: true}
	for _, list := range []quotas{{trial, billed}, {billed, trial}, {trial}} {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: list}, opts)
		send(l.Handler(answering(200)), "GET /", "User", "ann")
		send(l.Handler(answering(500)), "GET /", "User", "ann")
	}
	assert.Equal(t, []int64{5, 0, 5, 0, 20, 20}, costs)
}

func TestACountFollowsItsCallersAnchor(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var anchor time.Time
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 3, Period: ratelimit.Monthly}}}, ratelimit.Options{
			AnchorFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
				return anchor, !anchor.IsZero()
			},
		})
		period := func() string {
			u := allow(t, l, ann).Binding
			return fmt.Sprint(u.Used, u.PeriodStart.Format(" Jan 2"), u.PeriodEnd.Format(" Jan 2"))
		}
		time.Sleep(time.Until(date(t, "2000-01-20T00:00:00Z")))
		assert.Equal(t, "1 Jan 1 Feb 1", period())
		anchor = date(t, "1999-06-15T00:00:00Z")
		assert.Equal(t, "2 Jan 15 Feb 15", period())
		anchor = time.Time{}
		time.Sleep(time.Until(date(t, "2000-02-03T00:00:00Z")))
		assert.Equal(t, "3 Jan 15 Feb 15", period())
		assert.False(t, allow(t, l, ann).Allowed)

		anchor = date(t, "2000-02-02T00:00:00Z")
		assert.Equal(t, "1 Feb 2 Mar 2", period(), "a new cycle")
	})
}

func TestUsageFromBeforeAMovedEndIsNotPutBack(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{{Limit: 100, Period: ratelimit.Monthly, Name: "month"}}}
		importer := newLimiter(t, s, p)
		service := newLimiter(t, s, p, ratelimit.Options{
			AnchorFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
				return date(t, "1999-06-15T00:00:00Z"), true
			},
		})
		require.NoError(t, importer.SetUsed(t.Context(), ann, "month", 90))
		allow(t, service, ann)

		time.Sleep(time.Until(date(t, "2000-01-16T00:00:00Z")))
		allow(t, service, ann)
		assert.Equal(t, map[string]int64{"month": 1}, used(t, importer, ann))
		require.NoError(t, importer.Shutdown(t.Context()))
	})
}

func TestASoftQuotaAndItsCapNeedNoName(t *testing.T) {
	soft := ratelimit.Quota{Label: "included", Limit: 2, Period: ratelimit.Monthly, Soft: true}
	hard := ratelimit.Quota{Label: "cap", Limit: 5, Period: ratelimit.Monthly}
	call := ratelimit.Call{User: "ann", Route: "api", AllRoutes: true}
	for section, listing := range map[string]func(...ratelimit.Quota) ratelimit.Policy{
		"Routes":    func(q ...ratelimit.Quota) ratelimit.Policy { return ratelimit.Policy{Routes: routes{"api": q}} },
		"Default":   func(q ...ratelimit.Quota) ratelimit.Policy { return ratelimit.Policy{Default: q} },
		"AllRoutes": func(q ...ratelimit.Quota) ratelimit.Policy { return ratelimit.Policy{AllRoutes: q} },
	} {
		t.Run(section, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l := newLimiter(t, s, listing(hard))
				admitted(t, l, call, 1)
				require.NoError(t, l.SetPolicy(listing(soft, hard)))
				assert.Equal(t, 4, admitted(t, l, call, 9), "the hard quota keeps its count")
				assert.Equal(t, map[string]int64{"included": 4, "cap": 5}, usedByLabel(t, l))

				require.NoError(t, l.SetUsed(t.Context(), call, "included", 7))
				assert.Equal(t, map[string]int64{"included": 7, "cap": 5}, usedByLabel(t, l))
			})
		})
	}
}

func TestASoftQuotaAndItsCapCanBeTriedBesideTheSamePair(t *testing.T) {
	pair := func(prefix string, dryRun bool) quotas {
		return quotas{
			{Label: prefix + "included", Limit: 2, Period: ratelimit.Monthly, DryRun: dryRun, Soft: true},
			{Label: prefix + "cap", Limit: 5, Period: ratelimit.Monthly, DryRun: dryRun},
		}
	}
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: pair("", false), Routes: routes{"api": pair("new ", true)}})
		admitted(t, l, ratelimit.Call{User: "ann", Route: "api"}, 3)
		assert.Equal(t, map[string]int64{"included": 3, "cap": 3, "new included": 3, "new cap": 3}, usedByLabel(t, l))
	})
}

// usedByLabel returns the use of each of ann's counts.
func usedByLabel(t *testing.T, l *ratelimit.Limiter) map[string]int64 {
	t.Helper()
	all, err := l.PeekAll(t.Context(), ann)
	require.NoError(t, err)
	got := map[string]int64{}
	for _, u := range all {
		got[u.Label] += u.Used
	}
	return got
}

func TestOnAlertCanWaitOnTheCountThatRaisedIt(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var l *ratelimit.Limiter
		opts := ratelimit.Options{OnAlert: func(ctx context.Context, _ ratelimit.Alert) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			_, err := l.Wait(ctx, ann)
			assert.NoError(t, err)
		}}
		l = newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 10, Period: ratelimit.Daily, Alerts: []int{10}}}}, opts)
		_, err := l.Wait(t.Context(), ann)
		require.NoError(t, err)
		assert.Equal(t, map[string]int64{"": 2}, used(t, l, ann))
	})
}
