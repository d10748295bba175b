package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// wrapped hides which kind of client it holds.
type wrapped struct{ redis.UniversalClient }

func TestHiddenShards(t *testing.T) {
	t.Parallel()
	ring := func(t *testing.T) (*redis.Ring, []*redistest.Server) {
		shards := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
		addrs := map[string]string{"a": shards[0].Addr, "b": shards[1].Addr, "c": shards[2].Addr}
		return redistest.Closing(t, redis.NewRing(&redis.RingOptions{Addrs: addrs})), shards
	}
	for name, start := range map[string]func(*testing.T) (*redisstore.Store, []*redistest.Server){
		"a wrapped ring": func(t *testing.T) (*redisstore.Store, []*redistest.Server) {
			client, shards := ring(t)
			return redisstore.New(wrapped{client}, nil), shards
		},
		"an embedded ring": func(t *testing.T) (*redisstore.Store, []*redistest.Server) {
			client, shards := ring(t)
			return redisstore.New(struct{ *redis.Ring }{client}, nil), shards
		},
		"a wrapped cluster": func(t *testing.T) (*redisstore.Store, []*redistest.Server) {
			cluster, client := clusterAsApp(t, 3)
			return redisstore.New(wrapped{client}, nil), cluster.Masters
		},
		"twemproxy": func(t *testing.T) (*redisstore.Store, []*redistest.Server) {
			shards := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
			client := redis.NewClient(&redis.Options{Addr: redistest.StartTwemproxy(t, shards...), Protocol: 2, DisableIdentity: true})
			client.AddHook(noHello{})
			return redisstore.New(redistest.Closing(t, client), nil), shards
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			counts, shards := start(t)
			s := &service{t: t}
			var err error
			s.Limiter, err = ratelimit.New(counts, ratelimit.Policy{
				Routes:  map[string][]ratelimit.Quota{"shared": {ratelimit.Per(5, time.Hour), {Limit: 20, Window: time.Hour, By: "org"}}},
				Default: []ratelimit.Quota{ratelimit.Per(5, time.Hour)},
			}, &ratelimit.Options{
				User: ratelimit.Header("User"), Keys: map[string]ratelimit.KeyFunc{"org": nil},
				Logger: slog.New(slog.NewTextHandler(s, nil)), Timeout: 10 * time.Second,
			})
			require.NoError(t, err)

			assert.Equal(t, 64*5, together(64*20, func(i int) bool { return s.allow(own(fmt.Sprint(i % 64))).Allowed }))
			admitted := 0
			for user := range 64 {
				if s.allow(member(100 + user)).Allowed {
					admitted++
				}
			}
			assert.Equal(t, 20, admitted, "by the organisation's count")

			for _, shard := range shards {
				require.NotEmpty(t, shard.Keys())
				shard.Do("eval", "for i = 1, 25000 do redis.call('set', KEYS[1] .. i, i) end return 1", 1, "other:"+shard.Keys()[0])
			}
			for user := range 8 {
				c := ratelimit.Call{User: fmt.Sprint(user)}
				assert.EqualValues(t, 5, s.used(c), "listed over several pages")
				require.NoError(t, s.ResetAll(t.Context(), c))
				assert.Zero(t, s.used(c))
			}
			assert.Empty(t, s.logged())
		})
	}
}

// noHello is the hook that docs/redis.md gives for twemproxy.
type noHello struct{}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return redis.Nil
		}
		return next(ctx, cmd)
	}
}

func TestFailoverInsideAWrapper(t *testing.T) {
	needsLong(t)
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, quickFailover...)
	master := cluster.Masters[0]
	replica := cluster.AddReplica(master, quickFailover...)
	s := newService(t, wrapped{cluster.Client()}, 0)
	s.survivesFailover(s.userOn(master), master, replica, (*redistest.Server).Kill)
}
