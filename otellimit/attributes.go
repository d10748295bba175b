package otellimit

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/labels"
)

const (
	routeKey    attribute.Key = "ratelimit.route"
	quotaKey    attribute.Key = "ratelimit.quota"
	outcomeKey  attribute.Key = "ratelimit.outcome"
	degradedKey attribute.Key = "ratelimit.degraded"
	blockedKey  attribute.Key = "ratelimit.blocked"
	bannedKey   attribute.Key = "ratelimit.banned"
	digestKey   attribute.Key = "ratelimit.policy.digest"

	// These are only for spans, as their values are too many for a metric.
	limitKey      attribute.Key = "ratelimit.limit"
	remainingKey  attribute.Key = "ratelimit.remaining"
	retryAfterKey attribute.Key = "ratelimit.retry_after"
	dryRunsKey    attribute.Key = "ratelimit.dry_run.exceeded"
)

// commonAttributes returns what both the counter and the span say of a decision.
func commonAttributes(route string, e *ratelimit.Event, d *labels.Decision) []attribute.KeyValue {
	return []attribute.KeyValue{
		routeKey.String(route),
		quotaKey.String(d.Quota),
		outcomeKey.String(d.Outcome),
		degradedKey.Bool(d.Degraded),
		blockedKey.Bool(e.Decision.Blocked),
		bannedKey.Bool(d.Banned),
	}
}

func counterAttributes(route string, e *ratelimit.Event, d *labels.Decision) []attribute.KeyValue {
	list := commonAttributes(route, e, d)
	if e.Err != nil {
		list = append(list, attribute.String("error.type", errorType(e.Err)))
	}
	return list
}

// spanAttributes leaves out error.type, because the span is the application's, and
// its work may still succeed.
func spanAttributes(e *ratelimit.Event, d *labels.Decision) []attribute.KeyValue {
	retryAfter := e.Decision.RetryAfter.Seconds()
	if retryAfter < 0 {
		retryAfter = -1 // Waiting cannot help.
	}
	list := commonAttributes(labels.Valid(e.Decision.Route), e, d)
	list = append(list, retryAfterKey.Float64(retryAfter), dryRunsKey.StringSlice(d.DryRuns))
	if binding := &e.Decision.Binding; binding.By != "" {
		list = append(list, limitKey.Int64(binding.Limit), remainingKey.Int64(binding.Remaining))
	}
	return list
}

func errorType(err error) string {
	switch {
	case errors.Is(err, ratelimit.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, ratelimit.ErrUnknownRoute):
		return "unknown_route"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	return "_OTHER"
}
