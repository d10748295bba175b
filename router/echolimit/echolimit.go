// Package echolimit installs a limiter in echo v5, where it sees echo's routes, the
// values of its authentication, and the status that it sends. For echo v4 there is
// package echo4limit.
//
// In a handler, give c.Request().Context() to [ratelimit.SetCost],
// [ratelimit.SetStatus] and [ratelimit.FromContext].
package echolimit

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/adapt"
	"github.com/ratelimit/ratelimit/internal/respond"
)

// Wrap turns [ratelimit.Limiter.Handler], or what [ratelimit.Limiter.Limit]
// returns, into echo middleware. A refusal ends the chain.
//
// A handler's error is returned as it is. Quota.Statuses goes by the answer that it
// gets, from middleware further out or from the HTTPErrorHandler. If it gets none
// within a second, there is no status and the charge stays.
func Wrap(mw func(http.Handler) http.Handler) echo.MiddlewareFunc {
	limited := adapt.Apply(mw)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			original := c.Request()
			defer func() { respond.CopyBack(original, c.Request()) }()
			ch := &chain{echo: c, next: next, relay: adapt.Relay{ResponseWriter: c.Response()}}
			c.SetRequest(ch.passage.Enter(ch, original)) // so that a form read by a key function outlasts a refusal
			limited.ServeHTTP(&ch.relay, c.Request())
			if late := &ch.passage.Late; late.Awaited() {
				answerLate(late, ch.response)
			}
			return ch.err
		}
	}
}

func answerLate(late *adapt.Late, response *echo.Response) {
	switch {
	case response == nil:
		late.Answer(0)
	case response.Committed:
		late.Answer(response.Status)
	default:
		response.Before(func() { late.Answer(response.Status) })
	}
}

// Route is an Options.Route that gives echo's own template in ServeMux syntax:
// /users/:id is "GET /users/{id}", /files/* is "GET /files/" and /users/ is
// "GET /users/{$}". A segment that holds a parameter becomes one wildcard. A request
// that echo has no route for gives "". Route works only under [Wrap], and not in Pre.
func Route(r *http.Request) (string, error) {
	ch, ok := adapt.ChainOf(r).(*chain)
	if !ok {
		return "", errNoWrap
	}
	switch info := ch.echo.RouteInfo(); {
	case info.Name == echo.NotFoundRouteName, info.Name == echo.MethodNotAllowedRouteName, info.Method == echo.RouteNotFound:
		return "", nil
	case ch.echo.Path() == "":
		return "", errors.New("echolimit: echo has not routed the request yet; install the limiter with Use, not Pre")
	}
	return adapt.EchoRoute(r.Method, ch.echo.Path()), nil
}

// Value reads what the application's authentication gave to c.Set, which may be
// of the types that [ratelimit.ContextValue] accepts. It works only under [Wrap], but
// is absent from a gRPC call to the same Limiter.
func Value(key string) ratelimit.KeyFunc {
	read := ratelimit.ContextValue(adapt.Key(key))
	return func(r *http.Request) (string, error) {
		if adapt.ChainOf(r) == nil && !adapt.IsRPC(r) {
			return "", errNoWrap
		}
		return read(r)
	}
}

var errNoWrap = errors.New("echolimit: the request has not come through echolimit.Wrap")

// chain is one request's way through one Wrap.
type chain struct {
	passage  adapt.Passage
	relay    adapt.Relay
	echo     *echo.Context
	next     echo.HandlerFunc
	response *echo.Response // nil if middleware has hidden it
	err      error          // for echo to handle
}

func (ch *chain) Get(key string) any { return ch.echo.Get(key) }

func (ch *chain) Next(w http.ResponseWriter, r *http.Request) {
	c := ch.echo
	c.SetRequest(r)
	outer := c.Response()
	ch.response, _ = echo.UnwrapResponse(outer)

	// The limiter watches from beneath echo's Response, so that all middleware shares that one.
	// But a writer above it may hold the status back, and is then watched from above.
	switch response, bare := outer.(*echo.Response); {
	case adapt.Same(w, &ch.relay): // There is nothing to watch.
	case bare:
		remove := ch.relay.Insert(&response.ResponseWriter, w)
		defer remove()
	default:
		c.SetResponse(w)
		defer func() {
			if adapt.Same(c.Response(), w) {
				c.SetResponse(outer)
			}
		}()
	}

	ch.err = ch.next(c)
	if ch.err != nil || ch.response != nil && ch.response.Committed {
		ch.passage.Late.Expect()
	}
}
