package outage

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/split"
	"github.com/ratelimit/ratelimit/store"
)

// Policy says how to decide while a server is failing, from lax to strict.
type Policy int

// The policies.
const (
	Allow Policy = iota
	Local
	Deny
)

// Source says who decided a charge.
type Source uint8

// The sources.
const (
	Stored    Source = iota // the store
	Fallback                // this instance, under Local
	Unchecked               // nobody, under Allow
)

// Result is a verdict, and who gave it.
type Result struct {
	store.TakeResult
	sources []Source // nil if the store decided everything
}

// Degraded reports whether the policy decided any charge.
func (r Result) Degraded() bool { return r.sources != nil }

// Source returns who decided the ith charge.
func (r Result) Source(i int) Source {
	if r.sources == nil {
		return Stored
	}
	return r.sources[i]
}

// Decide takes the charges, by policy for those whose server fails. It ignores
// ctx's end: a caller who hangs up is decided like any other.
func (g *Guard) Decide(ctx context.Context, charges []store.Charge, policy Policy) (Result, error) {
	asked := g.blocked.Now()
	if counts := g.blocked.Answer(charges, asked); counts != nil {
		yield()
		return Result{TakeResult: store.TakeResult{Counts: counts}}, nil
	}
	res, err := g.takeByServer(g.deadlines.detach(ctx), store.TakeRequest{Charges: charges}, policy)
	if err != nil {
		return Result{}, err
	}
	for i, count := range res.Counts {
		if res.Source(i) == Stored {
			g.blocked.Record(charges[i], count, !res.Allowed, asked)
		}
	}
	return res, nil
}

// yield is for answers that never block. A loop of them would otherwise keep its
// CPU for 10 ms at a time, and a few dozen such loops would starve the calls that
// wait on the store into timing out.
func yield() {
	if rand.N(32) == 0 {
		runtime.Gosched()
	}
}

// takeByServer asks each server apart, so that a failure is blamed on the right
// one, and the counts on the others stay exact.
func (g *Guard) takeByServer(ctx context.Context, req store.TakeRequest, policy Policy) (Result, error) {
	first := g.server(req.Charges[0].Key.Owner)
	if !slices.ContainsFunc(req.Charges[1:], func(ch store.Charge) bool { return g.server(ch.Key.Owner) != first }) {
		a := attempt{guard: g, server: first, policy: policy}
		taken, err := a.Take(ctx, req)
		res := Result{TakeResult: taken}
		if a.source != Stored {
			res.sources = slices.Repeat([]Source{a.source}, len(req.Charges))
		}
		return res, err
	}

	servers, groups := split.Group(len(req.Charges), func(i int) string { return g.server(req.Charges[i].Key.Owner) })
	attempts := make([]attempt, len(servers))
	parts := make([]split.Part, len(servers))
	for n, server := range servers {
		attempts[n] = attempt{guard: g, server: server, policy: policy, oneOfSeveral: true}
		parts[n] = split.Part{Ledger: &attempts[n], Indexes: groups[n]}
	}
	taken, err := split.Take(ctx, req, parts)
	res := Result{TakeResult: taken}
	for n, a := range attempts {
		if a.source != Stored && res.sources == nil {
			res.sources = make([]Source, len(req.Charges))
		}
		for _, i := range groups[n] {
			if a.source != Stored {
				res.sources[i] = a.source
			}
		}
	}
	return res, err
}

// attempt is one decision's use of one server. Once it falls back, it stays there.
type attempt struct {
	guard  *Guard
	server string
	policy Policy
	source Source
	// oneOfSeveral leaves a third of the time, so that after a hung server the
	// others can still be asked, or rolled back.
	oneOfSeveral bool
}

func (a *attempt) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	if deadline, _ := ctx.Deadline(); a.oneOfSeveral {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*2/3)
		defer cancel()
	}
	if a.source == Stored {
		res, err := a.guard.take(ctx, a.server, req)
		if err == nil || errors.Is(err, store.ErrCorrupt) || a.policy == Deny {
			return res, err
		}
		if a.source = Unchecked; a.policy == Local {
			a.source = Fallback
		}
	}
	return a.guard.ledger(a.source).Take(ctx, req)
}

func (a *attempt) Adjust(ctx context.Context, req store.AdjustRequest) (store.AdjustResult, error) {
	return a.guard.ledger(a.source).Adjust(ctx, req)
}

func (g *Guard) ledger(source Source) split.Ledger {
	switch source {
	case Fallback:
		return &g.fallback
	case Unchecked:
		return admitAll{}
	default:
		return g.store
	}
}

// take asks one server, and tells the breaker how that went.
func (g *Guard) take(ctx context.Context, server string, req store.TakeRequest) (store.TakeResult, error) {
	if err := g.breaker.tripped(server); err != nil {
		yield()
		return store.TakeResult{}, err
	}
	if ctx.Err() != nil { // another server has used up the time
		return store.TakeResult{}, g.describe(ctx.Err())
	}
	began := g.breaker.serial.Load()
	res, err := g.store.Take(ctx, req)
	switch {
	case errors.Is(err, store.ErrCorrupt):
	case err != nil:
		err = g.describe(err)
		g.breaker.failed(server, req.Charges[0].Key.Owner, began, ctx.Err() != nil, err)
	case slices.ContainsFunc(res.Counts, func(c store.Count) bool { return c.Receipt != store.Receipt{} }):
		g.breaker.wrote(server)
	}
	return res, err
}
