package redisstore_test

import (
	"context"
	"encoding/binary"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testkit.RunWithoutLeaks(m)
}

func TestContract(t *testing.T) {
	fake := &storetest.Options{FakeClock: true}
	t.Run("miniredis", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) store.Store {
			_, client := redistest.Mini(t)
			return redisstore.New(client, nil)
		}, fake)
	})
	t.Run("steered clock", func(t *testing.T) {
		server := redistest.Start(t)
		storetest.Run(t, func(t *testing.T) store.Store { return redisstore.New(server.Steered(t, time.Now), nil) }, fake)
	})
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"client":  func(t *testing.T) redis.UniversalClient { return redistest.Start(t).Client() },
		"cluster": func(t *testing.T) redis.UniversalClient { return redistest.StartCluster(t, 3).Client() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connect(t)
			// The prefix would break a hash tag or a SCAN pattern that took it as is.
			opts := &redisstore.Options{Prefix: `a{}[b]*\`}
			storetest.Run(t, func(*testing.T) store.Store { return redisstore.New(client, opts) }, nil)
		})
	}
}

func charge(caller uint64, limit int64, window time.Duration) store.Charge {
	ch := store.Charge{Quota: store.Quota{Key: store.Key{Window: window, Name: "user:r:POST /reports"}, Limit: limit}, Cost: 1}
	binary.BigEndian.PutUint64(ch.Key.Owner[:], caller)
	return ch
}

func try(t *testing.T, s store.Store, charges ...store.Charge) ([]store.Answer, error) {
	return s.Take(t.Context(), store.Decide, charges)
}

func tryWithin(t *testing.T, s store.Store, timeout time.Duration, charges ...store.Charge) ([]store.Answer, error) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return s.Take(ctx, store.Decide, charges)
}

func take(t *testing.T, s store.Store, charges ...store.Charge) []store.Answer {
	t.Helper()
	answers, err := try(t, s, charges...)
	require.NoError(t, err)
	return answers
}

// usedOf returns what a charge's count holds.
func usedOf(t *testing.T, s store.Store, ch store.Charge) int64 {
	t.Helper()
	answers, err := s.Take(t.Context(), store.Peek, []store.Charge{ch})
	require.NoError(t, err)
	return answers[0].Used
}

// together runs n calls at once.
func together(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

// storeAt returns a store on a new client.
func storeAt(t *testing.T, opts *redis.Options) *redisstore.Store {
	return redisstore.New(redistest.Closing(t, redis.NewClient(opts)), nil)
}

// afterEach is a hook that is shown each command once it has its reply.
type afterEach func(ctx context.Context, cmd redis.Cmder)

func (afterEach) DialHook(next redis.DialHook) redis.DialHook { return next }

func (see afterEach) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer see(ctx, cmd)
		return next(ctx, cmd)
	}
}

func (see afterEach) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			see(ctx, cmd)
		}
		return err
	}
}
