package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const lease = time.Second

func inFlight(limit int64, lease time.Duration) ratelimit.Quota {
	return ratelimit.Quota{Limit: limit, InFlight: true, Lease: lease}
}

func TestFourInstancesShareTheirSlots(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, connect connector, _ []*redistest.Server) {
		var fleet [4]*service
		for i := range fleet {
			fleet[i] = newInstance(t, connect(new(network)), ratelimit.Options{Timeout: patient},
				inFlight(5, time.Minute), ratelimit.Quota{Limit: 1e6, Period: ratelimit.Monthly, By: "org"})
		}
		var running, full, done atomic.Int64
		call := inOrg("ann", 0)
		together(32, func(i int) bool {
			for s := fleet[i%len(fleet)]; done.Load() < 300 && !t.Failed(); {
				err := s.Run(t.Context(), s.allow(call), func(context.Context) error {
					now := running.Add(1)
					defer running.Add(-1)
					if assert.LessOrEqual(t, now, int64(5)); now == 5 {
						full.Add(1)
					}
					time.Sleep(5 * time.Millisecond)
					done.Add(1)
					return nil
				})
				if errors.Is(err, ratelimit.ErrRefused) {
					time.Sleep(time.Millisecond)
				} else {
					assert.NoError(t, err)
				}
			}
			return true
		})
		assert.Positive(t, full.Load(), "the limit was never reached")
		assert.Equal(t, []int64{0, done.Load()}, fleet[0].usage(call))
	})
}

func TestKilledProcessFreesItsSlots(t *testing.T) {
	needsLong(t)
	const serverVariable = "SLOT_HOLDER_REDIS"
	if addr := os.Getenv(serverVariable); addr != "" { // This is the process to be killed.
		s := newInstance(t, redis.NewClient(&redis.Options{Addr: addr}), ratelimit.Options{Timeout: patient}, inFlight(1, lease))
		require.NoError(t, s.Run(t.Context(), s.allow(own("ann")), func(context.Context) error {
			fmt.Println("working")
			time.Sleep(time.Minute)
			return nil
		}))
	}
	t.Parallel()
	server := redistest.Start(t)
	s := newInstance(t, server.Client(), ratelimit.Options{Timeout: patient}, inFlight(1, lease))
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-long")
	holder.Env = append(os.Environ(), serverVariable+"="+server.Addr)
	out, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "working\n", line)

	time.Sleep(2 * lease)
	require.False(t, s.allow(own("ann")).Allowed)
	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	killed := time.Now()
	require.Eventually(t, func() bool { return s.allow(own("ann")).Allowed }, patient, 10*time.Millisecond)
	t.Logf("free after %v", time.Since(killed).Round(time.Millisecond))
	assert.Less(t, time.Since(killed), lease+slack)
}

func TestLongWorkKeepsItsSlot(t *testing.T) {
	needsLong(t)
	t.Parallel()
	server, opts := redistest.Start(t), ratelimit.Options{Timeout: patient}
	worker, other := newInstance(t, server.Client(), opts, inFlight(1, lease)), newInstance(t, server.Client(), opts, inFlight(1, lease))
	require.NoError(t, worker.Run(t.Context(), worker.allow(own("ann")), func(context.Context) error {
		for start := time.Now(); time.Since(start) < 5*lease; time.Sleep(20 * time.Millisecond) {
			if other.allow(own("ann")).Allowed {
				return fmt.Errorf("the slot was lost after %v", time.Since(start))
			}
		}
		return nil
	}))
	assert.True(t, other.allow(own("ann")).Allowed)
}

func TestRunningWorkTakesALostSlotAgain(t *testing.T) {
	t.Parallel()
	const lease = 2400 * time.Millisecond
	frozenFor := func(d time.Duration) func(*redistest.Server) {
		return func(server *redistest.Server) {
			server.Freeze()
			time.Sleep(d)
			server.Thaw()
		}
	}
	for name, fault := range map[string]func(*redistest.Server){
		"an empty restart":              (*redistest.Server).RestartEmpty,
		"a freeze of most of the lease": frozenFor(lease * 9 / 10),
		"a freeze past the lease":       frozenFor(lease * 11 / 10),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			worker := onDefaults(t, server.Client(), inFlight(1, lease))
			other := newAuditor(t, server.Client(), inFlight(1, lease))
			require.True(t, worker.work(own("cron"), func(context.Context) {
				time.Sleep(lease / 4)
				fault(server)
				back := time.Now()
				other.comesTo(own("cron"), 1)
				assert.Less(t, time.Since(back), lease/3+slack)
				for time.Since(back) < lease/2 {
					assert.False(t, other.allow(own("cron")).Allowed)
					time.Sleep(50 * time.Millisecond)
				}
			}))
			worker.awaitWritten()
			assert.True(t, other.allow(own("cron")).Allowed)
		})
	}
}

func TestASlotIsGivenBackWhileTheUsersShardIsDown(t *testing.T) {
	needsLong(t)
	t.Parallel()
	slot := ratelimit.Quota{Limit: 1, InFlight: true, By: "all"}
	all := ratelimit.Call{Route: "own", Keys: map[string]string{"all": "all"}}
	cluster := redistest.StartCluster(t, 3)
	auditor := newAuditor(t, cluster.Client(), slot)
	var slots, users *redistest.Server
	auditor.work(own("anyone"), func(context.Context) {
		at := slices.IndexFunc(cluster.Masters, func(master *redistest.Server) bool {
			return len(master.Admin.Keys(t.Context(), "*:all*").Val()) > 0
		})
		slots, users = cluster.Masters[at], cluster.Masters[(at+1)%3]
	})
	call := newAuditor(t, cluster.Client(), ratelimit.Per(100, time.Hour)).userOn(users)
	path := new(network)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{slots.Addr}, Dialer: path.dial})
	s := onDefaults(t, redistest.Closing(t, client), ratelimit.Per(100, time.Hour), slot)

	users.Kill()
	for _, brieflyFail := range []func() (mend func()){
		func() func() { return freeze(slots) },
		func() func() {
			path.cut()
			return path.mend
		},
	} {
		var mend func()
		require.True(t, s.work(call, func(context.Context) {
			auditor.comesTo(all, 1)
			mend = brieflyFail()
		}))
		time.Sleep(timeout)
		mend()
		auditor.settlesAt(all, 0)
	}
}

func TestHandlersLeakNoSlot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for name, c := range map[string]struct {
		hangsUp bool
		handle  func(w http.ResponseWriter, r *http.Request, work func())
	}{
		"returns": {handle: func(_ http.ResponseWriter, _ *http.Request, work func()) { work() }},
		"panics":  {handle: func(_ http.ResponseWriter, _ *http.Request, work func()) { work(); panic("bug") }},
		"aborts a stream": {handle: func(w http.ResponseWriter, _ *http.Request, work func()) {
			assert.NoError(t, http.NewResponseController(w).Flush())
			work()
			panic(http.ErrAbortHandler)
		}},
		"outlasts its client": {hangsUp: true, handle: func(_ http.ResponseWriter, r *http.Request, work func()) {
			<-r.Context().Done()
			work()
		}},
		"serves a WebSocket": {hangsUp: true, handle: func(w http.ResponseWriter, _ *http.Request, work func()) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				defer conn.Close()
				fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				_, _ = io.Copy(io.Discard, conn) // until the client has gone
			}
			work()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			// No lease ends during the test, so only the handler's end can free the slot.
			s := newInstance(t, server.Client(), ratelimit.Options{Timeout: patient}, ratelimit.Per(1, time.Hour))
			entered, working, finish, ended := make(chan bool), make(chan bool), make(chan bool), make(chan bool)
			limited := s.Limit("export", inFlight(1, time.Hour))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				close(entered)
				c.handle(w, r, func() { close(working); <-finish })
			}))
			site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer close(ended)
				limited.ServeHTTP(w, r)
			}))
			site.Config.ErrorLog = log.New(io.Discard, "", 0)
			site.Start()
			defer site.Close()

			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", site.Listener.Addr().String())
			require.NoError(t, err)
			defer conn.Close()
			fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: test\r\nUser: %s\r\n\r\n", name)
			if <-entered; c.hangsUp {
				require.NoError(t, conn.Close())
			}
			<-working
			call := ratelimit.Call{Route: "export", User: name}
			assert.Equal(t, []int64{1}, s.usage(call))
			close(finish)
			<-ended
			assert.Equal(t, []int64{0}, s.usage(call))
		})
	}
}

func TestFourKindsInOneDecision(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, connect connector, servers []*redistest.Server) {
		ctx := t.Context()
		s := newInstance(t, connect(new(network)), ratelimit.Options{Timeout: patient},
			ratelimit.Quota{Limit: 100, Window: time.Hour, Meter: "tokens"},
			ratelimit.Quota{Limit: 5, Period: ratelimit.Monthly, Zone: "Asia/Tokyo", By: "org"},
			inFlight(1, time.Minute),
			ratelimit.Quota{Limit: 2, Window: 2 * time.Hour, Statuses: []string{"401"}, Ban: 5 * time.Hour})
		run := func(d ratelimit.Decision, status int) {
			t.Helper()
			require.NoError(t, s.Run(ctx, d, func(ctx context.Context) error { ratelimit.SetStatus(ctx, status); return nil }))
		}
		// refusedBy checks that just one quota refuses a call, and that no other is charged for it.
		refusedBy := func(quota int, c ratelimit.Call, used ...int64) ratelimit.Decision {
			t.Helper()
			d := s.allow(c)
			require.False(t, d.Allowed)
			for i, u := range d.Quotas {
				assert.Equal(t, i == quota, u.Exceeded, "quota %d", i)
			}
			assert.Equal(t, used, s.usage(c))
			allKeysExpire(t, servers...)
			return d
		}

		held := s.allow(inOrg("ann", 60))
		refusedBy(2, inOrg("ann", 1), 60, 1, 1, 1)
		run(held, http.StatusOK)
		refusedBy(0, inOrg("ann", 41), 60, 1, 0, 0)
		run(s.allow(inOrg("ann", 1)), http.StatusUnauthorized)
		run(s.allow(inOrg("ann", 1)), http.StatusUnauthorized)
		banned := refusedBy(3, inOrg("ann", 1), 62, 3, 0, 2)
		assert.True(t, banned.Binding.Banned)
		assert.InDelta(t, 5*time.Hour, banned.RetryAfter, float64(time.Minute))
		run(s.allow(inOrg("bob", 1)), http.StatusOK)
		run(s.allow(inOrg("bob", 1)), http.StatusOK)
		refusedBy(1, inOrg("bob", 1), 2, 5, 0, 0)

		require.NoError(t, s.ResetAll(ctx, inOrg("ann", 0)))
		assert.True(t, s.allow(inOrg("ann", 100)).Allowed)
		assert.Empty(t, s.logged())
	})
}
