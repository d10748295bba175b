package store_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
)

// Whatever is given back, and in whatever order, what stays charged in any span is at most Burst plus the refill.
func TestRefundsNeverOverfillABucket(t *testing.T) {
	type charged struct {
		at, units int64
		receipt   store.Receipt
	}
	eachStore(t, seeds{memory: 100, miniredis: 1, redis: 5}, func(t *testing.T, s store.Store, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		q := store.Quota{Key: store.Key{Kind: store.Bucket, Window: time.Second}, Limit: 3, Burst: 10}
		var all []*charged
		for range 200 {
			time.Sleep(millis(oneOf[int64](random, 0, 0, 0, 100, 450, 1300)))
			cost := oneOf[int64](random, 1, 2, 5, 9)
			if a := decide(t, s, store.Charge{Quota: q, Cost: cost}); !a.Exceeded {
				all = append(all, &charged{at: now(), units: cost, receipt: a.Receipt})
			}
			c := all[len(all)-1-random.IntN(min(len(all), 4))]
			units := random.Int64N(c.units + 1)
			adjust(t, s, store.Change{Op: store.Settle, Quota: q, Units: units, Receipt: c.receipt})
			c.units -= units

			var sum int64
			for _, from := range slices.Backward(all) {
				sum += from.units
				if sum*1000 > q.Burst*1000+(now()-from.at)*q.Limit {
					t.Fatalf("%d units stay charged in the last %d ms", sum, now()-from.at)
				}
			}
		}
		require.Greater(t, len(all), 50)
	})
}
