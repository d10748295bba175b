package memstore

import (
	"container/heap"
	"container/list"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// A class is the records whose loss does the same harm.
type class uint8

const (
	plain   class = iota
	lasting       // a calendar count, or a count with a ban
	working       // slots, whose short leases are renewed for as long as work runs
	spared        // of any kind, while it is among those used last; see recency
	classes
)

// headStart is how much later than it ends a record is taken to end when one must be
// evicted. So a flood of short counts evicts no ban or period that is in its last minute.
var headStart = [classes]int64{
	lasting: time.Hour.Milliseconds(),
	working: store.MaxWindow.Milliseconds(),
}

func classOf(r *record) class {
	switch {
	case r.key.Kind == store.InFlight:
		return working
	case r.key.Kind.Calendar() || r.ban != nil:
		return lasting
	}
	return plain
}

// rank orders records for eviction: what ends soonest, and then what is least used.
type rank struct{ end, used int64 }

func rankOf(r *record) rank { return rank{end: r.end(), used: r.count.used()} }

func (a rank) before(b rank) bool { return a.end < b.end || a.end == b.end && a.used < b.used }

// queued is a record's place in a queue. A charge only raises a record's rank, and
// to keep charges quick the place is left behind until it comes to the front.
type queued struct {
	rank   rank
	record *record
}

// queue is a heap of the records of one class.
type queue []queued

func (q *queue) Len() int { return len(*q) }

func (q *queue) Less(i, j int) bool { return (*q)[i].rank.before((*q)[j].rank) }

func (q *queue) Swap(i, j int) {
	all := *q
	all[i], all[j] = all[j], all[i]
	all[i].record.index = int32(i)
	all[j].record.index = int32(j)
}

func (q *queue) Push(x any) {
	r, _ := x.(*record)
	r.index = int32(len(*q))
	*q = append(*q, queued{rank: rankOf(r), record: r})
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	r := (*q)[last].record
	(*q)[last] = queued{}
	*q = (*q)[:last]
	r.index = unqueued
	return r
}

const unqueued = -1

// catchUp gives the front its record's true rank, and reports whether it had that already.
func (q *queue) catchUp() bool {
	front := &(*q)[0]
	current := rankOf(front.record)
	if front.rank == current {
		return true
	}
	front.rank = current
	heap.Fix(q, 0)
	return false
}

// recency holds the records that were used last, which are not evicted. Otherwise a store
// that is full of longer counts would forget each new one at once, and so limit nobody by it.
type recency struct {
	most   int // 0 until the store has been full, which keeps the list out of most programs' charges
	order  list.List
	places map[*record]*list.Element
}

// use makes a record the newest. It returns the one that this pushes out, or nil.
func (c *recency) use(r *record) (oldest *record) {
	if place, ok := c.places[r]; ok {
		c.order.MoveToBack(place)
		return nil
	}
	if c.places == nil {
		c.places = map[*record]*list.Element{}
	}
	c.places[r] = c.order.PushBack(r)
	if c.order.Len() <= c.most {
		return nil
	}
	oldest, _ = c.order.Front().Value.(*record)
	c.forget(oldest)
	return oldest
}

func (c *recency) forget(r *record) {
	if place, ok := c.places[r]; ok {
		c.order.Remove(place)
		delete(c.places, r)
	}
}

// name is what the counts that can inherit a ban from each other have in common.
type name struct {
	owner store.Owner
	name  string
}

func nameOf(key *store.Key) name { return name{owner: key.Owner, name: key.Name} }

// table finds records by key and by rank. Its zero value is empty.
type table struct {
	rings  map[name]*record
	queues [classes]queue
	recent recency
}

// open returns the key's record, without what has expired. Pass it to close afterwards.
func (t *table) open(key *store.Key, now int64) *record {
	ring := t.rings[nameOf(key)]
	if ring != nil {
		for r := range ring.namesakes() {
			if r.key.Kind == key.Kind && r.key.Window == key.Window {
				r.expire(now)
				return r
			}
		}
	}
	r := &record{key: *key, count: kinds[key.Kind](*key), index: unqueued}
	if ring != nil {
		r.next = ring.next
		ring.next = r
		return r
	}
	if t.rings == nil {
		t.rings = map[name]*record{}
	}
	r.next = r
	t.rings[nameOf(key)] = r
	return r
}

// close queues a record by its rank, or removes it if it holds nothing.
func (t *table) close(r *record, now int64) {
	current := rankOf(r)
	switch {
	case current.end <= now:
		t.remove(r)
	case t.recent.most == 0:
		t.enqueue(r, classOf(r), current)
	default:
		t.enqueue(r, spared, current)
		if oldest := t.recent.use(r); oldest != nil {
			t.enqueue(oldest, classOf(oldest), rankOf(oldest))
		}
	}
}

func (t *table) enqueue(r *record, c class, current rank) {
	switch {
	case r.index == unqueued || r.class != c:
		t.dequeue(r)
		r.class = c
		heap.Push(&t.queues[c], r)
	case current.before(t.queues[c][r.index].rank):
		t.queues[c][r.index].rank = current
		heap.Fix(&t.queues[c], int(r.index))
	}
}

func (t *table) dequeue(r *record) {
	if r.index != unqueued {
		heap.Remove(&t.queues[r.class], int(r.index))
	}
}

func (t *table) remove(r *record) {
	t.dequeue(r)
	t.recent.forget(r)
	if r.next == r {
		delete(t.rings, nameOf(&r.key))
		return
	}
	previous := r.next
	for previous.next != r {
		previous = previous.next
	}
	previous.next = r.next
	t.rings[nameOf(&r.key)] = previous
}

func (t *table) size() (records int) {
	for _, q := range &t.queues {
		records += len(q)
	}
	return records
}

// sweep removes expired records, in at most some steps for each class.
func (t *table) sweep(now int64, steps int) {
	for c := range t.queues {
		q := &t.queues[c]
		for left := steps; left > 0 && len(*q) > 0 && (*q)[0].rank.end <= now; left-- {
			if q.catchUp() {
				t.remove((*q)[0].record)
			}
		}
	}
}

// leastMissed returns the record to evict first, with the rank by which to compare it. It is nil if there is none.
func (t *table) leastMissed(now int64) (least queued) {
	for c := range t.queues {
		q := &t.queues[c]
		if len(*q) == 0 {
			continue
		}
		for settled := false; !settled; {
			settled = q.catchUp()
		}
		front := (*q)[0]
		if front.rank.end > now {
			if class(c) == spared {
				continue
			}
			front.rank.end += headStart[c]
		}
		if least.record == nil || front.rank.before(least.rank) {
			least = front
		}
	}
	return least
}

func (t *table) keys(owner store.Owner) (keys []store.Key) {
	for _, q := range &t.queues {
		for _, one := range q {
			if one.record.key.Owner == owner {
				keys = append(keys, one.record.key)
			}
		}
	}
	return keys
}
