package storetest

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

// contract is the rules of sliding counts, and those that all kinds share.
var contract = []namedTest{
	{"Sliding/WindowSlides", windowSlides},
	{"Sliding/Costs", onFakeClock(costs)},
	{"Sliding/ChangedLimitKeepsUse", onFakeClock(changedLimitKeepsUse)},
	{"Sliding/CountDenied", onFakeClock(countDenied)},
	{"Sliding/RefundChangesItsOwnEntry", onFakeClock(refundChangesItsOwnEntry)},
	{"Sliding/LateRefundDoesNothing", onFakeClock(lateRefundDoesNothing)},
	{"Sliding/AddPastLimit", onFakeClock(addPastLimit)},
	{"Sliding/AddWithAge", addWithAge},
	{"Sliding/Total", onFakeClock(slidingTotal)},
	{"LargestValues", largestValues},
	{"AllOrNothing", allOrNothing},
	{"KeysAreApart", keysAreApart},
	{"PeekAndRefuseChargeNothing", peekAndRefuseChargeNothing},
	{"NeverFits", neverFits},
	{"DryRun", dryRun},
	{"Soft", soft},
	{"EmptyingVoidsReceipts", emptyingVoidsReceipts},
	{"Set", setHoldsExactly},
	{"ResetAndList", resetAndList},
	{"ManyChanges", manyChanges},
	{"ChangesAreMadeInOrder", changesAreMadeInOrder},
	{"Concurrent", concurrent},
}

func windowSlides(s *session) {
	ch := s.sliding(2, 2*tick)
	first := s.admit(ch)
	assert.EqualValues(s, 1, first.Used)
	assert.Zero(s, first.Wait)
	s.about(2*tick, first.ResetAfter)

	s.sleep(tick)
	s.admit(ch)
	refused := s.refuse(ch)
	assert.EqualValues(s, 2, refused.Used)
	s.about(tick, refused.Wait)
	s.about(tick, refused.ResetAfter)

	s.sleep(refused.Wait)
	s.admit(ch)
	s.about(tick, s.refuse(ch).Wait)
}

func costs(s *session) {
	ch := s.sliding(10, time.Hour)
	s.admit(costing(ch, 3))
	s.sleep(tick)
	s.admit(costing(ch, 6))

	s.about(time.Hour-tick, s.refuse(costing(ch, 4)).Wait)
	big := s.refuse(costing(ch, 5))
	s.about(time.Hour, big.Wait)
	s.about(time.Hour-tick, big.ResetAfter)

	s.admit(ch)
	free := s.admit(costing(ch, 0))
	assert.Zero(s, free.Receipt)
	assert.EqualValues(s, 10, free.Used)
}

func changedLimitKeepsUse(s *session) {
	ch := s.sliding(5, time.Hour)
	s.admit(costing(ch, 2))
	s.sleep(tick)
	s.admit(costing(ch, 2))

	ch.Limit = 2
	lowered := s.refuse(ch)
	assert.EqualValues(s, 4, lowered.Used)
	s.about(time.Hour, lowered.Wait)
	s.about(time.Hour, lowered.ResetAfter)

	ch.Limit = 5000
	assert.EqualValues(s, 5, s.admit(ch).Used)
}

func countDenied(s *session) {
	ch := s.sliding(2, time.Hour)
	ch.CountDenied = true
	s.admit(costing(ch, 2))
	s.sleep(tick)

	s.about(time.Hour-tick, s.refuse(ch).Wait)
	for range 3 {
		again := s.refuse(ch)
		s.about(time.Hour, again.Wait)
		assert.EqualValues(s, 2, again.Used)
	}
	assert.EqualValues(s, 2, s.refuse(costing(ch, 50)).Used)

	// An attempt that another count refused is counted too.
	bystander := inProgress(s.sliding(1, time.Minute))
	bystander.CountDenied = true
	s.take(store.Peek, bystander, ch)
	s.used(0, bystander)
	counted := s.refuseAll(bystander, ch)[0]
	assert.False(s, counted.Exceeded)
	assert.EqualValues(s, 1, counted.Used)
	assert.Zero(s, counted.InProgress)
	s.about(time.Minute, counted.Wait)
}

func refundChangesItsOwnEntry(s *session) {
	ch := s.sliding(10, time.Hour)
	early := s.admit(costing(ch, 6)).Receipt
	s.sleep(tick)
	late := s.admit(costing(ch, 4)).Receipt

	refunded := s.refund(ch, 2, early)
	assert.Zero(s, refunded.Receipt)
	assert.EqualValues(s, 8, refunded.Used)
	s.about(time.Hour-tick, s.refuse(costing(ch, 6)).Wait)
	s.about(time.Hour, s.refuse(costing(ch, 7)).Wait)

	s.about(time.Hour, s.refund(ch, 4, early).ResetAfter)
	s.refund(ch, 4, late)
	s.used(0, ch)
	assert.Zero(s, s.peek(ch).ResetAfter)
}

func lateRefundDoesNothing(s *session) {
	ch := s.sliding(10, 2*tick)
	expired := s.admit(costing(ch, 5)).Receipt
	s.sleep(tick)
	s.admit(costing(ch, 3))
	s.sleep(tick)
	s.refund(ch, 5, expired)
	s.refund(ch, 1, store.Receipt{})
	s.used(3, ch)
}

func addPastLimit(s *session) {
	ch := s.sliding(10, time.Hour)
	s.admit(costing(ch, 5))
	s.sleep(tick)
	extra := s.add(ch, 20, 0).Receipt

	over := s.refuse(costing(ch, 0))
	assert.EqualValues(s, 25, over.Used)
	s.about(time.Hour, over.Wait)
	s.refund(ch, 20, extra)
	s.used(5, ch)
}

func addWithAge(s *session) {
	ch := s.sliding(3, time.Hour)
	assert.Zero(s, s.add(ch, 1, time.Hour).Receipt)
	assert.Zero(s, s.add(ch, 1, 100*store.MaxWindow).Receipt)
	s.add(ch, 1, 40*time.Minute)
	s.add(ch, 1, 10*time.Minute)
	joined := s.add(ch, 1, 30*time.Minute).Receipt
	for cost, wait := range []time.Duration{20 * time.Minute, 50 * time.Minute, 50 * time.Minute} {
		s.about(wait, s.refuse(costing(ch, int64(1+cost))).Wait)
	}
	s.refund(ch, 1, joined)
	s.used(2, ch)
}

// grown returns by how much Total has grown between two answers.
func grown(from, to store.Answer) int64 { return (to.Total - from.Total) & (1<<48 - 1) }

func slidingTotal(s *session) {
	ch := s.sliding(store.MaxUnits, time.Hour)
	first := s.admit(costing(ch, 5))
	s.sleep(40 * time.Minute)
	second := s.admit(costing(ch, 7))
	s.sleep(40 * time.Minute)
	assert.EqualValues(s, 7, grown(first, s.peek(ch)))
	last := s.refund(ch, 3, second.Receipt)
	assert.EqualValues(s, 4, grown(first, last))

	for range 300 { // Total wraps after 282 of them.
		next := s.add(ch, store.MaxUnits, 0)
		assert.EqualValues(s, store.MaxUnits, grown(last, next))
		assert.Less(s, next.Total, int64(1<<48))
		last = next
		s.sleep(40 * time.Minute)
	}
}

func largestValues(s *session) {
	charges := make([]store.Charge, store.MaxCharges)
	for i := range charges {
		charges[i] = costing(s.sliding(store.MaxUnits, store.MaxWindow), store.MaxUnits)
		charges[i].Key.Name = strings.Repeat("n", store.MaxName-2) + strconv.Itoa(10+i)
	}
	s.admitAll(charges...)
	for _, a := range s.refuseAll(charges...) {
		assert.EqualValues(s, store.MaxUnits, a.Used)
		s.about(store.MaxWindow, a.Wait)
	}
}

func allOrNothing(s *session) {
	charges := append(s.eachKind(10), s.slots(10, time.Hour), banning(s.sliding(10, time.Hour), time.Hour))
	s.admitAll(charges...)
	for full, ch := range charges {
		charges[full] = withCapacity(ch, 1)
		for i, a := range s.refuseAll(charges...) {
			assert.Equal(s, i == full, a.Exceeded)
			assert.Equal(s, i == full, a.Wait != 0)
			assert.EqualValues(s, 1, a.Used)
			s.used(1, charges[i])
		}
		charges[full] = ch
	}
}

func keysAreApart(s *session) {
	ch := s.sliding(1, day)
	ch.Burst = 1
	keys := []store.Key{ch.Key, ch.Key, ch.Key, ch.Key, ch.Key}
	keys[0].Owner[15]++
	keys[1].Window += time.Millisecond
	keys[2].Name += "}{ \x00\xff\r\n*"
	keys[3].Kind = store.Bucket
	for _, kind := range []store.Kind{store.Daily, store.Weekly, store.Monthly, store.Lifetime, store.InFlight} {
		keys = append(keys, store.Key{Owner: s.owner, Name: ch.Key.Name, Kind: kind})
	}
	ch.Lease = time.Hour
	ch.Anchor = time.Now().Add(time.Hour)
	want := map[store.Key]bool{}
	for _, key := range keys {
		ch.Key = key
		s.admit(ch)
		want[key] = true
	}
	delete(want, keys[0])
	assert.Equal(s, want, s.list())
}

func peekAndRefuseChargeNothing(s *session) {
	charges := append(s.eachKind(1), s.slots(1, time.Hour))
	for _, mode := range []store.Mode{store.Peek, store.Refuse} {
		for _, a := range s.take(mode, charges...) {
			assert.Equal(s, store.Answer{ResetAfter: a.ResetAfter, End: a.End}, a)
		}
	}
	assert.Empty(s, s.list())

	s.admitAll(charges...)
	peeked := s.take(store.Peek, charges...)
	assert.True(s, peeked[0].Exceeded)
	s.about(time.Hour, peeked[0].Wait)
}

func neverFits(s *session) {
	for _, ch := range append(s.eachKind(10), s.slots(10, time.Hour)) {
		assert.Equal(s, store.Never, s.refuse(costing(ch, 11)).Wait)
		s.admit(ch)
		closed := s.refuse(costing(withCapacity(ch, 0), 0))
		assert.Equal(s, store.Never, closed.Wait)
		assert.EqualValues(s, 1, closed.Used)
		assert.Zero(s, closed.ResetAfter)
	}
}

func dryRun(s *session) {
	enforced := s.sliding(2, time.Hour)
	trial := s.sliding(1, time.Hour)
	trial.DryRun = true
	s.admitAll(trial, enforced)

	left := s.admitAll(trial, enforced)[0]
	assert.True(s, left.Exceeded)
	assert.Zero(s, left.Receipt)
	s.used(1, trial)
	s.used(2, enforced)

	trial.Limit = 5
	s.refuseAll(trial, enforced)
	s.used(1, trial)
}

func soft(s *session) {
	for _, ch := range s.eachKind(2) {
		ch.Soft = true
		s.admit(costing(ch, 5))
		over := s.admit(ch)
		assert.EqualValues(s, 6, over.Used)
		assert.Zero(s, over.Wait)
		assert.EqualValues(s, 7, s.admit(withCapacity(ch, 0)).Used)

		// A hard quota beside it caps the overage.
		assert.Zero(s, s.refuseAll(ch, s.sliding(0, time.Hour))[0].Wait)
		assert.EqualValues(s, 6, s.refund(ch, 1, over.Receipt).Used)
	}
}

func emptyingVoidsReceipts(s *session) {
	for _, empty := range s.emptiers() {
		for _, ch := range s.eachKind(10) {
			ch = inProgress(costing(ch, 3))
			void := s.admit(ch).Receipt
			empty(ch)
			assert.Zero(s, s.refund(ch, 1, void).Used)
			assert.EqualValues(s, 3, s.admit(ch).InProgress)

			settled := s.finish(ch, 1, void)
			assert.EqualValues(s, 3, settled.Used)
			assert.EqualValues(s, 3, settled.InProgress)
			assert.False(s, settled.Gone)
			assert.Zero(s, s.renew(ch, void).Receipt)
		}
	}
}

func setHoldsExactly(s *session) {
	for _, ch := range s.eachKind(10) {
		assert.EqualValues(s, 4, s.set(ch, 4).Used)
		void := s.admit(inProgress(ch)).Receipt
		for _, units := range []int64{25, 25, 9} {
			assert.Equal(s, units, s.set(ch, units).Used)
		}
		s.refund(ch, 1, void)
		assert.Zero(s, s.peek(inProgress(ch)).InProgress)
		s.admit(ch)
		s.refuse(ch)
	}
}

func resetAndList(s *session) {
	a := s.sliding(1, time.Hour)
	b := s.sliding(1, time.Minute)
	b.Key.Name = "GET /a:b/{id}*[\xff"
	stranger := a
	another := a
	stranger.Key.Owner = newOwner()
	another.Key.Owner = newOwner()
	for _, ch := range []store.Charge{a, b, stranger, another} {
		s.admit(ch)
	}
	assert.Equal(s, map[store.Key]bool{a.Key: true, b.Key: true}, s.list())

	s.reset(a.Key, another.Key, s.sliding(1, time.Hour).Key)
	assert.Equal(s, map[store.Key]bool{b.Key: true}, s.list())
	s.admit(a)
	s.admit(another)
	s.refuse(b)
	s.refuse(stranger)
}

func manyChanges(s *session) {
	changes := make([]store.Change, store.MaxChanges)
	for i := range changes {
		changes[i] = store.Change{Op: store.Add, Quota: s.sliding(1000, time.Hour).Quota, Units: int64(1 + i)}
	}
	for i, added := range s.adjustAll(changes...) {
		changes[i] = store.Change{Op: store.Settle, Quota: changes[i].Quota, Units: 1, Receipt: added.Receipt}
	}
	for i, settled := range s.adjustAll(changes...) {
		assert.EqualValues(s, i, settled.Used)
	}
}

func changesAreMadeInOrder(s *session) {
	for _, ch := range s.eachKind(10) {
		answers := s.adjustAll(
			store.Change{Op: store.Add, Quota: ch.Quota, Units: 3},
			store.Change{Op: store.Add, Quota: ch.Quota, Units: 4},
			store.Change{Op: store.Clear, Quota: ch.Quota},
			store.Change{Op: store.Add, Quota: ch.Quota, Units: 2},
		)
		for i, want := range []int64{3, 7, 0, 2} {
			assert.Equal(s, want, answers[i].Used)
		}
		s.refund(ch, 1, answers[0].Receipt)
		s.used(2, ch)
	}
}

func concurrent(s *session) {
	shared := s.sliding(50, time.Hour)
	own := make([]store.Charge, 16)
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for i := range own {
		own[i] = s.sliding(100, time.Hour)
		wg.Go(func() {
			for range 10 {
				answers, err := s.store.Take(s.Context(), store.Decide, []store.Charge{own[i], shared})
				if assert.NoError(s, err) && !answers[1].Exceeded {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()

	assert.EqualValues(s, 50, admitted.Load())
	var charged int64
	for _, a := range s.take(store.Peek, own...) {
		charged += a.Used
	}
	assert.EqualValues(s, 50, charged, "refusals left a charge")
}
