package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// withoutHello is the hook that twemproxy needs.
type withoutHello struct{ afterEach }

func (withoutHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return redis.Nil
		}
		return next(ctx, cmd)
	}
}

func TestOneServerDecidesSeveralOwnersInOneCallFromTheStart(t *testing.T) {
	server := redistest.Start(t)
	s := redisstore.New(server.Client(), nil)
	user, org := charge(1, 5, time.Hour), charge(2, 5, time.Hour)
	require.Equal(t, s.Place(user.Key.Owner), s.Place(org.Key.Owner))
	take(t, s, user, org)
	assert.Len(t, server.Keys(), 2, "no marker is left")

	before := server.ScriptCalls()
	take(t, s, user, org)
	assert.Equal(t, before+1, server.ScriptCalls())
}

func TestFullServerIsNotTakenForShards(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "1")
	s := redisstore.New(server.Client(), nil)
	user, org := charge(1, 5, time.Hour), charge(2, 5, time.Hour)
	_, err := try(t, s, user, org)
	require.ErrorIs(t, err, store.ErrNotApplied)

	server.Do("config", "set", "maxmemory", 0)
	assert.Eventually(t, func() bool {
		_, err := try(t, s, user, org)
		return err == nil
	}, 10*time.Second, 50*time.Millisecond)
}

func TestHiddenShardsAreFoundOut(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T) *redis.Client{
		"twemproxy": func(t *testing.T) *redis.Client {
			addr := redistest.StartTwemproxy(t, redistest.Start(t), redistest.Start(t))
			client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true}))
			client.AddHook(withoutHello{func(context.Context, redis.Cmder) {}})
			return client
		},
		"a server that enforces slots": func(t *testing.T) *redis.Client { return redistest.StartCluster(t, 1).Masters[0].Client() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connect(t)
			s := redisstore.New(client, nil)
			user, org := charge(100, 5, time.Hour), charge(101, 5, time.Hour)
			_, err := try(t, s, user, org)
			require.ErrorIs(t, err, store.ErrSplit)
			require.ErrorIs(t, err, store.ErrNotApplied)
			assert.NotEqual(t, s.Place(user.Key.Owner), s.Place(org.Key.Owner))
			assert.Zero(t, usedOf(t, s, user))

			// A store that has yet to find out keeps concurrent callers apart too.
			s = redisstore.New(client, nil)
			together(32*10, func(i int) {
				_, err := try(t, s, charge(uint64(i%32), 100, time.Hour))
				assert.NoError(t, err)
			})
			s = redisstore.New(client, nil)
			for caller := range uint64(32) {
				ch := charge(caller, 100, time.Hour)
				assert.EqualValues(t, 10, usedOf(t, s, ch))
				keys, _, err := s.List(t.Context(), ch.Key.Owner, "")
				require.NoError(t, err)
				assert.Equal(t, []store.Key{ch.Key}, keys)
			}
		})
	}
}

func TestEndpointThatStartsToEnforceSlots(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	s := storeAt(t, &redis.Options{Addr: proxy.Addr})
	user, org := charge(1, 5, time.Hour), charge(2, 5, time.Hour)
	take(t, s, user, org)

	proxy.Retarget(redistest.StartCluster(t, 1).Masters[0].Addr)
	assert.Eventually(t, func() bool {
		_, err := try(t, s, user, org)
		return err != nil && s.Place(user.Key.Owner) != s.Place(org.Key.Owner)
	}, 5*time.Second, time.Millisecond)
	_, err := try(t, s, user, org)
	assert.ErrorIs(t, err, store.ErrSplit)
}

func TestTwemproxyRefusesTheDefaultHandshake(t *testing.T) {
	s := storeAt(t, &redis.Options{Addr: redistest.StartTwemproxy(t, redistest.Start(t))})
	_, err := try(t, s, charge(1, 5, time.Hour))
	require.ErrorIs(t, err, store.ErrNotApplied)
	assert.ErrorContains(t, err, "HELLO")
}

func TestPlainClientOnAClusterNodeNamesTheCure(t *testing.T) {
	t.Parallel()
	s := redisstore.New(redistest.StartCluster(t, 2).Masters[0].Client(), nil)
	var err error
	for caller := uint64(0); err == nil; caller++ {
		_, err = try(t, s, charge(caller, 5, time.Hour))
	}
	require.ErrorIs(t, err, store.ErrNotApplied)
	assert.ErrorContains(t, err, "redis.NewClusterClient")
}

func TestListPagesThroughALargeDatabase(t *testing.T) {
	server := redistest.Start(t)
	server.Do("eval", "for i = 1, 50000 do redis.call('set', 'other' .. i, i) end return 1", 0)
	s := redisstore.New(server.Client(), nil)
	var want, got []store.Key
	for i := range 20 {
		ch := charge(1, 1, time.Duration(i+1)*time.Hour)
		take(t, s, ch)
		want = append(want, ch.Key)
	}
	pages := 0
	for cursor := ""; pages == 0 || cursor != ""; pages++ {
		keys, next, err := s.List(t.Context(), want[0].Owner, cursor)
		require.NoError(t, err)
		got = append(got, keys...)
		cursor = next
	}
	assert.Subset(t, got, want)
	assert.Subset(t, want, got)
	assert.Greater(t, pages, 1)
}
