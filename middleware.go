package ratelimit

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/adapt"
	"github.com/ratelimit/ratelimit/internal/respond"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/store"
)

// Handler enforces the whole policy in front of next. Install it after path rewriters
// and authentication. A client that hangs up is decided as usual, unless it is being held.
//
// A request is held, in order of arrival, while only quotas with a Queue refuse it, unless
// its wait is known to be longer. Under Statuses it is also held, for up to 2 s, while only
// charges in progress are in its way. An instance holds at most 1,000 requests for a count
// and 10,000 in all. A held request is one decision, and only its last refusal can start a ban.
//
// It is not charged if its client hangs up. But over HTTP/1 that is seen only once the body
// has been read, and Handler reads ahead at most 16 KiB, and nothing after an Expect header.
//
// A request is charged once. If it reaches a Handler of this Limiter again, in the
// context of the first, the counts that the first has charged are left out.
//
// next gets a copy of the request. Middleware further out still sees its pattern, path
// values and forms once next has returned. next's ResponseWriter has the standard
// abilities of the original; for methods of your own, call its Unwrap.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.skips(r) {
			next.ServeHTTP(w, r)
			return
		}
		c := l.newCaller(Call{}, r)
		o := outcome{private: l.hidesDecisions(), served: true}
		c.borrowCharges()
		defer c.returnCharges(&o)
		if limited := l.prepareRequest(&c, &o); !limited {
			next.ServeHTTP(w, r)
			return
		}
		l.decideAndServe(w, &c, &o, next, l)
	})
}

func (l *Limiter) skips(r *http.Request) bool { return l.opts.Skip != nil && l.opts.Skip(r) }

// hidesDecisions reports whether the application gets the middleware's Decisions
// at most through Options.OnLimited.
func (l *Limiter) hidesDecisions() bool { return l.opts.Observe == nil && !l.opts.InContext }

// prepareRequest finds a request's route and its charges. It reports false if there
// is nothing to decide: no block applies, and no quota that is not charged already.
func (l *Limiter) prepareRequest(c *caller, o *outcome) (limited bool) {
	ctx := c.request.Context()
	o.err = c.fill(&c.Route, new(bool), "Route", l.opts.Route)
	if o.err != nil && l.rules.Load().Policy.DryRun {
		l.logFailure(ctx, dryRunLeftOut, o.err)
		return false
	}
	if o.err != nil {
		return true
	}
	c.chargeOnce = true
	c.query = route.Query{Route: c.Route, Request: c.request, Routed: l.opts.Route != nil}
	l.prepare(ctx, c, o)
	return o.limited || o.err != nil
}

// decideAndServe is the rest of a request's life. handlerOf is nil under Limit.
func (l *Limiter) decideAndServe(w http.ResponseWriter, c *caller, o *outcome, next http.Handler, handlerOf *Limiter) {
	ctx := c.request.Context()
	c.ownsBody = true
	l.decide(ctx, c, o)
	report := l.report(o)
	if goOn := l.answer(w, c.request, o, &report); !goOn {
		return
	}

	v := &visit{Context: ctx, enclosing: visitOf(ctx), handlerOf: handlerOf, keys: o.charges.keys(), meters: o.meters}
	v.response.Start(ctx, w, &report, l.opts.FinalHeaders, v.enclosing.watcher())
	wk := l.beginWork(ctx, &o.Decision, c.Call)
	if wk != nil {
		v.Context = wk.context(ctx)
	}
	if v.response.HasHeaders() || wk != nil && wk.watched {
		w = v.response.Writer()
	}
	v.request = *c.request.WithContext(v)

	returned := false
	defer func() {
		v.ended.Store(true)
		respond.CopyBack(c.request, &v.request)
		status := v.response.End(returned)
		if wk != nil {
			l.endHandler(ctx, wk, &v.response, status)
		}
	}()
	next.ServeHTTP(w, &v.request)
	returned = true
}

// beginWork returns nil if the admission leaves the handler nothing to set, read or give back.
func (l *Limiter) beginWork(ctx context.Context, d *Decision, call Call) *work {
	if d.receipt == nil {
		return nil
	}
	if !d.receipt.unfinished() && !l.opts.InContext {
		_ = d.receipt.begin(nil) // so that the Decision in an Event cannot be run
		return nil
	}
	wk := newWork(ctx, d, call)
	_ = d.receipt.begin(wk.stop) // the request is served whatever Options.Observe has done with its Decision
	return wk
}

// endHandler finishes a handler's work. If a framework is yet to send the response,
// and the status matters, the work ends when that is sent.
func (l *Limiter) endHandler(ctx context.Context, wk *work, response *respond.Watcher, status respond.Status) {
	if wk.watched && !wk.hasStatus() && response.Unanswered() {
		finishLate := func(code int) {
			if code == adapt.Unwritten {
				wk.finish(ctx, status)
			} else {
				wk.finish(ctx, respond.Status{Code: code})
			}
		}
		if adapt.Await(ctx, finishLate) {
			return
		}
	}
	l.warnOfSilence(ctx, wk, status)
	wk.finish(ctx, status)
}

// visit is an admitted request's way through one Handler or Limit. It is also the
// context of the request that is passed on, so that all this takes one allocation.
type visit struct {
	context.Context
	enclosing *visit
	handlerOf *Limiter    // nil under Limit
	keys      []store.Key // of the counts that it has charged
	meters    *meters
	ended     atomic.Bool

	request  http.Request
	response respond.Watcher
}

type visitKey struct{}

func (v *visit) Value(key any) any {
	if key == (visitKey{}) {
		return v
	}
	return v.Context.Value(key)
}

func visitOf(ctx context.Context) *visit {
	v, _ := ctx.Value(visitKey{}).(*visit)
	return v
}

func (v *visit) watcher() *respond.Watcher {
	if v == nil {
		return nil
	}
	return &v.response
}

// skipCharged leaves out the counts and meters that enclosing Handlers of this Limiter have charged.
func (l *Limiter) skipCharged(ctx context.Context, o *outcome) {
	for v := visitOf(ctx); v != nil; v = v.enclosing {
		if v.handlerOf != l || v.ended.Load() {
			continue
		}
		o.charges = slices.DeleteFunc(o.charges, func(ch charge) bool { return slices.Contains(v.keys, ch.Key) })
		o.meters = o.meters.without(v.meters)
		o.limited = len(o.charges) > 0 || o.meters != nil
	}
}

// Limit returns middleware for one route with a plain name, which the Limiter's
// other methods then know too. A policy entry of that name replaces the quotas,
// which may then be none. AllRoutes is left to [Limiter.Handler]. Unlike Handler,
// it charges a request each time that it passes.
//
// Like [http.ServeMux.Handle], Limit panics on a bad name or quota. It also panics
// if the name was given before with other quotas.
func (l *Limiter) Limit(name string, quotas ...Quota) func(http.Handler) http.Handler {
	if err := l.addLimit(name, quotas); err != nil {
		panic(err)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if l.skips(r) {
				next.ServeHTTP(w, r)
				return
			}
			c := l.newCaller(Call{Route: name}, r)
			o := outcome{private: l.hidesDecisions(), served: true}
			c.borrowCharges()
			defer c.returnCharges(&o)
			l.prepare(r.Context(), &c, &o)
			l.decideAndServe(w, &c, &o, next, nil)
		})
	}
}

// Check decides inside a handler, once it knows more than the middleware could,
// and reports whether the handler may go on. c needs a Route; its other blanks
// come from the key functions. Check sets the headers, and answers a refusal or
// an error itself. It may hold the request as [Limiter.Handler] does, but reads no body ahead.
//
// Check cannot see the response. Pass the Decision to [Limiter.Run], or correct the
// charge with [Limiter.Refund], [Limiter.Settle] and [Limiter.Release].
func (l *Limiter) Check(w http.ResponseWriter, r *http.Request, c Call) (Decision, bool) {
	if rpc, ok := w.(*adapt.RPC); ok {
		return l.checkRPC(rpc, r, c)
	}
	who := l.newCaller(c, r)
	var o outcome
	switch {
	case c.Route == "":
		o.err = fmt.Errorf("%w: Check needs Call.Route", ErrUnknownRoute)
	case l.skips(r):
		return Decision{Allowed: true, receipt: &receipt{limiter: l}}, true
	default:
		l.prepare(r.Context(), &who, &o)
	}
	l.decide(r.Context(), &who, &o)
	report := l.report(&o)
	goOn := l.answer(w, r, &o, &report)
	if o.receipt != nil && o.receipt.unfinished() {
		o.receipt.timeout = respond.TimeoutOf(r.Context(), w)
	}
	return o.Decision, goOn
}

// checkRPC is Check for an adapter that words its own answers. Like Handler, it
// charges a call once however often it is installed.
func (l *Limiter) checkRPC(rpc *adapt.RPC, r *http.Request, c Call) (Decision, bool) {
	if rpc.Err != nil {
		m, _ := l.rules.Load().ForCall(c.Route, c.AllRoutes)
		return Decision{}, m.Exempt
	}
	ctx := r.Context()
	enclosing := visitOf(ctx)
	who := l.newCaller(c, r)
	who.chargeOnce = true
	var o outcome
	l.prepare(ctx, &who, &o)
	if enclosing != nil && !o.limited && o.err == nil {
		return Decision{}, true
	}
	l.decide(ctx, &who, &o)
	if o.err != nil {
		rpc.Err = o.err
		l.logFailure(ctx, requestFailed, o.err)
	}
	if o.Allowed {
		v := &visit{Context: ctx, enclosing: enclosing, handlerOf: l, keys: o.charges.keys(), meters: o.meters}
		rpc.Context = v
		rpc.End = func() { v.ended.Store(true) }
	}
	return o.Decision, o.Allowed
}
