package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/outage"
	"github.com/ratelimit/ratelimit/store"
)

// Limiter enforces a [Policy] on a store. It is safe for concurrent use, and
// needs no closing. It remembers at most 65,536 counts of refused callers and,
// during an outage, keeps at most 100,000 counts of its own.
type Limiter struct {
	opts  Options
	ip    KeyFunc // opts.IP or its default
	guard *outage.Guard

	mu   sync.Mutex // held to replace book
	book atomic.Pointer[rulebook]

	lastLogged atomic.Int64 // Unix second of the last failure logged
}

// New returns a Limiter, without using the network. A nil opts means the
// defaults. It copies p and opts, and reports all their mistakes together.
func New(s store.Store, p Policy, opts *Options) (*Limiter, error) {
	if s == nil {
		return nil, errors.New("ratelimit: the store is nil")
	}
	complete, optsErr := opts.complete()
	l := &Limiter{opts: complete, ip: complete.IP}
	book, policyErr := compile(p, map[string][]*rule{}, &l.opts)
	if err := errors.Join(optsErr, policyErr); err != nil {
		return nil, err
	}
	if l.ip == nil {
		l.ip = peerIP(l.opts.logger)
	}
	l.guard = outage.New(s, l.opts.Timeout, l.opts.logger)
	l.book.Store(book)
	return l, nil
}

// SetPolicy replaces the policy with a copy of p, at once and keeping usage. A
// bad policy changes nothing.
func (l *Limiter) SetPolicy(p Policy) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	book, err := compile(p, l.book.Load().limits, &l.opts)
	if err == nil {
		l.book.Store(book)
	}
	return err
}

// register makes a route given to Limit known. A name can be given again with
// the same quotas or none, to share its counts among handlers.
func (l *Limiter) register(name string, quotas []Quota) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	book := l.book.Load()
	if rules := book.limits[name]; len(rules) > 0 {
		same := slices.EqualFunc(rules, quotas, func(r *rule, q Quota) bool { return reflect.DeepEqual(r.given, q) })
		if !same && len(quotas) > 0 {
			return fmt.Errorf("ratelimit: Limit %.200q: the name was given before, with other quotas", name)
		}
		return nil
	}
	book, err := book.withLimit(name, quotas, &l.opts)
	if err == nil {
		l.book.Store(book)
	}
	return err
}

// Allow decides one call of a job, an RPC or any other function. A refusal is
// not an error. If ctx ends first Allow returns its error, and the call is not charged.
func (l *Limiter) Allow(ctx context.Context, c Call) (Decision, error) {
	return l.decideCall(ctx, &caller{Call: c, limiter: l})
}

// Wait is like [Limiter.Allow], but sleeps through refusals, each of which is a
// decision of its own. It fails at once, with the last refusal, if waiting cannot
// help or ctx would end first; the latter error wraps [context.DeadlineExceeded].
// Waiters are not served in order.
func (l *Limiter) Wait(ctx context.Context, c Call) (Decision, error) {
	for {
		d, err := l.Allow(ctx, c)
		if err != nil || d.Allowed {
			return d, err
		}
		if d.RetryAfter < 0 {
			return d, fmt.Errorf("ratelimit: route %q: waiting cannot help, as the call never fits a limit of %d", d.Route, d.Binding.Limit)
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= d.RetryAfter {
			return d, fmt.Errorf("ratelimit: route %q: the wait is %v: %w", d.Route, d.RetryAfter, context.DeadlineExceeded)
		}
		select {
		case <-time.After(d.RetryAfter):
		case <-ctx.Done():
			return d, ctx.Err()
		}
	}
}

// decideCall decides the route that the caller names.
func (l *Limiter) decideCall(ctx context.Context, c *caller) (Decision, error) {
	start := l.clock()
	rt, rules, err := l.book.Load().forCall(make([]*rule, 0, 8), c.Route)
	if err == nil {
		err = c.check()
	}
	if err != nil {
		return l.observe(ctx, c, start, Decision{Route: rt.name}, err)
	}
	return l.decide(ctx, c, start, rt, rules)
}

// decide charges the rules of a route, and reports the outcome.
func (l *Limiter) decide(ctx context.Context, c *caller, start time.Time, rt routing, rules []*rule) (Decision, error) {
	d := Decision{Route: rt.name}
	b, err := newBill(ctx, c, rt, rules, nil)
	switch {
	case err != nil:
	case c.request == nil && ctx.Done() != nil:
		d, err = l.chargeUnlessDone(ctx, b)
	default:
		d, err = l.charge(ctx, b, c.middleware && l.opts.Observe == nil)
	}
	return l.observe(ctx, c, start, d, err)
}

// charge asks the store. unseen says that the application does not get an allowed
// Decision, which then needs a receipt only for the middleware's own corrections.
func (l *Limiter) charge(ctx context.Context, b bill, unseen bool) (Decision, error) {
	if len(b.charges) == 0 {
		return Decision{Allowed: true, Route: b.name}, nil
	}
	res, err := l.guard.Decide(ctx, b.charges, b.policy)
	if err != nil {
		return Decision{Route: b.name}, storeError(context.Background(), err)
	}
	d := b.decision(res)
	if d.Allowed && (!unseen || slices.ContainsFunc(b.rules, (*rule).metered) || slices.ContainsFunc(b.rules, (*rule).watched)) {
		d.receipt = &receipt{guard: l.guard, rules: b.rules, charges: b.charges, result: res}
	}
	return d, nil
}

// chargeUnlessDone returns when ctx ends, but lets the store call run on. So a
// short deadline neither hides an outage from the breaker nor costs quota.
func (l *Limiter) chargeUnlessDone(ctx context.Context, b bill) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{Route: b.name}, err
	}
	answer := make(chan Event)
	go func() {
		d, err := l.charge(ctx, b, false)
		select {
		case answer <- Event{Decision: d, Err: err}:
		case <-ctx.Done():
			_ = l.Refund(ctx, d) // nobody is left to tell
		}
	}()
	select {
	case e := <-answer:
		return e.Decision, e.Err
	case <-ctx.Done():
		return Decision{Route: b.name}, ctx.Err()
	}
}

// storeError turns an error of the guard into one for the application.
func storeError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("ratelimit: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// clock reads the time only if Observe will want it.
func (l *Limiter) clock() time.Time {
	if l.opts.Observe == nil {
		return time.Time{}
	}
	return time.Now()
}

func (l *Limiter) observe(ctx context.Context, c *caller, start time.Time, d Decision, err error) (Decision, error) {
	if l.opts.Observe != nil {
		l.opts.Observe(ctx, Event{Call: c.Call, Decision: d, Err: err, Elapsed: time.Since(start)})
	}
	return d, err
}
