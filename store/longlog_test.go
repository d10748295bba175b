package store_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// The property tests are too short to fill a log. This walk takes both stores
// through full logs, compaction and the wrap of running totals, in step.
func TestStoresAgreeOnLongLogs(t *testing.T) {
	server := redistest.Start(t)
	server.Do("ping") // a connection made inside the bubble could not be closed outside it
	synctest.Test(t, func(t *testing.T) {
		stores := [2]store.Store{memstore.New(nil), redisstore.New(server.Steered(t, time.Now), nil)}
		key, random := store.Key{Window: time.Hour}, rand.New(rand.NewPCG(1, 2))
		var receipts [2][]store.Receipt

		take := func(ch store.Charge) {
			var got [2]store.TakeResult
			for i, s := range stores {
				res, err := s.Take(t.Context(), store.TakeRequest{Charges: []store.Charge{ch}})
				require.NoError(t, err)
				if res.Allowed {
					receipts[i] = append(receipts[i], res.Counts[0].Receipt)
				}
				res.Counts[0].Receipt, got[i] = store.Receipt{}, res
			}
			require.Equal(t, got[0], got[1])
		}
		adjust := func(change store.Change, n int) {
			for i, s := range stores {
				change.Receipt, receipts[i][n] = receipts[i][n], store.Receipt{}
				_, err := s.Adjust(t.Context(), store.AdjustRequest{Changes: []store.Change{change}})
				require.NoError(t, err)
			}
		}
		for _, phase := range []struct {
			steps int
			pause time.Duration
			store.Charge
			surcharge int64
		}{
			{1100, time.Millisecond, store.Charge{Limit: 1000, Cost: 1}, 0},
			{1500, 4 * time.Second, store.Charge{Limit: 1e6, Cost: 2}, 0},
			{1500, 2 * time.Second, store.Charge{Limit: 1000, Cost: 1}, 0},
			{300, time.Second, store.Charge{Limit: 1000, Cost: 400}, 0},
			{300, time.Second, store.Charge{Limit: 900, Cost: 5, CountDenied: true}, 0},
			{3, 50 * time.Minute, store.Charge{Limit: 1000, Cost: 1}, 0},
			{1200, 10 * time.Minute, store.Charge{Limit: store.MaxUnits, Cost: store.MaxUnits / 7}, store.MaxUnits / 5},
			{200, time.Second, store.Charge{Limit: 10, Cost: 1}, store.MaxUnits},
		} {
			phase.Key = key
			for step := range phase.steps {
				time.Sleep(phase.pause)
				take(phase.Charge)
				last := len(receipts[0]) - 1
				if phase.surcharge > 0 {
					adjust(store.Change{Key: key, Limit: phase.Limit, Delta: phase.surcharge}, last)
				} else if step%25 == 0 {
					adjust(store.Change{Key: key, Limit: phase.Limit, Delta: -1}, last-random.IntN(min(last+1, 1200)))
				}
			}
			assert.LessOrEqual(t, server.KeyBytes(), int64(20<<10))
		}
	})
}
