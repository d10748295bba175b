package redistest_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestWhatEachFaultKeeps(t *testing.T) {
	master := redistest.Start(t)
	master.Do("mset", "a", 1, "b", 2)
	master.Restart()
	assert.ElementsMatch(t, []string{"a", "b"}, master.Keys())
	assert.Equal(t, 1, master.Evict("a*"))

	replica := redistest.StartReplica(t, master)
	proxy := redistest.StartProxy(t, master.Addr, 0)
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxy.Addr}))
	require.NoError(t, client.Incr(t.Context(), "b").Err())
	redistest.FailOver(master, replica)
	proxy.Retarget(replica.Addr)
	assert.EqualValues(t, 4, client.Incr(t.Context(), "b").Val())

	replica.Kill()
	master.RestartEmpty()
	assert.Empty(t, master.Keys())
}

func TestFreeAddrGivesNoAddressTwice(t *testing.T) {
	given := map[string]bool{}
	for range 400 {
		given[redistest.FreeAddr(t)] = true
	}
	assert.Len(t, given, 400)
}
