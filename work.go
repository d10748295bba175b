package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/respond"
)

// Run does for any function what the middleware does for a handler. While work
// runs, d's in-flight slots and charges in progress are renewed. When it ends, even by a
// panic, the slots are given back, and what it gave [SetCost] and [SetStatus] is applied.
// Run returns work's error; a failure to tell the store goes to Options.Observe and the log.
//
// Without SetStatus, nil is status 200 and an error is 500, unless the error has a
// method RateLimitStatus() int to say otherwise. But if work panics, or fails
// after ctx has ended, the charge stays. Since nil is the work's own word that it
// succeeded, it counts for Quota.ClearOn. After [Limiter.Check], work that outlasts an
// [http.TimeoutHandler] in front has status 503, as its client has.
//
// Run does not call work if d is a refusal, for which it returns [ErrRefused]. Nor
// does it if d was already run, released or refunded. If a slot's lease has ended, Run
// refunds d and fails.
func (l *Limiter) Run(ctx context.Context, d Decision, work func(context.Context) error) error {
	switch {
	case !d.Allowed:
		return ErrRefused
	case d.receipt == nil:
		return d.lostReceipt()
	}
	wk := newWork(ctx, &d, Call{Route: d.Route})
	wk.byRun = true
	switch err := d.receipt.begin(wk.stop); {
	case errors.Is(err, guard.ErrLeaseEnded):
		return errors.Join(fmt.Errorf("ratelimit: %w", err), d.receipt.refund(ctx))
	case err != nil:
		return err
	}
	var status respond.Status
	defer func() { wk.finish(ctx, status) }()

	err := work(wk.context(ctx))
	switch {
	case respond.Expired(ctx) && respond.Expired(d.receipt.timeout):
		status.Code = http.StatusServiceUnavailable
	case err == nil:
		status.Code = http.StatusOK
	case !ended(ctx):
		status.Code = statusOf(err)
	}
	return err
}

func statusOf(err error) int {
	type statusError interface {
		error
		RateLimitStatus() int
	}
	if e, ok := errors.AsType[statusError](err); ok && respond.Final(e.RateLimitStatus()) {
		return e.RateLimitStatus()
	}
	return http.StatusInternalServerError
}

// ended is like checking ctx.Err. But work that passes ctx's deadline on to a socket
// can fail by it a moment before ctx itself does.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// SetCost gives the real cost of a request to a meter, from the context of a
// handler or of [Limiter.Run]'s work. The last cost set is settled when that ends,
// even by a panic; see [Limiter.Settle]. A bad meter or cost leaves the estimate
// charged, and goes to Options.Observe and the log.
//
// It reaches stacked middleware. From inside a metered Run it also reaches the request
// or work around that, unless that has set a cost of its own for the meter.
//
// SetCost does nothing if no quota of the request has a Meter. It does not reach a
// Decision from [Limiter.Check] or [Limiter.Allow] outside Run.
func SetCost(ctx context.Context, meter string, cost int64) {
	var innermost *work
	var known, inherited bool
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		if !wk.metered {
			continue
		}
		innermost = cmp.Or(innermost, wk)
		if _, ok := wk.limiter.opts.Meters[meter]; ok {
			wk.setCost(meter, givenCost{cost, inherited})
			known = true
			inherited = inherited || wk.byRun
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
//  1. none, after [SetNoStatus];
//  2. 503, if an [http.TimeoutHandler] further out has discarded what was written;
//  3. the HTTP status for a gRPC code in the headers or trailers of a 200, or none after a hang-up;
//  4. a final status written before the client hung up, where a hijack is 101;
//  5. none, so that the charge stays, if the client hung up or the handler panicked;
//  6. 503, if nothing was written and the request's context has passed its deadline;
//  7. 200, which is only assumed, and so does not count for Quota.ClearOn.
func SetStatus(ctx context.Context, code int) {
	if respond.Final(code) && code <= 599 {
		setOnWork(ctx, func(wk *work) { wk.given = code })
	}
}

// SetNoStatus says that the status cannot be known, so that the charge stays. It is for
// the adapter of a framework that answers an error after the middleware has returned.
// It reaches as far as [SetStatus], and a status given to that still counts.
func SetNoStatus(ctx context.Context) {
	setOnWork(ctx, func(wk *work) { wk.unknown = true })
}

// setOnWork calls set, under its lock, on each work that shares its status with ctx.
func setOnWork(ctx context.Context, set func(*work)) {
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		wk.mu.Lock()
		set(wk)
		wk.mu.Unlock()
		if wk.byRun {
			return
		}
	}
}

// FromContext returns the Decision that admitted the handler or the work whose
// context this is, or the innermost of several. It needs Options.InContext.
func FromContext(ctx context.Context) (Decision, bool) {
	for wk := workOf(ctx); wk != nil; wk = wk.outer {
		if wk.limiter.opts.InContext {
			return wk.decision, true
		}
	}
	return Decision{}, false
}

// work is a handler or a function that runs under an admission. It gathers what
// that does to the charge, and is safe for concurrent use.
type work struct {
	limiter          *Limiter
	began            context.Context // of the request, or given to Run
	decision         Decision
	call             Call  // for Options.Observe
	metered, watched bool  // some quota has a Meter; some has Statuses
	byRun            bool  // it is no HTTP handler
	outer            *work // of a middleware or Run further out

	mu       sync.Mutex
	costs    map[string]givenCost
	given    int  // by SetStatus
	unknown  bool // by SetNoStatus
	finished bool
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

// newWork is for an admission that has a receipt.
func newWork(ctx context.Context, d *Decision, call Call) *work {
	rc := d.receipt
	wk := &work{limiter: rc.limiter, began: ctx, decision: *d, call: call}
	wk.metered = rc.meters != nil || rc.charges.some(func(ch *charge) bool { return ch.rule.Meter != "" })
	wk.watched = rc.charges.some(func(ch *charge) bool { return len(ch.rule.Statuses) > 0 })
	if rc.meters != nil && !wk.watched {
		rc.mu.Lock()
		defer rc.mu.Unlock()
		wk.watched = slices.ContainsFunc(rc.meters.list, meter.watched)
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
	old, set := wk.costs[meter]
	if !set || old.inherited || !cost.inherited {
		put(&wk.costs, meter, cost)
	}
}

// hasStatus reports whether SetStatus or SetNoStatus was called.
func (wk *work) hasStatus() bool {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	return wk.given != 0 || wk.unknown
}

// stop is for Shutdown, which cannot wait for the status. The application's functions
// get the work's own context, whose values say which request they are told of.
func (wk *work) stop() { wk.finish(wk.began, respond.Status{}) }

// finish is the one step that ends all work, however that has ended. It gives the slots
// back, settles the costs that were set, and applies the status. Only the first call counts.
func (wk *work) finish(ctx context.Context, seen respond.Status) {
	l := wk.limiter
	rc := wk.decision.receipt
	end, first := wk.end(seen)
	if !first || !rc.unfinished() {
		return
	}
	var start time.Time
	if l.opts.Observe != nil {
		start = l.clock.Now()
	}
	defer l.guard.Begin().Add(-1) // Shutdown finds the work no more once its lease has ended
	rc.end()
	err := rc.correct(ctx, correction{charge: end.correctCharge, meter: end.correctMeter})
	for _, costErr := range end.invalid {
		err = errors.Join(costErr, err)
	}
	if err == nil {
		return
	}
	if l.opts.Observe != nil {
		d := Decision{Route: wk.decision.Route}
		l.opts.Observe(ctx, Event{Call: wk.call, Decision: d, Err: err, Elapsed: l.clock.Now().Sub(start), Correction: true})
	}
	l.logFailure(ctx, requestFailed, err)
}

// ending is how work has ended.
type ending struct {
	status  respond.Status
	costs   map[string]givenCost
	invalid map[string]error // by meter, for the costs that were left out
}

// end takes what the work has set, and reports whether it had not ended before.
func (wk *work) end(seen respond.Status) (e ending, first bool) {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.finished {
		return ending{}, false
	}
	wk.finished = true
	switch {
	case wk.given != 0:
		e.status.Code = wk.given
	case !wk.unknown:
		e.status = seen
	}
	e.costs = wk.costs
	wk.costs = nil
	for meter, cost := range e.costs {
		if err := wk.limiter.opts.checkCost(meter, cost.units); err != nil {
			put(&e.invalid, meter, err)
			delete(e.costs, meter)
		}
	}
	return e, true
}

// correctCharge notes the ending on a charge. Work whose status nobody saw keeps its charge.
func (e *ending) correctCharge(ch *charge) bool {
	r := ch.rule
	code := e.status.Code
	judged := code != 0 && len(r.Statuses) > 0
	succeeded := judged && r.Clears(code)
	if r.InFlight || succeeded || judged && !r.Counts(code) {
		ch.Refund()
		// An address is shared, so an attacker could clear it with an account of their own.
		if succeeded && !e.status.Assumed && !ch.fellBack {
			ch.Clear()
		}
		return true
	}
	if cost, set := e.costs[r.Meter]; set {
		ch.Settle(cost.units)
	}
	if judged && !ch.reportOnly {
		ch.Confirm()
	}
	ch.Finish()
	return true
}

// correctMeter returns what the work has cost on a meter, and whether that is yet to be reported.
func (e *ending) correctMeter(m *meter) (cost int64, due bool, err error) {
	if e.status.Code != 0 && !m.counts(e.status.Code) {
		return m.refund()
	}
	cost = m.estimate
	if given, set := e.costs[m.name]; set {
		cost = given.units
	}
	return cost, !m.reported, e.invalid[m.name]
}

// warnOfSilence logs that a quota with Statuses has gone by an assumed 200. That is
// right for net/http, and wrong under a framework that writes errors later.
func (l *Limiter) warnOfSilence(ctx context.Context, wk *work, status respond.Status) {
	if !status.Assumed || !wk.watched || wk.hasStatus() || !l.silentRoutes.add(wk.decision.Route) {
		return
	}
	l.opts.logger().WarnContext(ctx, "ratelimit: the handler of a quota with Statuses wrote nothing, which counts as 200; "+
		"if the status is written after the middleware has returned, call ratelimit.SetStatus", "route", wk.decision.Route)
}

// routeSet holds up to 100 routes. It is safe for concurrent use.
type routeSet struct {
	mu     sync.Mutex
	routes []string
}

// add reports whether the route is new, and there was room for it.
func (s *routeSet) add(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.routes) == 100 || slices.Contains(s.routes, name) {
		return false
	}
	s.routes = append(s.routes, name)
	return true
}
