package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/respond"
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
			wait = max(0, time.Until(place.Hold.Until))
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

const (
	// crowdedHold is how long a request is held for charges in progress under Statuses.
	crowdedHold = 2 * time.Second
	// lastCall is how long a request whose time is up waits for those ahead to be answered,
	// since room for several may have come at that very moment.
	lastCall = 50 * time.Millisecond
)

// mayHold reports whether the middleware would hold a request that this quota refuses.
func (ch *charge) mayHold() bool { return !ch.reportOnly && !ch.Soft && ch.holds(true) }

func (list charges) mayHold() bool { return list.some((*charge).mayHold) }

// holds reports whether a request that the quota refuses may be held at all. Crowded
// says that it would fit but for charges in progress.
func (ch *charge) holds(crowded bool) bool {
	return ch.rule.Queue > 0 || crowded && len(ch.rule.Statuses) > 0
}

// countsRefusals reports whether a refusal of a request that might be held leaves a
// mark on this count. Under Statuses a ban does not wait for the last refusal.
func (ch *charge) countsRefusals() bool {
	startsBan := ch.Ban != nil && ch.mayHold() && len(ch.rule.Statuses) == 0
	return ch.rule.CountDenied || startsBan
}

// takeOrHold is take for a request that the middleware may hold until it fits. However
// often it asks, it is one decision: only its last refusal counts.
func (l *Limiter) takeOrHold(ctx context.Context, c *caller, o *outcome) {
	if l.waiters.Idle() || !l.waiters.Busy(o.charges.needs((*charge).mayHold)) {
		l.try(ctx, o)
		if o.err != nil || o.Allowed {
			return
		}
	}
	// The copies keep a request that is not held off the heap.
	now := time.Now()
	h := &heldRequest{limiter: l, caller: *c, outcome: *o, arrived: now, queuedUntil: now}
	h.hold(ctx)
	*c = h.caller
	*o = h.outcome
}

// try is take, except that a refusal leaves no mark.
func (l *Limiter) try(ctx context.Context, o *outcome) {
	for i := range o.charges {
		ch := &o.charges[i]
		if ch.countsRefusals() {
			ch.CountDenied = false
			ch.StartsNoBan = ch.Ban != nil
		}
	}
	l.take(ctx, o)
}

// heldRequest is a request that has been refused, or has found others waiting ahead of it.
type heldRequest struct {
	limiter *Limiter
	caller  caller
	outcome outcome
	arrived time.Time
	waiter  *waitq.Waiter
	looked  bool // it is known that no quota without a queue refuses it

	// queuedUntil is when it last waited for a quota without Statuses, or else arrived. The
	// crowdedHold runs from then, since requests that leave a queue together crowd each other.
	queuedUntil time.Time
}

// hold returns once the outcome is final.
func (h *heldRequest) hold(ctx context.Context) {
	l := h.limiter
	o := &h.outcome
	if o.asked && !h.canWait(ctx, o.charges) {
		h.refuse(ctx)
		return
	}
	_, latest := h.deadlines(ctx)
	h.waiter = l.waiters.ArriveBounded(latest)
	defer h.waiter.Leave()

	for !o.decided() && !o.Allowed {
		needs := o.charges.needs((*charge).mayHold)
		place := h.waiter.Turn(needs)
		switch {
		case place.Dismissed:
			o.refuseBehind(waitq.Place{Key: needs[0].Key}, 0)
			return
		case !place.First:
			if !h.follow(ctx, place) {
				return
			}
		case !o.asked:
			h.ask(ctx)
			if !o.asked { // it has failed, or its client has gone
				return
			}
			if !o.Allowed && !h.canWait(ctx, o.charges) {
				h.refuse(ctx)
				return
			}
			continue
		case place.Full:
			h.refuse(ctx)
			return
		default:
			h.watchForHangUp()
			l.sleep(ctx, h.waiter, &h.caller, o, time.After(time.Until(h.deadlineOf(ctx, o.charges))))
			if ctx.Err() != nil {
				return
			}
		}
		h.noteQueuing()
		// The policy and the overrides may have changed meanwhile.
		h.waiter.Reset()
		l.prepare(ctx, &h.caller, o)
	}
}

// ask tries the charges. If they leave room, as many of those behind as fit may ask at
// once, so that a queue drains faster than one round trip a request.
func (h *heldRequest) ask(ctx context.Context) {
	o := &h.outcome
	h.limiter.inTurn(ctx, o, h.tryUnlessGone)
	if !o.Allowed {
		return
	}
	room := map[store.Key]int64{}
	for i := range o.charges {
		if ch := &o.charges[i]; ch.mayHold() {
			room[ch.Key] = ch.remaining()
		}
	}
	h.waiter.Pass(room)
}

// tryUnlessGone charges nothing for a client that has hung up while its request waited to ask.
func (h *heldRequest) tryUnlessGone(ctx context.Context, o *outcome) {
	i := slices.IndexFunc(o.charges, func(ch charge) bool { return ch.mayHold() })
	if ctx.Err() != nil && i >= 0 {
		o.refuseBehind(waitq.Place{Key: o.charges[i].Key}, 0)
		return
	}
	h.limiter.try(ctx, o)
}

func (h *heldRequest) watchForHangUp() {
	if h.caller.ownsBody {
		respond.WatchForHangUp(h.caller.request)
	}
}

// noteQueuing brings queuedUntil up to date after a sleep, in which quotas may have taken
// turns at being in the way. It does not go past the longest Queue, so that every hold ends.
func (h *heldRequest) noteQueuing() {
	var longest time.Duration
	for i := range h.outcome.charges {
		if ch := &h.outcome.charges[i]; ch.mayHold() {
			longest = max(longest, ch.rule.Queue)
		}
	}
	until := earlier(h.waiter.QueuedUntil(), h.arrived.Add(longest))
	h.queuedUntil = later(h.queuedUntil, until)
}

// deadline returns when a quota that refuses the request gives it up.
func (h *heldRequest) deadline(ctx context.Context, ch *charge, crowded bool) time.Time {
	deadline := h.arrived.Add(ch.rule.Queue)
	if crowded && len(ch.rule.Statuses) > 0 {
		deadline = later(deadline, h.queuedUntil.Add(crowdedHold))
	}
	if end, ok := ctx.Deadline(); ok {
		deadline = earlier(deadline, end)
	}
	return deadline
}

// deadlines returns the first and the last time at which one of its quotas may give the request up.
func (h *heldRequest) deadlines(ctx context.Context) (earliest, latest time.Time) {
	earliest = h.arrived.Add(longestWait)
	for i := range h.outcome.charges {
		if ch := &h.outcome.charges[i]; ch.mayHold() {
			deadline := h.deadline(ctx, ch, true)
			earliest = earlier(earliest, deadline)
			latest = later(latest, deadline)
		}
	}
	return earliest, latest
}

// deadlineOf returns the deadline that the least patient of the refusing quotas sets.
func (h *heldRequest) deadlineOf(ctx context.Context, answered charges) time.Time {
	earliest := h.arrived.Add(longestWait)
	for i := range answered {
		if ch := &answered[i]; ch.refuses() {
			earliest = earlier(earliest, h.deadline(ctx, ch, ch.Answer.Crowded))
		}
	}
	return earliest
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// canWait reports whether every quota that refuses lets the request be held, for as long
// as it is known to need.
func (h *heldRequest) canWait(ctx context.Context, answered charges) bool {
	h.looked = true
	left := time.Until(h.deadlineOf(ctx, answered))
	tooLong := func(ch *charge) bool { return ch.refuses() && !ch.Brief && ch.wait() > left }
	return left > 0 && !answered.some(tooLong)
}

// refuse makes a refusal final. If that has to leave a mark, it asks once more.
func (h *heldRequest) refuse(ctx context.Context) {
	o := &h.outcome
	if o.asked && !o.charges.some((*charge).countsRefusals) {
		return
	}
	h.limiter.prepare(ctx, &h.caller, o)
	if !o.decided() {
		h.limiter.take(ctx, o)
	}
}

// follow waits behind earlier requests. It reports false if the outcome is final.
func (h *heldRequest) follow(ctx context.Context, place waitq.Place) (goOn bool) {
	ch := h.outcome.charges.find(place.Key)
	crowded := place.Hold.Until.IsZero()
	deadline := h.deadline(ctx, ch, crowded)
	wait := ch.waitBehind(place)
	tooLong := wait > 0 && wait > time.Until(deadline)
	nap := time.Until(deadline)
	if !place.Sure {
		// A quota that has room must not give the request up. So it looks again when the
		// first of them might, and from then on at growing intervals.
		earliest, latest := h.deadlines(ctx)
		deadline = latest
		nap = min(time.Until(earliest).Abs(), time.Until(latest))
	}
	switch {
	case !ch.holds(crowded): // the count is really full, and has no queue
		h.refuse(ctx)
		return false
	case place.Full || tooLong || time.Since(deadline) >= lastCall:
		h.turnAway(ctx, place, wait)
		return false
	case h.refusedAnyway(ctx):
		h.refuse(ctx)
		return false
	}

	h.watchForHangUp()
	h.waiter.Sleep(ctx, time.After(nap+lastCall))
	if ctx.Err() != nil {
		h.outcome.refuseBehind(place, 0)
		return false
	}
	return true // even if its time seems up, since another count may be in the way by now
}

// waitBehind returns the least time that a charge will wait behind others, or 0.
func (ch *charge) waitBehind(place waitq.Place) time.Duration {
	var first time.Duration // until the first of them fits
	tokens := ch.Burst      // the most that a bucket holds by then
	if !place.Hold.Until.IsZero() {
		first = max(0, time.Until(place.Hold.Until))
	}
	if first > 0 && place.Hold.Answer.Ban == 0 {
		tokens = place.Hold.Cost
	}
	if ch.refuses() && !ch.Brief && ch.Answer.Wait > first {
		first = ch.Answer.Wait
		tokens = ch.Cost
	}

	var windows float64
	switch {
	case ch.rule.Charge.Metered: // those ahead may give their units back
	case ch.Key.Kind == store.Sliding:
		whole := (place.Units + ch.Cost - 1) / ch.Limit
		windows = float64(max(0, whole))
	case ch.Key.Kind == store.Bucket:
		windows = float64(max(0, place.Units+ch.Cost-tokens)) / float64(ch.Limit)
	}
	return first + time.Duration(min(windows*float64(ch.Key.Window), float64(longestWait)))
}

// refusedAnyway peeks, once, whether another quota would refuse the request whatever
// becomes of the queue that it is in.
func (h *heldRequest) refusedAnyway(ctx context.Context) bool {
	own := h.outcome.charges
	if h.looked || len(own) == 1 {
		return false
	}
	h.looked = true
	peeks := make(charges, len(own))
	for i := range own {
		peeks[i].terms = own[i].terms
		peeks[i].Charge = *own[i].again()
	}
	var err error
	h.limiter.withinBound(ctx, func() { err = h.limiter.guard.Peek(ctx, peeks.forGuard()) })
	return err == nil && !h.canWait(ctx, peeks)
}

// turnAway refuses a request out of turn. It does not ask for room on the count of
// its queue, which it could take from those ahead, unless refusals count there.
func (h *heldRequest) turnAway(ctx context.Context, place waitq.Place, wait time.Duration) {
	o := &h.outcome
	if o.charges.find(place.Key).countsRefusals() {
		h.refuse(ctx)
		return
	}
	if o.charges.some(func(ch *charge) bool { return ch.rule.CountDenied }) {
		h.countDenied(ctx)
	}
	o.refuseBehind(place, wait)
}

// countDenied charges only the quotas that count refused attempts.
func (h *heldRequest) countDenied(ctx context.Context) {
	var attempt outcome
	h.limiter.prepare(ctx, &h.caller, &attempt)
	counting := slices.DeleteFunc(attempt.charges.forGuard(), func(ch *guard.Charge) bool { return !ch.CountDenied })
	for _, ch := range counting {
		ch.InProgress = false
	}
	if len(counting) > 0 {
		_, _ = h.limiter.guard.Decide(ctx, attempt.look, counting) // the request is refused whatever this says
	}
}
