package otellimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otellimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// describe joins attributes, less their prefix and those that are false or empty.
func describe(attributes []attribute.KeyValue) string {
	var parts []string
	set := attribute.NewSet(attributes...)
	for _, a := range set.ToSlice() {
		if value := fmt.Sprint(a.Value.AsInterface()); value != "false" && value != "" && value != "[]" {
			parts = append(parts, strings.TrimPrefix(string(a.Key), "ratelimit.")+"="+value)
		}
	}
	return strings.Join(parts, " ")
}

// newMetrics also returns a function that collects the data points.
func newMetrics(t *testing.T) (*otellimit.Metrics, func() map[string]int64) {
	reader := sdkmetric.NewManualReader()
	metrics, err := otellimit.New(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	require.NoError(t, err)
	return metrics, func() map[string]int64 {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		got := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			name := strings.TrimPrefix(m.Name, "ratelimit.")
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				got[name+" in "+m.Unit] = int64(data.DataPoints[0].Count)
			}
			for _, p := range points {
				got[name+" "+describe(p.Attributes.ToSlice())] = p.Value
			}
		}
		return got
	}
}

func TestMetrics(t *testing.T) {
	metrics, collect := newMetrics(t)
	policy := ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"export": {{Limit: 1, InFlight: true}},
			"search": {{Limit: 1, Period: ratelimit.Monthly}, {Limit: 1, Window: time.Hour, DryRun: true, Cost: 2}},
			"login":  {{Limit: 1, Window: time.Hour, Ban: 2 * time.Hour, Name: "shared", Label: "logins"}},
		},
		AllRoutes: []ratelimit.Quota{{Limit: 100, Period: ratelimit.Daily, By: "all"}},
		Overrides: []ratelimit.Override{{Key: "eve", Block: true}},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{Observe: metrics.Observe})
	require.NoError(t, err)
	metrics.Track(limiter)
	for _, route := range []string{"export", "export", "search", "search", "login", "login", "/secret"} {
		_, err := limiter.Allow(t.Context(), ratelimit.Call{User: "ann", Route: route})
		assert.Equal(t, route == "/secret", err != nil)
	}
	for _, user := range []string{"ann", "eve"} {
		_, err := limiter.Allow(t.Context(), ratelimit.Call{User: user, Route: "unlisted", AllRoutes: true})
		require.NoError(t, err)
	}
	assert.Equal(t, map[string]int64{
		"decisions outcome=allowed quota=user/in_flight route=export":                1,
		"decisions outcome=refused quota=user/in_flight route=export":                1,
		"decisions outcome=allowed quota=user/month route=search":                    1,
		"decisions outcome=refused quota=user/month route=search":                    1,
		"dry_run.refusals quota=user/1h0m0s route=search":                            1,
		"decisions outcome=allowed quota=logins route=login":                         1,
		"decisions banned=true outcome=refused quota=logins route=login":             1,
		"decisions error.type=unknown_route outcome=error":                           1,
		"decisions outcome=allowed quota=all_routes:all/day route=unlisted":          1,
		"decisions blocked=true outcome=refused quota=override:block route=unlisted": 1,
		"store.degraded ":        0,
		"instances ":             1,
		"unwritten ":             0,
		"decision.duration in s": 9,
		"policy.info policy.digest=" + policy.Digest(): 1,
	}, collect())

	require.NoError(t, limiter.SetPolicy(ratelimit.Policy{}))
	got := collect()
	assert.Contains(t, got, "policy.info policy.digest="+ratelimit.Policy{}.Digest())
	assert.NotContains(t, got, "policy.info policy.digest="+policy.Digest())
}

func TestOutagesErrorsAndMadeUpRoutes(t *testing.T) {
	metrics, collect := newMetrics(t)
	for _, err := range []error{ratelimit.ErrUnavailable, context.Canceled, context.DeadlineExceeded, errors.New("no such user")} {
		metrics.Observe(t.Context(), ratelimit.Event{Err: fmt.Errorf("ann: %w", err)})
	}
	for i := range 1009 {
		metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Allowed: true, Degraded: true, Route: fmt.Sprint("\xff", i)}})
	}
	assert.Subset(t, collect(), map[string]int64{
		"decisions error.type=unavailable degraded=true outcome=error": 1,
		"decisions error.type=canceled outcome=error":                  1,
		"decisions error.type=timeout outcome=error":                   1,
		"decisions error.type=_OTHER outcome=error":                    1,
		"decisions degraded=true outcome=allowed route=\uFFFD0":        1,
		"decisions degraded=true outcome=allowed route=other":          10,
	})
}

func TestSpansDescribeTheDecisionWithoutAnIdentity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		metrics, err := otellimit.New(nil)
		require.NoError(t, err)
		limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
			Routes:    map[string][]ratelimit.Quota{"GET /users/{id}": {ratelimit.Per(1, time.Minute), {Limit: 1, Window: time.Hour, DryRun: true, Label: "trial"}}},
			Overrides: []ratelimit.Override{{Key: "eve", Block: true}},
		}, &ratelimit.Options{Observe: metrics.Observe, User: ratelimit.Header("X-User")})
		require.NoError(t, err)
		spans := tracetest.NewSpanRecorder()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
		handler := limiter.Handler(http.NotFoundHandler())
		for _, user := range []string{"ann", "ann", "eve"} {
			ctx, span := tracer.Start(t.Context(), "request")
			r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/users/"+user, nil)
			r.Header.Set("X-User", user)
			handler.ServeHTTP(httptest.NewRecorder(), r)
			span.End()
		}
		ctx, span := tracer.Start(t.Context(), "a refusal and then an admission")
		_, err = limiter.Wait(ctx, ratelimit.Call{User: "ann", Route: "GET /users/{id}"})
		require.NoError(t, err)
		span.End()

		var got []string
		for _, s := range spans.Ended() {
			got = append(got, describe(s.Attributes()))
			assert.Empty(t, s.Events())
		}
		assert.Equal(t, []string{
			"limit=1 outcome=allowed quota=user/1m0s remaining=0 retry_after=0 route=GET /users/{id}",
			"limit=1 outcome=refused quota=user/1m0s remaining=0 retry_after=60 route=GET /users/{id}",
			"blocked=true outcome=refused quota=override:block retry_after=-1 route=GET /users/{id}",
			"dry_run.exceeded=[trial] limit=1 outcome=allowed quota=user/1m0s remaining=0 retry_after=0 route=GET /users/{id}",
		}, got)
	})
}

func TestAFailedCorrectionIsNoDecision(t *testing.T) {
	metrics, collect := newMetrics(t)
	spans := tracetest.NewSpanRecorder()
	ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "request")
	metrics.Observe(ctx, ratelimit.Event{Decision: ratelimit.Decision{Allowed: true}})
	metrics.Observe(ctx, ratelimit.Event{Err: ratelimit.ErrUnavailable, Correction: true})
	span.End()
	assert.Equal(t, "outcome=allowed retry_after=0", describe(spans.Ended()[0].Attributes()))
	assert.Equal(t, map[string]int64{"decisions outcome=allowed": 1, "decision.duration in s": 1, "failed_corrections ": 1}, collect())
}
