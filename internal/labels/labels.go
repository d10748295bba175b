// Package labels says how metrics name a decision, so that promlimit and otellimit
// agree. Labels come from the policy and the router, never from the caller.
package labels

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// The outcomes of a decision.
const (
	Allowed = "allowed"
	Refused = "refused"
	Error   = "error"
)

// Blocked stands for the quota of a request that an override refused.
const Blocked = "override:block"

// DurationBounds returns the buckets for the seconds that a decision takes.
func DurationBounds() []float64 {
	return []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1}
}

// Decision is what metrics say of a decision, besides its route.
type Decision struct {
	Quota, Outcome string
	// Degraded says that the store was failing. Banned covers lock-outs too.
	Degraded, Banned bool
	// DryRuns and Overages name the dry-run and soft quotas that an allowed request went over.
	DryRuns, Overages []string
}

// Of describes an event that is no correction.
func Of(e *ratelimit.Event) Decision {
	d := &e.Decision
	l := Decision{
		Quota:    Quota(d.Binding),
		Outcome:  Refused,
		Degraded: d.Degraded || errors.Is(e.Err, ratelimit.ErrUnavailable),
	}
	switch {
	case e.Err != nil:
		l.Outcome = Error
	case d.Blocked:
		l.Quota = Blocked
	case !d.Allowed:
		l.Banned = d.Binding.Banned
	default:
		l.Outcome = Allowed
		for _, u := range d.Quotas {
			if u.Soft && u.Limit != ratelimit.Unlimited && u.Used > u.Limit {
				l.Overages = append(l.Overages, Quota(u))
			} else if u.DryRun && u.Exceeded {
				l.DryRuns = append(l.DryRuns, Quota(u))
			}
		}
	}
	return l
}

// Quota names a quota. It leaves the limit out, since that may be one customer's own.
// It returns "" for what has no count.
func Quota(u ratelimit.Usage) string {
	if name := cmp.Or(u.Label, u.Name); name != "" {
		return Valid(name)
	}
	var span string
	switch {
	case u.Bucket:
		span = u.Window.String() + ":bucket"
	case u.Window != 0:
		span = u.Window.String()
	case u.Period != 0:
		span = u.Period.String()
	case u.InFlight:
		span = "in_flight"
	default:
		return ""
	}
	if u.Soft {
		span += ":soft"
	}
	if u.Route == rules.AllRoutes {
		return Valid("all_routes:" + u.By + "/" + span)
	}
	return Valid(u.By + "/" + span)
}

// Valid returns text as UTF-8. One bad byte would panic Prometheus's client, and fail a
// whole export of OpenTelemetry's.
func Valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// Routes bounds the routes in metrics, in case the application makes routes up. The zero
// value is ready, and is safe for concurrent use.
type Routes struct {
	Max int // 0 or less means 1,000

	mu    sync.RWMutex
	known map[string]bool
}

// Label returns "other" for all routes after the first Max.
func (r *Routes) Label(route string) string {
	r.mu.RLock()
	known := r.known[route]
	full := r.full()
	r.mu.RUnlock()
	if known || !full && r.add(route) {
		return Valid(route)
	}
	return "other"
}

func (r *Routes) full() bool { return len(r.known) >= cmp.Or(max(r.Max, 0), 1000) }

// add reports whether the route is known afterwards.
func (r *Routes) add(route string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.known == nil {
		r.known = map[string]bool{}
	}
	if !r.full() {
		r.known[route] = true
	}
	return r.known[route]
}

// Limiters is the limiters whose state is reported. The zero value is empty, and is safe
// for concurrent use.
type Limiters struct {
	mu   sync.Mutex
	list []*ratelimit.Limiter
}

// Add does nothing for a limiter that is there already.
func (s *Limiters) Add(l *ratelimit.Limiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.list, l) {
		s.list = append(s.list, l)
	}
}

func (s *Limiters) all() []*ratelimit.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list
}

// Policies returns the policies in force by their digests.
func (s *Limiters) Policies() map[string]ratelimit.Policy {
	policies := map[string]ratelimit.Policy{}
	for _, l := range s.all() {
		p := l.Policy()
		policies[p.Digest()] = p
	}
	return policies
}

// Health says whether any limiter is degraded, the most instances that any counts, and
// what all of them have not written. It reports false if there is no limiter.
func (s *Limiters) Health() (ratelimit.Health, bool) {
	var sum ratelimit.Health
	list := s.all()
	for _, l := range list {
		h := l.Health()
		sum.Degraded = sum.Degraded || h.Degraded
		sum.Instances = max(sum.Instances, h.Instances)
		sum.Unwritten += h.Unwritten
	}
	return sum, len(list) > 0
}
