package redisstore

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// What is known of an endpoint.
const (
	endpointUnknown int32 = iota
	endpointOneServer
	endpointSharded
)

const (
	// If a second shard has a quarter of the keys, so many markers all miss it once in a hundred million times.
	markers = 64
	// askAgainAfter is the pause after a server has refused the markers, as a full one does.
	askAgainAfter = time.Second

	setMarkers    = `for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 60000) end return 'OK'`
	deleteMarkers = `redis.call('DEL', unpack(KEYS)) return 'OK'`
)

// endpoint finds out whether a client's address is one server. It may be a proxy
// that sends a script to the shard of its first key, where the counts of other owners
// would start from nothing. Until that is ruled out, owners share no script call.
type endpoint struct {
	client redis.UniversalClient
	layout layout
	state  atomic.Int32

	mu      sync.Mutex
	inquiry *inquiry // the one in progress, or the last
}

// An inquiry is one attempt to find out.
type inquiry struct {
	done  chan struct{}
	ended time.Time // guarded by the endpoint's mutex
	err   error
}

func (e *endpoint) oneServer() bool { return e.state.Load() == endpointOneServer }
func (e *endpoint) sharded() bool   { return e.state.Load() == endpointSharded }
func (e *endpoint) foundShards()    { e.state.Store(endpointSharded) }

// requireOneServer returns nil if several owners may share a script call.
func (e *endpoint) requireOneServer(ctx context.Context) error {
	if e.state.Load() == endpointUnknown {
		in := e.inquire(ctx)
		select {
		case <-in.done:
		case <-ctx.Done():
			return explain(notApplied{ctx.Err()})
		}
		if isClosed(in.err) {
			return explain(notApplied{hungUp{in.err}})
		}
		if in.err != nil && !isReply(in.err) {
			return explain(notApplied{in.err})
		}
	}
	if !e.oneServer() {
		return errSplit
	}
	return nil
}

// findOutSoon is called when knowing would have saved a script call.
func (e *endpoint) findOutSoon() {
	if e.state.Load() == endpointUnknown {
		e.inquire(context.Background())
	}
}

// inquire returns the inquiry to go by, and starts one if need be. It outlasts ctx.
func (e *endpoint) inquire(ctx context.Context) *inquiry {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := e.inquiry; last != nil {
		if last.ended.IsZero() || last.err == nil || isReply(last.err) && time.Since(last.ended) < askAgainAfter {
			return last
		}
	}
	in := &inquiry{done: make(chan struct{})}
	e.inquiry = in
	deadline, _ := ctx.Deadline()
	client := patient(e.client, min(max(checkWithin, time.Until(deadline)), replyWithin))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), replyWithin)
	go func() {
		defer cancel()
		err := pastClosedConnections(func() error { return e.probe(ctx, client) })
		e.mu.Lock()
		defer e.mu.Unlock()
		in.err = err
		in.ended = time.Now()
		close(in.done)
	}()
	return in
}

// probe has one script write markers under many owners, reads each back by itself, and
// deletes them. A proxy takes the reads to other shards, which lack the markers.
func (e *endpoint) probe(ctx context.Context, client redis.UniversalClient) error {
	keys := make([]string, markers)
	for i := range keys {
		var owner store.Owner
		_, _ = rand.Read(owner[:]) // never fails
		keys[i] = e.layout.stem(owner) + "marker"
	}
	write := newEval(ctx, evalArgs("eval", setMarkers, keys))
	cmds := []redis.Cmder{write}
	var reads []unrepeated
	for _, key := range keys {
		read := newCheck(ctx, key)
		reads = append(reads, read)
		cmds = append(cmds, read)
	}
	cmds = append(cmds, newEval(ctx, evalArgs("eval", deleteMarkers, keys)))

	err := process(ctx, client, true, cmds...)
	if isCrossSlot(err) || isRedirection(err) {
		e.foundShards()
		return nil
	}
	if write.Val() == "" || err != nil && !isReply(err) {
		return err
	}
	for _, read := range reads {
		if read.Err() == nil && read.Val() == "" {
			e.foundShards()
			return nil
		}
	}
	if err == nil {
		e.state.CompareAndSwap(endpointUnknown, endpointOneServer)
	}
	return err
}
