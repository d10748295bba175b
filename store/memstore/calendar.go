package memstore

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// calendar is the sum of one period. A receipt holds its epoch and its end.
//
// While it is not open, it may still hold a mark and the alerts that have fired. They
// last until end, and pass to the count that opens before then.
type calendar struct {
	kind     store.Kind
	open     bool
	anchored bool // the end is that of the caller's own anchor
	marked   bool // against Restore

	epoch uint64
	end   int64

	units     int64
	confirmed int64
	restored  int64 // the highest Restore
	alerts    alerts
}

// An epoch holds the time at which it opened above these bits, because a Restore needs
// that time after the count is lost. They tell apart the epochs of one millisecond.
const serialBits = 16

var epochs atomic.Uint64

func newEpoch(now int64) uint64 {
	serial := epochs.Add(1)%(1<<serialBits-1) + 1
	return uint64(now)<<serialBits | serial
}

func openedAt(epoch uint64) int64 { return int64(epoch) >> serialBits }

// period returns the bounds of the quota's period that holds now.
func period(q *store.Quota, now int64) (start, end int64) {
	if q.Key.Kind == store.Lifetime {
		return longAgo, forever
	}
	from, to := q.Key.Kind.Period(q.Anchor, time.UnixMilli(now))
	return from.UnixMilli(), to.UnixMilli()
}

// startsCycle reports whether the quota's anchor has started a new cycle since the count opened.
func (c *calendar) startsCycle(q *store.Quota, now int64) bool {
	anchor := q.Anchor.UnixMilli()
	if !q.Anchored || c.epoch == 0 || anchor <= openedAt(c.epoch) || anchor > now {
		return false
	}
	_, end := period(q, now)
	return end != c.end
}

func newCalendar(key store.Key) count { return &calendar{kind: key.Kind, end: longAgo} }

func (c *calendar) expire(now int64) {
	if c.end <= now {
		*c = calendar{kind: c.kind, end: longAgo}
	}
}

func (c *calendar) follow(q *store.Quota, now int64) {
	switch {
	case c.startsCycle(q, now):
		*c = calendar{kind: c.kind, marked: true}
		c.begin(q, now)
	case c.open && q.Anchored && !c.anchored:
		_, c.end = period(q, now)
		c.anchored = true
	}
}

// begin opens the count for the quota's period.
func (c *calendar) begin(q *store.Quota, now int64) {
	c.open = true
	c.anchored = q.Anchored
	c.epoch = newEpoch(now)
	_, c.end = period(q, now)
}

func (c *calendar) draft() count { return new(*c) }

func (c *calendar) used() int64 { return c.units }

func (c *calendar) emptyAt() int64 {
	if !c.open {
		return longAgo
	}
	return c.end
}

func (c *calendar) untilFreed(_, now int64) time.Duration {
	if c.kind == store.Lifetime {
		return store.Never
	}
	return millis(c.end - now)
}

func (c *calendar) describe(a *store.Answer, q *store.Quota, now int64) {
	a.Total = c.units
	end := c.end
	if c.open {
		a.Epoch = c.epoch
	} else {
		_, end = period(q, now)
	}
	if c.kind == store.Lifetime {
		return
	}
	a.End = end
	if q.Limit > 0 {
		a.ResetAfter = millis(end - now)
	}
}

func (c *calendar) add(q *store.Quota, a addition, now int64) store.Receipt {
	wasOpen := c.open && openedAt(c.epoch) <= a.at
	if a.at < now && !wasOpen {
		if start, _ := period(q, now); a.at < start {
			return store.Receipt{}
		}
	}
	if !c.open {
		c.begin(q, now)
	}
	c.units = min(c.units+a.units, maxUsed)
	return store.Receipt{ID: c.epoch, At: uint64(c.end)}
}

func (c *calendar) has(epoch uint64) bool { return c.open && c.epoch == epoch }

func (c *calendar) countsUntil(r store.Receipt) int64 {
	if !c.has(r.ID) {
		return longAgo
	}
	return c.end
}

// lost reports whether the count that issued a receipt is gone, though nobody emptied it and its period runs on.
func (c *calendar) lost(r store.Receipt, now int64) bool {
	return r.ID != 0 && int64(r.At) > now && !c.has(r.ID) && !c.marked
}

func (c *calendar) takeOff(_ store.Receipt, units, _ int64) { c.units = max(c.units-units, 0) }

func (c *calendar) confirm(_ *store.Quota, _ store.Receipt, units, _ int64) int64 {
	c.confirmed = min(c.confirmed+units, maxUsed)
	return c.confirmed
}

func (c *calendar) clear(now int64) {
	c.units = 0
	c.confirmed = 0
	c.marked = true
	switch {
	case c.open:
		c.epoch = newEpoch(now)
	case c.end == longAgo:
		c.end = latestEnd(c.kind, now)
	}
}

// latestEnd returns a time by which the period that holds now has ended, whatever its anchor.
func latestEnd(kind store.Kind, now int64) int64 {
	const day = 24 * 60 * 60 * 1000
	switch kind {
	case store.Daily:
		return now + 2*day
	case store.Weekly:
		return now + 8*day
	case store.Monthly:
		return now + 32*day
	}
	return forever
}

// restore makes a Restore, and reports whether the count had been lost.
func (c *calendar) restore(ch *store.Change, now int64) (lost bool) {
	if c.marked || c.has(ch.Epoch) || cycleIsOver(ch, now) || c.isLater(ch) {
		return false
	}
	if !c.open {
		c.begin(&ch.Quota, now)
		if c.kind != store.Lifetime {
			c.end = ch.End.UnixMilli()
		}
	}
	if ch.Units > c.restored {
		c.units = min(c.units+ch.Units-c.restored, maxUsed)
		c.restored = ch.Units
	}
	c.alerts.skip(&ch.Quota, ch.Units)
	return true
}

// isLater reports whether the count is for an anchored period that began after a lost one
// opened. That shows the lost period to be over even to a Restore without the anchor.
func (c *calendar) isLater(ch *store.Change) bool {
	return c.open && c.anchored && c.end != ch.End.UnixMilli() && latestEnd(c.kind, openedAt(ch.Epoch)) < c.end
}

// settleLost makes a Settle whose count was lost. A Restore brings back final
// charges only, so only those can be taken off.
func (c *calendar) settleLost(ch *store.Change, now int64) {
	if ch.Receipt.Until == 0 && c.restored > 0 {
		c.takeOff(ch.Receipt, ch.Units, now)
	}
}

// cycleIsOver reports whether what a Restore brings belongs to an earlier period.
func cycleIsOver(ch *store.Change, now int64) bool {
	if ch.Key.Kind == store.Lifetime {
		return false
	}
	if ch.End.UnixMilli() <= now {
		return true
	}
	// The anchor may have started a new cycle, or moved the count's end to a time that has passed.
	start, end := period(&ch.Quota, now)
	return ch.Anchored && end != ch.End.UnixMilli() && openedAt(ch.Epoch) < start
}
