// Package gorillaroute tells a limiter the routes of a gorilla/mux router.
package gorillaroute

import (
	"net/http"
	"strings"
	"sync"

	"github.com/gorilla/mux"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/route"
)

// Route is an Options.Route that asks router. It works in any Use, and outside
// the router, where the limiter also sees the requests that get 404 and 405.
//
// It gives the whole route, through subrouters, in ServeMux syntax:
// /users/{id:[0-9]+} is "GET /users/{id}", /files/{path:.*} is
// "GET /files/{path...}", and PathPrefix("/static") is "GET /static/". A request
// that the router does not know gives "".
func Route(router *mux.Router) ratelimit.KeyFunc {
	var templates sync.Map // *mux.Route -> ServeMux syntax; as many as there are routes
	templateOf := func(rt *mux.Route) string {
		if rt == nil {
			return ""
		}
		known, ok := templates.Load(rt)
		if !ok {
			known, _ = templates.LoadOrStore(rt, template(rt))
		}
		return known.(string)
	}
	return func(r *http.Request) (string, error) {
		path := templateOf(mux.CurrentRoute(r))
		// A prefix may be that of an outer router, in which this one is mounted.
		if path == "" || strings.HasSuffix(path, "/") {
			var match mux.RouteMatch
			if router.Match(r, &match) && match.MatchErr == nil {
				path = templateOf(match.Route)
			}
		}
		if path == "" {
			return "", nil
		}
		return r.Method + " " + path, nil
	}
}

func template(rt *mux.Route) string {
	path, err := rt.GetPathTemplate()
	if err != nil {
		return "/" // matched by host, method or header alone
	}
	path = route.Template(path)
	expr, _ := rt.GetPathRegexp() // a route with a template has one
	prefix := !strings.HasSuffix(expr, "$")
	switch slash := strings.HasSuffix(path, "/"); {
	case prefix && !slash && !strings.HasSuffix(path, "...}"):
		return path + "/"
	case !prefix && slash:
		return path + "{$}"
	}
	return path
}
