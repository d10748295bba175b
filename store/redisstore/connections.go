package redisstore

import (
	"cmp"
	"crypto/tls"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A script whose connection turns out to be closed may or may not have run, so it
// cannot be sent again. go-redis notices an orderly close, but not under TLS, and not a
// balancer's silent one. A connection that has been idle is therefore tried first with
// something harmless.
const (
	// Redis's shortest idle timeout is a second.
	staleAfter = 900 * time.Millisecond
	// Under TLS a restart goes unnoticed too, so trust ends sooner.
	staleAfterTLS = 100 * time.Millisecond
	// Without TLS, a connection beneath busier ones is tried only against a balancer's idle timeout.
	staleBeneathPlain = 30 * time.Second
	// If every connection is found closed for this long, the server is failing and not the pool.
	closedForAtMost = time.Second
)

// pool is what a client's options say of its connections to one server.
type pool struct {
	size int  // 0 if unknown
	tls  bool // it is known to use TLS
	// hidden says that the client is wrapped, so that it may use TLS unseen.
	hidden bool
}

func describePool(client redis.UniversalClient) pool {
	described := func(size, active int, config *tls.Config) pool {
		return pool{size: min(cmp.Or(size, active), cmp.Or(active, size)), tls: config != nil}
	}
	switch client := client.(type) {
	case interface{ Options() *redis.Options }:
		opts := client.Options()
		return described(opts.PoolSize, opts.MaxActiveConns, opts.TLSConfig)
	case interface{ Options() *redis.ClusterOptions }:
		opts := client.Options()
		return described(opts.PoolSize, opts.MaxActiveConns, opts.TLSConfig)
	case interface{ Options() *redis.RingOptions }:
		opts := client.Options()
		return described(opts.PoolSize, opts.MaxActiveConns, opts.TLSConfig)
	}
	return pool{hidden: true}
}

// noDepth is the depth of a batch that has given its connection back.
const noDepth = -1

// connections follows how long the connections of a pool have been idle. A batch that is
// written while n others hold connections is at depth n. Steady traffic keeps only the
// shallow ones in use, and a burst reaches those that the server may have closed since.
type connections struct {
	pool pool

	mu         sync.Mutex
	held       int
	opened     int                   // depths that have had a connection
	answeredAt [maxBatches]time.Time // by depth
	closedAt   time.Time             // when the first connection since the last answer was found closed
}

// idle reports whether even the most recently used connection may have been closed.
func (c *connections) idle(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	age := now.Sub(c.answeredAt[0])
	return c.held == 0 && (age > staleAfter || c.pool.tls && age > staleAfterTLS)
}

// checked notes that the most recently used connection has answered a check. Without
// that, batches that take over each other's jobs would check again and again.
func (c *connections) checked() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answeredAt[0] = time.Now()
}

// acquire notes that a batch has a connection, and reports whether that
// has lain beneath busier ones for so long that it may be closed.
func (c *connections) acquire() (depth int, stale bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	depth = c.held
	c.held++
	usedBefore := depth < c.opened
	c.opened = max(c.opened, c.held)
	idle := time.Since(c.answeredAt[depth])
	if c.pool.tls || c.pool.hidden {
		// Even a first use may meet a connection that the application has left idle.
		return depth, depth > 0 && idle > staleAfter
	}
	return depth, depth > 0 && usedBefore && idle > staleBeneathPlain
}

func (c *connections) release(depth int, answered bool) {
	if depth == noDepth {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held--
	if answered {
		c.answeredAt[depth] = time.Now()
		c.closedAt = time.Time{}
	} else {
		clear(c.answeredAt[:]) // whatever closed this connection may have closed the others
	}
}

// foundClosed notes a closed connection, and reports whether the next is worth trying.
func (c *connections) foundClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closedAt.IsZero() {
		c.closedAt = time.Now()
	}
	return time.Since(c.closedAt) < closedForAtMost
}

// pastClosedConnections repeats a read while it fails on connections that were closed as they lay idle.
func pastClosedConnections(read func() error) error {
	start := time.Now()
	err := read()
	for isClosed(err) && time.Since(start) < closedForAtMost {
		err = read()
	}
	return err
}
