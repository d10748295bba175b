package route

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Query is what is known of a request's route.
type Query struct {
	// Route is a plain name or a template, or "" if no router has named one.
	Route string
	// Request is nil for a call outside HTTP.
	Request *http.Request
	// Routed says that a router was asked. If it then named no route, the
	// request earns no exemption.
	Routed bool
}

// contestedMark separates method and path in the template of a route that a router
// chose although the URL suggests another. See [Router.Name]. ServeMux's syntax
// allows a tab there, and Unlisted turns it into a space.
const contestedMark = "\t"

// rewrittenMark comes between a subtree's template and the path that a rewriter has
// given the router in place of the URL's. See [Rewritten].
const rewrittenMark = "\n"

// Rewritten returns the Query.Route of a request that reaches a subtree under another
// path than its URL's. Whatever is mounted there may go by either.
func Rewritten(route, path string) string { return route + rewrittenMark + path }

// reading is one way in which a router might understand a request's host and path.
// Routers differ: some ignore a host's case, and some decode or clean a path.
type reading struct {
	host       string
	path       string // "" where the template alone decides
	escaped    bool   // the path's segments are to be percent-decoded
	matchEmpty bool   // a wildcard matches the empty segment between two slashes, as in chi
}

// target is a Query with a template or a request, taken apart for a search.
type target struct {
	method string
	// The template's path is in exact or in subtree. Both are "" without a template.
	exact, subtree string
	// first is how ServeMux reads the request. The usual request has no others.
	first  reading
	others []reading
	// contested is set if the router passed over a route that the URL suggests.
	contested bool
	// noExempt is set if the URL cannot earn an exemption. The template still can.
	noExempt bool
}

// parse fills in the target. It reads the host only if some entry has one.
func (g *target) parse(q Query, withHosts bool) {
	var host string
	template, rewritten, _ := strings.Cut(q.Route, rewrittenMark)
	if strings.Contains(template, "/") {
		var path string
		g.method, host, path = cut(template)
		g.exact, g.subtree = splitKind(path)
		g.contested = strings.HasPrefix(q.Route[len(g.method):], contestedMark)
	}
	g.noExempt = q.Routed && q.Route == ""

	r := q.Request
	if r != nil && g.method == "" {
		g.method = r.Method
	}
	if r != nil && g.exact == "" {
		g.readPath(r.URL)
		if rewritten != "" {
			g.others = append(g.others, reading{path: rooted(rewritten)})
		}
	}
	switch {
	case !withHosts:
	case host != "":
		g.setHost(strings.Trim(strings.ToLower(host), "[]"))
		g.addHosts(canonicalHost(g.first.host))
	case r != nil:
		g.readHost(r)
	}
}

// splitKind returns a template's path as either an exact path or a subtree.
func splitKind(path string) (exact, subtree string) {
	last := strings.LastIndexByte(path, '/') + 1
	switch tail := path[last:]; {
	case tail == "{$}":
		return path[:last], ""
	case tail == "" || strings.HasSuffix(tail, "...}"):
		return "", path[:last]
	}
	return path, ""
}

// readPath finds the readings of a URL's path. ServeMux decodes each segment,
// gorilla decodes the whole path, and chi decodes nothing if there is a RawPath.
// Each of them may or may not clean the path.
func (g *target) readPath(u *url.URL) {
	cleaned := clean(u.Path)
	g.noExempt = g.noExempt || cleaned != u.Path
	g.first.path = cleaned
	if u.RawPath == "" {
		if cleaned != u.Path {
			g.others = []reading{{path: rooted(u.Path)}, {path: rooted(u.Path), matchEmpty: true}}
		}
		return
	}
	escaped := u.EscapedPath()
	g.first.path = clean(escaped)
	g.first.escaped = true
	g.others = []reading{
		{path: rooted(escaped), escaped: true},
		{path: cleaned}, {path: rooted(u.Path)},
		{path: clean(u.RawPath)}, {path: rooted(u.RawPath)}, {path: rooted(u.RawPath), matchEmpty: true},
	}
}

// readHost finds the readings of a request's host. A host that some router would
// not recognize is also read as no host, which is how it reaches a catch-all.
func (g *target) readHost(r *http.Request) {
	// gorilla takes the host from an absolute target, whatever the Host field says.
	agreed := !g.contested && (r.URL.Host == "" || r.URL.Host == r.Host)
	if name, ok := usualHost(r); ok && agreed {
		g.setHost(name)
		if strings.HasSuffix(name, ".") || r.Host[0] == '[' {
			g.addHosts(canonicalHost(name))
		}
		return
	}
	name := strings.ToLower(hostname(r.Host))
	g.addHosts(name, canonicalHost(name), canonicalHost(strings.ToLower(hostname(r.URL.Host))))
}

// usualHost returns the name in r.Host if it is in lower case and all routers find
// it there. ServeMux keeps the port of a CONNECT, and drops the brackets of an IPv6
// address together with its port.
func usualHost(r *http.Request) (name string, ok bool) {
	for i := range len(r.Host) {
		switch c := r.Host[i]; {
		case c == '[' && i == 0:
			name = hostname(r.Host)
			return name, r.Host[1+len(name):] == "]" && strings.Contains(name, ":") && name == strings.ToLower(name)
		case c == ':':
			return r.Host[:i], r.Method != http.MethodConnect && isDigits(r.Host[i+1:])
		case 'A' <= c && c <= ']' || c >= utf8.RuneSelf: // This is upper case, a bracket, or not ASCII.
			return "", false
		}
	}
	return r.Host, r.Host != ""
}

func isDigits(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// canonicalHost returns the one spelling of a host that is in lower case.
func canonicalHost(name string) string {
	if strings.Contains(name, ":") {
		if addr, err := netip.ParseAddr(name); err == nil {
			return addr.WithZone("").String()
		}
	}
	return strings.TrimRight(name, ".")
}

// setHost gives the readings so far a host.
func (g *target) setHost(host string) {
	g.first.host = host
	for i := range g.others {
		g.others[i].host = host
	}
}

// addHosts repeats the readings so far for each further host.
func (g *target) addHosts(hosts ...string) {
	others := g.others
	for _, host := range hosts {
		if host == g.first.host || host == "" {
			continue
		}
		for _, r := range append([]reading{g.first}, others...) {
			r.host = host
			g.others = append(g.others, r)
		}
	}
}

// ambiguous reports whether the request might be meant for another handler than
// its first reading suggests.
func (g *target) ambiguous() bool { return g.contested || len(g.others) > 0 }
