package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var restoreContract = []namedTest{
	{"Restore/HighestOnTopOfNewCharges", restoreHighest},
	{"Restore/KeepsTheOldEnd", restoreKeepsTheOldEnd},
	{"Restore/NotOverAMark", restoreNotOverAMark},
	{"Restore/NotIntoAnotherPeriod", onFakeClock(restoreNotIntoAnotherPeriod)},
	{"Restore/LostReceiptsAreGone", lostReceiptsAreGone},
}

// lose returns the charge on a key that nobody has used. To a store, that is the same as a lost count.
func (s *session) lose(ch store.Charge) store.Charge {
	s.sleep(5 * time.Millisecond) // An epoch may be the time at which it opened.
	ch.Key.Name += " lost"
	return ch
}

// restore puts back units of the count that gave an earlier answer.
func (s *session) restore(ch store.Charge, units int64, seen store.Answer) store.Answer {
	s.Helper()
	change := store.Change{Op: store.Restore, Quota: ch.Quota, Units: units, Epoch: seen.Epoch}
	if seen.End != 0 {
		change.End = time.UnixMilli(seen.End)
	}
	return s.adjust(change)
}

func (s *session) calendars(limit int64) []store.Charge {
	return []store.Charge{s.calendar(store.Monthly, limit, time.Hour), s.newCharge(store.Lifetime, limit, 0)}
}

func restoreHighest(s *session) {
	for _, ch := range s.calendars(100) {
		seen := s.admit(costing(ch, 40))
		kept := s.restore(ch, 50, seen)
		assert.EqualValues(s, 40, kept.Used)
		assert.False(s, kept.Gone)

		ch = s.lose(ch)
		since := s.admit(costing(ch, 3))
		assert.EqualValues(s, 3, s.refund(ch, 2, seen.Receipt).Used, "nothing has been restored yet")
		for _, step := range []struct{ units, want int64 }{{30, 33}, {30, 33}, {40, 43}, {35, 43}} {
			restored := s.restore(ch, step.units, seen)
			assert.Equal(s, step.want, restored.Used)
			assert.True(s, restored.Gone)
		}
		assert.EqualValues(s, 40, s.refund(ch, 3, since.Receipt).Used)
		assert.EqualValues(s, 38, s.refund(ch, 2, seen.Receipt).Used)
	}
}

func restoreKeepsTheOldEnd(s *session) {
	ch := s.calendar(store.Daily, 5, time.Hour)
	seen := s.admit(ch)
	ch = s.lose(ch)
	ch.Anchor = ch.Anchor.Add(time.Hour)
	restored := s.restore(ch, 1, seen)
	assert.Equal(s, seen.End, restored.End)
	assert.NotZero(s, restored.Epoch)
	assert.EqualValues(s, 2, s.admit(ch).Used)
}

func restoreNotOverAMark(s *session) {
	for _, empty := range s.emptiers() {
		for _, ch := range s.calendars(100) {
			seen := s.admit(costing(ch, 40))
			for _, emptied := range []store.Charge{ch, s.lose(ch)} {
				empty(emptied)
				assert.Zero(s, s.restore(emptied, 40, seen).Used)
				s.admit(emptied)
				assert.EqualValues(s, 1, s.restore(emptied, 40, seen).Used)
				assert.False(s, s.refund(emptied, 1, seen.Receipt).Gone)
			}
		}
	}
}

func restoreNotIntoAnotherPeriod(s *session) {
	ch := s.calendar(store.Daily, 5, 10*time.Minute)
	seen := s.admit(ch)
	ch = s.lose(ch)
	shorter := anchored(ch, 2*time.Minute-day)
	s.sleep(5 * time.Minute)
	assert.Zero(s, s.restore(anchored(ch, -time.Minute), 1, seen).Used, "a new cycle has started")
	assert.Zero(s, s.restore(shorter, 1, seen).Used, "the anchor's period has ended")

	s.sleep(5 * time.Minute)
	assert.Zero(s, s.restore(ch, 1, seen).Used)
	assert.False(s, s.refund(ch, 1, seen.Receipt).Gone)
}

func lostReceiptsAreGone(s *session) {
	for _, ch := range s.calendars(100) {
		ch = inProgress(ch)
		seen := s.admit(ch)
		receipt := seen.Receipt
		assert.False(s, s.refund(ch, 0, receipt).Gone)

		ch = s.lose(ch)
		for used := range int64(2) {
			assert.True(s, s.renew(ch, receipt).Gone)
			settled := s.finish(ch, 1, receipt)
			assert.True(s, settled.Gone)
			assert.Equal(s, used, settled.Used)
			s.admit(ch)
		}
		s.restore(ch, 5, seen)
		assert.EqualValues(s, 7, s.finish(ch, 1, receipt).Used, "a charge in progress is not among what is restored")
	}
}
