package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var bucketContract = []namedTest{
	{"Bucket/Refills", bucketRefills},
	{"Bucket/KeepsFractions", onFakeClock(bucketKeepsFractions)},
	{"Bucket/LargestValues", onFakeClock(bucketLargestValues)},
	{"Bucket/ChangedTerms", onFakeClock(bucketChangedTerms)},
	{"Bucket/PromptRefundsAreWhole", onFakeClock(promptRefundsAreWhole)},
	{"Bucket/RefundsAddNoTokens", onFakeClock(refundsAddNoTokens)},
	{"Bucket/AddWithAge", onFakeClock(bucketAddWithAge)},
}

// bucket returns a charge of one token on a full bucket.
func (s *session) bucket(burst, limit int64, window time.Duration) store.Charge {
	ch := s.newCharge(store.Bucket, limit, window)
	ch.Burst = burst
	return ch
}

func bucketRefills(s *session) {
	ch := s.bucket(3, 1, 2*tick)
	first := s.admit(costing(ch, 3))
	s.about(2*tick, first.ResetAfter)
	s.about(4*tick, s.refuse(costing(ch, 2)).Wait)

	s.sleep(s.refuse(ch).Wait)
	second := s.admit(ch)
	assert.EqualValues(s, 3, second.Used)
	assert.EqualValues(s, 1, grown(first, second))
}

func bucketKeepsFractions(s *session) {
	ch := s.bucket(2, 3, time.Second)
	s.admit(costing(ch, 2))
	for _, millis := range []int{334, 333, 333, 334} {
		wait := time.Duration(millis) * time.Millisecond
		s.about(wait, s.refuse(ch).Wait)
		s.sleep(wait - time.Millisecond)
		assert.EqualValues(s, 2, s.refuse(ch).Used)
		s.sleep(time.Millisecond)
		s.admit(ch)
	}
	s.sleep(time.Hour)
	s.admit(costing(ch, 2))
	s.about(334*time.Millisecond, s.refuse(ch).Wait)
}

func bucketLargestValues(s *session) {
	ch := costing(s.bucket(store.MaxUnits, store.MaxUnits-1, store.MaxWindow), store.MaxUnits)
	s.admit(ch)
	s.about(store.MaxWindow+time.Millisecond, s.refuse(ch).Wait)
	s.sleep(store.MaxWindow / 3)
	assert.EqualValues(s, 666_666_666_667, s.admit(costing(ch, 0)).Used)
	s.sleep(2 * store.MaxWindow / 3)
	s.used(1, ch)

	fast := costing(s.bucket(store.MaxUnits, store.MaxUnits, time.Millisecond), store.MaxUnits)
	s.admit(fast)
	s.about(time.Millisecond, s.refuse(fast).Wait)
	s.sleep(store.MaxWindow)
	s.admit(fast)

	slow := costing(s.bucket(store.MaxUnits, 1, store.MaxWindow), store.MaxUnits)
	s.admit(slow)
	s.about(store.MaxWindow, s.refuse(costing(slow, 1)).Wait)
	s.about(store.MaxWait, s.refuse(slow).Wait)
}

func bucketChangedTerms(s *session) {
	ch := s.bucket(10, 1, time.Second)
	s.admit(costing(ch, 10))
	s.sleep(2 * time.Second)

	// A new rate holds from the first charge that names it.
	ch.Limit = 4
	ch.Burst = 6
	lowered := s.refuse(ch)
	assert.EqualValues(s, 8, lowered.Used)
	s.about(750*time.Millisecond, lowered.Wait)
	s.about(750*time.Millisecond, lowered.ResetAfter)
	s.sleep(lowered.Wait)
	assert.EqualValues(s, 6, s.admit(ch).Used)
}

func promptRefundsAreWhole(s *session) {
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2}} {
		ch := costing(s.bucket(12, 1, time.Second), 4)
		charged := []store.Answer{s.admit(ch), s.admit(ch), s.admit(ch)}
		for done, i := range order {
			assert.EqualValues(s, 8-4*done, s.refund(ch, 4, charged[i].Receipt).Used)
		}
	}

	// The refill has gone to an older charge, so the later one comes back whole.
	ch := s.bucket(12, 1, time.Second)
	s.admit(costing(ch, 8))
	later := s.admit(costing(ch, 4))
	s.sleep(5 * time.Second)
	refunded := s.refund(ch, 4, later.Receipt)
	assert.EqualValues(s, 3, refunded.Used)
	assert.EqualValues(s, 4, grown(refunded, later))
}

func refundsAddNoTokens(s *session) {
	ch := s.bucket(10, 1, time.Second)
	first := s.admit(costing(ch, 5)).Receipt
	second := s.admit(costing(ch, 5)).Receipt
	s.refund(ch, 5, first)
	s.sleep(4 * time.Second)
	third := s.admit(costing(ch, 9)).Receipt
	assert.EqualValues(s, 9, s.refund(ch, 5, second).Used, "four of its five tokens were refilled, and spent")

	s.sleep(9 * time.Second)
	s.admit(costing(ch, 10))
	assert.EqualValues(s, 10, s.refund(ch, 9, third).Used)
}

func bucketAddWithAge(s *session) {
	ch := s.bucket(10, 1, time.Second)
	assert.Zero(s, s.add(ch, 3, 3*time.Second).Receipt)
	assert.EqualValues(s, 20, s.add(ch, 20, 0).Used)
	aged := s.add(ch, 5, 3500*time.Millisecond)
	assert.EqualValues(s, 22, aged.Used)
	s.about(12500*time.Millisecond, s.refuse(ch).Wait)
	assert.EqualValues(s, 20, s.refund(ch, 5, aged.Receipt).Used)
}
