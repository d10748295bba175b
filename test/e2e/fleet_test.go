package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// patient is a Timeout that a busy machine does not reach.
const patient = 10 * time.Second

// newInstance returns a service whose route "own" has these quotas. It knows the
// key "org" and the meter "tokens".
func newInstance(t *testing.T, client redis.UniversalClient, opts ratelimit.Options, quotas ...ratelimit.Quota) *service {
	s := &service{t: t}
	opts.User, opts.Logger = ratelimit.Header("User"), slog.New(slog.NewTextHandler(s, nil))
	opts.Keys, opts.Meters = map[string]ratelimit.KeyFunc{"org": nil}, map[string]func(*http.Request) int64{"tokens": nil}
	var err error
	s.Limiter, err = ratelimit.New(redisstore.New(client, nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"own": quotas, "probe": {ratelimit.Per(1e9, time.Second)}},
	}, &opts)
	require.NoError(t, err)
	return s
}

func inOrg(user string, tokens int64) ratelimit.Call {
	return ratelimit.Call{Route: "own", User: user, Keys: map[string]string{"org": "acme"}, Costs: map[string]int64{"tokens": tokens}}
}

// admits makes n calls one after another, and returns how many passed.
func (s *service) admits(n int, c ratelimit.Call) (admitted int) {
	for range n {
		if s.allow(c).Allowed {
			admitted++
		}
	}
	return admitted
}

// usage returns what the store holds for each of a call's quotas.
func (s *service) usage(c ratelimit.Call) (used []int64) {
	s.t.Helper()
	d, err := s.Peek(s.t.Context(), c)
	require.NoError(s.t, err)
	for _, u := range d.Quotas {
		used = append(used, u.Used)
	}
	return used
}

// settlesAt checks that the store comes to hold this usage, and keeps to it.
func (s *service) settlesAt(c ratelimit.Call, want ...int64) {
	s.t.Helper()
	for end := time.Now().Add(5 * time.Second); !assert.ObjectsAreEqual(want, s.usage(c)) && time.Now().Before(end); {
		time.Sleep(20 * time.Millisecond)
	}
	time.Sleep(300 * time.Millisecond)
	assert.Equal(s.t, want, s.usage(c))
}

// awaitExact waits until the store makes the decisions again.
func (s *service) awaitExact() {
	s.t.Helper()
	redistest.Await(s.t, func() error {
		if s.allow(ratelimit.Call{Route: "probe", User: "probe"}).Degraded {
			return errors.New("still degraded: " + s.logged())
		}
		return nil
	})
}

// awaitOutage fails calls that do not matter, until the service has stopped asking the store.
func (s *service) awaitOutage() {
	for i := range 40 {
		s.allow(ratelimit.Call{Route: "probe", User: fmt.Sprint(i)})
	}
}

// network is the path from some clients to their servers.
type network struct {
	wrap func(net.Conn) net.Conn // may be nil

	mu     sync.Mutex
	down   bool
	silent bool
	conns  []net.Conn
}

type networkConn struct {
	net.Conn
	raw     syscall.Conn
	network *network
}

// SyscallConn lets go-redis see that an idle connection was closed, as it does without this wrapper.
func (c networkConn) SyscallConn() (syscall.RawConn, error) { return c.raw.SyscallConn() }

func (c networkConn) Write(p []byte) (int, error) {
	c.network.mu.Lock()
	silent := c.network.silent
	c.network.mu.Unlock()
	if silent {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: errors.New("no route to host")}
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err != nil {
		return nil, err
	}
	raw := conn.(syscall.Conn)
	if n.conns = append(n.conns, conn); n.wrap != nil {
		conn = n.wrap(conn)
	}
	return networkConn{conn, raw, n}, nil
}

func (n *network) set(down, silent bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if down || n.silent {
		for _, conn := range n.conns {
			_ = conn.Close()
		}
		n.conns = nil
	}
	n.down, n.silent = down, silent
}

// cut closes the connections, and refuses new ones.
func (n *network) cut() { n.set(true, false) }

// swallow loses all that the clients send, and tells them nothing.
func (n *network) swallow() { n.set(false, true) }

func (n *network) mend() { n.set(false, false) }

func (n *network) client(t *testing.T, addr string) *redis.Client {
	return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: addr, Dialer: n.dial}))
}

// failingServer is a server that keeps its data through a restart, and a way to make it fail.
type failingServer struct {
	*redistest.Server
	network    network
	fail, back func()
}

// eachOutage runs a test for each way in which a server can fail.
func eachOutage(t *testing.T, test func(*testing.T, *failingServer)) {
	for _, name := range []string{"killed", "frozen", "cut off", "cut off in silence"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &failingServer{Server: redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no")}
			switch name {
			case "killed":
				s.fail, s.back = s.Kill, s.Start
			case "frozen":
				s.fail, s.back = s.Freeze, s.Thaw
			case "cut off":
				s.fail, s.back = s.network.cut, s.network.mend
			default:
				s.fail, s.back = s.network.swallow, s.network.mend
			}
			test(t, s)
		})
	}
}

func (s *failingServer) instance(t *testing.T, instances int, quotas ...ratelimit.Quota) *service {
	return newInstance(t, s.network.client(t, s.Addr), ratelimit.Options{Instances: instances}, quotas...)
}

func TestFlappingGivesNoNewAllowance(t *testing.T) {
	needsLong(t)
	eachOutage(t, func(t *testing.T, server *failingServer) {
		services := map[string]*service{
			"sliding":  server.instance(t, 1, ratelimit.Per(10, time.Hour)),
			"calendar": server.instance(t, 1, ratelimit.Quota{Limit: 10, Period: ratelimit.Monthly}),
		}
		for name, s := range services {
			s.awaitExact()
			require.Equal(t, 2, s.admits(2, own(name)))
		}
		admitted := map[string]int{"sliding": 2, "calendar": 2}
		for range 4 {
			server.fail()
			for name, s := range services {
				admitted[name] += s.admits(15, own(name))
			}
			server.back()
			for name, s := range services {
				s.awaitExact()
				admitted[name] += s.admits(15, own(name))
			}
		}
		t.Logf("admitted of 10: %v", admitted)
		assert.Equal(t, map[string]int{"sliding": 10, "calendar": 10}, admitted)
	})
}

func TestFleetStaysNearTheLimit(t *testing.T) {
	needsLong(t)
	for _, before := range []int{0, 40, 100} {
		t.Run(fmt.Sprint(before, " used before"), func(t *testing.T) {
			eachOutage(t, func(t *testing.T, server *failingServer) {
				var fleet [4]*service
				for i := range fleet {
					fleet[i] = server.instance(t, len(fleet), ratelimit.Per(100, time.Hour))
					fleet[i].awaitExact()
				}
				healthy := 0
				for i := range before {
					healthy += fleet[i%len(fleet)].admits(1, own("ann"))
				}
				flood := func() int {
					var admitted atomic.Int64
					together(len(fleet), func(i int) bool { return admitted.Add(int64(fleet[i].admits(150, own("ann")))) > 0 })
					return int(admitted.Load())
				}
				server.fail()
				during := flood()
				server.back()
				for _, s := range fleet {
					s.awaitExact()
				}
				time.Sleep(time.Second) // for the write-back
				after := flood()
				t.Logf("admitted of 100: %d before, %d during the outage and %d after", healthy, during, after)
				assert.InDelta(t, 100, healthy+during, 10)
				assert.InDelta(t, 100, healthy+during+after, 10)
			})
		})
	}
}

func TestOverloadStaysNearTheLimit(t *testing.T) {
	needsLong(t)
	s := newInstance(t, redistest.Start(t).Client(), ratelimit.Options{Instances: 1}, ratelimit.Per(1000, time.Hour))
	s.awaitExact()
	var admitted, degraded atomic.Int64
	var busy, done atomic.Bool
	var wg sync.WaitGroup
	// Each of these keeps a CPU for 10 ms at a time, so a goroutine that wakes waits past the Timeout.
	for range 40 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for !done.Load() {
				if !busy.Load() {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	for range 100 {
		wg.Go(func() {
			for ; !done.Load(); time.Sleep(100 * time.Millisecond) {
				d := s.allow(own("ann"))
				if d.Allowed {
					admitted.Add(1)
				}
				if d.Degraded {
					degraded.Add(1)
				}
			}
		})
	}
	for range 3 {
		time.Sleep(200 * time.Millisecond)
		busy.Store(true)
		time.Sleep(time.Second)
		busy.Store(false)
	}
	done.Store(true)
	wg.Wait()
	s.awaitExact()
	admitted.Add(int64(s.admits(1500, own("ann"))))
	t.Logf("admitted %d of 1,000; %d decisions were degraded", admitted.Load(), degraded.Load())
	assert.Positive(t, degraded.Load(), "the process was not busy enough")
	assert.InDelta(t, 1000, admitted.Load(), 100)
}

// billed has a sliding and a calendar count of requests and of tokens. Two are
// the organisation's, and so in another slot of a cluster.
var billed = []ratelimit.Quota{
	ratelimit.Per(100, time.Hour),
	{Limit: 100, Period: ratelimit.Monthly, By: "org"},
	{Limit: 10_000, Window: 2 * time.Hour, Meter: "tokens", By: "org"},
	{Limit: 10_000, Period: ratelimit.Weekly, Meter: "tokens"},
}

// eachTopology runs a test on one server and on a cluster. connect returns a new
// client that goes through the network.
func eachTopology(t *testing.T, test func(t *testing.T, connect func(*network) redis.UniversalClient, servers []*redistest.Server)) {
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t, appUser()...)
		test(t, func(n *network) redis.UniversalClient {
			return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: n.dial, Username: "app", Password: password}))
		}, []*redistest.Server{server})
	})
	t.Run("cluster", func(t *testing.T) {
		needsLong(t)
		t.Parallel()
		cluster, client := clusterAsApp(t, 3)
		test(t, func(n *network) redis.UniversalClient {
			opts := &redis.ClusterOptions{Addrs: client.Options().Addrs, Dialer: n.dial, Username: "app", Password: password}
			return redistest.Closing(t, redis.NewClusterClient(opts))
		}, cluster.Masters)
	})
}

func allKeysExpire(t *testing.T, servers ...*redistest.Server) {
	t.Helper()
	keys := 0
	for _, server := range servers {
		for _, key := range server.Keys() {
			keys++
			assert.NotEqual(t, time.Duration(-1), server.Admin.PTTL(t.Context(), key).Val(), "%s has no TTL", key)
		}
	}
	assert.Positive(t, keys)
}

func TestWriteBackIncludesRefundsAndSettlements(t *testing.T) {
	eachTopology(t, func(t *testing.T, connect func(*network) redis.UniversalClient, servers []*redistest.Server) {
		ctx, path, call := t.Context(), new(network), inOrg("ann", 100)
		s := newInstance(t, connect(path), ratelimit.Options{Instances: 1, Timeout: time.Second}, billed...)
		direct := newInstance(t, connect(new(network)), ratelimit.Options{Timeout: patient}, billed...)
		stored := []ratelimit.Decision{s.allow(call), s.allow(call), s.allow(call)}
		require.Equal(t, []int64{3, 3, 300, 300}, direct.usage(call))

		path.cut()
		s.awaitOutage()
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

// lostWriteBack lets a server apply the first script that is sent about a calendar
// count while it is armed, and closes the connection in place of the reply.
type lostWriteBack struct {
	armed, lost atomic.Bool
}

type lostWriteBackConn struct {
	net.Conn
	*lostWriteBack
	doomed bool
}

func (c *lostWriteBackConn) Write(p []byte) (int, error) {
	c.doomed = c.doomed || c.armed.Load() && strings.Contains(string(p), "}:month:")
	return c.Conn.Write(p)
}

func (c *lostWriteBackConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed && n > 0 && p[0] != '-' && !c.lost.Swap(true) {
		return 0, errors.Join(c.Close(), net.ErrClosed)
	}
	return n, err
}

func TestWriteBackIsAppliedOnceWhenItsReplyIsLost(t *testing.T) {
	eachTopology(t, func(t *testing.T, connect func(*network) redis.UniversalClient, _ []*redistest.Server) {
		fault, call := new(lostWriteBack), inOrg("ann", 100)
		path := &network{wrap: func(conn net.Conn) net.Conn { return &lostWriteBackConn{Conn: conn, lostWriteBack: fault} }}
		s := newInstance(t, connect(path), ratelimit.Options{Instances: 1, Timeout: time.Second}, billed...)
		direct := newInstance(t, connect(new(network)), ratelimit.Options{Timeout: patient}, billed...)
		require.False(t, s.allow(call).Degraded)
		path.cut()
		s.awaitOutage()
		require.Equal(t, 20, s.admits(20, call))

		fault.armed.Store(true)
		path.mend()
		direct.settlesAt(call, 21, 21, 2100, 2100)
		assert.True(t, fault.lost.Load())
		assert.Eventually(t, func() bool { return strings.Contains(s.logged(), "dropped=") }, 5*time.Second, 20*time.Millisecond)
		s.awaitExact()
		assert.Equal(t, 79, s.admits(100, call))
	})
}

// swallowedWriteBack loses the first script about a calendar count that is sent while it is armed.
type swallowedWriteBack struct {
	net.Conn
	armed *atomic.Bool
}

func (c swallowedWriteBack) Write(p []byte) (int, error) {
	// A script with an empty input only tries the connection, and is safely sent again.
	const emptyInput = "\r\n$0\r\n"
	if sent := string(p); strings.Contains(sent, "}:month:") && !strings.Contains(sent, emptyInput) && c.armed.Swap(false) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestWriteBackThatNeverArrivesGivesNoNewAllowance(t *testing.T) {
	needsLong(t)
	t.Parallel()
	armed := new(atomic.Bool)
	path := &network{wrap: func(conn net.Conn) net.Conn { return swallowedWriteBack{conn, armed} }}
	s := newInstance(t, path.client(t, redistest.Start(t).Addr), ratelimit.Options{Instances: 1, Timeout: time.Second},
		ratelimit.Quota{Limit: 10, Period: ratelimit.Monthly})
	require.Equal(t, 2, s.admits(2, own("ann")))
	path.cut()
	s.awaitOutage()
	require.Equal(t, 8, s.admits(15, own("ann")))
	armed.Store(true)
	path.mend()
	// The lost script may also hold the calls of awaitOutage, so the number dropped varies.
	require.Eventually(t, func() bool { return !armed.Load() && strings.Contains(s.logged(), "dropped=") }, patient, 20*time.Millisecond)
	s.awaitExact()
	assert.Zero(t, s.admits(15, own("ann")))
}

func TestWrittenBackChargesEndWithTheirWindow(t *testing.T) {
	needsLong(t)
	const window = 3 * time.Second
	server, path := redistest.Start(t), new(network)
	s := newInstance(t, path.client(t, server.Addr), ratelimit.Options{Instances: 1}, ratelimit.Per(10, window))
	direct := newInstance(t, server.Client(), ratelimit.Options{Timeout: patient}, ratelimit.Per(10, window))
	path.cut()
	s.awaitOutage()
	first := time.Now()
	require.Equal(t, 10, s.admits(12, own("ann")))
	last := time.Now()
	time.Sleep(time.Second)
	path.mend()
	direct.settlesAt(own("ann"), 10)
	redistest.Await(t, func() error {
		if direct.usage(own("ann"))[0] == 10 {
			return errors.New("the charges still count")
		}
		return nil
	})
	assert.GreaterOrEqual(t, time.Since(first), window-2*time.Millisecond)
	assert.Less(t, time.Since(last), window+slack)
}

func TestAMillionCallersDuringAnOutageOfAFleet(t *testing.T) {
	needsLong(t)
	server := redistest.Start(t)
	s := newInstance(t, server.Client(), ratelimit.Options{Instances: 4},
		ratelimit.Per(limit, time.Hour), ratelimit.Quota{Limit: 1000, Period: ratelimit.Monthly})
	heap := heapMB()
	crowd := func(each int) {
		together(200, func(int) bool {
			for range each {
				s.allow(s.stranger())
			}
			return true
		})
	}
	crowd(500) // fills the memory of usage seen
	server.Freeze()
	crowd(5000)
	t.Logf("%.1f MB more", heapMB()-heap)
	assert.Less(t, heapMB()-heap, 50.0)

	// The write-back causes no second outage, and reports what it had no room for.
	server.Thaw()
	s.awaitExact()
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		require.False(t, s.allow(s.stranger()).Degraded, s.logged())
	}
	assert.Contains(t, s.logged(), "dropped=")
}

func TestRefusedUserLeavesColleaguesAlone(t *testing.T) {
	needsLong(t)
	org, user := ratelimit.Quota{Limit: 200, Window: time.Hour, By: "org"}, ratelimit.Per(5, time.Hour)
	for name, quotas := range map[string][]ratelimit.Quota{"org first": {org, user}, "user first": {user, org}} {
		t.Run(name, func(t *testing.T) {
			client := redistest.StartCluster(t, 3).Client()
			opts := ratelimit.Options{Timeout: patient}
			fleet := []*service{newInstance(t, client, opts, quotas...), newInstance(t, client, opts, quotas...)}
			require.Equal(t, 5, fleet[0].admits(5, inOrg("noisy", 0)))

			var done atomic.Bool
			var wg sync.WaitGroup
			for i := range 32 {
				wg.Go(func() {
					for !done.Load() {
						// A new instance remembers no refusal, and so asks the cluster.
						s := fleet[i%2]
						if i%4 == 0 {
							s = newInstance(t, client, opts, quotas...)
						}
						assert.False(t, s.allow(inOrg("noisy", 0)).Allowed)
						time.Sleep(time.Millisecond)
					}
				})
			}
			admitted := 0
			for i := range 195 {
				admitted += fleet[i%2].admits(1, inOrg(fmt.Sprint(i), 0))
			}
			done.Store(true)
			wg.Wait()
			assert.Equal(t, 195, admitted)
			assert.False(t, fleet[0].allow(inOrg("late", 0)).Allowed)
			assert.Zero(t, fleet[0].used(own("late")))
		})
	}
}
