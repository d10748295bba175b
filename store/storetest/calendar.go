package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var calendarContract = []namedTest{
	{"Calendar/EmptiesWhenThePeriodEnds", calendarEmpties},
	{"Calendar/KeepsItsEnd", calendarKeepsItsEnd},
	{"Calendar/Corrections", calendarCorrections},
	{"Calendar/AddWithAge", calendarAddWithAge},
	{"Calendar/AddGoesByTheOpenCount", onFakeClock(addGoesByTheOpenCount)},
	{"Calendar/MonthEnds", onFakeClock(calendarMonthEnds)},
	{"Calendar/Lifetime", onFakeClock(lifetime)},
	{"Calendar/ExpectedEpoch", expectedEpoch},
	{"Anchor/FirstOneMovesTheEnd", firstAnchorMovesTheEnd},
	{"Anchor/NewOneStartsACycle", onFakeClock(newAnchorStartsACycle)},
	{"Anchor/SameEndIsTheSameCycle", onFakeClock(sameEndIsTheSameCycle)},
}

// calendar returns a charge of one unit on a new count whose period ends after left.
func (s *session) calendar(kind store.Kind, limit int64, left time.Duration) store.Charge {
	ch := s.newCharge(kind, limit, 0)
	ch.Anchor = time.Now().Add(left).UTC()
	return ch
}

// anchored gives the charge the caller's own anchor, some time from now.
func anchored(ch store.Charge, fromNow time.Duration) store.Charge {
	ch.Anchor = time.Now().Add(fromNow).UTC()
	ch.Anchored = true
	return ch
}

func calendarEmpties(s *session) {
	ch := s.calendar(store.Daily, 2, 3*tick)
	empty := s.peek(ch)
	s.about(3*tick, empty.ResetAfter)
	assert.Equal(s, ch.Anchor.UnixMilli(), empty.End)
	assert.Zero(s, empty.Epoch)
	old := s.admit(ch)
	assert.NotZero(s, old.Epoch)
	s.sleep(tick)
	s.admit(ch)

	refused := s.refuse(ch)
	assert.EqualValues(s, 2, refused.Used)
	assert.EqualValues(s, 2, refused.Total)
	assert.Equal(s, old.Epoch, refused.Epoch)
	s.about(2*tick, refused.Wait)
	s.about(2*tick, refused.ResetAfter)

	s.sleep(refused.Wait)
	next := s.admit(ch)
	s.about(day, next.ResetAfter)
	assert.NotEqual(s, old.Epoch, next.Epoch)
	assert.False(s, s.refund(ch, 1, old.Receipt).Gone)
	s.used(1, ch)
}

func calendarKeepsItsEnd(s *session) {
	ch := s.calendar(store.Weekly, 1, time.Hour)
	first := s.admit(ch)
	ch.Anchor = ch.Anchor.Add(5 * time.Hour)
	s.about(time.Hour, s.refuse(ch).Wait)
	s.refund(ch, 1, first.Receipt)
	s.about(time.Hour, s.admit(ch).ResetAfter)
	s.about(time.Hour, s.clear(ch).ResetAfter)
	s.about(time.Hour, s.set(ch, 1).ResetAfter)

	s.reset(ch.Key)
	assert.Zero(s, s.peek(ch).Epoch)
	s.about(6*time.Hour, s.admit(ch).ResetAfter)
}

func calendarCorrections(s *session) {
	ch := s.calendar(store.Monthly, store.MaxUnits, time.Hour)
	extra := s.add(ch, store.MaxUnits, 0).Receipt
	s.add(ch, 7, 0)
	over := s.refuse(costing(ch, 0))
	assert.EqualValues(s, store.MaxUnits+7, over.Used)
	s.about(time.Hour, over.Wait)
	s.refund(ch, store.MaxUnits, extra)
	s.used(7, ch)
}

func calendarAddWithAge(s *session) {
	ch := s.calendar(store.Daily, 1, 23*time.Hour)
	assert.Zero(s, s.add(ch, 1, 61*time.Minute).Receipt)
	assert.NotZero(s, s.add(ch, 1, 59*time.Minute).Receipt)
	assert.Zero(s, s.add(ch, 1, 61*time.Minute).Receipt)
	s.used(1, ch)
	s.about(23*time.Hour, s.refuse(ch).Wait)
}

func addGoesByTheOpenCount(s *session) {
	ch := s.calendar(store.Daily, 10, time.Hour)
	s.admit(anchored(ch, -12*time.Hour))
	s.sleep(2 * time.Hour) // A day has ended since, but not the count's.
	assert.EqualValues(s, 2, s.add(ch, 1, 90*time.Minute).Used)
	assert.Zero(s, s.add(ch, 1, 3*time.Hour).Receipt)
}

func calendarMonthEnds(s *session) {
	// The fake clock starts with the year 2000, which has a 29 February.
	zone := time.FixedZone("", -3*60*60)
	ch := s.newCharge(store.Monthly, 1, 0)
	ch.Anchor = time.Date(1999, time.October, 31, 0, 0, 0, 0, zone)
	for month, last := range []int{31, 29, 31, 30} {
		s.admit(ch)
		s.sleep(time.Until(time.Date(2000, time.Month(1+month), last, 0, 0, 0, 0, zone)) - time.Millisecond)
		assert.Equal(s, time.Millisecond, s.refuse(ch).Wait)
		s.sleep(time.Millisecond)
	}
}

func lifetime(s *session) {
	ch := s.newCharge(store.Lifetime, 3, 0)
	first := s.admit(costing(ch, 2))
	s.sleep(2 * store.MaxWindow)
	s.add(ch, 1, store.MaxWindow)
	assert.Equal(s, store.Answer{Used: 3, Total: 3, Epoch: first.Epoch, Exceeded: true, Wait: store.Never}, s.refuse(ch))
	s.refund(ch, 1, first.Receipt)
	s.admit(ch)

	ch.Limit = 4
	assert.EqualValues(s, 4, s.admit(ch).Used)
}

func expectedEpoch(s *session) {
	ch := s.calendar(store.Monthly, 5, time.Hour)
	other := s.sliding(1, time.Hour)
	ch.Epoch = s.admit(ch).Epoch
	assert.False(s, s.admit(ch).Gone)

	s.reset(ch.Key)
	other.CountDenied = true
	for used := range int64(2) {
		answers := s.take(store.Decide, other, ch)
		assert.Equal(s, store.Answer{}, answers[0])
		assert.True(s, answers[1].Gone)
		assert.Zero(s, answers[1].Receipt)
		s.used(0, other)
		s.used(used, ch)
		s.add(ch, 1, 0)
	}
}

func firstAnchorMovesTheEnd(s *session) {
	for _, move := range []func(store.Charge) store.Answer{
		s.admit,
		func(ch store.Charge) store.Answer { return s.refuse(withCapacity(ch, 1)) },
		func(ch store.Charge) store.Answer { return s.add(ch, 1, 0) },
	} {
		plain := s.calendar(store.Daily, 5, time.Hour)
		own := anchored(plain, -19*time.Hour)
		first := s.admit(plain)
		s.about(5*time.Hour, s.peek(own).ResetAfter)
		s.about(time.Hour, s.peek(plain).ResetAfter)

		assert.Equal(s, first.Epoch, move(own).Epoch)
		for _, later := range []store.Charge{plain, anchored(plain, -2*time.Hour), anchored(plain, 2*time.Hour)} {
			s.about(5*time.Hour, s.admit(later).ResetAfter)
		}
		used := s.peek(plain).Used
		assert.GreaterOrEqual(s, used, int64(4))
		assert.Equal(s, used-1, s.refund(plain, 1, first.Receipt).Used)
	}
}

// Periods that start on 30 and on 31 January both end on the last day of February.
func sameEndIsTheSameCycle(s *session) {
	s.sleep(time.Until(time.Date(time.Now().Year()+1, time.January, 30, 0, 0, 0, 0, time.UTC)))
	old := anchored(s.newCharge(store.Monthly, 5, 0), 0)
	first := s.admit(old)
	s.sleep(day)

	second := s.admit(anchored(old, 0))
	assert.EqualValues(s, 2, second.Used)
	assert.Equal(s, first.Epoch, second.Epoch)
	assert.Equal(s, first.End, second.End)
}

func newAnchorStartsACycle(s *session) {
	old := anchored(s.newCharge(store.Weekly, 2, 0), -day)
	first := s.admit(inProgress(costing(old, 2)))
	renewed := inProgress(anchored(old, time.Second))
	s.refuse(renewed)

	s.sleep(time.Second)
	assert.Zero(s, s.peek(renewed).Used)
	s.used(2, old)
	fresh := s.admit(renewed)
	assert.EqualValues(s, 1, fresh.Used)
	assert.EqualValues(s, 1, fresh.InProgress)
	assert.NotEqual(s, first.Epoch, fresh.Epoch)
	s.about(7*day, fresh.ResetAfter)

	s.sleep(time.Second)
	s.about(7*day-time.Second, s.admit(old).ResetAfter)
	s.refuse(renewed)
	assert.False(s, s.refund(old, 1, first.Receipt).Gone)
	assert.EqualValues(s, 2, s.restore(old, 2, first).Used)
}
