// Package chiroute tells a limiter the routes of a chi router.
package chiroute

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/route"
)

// Route is an Options.Route that asks router. It works in any Use, With or Group,
// and outside the router, and follows the path rewriters installed before it.
//
// It gives the whole route, through sub-routers, in ServeMux syntax:
// /users/{id:[0-9]+} is "GET /users/{id}" and /files/* is "GET /files/". A
// request that the router does not know gives "".
func Route(router chi.Routes) ratelimit.KeyFunc {
	f := &finder{router: router}
	return f.route
}

// finder asks a chi router for the routes of requests, and remembers what it can.
type finder struct {
	router    chi.Routes
	contexts  sync.Pool // of *chi.Context, which Find writes to
	tops      sync.Map  // a pattern that may be the top of a mount -> what serves it
	routers   sync.Map  // a root chi.Routes -> its *route.Router
	templates sync.Map  // chi's pattern -> ServeMux syntax; as many as there are routes
}

func (f *finder) route(r *http.Request) (string, error) {
	urlPath := cmp.Or(r.URL.RawPath, r.URL.Path, "/")
	root := f.router
	method := r.Method
	path := urlPath
	rctx := chi.RouteContext(r.Context())
	if rctx != nil && rctx.Routes != nil {
		root = rctx.Routes
		method = cmp.Or(rctx.RouteMethod, method)
		path = wholePath(rctx, path)
	}
	pattern := f.find(root, method, path)
	if pattern == "" && method == http.MethodHead { // GetHead may yet route it as GET
		method = http.MethodGet
		pattern = f.find(root, method, path)
	}
	if pattern == "" {
		return "", nil
	}
	// The root cannot see into a router that was mounted behind a wrapper.
	if mount, ok := strings.CutSuffix(pattern, "/*"); ok && root != f.router {
		if inner := f.find(f.router, method, cmp.Or(rctx.RoutePath, urlPath)); !strings.HasSuffix(pattern, inner) {
			pattern = mount + inner
		}
	}
	if r.Method == http.MethodHead && method == http.MethodGet {
		method = r.Method // which may have an entry of its own
	}
	template := f.template(pattern)
	if !strings.HasSuffix(template, "/") {
		return method + " " + template, nil
	}
	name := f.routesOf(root).Name(r, method, template, false)
	// A router behind a wrapper goes by the rewritten path, which the URL does not show.
	if !strings.HasSuffix(path, urlPath) {
		return route.Rewritten(name, path), nil
	}
	return name, nil
}

// routesOf lists a router's routes on first use, by when all are registered.
func (f *finder) routesOf(root chi.Routes) *route.Router {
	if known, ok := f.routers.Load(root); ok {
		return known.(*route.Router)
	}
	routes := new(route.Router)
	_ = chi.Walk(root, func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		routes.Add(method, "", f.template(pattern))
		return nil
	})
	f.routers.Store(root, routes)
	return routes
}

// find returns chi's pattern for a request, the same for every URL of one handler.
func (f *finder) find(router chi.Routes, method, path string) string {
	pattern := f.lookUp(router, method, path)
	bare, slash := strings.CutSuffix(pattern, "/")
	// chi finds the top of a mount with or without a slash, and by any method, so a
	// look-up with an unusual method tells a mount from an ordinary route.
	if !slash || bare == "" || f.lookUp(router, http.MethodTrace, strings.TrimSuffix(path, "/")) != bare {
		return pattern
	}
	known, ok := f.tops.Load(pattern)
	if !ok {
		known, _ = f.tops.LoadOrStore(pattern, top(router, bare))
	}
	return known.(string)
}

func (f *finder) lookUp(router chi.Routes, method, path string) string {
	rctx, _ := f.contexts.Get().(*chi.Context)
	if rctx == nil {
		rctx = chi.NewRouteContext()
	}
	defer f.contexts.Put(rctx)
	rctx.Reset()
	return router.Find(rctx, method, path)
}

// top returns the pattern of the handler that serves the top of a mount. bare is
// that path without its trailing slash.
func top(router chi.Routes, bare string) string {
	handlers := map[string]bool{}
	_ = chi.Walk(router, func(_, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		handlers[pattern] = true
		return nil
	})
	switch {
	case !handlers[bare+"/"]:
		return bare + "/*" // a mounted handler
	case handlers[bare]:
		return bare + "/" // no mount, but two handlers
	}
	return bare // a sub-router's index
}

// template turns a chi pattern into ServeMux syntax.
func (f *finder) template(pattern string) string {
	if known, ok := f.templates.Load(pattern); ok {
		return known.(string)
	}
	// chi's variables never match a slash, whatever their expression.
	prefix, subtree := strings.CutSuffix(pattern, "*")
	template := strings.TrimSuffix(route.Template(prefix+"/"), "/")
	switch slash := strings.HasSuffix(template, "/"); {
	case subtree && !slash:
		template += "/"
	case !subtree && slash:
		template += "{$}"
	}
	f.templates.Store(pattern, template)
	return template
}

// placeholder matches what chi fills from a URL. Expressions may hold one level of braces.
var placeholder = regexp.MustCompile(`\{(?:[^{}]|\{[^{}]*\})*\}|\*$`)

// wholePath returns the path that the root router would need to reach the same
// handler. Inside a sub-router, chi's own routing path is only the rest, and
// rewriters change that, not the URL.
func wholePath(rctx *chi.Context, urlPath string) string {
	if len(rctx.RoutePatterns) == 0 {
		return cmp.Or(rctx.RoutePath, urlPath)
	}
	values := rctx.URLParams.Values
	var path, matched, pattern, last string
	for _, pattern = range rctx.RoutePatterns {
		path = strings.TrimSuffix(path+matched, "/")
		matched = placeholder.ReplaceAllStringFunc(pattern, func(string) string {
			last = ""
			if len(values) > 0 {
				last = values[0]
				values = values[1:]
			}
			return last
		})
	}
	// Entering a sub-router empties the wildcard and moves its value to RoutePath.
	// A wildcard that was empty anyway leaves RoutePath as what it matched.
	entered := strings.HasSuffix(pattern, "*") && last == "" && rctx.RoutePath != "" &&
		(rctx.RoutePath != matched || strings.HasSuffix(urlPath, strings.TrimSuffix(matched, "/")+matched))
	if entered {
		return path + strings.TrimSuffix(matched, "/") + rctx.RoutePath
	}
	return path + matched
}
