package e2e

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// network is the path from some clients to their servers. Unlike a [redistest.Proxy] it
// can refuse connections, and it reaches every node of a cluster.
type network struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: errors.New("no route to host")}
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err == nil {
		n.conns = append(n.conns, conn)
	}
	return conn, err
}

// refuse lets no new connection be made.
func (n *network) refuse() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = true
}

// cut closes the connections, and refuses new ones.
func (n *network) cut() {
	n.refuse()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	n.conns = nil
}

func (n *network) mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = false
}

func (n *network) client(t *testing.T, addr string) *redis.Client {
	return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: addr, Dialer: n.dial}))
}

// outage is a server that keeps its data, and one way for its clients to lose it.
type outage struct {
	server     *redistest.Server
	connect    func() redis.UniversalClient
	begin, end func()
	// losesCalls says that nobody can know what became of the first calls of the outage.
	losesCalls bool
}

// eachOutage runs a test for each way in which a server can fail.
func eachOutage(t *testing.T, test func(*testing.T, outage)) {
	for _, name := range []string{"killed", "frozen", "cut off", "cut off in silence"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no")
			path, addr := new(network), server.Addr
			o := outage{server: server, connect: func() redis.UniversalClient { return path.client(t, addr) }}
			switch name {
			case "killed":
				o.begin, o.end = server.Kill, server.Start
			case "frozen":
				o.begin, o.end = server.Freeze, server.Thaw
			case "cut off":
				o.begin, o.end = path.cut, path.mend
			default:
				proxy := redistest.StartProxy(t, server.Addr, 0)
				addr = proxy.Addr
				o.losesCalls = true
				o.begin = func() {
					path.refuse()
					proxy.Silence()
				}
				o.end = func() {
					proxy.Cut()
					path.mend()
				}
			}
			test(t, o)
		})
	}
}

// connector returns a new client that goes through a network.
type connector = func(*network) redis.UniversalClient

// eachTopology runs a test on one server and on a cluster.
func eachTopology(t *testing.T, test func(t *testing.T, connect connector, servers []*redistest.Server)) {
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

// freeze stops the servers until thaw is called.
func freeze(servers ...*redistest.Server) (thaw func()) {
	for _, server := range servers {
		server.Freeze()
	}
	return func() {
		for _, server := range servers {
			server.Thaw()
		}
	}
}

// pastReadTimeout is longer than go-redis waits for a reply by default.
const pastReadTimeout = 6 * time.Second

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
