package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// ringClient is a [*redis.Ring], or a type that embeds one.
type ringClient interface {
	GetShardClientForKey(key string) (*redis.Client, error)
}

// topology knows which server of a client holds an owner's keys, and has a queue for each.
type topology struct {
	client   redis.UniversalClient
	layout   layout
	endpoint *endpoint
	cluster  *cluster   // set if the client is a cluster client
	ring     ringClient // set if the client is a ring
	wrapped  bool       // the client is of an unknown type

	unnamed   *queue      // for a single or an unknown server
	queues    sync.Map    // a server's address -> *queue
	prompting atomic.Bool // a call of promptClient is in progress, or has only just ended
}

// destination is where the calls for an owner go.
type destination struct {
	server string
	detour *queue // if set, it replaces the server's own queue
}

func newTopology(client redis.UniversalClient, l layout, shardingProxy bool) *topology {
	t := &topology{client: client, layout: l, endpoint: &endpoint{client: client, layout: l}}
	t.unnamed = t.newQueue(client)
	if _, plain := client.(*redis.Client); !plain || shardingProxy {
		t.endpoint.foundShards()
	}
	switch client := client.(type) {
	case *redis.Client:
	case clusterClient:
		t.cluster = newCluster(client, t.newQueue)
	case ringClient:
		t.ring = client
	default:
		t.wrapped = true
	}
	return t
}

func (t *topology) newQueue(client redis.UniversalClient) *queue {
	return newQueue(client, t.layout, t.endpoint)
}

// locate returns the zero destination for a single server, and where the client knows no server for the owner.
func (t *topology) locate(owner store.Owner) destination {
	switch {
	case t.cluster != nil:
		return t.cluster.locate(t.layout.stem(owner))
	case t.ring != nil:
		if node, err := t.ring.GetShardClientForKey(t.layout.stem(owner)); err == nil {
			return destination{server: node.Options().Addr}
		}
	}
	return destination{}
}

func (t *topology) queue(to destination) *queue {
	if to.detour != nil {
		return to.detour
	}
	if to.server == "" {
		return t.unnamed
	}
	found, ok := t.queues.Load(to.server)
	if !ok {
		found, _ = t.queues.LoadOrStore(to.server, t.newQueue(t.client))
	}
	return found.(*queue)
}

// failed is told that a call for an owner's keys has failed, which on a cluster may mean a failover.
func (t *topology) failed(owner store.Owner) {
	if t.cluster != nil {
		t.cluster.refresh(t.layout.stem(owner))
	} else if t.wrapped && t.prompting.CompareAndSwap(false, true) {
		go t.promptClient()
	}
}

// promptClient makes a cluster client inside a wrapper look for a new master, which it would
// otherwise do a minute later. It reloads its slot map before a command that goes to every
// master, so it does not matter whether they allow that command.
func (t *topology) promptClient() {
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	t.client.DBSize(ctx)
	time.AfterFunc(refreshEvery, func() { t.prompting.Store(false) })
}
