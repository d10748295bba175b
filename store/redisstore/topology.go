package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	refreshEvery = 100 * time.Millisecond
	refreshTakes = time.Second
	maxRefreshes = 16
)

// topology knows which server of a client holds a key.
type topology struct {
	client  redis.UniversalClient
	cluster *redis.ClusterClient // the client, if it is one
	ring    *redis.Ring          // likewise
	ended   context.Context

	mu          sync.Mutex
	refreshes   int // under way
	lastRefresh time.Time
}

func newTopology(client redis.UniversalClient) *topology {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	t := &topology{client: client, ended: ended}
	t.cluster, _ = client.(*redis.ClusterClient)
	t.ring, _ = client.(*redis.Ring)
	return t
}

func (t *topology) sharded() bool { return t.cluster != nil || t.ring != nil }

// punctual reports whether a context's deadline bounds all of the client's
// waits. Only a plain Client is trusted with that.
func (t *topology) punctual() bool {
	client, ok := t.client.(*redis.Client)
	if !ok {
		return false
	}
	opts := client.Options()
	return opts.ContextTimeoutEnabled && opts.ReadTimeout >= 0 && opts.WriteTimeout >= 0
}

// server returns the address that serves key, or "" for a single server and for
// a cluster whose slot map has not been loaded yet.
func (t *topology) server(key string) string {
	var node *redis.Client
	switch {
	case t.cluster != nil:
		// The ended context keeps go-redis from fetching a missing map here.
		node, _ = t.cluster.MasterForKey(t.ended, key)
	case t.ring != nil:
		node, _ = t.ring.GetShardClientForKey(key)
	}
	if node == nil {
		return ""
	}
	return node.Options().Addr
}

// refresh has a cluster client reload its slot map after a failure, which it
// would otherwise put off for up to a minute. ReloadState will not do: it runs
// one reload at a time, and that one may be asking the frozen node.
func (t *topology) refresh() {
	if t.cluster == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refreshes == maxRefreshes || time.Since(t.lastRefresh) < refreshEvery {
		return
	}
	t.refreshes++
	t.lastRefresh = time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), refreshTakes)
		defer cancel()
		// ForEachMaster reloads first. If that fails, so will the next call, and it comes here again.
		_ = t.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		t.mu.Lock()
		defer t.mu.Unlock()
		t.refreshes--
	}()
}

// eachHolder calls visit, maybe concurrently, on every server that may hold key.
// On a cluster that is every master, since the key's slot may be on the move.
func (t *topology) eachHolder(ctx context.Context, key string, visit func(name string, node redis.Cmdable) error) error {
	switch {
	case t.cluster != nil:
		return t.cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
			return visit(node.Options().Addr, node)
		})
	case t.ring != nil:
		node, err := t.ring.GetShardClientForKey(key)
		if err != nil {
			return err
		}
		return visit(node.Options().Addr, node)
	}
	return visit("", t.client)
}
