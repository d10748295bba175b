package redisstore

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// maxAdminCalls bounds the resets, listings and looks in progress, which leaves most of
	// the client's pool to decisions.
	maxAdminCalls = 8
	// scanCount is how many keys one SCAN looks at, which takes Redis a few milliseconds.
	scanCount = 10_000
)

// runAdmin runs work outside the queues, so that it never holds up a decision.
// It returns when ctx ends even if go-redis is still reading, so the caller may
// read what work writes only if the error is nil.
func (s *Store) runAdmin(ctx context.Context, owner store.Owner, work func() error) error {
	if err := ctx.Err(); err != nil {
		return explain(notApplied{err})
	}
	select {
	case s.adminCalls <- struct{}{}:
	case <-ctx.Done():
		return explain(notApplied{ctx.Err()})
	}
	done := make(chan error, 1)
	go func() {
		done <- work()
		<-s.adminCalls
	}()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		s.topology.failed(owner)
		return explain(err)
	}
	return nil
}

// reach finds an open connection to a key's server, for a command that is never sent twice.
func (s *Store) reach(ctx context.Context, key string, pipelined bool) error {
	err := pastClosedConnections(func() error { return process(ctx, s.client, pipelined, newCheck(ctx, key)) })
	if err == nil || isReply(err) {
		err = ctx.Err() // a caller who has gone no longer expects the command
	}
	if err != nil {
		return notApplied{err}
	}
	return nil
}

// eval runs a script at most once, on keys of one owner. It is for the work of runAdmin.
func (s *Store) eval(ctx context.Context, sc *script, keys []string, argv ...any) (string, error) {
	if err := s.reach(ctx, keys[0], false); err != nil {
		return "", err
	}
	return s.evalOnce(ctx, sc, keys, argv...)
}

// evalRepeatable is like eval for a script that may run twice, and saves a round trip.
func (s *Store) evalRepeatable(ctx context.Context, sc *script, keys []string, argv ...any) (reply string, err error) {
	err = pastClosedConnections(func() error {
		reply, err = s.evalOnce(ctx, sc, keys, argv...)
		return err
	})
	return reply, err
}

func (s *Store) evalOnce(ctx context.Context, sc *script, keys []string, argv ...any) (string, error) {
	cmd := newEval(ctx, evalArgs("evalsha", sc.sha, keys, argv...))
	err := s.client.Process(ctx, cmd)
	if isMissingScript(err) {
		cmd = newEval(ctx, withSource(cmd.Args(), sc))
		err = s.client.Process(ctx, cmd)
	}
	if wroteNothing(err) {
		return "", notApplied{err}
	}
	return cmd.Val(), err
}

// del deletes keys of one owner. Each has a command of its own, which Redis serves even
// while their slot migrates. None is repeated, since that could wipe the charges made in between.
func (s *Store) del(ctx context.Context, owner store.Owner, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.runAdmin(ctx, owner, func() error {
		if err := s.reach(ctx, keys[0], true); err != nil {
			return err
		}
		cmds := make([]redis.Cmder, len(keys))
		for i, key := range keys {
			cmds[i] = unrepeated{redis.NewStringCmd(ctx, "del", key)}
		}
		return process(ctx, s.client, true, cmds...)
	})
}

// List implements [store.Store]. A page is one SCAN, so listing takes a page
// for every 10,000 keys in the database.
func (s *Store) List(ctx context.Context, owner store.Owner, cursor string) ([]store.Key, string, error) {
	// The cursor holds each server's own, which is 0 once that server is done.
	from, err := url.ParseQuery(cursor)
	if err != nil {
		return nil, "", fmt.Errorf("redisstore: cursor: %w", err)
	}
	var (
		mu   sync.Mutex
		keys []store.Key
		next = url.Values{}
		more bool
	)
	visit := func(server string, scan scanner) error {
		var page scanPage
		var err error
		at, _ := strconv.ParseUint(from.Get(server), 10, 64)
		if at != 0 || !from.Has(server) {
			err = pastClosedConnections(func() (err error) {
				page, err = scan(at)
				return err
			})
		}
		mu.Lock()
		defer mu.Unlock()
		next.Set(server, strconv.FormatUint(page.cursor, 10))
		more = more || page.cursor != 0
		for _, name := range page.keys {
			if key, ok := s.layout.parse(owner, name); ok {
				keys = append(keys, key)
			}
		}
		return err
	}
	if err := s.runAdmin(ctx, owner, func() error { return s.eachHolder(ctx, owner, visit) }); err != nil {
		return nil, "", err
	}
	if !more {
		return keys, "", nil
	}
	return keys, next.Encode(), nil
}

// A scanner returns one page of an owner's keys on one server.
type scanner func(cursor uint64) (scanPage, error)

type scanPage struct {
	keys   []string
	cursor uint64
}

// eachHolder calls visit, maybe concurrently, for every server that may hold an owner's keys.
func (s *Store) eachHolder(ctx context.Context, owner store.Owner, visit func(server string, scan scanner) error) error {
	if s.topology.cluster == nil {
		return visit("", func(cursor uint64) (scanPage, error) { return s.scanInScript(ctx, owner, cursor) })
	}
	visitNode := func(ctx context.Context, node *redis.Client) error {
		return visit(node.Options().Addr, func(cursor uint64) (scanPage, error) { return s.scanNode(ctx, node, owner, cursor) })
	}
	stem := s.layout.stem(owner)
	node, err := s.topology.cluster.client.MasterForKey(ctx, stem)
	if err != nil {
		return err
	}
	err = pastClosedConnections(func() error { return node.Process(ctx, newCheck(ctx, stem)) })
	if isRedirection(err) {
		// The slot has moved or is moving, so any master may.
		return s.topology.cluster.client.ForEachMaster(ctx, visitNode)
	}
	if err != nil {
		return err
	}
	return visitNode(ctx, node)
}

func (s *Store) scanNode(ctx context.Context, node *redis.Client, owner store.Owner, cursor uint64) (page scanPage, err error) {
	cmd := redis.NewScanCmd(ctx, node.Process, "scan", cursor, "match", s.layout.glob(owner), "count", scanCount)
	err = node.Process(ctx, printable{cmd})
	page.keys, page.cursor = cmd.Val()
	return page, err
}

// scanScript returns the keys of one SCAN, followed by its cursor. SCAN has no key
// by which a proxy or a ring could find the right shard, but a script has.
const scanScript = `local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3])
table.insert(page[2], page[1])
return page[2]`

func (s *Store) scanInScript(ctx context.Context, owner store.Owner, cursor uint64) (scanPage, error) {
	args := evalArgs("eval", scanScript, []string{s.layout.stem(owner)}, cursor, s.layout.glob(owner), scanCount)
	cmd := redis.NewStringSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(firstKeyAt)
	if err := s.client.Process(ctx, printable{cmd}); err != nil {
		return scanPage{}, err
	}
	reply := cmd.Val()
	if len(reply) == 0 {
		return scanPage{}, errBadReply
	}
	last := len(reply) - 1
	next, err := strconv.ParseUint(reply[last], 10, 64)
	return scanPage{keys: reply[:last], cursor: next}, err
}
