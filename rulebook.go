package ratelimit

import (
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/store"
)

// rulebook is a compiled policy. It never changes, so requests only look things up.
type rulebook struct {
	table     *route.Table
	entries   [][]*rule          // by the table's entry IDs
	limits    map[string][]*rule // given to Limit, by name
	defaults  []*rule
	allRoutes []*rule
	named     map[countID]*rule // the first rule on each named count
	outage    Outage
}

// routing names the route of a decision.
type routing struct {
	name     string // for Decision.Route
	unlisted string // for Default's counts
	perRoute bool   // Default keeps a count for each route
	exempt   bool
	outage   Outage // the policy's
}

// resolve appends the rules of the entries that match, and then, unless one of
// those replaces them, the rules that stand in for an entry.
func (b *rulebook) resolve(rules []*rule, q route.Query, limit []*rule) (rt routing, _ []*rule, known bool) {
	rt.outage, rt.perRoute = b.outage, q.Routed || q.Route != ""
	entries := b.table.Match(make([]*route.Entry, 0, 2), q)
	matched := len(entries)
	replaced := matched > 0 && entries[matched-1].Kind != route.DryRun
	entries = b.table.Respelled(entries, q)
	for _, e := range entries {
		rules = append(rules, b.entries[e.ID]...)
	}
	if !replaced {
		if len(limit) == 0 {
			limit = b.defaults
		}
		rt.unlisted = shorten(route.Unlisted(q.Route), route.MaxLength+1)
		rt.name, rules = rt.unlisted, append(rules, limit...)
	}
	if len(entries) > matched {
		rt.name = entries[matched].Route
	} else if matched > 0 {
		rt.name, rt.exempt = entries[0].Route, entries[matched-1].Kind == route.Exempt
	}
	return rt, rules, matched > 0 || len(limit) > 0
}

// forRequest appends the rules that Handler charges.
func (b *rulebook) forRequest(rules []*rule, q route.Query) (routing, []*rule) {
	rt, rules, _ := b.resolve(rules, q, nil)
	if !rt.exempt {
		rules = append(rules, b.allRoutes...)
	}
	return rt, rules
}

// forCall appends the rules of a Call's route.
func (b *rulebook) forCall(rules []*rule, name string) (routing, []*rule, error) {
	rt, rules, known := b.resolve(rules, route.Query{Route: name}, b.limits[name])
	if !known {
		return routing{}, nil, fmt.Errorf("%w %.200q", ErrUnknownRoute, name)
	}
	return rt, rules, nil
}

// count returns the store's name for the count of rules[i] on a route.
func (rt routing) count(rules []*rule, i int) string {
	r := rules[i]
	if r.perRoute {
		return r.count + shorten(rt.unlisted, maxTextInName)
	}
	for j := i + 1; r.trialCount != "" && j < len(rules); j++ {
		// An entry with a method can be spelled like another route that it covers,
		// whose Default count it would then drain.
		other := rules[j]
		drains := other.perRoute && rt.perRoute && other.By == r.By && strings.Contains(r.route, " ")
		if other.Window == r.Window && (drains || rt.count(rules, j) == r.count) {
			return r.trialCount
		}
	}
	return r.count
}

// catalog finds the rules behind stored counts.
type catalog struct {
	rules    map[countID]*rule // that are not trials
	trials   map[countID]*rule
	shared   map[countID]bool // by several routes
	defaults []*rule
}

func (b *rulebook) catalog() catalog {
	c := catalog{rules: map[countID]*rule{}, trials: map[countID]*rule{}, shared: map[countID]bool{}, defaults: b.defaults}
	lists := append([][]*rule{b.allRoutes, b.defaults}, b.entries...)
	for name := range b.limits {
		_, rules, _ := b.forCall(nil, name) // a route given to Limit is always known
		lists = append(lists, rules)
	}
	for _, rules := range lists {
		for _, r := range rules {
			switch first := c.rules[r.id()]; {
			case r.trialCount != "":
				c.trials[r.id()], c.trials[countID{r.trialCount, r.Window}] = r, r
			case r.perRoute:
			case first == nil:
				c.rules[r.id()] = r
			case first.route != r.route:
				c.shared[r.id()] = true
			}
		}
	}
	return c
}

// find returns the rule and route of one of an owner's keys, or a nil rule for
// a count that the policy no longer charges.
func (c catalog) find(key store.Key, all map[store.Key]bool) (*rule, string) {
	id := countID{key.Name, key.Window}
	if r := c.rules[id]; r != nil && c.shared[id] {
		return r, ""
	} else if r != nil {
		return r, r.route
	}
	if r := c.trials[id]; r != nil {
		// If the trial has had to use its other name, this count is not its own.
		if key.Name == r.trialCount || !all[store.Key{Owner: key.Owner, Window: key.Window, Name: r.trialCount}] {
			return r, r.route
		}
	}
	for _, r := range c.defaults {
		if name, ok := strings.CutPrefix(key.Name, r.count); ok && r.perRoute && r.Window == key.Window {
			return r, name
		}
	}
	return nil, ""
}
