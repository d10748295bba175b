// Package otellimit reports a limiter's decisions to OpenTelemetry, as these metrics:
//
//	ratelimit.decisions           each decision once, under its binding quota
//	ratelimit.dry_run.refusals    each dry-run quota that an allowed request exceeded
//	ratelimit.overage.decisions   each soft quota that an allowed request went over
//	ratelimit.failed_corrections  admitted requests whose charges could not be corrected
//	ratelimit.decision.duration   a histogram, in seconds
//
// With [Metrics.Track] there are also these gauges:
//
//	ratelimit.policy.info     1, with the ratelimit.policy.digest of a policy in force
//	ratelimit.store.degraded  1 while a server of the store is failing
//	ratelimit.instances       that share the limits
//	ratelimit.unwritten       charges and corrections that wait for the store
//
// A decision has the attributes ratelimit.route, .quota and .outcome, with the values
// of promlimit's labels, and the booleans ratelimit.degraded, .blocked and .banned. In
// metrics, routes after the first 1,000 are "other", and an error has an error.type:
// unavailable, unknown_route, canceled, timeout or _OTHER.
//
// The current span gets those of a decision, and ratelimit.limit, .remaining,
// .dry_run.exceeded and .retry_after, which is in seconds and -1 if waiting cannot help.
// The package starts no span and sets no span's status.
//
// Attributes come from the policy and the router. They never hold an identity or
// an error's text, which can contain one.
package otellimit

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/labels"
)

const scope = "github.com/ratelimit/ratelimit/otellimit"

// Metrics holds the instruments. Set its Observe method as ratelimit.Options.Observe.
// It is safe for concurrent use.
type Metrics struct {
	decisions, dryRunRefusals, overage, failedCorrections metric.Int64Counter
	policy, degraded, instances, unwritten                metric.Int64ObservableGauge

	duration metric.Float64Histogram
	routes   labels.Routes
	tracked  labels.Limiters
}

// New creates the instruments. A nil provider means the global one.
func New(provider metric.MeterProvider) (*Metrics, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	duration, durationErr := meter.Float64Histogram("ratelimit.decision.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of a decision."), metric.WithExplicitBucketBoundaries(labels.DurationBounds()...))
	m := &Metrics{
		decisions:         counter("ratelimit.decisions", "{decision}", "Number of decisions, by outcome."),
		dryRunRefusals:    counter("ratelimit.dry_run.refusals", "{refusal}", "Number of allowed requests that a dry-run quota would have refused."),
		overage:           counter("ratelimit.overage.decisions", "{decision}", "Number of requests allowed past the limit of a soft quota."),
		failedCorrections: counter("ratelimit.failed_corrections", "{correction}", "Number of requests whose charges could not be corrected."),
		policy:            gauge("ratelimit.policy.info", "{policy}", "The digest of a policy in force. The value is 1."),
		degraded:          gauge("ratelimit.store.degraded", "{store}", "1 while a server of the store is failing."),
		instances:         gauge("ratelimit.instances", "{instance}", "Instances that share the limits, as last counted."),
		unwritten:         gauge("ratelimit.unwritten", "{change}", "Charges and corrections that wait for the store."),
		duration:          duration,
	}
	_, callbackErr := meter.RegisterCallback(m.observeTracked, m.policy, m.degraded, m.instances, m.unwritten)
	if err := errors.Join(append(errs, durationErr, callbackErr)...); err != nil {
		return nil, fmt.Errorf("otellimit: creating instruments: %w", err)
	}
	return m, nil
}

// Observe counts an event, and describes it on the span in ctx, if one is recording.
// A later decision in the same span replaces the description; a failed correction does not.
func (m *Metrics) Observe(ctx context.Context, e ratelimit.Event) {
	route := m.routes.Label(e.Decision.Route)
	if e.Correction {
		m.failedCorrections.Add(ctx, 1, metric.WithAttributes(routeKey.String(route)))
		return
	}
	d := labels.Of(&e)
	m.decisions.Add(ctx, 1, metric.WithAttributeSet(attribute.NewSet(counterAttributes(route, &e, &d)...)))
	for _, quota := range d.DryRuns {
		m.dryRunRefusals.Add(ctx, 1, metric.WithAttributes(routeKey.String(route), quotaKey.String(quota)))
	}
	for _, quota := range d.Overages {
		m.overage.Add(ctx, 1, metric.WithAttributes(routeKey.String(route), quotaKey.String(quota)))
	}
	m.duration.Record(ctx, e.Elapsed.Seconds())

	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(spanAttributes(&e, &d)...)
	}
}

// Track reports a limiter's health and the digest of its policy. Both are read at each
// collection, so it follows [ratelimit.Limiter.SetPolicy]. Track does not replace
// Options.Observe, and can be called for several limiters.
func (m *Metrics) Track(l *ratelimit.Limiter) { m.tracked.Add(l) }

func (m *Metrics) observeTracked(_ context.Context, o metric.Observer) error {
	for digest := range m.tracked.Policies() {
		o.ObserveInt64(m.policy, 1, metric.WithAttributes(digestKey.String(digest)))
	}
	health, ok := m.tracked.Health()
	if !ok {
		return nil
	}
	var degraded int64
	if health.Degraded {
		degraded = 1
	}
	o.ObserveInt64(m.degraded, degraded)
	o.ObserveInt64(m.instances, int64(health.Instances))
	o.ObserveInt64(m.unwritten, int64(health.Unwritten))
	return nil
}
