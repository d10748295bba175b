package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestStoredOverrideReachesOtherInstancesAndHolds(t *testing.T) {
	needsLong(t)
	t.Parallel()
	eachTopology(t, func(t *testing.T, connect func(*network) redis.UniversalClient, servers []*redistest.Server) {
		ctx, path, until := t.Context(), new(network), time.Now().Add(time.Hour)
		operator := newInstance(t, connect(new(network)), ratelimit.Options{Timeout: patient}, ratelimit.Per(1000, time.Hour))
		s := newInstance(t, connect(path), ratelimit.Options{Timeout: time.Second}, ratelimit.Per(1000, time.Hour))
		becomes := func(blocked bool) {
			t.Helper()
			start := time.Now()
			require.Eventually(t, func() bool { return s.allow(own("abuser")).Blocked == blocked }, patient, 50*time.Millisecond)
			t.Logf("in force after %v", time.Since(start).Round(time.Millisecond))
			assert.Less(t, time.Since(start), 2*time.Second)
		}
		becomes(false)
		require.NoError(t, operator.SetOverride(ctx, ratelimit.Override{Key: "customer", Factor: 2, Until: until}))
		require.NoError(t, operator.SetOverride(ctx, ratelimit.Override{Key: "abuser", Block: true, Until: until}))
		becomes(true)
		allKeysExpire(t, servers...)

		path.cut()
		for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			require.True(t, s.allow(own("abuser")).Blocked)
			d := s.allow(own("customer"))
			require.True(t, d.Degraded)
			require.EqualValues(t, 2000, d.Binding.Limit)
		}
		require.NoError(t, operator.RemoveOverride(ctx, "user", "abuser"))
		path.mend()
		s.awaitExact()
		becomes(false)
		assert.EqualValues(t, 2000, s.allow(own("customer")).Binding.Limit)
	})
}

func TestABlockIsPutBackAfterRedisLosesIt(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *redistest.Server){
		"empty restart": func(_ *testing.T, server *redistest.Server) {
			server.Kill()
			server.Start()
		},
		"evicted bucket": func(t *testing.T, server *redistest.Server) {
			buckets := server.Admin.Keys(t.Context(), "*:overrides:[0-9]*").Val()
			require.Len(t, buckets, 1)
			server.Do("del", buckets[0])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, appUser()...)
			start := func() *service {
				client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: password}))
				return newInstance(t, client, ratelimit.Options{Timeout: patient}, ratelimit.Per(1000, time.Hour))
			}
			block := ratelimit.Override{Key: "abuser", Block: true, Until: time.Now().Add(time.Hour)}
			require.NoError(t, start().SetOverride(t.Context(), block))
			busy := start()
			require.True(t, busy.allow(own("abuser")).Blocked)

			lose(t, server)
			require.Eventually(t, func() bool {
				assert.True(t, busy.allow(own("abuser")).Blocked)
				return start().allow(own("abuser")).Blocked
			}, patient, 50*time.Millisecond)
			assert.Equal(t, 1, strings.Count(busy.logged(), "lost=overrides"), busy.logged())
			allKeysExpire(t, server)
		})
	}
}
