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
)

func decide(t *testing.T, s store.Store, ch store.Charge) store.Answer {
	answers, err := s.Take(t.Context(), store.Decide, []store.Charge{ch})
	require.NoError(t, err)
	return answers[0]
}

func adjust(t *testing.T, s store.Store, change store.Change) {
	answers, err := s.Adjust(t.Context(), []store.Change{change})
	require.NoError(t, err)
	require.NoError(t, answers[0].Err)
}

// Above a limit of 1,000 a charge may count up to Window/1000 longer, never shorter.
func TestHighLimitsStayWithinTheBound(t *testing.T) {
	eachStore(t, seeds{memory: 60, miniredis: 2, redis: 12}, func(t *testing.T, s store.Store, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		window := oneOf(random, 999*time.Millisecond, 7*time.Second, time.Hour)
		exact, longest := store.Key{Window: window}, store.Key{Window: window + window/1000}
		m := newModel()
		ch := store.Charge{Quota: store.Quota{Key: exact}}
		for range 150 {
			ch.Limit = oneOf[int64](random, 5000, 5000, 5000, 1001, 1000, store.MaxUnits)
			ch.Cost = oneOf(random, 1, 30, 200, ch.Limit/3)
			time.Sleep(oneOf(random, window/3000, window/1500, window/1000, window/40, window/3, 0))

			got := decide(t, s, ch)
			least, most := m.count(exact), m.count(longest)
			if got.Exceeded {
				require.Greater(t, got.Used+ch.Cost, ch.Limit)
				require.GreaterOrEqual(t, got.Wait, millis(least.until(ch.Limit-ch.Cost)))
				require.LessOrEqual(t, got.Wait, millis(most.until(ch.Limit-ch.Cost)))
			} else {
				m.add(least, ch, 0)
				m.add(most, ch, 0)
				require.LessOrEqual(t, got.Used, ch.Limit)
			}
			require.GreaterOrEqual(t, got.Used, least.used())
			require.LessOrEqual(t, got.Used, most.used())
		}
	})
}

// The histories are too short to fill a log. This walk takes both stores
// through full logs, compaction and the wrap of running totals, in step.
func TestStoresAgreeOnLongLogs(t *testing.T) {
	server := redistest.Start(t)
	server.Do("ping") // a connection made inside the bubble could not be closed outside it
	synctest.Test(t, func(t *testing.T) {
		stores := [2]store.Store{inMemory(t), onRedis(server)(t)}
		random := rand.New(rand.NewPCG(1, 2))
		var receipts [2][]store.Receipt

		take := func(ch store.Charge) {
			var got [2]store.Answer
			for i, s := range stores {
				got[i] = decide(t, s, ch)
				if !got[i].Exceeded {
					receipts[i] = append(receipts[i], got[i].Receipt)
				}
				got[i].Receipt = store.Receipt{}
				got[i].Total = 0
			}
			require.Equal(t, got[0], got[1])
		}
		refund := func(q store.Quota) {
			n := len(receipts[0]) - 1 - random.IntN(min(len(receipts[0]), 1200))
			for i, s := range stores {
				adjust(t, s, store.Change{Op: store.Settle, Quota: q, Units: 1, Receipt: receipts[i][n]})
				receipts[i][n] = store.Receipt{}
			}
		}
		for _, phase := range []struct {
			steps              int
			pause              time.Duration
			limit, cost, extra int64
			countDenied        bool
		}{
			{steps: 1100, pause: time.Millisecond, limit: 1000, cost: 1},
			{steps: 1500, pause: 4 * time.Second, limit: 1e6, cost: 2},
			{steps: 1500, pause: 2 * time.Second, limit: 1000, cost: 1},
			{steps: 300, pause: time.Second, limit: 1000, cost: 400},
			{steps: 300, pause: time.Second, limit: 900, cost: 5, countDenied: true},
			{steps: 3, pause: 50 * time.Minute, limit: 1000, cost: 1},
			{steps: 1200, pause: 10 * time.Minute, limit: store.MaxUnits, cost: store.MaxUnits / 7, extra: store.MaxUnits / 5},
			{steps: 200, pause: time.Second, limit: 10, cost: 1, extra: store.MaxUnits},
		} {
			q := store.Quota{Key: store.Key{Window: time.Hour}, Limit: phase.limit}
			for step := range phase.steps {
				time.Sleep(phase.pause)
				take(store.Charge{Quota: q, Cost: phase.cost, CountDenied: phase.countDenied})
				if phase.extra > 0 {
					for _, s := range stores {
						adjust(t, s, store.Change{Op: store.Add, Quota: q, Units: phase.extra})
					}
				} else if step%25 == 0 {
					refund(q)
				}
			}
			assert.LessOrEqual(t, server.KeyBytes(), int64(20<<10))
		}
	})
}
