package promlimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(1, time.Hour)}}
	metrics := promlimit.New(nil)
	prometheus.MustRegister(metrics)
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{Observe: metrics.Observe})
	if err != nil {
		log.Fatal(err)
	}
	metrics.Track(limiter)
	for range 2 {
		d, _ := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "export"})
		fmt.Println(d.Allowed, testutil.CollectAndCount(metrics, "ratelimit_decisions_total"), "series")
	}
	// Output:
	// true 5 series
	// false 6 series
}

// series returns the counters and the histogram's count, as Prometheus would read them.
func series(t *testing.T, c *promlimit.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(c))
	families, err := registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "ratelimit_")
			for _, label := range m.GetLabel() {
				name += "|" + label.GetValue()
			}
			got[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return got
}

func TestOutcomes(t *testing.T) {
	metrics := promlimit.New(nil)
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"GET /users/{id}": {
			ratelimit.Per(3, time.Hour), {Limit: 1, Window: time.Hour, Name: "trial", DryRun: true},
		}},
		AllRoutes: []ratelimit.Quota{ratelimit.Per(100, time.Minute)},
	}, &ratelimit.Options{Observe: metrics.Observe})
	require.NoError(t, err)
	handler := limiter.Handler(http.NotFoundHandler())
	for _, path := range []string{"/users/1", "/users/2", "/users/3", "/users/4", "/users/5", "/secret/path"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	}
	_, err = limiter.Allow(t.Context(), ratelimit.Call{User: "ann", Route: "GET /secret/path"})
	require.Error(t, err)

	assert.Equal(t, map[string]float64{
		"decisions_total|allowed|user/1h0m0s|GET /users/{id}": 3,
		"decisions_total|refused|user/1h0m0s|GET /users/{id}": 2,
		"decisions_total|would_refuse|trial|GET /users/{id}":  2,
		"decisions_total|allowed|all_routes:user/1m0s|":       1,
		"decisions_total|error||":                             1,
		"decision_duration_seconds":                           7,
	}, series(t, metrics))
	problems, err := testutil.CollectAndLint(metrics)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestDegradedDecisionsAndRouteBound(t *testing.T) {
	metrics := promlimit.New(&promlimit.Options{MaxRoutes: 1})
	for _, route := range []string{"a\xff\n\"", "b", "c"} {
		metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Allowed: true, Degraded: true, Route: route}})
	}
	metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Route: "d"}, Err: ratelimit.ErrUnavailable})
	got := series(t, metrics)
	assert.EqualValues(t, 1, got["degraded_decisions_total|a\uFFFD\n\""])
	assert.EqualValues(t, 3, got["degraded_decisions_total|other"])
}

func TestAFailedCorrectionIsNoDecision(t *testing.T) {
	metrics := promlimit.New(nil)
	metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Route: "a"}, Err: ratelimit.ErrUnavailable, Correction: true})
	assert.Equal(t, map[string]float64{"failed_corrections_total|a": 1, "decision_duration_seconds": 0}, series(t, metrics))
}
