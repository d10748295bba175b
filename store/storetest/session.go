package storetest

import (
	"crypto/rand"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
)

// tick is long enough for a real server to answer a few calls on a busy machine.
const tick = 400 * time.Millisecond

const day = 24 * time.Hour

// namedTest is one rule of the contract.
type namedTest struct {
	name string
	run  func(*session)
}

// onFakeClock marks a test that waits long, or needs its calls to take no time.
func onFakeClock(test func(*session)) func(*session) {
	return func(s *session) {
		if !s.fakeClock {
			s.Skip("needs a fake clock")
		}
		test(s)
	}
}

// session is one test's use of a store.
type session struct {
	*testing.T
	store     store.Store
	fakeClock bool
	start     time.Time
	slept     time.Duration

	owner  store.Owner // of all its counts, so that any can be charged together
	counts int
}

func newOwner() (owner store.Owner) {
	_, _ = rand.Read(owner[:]) // never fails
	return owner
}

// newCharge returns a charge of one unit on a count that nobody has used.
func (s *session) newCharge(kind store.Kind, limit int64, window time.Duration) store.Charge {
	s.counts++
	key := store.Key{Owner: s.owner, Window: window, Name: "count " + strconv.Itoa(s.counts), Kind: kind}
	return store.Charge{Quota: store.Quota{Key: key, Limit: limit}, Cost: 1}
}

func (s *session) sliding(limit int64, window time.Duration) store.Charge {
	return s.newCharge(store.Sliding, limit, window)
}

// eachKind returns a charge on a new count of each kind but in-flight. None gains room within a minute.
func (s *session) eachKind(capacity int64) []store.Charge {
	return []store.Charge{
		s.sliding(capacity, time.Hour),
		s.calendar(store.Monthly, capacity, time.Hour),
		s.newCharge(store.Lifetime, capacity, 0),
		s.bucket(capacity, 1, time.Hour),
	}
}

func costing(ch store.Charge, cost int64) store.Charge {
	ch.Cost = cost
	return ch
}

func withCapacity(ch store.Charge, capacity int64) store.Charge {
	if ch.Key.Kind == store.Bucket && capacity > 0 {
		ch.Burst = capacity
		return ch
	}
	ch.Limit = capacity
	ch.Burst = 0
	return ch
}

func (s *session) sleep(d time.Duration) {
	time.Sleep(d)
	s.slept += d
}

// about checks a wait, allowing for the time that calls have taken. On a fake
// clock that is none.
func (s *session) about(want, got time.Duration) {
	s.Helper()
	if s.fakeClock {
		assert.Equal(s, want, got)
		return
	}
	slack := time.Since(s.start) - s.slept + 2*time.Millisecond
	assert.InDelta(s, want, got, float64(slack), "want %v, got %v", want, got)
}

// take gives each in-flight charge a new slot, unless it has one.
func (s *session) take(mode store.Mode, charges ...store.Charge) []store.Answer {
	s.Helper()
	charges = slices.Clone(charges)
	for i, ch := range charges {
		if ch.Key.Kind == store.InFlight && ch.Slot == 0 {
			charges[i].Slot = newSlot()
		}
	}
	answers, err := s.store.Take(s.Context(), mode, charges)
	require.NoError(s, err)
	require.Len(s, answers, len(charges))
	return answers
}

func allFit(charges []store.Charge, answers []store.Answer) bool {
	for i, a := range answers {
		if a.Exceeded && !charges[i].DryRun {
			return false
		}
	}
	return true
}

func (s *session) admitAll(charges ...store.Charge) []store.Answer {
	s.Helper()
	answers := s.take(store.Decide, charges...)
	require.True(s, allFit(charges, answers), "refused: %+v", answers)
	return answers
}

func (s *session) refuseAll(charges ...store.Charge) []store.Answer {
	s.Helper()
	answers := s.take(store.Decide, charges...)
	require.False(s, allFit(charges, answers), "admitted: %+v", answers)
	for _, a := range answers {
		assert.Zero(s, a.Receipt)
	}
	return answers
}

func (s *session) admit(ch store.Charge) store.Answer {
	s.Helper()
	return s.admitAll(ch)[0]
}

func (s *session) refuse(ch store.Charge) store.Answer {
	s.Helper()
	return s.refuseAll(ch)[0]
}

func (s *session) peek(ch store.Charge) store.Answer {
	s.Helper()
	return s.take(store.Peek, ch)[0]
}

func (s *session) used(want int64, ch store.Charge) {
	s.Helper()
	assert.Equal(s, want, s.peek(ch).Used, "the use of %+v", ch.Key)
}

func (s *session) adjustAll(changes ...store.Change) []store.Answer {
	s.Helper()
	answers, err := s.store.Adjust(s.Context(), changes)
	require.NoError(s, err)
	require.Len(s, answers, len(changes))
	for _, a := range answers {
		require.NoError(s, a.Err)
		assert.Zero(s, a.Wait)
	}
	return answers
}

func (s *session) adjust(change store.Change) store.Answer {
	s.Helper()
	return s.adjustAll(change)[0]
}

func (s *session) add(ch store.Charge, units int64, age time.Duration) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Add, Quota: ch.Quota, Units: units, Age: age, InProgress: ch.InProgress})
}

func (s *session) refund(ch store.Charge, units int64, receipt store.Receipt) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Settle, Quota: ch.Quota, Units: units, Receipt: receipt})
}

func (s *session) renew(ch store.Charge, receipt store.Receipt) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Renew, Quota: ch.Quota, Units: ch.Cost, Receipt: receipt, Lease: ch.Lease})
}

func (s *session) clear(ch store.Charge) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Clear, Quota: ch.Quota})
}

func (s *session) set(ch store.Charge, units int64) store.Answer {
	s.Helper()
	return s.adjust(store.Change{Op: store.Set, Quota: ch.Quota, Units: units})
}

func (s *session) reset(keys ...store.Key) {
	s.Helper()
	require.NoError(s, s.store.Reset(s.Context(), keys))
}

// emptiers returns the ways to empty a count by hand.
func (s *session) emptiers() []func(store.Charge) {
	return []func(store.Charge){
		func(ch store.Charge) { s.reset(ch.Key) },
		func(ch store.Charge) { s.clear(ch) },
		func(ch store.Charge) { s.set(ch, 0) },
	}
}

// list returns the keys of the session's owner.
func (s *session) list() map[store.Key]bool {
	s.Helper()
	keys := map[store.Key]bool{}
	for cursor := ""; ; {
		page, next, err := s.store.List(s.Context(), s.owner, cursor)
		require.NoError(s, err)
		for _, key := range page {
			keys[key] = true
		}
		if next == "" {
			return keys
		}
		cursor = next
	}
}
