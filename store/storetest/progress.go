package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var progressContract = []namedTest{
	{"Progress/Crowds", progressCrowds},
	{"Progress/Lapses", onFakeClock(progressLapses)},
	{"Progress/EndsWithItsCharge", onFakeClock(progressEndsWithItsCharge)},
}

func inProgress(ch store.Charge) store.Charge {
	ch.Metered = true
	ch.InProgress = true
	return ch
}

// finish ends the progress of a charge, and takes some of its units off.
func (s *session) finish(ch store.Charge, units int64, receipt store.Receipt) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Settle, Quota: ch.Quota, Units: units, Finished: ch.Cost, Receipt: receipt})
}

func progressCrowds(s *session) {
	for _, final := range s.eachKind(10) {
		assert.Zero(s, s.admit(costing(final, 2)).Receipt.Until)
		ch := inProgress(costing(final, 4))
		first := s.admit(ch).Receipt
		assert.NotZero(s, first.Until)
		second := s.add(ch, 4, 0)
		assert.EqualValues(s, 8, second.InProgress)

		crowded := s.refuse(banning(costing(ch, 8), time.Hour))
		assert.True(s, crowded.Crowded)
		assert.Equal(s, store.Soon, crowded.Wait)
		assert.Zero(s, crowded.Ban)
		for _, hopeless := range []store.Answer{s.refuse(costing(ch, 9)), s.refuse(costing(ch, 11)), s.refuse(final)} {
			assert.False(s, hopeless.Crowded)
			assert.NotEqual(s, store.Soon, hopeless.Wait)
		}

		settled := s.finish(ch, 1, first)
		assert.EqualValues(s, 9, settled.Used)
		assert.EqualValues(s, 4, settled.InProgress)
		assert.Zero(s, s.finish(ch, 0, second.Receipt).InProgress)
		assert.False(s, s.refuse(ch).Crowded)
	}
}

func progressLapses(s *session) {
	const almost = store.ProgressLease - time.Second
	for _, ch := range s.eachKind(10) {
		s.sleep(300 * time.Millisecond)
		ch = inProgress(costing(ch, 5))
		renewed := s.admit(ch).Receipt
		abandoned := s.admit(ch).Receipt
		s.sleep(almost)
		renewal := s.renew(ch, renewed)
		assert.EqualValues(s, 10, renewal.InProgress)
		s.sleep(time.Second)
		assert.EqualValues(s, 5, s.peek(ch).InProgress)

		late := s.finish(ch, 2, abandoned)
		assert.EqualValues(s, 8, late.Used, "a charge that has lapsed can still be settled")
		assert.EqualValues(s, 5, late.InProgress)
		assert.Zero(s, s.finish(ch, 0, renewal.Receipt).InProgress)
	}
}

func progressEndsWithItsCharge(s *session) {
	ch := inProgress(s.sliding(2, 600*time.Millisecond))
	first := s.admit(ch).Receipt
	s.sleep(300 * time.Millisecond)
	ch.InProgress = false
	s.admit(ch)
	crowded := s.refuse(ch)
	assert.True(s, crowded.Crowded)
	s.about(300*time.Millisecond, crowded.Wait)

	first = s.renew(ch, first).Receipt
	s.sleep(300 * time.Millisecond)
	assert.Zero(s, s.peek(ch).InProgress)
	assert.Zero(s, s.renew(ch, first).Receipt)

	period := inProgress(s.calendar(store.Daily, 2, 5*time.Second))
	s.admit(period)
	s.sleep(5 * time.Second)
	period.InProgress = false
	assert.Zero(s, s.admit(period).InProgress)

	bucket := inProgress(s.bucket(5, 1, time.Second))
	s.admit(costing(bucket, 5))
	s.sleep(3 * time.Second)
	assert.EqualValues(s, 2, s.peek(bucket).InProgress)
}
