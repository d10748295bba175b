package route

import (
	"slices"
	"strings"
)

// node is a tree of the patterns of one host and method, a segment to a level.
type node struct {
	literals  map[string]*node
	wildcard  *node
	here      *Entry // ends at this node
	remainder *Entry // covers all below it
}

func (n *node) add(e *Entry) {
	for _, seg := range e.path {
		switch seg.kind {
		case remainder:
			n.remainder = e
			return
		case wildcard:
			if n.wildcard == nil {
				n.wildcard = &node{}
			}
			n = n.wildcard
		case literal:
			if n.literals == nil {
				n.literals = map[string]*node{}
			}
			if n.literals[seg.text] == nil {
				n.literals[seg.text] = &node{}
			}
			n = n.literals[seg.text]
		}
	}
	n.here = e
}

// search says how to read a path, and which entries to pass over.
type search struct {
	method, host string
	escaped      bool     // the path's segments are percent-encoded
	matchEmpty   bool     // a wildcard matches the empty segment between two slashes
	addSlash     bool     // the path is read as if it had a trailing slash
	subtree      bool     // the trailing slash stands for everything below
	noExempt     bool     // pass over exemptions
	noDryRun     bool     // pass over dry runs
	inside       string   // if set, pass over entries outside this subtree template
	taken        []*Entry // pass over these
}

// find matches path, which is empty or starts with a slash, below n.
func (n *node) find(s *search, path string, addSlash bool) (_ *Entry, exact bool) {
	if path == "" && addSlash {
		path = "/"
		addSlash = false
	}
	if path == "" {
		return s.admit(n.here), true
	}
	text := path[1:]
	rest := ""
	if i := strings.IndexByte(text, '/'); i >= 0 {
		text, rest = text[:i], text[i:]
	}
	if len(n.literals) > 0 && len(text) <= 3*MaxLength && (path != "/" || !s.subtree) {
		key := text
		if s.escaped {
			key = unescape(text)
		}
		if child := n.literals[key]; child != nil {
			if e, exact := child.find(s, rest, addSlash); e != nil {
				return e, exact
			}
		}
	}
	if n.wildcard != nil && (text != "" || s.matchEmpty && rest != "") {
		if e, exact := n.wildcard.find(s, rest, addSlash); e != nil {
			return e, exact
		}
	}
	return s.admit(n.remainder), path == "/"
}

// admit returns e, or nil if the search passes over it.
func (s *search) admit(e *Entry) *Entry {
	if e == nil || s.noExempt && e.Kind == Exempt || s.noDryRun && e.Kind == DryRun ||
		slices.Contains(s.taken, e) || !e.within(s.inside) {
		return nil
	}
	return e
}
