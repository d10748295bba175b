package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// slowConn takes a while for each write.
type slowConn struct {
	net.Conn
	latency time.Duration
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.latency)
	return c.Conn.Write(p)
}

// overLink returns a client of miniredis, to which dialing and each round trip take exactly so long.
func overLink(t *testing.T, dial, latency time.Duration) *redis.Client {
	mini, direct := redistest.Mini(t)
	return redistest.Closing(t, redis.NewClient(&redis.Options{
		Addr: direct.Options().Addr, MaintNotificationsConfig: direct.Options().MaintNotificationsConfig, PoolSize: 40,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(dial)
			conn, err := mini.Dial()
			return slowConn{conn, latency}, err
		},
	}))
}

// arrivals starts n decisions, a gap apart, and returns how long the slowest took.
func arrivals(t *testing.T, s store.Store, n int, gap time.Duration) (slowest time.Duration) {
	var mu sync.Mutex
	together(n, func(i int) {
		time.Sleep(time.Duration(i) * gap)
		start := time.Now()
		_, err := try(t, s, charge(1, 1000, time.Hour))
		assert.NoError(t, err)
		mu.Lock()
		defer mu.Unlock()
		slowest = max(slowest, time.Since(start))
	})
	return slowest
}

func TestNobodyWaitsForAnotherBatchOnASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := redisstore.New(overLink(t, 0, time.Millisecond), nil)
		arrivals(t, s, 150, 120*time.Microsecond) // opens the connections
		time.Sleep(10 * time.Millisecond)
		assert.Equal(t, time.Millisecond, arrivals(t, s, 30, 130*time.Microsecond))
	})
}

func TestFewBatchesAreInProgressOnAQuickLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := overLink(t, 0, 100*time.Microsecond)
		s := redisstore.New(client, nil)
		take(t, s, charge(1, 1000, time.Hour))
		arrivals(t, s, 300, 5*time.Microsecond)
		time.Sleep(10 * time.Millisecond)
		assert.LessOrEqual(t, client.PoolStats().TotalConns, uint32(6))
	})
}

func TestNobodyWaitsForANewConnectionWhileOneIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := redisstore.New(overLink(t, time.Second, 10*time.Millisecond), nil)
		take(t, s, charge(1, 1000, time.Hour))
		assert.LessOrEqual(t, arrivals(t, s, 50, 3*time.Millisecond), 50*time.Millisecond)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 51, usedOf(t, s, charge(1, 1000, time.Hour)))
	})
}

func TestConcurrentDecisionsShareBoundedScriptCalls(t *testing.T) {
	server := redistest.Start(t)
	s := storeAt(t, &redis.Options{Addr: redistest.StartProxy(t, server.Addr, 5*time.Millisecond).Addr})
	take(t, s, charge(0, 1, time.Hour), charge(1, 1, time.Hour))

	before := server.ScriptCalls()
	together(1280, func(i int) {
		answers, err := try(t, s, charge(uint64(2+i), 1, time.Hour))
		assert.True(t, err == nil && !answers[0].Exceeded)
	})
	calls := server.ScriptCalls() - before
	assert.GreaterOrEqual(t, calls, 1280/64)
	assert.Less(t, calls, 1280/4)
}

type traceKey struct{}

func TestHookSeesTextWithinARequestsTrace(t *testing.T) {
	client := redistest.Start(t).Client()
	s := redisstore.New(client, nil)
	ch := charge(1, 5, time.Hour)
	take(t, s, ch)

	var seen atomic.Int64
	client.AddHook(afterEach(func(ctx context.Context, cmd redis.Cmder) {
		seen.Add(1)
		assert.NotNil(t, ctx.Value(traceKey{}), cmd.Name())
		assert.True(t, utf8.ValidString(cmd.String()), "%q", cmd.String())
		assert.True(t, utf8.ValidString(fmt.Sprintf("%v %+v", cmd, cmd)), "%q", cmd.String())
		// redisotel prints arguments one by one: odd strings in hexadecimal, and other types with fmt.
		for _, arg := range cmd.Args() {
			switch arg.(type) {
			case string, []byte:
			default:
				assert.True(t, utf8.ValidString(fmt.Sprint(arg)), "%q", arg)
			}
		}
	}))
	ctx := context.WithValue(t.Context(), traceKey{}, true)
	ch.Key.Name = "odd \xff\x00\xc3"
	_, err := s.Take(ctx, store.Decide, []store.Charge{ch})
	require.NoError(t, err)
	assert.Positive(t, seen.Load(), "a hook that is added late applies too")
	keys, _, err := s.List(ctx, ch.Key.Owner, "")
	require.NoError(t, err)
	require.Contains(t, keys, ch.Key)
	require.NoError(t, s.Reset(ctx, keys))
}
