package promlimit_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func everyKind() ratelimit.Policy {
	return ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"POST  /exports": {{Limit: 1, InFlight: true}},
			"search":         {{Limit: 1, Period: ratelimit.Monthly}, {Limit: 1, Period: ratelimit.Weekly, DryRun: true, Cost: 2}},
			"login":          {{Limit: 1, Window: time.Hour, Ban: 2 * time.Hour, Name: "shared", Label: "logins"}},
			"otp":            {{Limit: 1, Window: time.Hour, Lockout: []time.Duration{time.Minute}}},
			"send":           {{Limit: 5, Window: time.Hour, Burst: 1}},
			"credits":        {{Limit: 1, Period: ratelimit.Lifetime}, {Limit: 1, Period: ratelimit.Monthly, Soft: true, Cost: 2}},
			"free":           {{Limit: ratelimit.Unlimited}},
		},
		AllRoutes: []ratelimit.Quota{{Limit: 100, Period: ratelimit.Daily, By: "all"}},
		Overrides: []ratelimit.Override{{Key: "eve", Block: true}},
	}
}

func tracked(t *testing.T, metrics *promlimit.Collector, p ratelimit.Policy) *ratelimit.Limiter {
	limiter, err := ratelimit.New(memstore.New(nil), p, &ratelimit.Options{Observe: metrics.Observe})
	require.NoError(t, err)
	metrics.Track(limiter)
	return limiter
}

func callEveryRoute(t *testing.T, limiter *ratelimit.Limiter) {
	for _, route := range []string{"POST /exports", "search", "login", "otp", "send", "credits", "free"} {
		for _, user := range []string{"ann", "ann", "eve"} {
			_, err := limiter.Allow(t.Context(), ratelimit.Call{User: user, Route: route, AllRoutes: true})
			require.NoError(t, err)
		}
	}
}

func TestKindsLabelsBlocksAndBans(t *testing.T) {
	metrics := promlimit.New(nil)
	callEveryRoute(t, tracked(t, metrics, everyKind()))
	got := series(t, metrics)
	maps.DeleteFunc(got, func(_ string, value float64) bool { return value == 0 })
	assert.Equal(t, map[string]float64{
		"decisions_total|allowed|all_routes:all/day|POST /exports": 1,
		"decisions_total|refused|user/in_flight|POST /exports":     1,
		"decisions_total|refused|override:block|POST /exports":     1,
		"decisions_total|allowed|user/month|search":                1,
		"decisions_total|would_refuse|user/week|search":            1,
		"decisions_total|refused|user/month|search":                1,
		"decisions_total|refused|override:block|search":            1,
		"decisions_total|allowed|logins|login":                     1,
		"decisions_total|refused|logins|login":                     1,
		"banned_decisions_total|logins|login":                      1,
		"decisions_total|refused|override:block|login":             1,
		"decisions_total|allowed|all_routes:all/day|free":          2,
		"decisions_total|refused|override:block|free":              1,
		"decisions_total|allowed|user/1h0m0s|otp":                  1,
		"decisions_total|refused|user/1h0m0s|otp":                  1,
		"banned_decisions_total|user/1h0m0s|otp":                   1,
		"decisions_total|refused|override:block|otp":               1,
		"decisions_total|allowed|user/1h0m0s:bucket|send":          1,
		"decisions_total|refused|user/1h0m0s:bucket|send":          1,
		"decisions_total|refused|override:block|send":              1,
		"decisions_total|allowed|user/lifetime|credits":            1,
		"decisions_total|refused|user/lifetime|credits":            1,
		"overage_decisions_total|user/month:soft|credits":          1,
		"decisions_total|refused|override:block|credits":           1,
		"instances":                           1,
		"decision_duration_seconds":           21,
		"policy_info|" + everyKind().Digest(): 1,
	}, got)
	problems, err := testutil.CollectAndLint(metrics)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTrackedSeriesExistBeforeTheirFirstDecision(t *testing.T) {
	for _, dryRun := range []bool{false, true} {
		metrics, policy := promlimit.New(nil), everyKind()
		policy.DryRun = dryRun
		limiter := tracked(t, metrics, policy)
		before := series(t, metrics)
		assert.Contains(t, before, "degraded_decisions_total|search")
		for name, value := range before {
			assert.Equal(t, strings.HasPrefix(name, "policy_info") || name == "instances", value != 0, name)
		}
		callEveryRoute(t, limiter)
		assert.Equal(t, slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(series(t, metrics))))
	}
}

func TestTrackFollowsThePolicy(t *testing.T) {
	metrics := promlimit.New(nil)
	first, second := tracked(t, metrics, everyKind()), tracked(t, metrics, everyKind())
	metrics.Track(first)
	next := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"new": {ratelimit.Per(1, time.Second)}}}
	assert.NotContains(t, series(t, metrics), "policy_info|"+next.Digest())

	require.NoError(t, first.SetPolicy(next))
	got := series(t, metrics)
	assert.Contains(t, got, "decisions_total|refused|user/1s|new")
	assert.Contains(t, got, "policy_info|"+next.Digest())
	assert.Contains(t, got, "policy_info|"+everyKind().Digest())

	require.NoError(t, second.SetPolicy(next))
	assert.NotContains(t, series(t, metrics), "policy_info|"+everyKind().Digest())
}
