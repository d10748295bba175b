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
	maxRefreshes = 8
	maxDetour    = time.Minute // by when go-redis reloads unasked
)

// cluster follows failovers faster than go-redis does. After a failed call that
// it may not repeat, go-redis keeps its slot map for up to a minute. When told to
// reload, it may ask the frozen node, and holds all other reloads for the whole
// read timeout. Calls then take a detour, straight to the promoted node.
type cluster struct {
	client *redis.ClusterClient
	// ended makes go-redis answer from the slot map it has, and not fetch one.
	ended   context.Context
	detours sync.Map // a failed master's address -> its successor's *redis.Client

	mu          sync.Mutex
	refreshes   int // under way
	lastRefresh time.Time
}

func newCluster(client *redis.ClusterClient) *cluster {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return &cluster{client: client, ended: ended}
}

// mapped returns the address of the key's master in the slot map, or "".
func (c *cluster) mapped(key string) string {
	node, err := c.client.MasterForKey(c.ended, key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

func (c *cluster) locate(key string) destination {
	master := c.mapped(key)
	if found, ok := c.detours.Load(master); ok {
		successor := found.(*redis.Client)
		return destination{successor.Options().Addr, successor}
	}
	return destination{server: master}
}

func (c *cluster) refresh(stem string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refreshes == maxRefreshes || time.Since(c.lastRefresh) < refreshEvery {
		return
	}
	c.refreshes++
	c.lastRefresh = time.Now()
	go func() {
		c.follow(stem)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.refreshes--
	}()
}

// follow looks for another node that now serves stem. If there is one, it keeps
// up a detour until the slot map agrees.
func (c *cluster) follow(stem string) {
	old := c.mapped(stem)
	if old == "" {
		c.client.ReloadState(context.Background())
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), refreshTakes)
	defer cancel()
	_ = c.client.ForEachShard(c.ended, func(_ context.Context, node *redis.Client) error {
		// No count is named stem. Only its master accepts a write to it.
		if node.Options().Addr != old && node.Del(ctx, stem).Err() == nil {
			c.detour(stem, old, node)
		}
		return nil
	})
	// The successor may be a node that the map does not have.
	c.client.ReloadState(context.Background())
}

func (c *cluster) detour(stem, old string, successor *redis.Client) {
	if _, taken := c.detours.LoadOrStore(old, successor); taken {
		return
	}
	defer c.detours.CompareAndDelete(old, successor)
	for start := time.Now(); c.mapped(stem) == old && time.Since(start) < maxDetour; time.Sleep(refreshEvery) {
		if now, _ := c.detours.Load(old); now != successor || successor.Del(context.Background(), stem).Err() != nil {
			return
		}
		c.client.ReloadState(context.Background())
	}
}

// redirected says that a node at the end of a detour does not serve the key after all.
func (c *cluster) redirected(stem string) { c.detours.Delete(c.mapped(stem)) }
