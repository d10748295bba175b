// Package promlimit turns a limiter's decisions into Prometheus metrics:
//
//	ratelimit_decisions_total{route, quota, outcome}
//	ratelimit_degraded_decisions_total{route}
//	ratelimit_banned_decisions_total{route, quota}
//	ratelimit_overage_decisions_total{route, quota}
//	ratelimit_failed_corrections_total{route}
//	ratelimit_decision_duration_seconds
//
// With [Collector.Track] there are also these gauges:
//
//	ratelimit_policy_info{digest}
//	ratelimit_store_degraded
//	ratelimit_instances
//	ratelimit_unwritten
//
// Each decision counts once, as allowed, refused or error, under its binding
// quota. A ban or lock-out is a refusal by its quota, and a block one by "override:block".
// An allowed decision also counts as would_refuse under each dry-run quota that it
// exceeded. Labels come from the policy and the router, never from the caller.
//
// The quota label is the quota's Label or Name, or else its By and span: "user/1m0s",
// "org/month", "user/lifetime", "user/in_flight", "user/1s:bucket" or "org/month:soft",
// after "all_routes:" for one in AllRoutes. It is empty if no quota was enforced.
//
// The module's directory also has alert rules and a Grafana dashboard.
package promlimit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/labels"
)

// wouldRefuse is the outcome under which an allowed decision counts again, for a dry run.
const wouldRefuse = "would_refuse"

var (
	policyDesc    = prometheus.NewDesc("ratelimit_policy_info", "The digest of a policy in force. The value is 1.", []string{"digest"}, nil)
	degradedDesc  = prometheus.NewDesc("ratelimit_store_degraded", "1 while a server of the store is failing.", nil, nil)
	instancesDesc = prometheus.NewDesc("ratelimit_instances", "Instances that share the limits, as last counted.", nil, nil)
	unwrittenDesc = prometheus.NewDesc("ratelimit_unwritten", "Charges and corrections that wait for the store.", nil, nil)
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
	decisions, degraded, banned, overage, failedCorrections *prometheus.CounterVec

	duration prometheus.Histogram
	routes   labels.Routes
	tracked  labels.Limiters
}

// New returns a Collector. A nil opts means the defaults.
func New(opts *Options) *Collector {
	c := &Collector{
		decisions: counter("ratelimit_decisions_total",
			"Decisions by outcome: allowed, refused or error; and would_refuse, for those allowed past a dry run.", "route", "quota", "outcome"),
		degraded: counter("ratelimit_degraded_decisions_total",
			"Decisions made by the outage policy, not the store.", "route"),
		banned: counter("ratelimit_banned_decisions_total",
			"Refusals of a caller whom the quota has banned or locked out. They also count as refused decisions.", "route", "quota"),
		overage: counter("ratelimit_overage_decisions_total",
			"Requests allowed past the limit of a soft quota. They also count as allowed decisions.", "route", "quota"),
		failedCorrections: counter("ratelimit_failed_corrections_total",
			"Admitted requests whose charges could not be corrected when their work ended.", "route"),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_decision_duration_seconds",
			Help:    "Time taken by a decision.",
			Buckets: labels.DurationBounds(),
		}),
	}
	if opts != nil {
		c.routes.Max = opts.MaxRoutes
	}
	return c
}

func counter(name, help string, labelNames ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labelNames)
}

// Observe counts an event.
func (c *Collector) Observe(_ context.Context, e ratelimit.Event) {
	route := c.routes.Label(e.Decision.Route)
	if e.Correction {
		c.failedCorrections.WithLabelValues(route).Inc()
		return
	}
	d := labels.Of(&e)
	c.decisions.WithLabelValues(route, d.Quota, d.Outcome).Inc()
	for _, quota := range d.DryRuns {
		c.decisions.WithLabelValues(route, quota, wouldRefuse).Inc()
	}
	for _, quota := range d.Overages {
		c.overage.WithLabelValues(route, quota).Inc()
	}
	if d.Banned {
		c.banned.WithLabelValues(route, d.Quota).Inc()
	}
	if d.Degraded {
		c.degraded.WithLabelValues(route).Inc()
	}
	c.duration.Observe(e.Elapsed.Seconds())
}

// Track makes the Collector report a limiter's health, the digest of its policy, and a
// series at zero for each outcome that its routes and quotas can have. Without those
// series, rate() misses the first refusals and the start of an outage.
//
// The policy is read at each scrape, so Track follows [ratelimit.Limiter.SetPolicy].
// It does not replace Options.Observe. A Collector can track several limiters.
func (c *Collector) Track(l *ratelimit.Limiter) { c.tracked.Add(l) }

func (c *Collector) parts() []prometheus.Collector {
	return []prometheus.Collector{c.decisions, c.degraded, c.banned, c.overage, c.failedCorrections, c.duration}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, part := range c.parts() {
		part.Describe(ch)
	}
	ch <- policyDesc
	ch <- degradedDesc
	ch <- instancesDesc
	ch <- unwrittenDesc
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	for digest, p := range c.tracked.Policies() {
		ch <- prometheus.MustNewConstMetric(policyDesc, prometheus.GaugeValue, 1, digest)
		// Default stands under "", as only requests bring the routes that it counts.
		c.addSeries(p, "", p.Default)
		for _, entry := range slices.Sorted(maps.Keys(p.Routes)) {
			route := strings.Join(strings.Fields(entry), " ") // as the limiter spells it
			c.addSeries(p, route, p.Routes[entry])
		}
	}
	if health, ok := c.tracked.Health(); ok {
		degraded := 0.0
		if health.Degraded {
			degraded = 1
		}
		ch <- prometheus.MustNewConstMetric(degradedDesc, prometheus.GaugeValue, degraded)
		ch <- prometheus.MustNewConstMetric(instancesDesc, prometheus.GaugeValue, float64(health.Instances))
		ch <- prometheus.MustNewConstMetric(unwrittenDesc, prometheus.GaugeValue, float64(health.Unwritten))
	}
	for _, part := range c.parts() {
		part.Collect(ch)
	}
}

// addSeries creates the series of a route with these quotas, which start at zero.
func (c *Collector) addSeries(p ratelimit.Policy, route string, quotas []ratelimit.Quota) {
	route = c.routes.Label(route)
	c.decisions.WithLabelValues(route, "", labels.Error)
	c.decisions.WithLabelValues(route, labels.Blocked, labels.Refused)
	c.degraded.WithLabelValues(route)
	c.failedCorrections.WithLabelValues(route)
	enforced := false
	for i, q := range slices.Concat(quotas, p.AllRoutes) {
		quota := quotaLabel(q, i >= len(quotas))
		if q.Soft {
			c.overage.WithLabelValues(route, quota)
		}
		switch {
		case q.Window == 0 && q.Period == 0 && !q.InFlight: // It is Unlimited, and has no count.
		case q.DryRun || p.DryRun:
			c.decisions.WithLabelValues(route, quota, wouldRefuse)
		default:
			enforced = true
			c.decisions.WithLabelValues(route, quota, labels.Allowed)
			if !q.Soft {
				c.decisions.WithLabelValues(route, quota, labels.Refused)
			}
			if q.Ban > 0 || len(q.Lockout) > 0 {
				c.banned.WithLabelValues(route, quota)
			}
		}
	}
	if !enforced {
		c.decisions.WithLabelValues(route, "", labels.Allowed)
	}
}

// quotaLabel returns the label that decisions under a quota will have.
func quotaLabel(q ratelimit.Quota, inAllRoutes bool) string {
	u := ratelimit.Usage{
		Name: q.Name, Label: q.Label, By: cmp.Or(q.By, "user"),
		Window: q.Window, Period: q.Period, InFlight: q.InFlight, Bucket: q.Burst > 0, Soft: q.Soft,
	}
	if inAllRoutes {
		u.Route = "*"
	}
	return labels.Quota(u)
}
