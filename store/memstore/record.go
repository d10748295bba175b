package memstore

import (
	"iter"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// record is all that is kept for one key. Its methods are the rules that hold for every kind of count.
type record struct {
	key      store.Key
	count    count
	progress sums // units in progress
	ban      *ban // nil until one starts

	next  *record // in the ring of those with the same Owner and Name
	index int32   // in its queue
	class class   // says which queue
}

// namesakes yields the record, and the others with its Owner and Name.
func (r *record) namesakes() iter.Seq[*record] {
	return func(yield func(*record) bool) {
		if !yield(r) {
			return
		}
		// A draft is outside the ring, so the key says when the walk has come round.
		for other := r.next; other.key != r.key; other = other.next {
			if !yield(other) {
				return
			}
		}
	}
}

func (r *record) expire(now int64) {
	r.count.expire(now)
	r.expireProgress(now)
}

func (r *record) follow(q *store.Quota, now int64) {
	r.count.follow(q, now)
	r.expireProgress(now)
}

// draft returns a copy that can follow a quota and give answers, without changing the record.
func (r *record) draft() *record {
	draft := *r
	draft.count = r.count.draft()
	return &draft
}

// end returns when the record can be forgotten.
func (r *record) end() int64 {
	end := r.count.emptyAt()
	if c, ok := r.count.(*calendar); ok {
		end = c.end
	}
	if r.ban != nil {
		end = max(end, r.ban.end())
	}
	return end
}

// gone reports whether the count lacks the epoch that the charge expects.
func (r *record) gone(ch *store.Charge) bool {
	c, ok := r.count.(*calendar)
	return ok && ch.Epoch != 0 && !c.has(ch.Epoch)
}

// judge sets the answer's Exceeded and Crowded.
func (r *record) judge(a *store.Answer, ch *store.Charge, now int64) {
	excess := r.excess(ch)
	switch {
	case ch.NeverFits() || r.banLeft(&ch.Quota, now) > 0:
		a.Exceeded = true
	case excess > 0:
		a.Exceeded = true
		a.Crowded = excess <= r.inProgress(&ch.Quota)
	}
}

// excess returns how many units must stop counting for the charge to fit.
func (r *record) excess(ch *store.Charge) int64 {
	if ch.Soft {
		return 0
	}
	return r.count.used() + ch.Cost - ch.Capacity()
}

// admit makes a charge that fits.
func (r *record) admit(ch *store.Charge, now int64) store.Receipt {
	r.endPause(&ch.Quota)
	return r.add(&ch.Quota, addition{units: ch.Cost, at: now, slot: ch.Slot, lease: ch.Lease}, ch.InProgress, now)
}

func (r *record) add(q *store.Quota, a addition, inProgress bool, now int64) store.Receipt {
	if a.units == 0 || r.lockedOut(q, now) {
		return store.Receipt{}
	}
	receipt := r.count.add(q, a, now)
	if inProgress && receipt != (store.Receipt{}) {
		return r.startProgress(receipt, a.units, now)
	}
	return receipt
}

// refuse records what follows from a charge that was not admitted.
func (r *record) refuse(a *store.Answer, ch *store.Charge, now int64) {
	if l, ok := r.count.(*log); ok && ch.CountDenied && !r.lockedOut(&ch.Quota, now) {
		l.countDenied(ch, now)
	}
	hit := a.Exceeded && !a.Crowded && !ch.NeverFits()
	if hit && ch.Ban != nil && !ch.DryRun && !ch.StartsNoBan {
		r.hitLimit(&ch.Quota, now)
	}
	r.movePause(&ch.Quota, now)
}

// wait returns the time until a charge that was not admitted would fit.
func (r *record) wait(ch *store.Charge, crowded bool, now int64) time.Duration {
	if ch.NeverFits() {
		return store.Never
	}
	var wait time.Duration
	if excess := r.excess(ch); excess > 0 {
		wait = r.count.untilFreed(excess, now)
	}
	switch {
	case crowded && (wait == store.Never || wait > store.Soon):
		return store.Soon
	case wait == store.Never:
		return wait
	}
	return max(wait, r.banLeft(&ch.Quota, now))
}

// describe fills in the state in which a call has left the count.
func (r *record) describe(a *store.Answer, q *store.Quota, now int64) {
	a.Used = r.count.used()
	a.InProgress = r.inProgress(q)
	a.Ban = r.banLeft(q, now)
	r.count.describe(a, q, now)
}

// fireAlerts follows describe, in every call but a Peek.
func (r *record) fireAlerts(a *store.Answer, q *store.Quota) {
	if c, ok := r.count.(*calendar); ok {
		a.Alerts = c.alerts.fire(q, a.Used-a.InProgress)
	}
}

// change makes a change, and sets the answer's Receipt and Gone.
func (r *record) change(a *store.Answer, ch *store.Change, now int64) {
	q := &ch.Quota
	c, isCalendar := r.count.(*calendar)
	if isCalendar && (ch.Op == store.Settle || ch.Op == store.Renew) {
		a.Gone = c.lost(ch.Receipt, now)
	}
	then := now - max(ch.Age, 0).Milliseconds()

	switch ch.Op {
	case store.Add:
		r.follow(q, now)
		a.Receipt = r.add(q, addition{units: ch.Units, at: then}, ch.InProgress, now)
	case store.Settle, store.Release:
		if a.Gone {
			c.settleLost(ch, now)
		}
		r.settle(ch, now)
	case store.Renew:
		a.Receipt = r.renew(ch, now)
	case store.Clear:
		r.clear(then, now)
	case store.Set:
		r.follow(q, now)
		r.clear(now, now)
		a.Receipt = r.add(q, addition{units: ch.Units, at: now}, false, now)
	case store.Restore:
		if isCalendar {
			a.Gone = c.restore(ch, now)
		}
	case store.Lock:
		r.lock(q, then, ch.Lease, now)
	}
	r.movePause(q, now)
}

func (r *record) settle(ch *store.Change, now int64) {
	if r.count.countsUntil(ch.Receipt) <= now {
		return
	}
	r.count.takeOff(ch.Receipt, ch.Units, now)
	r.endProgress(ch.Receipt, ch.Finished)
	if ch.Confirmed == 0 || ch.Ban == nil {
		return
	}
	confirmed := r.count.confirm(&ch.Quota, ch.Receipt, ch.Confirmed, now)
	final := r.count.used() - r.inProgress(&ch.Quota)
	if ch.Cost > 0 && min(confirmed, final)+ch.Cost > ch.Capacity() {
		r.hitLimit(&ch.Quota, now)
	}
}

func (r *record) renew(ch *store.Change, now int64) store.Receipt {
	if r.key.Kind == store.InFlight {
		return r.add(&ch.Quota, addition{units: ch.Units, slot: ch.Receipt.ID, lease: ch.Lease}, false, now)
	}
	if r.count.countsUntil(ch.Receipt) <= now {
		return store.Receipt{}
	}
	r.endProgress(ch.Receipt, ch.Units)
	return r.startProgress(ch.Receipt, ch.Units, now)
}

func (r *record) empty(now int64) {
	r.count.clear(now)
	r.progress = nil
}

// emptyThrough is empty as of an earlier time. A log keeps what it has been charged since.
func (r *record) emptyThrough(then, now int64) {
	l, isLog := r.count.(*log)
	if isLog && then < now && l.after(then) < len(l.entries) {
		l.drop(l.after(then))
		return
	}
	r.empty(now)
}

func (r *record) clear(then, now int64) {
	r.emptyThrough(then, now)
	switch {
	case r.ban == nil:
	case then < now && then < r.ban.until:
		r.ban.steps = min(r.ban.steps, 1)
	default:
		r.ban.stepsUntil = longAgo
	}
}

func (r *record) reset(now int64) {
	if c, ok := r.count.(*calendar); ok {
		c.open = false
	}
	r.empty(now)
	r.liftBans()
}
