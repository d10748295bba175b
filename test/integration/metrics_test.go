package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otellimit"
	"github.com/ratelimit/ratelimit/promlimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

type observer interface {
	Observe(context.Context, ratelimit.Event)
	Track(*ratelimit.Limiter)
}

var exports = map[string]func(*testing.T, *prometheus.Registry) observer{
	"promlimit": func(t *testing.T, registry *prometheus.Registry) observer {
		metrics := promlimit.New(nil)
		require.NoError(t, registry.Register(metrics))
		return metrics
	},
	"otellimit": func(t *testing.T, registry *prometheus.Registry) observer {
		exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
		require.NoError(t, err)
		metrics, err := otellimit.New(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
		require.NoError(t, err)
		return metrics
	},
}

// badMinute has an instance see a little of everything, and half of its logins refused.
// Each instance has a policy of its own.
func badMinute(t *testing.T, metrics observer, instance int64) {
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"login": {{Limit: 1, Window: time.Hour, Ban: time.Hour}},
			"search": {
				{Limit: 1, Period: ratelimit.Monthly, Soft: true},
				{Limit: 1, Window: time.Hour, DryRun: true},
				ratelimit.Per(100+instance, time.Minute),
			},
		},
		Overrides: []ratelimit.Override{{Key: "eve", Block: true}},
	}, &ratelimit.Options{Observe: metrics.Observe})
	require.NoError(t, err)
	metrics.Track(limiter)
	for route, users := range map[string]string{"login": "ann ann", "search": "ann ann ann ann eve"} {
		for user := range strings.FieldsSeq(users) {
			_, err := limiter.Allow(t.Context(), ratelimit.Call{User: user, Route: route})
			require.NoError(t, err)
		}
	}
	metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Route: "search", Allowed: true, Degraded: true}})
	metrics.Observe(t.Context(), ratelimit.Event{Decision: ratelimit.Decision{Route: "search"}, Err: ratelimit.ErrUnavailable, Correction: true})
}

// inputSeries turns one scrape into half an hour of such minutes, as promtool reads them.
func inputSeries(t *testing.T, registry *prometheus.Registry, instance int64) (yaml string) {
	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	sample := regexp.MustCompile(`(?m)^(ratelimit_\w+)(?:\{(.*)\})? (\S+)$`)
	for _, m := range sample.FindAllStringSubmatch(scrape.Body.String(), -1) {
		name := m[1]
		labels := m[2]
		value := m[3]
		switch {
		case strings.HasSuffix(name, "_total"), strings.HasSuffix(name, "_bucket"):
			value = "0+" + value
		case strings.HasSuffix(name, "_sum"):
			continue
		case name == "ratelimit_unwritten": // A store in memory has no backlog.
			value = "5"
		}
		series := fmt.Sprintf(`%s{job="api",instance="%d",%s}`, name, instance, labels)
		yaml += fmt.Sprintf("  - {series: %q, values: %sx30}\n", series, value)
	}
	return yaml
}

func TestAlertsAndDashboardWorkOnBothExports(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs promtool: %v", err)
	}
	shipped, err := filepath.Abs("../../promlimit")
	require.NoError(t, err)
	text, err := os.ReadFile(filepath.Join(shipped, "dashboard.json"))
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.NotEmpty(t, dashboard.Panels)

	checks := `  promql_expr_test:
  - expr: ALERTS{alertstate="firing"}
    eval_time: 20m
    exp_samples:
    - {value: 1, labels: 'ALERTS{alertstate="firing",job="api",alertname="RateLimiterDegraded"}'}
    - {value: 1, labels: 'ALERTS{alertstate="firing",job="api",alertname="RateLimiterRefusingAQuarter",route="login"}'}
    - {value: 1, labels: 'ALERTS{alertstate="firing",job="api",alertname="RateLimiterPoliciesDiffer"}'}
    - {value: 1, labels: 'ALERTS{alertstate="firing",job="api",alertname="RateLimiterUnwritten"}'}
`
	// Every query has a line, and every label in its legend has a value under one of its two names.
	variables := strings.NewReplacer("$job", "api", "$__rate_interval", "4m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expr := variables.Replace(target.Expr)
			for _, names := range regexp.MustCompile(`{{(\w+)}}{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				expr = fmt.Sprintf("(%s) unless on (%s, %s) vector(0)", expr, names[1], names[2])
			}
			checks += fmt.Sprintf("  - {expr: %q, eval_time: 20m, exp_samples: [{value: 1, labels: '{}'}]}\n", "count("+expr+") > bool 0")
		}
	}

	for name, export := range exports {
		t.Run(name, func(t *testing.T) {
			tests := fmt.Sprintf("rule_files: [%q]\ntests:\n- interval: 1m\n  input_series:\n", filepath.Join(shipped, "alerts.yaml"))
			for instance := range int64(2) {
				registry := prometheus.NewRegistry()
				badMinute(t, export(t, registry), instance)
				tests += inputSeries(t, registry, instance)
			}
			path := filepath.Join(t.TempDir(), "tests.yaml")
			require.NoError(t, os.WriteFile(path, []byte(tests+checks), 0o600))
			out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", path).CombinedOutput()
			require.NoError(t, err, "%s", out)
		})
	}
}
