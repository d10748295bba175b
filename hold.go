package ratelimit

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/respond"
	"github.com/ratelimit/ratelimit/internal/waitq"
	"github.com/ratelimit/ratelimit/store"
)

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
			o.refuseBehind(place, place.Hold.Left())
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
	first := place.Hold.Left() // until the first of them fits
	tokens := ch.Burst         // the most that a bucket holds by then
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
