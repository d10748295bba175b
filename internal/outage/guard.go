// Package outage stands between a limiter and its store. It bounds every wait,
// stops waiting on a server that keeps failing, and decides by policy meanwhile.
package outage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/blocked"
	"github.com/ratelimit/ratelimit/store"
)

// Guard is the only way from a limiter to its store. It is safe for concurrent
// use. Its errors mean an outage unless they wrap [store.ErrCorrupt].
type Guard struct {
	store   store.Store
	sharded store.Sharded // the store, if it is
	timeout time.Duration

	deadlines deadlines
	blocked   *blocked.Cache
	breaker   breaker
	fallback  fallback
}

// New returns a Guard that waits at most timeout for s.
func New(s store.Store, timeout time.Duration, logger func() *slog.Logger) *Guard {
	g := &Guard{store: s, timeout: timeout, blocked: blocked.New()}
	g.deadlines.timeout = timeout
	g.sharded, _ = s.(store.Sharded)
	g.breaker = breaker{logger: logger, probe: g.probe, atRest: g.fallback.rest, outages: map[string]*outage{}}
	g.fallback.refusal = g.blocked.Refusal
	g.fallback.renew()
	return g
}

func (g *Guard) server(owner store.Owner) string {
	if g.sharded == nil {
		return ""
	}
	return g.sharded.Server(owner)
}

// describe keeps the Guard's own deadline from passing for the caller's.
func (g *Guard) describe(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v", g.timeout)
	}
	return err
}

// probe writes a count that is gone a millisecond later. PING would not do: it
// succeeds on a server that refuses writes.
func (g *Guard) probe(owner store.Owner) error {
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	defer cancel()
	key := store.Key{Owner: owner, Window: time.Millisecond, Name: "probe"}
	_, err := g.store.Take(ctx, store.TakeRequest{Charges: []store.Charge{{Key: key, Limit: store.MaxUnits, Cost: 1}}})
	if errors.Is(err, store.ErrCorrupt) {
		return nil
	}
	return g.describe(err)
}

// Tripped returns why the server of an owner is not being waited on, or nil.
func (g *Guard) Tripped(owner store.Owner) error { return g.breaker.tripped(g.server(owner)) }

// ask makes a call that has no fallback.
func ask[Req, Res any](ctx context.Context, g *Guard, call func(context.Context, Req) (Res, error), req Req) (Res, error) {
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	res, err := call(ctx, req)
	return res, g.describe(err)
}

// Peek reads the counts of any number of charges.
func (g *Guard) Peek(ctx context.Context, charges []store.Charge) (Result, error) {
	all := store.TakeResult{Allowed: true}
	for some := range slices.Chunk(charges, store.MaxCharges) {
		for _, ch := range some {
			if err := g.Tripped(ch.Key.Owner); err != nil {
				return Result{}, err
			}
		}
		res, err := ask(ctx, g, g.store.Take, store.TakeRequest{Mode: store.Peek, Charges: some})
		if err != nil {
			return Result{}, err
		}
		all.Allowed, all.Counts = all.Allowed && res.Allowed, append(all.Counts, res.Counts...)
	}
	return Result{TakeResult: all}, nil
}

// Adjust corrects charges where they were made, even if ctx has ended.
func (g *Guard) Adjust(ctx context.Context, source Source, changes []store.Change) ([]store.Receipt, error) {
	res, err := ask(context.WithoutCancel(ctx), g, g.ledger(source).Adjust, store.AdjustRequest{Changes: changes})
	if source == Stored {
		for _, ch := range changes {
			g.blocked.Corrected(ch.Key, err == nil && ch.Delta < 0)
		}
	}
	return res.Receipts, err
}

// Reset empties any number of counts, in the store and in the fallback.
func (g *Guard) Reset(ctx context.Context, keys []store.Key) error {
	for some := range slices.Chunk(keys, 256) {
		for _, key := range some {
			if err := g.Tripped(key.Owner); err != nil {
				return err
			}
		}
		req := store.ResetRequest{Keys: some}
		_, err := ask(ctx, g, g.store.Reset, req)
		for _, key := range some {
			g.blocked.Corrected(key, err == nil)
		}
		if err != nil {
			return err
		}
		if _, err := g.fallback.counts.Load().Reset(ctx, req); err != nil {
			return err
		}
	}
	return nil
}

// List returns an owner's keys, each once. The timeout applies to each page.
func (g *Guard) List(ctx context.Context, owner store.Owner) (map[store.Key]bool, error) {
	if err := g.Tripped(owner); err != nil {
		return nil, err
	}
	keys := map[store.Key]bool{}
	for _, s := range []store.Store{g.store, g.fallback.counts.Load()} {
		for req := (store.ListRequest{Owner: owner}); ; {
			page, err := ask(ctx, g, s.List, req)
			if err != nil {
				return nil, err
			}
			for _, key := range page.Keys {
				keys[key] = true
			}
			if req.Cursor = page.Cursor; req.Cursor == "" {
				break
			}
		}
	}
	return keys, nil
}
