package route

import (
	"cmp"
	"slices"
	"strings"
)

// Match returns the entries that apply, in the memory of buffer, which is empty.
//
// The first own entries are the query's own, most specific first: any DryRun entries, then at
// most one of another kind. The rest are those of a request's other spellings.
func (t *Table) Match(buffer []*Entry, q Query) (found []*Entry, own int) {
	found = buffer
	if q.Route != "" && IsName(q.Route) {
		if e := t.byRoute[q.Route]; e != nil {
			found = append(found, e)
		}
		return found, len(found)
	}
	if len(t.trees) == 0 || q.Route == "" && q.Request == nil {
		return found, 0
	}
	var g target
	g.parse(q, t.hosts)
	found = t.appendOwn(found, &g)
	own = len(found)
	if q.Request != nil {
		found = t.appendRespelled(found, &g)
	}
	return found, own
}

// appendOwn lets the host and the URL choose an entry only if all their readings lead to
// the same one. Otherwise the request may be on its way to a catch-all handler, so it gets
// the entry that covers its whole template, or "/" without one.
func (t *Table) appendOwn(found []*Entry, g *target) []*Entry {
	r := g.first
	if g.contested || !t.unanimous(g) {
		r.path = ""
	}
	for {
		e := t.entryFor(g, r, search{taken: found})
		if e == nil {
			return found
		}
		found = append(found, e)
		if e.Kind != DryRun {
			return found
		}
	}
}

// unanimous reports whether all readings of a request are limited alike. Dry runs
// are left out, because they must not change what is enforced.
func (t *Table) unanimous(g *target) bool {
	if len(g.others) == 0 {
		return true
	}
	first := t.entryFor(g, g.first, search{noDryRun: true})
	for _, r := range g.others {
		e := t.entryFor(g, r, search{noDryRun: true})
		if e != first && (!e.is(Exempt) || !first.is(Exempt)) {
			return false
		}
	}
	return true
}

// entryFor returns the most specific entry for one reading, or nil. s says which
// entries to pass over.
func (t *Table) entryFor(g *target, r reading, s search) *Entry {
	s.method = g.method
	s.host = r.host
	if g.exact != "" {
		s.escaped = true
		e, exact := t.best(&s, g.exact)
		if e != nil && exact {
			return e
		}
		return cmp.Or(t.otherSlash(s, g.exact), e)
	}

	// A subtree template hides the routes of whatever is mounted there, so the URL
	// may choose an entry inside it.
	var inner *Entry
	if r.path != "" {
		byURL := g.urlSearch(s, r)
		inner, _ = t.best(&byURL, r.path)
		if g.subtree == "" || inner != nil && (inner.hasHost || r.host == "") {
			return inner
		}
	}
	s.escaped = true
	s.subtree = true
	s.noExempt = g.noExempt && g.subtree == ""
	whole, _ := t.best(&s, cmp.Or(g.subtree, "/"))
	if inner != nil && (whole == nil || !whole.hasHost) {
		return inner
	}
	return whole
}

// urlSearch narrows s to the entries that a reading's path may choose.
func (g *target) urlSearch(s search, r reading) search {
	s.host = r.host
	s.escaped = r.escaped
	s.matchEmpty = r.matchEmpty
	s.method = g.method
	s.inside = g.subtree
	s.noExempt = g.noExempt
	return s
}

// otherSlash returns the entry for exactly path with its trailing slash added or
// removed, which many routers give to the same handler. It is never an exemption.
func (t *Table) otherSlash(s search, path string) *Entry {
	if path == "/" {
		return nil
	}
	bare, hadSlash := strings.CutSuffix(path, "/")
	s.addSlash = !hadSlash
	s.noExempt = true
	if e, exact := t.best(&s, bare); exact {
		return e
	}
	return nil
}

// appendRespelled appends the entries that a request has under its other spellings: in
// each reading of its host and path, and with or without a trailing slash. They
// apply on top of those that appendOwn has put in found, so that a client gains
// nothing by the way it spells a request.
func (t *Table) appendRespelled(found []*Entry, g *target) []*Entry {
	if !g.ambiguous() && (g.exact != "" || len(found) == 1 && found[0].Kind != DryRun && !found[0].isSubtree()) {
		return found // The usual request has an exact route or entry, and only one reading.
	}
	// A dry run must not end an exemption, as any entry added to it would.
	s := search{noDryRun: len(found) > 0 && found[len(found)-1].is(Exempt)}
	found = t.appendReading(found, g, g.first, s)
	for _, r := range g.others {
		found = t.appendReading(found, g, r, s)
	}
	// http.StripPrefix may have removed the subtree from the URL.
	if r := g.first; !strings.HasPrefix(r.path, g.subtree) && !strings.Contains(g.subtree, "{") {
		r.path = g.subtree + r.path[1:]
		g.contested = true
		found = t.appendReading(found, g, r, s)
	}
	return found
}

// appendReading appends the entries of one reading that are not yet in found.
func (t *Table) appendReading(found []*Entry, g *target, r reading, s search) []*Entry {
	if g.ambiguous() { // Otherwise appendOwn has used this very reading.
		found = appendInForce(found, s, func(s search) *Entry { return t.entryFor(g, r, s) })
	}
	s = g.urlSearch(s, r)
	if r.path == "" || t.otherSlash(s, r.path) == nil {
		return found
	}
	// A path with an exact entry of its own is another route than its neighbor.
	enforced := s
	enforced.noDryRun = true
	if own, exact := t.best(&enforced, r.path); own != nil && exact {
		return found
	}
	return appendInForce(found, s, func(s search) *Entry { return t.otherSlash(s, r.path) })
}

// appendInForce appends the dry runs that next finds and the enforced entry that
// they leave in force, except those that are in found already.
func appendInForce(found []*Entry, s search, next func(search) *Entry) []*Entry {
	for {
		e := next(s)
		if e == nil || e.Kind == Exempt {
			return found
		}
		if !slices.Contains(found, e) {
			found = append(found, e)
		}
		if e.Kind == Enforced {
			return found
		}
		s.taken = append(s.taken, e)
	}
}
