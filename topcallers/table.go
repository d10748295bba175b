package topcallers

import (
	"cmp"
	"slices"
)

// name is an identity as a list shows it.
type name struct {
	by, key string
	size    int // of the whole identity, which is more than shownBytes if key is cut
}

func nameOf(id *identity) name { return name{by: id.by, key: id.key(), size: len(id.value)} }

// count is what is known of one caller.
type count struct {
	name
	n               int64
	blocked, banned bool
	// target is chosen by Boyer and Moore's majority vote, in which it leads by lead.
	// So it is the target of most of the requests, if there is such a one.
	target target
	lead   int64
}

// merge adds other, a count of the same caller.
func (c *count) merge(other *count) {
	c.n += other.n
	c.blocked = c.blocked || other.blocked
	c.banned = c.banned || other.banned
	switch {
	case c.target == other.target:
		c.lead += other.lead
	case c.lead > other.lead:
		c.lead -= other.lead
	default:
		c.target = other.target
		c.lead = other.lead - c.lead
	}
}

// table counts the most frequent callers of a stream in bounded memory. Its zero
// value is empty. It is not safe for concurrent use.
type table struct {
	rows   []row
	byHash map[uint64]int // into rows
	// forgotten is the most requests that a caller without a row can have made.
	forgotten int64
}

type row struct {
	count
	hash   uint64
	missed int64 // the most requests that the caller can have made before it got this row
}

// add counts a request. The table holds at most four times protected rows.
func (t *table) add(hash uint64, r *request, protected int) {
	one := count{n: 1, blocked: r.blocked, banned: r.banned, target: r.target, lead: 1}
	if i, ok := t.byHash[hash]; ok {
		t.rows[i].merge(&one)
		return
	}
	if t.byHash == nil {
		t.byHash = map[uint64]int{}
	} else if len(t.rows) == 4*protected {
		t.halve(protected)
	}
	one.name = nameOf(&r.who)
	t.byHash[hash] = len(t.rows)
	t.rows = append(t.rows, row{count: one, hash: hash, missed: t.forgotten})
}

// halve keeps two groups of rows. The first has the highest counts, so that a flood
// cannot push out a heavy caller. The second may have made the most requests, as in
// the Space-Saving algorithm, so that a caller who starts late can still catch up.
func (t *table) halve(group int) {
	order := make([]int, len(t.rows)) // Rows are too large to sort quickly.
	for i := range order {
		order[i] = i
	}
	atMost := func(i int) int64 { return t.rows[i].n + t.rows[i].missed }
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(t.rows[b].n, t.rows[a].n) })
	slices.SortFunc(order[group:], func(a, b int) int { return cmp.Compare(atMost(b), atMost(a)) })
	t.forgotten = max(t.forgotten, atMost(order[2*group]))

	kept := order[:2*group]
	slices.Sort(kept)
	clear(t.byHash)
	for to, from := range kept {
		t.rows[to] = t.rows[from]
		t.byHash[t.rows[to].hash] = to
	}
	t.rows = t.rows[:len(kept)]
}
