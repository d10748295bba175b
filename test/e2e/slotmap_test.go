package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// stuckMap is a cluster client that keeps its first slot map until it is freed,
// as go-redis does while a reload waits on a frozen node.
type stuckMap struct {
	*redis.ClusterClient
	freed atomic.Bool

	mu   sync.Mutex
	made []*redis.Client
}

// newStuckMap maps the first master's slots to it and to just the given replicas.
func newStuckMap(t *testing.T, cluster *redistest.Cluster, replicas ...*redistest.Server) *stuckMap {
	current := func(ctx context.Context) ([]redis.ClusterSlot, error) {
		return cluster.Masters[1].Admin.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	}
	first, err := current(t.Context())
	require.NoError(t, err)
	slot := &first[slices.IndexFunc(first, func(slot redis.ClusterSlot) bool { return slot.Start == 0 })]
	slot.Nodes = slot.Nodes[:1]
	for _, replica := range replicas {
		slot.Nodes = append(slot.Nodes, redis.ClusterNode{Addr: replica.Addr})
	}

	m := &stuckMap{}
	m.ClusterClient = redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(ctx context.Context) ([]redis.ClusterSlot, error) {
			if m.freed.Load() {
				return current(ctx)
			}
			return first, nil
		},
		NewClient: func(opts *redis.Options) *redis.Client {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.made = append(m.made, redis.NewClient(opts))
			return m.made[len(m.made)-1]
		},
	}))
	return m
}

// open returns the clients for a server that have not been closed.
func (m *stuckMap) open(server *redistest.Server) []*redis.Client {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.made), func(c *redis.Client) bool {
		return !strings.HasSuffix(c.Options().Addr, ":"+server.Port) || errors.Is(c.Ping(context.Background()).Err(), redis.ErrClosed)
	})
}

func TestFailoverWithAStuckSlotMap(t *testing.T) {
	needsLong(t)
	t.Parallel()
	for name, known := range map[string]int{"with the replica": 1, "without the replica": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 3, quickFailover...)
			master := cluster.Masters[0]
			replica := cluster.AddReplica(master, quickFailover...)
			client := newStuckMap(t, cluster, []*redistest.Server{replica}[:known]...)
			s := newService(t, client.ClusterClient, 0)
			s.survivesFailover(s.userOn(master), master, replica, (*redistest.Server).Freeze)

			client.freed.Store(true)
			for start := time.Now(); time.Since(start) < time.Second; {
				require.False(t, s.allow(s.stranger()).Degraded, "as the map catches up")
			}
			s.loggedOneOutage()
			assert.Eventually(t, func() bool {
				mapped, err := client.MasterForKey(t.Context(), replica.Keys()[0])
				return err == nil && slices.Equal(client.open(replica), []*redis.Client{mapped})
			}, 3*time.Second, 10*time.Millisecond, "only go-redis's own client is left")
		})
	}
}

func TestFailoverBesideAnotherFrozenNode(t *testing.T) {
	needsLong(t)
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, quickFailover...)
	master := cluster.Masters[0]
	replica, bystander := cluster.AddReplica(master, quickFailover...), cluster.AddReplica(cluster.Masters[2], quickFailover...)
	client := newStuckMap(t, cluster, bystander)
	s := newService(t, client.ClusterClient, 0)
	c := s.userOn(master)
	bystander.Freeze()
	s.survivesFailover(c, master, replica, (*redistest.Server).Freeze)

	require.NoError(t, client.Close())
	assert.Eventually(t, func() bool { return len(client.open(replica)) == 0 },
		3*time.Second, 10*time.Millisecond, "closing the client ends the detour")
}
