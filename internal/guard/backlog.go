package guard

import (
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// maxOrders bounds the orders of one count. The oldest go first.
const maxOrders = store.MaxSteps + 2

// manyEntries is where one count's backlog starts to slow its decisions, each of which
// reads all of it, and after an outage waits until all of it is written.
const manyEntries = 2 * store.ExactLimit

// terms is all that writing to a count takes, besides the units.
type terms struct {
	store.Quota
	id    countID
	lease time.Duration
	// cost is that of one request, for which a count must lack room before a ban starts.
	cost  int64
	alert func(percent int, a store.Answer)
}

// entry is units of one count that were admitted together. It is one slot, or one charge,
// or several final charges that the store has not had yet. The shard's lock guards it.
type entry struct {
	// at is when the newest unit was admitted, and end when they all stop counting.
	at, end time.Duration
	// want is how many units the store should have, and have how many it has.
	want, have int64
	// confirmed is how many of them the store has yet to count towards a ban.
	confirmed int64
	receipt   store.Receipt
	// progressEnd is when the progress lapses, unless it is renewed.
	progressEnd time.Duration

	// ask is the number of the last call for it, less the high bits.
	ask     uint32
	charges uint16 // that it stands for, for Health
	flags
}

// flags is the state of an entry, in bits so that 200,000 entries fit the bound.
type flags uint16

const (
	// inProgress says that the work goes on, and heldInProgress that the store takes it to.
	inProgress flags = 1 << iota
	heldInProgress
	// renewal says that the slot or the progress is due to be renewed.
	renewal
	// mayHold says that the store may have the slot, whatever have says.
	mayHold
	// out says that a call for the entry is on its way, so that no other may be made.
	out
	// closed says that nothing more can be written: it has expired, was reset, or has no receipt.
	closed
	// unanswered says that the store may have the units wrong, since a reply was lost.
	unanswered
	// listed says that the entry is in its count's backlog.
	listed
	// endsWithCount says that the entry has no anchor, and its end is the one that the store gave its count.
	endsWithCount
)

// is reports whether any of these flags is set.
func (f flags) is(which flags) bool { return f&which != 0 }

func (f *flags) set(which flags, on bool) {
	if on {
		*f |= which
	} else {
		*f &^= which
	}
}

func (e *entry) running(now time.Duration) bool { return e.is(inProgress) && now < e.progressEnd }

// unsent reports whether the store knows nothing of the entry.
func (e *entry) unsent() bool { return e.have == 0 && !e.is(out|closed|mayHold) }

// nextOp returns the operation that brings the store nearer to the entry, or 0 if none is needed.
func (e *entry) nextOp(kind store.Kind, now time.Duration) store.Op {
	// Whether a period has ended is for the store's clock to say, but an Add names its period only by an anchor.
	storeDecides := kind.Calendar() && (e.have > 0 || !e.is(endsWithCount))
	if e.is(closed) || now >= e.end && !storeDecides {
		return 0
	}
	if kind == store.InFlight {
		switch {
		case e.want == 0 && (e.have > 0 || e.is(mayHold)):
			return store.Release
		case e.want > 0 && (e.have == 0 || e.is(renewal)):
			return store.Renew
		}
		return 0
	}
	switch {
	case e.have == 0 && e.want > 0:
		return store.Add
	case e.have == 0:
		return 0
	case e.want < e.have || e.confirmed > 0 || e.is(heldInProgress) && !e.is(inProgress):
		return store.Settle
	case e.is(renewal) && e.is(inProgress):
		return store.Renew
	}
	return 0
}

// appendWrite appends the entry's next change, if it has one that can go now. The entry is then out.
func (e *entry) appendWrite(writes []write, s *shard, w write, now time.Duration) []write {
	op := e.nextOp(w.terms.Key.Kind, now)
	if op == 0 || e.is(out) {
		return writes
	}
	w.Change = e.change(op, w.terms, now)
	w.entry = e
	w.ask = s.nextAsk()
	e.ask = uint32(w.ask)
	e.set(out, true)
	return append(writes, w)
}

func (e *entry) change(op store.Op, t *terms, now time.Duration) store.Change {
	ch := store.Change{Op: op, Quota: t.Quota, Receipt: e.receipt, Units: e.want}
	switch op {
	case store.Add:
		ch.InProgress = e.running(now)
		if t.Key.Kind != store.Bucket { // whose entries have had their refill here
			ch.Age = max(0, now-e.at).Truncate(time.Millisecond)
		}
	case store.Settle:
		ch.Units = e.have - e.want
		ch.Confirmed = e.confirmed
		ch.Cost = t.cost
		if e.is(heldInProgress) && !e.is(inProgress) {
			ch.Finished = e.have
		}
	case store.Renew:
		ch.Lease = min(t.lease, max(e.end-now, time.Millisecond)).Truncate(time.Millisecond)
	}
	return ch
}

// applied notes that the store has made a change, and returns the units that the count has gained.
func (e *entry) applied(ch *store.Change, a *store.Answer) (delta int64) {
	had := e.have
	switch {
	case ch.Op == store.Release:
		e.have = 0
		e.set(mayHold, false)
	case ch.Key.Kind == store.InFlight:
		e.have = ch.Units
	case ch.Op == store.Add && a.Receipt == store.Receipt{}:
		e.set(closed, true)
	case ch.Op == store.Add:
		e.have = ch.Units
		e.receipt = a.Receipt
		e.set(heldInProgress, ch.InProgress)
	case a.Gone && ch.Receipt.Until != 0:
		// Only final use is put back after a loss, so these units have to be added again.
		e.have = 0
		e.receipt = store.Receipt{}
		e.set(heldInProgress, false)
		return 0
	case ch.Op == store.Settle:
		e.have -= ch.Units
		e.confirmed = max(0, e.confirmed-ch.Confirmed)
		if ch.Finished > 0 {
			e.set(heldInProgress, false)
			e.receipt.Until = 0
		}
	case a.Receipt != store.Receipt{}:
		e.receipt = a.Receipt
	}
	e.set(renewal, false)
	return e.have - had
}

// order is a change to a count as a whole: a Clear, a Lock or a Restore.
type order struct {
	op store.Op
	// at is when it was ordered, and end when its ban or its units stop counting.
	at, end time.Duration
	// units, epoch and periodEnd are those of a Restore.
	units     int64
	epoch     uint64
	periodEnd int64
	out       bool
}

func (o *order) change(t *terms, now time.Duration) store.Change {
	ch := store.Change{Op: o.op, Quota: t.Quota, Units: min(o.units, store.MaxUnits), Epoch: o.epoch}
	ch.Age = max(0, now-o.at).Truncate(time.Millisecond)
	if o.op == store.Lock {
		ch.Lease = o.end - o.at
	}
	if o.periodEnd != 0 {
		ch.End = time.UnixMilli(o.periodEnd)
	}
	return ch
}

// backlog is what the store has yet to hear of one count. The shard's lock guards it.
type backlog struct {
	terms
	// The orders are written before the entries.
	orders  []*order
	entries []*entry
	// writing is closed when the write of this backlog that is under way has ended.
	writing chan struct{}
	// refilled is up to when the entries of a bucket have had their refill.
	refilled time.Duration

	// bytes and unwritten are its part of the memory's sums.
	bytes, unwritten int32
}

func (b *backlog) list(e *entry) {
	if !e.is(listed) {
		e.set(listed, true)
		b.entries = append(b.entries, e)
	}
}

func (b *backlog) order(o *order) {
	if len(b.orders) == maxOrders {
		b.orders = slices.Delete(b.orders, 0, 1)
	}
	b.orders = append(b.orders, o)
}

// join moves the units of a final charge to an entry that counts for about as long, if
// there is one. It returns the entry that has them. Coarse entries count somewhat longer.
func (b *backlog) join(e *entry, coarse bool) *entry {
	if !e.unsent() || e.is(inProgress) || e.charges > 1 || b.Key.Kind == store.InFlight {
		return e
	}
	for _, other := range slices.Backward(b.entries) {
		full := other.want+e.want > store.MaxUnits || other.charges == math.MaxUint16
		if other == e || !other.unsent() || other.is(inProgress) || full || !b.endTogether(e, other, coarse) {
			continue
		}
		other.at = max(other.at, e.at)
		other.end = max(other.end, e.end)
		other.set(endsWithCount, other.is(endsWithCount) && e.is(endsWithCount))
		other.want += e.want
		other.confirmed += e.confirmed
		other.charges++
		e.set(closed, true)
		return other
	}
	return e
}

func (b *backlog) endTogether(e, other *entry, coarse bool) bool {
	width := time.Millisecond
	switch {
	case b.Key.Kind == store.Bucket:
		return true
	case b.Key.Kind.Calendar():
		return max(e.at, other.at) < min(e.end, other.end)
	case coarse:
		width = max(width, b.Key.Window/4)
	case b.Limit > store.ExactLimit || len(b.entries) > store.ExactLimit:
		width = max(width, b.Key.Window/store.ExactLimit)
	}
	return e.at/width == other.at/width
}

// takeOldest takes units off the oldest entries that the store knows nothing of.
func (b *backlog) takeOldest(units int64) {
	for _, e := range b.entries {
		if units > 0 && e.unsent() {
			taken := min(units, e.want)
			e.want -= taken
			e.confirmed = min(e.confirmed, e.want)
			units -= taken
		}
	}
}

// startCycle ends the unsent entries from before an anchor that is not in the future. The
// store leaves them out of the anchor's period, so no later charge may join them.
func (b *backlog) startCycle(anchor, now time.Duration) {
	for _, e := range b.entries {
		if e.at < anchor && anchor <= now && e.unsent() {
			e.end = min(e.end, anchor)
		}
	}
}

// void gives up the entries, since their count has been emptied.
func (b *backlog) void() {
	for _, e := range b.entries {
		e.set(closed, true)
	}
}

// voidForClear is void, but refunds what a log has in progress. A Clear that spares later
// charges leaves all progress as it is, and the spared would then not count as final.
func (b *backlog) voidForClear() {
	for _, e := range b.entries {
		if b.Key.Kind != store.Sliding || !e.is(heldInProgress) {
			e.set(closed, true)
			continue
		}
		e.want = 0
		e.confirmed = 0
		e.set(inProgress, false)
	}
}

// abandon gives up all that is not on its way.
func (b *backlog) abandon() {
	for _, e := range b.entries {
		if !e.is(out) {
			e.set(closed|unanswered, true)
		}
	}
	b.orders = slices.DeleteFunc(b.orders, func(o *order) bool { return !o.out })
}

// owed returns by how many units the store differs from the entries that still count.
func (b *backlog) owed(now time.Duration) (units int64) {
	for _, e := range b.entries {
		if now < e.end && !e.is(out|closed) {
			units += max(e.want-e.have, e.have-e.want)
		}
	}
	return units
}

// end returns when the last entry or order stops counting.
func (b *backlog) end() (last time.Duration) {
	for _, o := range b.orders {
		last = max(last, o.end)
	}
	for _, e := range b.entries {
		last = max(last, e.end)
	}
	return last
}

// prune drops the entries that need no more writing.
func (b *backlog) prune(now time.Duration) {
	b.entries = slices.DeleteFunc(b.entries, func(e *entry) bool {
		e.set(listed, e.is(out) || e.nextOp(b.Key.Kind, now) != 0)
		return !e.is(listed)
	})
	if cap(b.entries) > 4*len(b.entries)+4 {
		b.entries = slices.Clone(b.entries)
	}
}

// size returns the memory that the backlog takes, which is 0 if it can go, and the
// number of its charges and corrections.
func (b *backlog) size() (bytes, unwritten int32) {
	if len(b.entries)+len(b.orders) == 0 && b.writing == nil {
		return 0, 0
	}
	bytes = int32(countBytes + entryBytes*len(b.entries) + orderBytes*len(b.orders))
	unwritten = int32(len(b.orders))
	for _, e := range b.entries {
		if e.have == 0 {
			unwritten += int32(e.charges)
		} else {
			unwritten++
		}
	}
	return bytes, unwritten
}
