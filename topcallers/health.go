package topcallers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/digits"
)

// health is when each kind of event was last seen. It is safe for concurrent use.
type health struct {
	answered, outage, failed lastSeen
	unavailableRoute         atomic.Pointer[string] // of the last request that got 503
}

// lastSeen is a time in whole seconds since the Tracker's start, plus one so that zero
// means never. It is seldom written, so requests do not contend for it.
type lastSeen struct{ atomic.Int64 }

func (l *lastSeen) set(elapsed time.Duration) {
	if second := int64(elapsed/time.Second) + 1; l.Load() < second {
		l.Store(second)
	}
}

// get returns the zero time for never.
func (l *lastSeen) get(start time.Time) time.Time {
	second := l.Load()
	if second == 0 {
		return time.Time{}
	}
	return start.Add(time.Duration(second-1) * time.Second)
}

func (h *health) observe(e *ratelimit.Event, elapsed time.Duration) {
	switch {
	case errors.Is(e.Err, ratelimit.ErrUnavailable):
		route := strings.Clone(e.Decision.Route)
		h.unavailableRoute.Store(&route)
		h.outage.set(elapsed)
	case errors.Is(e.Err, context.Canceled): // The caller has gone, which is no fault.
	case e.Err != nil:
		h.failed.set(elapsed)
	case e.Decision.Degraded:
		h.outage.set(elapsed)
	case len(e.Decision.Quotas) > 0: // Other decisions do not ask the store.
		h.answered.set(elapsed)
	}
}

// status answers whether the limiter is well.
type status struct {
	Level   string // "good", "warn", "bad", or "" if nothing is known
	Title   string
	Details []string
}

// status describes the time from from to now, in which total was decided.
func (t *Tracker) status(from, now time.Time, total Interval) status {
	answered := t.health.answered.get(t.start)
	outage := t.health.outage.get(t.start)
	failed := t.health.failed.get(t.start)
	health, tracked := t.tracked.Health()

	var s status
	switch {
	// One failing server of several shows as a mix of answers, so an answer is no proof of the end.
	case health.Degraded || now.Sub(outage) < interval:
		s = status{Level: "bad", Title: "Outage: the store is failing"}
	case !tracked && !outage.IsZero() && !answered.After(outage):
		s = status{Level: "bad", Title: "Outage: the store was failing at " + clock(outage) + ", and has decided nothing since"}
	case !outage.Before(from):
		s = status{Level: "warn", Title: "The store answers again, after an outage until " + clock(outage)}
	case !failed.Before(from):
		s = status{Level: "warn", Title: "Some requests fail"}
	case !answered.Before(from):
		s = status{Level: "good", Title: "The limiter is well"}
		s.detail("The store last decided a request at %s.", clock(answered))
	default:
		s = status{Title: "The store has decided nothing since " + clock(from)}
		s.detail("This page sees decisions through Options.Observe.")
	}

	if total.Degraded > 0 {
		s.detail("The outage policy decided %s without the store.", requests(total.Degraded))
	}
	if route := t.health.unavailableRoute.Load(); total.Unavailable > 0 && route != nil {
		where := "an unlisted route"
		if *route != "" {
			where = visible(*route)
		}
		s.detail("%s got 503, the last on %s.", requests(total.Unavailable), where)
	}
	if !failed.Before(from) {
		s.detail("A request failed at %s, with an error that is no outage, such as a key function's.", clock(failed))
	}
	if s.Level == "bad" || s.Level == "warn" {
		s.detail("The service's log has the cause.")
	}
	if s.Level == "bad" {
		s.detail("A block needs the store too.")
	}
	if tracked {
		s.detail("Instances that share the limits: %s. Charges and corrections that wait for the store: %s.",
			digits.Group(int64(health.Instances)), digits.Group(int64(health.Unwritten)))
	}
	return s
}

func (s *status) detail(format string, args ...any) {
	s.Details = append(s.Details, fmt.Sprintf(format, args...))
}

func requests(n int64) string {
	if n == 1 {
		return "1 request"
	}
	return digits.Group(n) + " requests"
}
