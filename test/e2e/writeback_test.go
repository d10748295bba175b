package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// billed has a sliding and a calendar count of requests and of tokens. Two are
// the organisation's, and so in another slot of a cluster.
var billed = []ratelimit.Quota{
	ratelimit.Per(100, time.Hour),
	{Limit: 100, Period: ratelimit.Monthly, By: "org"},
	{Limit: 10_000, Window: 2 * time.Hour, Meter: "tokens", By: "org"},
	{Limit: 10_000, Period: ratelimit.Weekly, Meter: "tokens"},
}

func TestWriteBackIncludesRefundsAndSettlements(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, connect connector, servers []*redistest.Server) {
		ctx, call := t.Context(), inOrg("ann", 100)
		path := new(network)
		s := onDefaults(t, connect(path), billed...)
		direct := newAuditor(t, connect(new(network)), billed...)
		stored := []ratelimit.Decision{s.allow(call), s.allow(call), s.allow(call)}
		require.Equal(t, []int64{3, 3, 300, 300}, direct.usage(call))

		path.cut()
		var local []ratelimit.Decision
		for range 8 {
			d := s.allow(call)
			require.True(t, d.Allowed && d.Degraded)
			local = append(local, d)
		}
		require.NoError(t, s.Refund(ctx, local[0]))
		require.NoError(t, s.Settle(ctx, local[1], "tokens", 30))
		require.NoError(t, s.Settle(ctx, local[2], "tokens", 500))
		require.ErrorIs(t, s.Refund(ctx, stored[0]), ratelimit.ErrUnavailable)
		require.ErrorIs(t, s.Settle(ctx, stored[1], "tokens", 107), ratelimit.ErrUnavailable)

		path.mend() // No request follows, so the write-back has to find out by itself.
		direct.settlesAt(call, 9, 9, 1237, 1237)

		// A charge that has been written back can still be corrected.
		require.NoError(t, s.Refund(ctx, local[2]))
		require.NoError(t, s.Refund(ctx, local[3]))
		require.NoError(t, s.Settle(ctx, local[4], "tokens", 1))
		require.NoError(t, s.Settle(ctx, local[5], "tokens", 1000))
		require.NoError(t, s.Refund(ctx, stored[0]))
		direct.settlesAt(call, 7, 7, 1438, 1438)
		allKeysExpire(t, servers...)
		assert.NotContains(t, s.logged(), "dropped")
	})
}

// swallowing loses the first script about a calendar count that is sent while it is armed,
// and its connection with it.
type swallowing struct {
	net.Conn
	armed *atomic.Bool
}

func (c swallowing) Write(p []byte) (int, error) {
	// A script with an empty input only tries the connection, and is safely sent again.
	const emptyInput = "\r\n$0\r\n"
	sent := string(p)
	if strings.Contains(sent, "}:month:") && !strings.Contains(sent, emptyInput) && c.armed.Swap(false) {
		return len(p), c.Close()
	}
	return c.Conn.Write(p)
}

func TestWriteBackThatNeverArrivesGivesNoNewAllowance(t *testing.T) {
	t.Parallel()
	path, armed := new(network), new(atomic.Bool)
	dial := func(ctx context.Context, kind, addr string) (net.Conn, error) {
		conn, err := path.dial(ctx, kind, addr)
		if err != nil {
			return nil, err
		}
		return swallowing{conn, armed}, nil
	}
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Dialer: dial})
	s := onDefaults(t, redistest.Closing(t, client), monthly(10))
	require.Equal(t, 2, s.admits(2, own("ann")))
	path.cut()
	require.Equal(t, 8, s.admits(15, own("ann")))
	armed.Store(true)
	path.mend()
	s.awaitLogged("dropped=")
	require.False(t, armed.Load())
	s.awaitExact()
	assert.Zero(t, s.admits(15, own("ann")))
}

func TestLoginsThatEndInAnOutageCountNoFailure(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		failures := ratelimit.Quota{Limit: 5, Window: 15 * time.Minute, Statuses: []string{"401"}}
		s := onDefaults(t, o.connect(), failures)
		var checking sync.WaitGroup
		checking.Add(5)
		begin := sync.OnceFunc(o.begin)
		login := s.Limit("own", failures)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			checking.Done()
			checking.Wait()
			begin()
			w.WriteHeader(http.StatusNoContent)
		}))
		require.Equal(t, 5, together(5, func(int) bool {
			w := httptest.NewRecorder()
			r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
			r.Header.Set("User", "ann")
			login.ServeHTTP(w, r)
			return w.Code == http.StatusNoContent
		}))
		o.end()
		s.awaitWritten()
		auditor := newAuditor(t, o.server.Client(), failures)
		if o.losesCalls { // A refund that may have arrived is not sent again.
			unrefunded := auditor.usage(own("ann"))[0]
			if unrefunded > 0 { // None is lost if each needed a new connection.
				s.awaitLogged("dropped=")
			}
			assert.LessOrEqual(t, unrefunded, int64(s.dropped()))
			return
		}
		auditor.settlesAt(own("ann"), 0)
		assert.True(t, s.allow(own("ann")).Allowed)
	})
}

// admitStrangers has so many new callers admitted, once each.
func (s *service) admitStrangers(callers int) {
	const workers = 100
	var admitted atomic.Int64
	together(workers, func(int) bool {
		for range callers / workers {
			admitted.Add(int64(s.admits(1, s.stranger())))
		}
		return true
	})
	require.EqualValues(s.t, callers, admitted.Load())
}

// chargedOnce returns how many of the first strangers have used exactly one unit.
func (s *service) chargedOnce(callers int) int {
	const workers = 100
	var exact atomic.Int64
	together(workers, func(int) bool {
		for range callers / workers {
			d, err := s.Peek(s.t.Context(), s.stranger())
			if assert.NoError(s.t, err) && d.Quotas[0].Used == 1 {
				exact.Add(1)
			}
		}
		return true
	})
	return int(exact.Load())
}

func TestShutdownWritesTenThousandCharges(t *testing.T) {
	const callers = 10_000
	server := redistest.Start(t)
	s := onDefaults(t, server.Client(), monthly(100))
	server.Freeze()
	s.admitStrangers(callers)
	server.Thaw()

	ctx, cancel := context.WithTimeout(t.Context(), 3*patient)
	defer cancel()
	require.NoError(t, s.Shutdown(ctx))
	assert.Len(t, server.Admin.Keys(ctx, "*:month:*").Val(), callers)
	assert.Equal(t, callers, newAuditor(t, server.Client(), monthly(100)).chargedOnce(callers))
}

func TestALargeBacklogIsWrittenWholeAndCausesNoSecondOutage(t *testing.T) {
	needsLong(t)
	const callers = 40_000
	server := redistest.Start(t)
	s := onDefaults(t, server.Client(), monthly(limit))
	s.exhaust(own("used up"), false)
	atRest := runtime.NumGoroutine()

	server.Freeze()
	s.admitStrangers(callers)
	assert.Less(t, runtime.NumGoroutine()-atRest, 50)
	assert.False(t, s.allow(own("used up")).Allowed)
	server.Thaw()
	s.awaitExact()
	redistest.Await(t, func() error {
		require.False(t, s.allow(own("meanwhile")).Degraded, s.logged())
		if unwritten := s.Health().Unwritten; unwritten > 0 {
			return fmt.Errorf("%d are unwritten", unwritten)
		}
		return nil
	})
	redistest.Await(t, func() error {
		if more := runtime.NumGoroutine() - atRest; more > 0 {
			return fmt.Errorf("%d goroutines more than at rest", more)
		}
		return nil
	})
	s.loggedOneOutage()
	assert.Equal(t, callers, newAuditor(t, server.Client(), monthly(limit)).chargedOnce(callers))
}

// evictAll fills a server with another application's cache, until volatile-lru has taken all of the limiter's keys.
func evictAll(server *redistest.Server) {
	const fill = `
		redis.call('SET', 'cache:' .. ARGV[1], string.rep('x', 100000), 'EX', 60)
		return #redis.call('KEYS', 'rate_limit:*')`
	server.Do("config", "set", "maxmemory-policy", "volatile-lru")
	server.Do("config", "set", "maxmemory", "4mb")
	defer server.Do("config", "set", "maxmemory", 0) // or it would go on to evict what is put back
	for n := 0; ; n++ {
		left, err := server.Admin.Eval(context.Background(), fill, nil, n).Int()
		if err != nil || left == 0 {
			return
		}
	}
}

func TestWhatRedisLosesIsPutBackAndLogged(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*redistest.Server){"empty restart": (*redistest.Server).RestartEmpty, "volatile-lru": evictAll} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			f := startFleet(t, func() redis.UniversalClient { return server.Client() }, monthly(100))
			block := ratelimit.Override{Key: "abuser", Block: true, Until: time.Now().Add(time.Hour)}
			require.NoError(t, newAuditor(t, server.Client(), monthly(100)).SetOverride(t.Context(), block))
			allBlock := func() bool {
				return together(len(f), func(i int) bool { return f[i].allow(own("abuser")).Blocked }) == len(f)
			}
			require.Eventually(t, allBlock, patient, 20*time.Millisecond)
			require.Equal(t, 60, f.spread(60, own("ann")))

			lose(server)
			require.Empty(t, server.Admin.Keys(t.Context(), "*:month:*").Val())
			require.Eventually(t, func() bool {
				assert.True(t, allBlock())
				return newAuditor(t, server.Client(), monthly(100)).allow(own("abuser")).Blocked
			}, patient, 100*time.Millisecond)
			for _, s := range f {
				s.awaitExact()
			}
			assert.Equal(t, 40, f.spread(100, own("ann")))
			newAuditor(t, server.Client(), monthly(100)).settlesAt(own("ann"), 100)
			for _, s := range f {
				assert.Equal(t, 1, strings.Count(s.logged(), "the store has lost data"), s.logged())
			}
		})
	}
}

func TestWhatIsServedDuringAFailoverReachesTheNewMaster(t *testing.T) {
	needsLong(t)
	t.Parallel()
	type deployment struct {
		master, replica *redistest.Server
		connect         func() redis.UniversalClient
	}
	for name, start := range map[string]func(*testing.T) deployment{
		"sentinel": func(t *testing.T) deployment {
			master := redistest.Start(t)
			replica := redistest.StartReplica(t, master)
			sentinels := []string{redistest.StartSentinel(t, master, replica).Addr}
			return deployment{master, replica, func() redis.UniversalClient {
				return redistest.Closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: sentinels}))
			}}
		},
		"cluster": func(t *testing.T) deployment {
			cluster := redistest.StartCluster(t, 3, quickFailover...)
			replica := cluster.AddReplica(cluster.Masters[0], quickFailover...)
			return deployment{cluster.Masters[0], replica, func() redis.UniversalClient { return cluster.Client() }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			f := startFleet(t, d.connect, monthly(100))
			f.awaitCounted()
			call := f[0].userOn(d.master)
			admitted := 1 + f.spread(39, call)
			require.Eventually(t, func() bool {
				return d.master.Info("replication", "master_repl_offset") == d.replica.Info("replication", "master_repl_offset")
			}, patient, 10*time.Millisecond)

			d.master.Kill()
			admitted += f.flood(150, call)
			f.awaitWritten()
			admitted += f.flood(150, call)
			assert.InDelta(t, 105, admitted, 5)
			newAuditor(t, d.connect(), monthly(100)).settlesAt(call, int64(admitted))
		})
	}
}
