package memstore

import (
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// maxEntries equals redisstore's bound on a log, so that the answers are equal too.
const maxEntries = 1100

// entry is the charges of one millisecond, or of one span.
type entry struct {
	at    int64
	total uint64 // running total of units; it may wrap, as only differences are used
}

// log is a sliding count: its charges, oldest first. A receipt holds its epoch and the entry's time.
type log struct {
	window    int64  // milliseconds
	epoch     uint64 // tells receipts from those of an earlier log on the same key
	floor     entry  // the last entry dropped
	entries   []entry
	confirmed sums
}

func newLog(key store.Key) count { return &log{window: key.Window.Milliseconds()} }

func (l *log) expire(now int64) {
	if len(l.entries) > 0 && l.entries[0].at+l.window <= now {
		l.drop(l.after(now - l.window))
	}
	l.confirmed.expire(now)
}

func (*log) follow(*store.Quota, int64) {}

func (l *log) draft() count { return l }

func (l *log) used() int64 { return l.through(len(l.entries) - 1) }

func (l *log) emptyAt() int64 {
	if len(l.entries) == 0 {
		return longAgo
	}
	return l.entries[len(l.entries)-1].at + l.window
}

func (l *log) untilFreed(units, now int64) time.Duration {
	return millis(l.entries[l.holding(units)].at + l.window - now)
}

func (l *log) describe(a *store.Answer, q *store.Quota, now int64) {
	if len(l.entries) > 0 {
		a.Total = int64(l.entries[len(l.entries)-1].total & totalMask)
	}
	a.ResetAfter = untilRoomGrows(l, q, now)
}

// add charges units at their time, or at that of the newest entry if that is later.
func (l *log) add(q *store.Quota, a addition, now int64) store.Receipt {
	if a.at+l.window <= now {
		return store.Receipt{}
	}
	last := len(l.entries) - 1
	if last < 0 {
		l.epoch = rand.Uint64() | 1
		l.floor = entry{at: longAgo}
	} else {
		a.at = max(a.at, l.entries[last].at)
	}
	next := entry{at: a.at, total: l.floor.total + uint64(min(l.used()+a.units, maxUsed))}
	if last >= 0 && l.joins(l.entries[last], a.at, q.Limit) {
		l.entries[last] = next
	} else {
		l.entries = append(l.entries, next)
	}
	l.compact()
	return store.Receipt{ID: l.epoch, At: uint64(a.at)}
}

// joins reports whether units charged at a time share the newest entry.
func (l *log) joins(newest entry, at, limit int64) bool {
	if newest.at == at || l.used() == maxUsed {
		return true
	}
	return limit > store.ExactLimit && l.sameSpan(newest.at, at)
}

func (l *log) countsUntil(r store.Receipt) int64 {
	if len(l.entries) == 0 || r.ID != l.epoch {
		return longAgo
	}
	return int64(r.At) + l.window
}

func (l *log) takeOff(r store.Receipt, units, _ int64) {
	at := int64(r.At)
	i := l.after(at - 1) // sharing an entry only ever moves a charge later
	if at <= l.floor.at || i == len(l.entries) {
		return
	}
	held := l.through(i) - l.through(i-1)
	for j := i; j < len(l.entries); j++ {
		l.entries[j].total -= uint64(min(units, held))
	}
	switch {
	case units < held:
	case i == 0:
		l.drop(1)
	default:
		l.entries = slices.Delete(l.entries, i, i+1)
	}
}

func (l *log) confirm(q *store.Quota, r store.Receipt, units, _ int64) int64 {
	ends := int64(r.At) + l.window
	if q.Limit > store.ExactLimit || len(l.confirmed) >= store.ExactLimit {
		// Rounding up to the end of a span bounds the number of sums.
		ends += l.span() - 1 - ends%l.span()
	}
	l.confirmed.add(ends, units)
	return l.confirmed.total()
}

func (l *log) clear(int64) { *l = log{window: l.window} }

// countDenied charges a refused attempt, and drops the oldest units that this puts over the limit.
func (l *log) countDenied(ch *store.Charge, now int64) {
	units := min(ch.Cost, ch.Limit)
	if units == 0 {
		return
	}
	l.add(&ch.Quota, addition{units: units, at: now}, now)
	if over := min(units, l.used()-ch.Limit); over > 0 {
		total := l.floor.total + uint64(over)
		l.drop(l.holding(over + 1))
		l.floor.total = total
	}
}

// through returns the units in entries 0 to i.
func (l *log) through(i int) int64 {
	if i < 0 {
		return 0
	}
	return int64(l.entries[i].total - l.floor.total)
}

// holding returns the index of the entry that holds the nth oldest unit.
func (l *log) holding(n int64) int {
	if l.through(0) >= n { // the usual case
		return 0
	}
	return sort.Search(len(l.entries), func(i int) bool { return l.through(i) >= n })
}

// after returns the index of the first entry later than at.
func (l *log) after(at int64) int {
	return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].at > at })
}

func (l *log) drop(n int) {
	if n > 0 {
		l.floor = l.entries[n-1]
		l.entries = l.entries[n:]
	}
}

// span is the stretch of time whose charges may share an entry under a high limit.
func (l *log) span() int64 { return l.window/store.ExactLimit + 1 }

func (l *log) sameSpan(a, b int64) bool { return a/l.span() == b/l.span() }

// compact keeps the last entry of each span, if there are too many entries. That
// happens only when exact entries are followed by a raised limit or by units added
// past the limit.
func (l *log) compact() {
	if len(l.entries) <= maxEntries {
		return
	}
	kept := l.entries[:0]
	for i, e := range l.entries {
		if i == len(l.entries)-1 || !l.sameSpan(e.at, l.entries[i+1].at) {
			kept = append(kept, e)
		}
	}
	l.entries = kept
}
