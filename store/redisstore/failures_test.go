package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// failures makes a charge by Take and by Adjust, and returns the two errors.
func failures(t *testing.T, s store.Store, ch store.Charge) []error {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, takeErr := s.Take(ctx, store.Decide, []store.Charge{ch})
	_, adjustErr := s.Adjust(ctx, []store.Change{{Op: store.Add, Quota: ch.Quota, Units: ch.Cost}})
	return []error{takeErr, adjustErr}
}

func TestRejectedCallIsNotAppliedAndNamesTheCure(t *testing.T) {
	for name, fault := range map[string]struct {
		command []any
		text    string
	}{
		"out of memory":  {[]any{"config", "set", "maxmemory", 1}, "OOM: Redis has reached maxmemory"},
		"a replica":      {[]any{"replicaof", "127.0.0.1", redistest.Prepare(t).Port}, "READONLY: the server is a replica"},
		"wrong password": {[]any{"acl", "setuser", "app", "resetpass", ">other"}, "WRONGPASS"},
		"no EVALSHA":     {[]any{"acl", "setuser", "app", "-evalsha"}, "may not run EVALSHA; grant it with +evalsha"},
		"no EVAL":        {[]any{"acl", "setuser", "app", "-eval"}, "may not run EVAL; grant it with +eval"},
		"no TIME":        {[]any{"acl", "setuser", "app", "-time"}, " +time"},
		"no keys":        {[]any{"acl", "setuser", "app", "resetkeys"}, "~rate_limit:*"},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all")
			server.Do(fault.command...)
			s := storeAt(t, &redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})
			for _, err := range failures(t, s, charge(1, 5, time.Hour)) {
				require.ErrorIs(t, err, store.ErrNotApplied)
				assert.ErrorContains(t, err, fault.text)
			}
			assert.Empty(t, server.Keys())
		})
	}
}

func TestOnlyADeniedReadProvesThatAScriptWroteNothing(t *testing.T) {
	for command, reads := range map[string]bool{"time": true, "getrange": true, "pexpire": false} {
		t.Run(command, func(t *testing.T) {
			server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all")
			s := storeAt(t, &redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})
			ch := charge(1, 100, time.Hour)
			for range 30 { // A long log is written in place, and then given its TTL.
				take(t, s, ch)
				time.Sleep(time.Millisecond)
			}

			server.Do("acl", "setuser", "app", "-"+command)
			for _, err := range failures(t, s, ch) {
				require.ErrorContains(t, err, "+"+command)
				assert.Equal(t, reads, errors.Is(err, store.ErrNotApplied))
			}
			server.Do("acl", "setuser", "app", "+"+command)
			assert.Equal(t, reads, usedOf(t, s, ch) == 30)
		})
	}
}

func TestMissingCommandIsNamed(t *testing.T) {
	for _, command := range []string{"TIME", "EVALSHA"} {
		server := redistest.Start(t, "--rename-command", command, "other")
		_, err := try(t, redisstore.New(server.Admin, nil), charge(1, 5, time.Hour))
		require.ErrorIs(t, err, store.ErrNotApplied)
		assert.Regexp(t, `does not offer .*`+command+`.*rename-command`, err.Error())
	}
}

func TestRefusedConnectionIsNotApplied(t *testing.T) {
	s := storeAt(t, &redis.Options{Addr: redistest.FreeAddr(t), DialerRetries: 1, PoolSize: 100})
	for _, err := range failures(t, s, charge(1, 5, time.Hour)) {
		require.ErrorIs(t, err, store.ErrNotApplied)
		assert.ErrorContains(t, err, "refused")
	}
}

func TestCallWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	s := storeAt(t, &redis.Options{Addr: proxy.Addr})
	ch := charge(1, 100, time.Hour)
	take(t, s, ch)

	proxy.LoseNextReply()
	_, err := try(t, s, ch)
	require.Error(t, err)
	require.NotErrorIs(t, err, store.ErrNotApplied)
	assert.EqualValues(t, 3, take(t, s, ch)[0].Used)
}

func TestScriptFlush(t *testing.T) {
	server := redistest.Start(t)
	s := redisstore.New(server.Client(), nil)
	ch := charge(1, 1000, time.Hour)
	want := take(t, s, ch)[0].Used
	for _, callers := range []int{1, 200} {
		server.Do("script", "flush")
		together(callers, func(int) {
			_, err := try(t, s, ch)
			assert.NoError(t, err)
		})
		want += int64(callers)
		assert.Equal(t, want, usedOf(t, s, ch))
	}
}

// TestACLLines has the lines that docs/redis.md gives.
func TestACLLines(t *testing.T) {
	t.Parallel()
	user := func(more string) []string {
		return strings.Fields("--user app on >secret ~rate_limit:* +eval +evalsha +time +getrange +set +setrange +pexpire +del +scan " + more)
	}
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"Client": func(t *testing.T) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: redistest.Start(t, user("")...).Addr, Username: "app", Password: "secret"})
		},
		"another database": func(t *testing.T) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: redistest.Start(t, user("+select")...).Addr, Username: "app", Password: "secret", DB: 1})
		},
		"failover client": func(t *testing.T) redis.UniversalClient {
			master := redistest.Start(t, user("")...)
			sentinel := redistest.StartSentinel(t, master, redistest.StartReplica(t, master))
			return redis.NewFailoverClient(&redis.FailoverOptions{
				MasterName: "main", SentinelAddrs: []string{sentinel.Addr}, Username: "app", Password: "secret",
			})
		},
		"ClusterClient": func(t *testing.T) redis.UniversalClient {
			cluster := redistest.StartCluster(t, 2, user("+cluster|slots +cluster|shards +command +asking")...)
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Masters[0].Addr}, Username: "app", Password: "secret"})
		},
		"Ring": func(t *testing.T) redis.UniversalClient {
			addrs := map[string]string{"a": redistest.Start(t, user("+ping")...).Addr, "b": redistest.Start(t, user("+ping")...).Addr}
			ring := redis.NewRing(&redis.RingOptions{Addrs: addrs, Username: "app", Password: "secret", HeartbeatFrequency: 10 * time.Millisecond})
			time.Sleep(200 * time.Millisecond) // three heartbeats that fail take a shard out
			return ring
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redisstore.New(redistest.Closing(t, connect(t)), nil)
			for caller := range uint64(8) {
				ch := charge(caller, 5, time.Hour)
				receipt := take(t, s, ch)[0].Receipt
				take(t, s, ch)
				answers, err := s.Adjust(t.Context(), []store.Change{{Op: store.Settle, Quota: ch.Quota, Units: 1, Receipt: receipt}})
				require.NoError(t, err)
				assert.EqualValues(t, 1, answers[0].Used)
				keys, _, err := s.List(t.Context(), ch.Key.Owner, "")
				require.NoError(t, err)
				require.Equal(t, []store.Key{ch.Key}, keys)
				require.NoError(t, s.Reset(t.Context(), keys))
				assert.Zero(t, usedOf(t, s, ch))
			}
			user, org := charge(1, 5, time.Hour), charge(2, 5, time.Hour)
			if s.Place(user.Key.Owner) == s.Place(org.Key.Owner) {
				take(t, s, user, org)
			}
		})
	}
}

func TestRingWithoutPingNamesTheCure(t *testing.T) {
	server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all", "-ping")
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": server.Addr}, Username: "app", Password: "secret", HeartbeatFrequency: time.Millisecond,
	})
	s := redisstore.New(redistest.Closing(t, ring), nil)
	require.Eventually(t, func() bool { return ring.Len() == 0 }, 5*time.Second, time.Millisecond)
	_, err := try(t, s, charge(1, 5, time.Hour))
	require.ErrorIs(t, err, store.ErrNotApplied)
	assert.ErrorContains(t, err, "+ping")
}
