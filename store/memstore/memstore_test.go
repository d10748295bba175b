package memstore_test

import (
	"encoding/binary"
	"runtime"
	"testing"
	"testing/synctest"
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

func allowed(t *testing.T, s store.Store, caller uint64, limit int64, window time.Duration) bool {
	key := store.Key{Window: window}
	binary.BigEndian.PutUint64(key.Owner[:], caller)
	res, err := s.Take(t.Context(), store.TakeRequest{Charges: []store.Charge{{Key: key, Limit: limit, Cost: 1}}})
	require.NoError(t, err)
	return res.Allowed
}

func TestEvictsExpiredThenLeastRecentlyUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(&memstore.Options{MaxKeys: 3})
		allowed(t, s, 1, 1, time.Hour)
		allowed(t, s, 2, 1, time.Hour)
		allowed(t, s, 3, 1, time.Second)
		time.Sleep(time.Second)

		allowed(t, s, 4, 1, time.Hour)
		assert.False(t, allowed(t, s, 1, 1, time.Hour), "the expired count should have made the room")
		allowed(t, s, 5, 1, time.Hour)
		assert.False(t, allowed(t, s, 1, 1, time.Hour), "a refusal is a use")
		assert.True(t, allowed(t, s, 2, 1, time.Hour))
	})
}

func heap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryFollowsUseNotLimit(t *testing.T) {
	size := func(limit int64) int64 {
		before := heap()
		s := memstore.New(nil)
		for caller := range uint64(1000) {
			allowed(t, s, caller, limit, time.Minute)
		}
		defer runtime.KeepAlive(s)
		return heap() - before
	}
	small, large := size(10), size(1_000_000)
	assert.InEpsilon(t, small, large, 0.25)
	assert.Less(t, large, int64(400*1000))
}

func TestLaterCallsFreeExpiredCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(nil)
		allowed(t, s, 0, 1, time.Second)
		time.Sleep(time.Second)
		allowed(t, s, 1, 1, time.Second)
		page, err := s.List(t.Context(), store.ListRequest{})
		require.NoError(t, err)
		assert.Empty(t, page.Keys)
	})
}
