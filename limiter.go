package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/internal/waitq"
	"github.com/ratelimit/ratelimit/store"
)

// Limiter enforces a [Policy] on a store. It is safe for concurrent use. What it
// remembers of callers and from outages is bounded, and takes 100 MB at most.
// Call [Limiter.Shutdown] before the process exits.
type Limiter struct {
	opts       Options
	clock      store.Clock
	guard      *guard.Guard
	identities []string // all values of Quota.By, in the order in which overrides of the plan win

	mu    sync.Mutex // held to change rules
	rules atomic.Pointer[rules.Set]
	// newFleet says that the rules have changed since the guard was told of them.
	newFleet atomic.Bool

	waiters waitq.Queues
	turns   waitq.Turns
	asking  chan struct{} // bounds how many waiters use the store at once

	silentRoutes routeSet     // whose handlers were logged for writing nothing
	lastLogged   atomic.Int64 // Unix second of the last failure logged
}

// New returns a Limiter, without using the network. A nil opts means the
// defaults. It copies p and opts, and reports all their mistakes together.
func New(s store.Store, p Policy, opts *Options) (*Limiter, error) {
	if s == nil {
		return nil, errors.New("ratelimit: the store is nil")
	}
	complete, optsErr := opts.complete()
	set, policyErr := rules.Compile(p, complete.env())
	if err := errors.Join(optsErr, policyErr); err != nil {
		return nil, err
	}

	l := &Limiter{opts: complete, clock: s, asking: make(chan struct{}, maxAsking)}
	keys := slices.Sorted(maps.Keys(l.opts.Keys))
	l.identities = slices.Concat([]string{rules.ByUser}, keys, []string{rules.ByIP, rules.ByAll})
	l.guard = guard.New(s, guard.Config{
		Timeout:          l.opts.Timeout,
		Instances:        l.opts.Instances,
		Logger:           l.opts.logger,
		Freed:            l.freed,
		OverridesChanged: l.waiters.WakeAll,
	})
	l.install(set)
	l.joinFleet()
	return l, nil
}

// SetPolicy replaces the policy with a copy of p, at once and keeping usage. A
// bad policy changes nothing.
func (l *Limiter) SetPolicy(p Policy) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	set, err := l.rules.Load().WithPolicy(p)
	if err != nil {
		return err
	}
	l.install(set)
	return nil
}

// Policy returns a copy of the policy in force. It lacks the quotas given to
// [Limiter.Limit] and the overrides in the store.
func (l *Limiter) Policy() Policy { return l.rules.Load().Policy.Clone() }

func (l *Limiter) install(set *rules.Set) {
	l.rules.Store(set)
	l.newFleet.Store(true)
	l.waiters.WakeAll()
}

func (l *Limiter) addLimit(name string, quotas []Quota) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	set := l.rules.Load()
	if !set.HasLimit(name) {
		defer l.newFleet.Store(true)
	}
	return set.AddLimit(name, quotas)
}

// joinFleet tells the guard which instances share the limits: those whose rules name the
// same counts. It waits for a decision, since a program may add thousands of routes one by one.
func (l *Limiter) joinFleet() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newFleet.Load() {
		l.guard.JoinFleet(l.rules.Load().Fleet())
		l.newFleet.Store(false)
	}
}

// Allow decides one call of a job, an RPC or any other function, and never waits
// for room. A refusal is not an error. If ctx ends first Allow returns its error,
// and the call is not charged.
//
// Pass the Decision to [Limiter.Run] if a quota is InFlight or has Statuses.
func (l *Limiter) Allow(ctx context.Context, c Call) (Decision, error) {
	who := l.newCaller(c, nil)
	var o outcome
	l.prepare(ctx, &who, &o)
	l.decide(ctx, &who, &o)
	return o.Decision, o.err
}

// outcome is a decision on its way. It is prepared, which gives it charges; the
// charges are taken, which gives them answers; and the answers are read into the Decision.
type outcome struct {
	Decision
	err error

	limited   bool // some rule or block applies
	blockedBy []string
	look      guard.Look
	charges   charges
	meters    *meters
	asked     bool    // the charges have their answers
	binding   *charge // the one that Decision.Binding describes, if any

	// private says that the application never gets the Decision, which then needs
	// neither its list of quotas nor a receipt.
	private bool
	// served says that the middleware runs the work, and so ends it.
	served bool
}

// decided reports whether the outcome needs no answer from the store.
func (o *outcome) decided() bool { return o.err != nil || o.Blocked }

// prepare starts an outcome afresh. It finds the rules of the caller's route, and
// works out their charges unless an override blocks the caller.
func (l *Limiter) prepare(ctx context.Context, c *caller, o *outcome) {
	*o = outcome{private: o.private, served: o.served}
	m, err := l.match(c)
	if err != nil {
		o.err = err
		return
	}
	o.Route = m.Route
	if m.Exempt {
		return
	}
	o.look = l.look(ctx, c)
	o.RetryAfter, o.Blocked = l.applyOverrides(c, &m, o.look)
	o.limited = o.Blocked || len(m.Rules) > 0
	if o.Blocked {
		o.blockedBy = c.blockers(m.Rules)
		return
	}
	o.charges, o.err = c.charges(ctx, &m, nil)
	if o.err != nil {
		return
	}
	o.meters = c.meters(&m)
	if c.chargeOnce {
		l.skipCharged(ctx, o)
	}
	c.arm(o.charges)
}

// match finds the rules of a request under Handler, or else checks a Call and finds
// those of its route.
func (l *Limiter) match(c *caller) (rules.Match, error) {
	set := l.rules.Load()
	if c.query.Request != nil {
		m := set.ForRequest(c.query)
		c.Route = m.Route
		return m, nil
	}
	m, known := set.ForCall(c.Route, c.AllRoutes)
	if !known {
		return rules.Match{}, fmt.Errorf("%w %.200q", ErrUnknownRoute, c.Route)
	}
	return m, c.check()
}

// look returns the store's overrides. A client cannot get past a block by hanging up
// while they are fetched.
func (l *Limiter) look(ctx context.Context, c *caller) guard.Look {
	if l.newFleet.Load() {
		l.joinFleet()
	}
	if c.request != nil {
		ctx = context.Background()
	}
	return l.guard.Look(ctx)
}

// longestWait caps Decision.RetryAfter, so that adding to it cannot overflow.
const longestWait = store.MaxWait

// applyOverrides finds the caller's overrides, and reports whether one blocks it.
func (l *Limiter) applyOverrides(c *caller, m *rules.Match, look guard.Look) (wait time.Duration, blocked bool) {
	c.overrides = nil
	if look.Overrides == nil && m.Set.Overrides == nil {
		return 0, false
	}
	now := l.clock.Now()
	c.findOverrides(look.Overrides, m.Set.Overrides, l.identities, now)
	wait, blocked = c.blocked(m.Rules, now)
	return min(wait, longestWait), blocked
}

// decide completes a prepared outcome, and reports it to Options.Observe.
func (l *Limiter) decide(ctx context.Context, c *caller, o *outcome) {
	switch {
	case o.decided():
	case c.request == nil:
		l.takeUnlessDone(ctx, o)
	case o.charges.mayHold():
		l.takeOrHold(ctx, c, o)
	default:
		l.take(ctx, o)
	}
	l.observe(ctx, c, o)
}

// takeUnlessDone returns when ctx ends, but lets the store call run on. So a
// short deadline neither hides an outage from the breaker nor costs quota.
func (l *Limiter) takeUnlessDone(ctx context.Context, o *outcome) {
	if ctx.Done() == nil {
		l.take(ctx, o)
		return
	}
	answered := make(chan outcome)
	if ctx.Err() == nil {
		go l.takeAndDeliver(ctx, *o, answered)
	}
	select {
	case *o = <-answered:
	case <-ctx.Done():
		*o = outcome{Decision: Decision{Route: o.Route}, err: ctx.Err()}
	}
}

// takeAndDeliver gives an admission back if ctx ends before anybody has received it.
func (l *Limiter) takeAndDeliver(ctx context.Context, o outcome, answered chan<- outcome) {
	l.take(ctx, &o)
	select {
	case answered <- o:
	case <-ctx.Done():
		if rc := o.receipt; rc != nil {
			rc.withdraw(ctx)
		}
	}
}

// take asks the guard, reads its answers, and gives an admission its receipt.
func (l *Limiter) take(ctx context.Context, o *outcome) {
	charged, err := l.ask(ctx, o)
	if err != nil {
		o.err = storeError(err)
		return
	}
	o.asked = true

	// Most decisions are seen by nobody and have nothing to finish.
	shown := !charged && l.opts.OnLimited != nil
	alerted := o.charges.some(func(ch *charge) bool { return ch.Answer.Alerts != 0 })
	if shown || alerted || o.meters != nil || o.charges.unfinished() {
		o.private = false
	}
	// A policy in dry run admits what its counts have refused, and charges nothing for it.
	o.read(charged || !o.charges.enforced())
	if !o.Allowed || o.private {
		return
	}
	o.receipt = &receipt{limiter: l, meters: o.meters}
	if charged {
		o.receipt.charges = o.charges
	}
	if charged && !o.served {
		o.receipt.track()
	}
}

// ask has the guard make all of the charges or none. Dry runs alone fail no request.
// The alerts of charges that were made are left to observe.
func (l *Limiter) ask(ctx context.Context, o *outcome) (charged bool, err error) {
	if len(o.charges) == 0 {
		return true, nil
	}
	o.charges.holdAlerts()
	charged, err = l.guard.Decide(ctx, o.look, o.charges.forGuard())
	if !charged {
		l.raise(ctx, o.charges.releaseAlerts())
	}
	if err != nil && !o.charges.enforced() {
		l.logFailure(ctx, dryRunLeftOut, storeError(err))
		o.charges = nil
		return true, nil
	}
	return charged, err
}

// read fills in the Decision from the answers to the charges.
func (o *outcome) read(allowed bool) {
	o.Allowed = allowed
	if !o.private {
		o.Quotas = slices.Grow(o.Quotas, len(o.charges))
	}
	for i := range o.charges {
		ch := &o.charges[i]
		if ch.Source != guard.Stored {
			o.Degraded = true
		}
		if !ch.known() {
			continue
		}
		u := ch.usage(!o.private)
		if !o.private {
			o.Quotas = append(o.Quotas, u)
		}
		if ch.mayBind() && (o.binding == nil || ch.bindsBefore(o.binding, allowed)) {
			o.binding = ch
			o.Binding = u
		}
	}
	if !allowed && o.binding != nil {
		o.RetryAfter = min(o.binding.Answer.Wait, longestWait)
	}
}

// observe tells Options.OnAlert and Options.Observe of a decision. If either panics,
// nobody will serve an admission or end its work, so it is given back.
func (l *Limiter) observe(ctx context.Context, c *caller, o *outcome) {
	alerts := o.charges.releaseAlerts()
	if alerts == nil && l.opts.Observe == nil {
		return
	}
	returned := false
	defer func() {
		if !returned && o.receipt != nil {
			o.receipt.withdraw(ctx)
		}
	}()
	l.raise(ctx, alerts)
	if l.opts.Observe != nil {
		elapsed := l.clock.Now().Sub(c.start)
		l.opts.Observe(ctx, Event{Call: c.Call, Decision: o.Decision, Err: o.err, Elapsed: elapsed, BlockedBy: o.blockedBy})
	}
	returned = true
}

// raise hands alerts to Options.OnAlert. They do not get the end of ctx, since an alert
// that is dropped never comes again.
func (l *Limiter) raise(ctx context.Context, alerts []Alert) {
	if alerts == nil {
		return
	}
	defer l.guard.Begin().Add(-1)
	for _, a := range alerts {
		l.opts.OnAlert(context.WithoutCancel(ctx), a)
	}
}

// storeError turns an error of the guard into one for the application.
func storeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("ratelimit: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// The messages of logFailure.
const (
	requestFailed = "ratelimit: request failed"
	dryRunLeftOut = "ratelimit: a dry run was left out of a decision; enforced, it would have failed the request"
)

// logFailure logs a failure that the application has no other sight of, at most
// one a second. Outages have log lines of their own.
func (l *Limiter) logFailure(ctx context.Context, message string, err error) {
	now := l.clock.Now().Unix()
	if errors.Is(err, ErrUnavailable) || l.lastLogged.Swap(now) == now {
		return
	}
	cause := err.Error()
	if key, ok := errors.AsType[*keyError](err); ok {
		cause = fmt.Sprintf("key function %s failed", key.name)
		if message == requestFailed {
			cause += "; Options.OnError gets its error"
		}
	}
	l.opts.logger().ErrorContext(ctx, message, "cause", cause)
}
