// Package echo4limit installs a limiter in echo v4, where it sees echo's routes, the
// values of its authentication, and the status that it sends. For echo v5 there is
// package echolimit.
//
// In a handler, give c.Request().Context() to [ratelimit.SetCost],
// [ratelimit.SetStatus] and [ratelimit.FromContext].
package echo4limit

import (
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"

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
		return func(c echo.Context) error {
			original := c.Request()
			defer func() { respond.CopyBack(original, c.Request()) }()
			ch := &chain{echo: c, next: next, relay: adapt.Relay{ResponseWriter: c.Response()}}
			c.SetRequest(ch.passage.Enter(ch, original)) // so that a form read by a key function outlasts a refusal
			limited.ServeHTTP(&ch.relay, c.Request())
			if late := &ch.passage.Late; late.Awaited() {
				answerLate(late, c.Response())
			}
			return ch.err
		}
	}
}

func answerLate(late *adapt.Late, response *echo.Response) {
	if response.Committed {
		late.Answer(response.Status)
	} else {
		response.Before(func() { late.Answer(response.Status) })
	}
}

// Route is an Options.Route that gives echo's own template in ServeMux syntax:
// /users/:id is "GET /users/{id}", /files/* is "GET /files/" and /users/ is
// "GET /users/{$}". A segment that holds a parameter becomes one wildcard. A request
// that echo has no route for gives "". So does any request in Pre, where there is no route
// yet. Route works only under [Wrap].
func Route(r *http.Request) (string, error) {
	ch, ok := adapt.ChainOf(r).(*chain)
	if !ok {
		return "", errNoWrap
	}
	path := ch.echo.Path()
	if path == "" || !routesOf(ch.echo.Echo())[newRoute(r.Method, path)] {
		return "", nil
	}
	return adapt.EchoRoute(r.Method, path), nil
}

type route struct{ method, path string }

func newRoute(method, path string) route { return route{method, strings.TrimPrefix(path, "/")} }

var knownRoutes sync.Map // *echo.Echo -> map[route]bool

// routesOf lists a server's routes on first use, by when all are registered. A Context
// does not say whether it has one: after a 404 or 405 its Path may be the client's URL.
func routesOf(e *echo.Echo) map[route]bool {
	if known, ok := knownRoutes.Load(e); ok {
		return known.(map[route]bool)
	}
	all := e.Routes()
	for _, host := range e.Routers() {
		all = append(all, host.Routes()...)
	}
	routes := map[route]bool{}
	for _, r := range all {
		routes[newRoute(r.Method, r.Path)] = true
	}
	knownRoutes.Store(e, routes)
	return routes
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

var errNoWrap = errors.New("echo4limit: the request has not come through echo4limit.Wrap")

// chain is one request's way through one Wrap.
type chain struct {
	passage adapt.Passage
	relay   adapt.Relay
	echo    echo.Context
	next    echo.HandlerFunc
	err     error // for echo to handle
}

func (ch *chain) Get(key string) any { return ch.echo.Get(key) }

func (ch *chain) Next(w http.ResponseWriter, r *http.Request) {
	c := ch.echo
	c.SetRequest(r)
	// The limiter watches from beneath echo's Response, so that all middleware shares that one.
	if watched := !adapt.Same(w, &ch.relay); watched {
		remove := ch.relay.Insert(&c.Response().Writer, w)
		defer remove()
	}

	ch.err = ch.next(c)
	if ch.err != nil || c.Response().Committed {
		ch.passage.Late.Expect()
	}
}
