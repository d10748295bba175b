package redisstore

import (
	"context"
	"crypto/rand"
	"slices"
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

	mu        sync.Mutex
	refusedAt time.Time // when a probe's replies last showed nothing
	batchedAt time.Time // when a batch last took one along
	inquiry   *inquiry  // nil unless one is in progress
}

// An inquiry is a probe that callers wait for.
type inquiry struct {
	done chan struct{}
	err  error // set if the server was not reached
}

func (e *endpoint) oneServer() bool { return e.state.Load() == endpointOneServer }
func (e *endpoint) sharded() bool   { return e.state.Load() == endpointSharded }
func (e *endpoint) foundShards()    { e.state.Store(endpointSharded) }

// requireOneServer returns nil if several owners may share a script call.
func (e *endpoint) requireOneServer(ctx context.Context) error {
	if in := e.inquire(ctx); in != nil {
		select {
		case <-in.done:
		case <-ctx.Done():
			return explain(notApplied{ctx.Err()})
		}
		if isClosed(in.err) {
			return explain(notApplied{hungUp{in.err}})
		}
		if in.err != nil {
			return explain(notApplied{in.err})
		}
	}
	if !e.oneServer() {
		return errSplit
	}
	return nil
}

// inquire returns the inquiry to wait for, if any. It starts one if need be, which outlasts ctx.
func (e *endpoint) inquire(ctx context.Context) *inquiry {
	if e.state.Load() != endpointUnknown {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inquiry != nil || time.Since(e.refusedAt) < askAgainAfter {
		return e.inquiry
	}
	in := &inquiry{done: make(chan struct{})}
	e.inquiry = in
	deadline, _ := ctx.Deadline()
	client := patient(e.client, min(max(checkWithin, time.Until(deadline)), replyWithin))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), replyWithin)
	go func() {
		defer cancel()
		in.err = pastClosedConnections(func() error { return e.ask(ctx, client) })
		e.mu.Lock()
		defer e.mu.Unlock()
		e.inquiry = nil
		close(in.done)
	}()
	return in
}

func (e *endpoint) ask(ctx context.Context, client redis.UniversalClient) error {
	p := e.newProbe(ctx)
	if err := process(ctx, client, true, p.commands()...); err != nil && !isReply(err) {
		return err
	}
	e.learnFrom(p)
	return nil
}

// probeIsDue reports whether a batch is to take a probe along.
func (e *endpoint) probeIsDue() bool {
	if e.state.Load() != endpointUnknown {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inquiry != nil || time.Since(e.batchedAt) < askAgainAfter {
		return false
	}
	e.batchedAt = time.Now()
	return true
}

// A probe has one script write markers under many owners, reads each back by itself, and
// deletes them. A proxy takes the reads to other shards, which lack the markers.
type probe struct {
	write, remove unrepeated
	reads         []unrepeated
}

func (e *endpoint) newProbe(ctx context.Context) *probe {
	p := &probe{}
	keys := make([]string, markers)
	for i := range keys {
		var owner store.Owner
		_, _ = rand.Read(owner[:]) // never fails
		keys[i] = e.layout.stem(owner) + "marker"
		p.reads = append(p.reads, newCheck(ctx, keys[i]))
	}
	p.write = newEval(ctx, evalArgs("eval", setMarkers, keys))
	p.remove = newEval(ctx, evalArgs("eval", deleteMarkers, keys))
	return p
}

func (p *probe) commands() []redis.Cmder {
	cmds := []redis.Cmder{p.write}
	for _, read := range p.reads {
		cmds = append(cmds, read)
	}
	return append(cmds, p.remove)
}

// learnFrom takes a probe that has been answered.
func (e *endpoint) learnFrom(p *probe) {
	missed := func(read unrepeated) bool { return read.Err() == nil && read.Val() == "" }
	failed := func(read unrepeated) bool { return read.Err() != nil }
	written := p.write.Val() != ""
	switch err := p.write.Err(); {
	case isCrossSlot(err), isRedirection(err), written && slices.ContainsFunc(p.reads, missed):
		e.foundShards()
	case written && !slices.ContainsFunc(p.reads, failed):
		e.state.CompareAndSwap(endpointUnknown, endpointOneServer)
	default:
		e.mu.Lock()
		defer e.mu.Unlock()
		e.refusedAt = time.Now()
	}
}
