package api_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func many(n int, dryRun bool) (list quotas) {
	for i := range n {
		list = append(list, ratelimit.Quota{Limit: 1, Window: time.Hour, Name: fmt.Sprint(n, dryRun, i), DryRun: dryRun})
	}
	return list
}

func TestAllMistakesAreReportedTogether(t *testing.T) {
	const h = time.Hour
	_, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: routes{
			"a": {per(0, h), per(1e12+1, 1500*time.Microsecond), per(1, 367*24*h)},
			"b": {{Limit: 1, Window: h, By: "team", Meter: "gas", Cost: -1, Outage: 9}},
			"c": {{Limit: 1, Window: h, Statuses: []string{"4xx", "40x"}, Plans: map[string]int64{"pro": -2}, By: "all", CountDenied: true}},
			"d": {per(1, h), {Limit: 2, Window: h, By: "user"}},
			"e": {{Limit: 1, Window: h, Name: "n"}},
			"f": {{Limit: 1, Window: h, Name: "n", DryRun: true, CountDenied: true, Statuses: []string{"401"}}},
			"g": {{Limit: 1, Window: h, Name: "everywhere"}},
			"h": {}, "i": many(33, false), "j": many(32, false), "/k/": many(20, false), "/k/x": many(20, true),
			"two words": hourly(1), "get /x": hourly(1), "/files/*": hourly(1), "/u/{id:[0-9]+}": hourly(1), "/u/:id": hourly(1),
			"/{a}/b": hourly(1), "/a/{b}": hourly(1), "/x/{": hourly(1), "/a//b": hourly(1), "/q?x=1": hourly(1), "http://host/": hourly(1),
		},
		AllRoutes: quotas{{Limit: 1, Window: h, Name: "everywhere"}},
		Exempt:    []string{"e", ""},
		Outage:    -1,
	}, &ratelimit.Options{IPv6Prefix: 129, Timeout: -1, Headers: ratelimit.HeadersNone | ratelimit.HeadersX, Keys: map[string]ratelimit.KeyFunc{"ip": nil}})
	for _, want := range []string{
		`Routes "a", quota 1: Limit 0`, `quota 2: Limit 1000000000001`, `quota 2: Window 1.5ms`, `quota 3: Window 8808h`,
		`"b", quota 1: By "team"`, `Meter "gas"`, `Cost -1`, `Outage 9`, `Statuses "40x"`, `Plans["pro"] -2`, `CountDenied needs By user or ip, not "all"`,
		`"d", quota 2: it has the same count`, "Name of its own", `"g", quota 1: it has the same count`,
		`"f", quota 1: DryRun is true, but false in Routes "e"`, `CountDenied is true`, `Statuses is ["401"]`,
		`"h": the entry has no quotas`, `"i": 33 quotas`, `"j", quota 32: with AllRoutes there are 33`, `"/k/x", quota 1: with the quotas left in force there are 41`,
		`"two words": a plain name has no space`, `write "GET"`, `write "/files/"`, `write "/u/{id}"`, `:name is not a wildcard`,
		`pattern "/{a}/b" conflicts with pattern`, `Routes "/x/{"`, `write "/a/b"`, `without a query`, `"http://host/": a pattern's host has no scheme`,
		`Exempt "e": the route is listed twice`, `Exempt "": the name is empty`, `Outage: -1`,
		`IPv6Prefix 129`, `Timeout -1ns`, `Headers 5`, `Keys: the name "ip"`,
	} {
		require.ErrorContains(t, err, want)
	}
	assert.NotContains(t, err.Error(), ".go:")

	_, err = ratelimit.New(nil, ratelimit.Policy{}, nil)
	assert.ErrorContains(t, err, "store is nil")
}

func TestTooManyAllRoutesQuotas(t *testing.T) {
	_, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{AllRoutes: many(33, false)}, nil)
	assert.ErrorContains(t, err, "AllRoutes: 33 quotas")
}

func TestSetPolicyKeepsUsage(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{{Limit: 9, Window: time.Hour, Plans: map[string]int64{"": 1}}}}
		l, call := newLimiter(t, s, p), ratelimit.Call{User: "ann", Route: "sms"}
		assert.True(t, allow(t, l, call).Allowed)
		require.NoError(t, l.SetPolicy(p))
		assert.False(t, allow(t, l, call).Allowed)

		p.Default[0].Plans[""], p.Default[0].Window = 5, time.Minute
		require.Error(t, l.SetPolicy(ratelimit.Policy{Default: hourly(0)}))
		assert.False(t, allow(t, l, call).Allowed, "neither the caller's copy nor a bad policy has any effect")

		require.NoError(t, l.SetPolicy(ratelimit.Policy{Routes: routes{"sms": hourly(2)}}))
		assert.EqualValues(t, 2, allow(t, l, call).Binding.Used)
		require.NoError(t, l.SetPolicy(p))
		assert.EqualValues(t, 1, allow(t, l, call).Binding.Used, "a new window is a new count")
	})
}

func TestNamesAndRoutesAreSeparateNamespaces(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{
		"sms": hourly(1), "a": {{Limit: 1, Window: time.Hour, Name: "sms"}}, "b": {{Limit: 1, Window: time.Hour, Name: "sms"}},
	}})
	for _, route := range []string{"sms", "a", "b"} {
		assert.Equal(t, route != "b", allow(t, l, ratelimit.Call{User: "ann", Route: route}).Allowed)
	}
}

func TestPlansAndLimitFor(t *testing.T) {
	own := map[string]int64{"big": 500, "free": ratelimit.Unlimited, "broken": -7}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{
		{Limit: 10, Window: time.Hour, By: "org", Plans: map[string]int64{"pro": ratelimit.Unlimited, "anonymous": 2, "banned": 0}},
	}}, ratelimit.Options{
		Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("Org")},
		LimitFor: func(_ context.Context, c ratelimit.Call, _ ratelimit.Quota) (int64, bool) {
			limit, ok := own[c.Keys["org"]]
			return limit, ok
		},
	})
	assert.EqualValues(t, 10, allow(t, l, ratelimit.Call{User: "ann", Plan: "other"}).Binding.Limit)
	assert.EqualValues(t, 2, allow(t, l, ratelimit.Call{IP: "192.0.2.1"}).Binding.Limit)
	assert.Negative(t, allow(t, l, ratelimit.Call{User: "ann", Plan: "banned"}).RetryAfter)
	for _, call := range []ratelimit.Call{{User: "ann", Plan: "pro"}, {Keys: keys{"org": "free"}}} {
		d := allow(t, l, call)
		assert.True(t, d.Allowed)
		assert.Empty(t, d.Quotas)
	}
	assert.Equal(t, "500", send(l.Handler(ok), "GET /", "Org", "big").Header().Get("X-RateLimit-Limit"))
	_, err := l.Allow(t.Context(), ratelimit.Call{Keys: keys{"org": "broken"}})
	assert.ErrorContains(t, err, "LimitFor gave -7")
}

func TestDryRunEntryLeavesTheRestInForce(t *testing.T) {
	trial := quotas{{Limit: 1, Window: time.Hour, DryRun: true}}
	for name, test := range map[string]struct {
		policy ratelimit.Policy
		route  ratelimit.KeyFunc
		counts map[string]int64
	}{
		"a broader entry": {
			ratelimit.Policy{Routes: routes{"/api/": hourly(2), "/api/x/": trial}}, nil,
			map[string]int64{"/api/": 2, "/api/x/": 1, "GET /api/x/y": 1},
		},
		"the shared Default": {ratelimit.Policy{Routes: routes{}, Default: hourly(2)}, nil, map[string]int64{"": 2, "GET /api/x/y": 1}},
		"the route's own Default": {
			ratelimit.Policy{Routes: routes{}, Default: hourly(2)}, func(*http.Request) (string, error) { return "GET /api/x/y", nil },
			map[string]int64{"GET /api/x/y": 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.policy.Routes["GET /api/x/y"] = trial
			var wouldRefuse []bool
			l := newLimiter(t, memstore.New(nil), test.policy, ratelimit.Options{Route: test.route, Observe: observer(func(e ratelimit.Event) {
				wouldRefuse = append(wouldRefuse, e.Decision.Quotas[0].Exceeded)
			})})
			const line = "GET /api/x/y"
			assert.Equal(t, []int{200, 200, 429}, codes(l.Handler(ok), line, line, line))
			assert.Equal(t, []bool{false, true, true}, wouldRefuse)
			assert.Equal(t, test.counts, used(t, l, ratelimit.Call{IP: "192.0.2.1"}))

			require.NoError(t, l.SetPolicy(ratelimit.Policy{Routes: routes{line: hourly(1)}}))
			assert.Equal(t, []int{429}, codes(l.Handler(ok), line), "switching it on keeps usage")
		})
	}
}

func TestADryRunFailsNoRequest(t *testing.T) {
	failing := func(*http.Request) (string, error) { return "", errors.New("s3cret") }
	nothing := func(*http.Request) (string, error) { return "", nil }
	badLimit := func(_ context.Context, _ ratelimit.Call, q ratelimit.Quota) (int64, bool) { return -7, q.By == "user" }
	for name, opts := range map[string]ratelimit.Options{
		"User": {User: failing}, "Plan": {Plan: failing}, "no identity": {IP: nothing}, "LimitFor": {LimitFor: badLimit}, "Route": {Route: failing},
	} {
		trial := ratelimit.Quota{Limit: 9, Window: time.Hour, By: "user", Plans: map[string]int64{"pro": 99}}
		everybody := ratelimit.Quota{Limit: 1, Window: time.Hour, By: "all"}
		var log logbook
		opts.Logger = log.logger()
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{DryRun: true, Default: quotas{trial}}, opts)
		assert.Equal(t, []int{200}, codes(l.Handler(ok), "GET /"), name)
		assert.Contains(t, log.String(), "a dry run was left out", name)
		assert.NotContains(t, log.String(), "s3cret")
		if name == "Route" {
			continue // an enforced quota cannot do without it
		}

		trial.DryRun = true
		opts.LimitFor = nil
		l = newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{trial, everybody}}, opts)
		assert.Equal(t, []int{200, 429}, codes(l.Handler(ok), "GET /", "GET /"), name)
	}
}
