package redisstore

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
)

func TestDetourToAStalledNodeEndsButWaitsForItsCalls(t *testing.T) {
	t.Parallel()
	servers := redistest.StartCluster(t, 1)
	node := servers.Masters[0]
	s := New(servers.Client(), nil)
	key := store.Key{Owner: store.Owner{1}, Window: time.Hour, Name: "user"}
	charges := []store.Charge{{Quota: store.Quota{Key: key, Limit: 5}, Cost: 1}}
	_, err := s.Take(t.Context(), store.Decide, charges)
	require.NoError(t, err)

	c := s.topology.cluster
	stem := s.layout.stem(key.Owner)
	successor := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: node.Addr, ReadTimeout: time.Minute}))
	go c.detour(stem, c.mapped(stem), successor, node.Admin)
	closed := func() bool { return errors.Is(successor.Ping(t.Context()).Err(), redis.ErrClosed) }
	onDetour := func() bool { return c.locate(stem).detour != nil }
	require.Eventually(t, onDetour, 5*time.Second, time.Millisecond)

	node.Do("client", "pause", time.Minute.Milliseconds(), "write")
	taken := make(chan error, 1)
	go func() {
		_, err := s.Take(t.Context(), store.Decide, charges)
		taken <- err
	}()
	assert.Eventually(t, func() bool { return !onDetour() }, 5*nodeTimeout, time.Millisecond, "long before the client's read timeout")
	assert.Never(t, closed, 4*refreshEvery, time.Millisecond, "the successor would be closed under a call")

	node.Do("client", "unpause")
	require.NoError(t, <-taken)
	assert.Eventually(t, closed, 5*time.Second, time.Millisecond)
}
