package storetest

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var slotContract = []namedTest{
	{"InFlight/SlotsAreGivenBackOnce", slotsAreGivenBackOnce},
	{"InFlight/Leases", onFakeClock(slotLeases)},
	{"InFlight/RenewTakesALostSlotAgain", renewTakesALostSlotAgain},
	{"InFlight/Concurrent", slotsConcurrent},
}

// slots returns a charge of one unit on a new in-flight count.
func (s *session) slots(limit int64, lease time.Duration) store.Charge {
	ch := s.newCharge(store.InFlight, limit, 0)
	ch.Lease = lease
	return ch
}

func newSlot() uint64 { return rand.Uint64() | 1 }

func (s *session) release(ch store.Charge, receipt store.Receipt) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Release, Quota: ch.Quota, Receipt: receipt})
}

func slotsAreGivenBackOnce(s *session) {
	ch := s.slots(store.MaxSlots, time.Hour)
	s.admit(ch)
	large := costing(ch, store.MaxSlots-1)
	large.Slot = math.MaxUint64 - 1
	assert.Equal(s, large.Slot, s.admit(large).Receipt.ID)
	full := store.Answer{Used: store.MaxSlots, Total: store.MaxSlots, Exceeded: true, Wait: store.Soon}
	assert.Equal(s, full, s.refuse(ch))

	// The slot's name is enough, so it can be given back before its reply has come.
	assert.EqualValues(s, 1, s.release(ch, store.Receipt{ID: large.Slot}).Used)
	s.admit(ch)
	assert.EqualValues(s, 2, s.release(ch, store.Receipt{ID: large.Slot}).Used)
	assert.Zero(s, s.clear(ch).Used)
}

func slotLeases(s *session) {
	ch := s.slots(2, 3*tick)
	renewed := s.admit(ch).Receipt
	s.admit(ch)
	s.sleep(3*tick - time.Millisecond)
	ch.Lease = day
	assert.EqualValues(s, 2, s.renew(ch, renewed).Used)
	s.sleep(time.Millisecond)
	s.used(1, ch)
	s.sleep(day - 2*time.Millisecond)

	ch.Lease = tick
	assert.EqualValues(s, 1, s.renew(ch, renewed).Used)
	s.sleep(tick)
	s.used(0, ch)
}

func renewTakesALostSlotAgain(s *session) {
	ch := costing(s.slots(3, 2*tick), 2)
	lost := s.admit(ch).Receipt
	s.sleep(2 * tick)
	ch.Lease = time.Hour
	s.admit(ch)
	for range 2 {
		again := s.renew(ch, lost)
		assert.EqualValues(s, 4, again.Used)
		assert.Equal(s, lost.ID, again.Receipt.ID)
	}
	assert.Equal(s, store.Soon, s.refuse(costing(ch, 1)).Wait)
	assert.EqualValues(s, 2, s.release(ch, lost).Used)

	s.reset(ch.Key)
	assert.EqualValues(s, 2, s.renew(ch, store.Receipt{ID: newSlot()}).Used)
}

func slotsConcurrent(s *session) {
	ch := s.slots(3, time.Hour)
	var working, admitted atomic.Int64
	work := func(ch store.Charge) {
		ch.Slot = newSlot()
		answers, err := s.store.Take(s.Context(), store.Decide, []store.Charge{ch})
		if !assert.NoError(s, err) || answers[0].Exceeded {
			return
		}
		admitted.Add(1)
		assert.LessOrEqual(s, working.Add(1), ch.Limit)
		time.Sleep(time.Millisecond)
		working.Add(-1)
		_, err = s.store.Adjust(s.Context(), []store.Change{{Op: store.Release, Quota: ch.Quota, Receipt: answers[0].Receipt}})
		assert.NoError(s, err)
	}
	var wg sync.WaitGroup
	for range 12 {
		wg.Go(func() {
			for range 10 {
				work(ch)
			}
		})
	}
	wg.Wait()
	assert.GreaterOrEqual(s, admitted.Load(), ch.Limit)
	s.used(0, ch)
}
