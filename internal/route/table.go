package route

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// Kind says what an entry does to the less specific ones.
type Kind int

// The kinds of entry.
const (
	Enforced Kind = iota // replaces them
	DryRun               // leaves them in force
	Exempt               // replaces them with no quota
)

// Entry is a pattern or plain name in a Table.
type Entry struct {
	Route string // canonical
	Kind  Kind
	ID    int // how many entries were added before it

	path    []segment
	hasHost bool
}

// Table holds a policy's entries. The zero Table is empty. After the last Add
// it is safe for concurrent use.
type Table struct {
	byRoute map[string]*Entry
	trees   map[treeKey]*node
	hosts   bool // some pattern has a host
	// mux is the authority on syntax and conflicts. It cannot do the matching,
	// which must be able to pass over an entry and take the next best.
	mux *http.ServeMux
}

type treeKey struct{ host, method string }

// Add enters a ServeMux pattern or a plain name.
func (t *Table) Add(route string, kind Kind) (*Entry, error) {
	if t.byRoute == nil {
		*t = Table{byRoute: map[string]*Entry{}, trees: map[treeKey]*node{}, mux: http.NewServeMux()}
	}
	e := &Entry{Route: route, Kind: kind, ID: len(t.byRoute)}
	var err error
	if Plain(route) {
		err = CheckName(route)
	} else {
		e.Route = Canonical(route)
		err = checkPattern(e.Route)
	}
	if err != nil {
		return nil, err
	}
	if t.byRoute[e.Route] != nil {
		return nil, errors.New("the route is listed twice")
	}
	if !Plain(route) {
		if err := t.addPattern(e); err != nil {
			return nil, err
		}
	}
	t.byRoute[e.Route] = e
	return e, nil
}

// registeredAt is how ServeMux's panics point into this file.
var registeredAt = regexp.MustCompile(` \(registered at [^\n]*?:\d+\)`)

func (t *Table) addPattern(e *Entry) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = errors.New(Canonical(registeredAt.ReplaceAllString(fmt.Sprint(p), "")))
		}
	}()
	method, host, path := cut(e.Route)
	host = strings.ToLower(host)
	t.mux.Handle(strings.TrimSpace(method+" "+host+path), http.NotFoundHandler())

	key := treeKey{strings.Trim(host, "[]"), method}
	if t.trees[key] == nil {
		t.trees[key] = &node{}
	}
	e.path, e.hasHost = segments(path), host != ""
	t.trees[key].add(e)
	t.hosts = t.hosts || host != ""
	return nil
}
