// Package route finds the policy entries that apply to a request or a route.
//
// Entries have ServeMux's syntax and precedence, whatever the application's router. Routers
// differ in how they decode and clean a URL, so one request can have several readings. A
// [Table] goes by all of them, so that a caller cannot spell a URL to reach a handler
// and miss its quota.
package route

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
)

// Kind says what an entry does to the less specific ones.
type Kind int

// The kinds of entry.
const (
	Enforced Kind = iota // replaces the less specific entries
	DryRun               // leaves the less specific entries in force
	Exempt               // replaces the less specific entries with no quota
)

// Entry is a pattern or plain name in a Table.
type Entry struct {
	Route string // canonical
	Kind  Kind
	ID    int // how many entries were added before it

	path    []segment
	hasHost bool
}

// is reports whether there is an entry, and it is of this kind.
func (e *Entry) is(kind Kind) bool { return e != nil && e.Kind == kind }

// isSubtree reports whether the entry, which must be a pattern, covers all below a path.
func (e *Entry) isSubtree() bool { return e.path[len(e.path)-1].kind == remainder }

// within reports whether the entry is for URLs at or below a subtree template.
func (e *Entry) within(subtree string) bool {
	rest := strings.TrimPrefix(subtree, "/")
	for i := 0; rest != ""; i++ {
		if i == len(e.path) || e.path[i].kind == remainder {
			return false
		}
		var text string
		text, rest, _ = strings.Cut(rest, "/")
		bothLiteral := e.path[i].kind == literal && !strings.HasPrefix(text, "{")
		if bothLiteral && e.path[i].text != unescape(text) {
			return false
		}
	}
	return true
}

// Table holds a policy's entries. The zero Table is empty. After the last Add
// it is safe for concurrent use.
type Table struct {
	byRoute map[string]*Entry
	trees   map[treeKey]*node
	hosts   bool // some pattern has a host
	// mux checks the syntax of patterns and finds their conflicts. It cannot do the
	// matching, which must be able to pass over an entry and take the next best.
	mux *http.ServeMux
}

type treeKey struct{ host, method string }

// Add enters a ServeMux pattern or a plain name.
func (t *Table) Add(route string, kind Kind) (*Entry, error) {
	if t.byRoute == nil {
		*t = Table{byRoute: map[string]*Entry{}, trees: map[treeKey]*node{}, mux: http.NewServeMux()}
	}
	if !Plain(route) {
		route = Canonical(route)
	}
	if t.byRoute[route] != nil {
		return nil, errors.New("the route is listed twice")
	}
	e := &Entry{Route: route, Kind: kind, ID: len(t.byRoute)}
	if IsName(route) && !looksLikePath(route) {
		if err := CheckName(route); err != nil {
			return nil, err
		}
	} else if err := t.addPattern(e); err != nil {
		return nil, withHint(err, route)
	}
	t.byRoute[route] = e
	return e, nil
}

// pathSigns matches the start of an API's paths, a wildcard, a query or a trailing slash.
var pathSigns = regexp.MustCompile(`^(?i:api|v\d+)/|[{<\[*?]|/:|/$`)

// looksLikePath reports whether a name is surely a pattern that lacks its first slash,
// or the space after its method.
func looksLikePath(name string) bool {
	first, _, hasSlash := strings.Cut(name, "/")
	return hasSlash && (isMethod(first) || pathSigns.MatchString(name))
}

func (t *Table) addPattern(e *Entry) error {
	if err := checkPattern(e.Route); err != nil {
		return err
	}
	if err := register(t.mux, e.Route); err != nil {
		return err
	}
	t.index(e)
	return nil
}

// index puts the entry in the tree of its host and method.
func (t *Table) index(e *Entry) {
	method, host, path := cut(e.Route)
	e.path = segments(path)
	e.hasHost = host != ""
	t.hosts = t.hosts || e.hasHost

	key := treeKey{strings.Trim(strings.ToLower(host), "[]"), method}
	if t.trees[key] == nil {
		t.trees[key] = &node{}
	}
	t.trees[key].add(e)
}

// best returns the most specific entry for path, in ServeMux's order. exact is
// false if that entry leaves some of the path to its trailing wildcard.
func (t *Table) best(s *search, path string) (e *Entry, exact bool) {
	e, exact = t.bestOfHost(s, s.host, path)
	if e == nil && s.host != "" {
		return t.bestOfHost(s, "", path)
	}
	return e, exact
}

func (t *Table) bestOfHost(s *search, host, path string) (*Entry, bool) {
	for method := s.method; ; method = broader(method) {
		if root := t.trees[treeKey{host, method}]; root != nil {
			if e, exact := root.find(s, path, s.addSlash); e != nil {
				return e, exact
			}
		}
		if method == "" {
			return nil, false
		}
	}
}

// broader returns the next method whose patterns cover a request. "" stands for all.
func broader(method string) string {
	if method == http.MethodHead {
		return http.MethodGet
	}
	return ""
}
