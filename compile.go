package ratelimit

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/internal/policyerr"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/store"
)

// compiler builds a rulebook, and gathers every mistake on the way.
type compiler struct {
	opts *Options
	book *rulebook
	errs []error
}

func (c *compiler) fail(place policyerr.Place, format string, args ...any) {
	c.errs = append(c.errs, &policyerr.Error{Place: place, Cause: fmt.Sprintf(format, args...)})
}

// compile checks a policy together with the quotas given to Limit so far.
func compile(p Policy, limits map[string][]*rule, opts *Options) (*rulebook, error) {
	b := &rulebook{table: new(route.Table), limits: limits, named: map[countID]*rule{}, outage: p.Outage}
	c := compiler{opts: opts, book: b}
	if !p.Outage.valid() {
		c.fail(policyerr.Place{Section: policyerr.Outage}, "%d is not OutageLocal, OutageAllow or OutageDeny", p.Outage)
	}
	b.allRoutes = c.rules(p.AllRoutes, policyerr.Place{Section: policyerr.AllRoutes}, allRoutes)
	c.checkDecision(b.allRoutes, nil)
	b.defaults = c.rules(p.Default, policyerr.Place{Section: policyerr.Default}, "")
	c.checkDecision(b.defaults, b.allRoutes)

	var trials []*route.Entry
	for _, name := range slices.Sorted(maps.Keys(p.Routes)) {
		if e := c.addRoute(name, p.Routes[name]); e != nil && e.Kind == route.DryRun {
			trials = append(trials, e)
		}
	}
	for _, name := range p.Exempt {
		c.addEntry(policyerr.Place{Section: policyerr.Exempt, Route: name}, route.Exempt, nil)
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		c.checkLimit(name)
	}
	for _, e := range trials {
		c.checkTrial(e)
	}
	return b, errors.Join(c.errs...)
}

// withLimit returns a copy of the rulebook that also knows a route given to Limit.
func (b *rulebook) withLimit(name string, quotas []Quota, opts *Options) (*rulebook, error) {
	next := *b
	next.limits, next.named = maps.Clone(b.limits), maps.Clone(b.named)
	c := compiler{opts: opts, book: &next}
	place := policyerr.Place{Section: policyerr.Limit, Route: name}
	if err := route.CheckName(name); err != nil {
		c.fail(place, "%v", err)
		return nil, c.errs[0]
	}
	next.limits[name] = c.check(quotas, place, name)
	c.checkDecision(next.limits[name], nil)
	c.checkLimit(name)
	return &next, errors.Join(c.errs...)
}

func (c *compiler) addRoute(name string, quotas []Quota) *route.Entry {
	place := policyerr.Place{Section: policyerr.Routes, Route: name}
	if len(quotas) == 0 {
		c.fail(place, "the entry has no quotas; to lift all limits, list the route in Exempt")
	}
	kind := route.Enforced
	if allDryRun(quotas) {
		kind = route.DryRun
	}
	rules := c.rules(quotas, place, route.Canonical(name))
	c.checkDecision(rules, c.book.allRoutes)
	return c.addEntry(place, kind, rules)
}

func allDryRun(quotas []Quota) bool {
	return len(quotas) > 0 && !slices.ContainsFunc(quotas, func(q Quota) bool { return !q.DryRun })
}

func (c *compiler) addEntry(place policyerr.Place, kind route.Kind, rules []*rule) *route.Entry {
	e, err := c.book.table.Add(place.Route, kind)
	if err != nil {
		c.fail(place, "%v", err)
		return nil
	}
	c.book.entries = append(c.book.entries, rules)
	return e
}

// rules checks quotas alone and against those that share their counts.
func (c *compiler) rules(quotas []Quota, place policyerr.Place, routeName string) []*rule {
	rules := c.check(quotas, place, routeName)
	c.share(rules)
	return rules
}

func (c *compiler) check(quotas []Quota, place policyerr.Place, routeName string) []*rule {
	if len(quotas) > store.MaxCharges {
		c.fail(place, "%d quotas are more than the %d that a decision can have", len(quotas), store.MaxCharges)
		return nil
	}
	trial := place.Section == policyerr.Routes && allDryRun(quotas)
	rules := make([]*rule, len(quotas))
	for i, q := range quotas {
		place.Quota = i + 1
		rules[i] = newRule(q, place, routeName, trial)
		for _, mistake := range rules[i].mistakes(c.opts) {
			c.fail(place, "%s", mistake)
		}
	}
	return rules
}

func (c *compiler) share(rules []*rule) {
	for _, r := range rules {
		if r.Name == "" {
			continue
		}
		first := c.book.named[r.id()]
		if first == nil {
			c.book.named[r.id()] = r
			continue
		}
		for _, text := range r.disagreements(first) {
			c.fail(r.place, "%s", text)
		}
	}
}

// checkDecision checks rules that are charged together, and with others.
func (c *compiler) checkDecision(rules, others []*rule) {
	if n := len(rules) + len(others); n > store.MaxCharges {
		c.fail(rules[len(rules)-1].place, "with AllRoutes there are %d quotas, more than the %d that a decision can have", n, store.MaxCharges)
	}
	for i, r := range rules {
		for _, other := range slices.Concat(others, rules[:i]) {
			if r.id() == other.id() {
				c.fail(r.place, "it has the same count (By %.200q, Window %v, Name %.200q) as %v; give one of them a Name of its own",
					r.By, r.Window, r.Name, other.place)
			}
		}
	}
}

// checkLimit checks a route given to Limit against the policy.
func (c *compiler) checkLimit(name string) {
	rules := c.book.limits[name]
	entries := c.book.table.Match(nil, route.Query{Route: name})
	switch {
	case len(entries) == 0 && len(rules) == 0:
		c.fail(policyerr.Place{Section: policyerr.Limit, Route: name},
			"Limit was given no quotas, so the policy must list the route in Routes or Exempt")
	case len(entries) == 0 || entries[0].Kind == route.DryRun:
		c.share(rules)
	}
}

// checkTrial counts the quotas of a dry-run entry with those it leaves in force.
func (c *compiler) checkTrial(e *route.Entry) {
	own := c.book.entries[e.ID]
	_, handled := c.book.forRequest(nil, route.Query{Route: e.Route})
	_, called, _ := c.book.forCall(nil, e.Route)
	if n := max(len(handled), len(called)); n > store.MaxCharges && len(own) > 0 {
		c.fail(own[0].place, "with the quotas left in force there are %d, more than the %d that a decision can have", n, store.MaxCharges)
	}
}
