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
func (ch *charge) mayHold() bool { return !ch.reportOnly && !ch.Soft && ch.patience(true) > 0 }

func (list charges) mayHold() bool { return list.some((*charge).mayHold) }

// patience returns how long a request that the quota refuses may be held. Crowded
// says that it would fit but for charges in progress.
func (ch *charge) patience(crowded bool) time.Duration {
	if crowded && len(ch.rule.Statuses) > 0 {
		return max(ch.rule.Queue, crowdedHold)
	}
	return ch.rule.Queue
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
	h := &heldRequest{limiter: l, caller: *c, outcome: *o, arrived: time.Now()}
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
}

// hold returns once the outcome is final.
func (h *heldRequest) hold(ctx context.Context) {
	l := h.limiter
	o := &h.outcome
	if o.asked && !h.canWait(ctx, o.charges) {
		h.refuse(ctx)
		return
	}
	var longest time.Duration
	for i := range o.charges {
		longest = max(longest, o.charges[i].patience(true))
	}
	h.waiter = l.waiters.ArriveBounded(h.deadline(ctx, longest))
	defer h.waiter.Leave()

	for !o.decided() && !o.Allowed {
		place := h.waiter.Turn(o.charges.needs((*charge).mayHold))
		switch {
		case !place.First:
			if !h.follow(ctx, place) {
				return
			}
		case !o.asked:
			h.ask(ctx)
			if o.asked && !o.Allowed && !h.canWait(ctx, o.charges) {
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
		// The policy and the overrides may have changed meanwhile.
		h.waiter.Reset()
		l.prepare(ctx, &h.caller, o)
	}
}

// ask tries the charges. If they leave room, as many of those behind as fit may ask at
// once, so that a queue drains faster than one round trip a request.
func (h *heldRequest) ask(ctx context.Context) {
	o := &h.outcome
	h.limiter.inTurn(ctx, o, h.limiter.try)
	if !o.Allowed {
		return
	}
	for i := range o.charges {
		if ch := &o.charges[i]; ch.mayHold() {
			h.waiter.Pass(ch.Key, ch.remaining())
		}
	}
}

func (h *heldRequest) watchForHangUp() {
	if h.caller.ownsBody {
		respond.WatchForHangUp(h.caller.request)
	}
}

// deadline returns when a request with this much patience is given up.
func (h *heldRequest) deadline(ctx context.Context, patience time.Duration) time.Time {
	deadline := h.arrived.Add(patience)
	if sooner, ok := ctx.Deadline(); ok && sooner.Before(deadline) {
		return sooner
	}
	return deadline
}

// deadlineOf returns the deadline that the least patient of the refusing quotas sets.
func (h *heldRequest) deadlineOf(ctx context.Context, answered charges) time.Time {
	least := longestWait
	for i := range answered {
		if ch := &answered[i]; ch.refuses() {
			least = min(least, ch.patience(ch.Answer.Crowded))
		}
	}
	return h.deadline(ctx, least)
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
func (h *heldRequest) follow(ctx context.Context, place waitq.Place) (woken bool) {
	ch := h.outcome.charges.find(place.Key)
	patience := ch.patience(place.Hold.Until.IsZero())
	deadline := h.deadline(ctx, patience)
	wait := ch.waitBehind(place)
	switch {
	case patience == 0: // the count is really full, and has no queue
		h.refuse(ctx)
		return false
	case place.Full || wait > 0 && wait > time.Until(deadline):
		h.turnAway(ctx, place, wait)
		return false
	case h.refusedAnyway(ctx):
		h.refuse(ctx)
		return false
	}

	h.watchForHangUp()
	switch {
	case h.waiter.Sleep(ctx, time.After(time.Until(deadline)+lastCall)):
		return true
	case ctx.Err() != nil:
		h.outcome.refuseBehind(place, 0)
	default:
		h.turnAway(ctx, place, 0)
	}
	return false
}

// waitBehind returns the least time that a charge will wait behind others, or 0.
func (ch *charge) waitBehind(place waitq.Place) time.Duration {
	var first time.Duration // until the first of them fits
	if !place.Hold.Until.IsZero() {
		first = max(0, time.Until(place.Hold.Until))
	}
	if ch.refuses() && !ch.Brief {
		first = max(first, ch.Answer.Wait)
	}

	var windows float64
	switch {
	case ch.rule.Charge.Metered: // those ahead may give their units back
	case ch.Key.Kind == store.Sliding:
		whole := (place.Units + ch.Cost - 1) / ch.Limit
		windows = float64(max(0, whole))
	case ch.Key.Kind == store.Bucket && first > 0:
		windows = float64(place.Units) / float64(ch.Limit)
	case ch.Key.Kind == store.Bucket:
		windows = float64(max(0, place.Units+ch.Cost-ch.Burst)) / float64(ch.Limit)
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
