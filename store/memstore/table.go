package memstore

import (
	"container/heap"
	"container/list"

	"github.com/ratelimit/ratelimit/store"
)

// count is a log and its place in a table.
type count struct {
	log
	key    store.Key
	recent *list.Element
	due    int64 // when to look whether it has expired
	index  int   // in table.byDue
}

// table holds at most maxKeys counts. Expired counts go first, then the least
// recently used.
type table struct {
	maxKeys int
	counts  map[store.Key]*count
	byUse   list.List // most recent first
	byDue   dueHeap
}

func (t *table) get(key store.Key) *count {
	c := t.counts[key]
	if c != nil {
		t.byUse.MoveToFront(c.recent)
	}
	return c
}

func (t *table) insert(c *count) {
	t.counts[c.key] = c
	c.recent = t.byUse.PushFront(c)
	heap.Push(&t.byDue, c)
}

func (t *table) remove(c *count) {
	delete(t.counts, c.key)
	t.byUse.Remove(c.recent)
	heap.Remove(&t.byDue, c.index)
}

// tidy ends every write. It frees more expired counts than one call can add,
// so no background sweep is needed.
func (t *table) tidy(now int64) {
	for n := 0; len(t.byDue) > 0 && t.byDue[0].due <= now; n++ {
		if n >= 2*store.MaxCharges && len(t.counts) <= t.maxKeys {
			break
		}
		if c := t.byDue[0]; c.end() <= now {
			t.remove(c)
		} else {
			c.due = c.end()
			heap.Fix(&t.byDue, 0)
		}
	}
	for len(t.counts) > t.maxKeys {
		t.remove(t.byUse.Back().Value.(*count))
	}
}

type dueHeap []*count

func (h dueHeap) Len() int           { return len(h) }
func (h dueHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *dueHeap) Push(x any) {
	c := x.(*count)
	c.index = len(*h)
	*h = append(*h, c)
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return c
}
