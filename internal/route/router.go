package route

import (
	"net/http"
	"strings"
)

// Router holds the routes of a chi or gorilla router in ServeMux's syntax. That
// syntax loses part of what such a router goes by: regular expressions, headers,
// the order of routes, and that GET does not cover HEAD. So the router may pass
// over a route that the URL seems to name, and the request must not then be limited
// as if it had reached that route.
//
// The zero Router is empty. After the last Add it is safe for concurrent use.
type Router struct{ routes Table }

// Add enters a route. Its method and host are "" if it serves all.
func (rt *Router) Add(method, host, path string) {
	if !strings.HasPrefix(path, "/") {
		return // No request has such a path.
	}
	if rt.routes.trees == nil {
		rt.routes.trees = map[treeKey]*node{}
	}
	rt.routes.index(&Entry{Route: join(method, hostname(host), path)})
}

// Name returns the Query.Route of a request that the router gives to the route
// with this path. hasHost says whether that route is for certain hosts only.
func (rt *Router) Name(r *http.Request, method, path string, hasHost bool) string {
	if rt.passedOver(r, method, path, hasHost) {
		return method + contestedMark + path
	}
	return method + " " + path
}

// passedOver reports whether the request also matches a route that an entry would
// prefer to the chosen one: a route for its host, or one inside the chosen subtree.
// One reading of the request is enough, because Match sees if the others differ.
func (rt *Router) passedOver(r *http.Request, method, path string, hasHost bool) bool {
	var host string
	if rt.routes.hosts {
		host = hostname(r.Host)
	}
	if !hasHost && host != "" && rt.matches(r, treeKey{host, method}, &search{}, "") {
		return true
	}
	_, subtree := splitKind(path)
	if !hasHost {
		host = ""
	}
	return subtree != "" && rt.matches(r, treeKey{host, method}, &search{inside: subtree}, path)
}

// matches reports whether the request matches a route of key's host whose path is
// not except. Every method's tree is asked, because chi lists a catch-all in each.
func (rt *Router) matches(r *http.Request, key treeKey, s *search, except string) bool {
	for ; ; key.method = broader(key.method) {
		if root := rt.routes.trees[key]; root != nil {
			e, _ := root.find(s, rooted(r.URL.Path), false)
			if e != nil && e.Route[strings.IndexByte(e.Route, '/'):] != except {
				return true
			}
		}
		if key.method == "" {
			return false
		}
	}
}
