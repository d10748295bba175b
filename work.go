package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/respond"
)

// SetCost gives the real cost of a request to a meter, from the context of a
// handler or of [Limiter.Run]'s work. The last cost set is settled when that ends,
// even by a panic; see [Limiter.Settle]. A bad meter or cost leaves the estimate
// charged, and goes to Options.Observe and the log.
//
// It reaches stacked middleware. From inside a metered Run it also reaches the request
// or work around that, unless that has set a cost of its own for the meter.
//
// SetCost does nothing if no quota of the request has a Meter.
func SetCost(ctx context.Context, meter string, cost int64) {
	var innermost *work
	known, inherited := false, false
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		if !wk.metered {
			continue
		}
		innermost = cmp.Or(innermost, wk)
		if _, ok := wk.receipt.opts.Meters[meter]; ok {
			wk.setCost(meter, givenCost{cost, inherited})
			known, inherited = true, inherited || wk.byRun
		}
	}
	if innermost != nil && !known {
		innermost.setCost(meter, givenCost{units: cost}) // to be reported
	}
}

// SetStatus gives the status that Quota.Statuses goes by, where the response does
// not show it. The last call wins, and a code that is not 101 or 200 to 599 is ignored.
// It reaches stacked middleware, but not past a [Limiter.Run]: the request or work
// around that has a status of its own.
//
// Without SetStatus the status is the first of these that applies:
//
//  1. 503, if an [http.TimeoutHandler] further out has discarded what was written;
//  2. a final status written before the client hung up, where a hijack is 101;
//  3. none, so that the charge stays, if the client hung up or the handler panicked;
//  4. 503, if nothing was written and the request's context has passed its deadline;
//  5. 200.
func SetStatus(ctx context.Context, code int) {
	for wk := workOf(ctx); wk != nil && respond.Final(code) && code <= 599; wk = wk.outer {
		wk.mu.Lock()
		wk.given = code
		wk.mu.Unlock()
		if wk.byRun {
			break
		}
	}
}

// SetNoStatus says that the status cannot be known, so that the charge stays. It is for
// the adapter of a framework that answers an error after the middleware has returned.
// It reaches as far as [SetStatus], and a status given to that still counts.
func SetNoStatus(ctx context.Context) {
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		wk.mu.Lock()
		wk.unknown = true
		wk.mu.Unlock()
		if wk.byRun {
			break
		}
	}
}

// FromContext returns the Decision that admitted the handler or the work whose
// context this is, or the innermost of several. It needs Options.InContext.
func FromContext(ctx context.Context) (Decision, bool) {
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		if wk.receipt.opts.InContext {
			return wk.decision, true
		}
	}
	return Decision{}, false
}

// ended is like checking ctx.Err. But work that passes ctx's deadline on to a socket
// can fail by it a moment before ctx itself does.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// noStatus stands for work whose outcome nobody saw, which keeps its charge.
const noStatus = 0

// work is a handler or a function that runs under an admission. It gathers what
// that does to the charge, and is safe for concurrent use.
type work struct {
	decision         Decision
	receipt          *receipt
	metered, watched bool  // some quota has a Meter; some has Statuses
	byRun            bool  // it is no HTTP handler
	outer            *work // of a middleware or Run further out

	mu      sync.Mutex
	costs   map[string]givenCost
	given   int  // by SetStatus
	unknown bool // by SetNoStatus
}

// givenCost is a cost from SetCost.
type givenCost struct {
	units     int64
	inherited bool // it was given to a Run further in
}

type workKey struct{}

func workOf(ctx context.Context) *work {
	wk, _ := ctx.Value(workKey{}).(*work)
	return wk
}

func newWork(d *Decision, rc *receipt) *work {
	wk := &work{decision: *d, receipt: rc}
	wk.metered, wk.watched, _ = rc.charges.needs()
	if rc.meters != nil {
		wk.metered, wk.watched = true, wk.watched || slices.ContainsFunc(rc.meters.list, meter.watched)
	}
	return wk
}

// context returns the context to run the work in.
func (wk *work) context(ctx context.Context) context.Context {
	wk.outer = workOf(ctx)
	return context.WithValue(ctx, workKey{}, wk)
}

func (wk *work) setCost(meter string, cost givenCost) {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if old, set := wk.costs[meter]; !set || old.inherited || !cost.inherited {
		put(&wk.costs, meter, cost)
	}
}

// hasStatus reports whether SetStatus or SetNoStatus was called.
func (wk *work) hasStatus() bool {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	return wk.given != 0 || wk.unknown
}

// finish is the one step that ends all work, however that has ended. It gives the
// slots back, settles the costs that were set, and applies the status.
func (wk *work) finish(ctx context.Context, seen respond.Status) error {
	wk.mu.Lock()
	switch {
	case wk.given != 0:
		seen = respond.Status{Code: wk.given}
	case wk.unknown:
		seen = respond.Status{}
	}
	status := seen.Code
	costs := wk.costs
	wk.costs = nil
	wk.mu.Unlock()

	var invalid map[string]error
	for meter, cost := range costs {
		if err := wk.receipt.opts.checkCost(meter, cost.units); err != nil {
			put(&invalid, meter, err)
			delete(costs, meter)
		}
	}
	counted := func(ch *charge) bool { return status == noStatus || ch.rule.Counts(status) }
	err := wk.receipt.correct(ctx, amendment{
		charge: func(ch *charge) bool {
			if cost, set := costs[ch.rule.Meter]; !counted(ch) {
				ch.Refund()
			} else if set {
				ch.Settle(cost.units)
			}
			if status != noStatus && len(ch.rule.Statuses) > 0 && counted(ch) && !ch.reportOnly {
				ch.Confirm()
			}
			return ch.release() || ch.Uncorrected()
		},
		meter: func(m *meter) (int64, bool, error) {
			cost, set := costs[m.name]
			if !set {
				cost.units = m.estimate
			}
			if status != noStatus && !m.counts(status) && !m.refunded {
				m.refunded = true
				return 0, true, nil
			}
			return cost.units, !m.reported, invalid[m.name]
		},
		ends: true,
	})
	for _, costErr := range invalid {
		err = errors.Join(costErr, err)
	}
	return err
}
