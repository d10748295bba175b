package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func member(user int) ratelimit.Call {
	return ratelimit.Call{Route: "shared", User: fmt.Sprint(user), Keys: map[string]string{"org": "acme"}}
}

// clusterAsApp starts a cluster, and connects with just the documented rights.
func clusterAsApp(t *testing.T, masters int) (*redistest.Cluster, *redis.ClusterClient) {
	cluster := redistest.StartCluster(t, masters, appUser("+cluster|slots", "+cluster|shards", "+command", "+asking")...)
	opts := &redis.ClusterOptions{Addrs: []string{cluster.Masters[0].Addr}, Username: "app", Password: password}
	return cluster, redistest.Closing(t, redis.NewClusterClient(opts))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster, client := clusterAsApp(t, 3)
	s := newService(t, client, 10*time.Second)
	admitted := together(600, func(i int) bool { return s.allow(member(i % 60)).Allowed })
	assert.LessOrEqual(t, admitted, 100)

	// Whatever the race refused is still there to be had.
	time.Sleep(time.Second)
	for i := range 600 {
		if s.allow(member(i % 60)).Allowed {
			admitted++
		}
	}
	var charged int64
	for user := range 60 {
		charged += s.used(own(fmt.Sprint(user)))
	}
	org := ratelimit.Call{Keys: member(0).Keys}
	assert.Equal(t, []int64{100, 100, 100}, []int64{int64(admitted), charged, s.used(org)})

	// Two shards' users can win the whole race, so the spread is read from calls that all pass.
	for user := range 60 {
		s.allow(own(fmt.Sprint(user)))
	}
	for _, master := range cluster.Masters {
		assert.NotEmpty(t, master.Keys())
	}
	require.NoError(t, s.ResetAll(t.Context(), own("0")))
	assert.Equal(t, []int64{0, 100}, []int64{s.used(own("0")), s.used(org)})
	assert.Empty(t, s.logged())
}

// countKeys returns the keys of users' counts.
func countKeys(server *redistest.Server) []string {
	return slices.DeleteFunc(server.Keys(), func(key string) bool { return !strings.Contains(key, ":user") })
}

// userOn returns a caller whose counts are on a server, with one call charged.
func (s *service) userOn(server *redistest.Server) ratelimit.Call {
	for {
		before := len(countKeys(server))
		c := s.stranger()
		s.allow(c)
		if len(countKeys(server)) > before {
			return c
		}
	}
}

func TestFrozenShardLeavesTheOthersExact(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	s := newService(t, cluster.Client(), 0)
	sick, well := s.userOn(cluster.Masters[0]), s.userOn(cluster.Masters[1])

	cluster.Masters[0].Freeze()
	assert.Equal(t, limit-1, together(40, func(i int) bool {
		if i%2 == 0 {
			assert.True(t, s.allow(sick).Degraded)
			return false
		}
		d := s.allow(well)
		return assert.False(t, d.Degraded) && d.Allowed
	}))
	assert.EqualValues(t, limit, s.used(well))
	cluster.Masters[0].Thaw()
	s.recovers(sick)
	s.loggedOneOutage()
	assert.Contains(t, s.logged(), cluster.Masters[0].Addr)
}

// survivesFailover fails the master while a caller keeps asking.
func (s *service) survivesFailover(c ratelimit.Call, master, replica *redistest.Server, fail func(*redistest.Server)) {
	redistest.Await(s.t, func() error {
		if !slices.Equal(slices.Sorted(slices.Values(master.Keys())), slices.Sorted(slices.Values(replica.Keys()))) {
			return errors.New("not replicated")
		}
		return nil
	})
	fail(master)
	asking := c
	asking.Route = "asking"
	redistest.Await(s.t, func() error {
		s.allow(asking)
		if replica.Info("replication", "role") != "master" {
			return errors.New("not promoted")
		}
		return nil
	})
	s.recovers(c)
	assert.EqualValues(s.t, 2, s.allow(c).Binding.Used, "the replicated count")
}

var failures = map[string]func(*redistest.Server){"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze}

var quickFailover = []string{"--cluster-node-timeout", "1000", "--repl-ping-replica-period", "1"}

func TestClusterFailover(t *testing.T) {
	needsLong(t)
	t.Parallel()
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 3, quickFailover...)
			replica := cluster.AddReplica(cluster.Masters[0], quickFailover...)
			s := newService(t, cluster.Client(), 0)
			s.survivesFailover(s.userOn(cluster.Masters[0]), cluster.Masters[0], replica, fail)
			s.loggedOneOutage()
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	needsLong(t)
	t.Parallel()
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := redistest.Start(t)
			replica := redistest.StartReplica(t, master)
			sentinel := redistest.StartSentinel(t, master, replica)
			client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
			s := newService(t, redistest.Closing(t, client), 0)
			s.survivesFailover(s.userOn(master), master, replica, fail)
		})
	}
}

func TestSlotsMigrateUnderLoad(t *testing.T) {
	needsLong(t)
	t.Parallel()
	cluster, client := clusterAsApp(t, 2)
	s := newService(t, client, loadTimeout)
	const quota = 400
	require.NoError(t, s.SetPolicy(ratelimit.Policy{Default: []ratelimit.Quota{
		ratelimit.Per(quota, time.Hour), ratelimit.Per(1e6, 2*time.Hour), ratelimit.Per(1e6, 20*time.Millisecond),
	}}))
	call := ratelimit.Call{User: "ann"}
	s.allow(call)
	from, to := cluster.Masters[0], cluster.Masters[1]
	if len(countKeys(from)) == 0 {
		from, to = to, from
	}
	slot := from.Admin.ClusterKeySlot(t.Context(), countKeys(from)[0]).Val()

	var done atomic.Bool
	var admitted atomic.Int64
	together(9, func(i int) bool {
		for i > 0 && !done.Load() {
			if d := s.allow(call); d.Allowed {
				admitted.Add(1)
			}
			time.Sleep(40 * time.Millisecond)
		}
		for round := 0; i == 0 && round < 4; round++ {
			migrate(t.Context(), int(slot), from, to)
			from, to = to, from
		}
		done.Store(true)
		return true
	})
	assert.Empty(t, s.logged())
	assert.LessOrEqual(t, 1+admitted.Load(), int64(quota))
	all, err := s.PeekAll(t.Context(), call)
	require.NoError(t, err)
	for _, u := range all {
		if u.Window >= time.Hour {
			assert.Equal(t, 1+admitted.Load(), u.Used)
		}
	}
	assert.Greater(t, admitted.Load(), int64(quota/2))
}

// migrate moves a slot key by key, pausing longer than the Timeout in between.
func migrate(ctx context.Context, slot int, from, to *redistest.Server) {
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())
	for {
		keys := from.Admin.ClusterGetKeysInSlot(ctx, slot, 1).Val()
		if len(keys) == 0 {
			break
		}
		from.Do("migrate", "127.0.0.1", to.Port, keys[0], 0, 5000)
		time.Sleep(300 * time.Millisecond)
	}
	to.Do("cluster", "setslot", slot, "node", to.ID())
	from.Do("cluster", "setslot", slot, "node", to.ID())
}
