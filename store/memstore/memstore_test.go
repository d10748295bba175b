package memstore_test

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return memstore.New(nil) }, &storetest.Options{FakeClock: true})
}

func ownerOf(caller uint64) (owner store.Owner) {
	binary.BigEndian.PutUint64(owner[:], caller)
	return owner
}

func charge(caller uint64, kind store.Kind, limit int64, window time.Duration) store.Charge {
	key := store.Key{Owner: ownerOf(caller), Kind: kind, Window: window}
	return store.Charge{Quota: store.Quota{Key: key, Limit: limit}, Cost: 1}
}

func take(t *testing.T, s store.Store, ch store.Charge) store.Answer {
	answers, err := s.Take(t.Context(), store.Decide, []store.Charge{ch})
	require.NoError(t, err)
	return answers[0]
}

func adjust(t *testing.T, s store.Store, change store.Change) store.Answer {
	answers, err := s.Adjust(t.Context(), []store.Change{change})
	require.NoError(t, err)
	return answers[0]
}

func allowed(t *testing.T, s store.Store, caller uint64, limit int64, window time.Duration) bool {
	return !take(t, s, charge(caller, store.Sliding, limit, window)).Exceeded
}

// stored returns the number of counts of the callers below a number.
func stored(t *testing.T, s store.Store, callers uint64) (n int) {
	for caller := range callers {
		keys, _, err := s.List(t.Context(), ownerOf(caller), "")
		require.NoError(t, err)
		n += len(keys)
	}
	return n
}

type clock struct{ now time.Time }

func (c *clock) Now() time.Time { return c.now }

func (c *clock) advance(d time.Duration) { c.now = c.now.Add(d) }

// newStore returns a store whose clock stands half a minute before the end of a month.
func newStore(maxKeys int) (*memstore.Store, *clock) {
	c := &clock{time.Date(2030, time.January, 31, 23, 59, 30, 0, time.UTC)}
	return memstore.New(&memstore.Options{MaxKeys: maxKeys, Clock: c}), c
}

func TestFloodEvictsNoMonthBanOrSlot(t *testing.T) {
	s, _ := newStore(0)
	slot := charge(1, store.InFlight, 1, 0)
	slot.Slot = 1
	slot.Lease = 30 * time.Second
	banned := charge(2, store.Sliding, 1, time.Second)
	banned.Ban = &store.Ban{Steps: []time.Duration{10 * time.Second}}
	kept := []store.Charge{slot, banned, charge(3, store.Monthly, 1, 0), charge(4, store.Lifetime, 1, 0), charge(5, store.Sliding, 1, time.Hour)}
	for _, ch := range kept {
		take(t, s, ch)
	}
	take(t, s, banned)

	for caller := range uint64(150_000) {
		allowed(t, s, 10+caller, 1, time.Minute)
	}
	for _, ch := range kept {
		assert.True(t, take(t, s, ch).Exceeded, "%+v", ch.Key)
	}
}

func TestAFullStoreStillLimitsACallerWhoKeepsComing(t *testing.T) {
	const maxKeys = 2000
	for _, busy := range []store.Charge{charge(0, store.Sliding, 5, time.Second), charge(0, store.Monthly, 5, 0)} {
		s, _ := newStore(maxKeys)
		caller := uint64(0)
		addHeavierCount := func() {
			caller++
			ch := charge(caller, store.Monthly, 100, 0)
			ch.Cost = 10
			take(t, s, ch)
		}
		for range maxKeys + 1 {
			addHeavierCount()
		}

		admitted := 0
		for range 500 {
			if !take(t, s, busy).Exceeded {
				admitted++
			}
			addHeavierCount()
		}
		assert.Equal(t, 5, admitted, "%+v", busy.Key)
		assert.Equal(t, maxKeys, stored(t, s, caller+1))
	}
}

func TestEvictsWhatEndsSoonestAcrossShards(t *testing.T) {
	s, c := newStore(1000)
	for caller := range uint64(1000) {
		c.advance(time.Millisecond)
		allowed(t, s, 999-caller, 2, time.Hour)
	}
	for caller := range uint64(1400) {
		c.advance(time.Millisecond)
		allowed(t, s, caller, 2, time.Hour)
	}
	assert.Zero(t, stored(t, s, 400))
	assert.Equal(t, 1000, stored(t, s, 1400))
}

func TestEvictsTheLeastUsedOfOnePeriod(t *testing.T) {
	s, _ := newStore(10)
	heavy := charge(0, store.Monthly, 2, 0)
	take(t, s, heavy)
	take(t, s, heavy)
	for caller := range uint64(100) {
		take(t, s, charge(1+caller, store.Monthly, 2, 0))
	}
	assert.True(t, take(t, s, heavy).Exceeded)
}

func TestEmptyCountsMakeRoomFirst(t *testing.T) {
	s, c := newStore(3)
	allowed(t, s, 1, 1, time.Minute)
	take(t, s, charge(2, store.Monthly, 1, 0))
	refunded := charge(3, store.Sliding, 1, time.Hour)
	adjust(t, s, store.Change{Op: store.Settle, Quota: refunded.Quota, Units: 1, Receipt: take(t, s, refunded).Receipt})

	c.advance(30 * time.Second)
	allowed(t, s, 4, 1, time.Hour)
	allowed(t, s, 5, 1, time.Hour)
	assert.False(t, allowed(t, s, 1, 1, time.Minute))
}

func TestEvictedCountCanBeRestored(t *testing.T) {
	s, _ := newStore(1)
	month, lifetime := charge(1, store.Monthly, 10, 0), charge(2, store.Lifetime, 1, 0)
	seen := take(t, s, month)
	take(t, s, lifetime)

	month.Epoch = seen.Epoch
	assert.True(t, take(t, s, month).Gone)
	assert.True(t, adjust(t, s, store.Change{Op: store.Settle, Quota: month.Quota, Receipt: seen.Receipt}).Gone)
	restore := store.Change{Op: store.Restore, Quota: month.Quota, Units: 7, Epoch: seen.Epoch, End: time.UnixMilli(seen.End)}
	assert.EqualValues(t, 7, adjust(t, s, restore).Used)
}

func TestMaxKeysHoldsUnderConcurrentCalls(t *testing.T) {
	for maxKeys, want := range map[int]int{1: 1, 500: 500, math.MaxInt: 2000} {
		s := memstore.New(&memstore.Options{MaxKeys: maxKeys})
		var wg sync.WaitGroup
		for first := range uint64(8) {
			wg.Go(func() {
				for caller := first; caller < 2000; caller += 8 {
					allowed(t, s, caller, 1, time.Hour)
				}
			})
		}
		wg.Wait()
		assert.Equal(t, want, stored(t, s, 2000))
	}
}

func TestLaterCallsFreeExpiredCounts(t *testing.T) {
	s, c := newStore(0)
	allowed(t, s, 0, 1, time.Second)
	c.advance(time.Second)
	allowed(t, s, 1, 1, time.Second)
	assert.Zero(t, stored(t, s, 1))
}

func heap() int64 {
	runtime.GC()
	runtime.GC() // What earlier tests have left in a sync.Pool survives one collection.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryFollowsUseNotLimit(t *testing.T) {
	const callers = 10_000
	size := func(limit int64) int64 {
		before := heap()
		s := memstore.New(nil)
		for caller := range uint64(callers) {
			allowed(t, s, caller, limit, time.Minute)
		}
		defer runtime.KeepAlive(s)
		return (heap() - before) / callers
	}
	small, large := size(10), size(1_000_000)
	assert.InEpsilon(t, small, large, 0.25)
	t.Logf("%d bytes a count", large)
	assert.Less(t, large, int64(380))
}

func TestClock(t *testing.T) {
	for _, start := range []time.Time{{}, time.Date(2015, 5, 17, 0, 0, 0, 0, time.UTC)} {
		c := &clock{start}
		s := memstore.New(&memstore.Options{Clock: c})
		assert.Equal(t, start, s.Now())
		bucket := charge(2, store.Bucket, 1, time.Minute)
		bucket.Burst = 1
		take(t, s, bucket)
		assert.True(t, allowed(t, s, 1, 2, time.Minute))

		c.now = start.Add(-time.Hour)
		assert.True(t, allowed(t, s, 1, 2, time.Minute))
		assert.Equal(t, time.Hour+time.Minute, take(t, s, bucket).Wait)

		c.now = start.Add(time.Minute - time.Millisecond)
		assert.False(t, allowed(t, s, 1, 1, time.Minute), "a step back shortened a charge")
		assert.True(t, take(t, s, bucket).Exceeded, "a step back refilled the bucket")
		c.now = start.Add(time.Minute)
		assert.True(t, allowed(t, s, 1, 1, time.Minute))
	}
}

func BenchmarkTake(b *testing.B) {
	s := memstore.New(nil)
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		charges := []store.Charge{charge(0, store.Sliding, 1e6, time.Minute)}
		charges[0].Key.Name = "user:r:GET /"
		for caller := uint64(0); pb.Next(); caller++ {
			charges[0].Key.Owner = ownerOf(caller * 7919 % 20_000)
			_, _ = s.Take(b.Context(), store.Decide, charges)
		}
	})
}
