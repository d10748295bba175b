package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var alertContract = []namedTest{
	{"Alerts/FireOnce", alertsFireOnce},
	{"Alerts/MostAndLargest", mostAndLargestAlerts},
	{"Alerts/GoByFinalUse", onFakeClock(alertsGoByFinalUse)},
	{"Alerts/OnlyANewPeriodArmsThem", onFakeClock(onlyANewPeriodArmsAlerts)},
	{"Alerts/LateAddThatStartsACycleArmsThem", onFakeClock(lateAddThatStartsACycleArmsAlerts)},
	{"Alerts/RestoredUseHasFired", restoredUseHasFired},
	{"Alerts/RestoredUseHasFiredWhoeverRestoredIt", restoredUseHasFiredWhoeverRestoredIt},
}

func alerting(ch store.Charge, percentages ...int) store.Charge {
	ch.Alerts = percentages
	return ch
}

func (s *session) fired(want uint32, a store.Answer) {
	s.Helper()
	assert.Equal(s, want, a.Alerts)
}

func alertsFireOnce(s *session) {
	for _, ch := range s.calendars(9) {
		ch = alerting(ch, 50, 80, 100, 200) // at 5, 8, 9 and 18
		s.fired(0, s.admit(costing(ch, 4)))
		s.fired(0b1, s.admit(ch))
		both := s.admit(costing(ch, 4))
		s.fired(0b110, both)
		s.fired(0, s.refuse(ch))
		s.refund(ch, 4, both.Receipt)
		s.fired(0, s.admit(costing(ch, 4)))
		s.fired(0b1000, s.add(ch, 9, 0))

		ch.Limit = 30 // at 15, 24, 30 and 60
		s.fired(0, s.peek(ch))
		s.fired(0b1, s.admit(ch))
		ch.Limit = 5
		s.fired(0, s.add(ch, 1, 0))
		ch.Limit = 30
		s.fired(0b10, s.admit(costing(ch, 4)))

		// An alert is known by its percentage, not by its place in the list.
		s.fired(0b1, s.admit(alerting(ch, 10, 50, 80)))
	}
}

func mostAndLargestAlerts(s *session) {
	ch := s.calendar(store.Monthly, store.MaxUnits, time.Hour)
	for i := range store.MaxAlerts - 1 {
		ch.Alerts = append(ch.Alerts, 1+i)
	}
	ch.Alerts = append(ch.Alerts, 1000)
	s.fired(1<<31-1, s.admit(costing(ch, store.MaxUnits)))
	for range 8 {
		s.fired(0, s.add(ch, store.MaxUnits, 0))
	}
	s.fired(0, s.add(ch, store.MaxUnits-1, 0))
	s.fired(1<<31, s.add(ch, 1, 0))
}

func alertsGoByFinalUse(s *session) {
	ch := inProgress(alerting(s.calendar(store.Monthly, 10, time.Hour), 50, 100))
	estimate := s.admit(costing(ch, 10))
	s.fired(0, estimate)
	s.fired(0b1, s.finish(costing(ch, 10), 4, estimate.Receipt))

	s.fired(0, s.admit(costing(ch, 4)))
	s.sleep(store.ProgressLease)
	s.fired(0, s.peek(ch))
	s.fired(0b10, s.refuse(ch))
}

func onlyANewPeriodArmsAlerts(s *session) {
	ch := alerting(s.calendar(store.Daily, 2, time.Hour), 50, 100)
	s.fired(0b1, s.admit(ch))
	for _, empty := range s.emptiers() {
		empty(ch)
		s.fired(0, s.admit(ch))
	}
	s.fired(0b10, s.set(ch, 2))

	ch = anchored(ch, -19*time.Hour)
	s.fired(0, s.add(ch, 1, 0))
	s.sleep(4 * time.Hour)
	s.fired(0, s.add(ch, 1, 0))
	s.sleep(time.Hour)
	s.fired(0b1, s.admit(ch))

	s.sleep(time.Hour)
	s.fired(0b1, s.admit(anchored(ch, -time.Minute)))
}

func lateAddThatStartsACycleArmsAlerts(s *session) {
	ch := alerting(s.calendar(store.Daily, 4, time.Hour), 50)
	s.fired(0b1, s.add(anchored(ch, -time.Hour), 2, 0))
	s.sleep(time.Hour)
	s.add(anchored(alerting(ch), -time.Minute), 1, time.Second)
	s.fired(0b1, s.admit(ch))
}

func restoredUseHasFired(s *session) {
	ch := alerting(s.calendar(store.Monthly, 10, time.Hour), 50, 80, 100)
	seen := s.admit(costing(ch, 6))
	ch = s.lose(ch)
	s.admit(costing(ch, 2))
	s.fired(0b10, s.restore(ch, 6, seen))
	s.fired(0b100, s.admit(costing(ch, 2)))
}

func restoredUseHasFiredWhoeverRestoredIt(s *session) {
	ch := alerting(s.calendar(store.Monthly, 10, time.Hour), 50, 80, 100)
	seen := s.admit(costing(ch, 6))
	ch = s.lose(ch)
	s.restore(alerting(ch), 6, seen)
	s.fired(0, s.admit(ch))

	ch.Limit = 7
	s.fired(0b110, s.admit(costing(ch, 0)))
}
