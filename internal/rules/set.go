// Package rules checks a policy, compiles it, and looks up the rules of a request.
//
// A [Rule] is a quota with all worked out that does not depend on the caller, down to
// the charge that a store gets. So every mistake is found when the policy is given, and a
// request only looks its rules up in a [Set]. The limiter, the policy file and the command
// all compile here, and so agree on what a policy means.
package rules

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// Set is a compiled policy, so requests only look things up. It is safe for
// concurrent use, and changes only by [Set.AddLimit].
type Set struct {
	Policy    policy.Policy
	Overrides *Overrides

	env       Env
	table     *route.Table
	entries   [][]*Rule // by the table's entry IDs
	limits    *limits
	defaults  []*Rule
	allRoutes []*Rule
	named     map[store.Key]*Rule // the first rule on each named count
	bans      atomic.Pointer[func() map[*Rule]*store.Ban]
}

// limits holds the rules given to Limit, which outlast a policy.
type limits struct{ byName sync.Map }

func (l *limits) get(name string) []*Rule {
	found, _ := l.byName.Load(name)
	rules, _ := found.([]*Rule)
	return rules
}

func (l *limits) names() (sorted []string) {
	for name := range l.byName.Range {
		sorted = append(sorted, name.(string))
	}
	slices.Sort(sorted)
	return sorted
}

// Match is the rules that apply to one decision.
type Match struct {
	Set    *Set
	Rules  []*Rule
	Route  string // the entry or, without one, the route that Default counts
	Exempt bool

	unlisted string // the route in Default's counts
	perRoute bool   // Default keeps a count for each route
}

// ForRequest finds what Limiter.Handler charges.
func (s *Set) ForRequest(q route.Query) Match {
	m, _ := s.resolve(q, nil)
	if !m.Exempt {
		m.Rules = join(m.Rules, s.allRoutes)
	}
	return m
}

// ForCall finds the rules of a Call, if the policy knows its route.
func (s *Set) ForCall(name string, allRoutes bool) (m Match, known bool) {
	m, known = s.resolve(route.Query{Route: name}, s.limits.get(name))
	if allRoutes && !m.Exempt {
		m.Rules = join(m.Rules, s.allRoutes)
	}
	return m, known || allRoutes
}

// ForAllRoutes returns the rules of Policy.AllRoutes alone.
func (s *Set) ForAllRoutes() Match { return Match{Set: s, Rules: s.allRoutes, Route: AllRoutes} }

// HasLimit reports whether a name has been given to Limit.
func (s *Set) HasLimit(name string) bool {
	_, given := s.limits.byName.Load(name)
	return given
}

// Entries returns the entries that match, most specific first.
func (s *Set) Entries(q route.Query) []*route.Entry {
	found, own := s.table.Match(nil, q)
	return found[:own]
}

// resolve finds the rules of the entries that match. Unless one of those is
// enforced or exempt, it also finds the rules given to Limit, or else Default's.
func (s *Set) resolve(q route.Query, limit []*Rule) (m Match, known bool) {
	m.Set = s
	m.perRoute = q.Routed || q.Route != ""
	var rules []*Rule
	entries, matched := s.table.Match(make([]*route.Entry, 0, 2), q)
	replaced := matched > 0 && entries[matched-1].Kind != route.DryRun
	for _, e := range entries {
		rules = join(rules, s.entries[e.ID])
	}
	if !replaced {
		if len(limit) == 0 {
			limit = s.defaults
		}
		m.unlisted = shorten(route.Unlisted(q.Route), route.MaxLength+1)
		m.Route = m.unlisted
		rules = join(rules, limit)
	}
	if len(entries) > matched {
		m.Route = entries[matched].Route
	} else if matched > 0 {
		m.Route = entries[0].Route
		m.Exempt = entries[matched-1].Kind == route.Exempt
	}
	m.Rules = rules
	return m, matched > 0 || len(limit) > 0
}

// join returns a's rules and then b's. It copies them only if there are both, so
// the result may be one of the Set's own lists, and must not be changed.
func join(a, b []*Rule) []*Rule {
	switch {
	case len(a) == 0:
		return b
	case len(b) == 0:
		return a
	}
	return slices.Concat(a, b)
}

// Key returns the key, without its owner, of the count that one of m.Rules charges.
func (m *Match) Key(r *Rule) store.Key {
	if r.perRoute {
		return r.key(r.id().Name + shorten(m.unlisted, maxTextInName))
	}
	if r.trialCount != "" {
		for _, other := range m.Rules[slices.Index(m.Rules, r)+1:] {
			// An entry with a method can be spelled like another route that it covers,
			// whose Default count it would then use up.
			hides := other.perRoute && m.perRoute && other.By == r.By && strings.Contains(r.route, " ")
			if hides && other.key("") == r.key("") || m.Key(other) == r.id() {
				return r.key(r.trialCount)
			}
		}
	}
	return r.id()
}

// RouteOf returns the Usage.Route of one of m.Rules.
func (m *Match) RouteOf(r *Rule) string {
	if r.Place.Section == InDefault {
		return m.unlisted
	}
	return r.route
}

// Outage returns the outage policy of one of m.Rules.
func (m *Match) Outage(r *Rule) policy.Outage {
	return cmp.Or(r.Outage, m.Set.Policy.Outage, policy.OutageLocal)
}
