// Package redisstore keeps counts in Redis 6.2 or later, or Valkey. It works
// with go-redis's Client, ClusterClient, failover client and Ring.
//
// A Lua script makes each decision on Redis's clock. Concurrent decisions share
// a round trip and, where slots allow, a script call; a lone one leaves at once.
// A call does nothing once its deadline has passed, and is not sent again after
// a lost reply, whatever the client's retries.
//
// A reply that comes after its caller has gone is still read. A [*redis.Client]
// waits 30 s for it, and any other client for its own ReadTimeout.
package redisstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// Options configures a Store.
type Options struct {
	// Prefix starts every key; "" means "rate_limit". Limiters with the same
	// prefix share their counts. Braces in it are stored as %7B and %7D.
	Prefix string

	// ShardingProxy keeps identities in script calls of their own. Without it the
	// store finds out, once, whether the endpoint is a proxy with several shards.
	// So it is needed only for a proxy that has one shard now and may get more.
	// A proxy must hash only the part of a key between { and }.
	ShardingProxy bool
}

// Store is a [store.Store] on Redis. It needs no closing, runs nothing while it is
// idle, and never closes or reconfigures its client.
type Store struct {
	client     redis.UniversalClient
	layout     layout
	topology   *topology
	adminCalls chan struct{} // holds a value for each call of runAdmin in progress
}

// New returns a Store on client, without using the network. A nil opts means
// the defaults.
//
// A client of any type but [*redis.Client], such as a wrapper, may be hiding
// shards. So each identity gets script calls of its own, as on a cluster.
func New(client redis.UniversalClient, opts *Options) *Store {
	if client == nil {
		panic("redisstore: nil client")
	}
	if opts == nil {
		opts = &Options{}
	}
	l := newLayout(opts.Prefix)
	return &Store{
		client:     client,
		layout:     l,
		topology:   newTopology(client, l, opts.ShardingProxy),
		adminCalls: make(chan struct{}, maxAdminCalls),
	}
}

// Now implements [store.Store].
func (*Store) Now() time.Time { return time.Now() }

// Place implements [store.Store]. The owners of a [*redis.Client] have one place until
// the endpoint turns out to have shards. No call holds two of them before that is known.
func (s *Store) Place(owner store.Owner) store.Place {
	if !s.topology.endpoint.sharded() {
		return store.Place{}
	}
	return store.Place{Server: s.topology.locate(owner).server, Group: owner}
}

// Take implements [store.Store].
func (s *Store) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	return s.do(ctx, request{mode: mode, charges: charges})
}

// Adjust implements [store.Store].
func (s *Store) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	return s.do(ctx, request{changes: changes})
}

// do makes a request, also while the slot of its count migrates.
func (s *Store) do(ctx context.Context, r request) ([]store.Answer, error) {
	if r.records() == 0 {
		return nil, nil
	}
	answers, err := s.run(ctx, &r)
	if !errors.Is(err, errMigrating) {
		return answers, err
	}
	for i := range r.records() {
		if r.quotaOf(i).Key != r.quotaOf(0).Key {
			return nil, errSplit
		}
	}
	onHeap := r // so that r itself need not be
	return s.whileMigrating(ctx, &onHeap)
}

// run sends a request, and then again those of its changes that the script has left for later.
func (s *Store) run(ctx context.Context, r *request) ([]store.Answer, error) {
	answers, err := s.send(ctx, r)
	for round := 0; err == nil && round < store.MaxChanges && slices.ContainsFunc(answers, leftForLater); round++ {
		answers, err = s.sendRest(ctx, *r, answers)
	}
	return answers, err
}

func leftForLater(a store.Answer) bool {
	return errors.Is(a.Err, errPostponed) || errors.Is(a.Err, errWrongPeriod)
}

// sendRest sends the changes that were left for later, and puts their answers among the others.
func (s *Store) sendRest(ctx context.Context, r request, answers []store.Answer) ([]store.Answer, error) {
	var indexes []int
	var rest []store.Change
	for i, a := range answers {
		if leftForLater(a) {
			indexes = append(indexes, i)
			rest = append(rest, r.changes[i])
		}
	}
	merge := func(more []store.Answer, err error) ([]store.Answer, error) {
		if err != nil && !errors.Is(err, store.ErrNotApplied) && !errors.Is(err, store.ErrCorrupt) {
			return nil, err
		}
		for n, i := range indexes {
			if err != nil {
				answers[i] = store.Answer{Err: err}
			} else {
				answers[i] = more[n]
			}
		}
		return answers, nil
	}
	r.changes = rest
	more, err := s.send(ctx, &r)
	if late, ok := errors.AsType[*store.Late](err); ok {
		return nil, &store.Late{Wait: func() ([]store.Answer, error) { return merge(late.Wait()) }}
	}
	return merge(more, err)
}

const (
	// maxCorrections bounds how often one request is sent again because Redis's clock was not as expected.
	maxCorrections = 8
	// exhaustedPause is the time between attempts on a client that has reached its MaxActiveConns.
	exhaustedPause = time.Millisecond
)

// send hands a request to its server's queue, and does so again while it has had
// no effect and another attempt can help.
func (s *Store) send(ctx context.Context, r *request) ([]store.Answer, error) {
	owner := r.owner()
	next := attempt{request: *r}
	corrections := 0
	for ctx.Err() == nil {
		if !r.hasOnly(owner) {
			if err := s.topology.endpoint.requireOneServer(ctx); err != nil {
				return nil, err
			}
		}
		to := s.topology.locate(owner)
		o := s.topology.queue(to).do(ctx, &next)
		switch err := o.err; {
		case err == nil:
			return o.answers, nil
		case errors.Is(err, errSendAgain):
		case errors.Is(err, errExpired), errors.Is(err, errWrongPeriod):
			corrections++
			if corrections > maxCorrections {
				return nil, err
			}
			if o.clock.known() {
				next.clock = o.clock
			}
		case errors.Is(err, errCrossSlot):
			s.topology.endpoint.foundShards()
		case errors.Is(err, errSendAlone):
			next.alone = true
		case errors.Is(err, redis.ErrPoolExhausted) && errors.Is(err, store.ErrNotApplied):
			time.Sleep(exhaustedPause)
		case to.detour != nil && isRedirection(err):
			s.topology.cluster.endDetour(s.layout.stem(owner))
		case errors.Is(err, errMigrating), errors.Is(err, store.ErrCorrupt):
			return nil, err
		default:
			s.topology.failed(owner)
			return nil, err
		}
	}
	return nil, explain(notApplied{ctx.Err()})
}

// owner returns the owner of the request's first count, by which it is routed.
func (r *request) owner() store.Owner { return r.quotaOf(0).Key.Owner }

func (r *request) hasOnly(owner store.Owner) bool {
	for i := range r.records() {
		if r.quotaOf(i).Key.Owner != owner {
			return false
		}
	}
	return true
}
