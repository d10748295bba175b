package memstore

import (
	"slices"
	"sort"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// These bounds equal those of redisstore's log.lua, so that the answers do too.
const (
	maxEntries = 1100
	maxUsed    = 100 * store.MaxUnits
)

// entry is the charges of one millisecond, or of one bucket.
type entry struct {
	at    int64  // Unix milliseconds
	total uint64 // running total of units; it may wrap, as only differences are used
}

// log is one count's charges, oldest first.
type log struct {
	window  int64  // milliseconds
	epoch   uint64 // tells receipts from those of an earlier log on the same key
	floor   entry  // the last entry dropped
	entries []entry
}

func (l *log) used() int64 {
	if len(l.entries) == 0 {
		return 0
	}
	return l.through(len(l.entries) - 1)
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

func (l *log) expire(now int64) { l.drop(l.after(now - l.window)) }

// end returns when the newest charge stops counting.
func (l *log) end() int64 {
	if len(l.entries) == 0 {
		return 0
	}
	return l.entries[len(l.entries)-1].at + l.window
}

// shed drops the oldest units, which are fewer than all.
func (l *log) shed(units int64) {
	total := l.floor.total + uint64(units)
	l.drop(l.holding(units + 1))
	l.floor.total = total
}

// sameBucket reports whether charges at a and b may share an entry.
func (l *log) sameBucket(a, b int64) bool {
	width := l.window/store.ExactLimit + 1
	return a/width == b/width
}

func (l *log) add(now, units, limit int64) store.Receipt {
	used := l.used()
	next := entry{at: now, total: l.floor.total + uint64(min(used+units, maxUsed))}
	last := len(l.entries) - 1
	if last >= 0 && (l.entries[last].at == now || used == maxUsed ||
		limit > store.ExactLimit && l.sameBucket(l.entries[last].at, now)) {
		l.entries[last] = next
	} else {
		l.entries = append(l.entries, next)
	}
	return store.Receipt{l.epoch, uint64(now)}
}

// compact keeps the last entry of each bucket, if there are too many. That takes
// exact entries followed by a raised limit or by settlements past the limit.
func (l *log) compact() {
	if len(l.entries) <= maxEntries {
		return
	}
	kept := l.entries[:0]
	for i, e := range l.entries {
		if i == len(l.entries)-1 || !l.sameBucket(e.at, l.entries[i+1].at) {
			kept = append(kept, e)
		}
	}
	l.entries = kept
}

func (l *log) refund(r store.Receipt, units int64) {
	at := int64(r[1])
	i := l.after(at - 1) // sharing an entry only ever moves a charge later
	if r[0] != l.epoch || at <= l.floor.at || i == len(l.entries) {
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

// wait returns the time until cost more units fit under limit.
func (l *log) wait(now, cost, limit int64) time.Duration {
	excess := l.used() + cost - limit
	switch {
	case limit == 0 || cost > limit:
		return store.Never
	case excess <= 0:
		return 0
	}
	return time.Duration(l.entries[l.holding(excess)].at+l.window-now) * time.Millisecond
}

// resetAfter returns the time until more is left of limit than now.
func (l *log) resetAfter(now, limit int64) time.Duration {
	return max(0, l.wait(now, max(0, limit-l.used())+1, limit))
}
