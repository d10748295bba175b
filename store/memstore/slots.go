package memstore

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

type slot struct {
	id    uint64
	units int64
	ends  int64
}

// slots is an in-flight count.
type slots struct {
	held  []slot // earliest end first
	units int64
}

func newSlots(store.Key) count { return &slots{} }

func (s *slots) expire(now int64) {
	for len(s.held) > 0 && s.held[0].ends <= now {
		s.units -= s.held[0].units
		s.held = s.held[1:]
	}
}

func (*slots) follow(*store.Quota, int64) {}

func (s *slots) draft() count { return s }

func (s *slots) used() int64 { return s.units }

func (s *slots) emptyAt() int64 {
	if len(s.held) == 0 {
		return longAgo
	}
	return s.held[len(s.held)-1].ends
}

func (*slots) untilFreed(_, _ int64) time.Duration { return store.Soon }

func (s *slots) describe(a *store.Answer, _ *store.Quota, _ int64) { a.Total = s.units }

// add takes a slot, or gives a new lease to one that is held.
func (s *slots) add(_ *store.Quota, a addition, now int64) store.Receipt {
	receipt := store.Receipt{ID: a.slot}
	s.takeOff(receipt, a.units, now)

	taken := slot{id: a.slot, units: a.units, ends: now + a.lease.Milliseconds()}
	i := len(s.held)
	for i > 0 && s.held[i-1].ends > taken.ends {
		i--
	}
	s.held = slices.Insert(s.held, i, taken)
	s.units += taken.units
	return receipt
}

func (s *slots) countsUntil(r store.Receipt) int64 {
	if i := s.index(r); i >= 0 {
		return s.held[i].ends
	}
	return longAgo
}

// takeOff gives back a whole slot, if it is held.
func (s *slots) takeOff(r store.Receipt, _, _ int64) {
	if i := s.index(r); i >= 0 {
		s.units -= s.held[i].units
		s.held = slices.Delete(s.held, i, i+1)
	}
}

// confirm returns 0, since no slot is kept for good.
func (*slots) confirm(*store.Quota, store.Receipt, int64, int64) int64 { return 0 }

func (s *slots) clear(int64) { *s = slots{} }

func (s *slots) index(r store.Receipt) int {
	return slices.IndexFunc(s.held, func(one slot) bool { return one.id == r.ID })
}
