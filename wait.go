package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/waitq"
	"github.com/ratelimit/ratelimit/store"
)

// maxAsking keeps waiters on many different counts from overloading the store.
const maxAsking = 128

var errShutDown = errors.New("ratelimit: the limiter was shut down during the wait")

// Wait is like [Limiter.Allow], but sleeps through refusals, each of which is a
// decision of its own for Options.Observe and Quota.CountDenied. It starts no ban.
//
// A Limiter serves the waiters on a count in order of arrival, whatever their cost,
// and only the first asks the store. Nobody waits behind a waiter who is held up by
// another count, except for up to 2 s, so that one who needs two busy counts is
// served too. Room that comes free early is noticed at once if this Limiter freed it, and
// otherwise within a second. Instances that wait for the same slots, or for charges in
// progress, take turns.
//
// Wait fails at once, with the last refusal, if waiting cannot help or ctx would
// end first; the latter error wraps [context.DeadlineExceeded]. Some waits have no known
// end, and so last until ctx ends: for a slot, for charges in progress, and for the
// store once this instance has used its share of an outage.
func (l *Limiter) Wait(ctx context.Context, c Call) (Decision, error) {
	deadline, _ := ctx.Deadline()
	w := l.waiters.Arrive(deadline)
	defer w.Leave()
	var last Decision
	for {
		w.Reset()
		who := l.newCaller(c, nil)
		var o outcome
		l.prepare(ctx, &who, &o)
		last.Route = o.Route

		place := w.Turn(o.charges.needs(func(ch *charge) bool { return !ch.reportOnly && !ch.Soft }))
		var wait time.Duration // as far as it is known
		switch {
		case place.Dismissed:
			return last, errShutDown
		case place.First:
			l.attempt(ctx, &o)
			if o.err != nil || o.Allowed {
				w.Leave() // so that nobody waits for the application's functions
				l.observe(ctx, &who, &o)
				return o.Decision, o.err
			}
			l.observe(ctx, &who, &o)
			last = o.Decision
			_, wait = o.obstacle()
		case !place.Hold.Until.IsZero():
			wait = place.Hold.Left()
			o.refuseBehind(place, wait)
			last = o.Decision
		}
		if err := hopeless(&last, wait, deadline); err != nil {
			return last, err
		}

		if place.First {
			l.sleep(ctx, w, &who, &o, nil)
		} else {
			w.Sleep(ctx, nil)
		}
		if ctx.Err() != nil {
			return last, ctx.Err()
		}
	}
}

// needs returns the counts, of the charges that pass the test, on which a waiter waits
// for its turn. There are none if it can never be admitted, so that it finds that out at once.
func (list charges) needs(test func(*charge) bool) (needs []waitq.Need) {
	for i := range list {
		ch := &list[i]
		if !ch.reportOnly && ch.NeverFits() {
			return nil
		}
		if test(ch) {
			needs = append(needs, waitq.Need{Key: ch.Key, Cost: ch.Cost})
		}
	}
	return needs
}

// attempt is one of Wait's decisions.
func (l *Limiter) attempt(ctx context.Context, o *outcome) {
	for i := range o.charges {
		ch := &o.charges[i]
		ch.StartsNoBan = ch.Ban != nil
	}
	if !o.decided() {
		l.inTurn(ctx, o, l.takeUnlessDone)
	}
}

// inTurn takes a waiter's charges, once other instances have had their chance at the room that it has freed.
func (l *Limiter) inTurn(ctx context.Context, o *outcome, take func(context.Context, *outcome)) {
	for i := range o.charges {
		if ch := &o.charges[i]; ch.comesBack() {
			l.turns.Yield(ctx, ch.Key)
		}
	}
	l.withinBound(ctx, func() { take(ctx, o) })
	if !o.Allowed {
		return
	}
	for i := range o.charges {
		ch := &o.charges[i]
		if ch.comesBack() && !ch.reportOnly && !ch.Soft && ch.room() == 0 && l.Health().Instances > 1 {
			l.turns.Filled(ch.Key)
		}
	}
}

// comesBack reports whether the work's end can free the charge's units, which its own
// instance hears of before any other.
func (ch *charge) comesBack() bool { return ch.rule.InFlight || ch.rule.Charge.Metered }

// freed is called when this instance has given back units of a count.
func (l *Limiter) freed(key store.Key) {
	l.turns.Freed(key)
	l.waiters.Wake(key)
}

// withinBound calls ask once few enough other waiters are using the store, or ctx has ended.
func (l *Limiter) withinBound(ctx context.Context, ask func()) {
	select {
	case l.asking <- struct{}{}:
		defer func() { <-l.asking }()
	case <-ctx.Done():
	}
	ask()
}

// obstacle returns the charge that holds a refused caller up, or nil for a block. The
// wait is the longest that is known: 0 if there are only hints, and negative for never.
func (o *outcome) obstacle() (ch *charge, wait time.Duration) {
	if o.binding == nil || !o.binding.Brief {
		return o.binding, o.RetryAfter
	}
	ch = o.binding
	for i := range o.charges {
		other := &o.charges[i]
		if other.refuses() && !other.Brief && other.Answer.Wait > wait {
			ch = other
			wait = other.Answer.Wait
		}
	}
	return ch, wait
}

// refuseBehind makes the outcome a refusal by the count on which others are ahead,
// without asking the store. A wait of 0 is not known.
func (o *outcome) refuseBehind(place waitq.Place, wait time.Duration) {
	own := o.charges.find(place.Key)
	ch := charge{terms: own.terms}
	ch.Quota = own.Quota
	ch.Cost = own.Cost
	ch.Source = guard.Stored
	if place.Hold.Degraded {
		ch.Source = guard.Local
	}
	ch.Answer = place.Hold.Answer
	if !ch.Answer.Exceeded { // whatever room there is goes to those ahead
		ch.Answer = store.Answer{Used: ch.Capacity(), Exceeded: true}
	}
	ch.Answer.Wait = store.Soon
	if wait > 0 {
		ch.Answer.Wait = wait
	}
	*o = outcome{Decision: Decision{Route: o.Route}, charges: charges{ch}}
	o.read(false)
}

// hopeless returns an error if a refusal's wait will outlast the deadline, which may be zero.
func hopeless(d *Decision, wait time.Duration, deadline time.Time) error {
	switch {
	case wait < 0 && d.Blocked:
		return fmt.Errorf("ratelimit: route %q: waiting cannot help, as the caller is blocked", d.Route)
	case wait < 0:
		return fmt.Errorf("ratelimit: route %q: waiting cannot help, as the call will never fit a limit of %d", d.Route, d.Binding.Limit)
	case wait > 0 && !deadline.IsZero() && time.Until(deadline) <= wait:
		return fmt.Errorf("ratelimit: route %q: the wait is %v: %w", d.Route, wait, context.DeadlineExceeded)
	}
	return nil
}

// sleep returns when a refused waiter, who is first in its queues, should ask again. It
// also returns when ctx ends or giveUp, which may be nil, receives. Its looks at the
// store are peeks, which are neither decisions nor counted attempts.
func (l *Limiter) sleep(ctx context.Context, w *waitq.Waiter, c *caller, o *outcome, giveUp <-chan time.Time) {
	ch, wait := o.obstacle()
	var due <-chan time.Time
	switch {
	case ch == nil || !ch.Brief:
		due = time.After(wait)
	case ch.Source != guard.Stored: // in an outage there is nothing to peek at
		due = time.After(ch.Answer.Wait)
	case ch.Answer.Wait < store.Soon: // by then it fits, whatever becomes of the charges in progress
		due = time.After(ch.Answer.Wait)
	}
	imminent := false
	if ch != nil {
		hold := waitq.Hold{Key: ch.Key, Cost: ch.Cost, Answer: ch.Answer, Degraded: o.Degraded}
		hold.Queued = len(ch.rule.Statuses) == 0
		if !ch.Brief {
			hold.Until = time.Now().Add(wait)
		}
		w.HeldUp(hold)
		imminent = ch.Brief && ch.Source == guard.Stored
	}

	fits := time.Now().Add(wait)
	overridesEnd := c.overridesEnd()
	for {
		select {
		case <-time.After(l.waiters.PollInterval(imminent)):
		case <-due:
			return
		case <-giveUp:
			return
		case <-w.Woken:
			return
		case <-ctx.Done():
			return
		}
		l.look(ctx, c) // a change of the overrides wakes all waiters
		if !overridesEnd.IsZero() && l.clock.Now().After(overridesEnd) {
			return
		}
		if ch != nil && l.worthAsking(ctx, ch, fits) {
			return
		}
	}
}

// worthAsking reports whether a charge that was refused would now be admitted, or
// refused with a wait that is known and new. Unless that refusal was brief, it was to end at fits.
func (l *Limiter) worthAsking(ctx context.Context, refused *charge, fits time.Time) bool {
	peek := refused.again()
	var err error
	l.withinBound(ctx, func() { err = l.guard.Peek(ctx, []*guard.Charge{peek}) })
	if err != nil { // an outage has begun, and its policy may admit what the store had no room for
		return refused.Brief && refused.Source == guard.Stored
	}
	if refused.Brief && !refused.rule.InFlight && !peek.Answer.Crowded {
		return true
	}
	// A bucket takes up a new rate only when it is charged, so peeks alone would never see it refill.
	muchSooner := peek.Answer.Wait+time.Second < time.Until(fits)
	return !peek.Answer.Exceeded || refused.Key.Kind == store.Bucket && muchSooner
}

// again returns the same charge without its answer, to peek with.
func (ch *charge) again() *guard.Charge {
	again := &guard.Charge{Outage: ch.Outage, Breadth: ch.Breadth}
	again.Quota = ch.Quota
	again.Alerts = nil
	again.Cost = ch.Cost
	again.Lease = ch.Lease
	again.InProgress = ch.InProgress
	again.Soft = ch.Soft
	return again
}
