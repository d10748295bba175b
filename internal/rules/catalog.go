package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/store"
)

// Catalog finds the rules behind stored counts. Its maps' keys have no owner.
type Catalog struct {
	rules    map[store.Key]*Rule // that are not in a dry-run entry
	trials   map[store.Key]*Rule // that are
	shared   map[store.Key]bool  // by several routes
	defaults []*Rule
	banning  []*Rule
}

// Catalog indexes the Set's rules by their counts.
func (s *Set) Catalog() Catalog {
	c := Catalog{rules: map[store.Key]*Rule{}, trials: map[store.Key]*Rule{}, shared: map[store.Key]bool{}, defaults: s.defaults}
	for _, r := range s.rulesInForce() {
		if r.Charge.Ban != nil {
			c.banning = append(c.banning, r)
		}
		switch first := c.rules[r.id()]; {
		case r.trialCount != "":
			c.trials[r.id()] = r
			c.trials[r.key(r.trialCount)] = r
		case r.perRoute:
		case first == nil:
			c.rules[r.id()] = r
		case first.route != r.route:
			c.shared[r.id()] = true
		}
	}
	return c
}

// Keys returns the keys, without an owner, of the counts that the Set can name.
// They are all of its counts unless Default keeps one for each route.
func (c Catalog) Keys() (keys []store.Key, all bool) {
	keys = slices.AppendSeq(slices.Collect(maps.Keys(c.rules)), maps.Keys(c.trials))
	return keys, !slices.ContainsFunc(c.defaults, func(r *Rule) bool { return r.perRoute })
}

// Find returns the rule and route of a key, given all the keys of its owner. The
// rule is nil for a count that the policy no longer charges.
func (c Catalog) Find(key store.Key, all map[store.Key]bool) (r *Rule, route string) {
	id := key
	id.Owner = store.Owner{}
	if r := c.rules[id]; r != nil {
		if c.shared[id] {
			return r, ""
		}
		return r, r.route
	}
	if r := c.trials[id]; r != nil {
		// If the dry run has had to use its other name, this count is not its own.
		other := key
		other.Name = r.trialCount
		if key == other || !all[other] {
			return r, r.route
		}
	}
	for _, r := range c.defaults {
		if route, ok := strings.CutPrefix(key.Name, r.id().Name); ok && r.perRoute && r.key(key.Name) == id {
			return r, route
		}
	}
	return nil, ""
}

// Heirs returns the counts that take over the ban of a count whose window or kind has
// been edited. The store may hold nothing else of them.
func (c Catalog) Heirs(edited store.Key) (heirs []store.Key) {
	for _, r := range c.banning {
		name := r.id().Name
		if name == edited.Name || r.perRoute && strings.HasPrefix(edited.Name, name) {
			heir := r.key(edited.Name)
			heir.Owner = edited.Owner
			heirs = append(heirs, heir)
		}
	}
	return heirs
}

// Count is a count that the policy names. Its Key has no owner.
type Count struct {
	Rule  *Rule
	Key   store.Key
	Route string // for Usage.Route
}

// CountsNamed returns the distinct counts of the quotas with this Label or Name: those of
// a route, if it is given and has any, and otherwise those of the whole policy. Dry runs
// come last in the same way. With perRoute, Default's counts can only be found by route.
func (s *Set) CountsNamed(name, route string, perRoute bool) ([]Count, error) {
	var counts []Count
	add := func(m *Match, list []*Rule) {
		for _, r := range list {
			if name == "" || r.Label != name && r.Name != name {
				continue
			}
			key := m.Key(r)
			if !slices.ContainsFunc(counts, func(c Count) bool { return c.Key == key }) {
				counts = append(counts, Count{Rule: r, Key: key, Route: m.RouteOf(r)})
			}
		}
	}
	switch route {
	case "":
	case AllRoutes:
		add(&Match{Set: s}, s.allRoutes)
	default:
		m, _ := s.ForCall(route, true)
		add(&m, m.Rules)
	}
	if len(counts) == 0 {
		add(&Match{Set: s}, s.rulesInForce())
		if slices.ContainsFunc(counts, func(c Count) bool { return c.Rule.perRoute }) && (perRoute || route != "") {
			return nil, fmt.Errorf("quota %.200q is in Default, which keeps a count for each route; set Call.Route to a route without an entry", name)
		}
	}
	if len(counts) == 0 {
		return nil, fmt.Errorf("unknown quota %.200q: no quota has that Label or Name", name)
	}
	isDryRun := func(c Count) bool { return c.Rule.DryRun }
	if enforced := slices.DeleteFunc(slices.Clone(counts), isDryRun); len(enforced) > 0 {
		return enforced, nil
	}
	return counts, nil
}

// rulesInForce returns the rules of the policy, and those given to Limit that it has
// not replaced. A rule may be listed twice.
func (s *Set) rulesInForce() []*Rule {
	lists := append([][]*Rule{s.allRoutes, s.defaults}, s.entries...)
	for _, name := range s.limits.names() {
		m, _ := s.ForCall(name, false) // a route given to Limit is always known
		lists = append(lists, m.Rules)
	}
	return slices.Concat(lists...)
}
