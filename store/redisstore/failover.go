package redisstore

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	refreshEvery = 100 * time.Millisecond
	nodeTimeout  = time.Second // for a node to answer one call
	maxDetour    = time.Minute // go-redis reloads its slot map this often without being asked
)

// clusterClient is a [*redis.ClusterClient], or a type that embeds one.
type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	ForEachShard(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// cluster follows failovers faster than go-redis does. After a failed call that
// it may not repeat, go-redis keeps its slot map for up to a minute. When told to
// reload, it may ask the frozen node, and holds all other reloads for the whole
// read timeout. Calls then take a detour, straight to the promoted node.
type cluster struct {
	client     clusterClient
	newQueue   func(redis.UniversalClient) *queue
	ended      context.Context // makes go-redis answer from the slot map it has, and not fetch one
	refreshing sync.Map        // the addresses of the masters refreshed within refreshEvery
	detours    sync.Map        // a failed master's address -> *destination
}

func newCluster(client clusterClient, newQueue func(redis.UniversalClient) *queue) *cluster {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return &cluster{client: client, newQueue: newQueue, ended: ended}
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
		return *found.(*destination)
	}
	return destination{server: master}
}

// refresh reloads the slot map, and asks the other nodes in the background who
// serves stem now. If that is a new master, a detour to it starts.
func (c *cluster) refresh(stem string) {
	master, err := c.client.MasterForKey(c.ended, stem)
	if err != nil {
		c.client.ReloadState(context.Background())
		return
	}
	old := master.Options()
	if _, recent := c.refreshing.LoadOrStore(old.Addr, nil); recent {
		return
	}
	time.AfterFunc(refreshEvery, func() { c.refreshing.Delete(old.Addr) })
	c.client.ReloadState(context.Background())
	go func() {
		_ = c.client.ForEachShard(c.ended, func(_ context.Context, node *redis.Client) error {
			if node == master {
				return nil
			}
			if addr := masterAccordingTo(node, stem); addr != "" && addr != old.Addr && addr != old.NodeAddress {
				c.detour(stem, old.Addr, c.connect(addr, node), node)
			}
			return nil
		})
	}()
}

// masterAccordingTo returns the address that a node gives for stem's master, or "".
func masterAccordingTo(node *redis.Client, stem string) string {
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	// No count is named stem, so deleting it is a harmless write, which only its master accepts.
	err := node.WithTimeout(nodeTimeout).Del(ctx, stem).Err()
	if err == nil {
		return node.Options().Addr
	}
	// Redis puts no brackets around an IPv6 host, and may leave out a host that is the node's own.
	addr, _ := redis.IsMovedError(err)
	colon := strings.LastIndexByte(addr, ':')
	if colon < 0 {
		return ""
	}
	own, _, _ := net.SplitHostPort(node.Options().Addr)
	return net.JoinHostPort(cmp.Or(addr[:colon], own), addr[colon+1:])
}

// connect returns a new client for addr, set up as another node's is. The slot
// map has no client for a replica that was new or loading when it was fetched.
func (c *cluster) connect(addr string, like *redis.Client) *redis.Client {
	shared := c.client.Options()
	opts := *like.Options()
	opts.Addr = addr
	opts.NodeAddress = addr
	opts.MaxRetries = -1
	// go-redis, or the user's NewClient, has fitted these to the other node.
	opts.Dialer = shared.Dialer
	opts.TLSConfig = shared.TLSConfig
	opts.OnConnect = shared.OnConnect
	opts.PushNotificationProcessor = shared.PushNotificationProcessor
	opts.MaintNotificationsConfig = shared.MaintNotificationsConfig
	return shared.NewClient(&opts)
}

// detour sends the old master's calls to its successor for as long as the slot map
// lags, and then closes the successor. The member is any node of the cluster
// client, and shows when the user has closed that client.
func (c *cluster) detour(stem, old string, successor, member *redis.Client) {
	to := &destination{server: successor.Options().Addr, detour: c.newQueue(successor)}
	needed := func() bool {
		return c.mapped(stem) == old && !errors.Is(member.Ping(c.ended).Err(), redis.ErrClosed) &&
			masterAccordingTo(successor, stem) == to.server
	}
	closeSuccessor := func() { _ = successor.Close() }
	if !needed() {
		closeSuccessor()
		return
	}
	if _, taken := c.detours.LoadOrStore(old, to); taken {
		closeSuccessor()
		return
	}
	inUse := func() bool {
		current, _ := c.detours.Load(old)
		return current == to
	}
	for start := time.Now(); inUse() && time.Since(start) < maxDetour && needed(); {
		c.client.ReloadState(context.Background())
		time.Sleep(refreshEvery)
	}
	c.detours.CompareAndDelete(old, to)
	time.AfterFunc(nodeTimeout, closeSuccessor) // calls may still be on the detour
}

// endDetour is called when the node at the end of a detour has redirected a call for stem.
func (c *cluster) endDetour(stem string) { c.detours.Delete(c.mapped(stem)) }
