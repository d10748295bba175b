package e2e

import (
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
