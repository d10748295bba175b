package route

import (
	"net/http"
	"net/url"
	"path"
	"strings"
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

// Match appends the entries that apply, most specific first: any DryRun
// entries, then at most one of another kind.
func (t *Table) Match(found []*Entry, q Query) []*Entry {
	if q.Route != "" && Plain(q.Route) {
		if e := t.byRoute[q.Route]; e != nil {
			found = append(found, e)
		}
		return found
	}
	for len(t.trees) > 0 {
		e := t.next(q, search{taken: found})
		if e == nil {
			break
		}
		if found = append(found, e); e.Kind != DryRun {
			break
		}
	}
	return found
}

func (t *Table) next(q Query, s search) *Entry {
	if r := q.Request; r != nil {
		s.method = r.Method
		if t.hosts {
			s.host = strings.ToLower((&url.URL{Host: r.Host}).Hostname())
		}
	}
	switch {
	case q.Route != "":
		return t.forTemplate(s, q)
	case q.Request != nil:
		s.noExempt = q.Routed
		return t.forURL(s, q.Request.URL)
	}
	return nil
}

func (t *Table) forTemplate(s search, q Query) *Entry {
	method, host, path := cut(q.Route)
	if method != "" {
		s.method = method
	}
	if host != "" {
		s.host = strings.ToLower(host)
	}
	s.escaped = true

	last := strings.LastIndexByte(path, '/') + 1
	switch tail := path[last:]; {
	case tail == "{$}":
		return t.eitherSlash(s, path[:last], false)
	case tail != "" && !strings.HasSuffix(tail, "...}"):
		// chi names a sub-router's index without the slash, however it was asked for.
		return t.eitherSlash(s, path, q.Request != nil && strings.HasSuffix(q.Request.URL.Path, "/"))
	}

	// A subtree hides the routes of whatever is mounted there.
	if q.Request != nil {
		inner := s
		inner.inside = path[:last]
		if e := t.forURL(inner, q.Request.URL); e != nil {
			return e
		}
	}
	s.subtree = true
	e, _ := t.best(s, path[:last])
	return e
}

// eitherSlash prefers an exact match with the trailing slash added or removed
// to an inexact one. mayExempt says whether that match may be an exemption.
func (t *Table) eitherSlash(s search, path string, mayExempt bool) *Entry {
	e, exact := t.best(s, path)
	if e != nil && exact || path == "/" {
		return e
	}
	path, hadSlash := strings.CutSuffix(path, "/")
	s.addSlash, s.noExempt = !hadSlash, s.noExempt || !mayExempt
	if other, exact := t.best(s, path); other != nil && exact {
		return other
	}
	return e
}

// forURL matches as ServeMux would. Other routers decode first, or do not
// clean, so where those readings differ the most specific entry of any applies.
func (t *Table) forURL(s search, u *url.URL) *Entry {
	decoded := clean(u.Path)
	s.escaped = false
	if decoded == u.Path && u.RawPath == "" {
		return t.eitherSlash(s, decoded, false)
	}

	raw := u.EscapedPath()
	cleaned := clean(raw)
	s.escaped, s.noExempt = true, s.noExempt || decoded != u.Path || cleaned != raw
	e := t.eitherSlash(s, cleaned, false)

	s.noExempt = true
	if strings.HasPrefix(raw, "/") {
		if other := t.eitherSlash(s, raw, false); other.depth() > e.depth() {
			e = other
		}
	}
	s.escaped = false
	if other := t.eitherSlash(s, decoded, false); other.depth() > e.depth() {
		e = other
	}
	return e
}

// clean is path.Clean for a rooted path whose trailing slash matters.
func clean(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	if !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return p
	}
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}

// Unlisted returns the name under which a route without an entry is counted.
// Clients choose the method, so HEAD counts as GET and invented ones as OTHER.
func Unlisted(route string) string {
	if Plain(route) {
		return route
	}
	method, host, path := cut(route)
	switch {
	case method == "":
		return route
	case method == http.MethodHead:
		method = http.MethodGet
	case !Standard(method):
		method = "OTHER"
	case len(route) == len(method)+1+len(host)+len(path):
		return route
	}
	return method + " " + host + path
}
