package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/store"
)

var lockoutContract = []namedTest{
	{"Lockout/ReplacesTheWait", lockoutReplacesTheWait},
	{"Lockout/Steps", onFakeClock(lockoutSteps)},
	{"Lockout/EmptyingStartsTheStepsAgain", onFakeClock(emptyingStartsTheStepsAgain)},
	{"Lockout/LockTakesAStep", onFakeClock(lockTakesAStep)},
	{"Lockout/LateLockSparesWhatCameSince", onFakeClock(lateLockSparesWhatCameSince)},
	{"Lockout/LateClearSparesWhatCameSince", onFakeClock(lateClearSparesWhatCameSince)},
}

// lockingOut returns a charge on a new count of two a day, with lock-outs of 1, 10 and 60 minutes.
func (s *session) lockingOut() store.Charge {
	ch := s.sliding(2, day)
	ch.Ban = &store.Ban{Steps: []time.Duration{time.Minute, 10 * time.Minute, time.Hour}, Lockout: true}
	return ch
}

// sitOut uses the count up, and waits for the end of the lock-out that follows.
func (s *session) sitOut(want time.Duration, ch store.Charge) {
	s.Helper()
	s.admit(costing(ch, ch.Limit))
	s.about(want, s.refuse(ch).Wait)
	s.sleep(want - time.Millisecond)
	s.refuse(ch)
	s.sleep(time.Millisecond)
}

func lockoutReplacesTheWait(s *session) {
	ch := s.lockingOut()
	ch.CountDenied = true
	s.admit(costing(ch, 2))
	for range 2 {
		refused := s.refuse(ch)
		assert.Zero(s, refused.Used)
		s.about(time.Minute, refused.Ban)
		s.about(time.Minute, refused.Wait)
	}
	added := s.add(ch, 1, 0)
	assert.Zero(s, added.Receipt)
	assert.Zero(s, added.Used)

	ch = inProgress(s.lockingOut())
	first := s.admit(ch).Receipt
	second := s.admit(ch).Receipt
	assert.Zero(s, s.confirm(ch, first))
	s.about(time.Minute, s.confirm(ch, second))
	s.used(0, ch)
}

func lockoutSteps(s *session) {
	ch := s.lockingOut()
	for _, step := range []time.Duration{time.Minute, 10 * time.Minute, time.Hour, time.Hour} {
		s.sitOut(step, ch)
	}
	s.sleep(day - time.Millisecond)
	s.sitOut(time.Hour, ch)
	s.sleep(day)
	s.sitOut(time.Minute, ch)
}

func emptyingStartsTheStepsAgain(s *session) {
	for _, empty := range s.emptiers() {
		ch := s.lockingOut()
		s.sitOut(time.Minute, ch)
		empty(ch)
		s.sitOut(time.Minute, ch)
		s.sitOut(10*time.Minute, ch)
	}

	ch := s.lockingOut()
	s.lock(ch, time.Minute, 0)
	s.about(time.Minute, s.clear(ch).Ban)
	s.sleep(time.Minute)
	s.sitOut(time.Minute, ch)
}

func lockTakesAStep(s *session) {
	ch := s.lockingOut()
	s.admit(ch)
	assert.Zero(s, s.lock(ch, time.Minute, 0).Used)
	s.lock(ch, time.Minute, 0)
	s.sleep(time.Minute)
	s.sitOut(10*time.Minute, ch)

	ch = s.lockingOut()
	assert.Zero(s, s.lock(ch, time.Minute, time.Hour).Ban)
	s.sitOut(10*time.Minute, ch)

	// The first step is forgotten by the time that the second is written.
	ch = s.lockingOut()
	s.lock(ch, time.Minute, day+time.Hour)
	s.lock(ch, 10*time.Minute, 2*time.Hour)
	s.sitOut(time.Hour, ch)
}

func lateLockSparesWhatCameSince(s *session) {
	ch := inProgress(s.lockingOut())
	s.confirm(ch, s.admit(ch).Receipt)
	s.sleep(time.Hour)
	s.lock(ch, time.Minute, 2*time.Minute)
	s.used(0, ch)

	ch = inProgress(s.lockingOut())
	s.confirm(ch, s.admit(ch).Receipt)
	assert.EqualValues(s, 1, s.lock(ch, time.Minute, time.Minute).Used)
	s.about(10*time.Minute, s.confirm(ch, s.admit(ch).Receipt))
}

func lateClearSparesWhatCameSince(s *session) {
	clearAged := func(ch store.Charge, age time.Duration) int64 {
		return s.adjust(store.Change{Op: store.Clear, Quota: ch.Quota, Age: age}).Used
	}
	ch := s.sliding(100, day)
	for range 40 {
		s.admit(ch)
		s.sleep(time.Second)
	}
	assert.EqualValues(s, 40, clearAged(ch, time.Hour))
	assert.EqualValues(s, 29, clearAged(ch, 30*time.Second))
	assert.EqualValues(s, 2, clearAged(ch, 3*time.Second))
	s.used(2, ch)
	assert.Zero(s, clearAged(ch, time.Second))

	ch = s.lockingOut()
	s.sitOut(time.Minute, ch)
	s.sleep(time.Minute)
	s.sitOut(10*time.Minute, ch)
	clearAged(ch, 10*time.Minute+time.Second)
	s.sitOut(10*time.Minute, ch)
	s.sleep(time.Minute)
	clearAged(ch, time.Second)
	s.sitOut(time.Minute, ch)
}
