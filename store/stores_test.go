package store_test

import (
	"crypto/rand"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// opener returns an empty store that follows the clock of testing/synctest.
type opener func(*testing.T) store.Store

func inMemory(*testing.T) store.Store { return memstore.New(nil) }

func onMiniredis(t *testing.T) store.Store {
	_, client := redistest.Mini(t)
	return redisstore.New(client, nil)
}

func onRedis(server *redistest.Server) opener {
	return func(t *testing.T) store.Store {
		return redisstore.New(server.Steered(t, time.Now), &redisstore.Options{Prefix: rand.Text()})
	}
}

// seeds says how many histories each store is given, since they differ much in speed.
type seeds struct{ memory, miniredis, redis uint64 }

// eachStore runs seeded histories on every store, on a fake clock.
func eachStore(t *testing.T, n seeds, history func(t *testing.T, s store.Store, seed uint64)) {
	run := func(t *testing.T, seeds uint64, open opener) {
		for seed := range seeds {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { history(t, open(t), seed) })
			})
		}
	}
	t.Run("memstore", func(t *testing.T) { run(t, n.memory, inMemory) })
	t.Run("miniredis", func(t *testing.T) { run(t, n.miniredis, onMiniredis) })
	t.Run("redis", func(t *testing.T) { run(t, n.redis, onRedis(redistest.Start(t))) })
}
