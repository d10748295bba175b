package store_test

import (
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// plainList defines the right answers: every charge of a count, with its time.
type plainList struct {
	window time.Duration
	items  []*item
}

type item struct {
	at    time.Time
	units int64
}

func now() time.Time { return time.Now().Truncate(time.Millisecond) }

func (l *plainList) usedAt(t time.Time) (used int64) {
	for _, it := range l.items {
		if it.at.Add(l.window).After(t) {
			used += it.units
		}
	}
	return used
}

// until returns how long it takes for the use to fall to at most units.
func (l *plainList) until(units int64) time.Duration {
	t := now()
	used := l.usedAt(t)
	var wait time.Duration
	for _, it := range l.items {
		if end := it.at.Add(l.window); used > units && end.After(t) {
			used, wait = used-it.units, end.Sub(t)
		}
	}
	return wait
}

func (l *plainList) add(units int64) *item {
	l.items = append(l.items, &item{now(), units})
	return l.items[len(l.items)-1]
}

func (l *plainList) deny(ch store.Charge) {
	units := min(ch.Cost, ch.Limit)
	l.add(units)
	over := min(units, l.usedAt(now())-ch.Limit)
	for _, it := range l.items {
		if over > 0 && it.at.Add(l.window).After(now()) {
			dropped := min(over, it.units)
			it.units, over = it.units-dropped, over-dropped
		}
	}
}

type model map[store.Key]*plainList

func (m model) list(key store.Key) *plainList {
	if m[key] == nil {
		m[key] = &plainList{window: key.Window}
	}
	return m[key]
}

// take returns the right result, without receipts, and the items it added.
func (m model) take(req store.TakeRequest) (store.TakeResult, []*item) {
	res := store.TakeResult{Allowed: req.Mode != store.Refuse, Counts: make([]store.Count, len(req.Charges))}
	added := make([]*item, len(req.Charges))
	for i, ch := range req.Charges {
		res.Counts[i].Exceeded = ch.Limit == 0 || m.list(ch.Key).usedAt(now())+ch.Cost > ch.Limit
		res.Allowed = res.Allowed && (ch.DryRun || !res.Counts[i].Exceeded)
	}
	for i, ch := range req.Charges {
		l, c := m.list(ch.Key), &res.Counts[i]
		if req.Mode == store.Decide && res.Allowed && !c.Exceeded {
			added[i] = l.add(ch.Cost)
		} else {
			if ch.CountDenied && req.Mode != store.Peek {
				l.deny(ch)
			}
			if c.Wait = l.until(ch.Limit - ch.Cost); ch.Limit == 0 || ch.Cost > ch.Limit {
				c.Wait = store.Never
			}
		}
		if c.Used = l.usedAt(now()); c.Used > 0 && ch.Limit > 0 {
			c.ResetAfter = l.until(min(c.Used, ch.Limit) - 1)
		}
	}
	return res, added
}
