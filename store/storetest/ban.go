package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var banContract = []namedTest{
	{"Ban/OutlastsItsCount", banOutlastsItsCount},
	{"Ban/StartsOnlyOnARealRefusal", banStartsOnlyOnARealRefusal},
	{"Ban/NeedsAnAdmissionToStartAgain", onFakeClock(banNeedsAnAdmission)},
	{"Ban/Confirmed", banAfterConfirmedUnits},
	{"Ban/ProgressIsNotConfirmed", progressIsNotConfirmed},
	{"Ban/ConfirmedUnitsExpire", onFakeClock(confirmedUnitsExpire)},
	{"Ban/OutlastsAPeriod", onFakeClock(banOutlastsAPeriod)},
	{"Ban/RunsOnAfterAClear", banRunsOnAfterAClear},
	{"Ban/OutlivesAnEdit", banOutlivesAnEdit},
	{"Ban/LeavesSiblingsAlone", banLeavesSiblingsAlone},
	{"Ban/Lock", lockStartsABan},
}

func banning(ch store.Charge, length time.Duration) store.Charge {
	ch.Ban = &store.Ban{Steps: []time.Duration{length}}
	return ch
}

// confirm confirms the charge's units, and returns what is left of the ban.
func (s *session) confirm(ch store.Charge, receipt store.Receipt) time.Duration {
	s.Helper()
	change := store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Confirmed: ch.Cost, Cost: ch.Cost}
	if ch.InProgress {
		change.Finished = ch.Cost
	}
	return s.adjust(change).Ban
}

func (s *session) lock(ch store.Charge, length, age time.Duration) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Lock, Quota: ch.Quota, Lease: length, Age: age})
}

func banOutlastsItsCount(s *session) {
	plain := s.sliding(1, 2*tick)
	ch := banning(plain, time.Hour)
	assert.Zero(s, s.admit(ch).Ban)
	started := s.refuse(ch)
	s.about(time.Hour, started.Ban)
	s.about(time.Hour, started.Wait)

	s.sleep(2 * tick)
	retried := s.refuse(costing(ch, 0))
	assert.Zero(s, retried.Used)
	s.about(time.Hour-2*tick, retried.Ban)
	assert.Equal(s, store.Never, s.refuse(costing(ch, 2)).Wait)
	assert.Equal(s, store.Answer{}, s.peek(plain))
	assert.Equal(s, map[store.Key]bool{ch.Key: true}, s.list())

	s.reset(ch.Key)
	s.admit(ch)
}

func banStartsOnlyOnARealRefusal(s *session) {
	ch := banning(s.sliding(1, time.Hour), time.Minute)
	s.refuseAll(ch, s.sliding(0, time.Hour))
	s.admit(ch)
	dry := ch
	waiting := ch
	dry.DryRun = true
	waiting.StartsNoBan = true
	s.peek(ch)
	s.admit(dry)
	s.refuse(waiting)
	s.refuse(withCapacity(ch, 0))
	s.refuse(costing(ch, 2))
	assert.Zero(s, s.peek(ch).Ban)

	started := s.take(store.Refuse, ch)[0]
	s.about(time.Minute, started.Ban)
	s.about(time.Hour, started.Wait)
	s.about(time.Minute, s.refuse(waiting).Ban)
}

func banNeedsAnAdmission(s *session) {
	ch := banning(s.sliding(1, time.Hour), tick)
	receipt := s.admit(ch).Receipt
	s.refuse(ch)
	s.sleep(tick)
	assert.Zero(s, s.refuse(ch).Ban)

	s.refund(ch, 1, receipt)
	s.admit(ch)
	assert.Equal(s, tick, s.refuse(ch).Ban)

	s.sleep(time.Hour)
	s.add(ch, 1, 0)
	assert.Equal(s, tick, s.refuse(ch).Ban, "the ban has ended and the count has emptied")
}

// confirmable returns charges on counts of two that can have a ban.
func (s *session) confirmable() []store.Charge {
	return []store.Charge{
		banning(s.sliding(2, time.Minute), time.Hour),
		banning(s.calendar(store.Daily, 2, time.Minute), time.Hour),
		banning(s.bucket(2, 1, time.Minute), time.Hour),
	}
}

func banAfterConfirmedUnits(s *session) {
	for _, empty := range s.emptiers() {
		for _, ch := range s.confirmable() {
			s.confirm(ch, s.admit(ch).Receipt)
			void := s.admit(ch).Receipt
			empty(ch)
			first := s.admit(ch).Receipt
			second := s.admit(ch).Receipt
			assert.Zero(s, s.confirm(ch, void))
			assert.Zero(s, s.confirm(ch, first), "the second request is still in progress")
			s.about(time.Hour, s.confirm(ch, second))
			s.about(time.Hour, s.refuse(ch).Wait)
		}
	}

	ch := s.confirmable()[0]
	first := s.admit(ch).Receipt
	second := s.admit(ch).Receipt
	s.confirm(ch, first)
	s.refund(ch, 1, first)
	assert.Zero(s, s.confirm(ch, second), "the first request was refunded after all")

	ch = s.confirmable()[0]
	past := s.add(ch, 3, 0).Receipt
	assert.Zero(s, s.adjust(store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: past, Confirmed: 3}).Ban, "no Cost, no ban")
}

func progressIsNotConfirmed(s *session) {
	for _, final := range s.confirmable() {
		ch := inProgress(final)
		running := s.admit(ch).Receipt
		forgiven := s.admit(ch).Receipt
		s.confirm(ch, forgiven)
		s.refund(ch, 1, forgiven)

		assert.Zero(s, s.confirm(ch, s.admit(ch).Receipt), "one failure was refunded, and one request is still running")
		s.about(time.Hour, s.confirm(ch, running))
	}
}

func confirmedUnitsExpire(s *session) {
	for _, ch := range s.confirmable() {
		s.confirm(ch, s.admit(ch).Receipt)
		s.sleep(time.Minute)
		ch.Anchor = time.Now().Add(time.Minute)
		first := s.admit(ch).Receipt
		second := s.admit(ch).Receipt
		assert.Zero(s, s.confirm(ch, first))
		s.about(time.Hour, s.confirm(ch, second))
		s.sleep(day - time.Minute)
	}
}

func banOutlastsAPeriod(s *session) {
	ch := banning(s.calendar(store.Daily, 1, time.Minute), time.Hour)
	s.admit(ch)
	s.refuse(ch)
	s.sleep(time.Minute)
	refused := s.refuse(ch)
	assert.Zero(s, refused.Used)
	s.about(59*time.Minute, refused.Wait)
	s.reset(ch.Key)
	s.admit(ch)
}

func banRunsOnAfterAClear(s *session) {
	for _, ch := range s.confirmable() {
		s.admit(costing(ch, 2))
		s.refuse(ch)
		cleared := s.clear(ch)
		assert.Zero(s, cleared.Used)
		s.about(time.Hour, cleared.Ban)
		s.about(time.Hour, s.refuse(ch).Wait)
	}
}

func banOutlivesAnEdit(s *session) {
	ch := banning(s.sliding(1, 15*time.Minute), time.Hour)
	s.admit(ch)
	s.refuse(ch)

	longer := banning(ch, time.Minute)
	daily := ch
	longer.Key.Window = 30 * time.Minute
	daily.Key.Window = 0
	daily.Key.Kind = store.Daily
	for _, edited := range []store.Charge{longer, daily} {
		s.about(time.Hour, s.peek(edited).Ban)
		s.about(time.Hour, s.refuse(edited).Wait)
	}
	renamed := ch
	renamed.Key.Name = "another"
	s.admit(renamed)

	s.reset(longer.Key)
	s.admit(longer)
}

func banLeavesSiblingsAlone(s *session) {
	short := banning(s.sliding(1, time.Minute), time.Hour)
	long := banning(withCapacity(short, 2), day)
	long.Key.Window = time.Hour
	short.Ban.Siblings = []store.Key{{Window: time.Hour}}
	long.Ban.Siblings = []store.Key{{Window: time.Minute}}

	s.admitAll(short, long)
	assert.Zero(s, s.refuseAll(short, long)[1].Ban)
	s.admit(long)
	s.about(day, s.refuse(long).Ban)
	s.about(time.Hour, s.refuse(short).Ban)

	s.reset(short.Key)
	s.admit(short)
	s.about(day, s.refuse(long).Ban)
}

func lockStartsABan(s *session) {
	ch := banning(s.sliding(5, time.Minute), time.Minute)
	assert.Zero(s, s.lock(ch, time.Hour, time.Hour).Ban)
	s.admit(ch)
	locked := s.lock(ch, time.Hour, 10*time.Minute)
	s.about(50*time.Minute, locked.Ban)
	assert.EqualValues(s, 1, locked.Used)
	s.about(50*time.Minute, s.lock(ch, day, 0).Ban)
	s.about(50*time.Minute, s.refuse(ch).Wait)
}
