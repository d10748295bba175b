package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestAWrappedStoreKeepsItsBlocks(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	block := ratelimit.Override{Key: "abuser", Block: true, Until: time.Now().Add(time.Hour)}
	require.NoError(t, newService(t, server.Client(), patient).SetOverride(t.Context(), block))
	wrappedStore := struct{ store.Store }{redisstore.New(server.Client(), nil)}
	s := startService(t, wrappedStore, ratelimit.Policy{Default: []ratelimit.Quota{monthly(100)}}, ratelimit.Options{})
	assert.Eventually(t, func() bool { return s.allow(own("abuser")).Blocked }, 2*time.Second, 10*time.Millisecond)
}

func TestABlockReachesAnInstanceThatKeepsSettingOverrides(t *testing.T) {
	needsLong(t)
	const stored, workers = 5000, 10
	server := redistest.Start(t)
	operator := newService(t, server.Client(), patient)
	until := time.Now().Add(time.Hour)
	together(workers, func(worker int) bool {
		for i := worker; i < stored; i += workers {
			assert.NoError(t, operator.SetOverride(t.Context(), ratelimit.Override{Key: fmt.Sprint(i), Factor: 2, Until: until}))
		}
		return true
	})

	s := newService(t, server.Client(), 0)
	var setting sync.WaitGroup
	defer setting.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	setting.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			assert.NoError(t, s.SetOverride(t.Context(), ratelimit.Override{Key: fmt.Sprint(i), Factor: 3, Until: until}))
			time.Sleep(20 * time.Millisecond)
		}
	})
	for _, abuser := range []string{"eve", "mallory", "trudy"} {
		require.False(t, s.allow(own(abuser)).Blocked)
		require.NoError(t, operator.SetOverride(t.Context(), ratelimit.Override{Key: abuser, Block: true, Until: until}))
		require.Eventually(t, func() bool { return s.allow(own(abuser)).Blocked }, 2*time.Second, 10*time.Millisecond)
	}
}

func TestAQuotaWithABanIsExactWhileItsSlotMigrates(t *testing.T) {
	needsLong(t)
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	quota := ratelimit.Quota{Limit: 50, Window: time.Hour, Ban: 2 * time.Hour}
	f := fleet{onDefaults(t, cluster.Client(), quota), onDefaults(t, cluster.Client(), quota)}
	from, to := cluster.Masters[0], cluster.Masters[1]
	call := newAuditor(t, cluster.Client(), quota).userOn(from)
	key := from.Admin.Keys(t.Context(), "*:user*own*").Val()[0]
	slot := from.Admin.ClusterKeySlot(t.Context(), key).Val()
	admitted := 1
	askFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			admitted += f.spread(2, call)
		}
	}

	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())
	askFor(time.Second)
	from.Do("migrate", "127.0.0.1", to.Port, key, 0, 5000)
	askFor(3 * time.Second)
	migrate(t.Context(), int(slot), from, to)
	admitted += f.spread(50, call)

	assert.Equal(t, 50, admitted)
	for _, s := range f {
		assert.True(t, s.allow(call).Binding.Banned)
		assert.Empty(t, s.logged())
	}
}
