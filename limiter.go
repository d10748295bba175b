package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
)

// Limiter enforces a [Policy] on a store. It is safe for concurrent use, and
// needs no closing. What it remembers of refused callers and from outages is
// bounded, and takes about 50 MB at most.
type Limiter struct {
	backend
	identities []string // all values of Quota.By, in the order in which overrides of the plan win
	stored     storedOverrides
	asking     chan struct{} // bounds how many waiters use the store at once

	mu    sync.Mutex // held to change rules
	rules atomic.Pointer[rules.Set]

	silentRoutes routeSet     // whose handlers were logged for writing nothing
	lastLogged   atomic.Int64 // Unix second of the last failure logged
}

// Allow decides one call of a job, an RPC or any other function. A refusal is
// not an error. If ctx ends first Allow returns its error, and the call is not charged.
//
// Pass the Decision to [Limiter.Run] if a quota is InFlight or has Statuses.
func (l *Limiter) Allow(ctx context.Context, c Call) (Decision, error) {
	who := l.newCaller(c, nil)
	var o outcome
	l.prepareCall(ctx, &who, &o)
	l.decide(ctx, &who, &o)
	return o.Decision, o.err
}

// newCaller starts a decision. r is nil outside HTTP.
func (l *Limiter) newCaller(call Call, r *http.Request) caller {
	c := caller{Call: call, opts: &l.opts, request: r}
	if l.opts.Observe != nil {
		c.start = l.clock.Now()
	}
	return c
}

// prepareCall is prepare for the route that the caller names.
func (l *Limiter) prepareCall(ctx context.Context, c *caller, o *outcome) {
	m, err := l.match(c)
	if o.Route, o.err = m.Route, err; err == nil {
		l.prepare(ctx, c, &m, o)
	}
}

// match checks a Call, and finds the rules of its route.
func (l *Limiter) match(c *caller) (rules.Match, error) {
	m, known := l.rules.Load().ForCall(c.Route, c.AllRoutes)
	if !known {
		return rules.Match{}, fmt.Errorf("%w %.200q", ErrUnknownRoute, c.Route)
	}
	return m, c.check()
}

// prepare works out the charges of a decision, unless an override blocks the caller.
func (l *Limiter) prepare(ctx context.Context, c *caller, m *rules.Match, o *outcome) {
	o.Route = m.Route
	if o.RetryAfter, o.Blocked = l.applyOverrides(c, m); o.Blocked {
		return
	}
	if o.charges, o.err = c.charges(ctx, m, nil); o.err == nil {
		o.meters = c.meters(m)
	}
}

// applyOverrides finds the caller's overrides, and reports whether one blocks it.
func (l *Limiter) applyOverrides(c *caller, m *rules.Match) (wait time.Duration, blocked bool) {
	stored := l.stored.current()
	if stored == nil && m.Set.Overrides == nil || m.Exempt {
		return 0, false
	}
	now := l.clock.Now()
	c.findOverrides(stored, m.Set.Overrides, l.identities, now)
	return c.blocked(now)
}

// decide makes the prepared charges, and reports the outcome to Options.Observe.
func (l *Limiter) decide(ctx context.Context, c *caller, o *outcome) {
	switch {
	case o.err != nil || o.Blocked:
	case c.request == nil && ctx.Done() != nil:
		*o = l.takeUnlessDone(ctx, *o)
	default:
		l.take(ctx, o)
	}
	l.observe(ctx, c, o)
}

// takeUnlessDone returns when ctx ends, but lets the store call run on. So a
// short deadline neither hides an outage from the breaker nor costs quota.
func (l *Limiter) takeUnlessDone(ctx context.Context, o outcome) outcome {
	route, answered := o.Route, make(chan struct{})
	if ctx.Err() == nil {
		go func() {
			l.take(ctx, &o)
			select {
			case answered <- struct{}{}:
			case <-ctx.Done():
				if rc := receiptOf(&o.Decision); rc != nil {
					rc.meters = nil    // the application never saw this admission
					_ = rc.refund(ctx) // and nobody is left to tell
				}
			}
		}()
	}
	select {
	case <-answered:
		return o
	case <-ctx.Done():
		return outcome{Decision: Decision{Route: route}, err: ctx.Err()}
	}
}

// take asks the guard, and gives an admission its receipt.
func (l *Limiter) take(ctx context.Context, o *outcome) {
	charged, err := l.guard.Decide(ctx, o.charges.claims())
	if o.err = storeError(err); err != nil {
		return
	}
	// Most decisions are seen by nobody and have nothing to finish.
	costs, status, slots := o.charges.needs()
	o.private = o.private && !costs && !status && !slots && o.meters == nil && (charged || l.opts.OnLimited == nil)
	if o.read(charged); !o.Allowed || o.private {
		return
	}
	rc := &receipt{backend: &l.backend, meters: o.meters}
	if charged { // a policy in dry run admits what its counts have refused
		rc.charges = o.charges
	}
	if slots {
		rc.admitted = l.clock.Now()
	}
	o.receipt = rc
}

func (l *Limiter) observe(ctx context.Context, c *caller, o *outcome) {
	if l.opts.Observe != nil {
		l.opts.Observe(ctx, Event{Call: c.Call, Decision: o.Decision, Err: o.err, Elapsed: l.clock.Now().Sub(c.start)})
	}
}

// logFailure logs a failure that the application has no other sight of, at most
// one a second. Outages have log lines of their own.
func (l *Limiter) logFailure(ctx context.Context, err error) {
	if now := l.clock.Now().Unix(); errors.Is(err, ErrUnavailable) || l.lastLogged.Swap(now) == now {
		return
	}
	cause := err.Error()
	if key, ok := errors.AsType[*keyError](err); ok {
		cause = fmt.Sprintf("key function %s failed; Options.OnError gets its error", key.name)
	}
	l.opts.logger().ErrorContext(ctx, "ratelimit: request failed", "cause", cause)
}
