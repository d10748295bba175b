// Package promlimit turns a limiter's decisions into Prometheus metrics:
//
//	ratelimit_decisions_total{route, quota, outcome}
//	ratelimit_degraded_decisions_total{route}
//	ratelimit_decision_duration_seconds
//
// Each decision counts once, as allowed, refused or error, under its binding
// quota. An allowed one also counts as would_refuse under each dry-run quota that
// it exceeded. Labels come from the policy and the router, never from the caller.
package promlimit

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// Options configures a Collector.
type Options struct {
	// MaxRoutes bounds the values of the route label, in case the application
	// makes routes up; later ones are "other". 0 or less means 1,000.
	MaxRoutes int
}

// Collector is a [prometheus.Collector]. Register it, and set its Observe method
// as ratelimit.Options.Observe. It is safe for concurrent use.
type Collector struct {
	decisions, degraded *prometheus.CounterVec
	duration            prometheus.Histogram

	maxRoutes int
	mu        sync.RWMutex
	routes    map[string]bool
}

// New returns a Collector. A nil opts means the defaults.
func New(opts *Options) *Collector {
	c := &Collector{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_decisions_total",
			Help: "Decisions by outcome: allowed, refused or error; and would_refuse, for those allowed past a dry run.",
		}, []string{"route", "quota", "outcome"}),
		degraded: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_degraded_decisions_total",
			Help: "Decisions made by the outage policy, not the store.",
		}, []string{"route"}),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_decision_duration_seconds",
			Help:    "Time taken by a decision.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1},
		}),
		maxRoutes: 1000,
		routes:    map[string]bool{},
	}
	if opts != nil && opts.MaxRoutes > 0 {
		c.maxRoutes = opts.MaxRoutes
	}
	return c
}

// Observe counts an event.
func (c *Collector) Observe(_ context.Context, e ratelimit.Event) {
	d, route := e.Decision, c.routeLabel(e.Decision.Route)
	outcome := "refused"
	if e.Err != nil {
		outcome = "error"
	} else if d.Allowed {
		outcome = "allowed"
	}
	c.decisions.WithLabelValues(route, quotaLabel(d.Binding), outcome).Inc()
	for _, u := range d.Quotas {
		if d.Allowed && u.DryRun && u.Exceeded {
			c.decisions.WithLabelValues(route, quotaLabel(u), "would_refuse").Inc()
		}
	}
	if d.Degraded || errors.Is(e.Err, ratelimit.ErrUnavailable) {
		c.degraded.WithLabelValues(route).Inc()
	}
	c.duration.Observe(e.Elapsed.Seconds())
}

func (c *Collector) routeLabel(route string) string {
	c.mu.RLock()
	known, full := c.routes[route], len(c.routes) >= c.maxRoutes
	c.mu.RUnlock()
	if !known && !full {
		c.mu.Lock()
		if known = len(c.routes) < c.maxRoutes; known {
			c.routes[route] = true
		}
		c.mu.Unlock()
	}
	if !known {
		return "other"
	}
	return validLabel(route)
}

// quotaLabel leaves the limit out, since it may be one customer's own.
func quotaLabel(u ratelimit.Usage) string {
	switch {
	case u.Name != "" || u.Window == 0:
		return validLabel(u.Name)
	case u.Route == "*":
		return validLabel("all_routes:" + u.By + "/" + u.Window.String())
	}
	return validLabel(u.By + "/" + u.Window.String())
}

// validLabel spares the client library a panic.
func validLabel(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	c.decisions.Describe(ch)
	c.degraded.Describe(ch)
	c.duration.Describe(ch)
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	c.decisions.Collect(ch)
	c.degraded.Collect(ch)
	c.duration.Collect(ch)
}
