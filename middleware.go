package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/route"
)

// Handler enforces the whole policy in front of next. Install it after path
// rewriters and authentication.
//
// The request and the ResponseWriter reach next untouched unless a quota has a
// Meter or Statuses. A client that hangs up is decided as usual.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.skips(r) {
			next.ServeHTTP(w, r)
			return
		}
		c := caller{limiter: l, request: r, middleware: true}
		d, err := l.decideRequest(&c)
		if l.admit(w, r, &d, err) {
			l.serve(w, &c, &d, next)
		}
	})
}

// Limit returns middleware for one route with a plain name, which the Limiter's
// other methods then know too. A policy entry of that name replaces the quotas,
// which may then be none. AllRoutes is left to [Limiter.Handler].
//
// Like [http.ServeMux.Handle], Limit panics on a bad name or quota. It also
// panics if the name was given before with other quotas.
func (l *Limiter) Limit(name string, quotas ...Quota) func(http.Handler) http.Handler {
	if err := l.register(name, quotas); err != nil {
		panic(err)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := caller{Call: Call{Route: name}, limiter: l, request: r, middleware: true}
			if d, ok := l.check(w, &c); ok {
				l.serve(w, &c, &d, next)
			}
		})
	}
}

// Check decides inside a handler, once it knows more than the middleware could,
// and reports whether the handler may go on. c needs a Route; its other blanks
// come from the key functions. Check sets the headers, and answers a refusal or
// an error itself.
//
// Check cannot see the response, so correct the charge with [Limiter.Refund] and
// [Limiter.Settle], not Statuses and [SetCost].
func (l *Limiter) Check(w http.ResponseWriter, r *http.Request, c Call) (Decision, bool) {
	who := &caller{Call: c, limiter: l, request: r}
	if c.Route == "" {
		d, err := l.observe(r.Context(), who, l.clock(), Decision{}, fmt.Errorf("%w: Check needs Call.Route", ErrUnknownRoute))
		return d, l.admit(w, r, &d, err)
	}
	return l.check(w, who)
}

func (l *Limiter) check(w http.ResponseWriter, c *caller) (Decision, bool) {
	if l.skips(c.request) {
		return Decision{Allowed: true}, true
	}
	d, err := l.decideCall(c.request.Context(), c)
	return d, l.admit(w, c.request, &d, err)
}

func (l *Limiter) skips(r *http.Request) bool { return l.opts.Skip != nil && l.opts.Skip(r) }

// decideRequest finds a request's route, and decides it if it has any quota.
func (l *Limiter) decideRequest(c *caller) (Decision, error) {
	ctx, start := c.request.Context(), l.clock()
	if err := c.fill(&c.Route, new(bool), "Route", l.opts.Route); err != nil {
		return l.observe(ctx, c, start, Decision{}, err)
	}
	q := route.Query{Route: c.Route, Request: c.request, Routed: l.opts.Route != nil}
	rt, rules := l.book.Load().forRequest(make([]*rule, 0, 8), q)
	if len(rules) == 0 {
		return Decision{Allowed: true}, nil
	}
	c.Route = rt.name
	return l.decide(ctx, c, start, rt, rules)
}

// admit sets the headers, and writes the response unless the request may go on.
func (l *Limiter) admit(w http.ResponseWriter, r *http.Request, d *Decision, err error) bool {
	if err != nil {
		l.fail(w, r, err)
		return false
	}
	l.opts.Headers.set(w.Header(), d)
	switch {
	case d.Allowed:
	case l.opts.OnLimited != nil:
		l.opts.OnLimited(w, r, *d)
	default:
		plainError(w, http.StatusTooManyRequests)
	}
	return d.Allowed
}

func (l *Limiter) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusInternalServerError
	if errors.Is(err, ErrUnavailable) {
		status = http.StatusServiceUnavailable
		w.Header().Set(headerRetryAfter, "1")
	}
	if l.opts.OnError != nil {
		l.opts.OnError(w, r, err)
		return
	}
	l.logFailure(r.Context(), err)
	plainError(w, status)
}

func plainError(w http.ResponseWriter, status int) { http.Error(w, http.StatusText(status), status) }

// serve runs the handler, and then corrects the charge for what it did. A
// handler that panics keeps its charge.
func (l *Limiter) serve(w http.ResponseWriter, c *caller, d *Decision, next http.Handler) {
	r, rc := c.request, d.receipt
	metered := rc != nil && slices.ContainsFunc(rc.rules, (*rule).metered)
	watched := rc != nil && slices.ContainsFunc(rc.rules, (*rule).watched)
	if !metered && !watched {
		next.ServeHTTP(w, r)
		return
	}

	ctx, t := r.Context(), &tab{opts: &l.opts}
	if watched {
		w = t.watch(w)
	}
	if metered {
		t.outer, _ = ctx.Value(tabKey{}).(*tab)
		inner := r.WithContext(context.WithValue(ctx, tabKey{}, t))
		next.ServeHTTP(w, inner)
		// ServeMux leaves these on the request for tracing and cleanup further out.
		r.Pattern, r.MultipartForm = inner.Pattern, inner.MultipartForm
	} else {
		next.ServeHTTP(w, r)
	}

	start := l.clock()
	if err := t.close(ctx, rc); err != nil {
		_, _ = l.observe(ctx, c, start, Decision{Route: d.Route}, err)
		l.logFailure(ctx, err)
	}
}

// logFailure logs a failure that the application has no other sight of, at most
// one a second. Outages have log lines of their own.
func (l *Limiter) logFailure(ctx context.Context, err error) {
	if now := time.Now().Unix(); errors.Is(err, ErrUnavailable) || l.lastLogged.Swap(now) == now {
		return
	}
	cause := err.Error()
	if key, ok := errors.AsType[*keyError](err); ok {
		cause = fmt.Sprintf("key function %s failed; Options.OnError gets its error", key.name)
	}
	l.opts.logger().ErrorContext(ctx, "ratelimit: request failed", "cause", cause)
}
