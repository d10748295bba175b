package integration_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestBucketAgreesWithXTimeRate(t *testing.T) {
	run := func(t *testing.T, seeds uint64, open func(*testing.T) store.Store) {
		for seed := range seeds {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { compareWithRate(t, open(t), seed) })
			})
		}
	}
	t.Run("memstore", func(t *testing.T) {
		run(t, 100, func(*testing.T) store.Store { return memstore.New(nil) })
	})
	t.Run("redis", func(t *testing.T) {
		server := redistest.Start(t)
		run(t, 15, func(t *testing.T) store.Store {
			return redisstore.New(server.Steered(t, time.Now), &redisstore.Options{Prefix: t.Name()})
		})
	})
}

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// verdict is what a caller is told.
type verdict struct {
	allowed   bool
	remaining int64
	wait      time.Duration
}

// askRate returns the peer's verdict. The peer counts in floats and nanoseconds,
// so its numbers are rounded to whole tokens and milliseconds, past their error.
func askRate(peer *rate.Limiter, cost int64) verdict {
	now := time.Now()
	v := verdict{allowed: peer.AllowN(now, int(cost))}
	v.remaining = int64(math.Floor(peer.TokensAt(now) + 1e-9))
	if !v.allowed {
		reservation := peer.ReserveN(now, int(cost))
		v.wait = (reservation.DelayFrom(now) + time.Millisecond - 10*time.Nanosecond).Truncate(time.Millisecond)
		reservation.CancelAt(now)
	}
	return v
}

func compareWithRate(t *testing.T, s store.Store, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	quota := ratelimit.Quota{
		Name:   "bucket",
		Limit:  pick[int64](random, 1, 3, 7, 100, 4999),
		Window: pick(random, 70*time.Millisecond, time.Second, time.Minute),
		Burst:  pick[int64](random, 1, 2, 10, 250),
	}
	peer := rate.NewLimiter(rate.Limit(float64(quota.Limit)/quota.Window.Seconds()), int(quota.Burst))

	// Routes of different costs share the bucket by its name.
	costs := []int64{1, 1, 1, (quota.Burst + 2) / 3, quota.Burst}
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{}}
	for _, cost := range costs {
		quota.Cost = cost
		policy.Routes[fmt.Sprint("cost", cost)] = []ratelimit.Quota{quota}
	}
	limiter, err := ratelimit.New(s, policy, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, limiter.Shutdown(t.Context())) }()

	perToken := quota.Window / time.Duration(quota.Limit)
	var last verdict
	for step := range 200 {
		pause := pick(random, 0, 0, 0, time.Millisecond, perToken/3, perToken, 4*perToken, last.wait, last.wait-time.Millisecond)
		time.Sleep(pause.Truncate(time.Millisecond))

		cost := pick(random, costs...)
		d, err := limiter.Allow(t.Context(), ratelimit.Call{User: "ann", Route: fmt.Sprint("cost", cost)})
		require.NoError(t, err)
		last = verdict{allowed: d.Allowed, remaining: d.Binding.Remaining, wait: d.RetryAfter}
		require.Equal(t, askRate(peer, cost), last, "step %d, cost %d, of %d per %v with a burst of %d",
			step, cost, quota.Limit, quota.Window, quota.Burst)
	}
}
