package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// compiler fills a Set, and gathers every mistake on the way.
type compiler struct {
	set   *Set
	named map[store.Key]*Rule // joins the Set's if there is no mistake
	zones map[string]*time.Location
	errs  []error
}

func newCompiler(s *Set) *compiler {
	return &compiler{set: s, named: map[store.Key]*Rule{}, zones: map[string]*time.Location{}}
}

func (c *compiler) fail(place Place, format string, args ...any) {
	c.errs = append(c.errs, &Mistake{Place: place, Cause: fmt.Sprintf(format, args...)})
}

// Compile checks a policy, and reports all its mistakes together. The Set keeps a copy of p.
func Compile(p policy.Policy, env Env) (*Set, error) { return compile(p, new(limits), env) }

// WithPolicy is like [Compile], but keeps the quotas given to Limit.
func (s *Set) WithPolicy(p policy.Policy) (*Set, error) { return compile(p, s.limits, s.env) }

func compile(p policy.Policy, given *limits, env Env) (*Set, error) {
	p = p.Clone()
	s := &Set{Policy: p, env: env, table: new(route.Table), limits: given}
	c := newCompiler(s)
	if !validOutage(p.Outage) {
		c.fail(Place{Section: InOutage}, "%d is not OutageLocal, OutageAllow or OutageDeny", p.Outage)
	}
	s.allRoutes = c.share(c.rules(p.AllRoutes, Place{Section: InAllRoutes}, AllRoutes))
	c.checkDecision(s.allRoutes, nil)
	s.defaults = c.share(c.rules(p.Default, Place{Section: InDefault}, ""))
	c.checkDecision(s.defaults, s.allRoutes)

	var trials []*route.Entry
	for _, name := range slices.Sorted(maps.Keys(p.Routes)) {
		if e := c.addRoute(name, p.Routes[name]); e != nil && e.Kind == route.DryRun {
			trials = append(trials, e)
		}
	}
	for _, name := range p.Exempt {
		c.addEntry(Place{Section: InExempt, Route: name}, route.Exempt, nil)
	}
	for _, name := range given.names() {
		c.checkLimit(name, given.get(name))
	}
	for _, e := range trials {
		c.checkTrial(e)
	}
	c.addOverrides(p.Overrides)
	s.named = c.named
	s.relinkBans()
	return s, errors.Join(c.errs...)
}

// AddLimit makes a route given to Limit known. A name can be given again with the
// same quotas or none, to share its counts among handlers. Calls of AddLimit and
// WithPolicy must not overlap.
func (s *Set) AddLimit(name string, quotas []policy.Quota) error {
	c := newCompiler(s)
	place := Place{Section: InLimit, Route: name}
	if err := route.CheckName(name); err != nil {
		return &Mistake{place, err.Error()}
	}
	if rules := s.limits.get(name); len(rules) > 0 {
		same := slices.EqualFunc(rules, quotas, func(r *Rule, q policy.Quota) bool { return reflect.DeepEqual(r.Given, q) })
		if !same && len(quotas) > 0 {
			return &Mistake{place, "the name was given before, with other quotas"}
		}
		return nil
	}
	rules := c.rules(quotas, place, name)
	c.checkDecision(rules, nil)
	c.checkLimit(name, rules)
	if len(c.errs) == 0 {
		s.limits.byName.Store(name, rules)
		maps.Copy(s.named, c.named)
		s.relinkBans()
	}
	return errors.Join(c.errs...)
}

func (c *compiler) addRoute(name string, quotas []policy.Quota) *route.Entry {
	place := Place{Section: InRoutes, Route: name}
	if len(quotas) == 0 {
		c.fail(place, "the entry has no quotas; to lift all limits, list the route in Exempt")
	}
	kind := route.Enforced
	rules := c.share(c.rules(quotas, place, route.Canonical(name)))
	if len(quotas) > 0 && !slices.ContainsFunc(quotas, func(q policy.Quota) bool { return !q.DryRun }) {
		kind = route.DryRun
	}
	for _, r := range rules {
		switch {
		case kind != route.DryRun || r.Name != "":
		case r.capped:
			r.trialCount = countName(r.By, trialCapped, r.route)
		default:
			r.trialCount = countName(r.By, trialCounts, r.route)
		}
	}
	c.checkDecision(rules, c.set.allRoutes)
	return c.addEntry(place, kind, rules)
}

func (c *compiler) addEntry(place Place, kind route.Kind, rules []*Rule) *route.Entry {
	e, err := c.set.table.Add(place.Route, kind)
	if err != nil {
		c.fail(place, "%v", err)
		return nil
	}
	c.set.entries = append(c.set.entries, rules)
	return e
}

// rules compiles a list of quotas, and checks each of them alone.
func (c *compiler) rules(quotas []policy.Quota, place Place, routeName string) []*Rule {
	if len(quotas) > store.MaxCharges {
		c.fail(place, "%d quotas are more than the %d that a decision can have", len(quotas), store.MaxCharges)
		return nil
	}
	rules := make([]*Rule, len(quotas))
	for i, q := range quotas {
		place.Quota = i + 1
		rules[i] = newRule(q.Clone(), place, routeName)
		for _, mistake := range rules[i].mistakes(c.set.env) {
			c.fail(place, "%s", mistake)
		}
		if rules[i].Kind == Calendar && q.Zone != "" {
			// 2001 began on a Monday, so that day starts a week and a month too.
			rules[i].Charge.Anchor = time.Date(2001, time.January, 1, 0, 0, 0, 0, c.zone(q.Zone, place))
		}
	}
	separateCounts(rules)
	return rules
}

// separateCounts gives a count of its own to a dry run or a soft quota that would share
// one with another quota of its list. The quota that refuses keeps the count, so that
// adding the other refills nothing.
func separateCounts(rules []*Rule) {
	for _, r := range rules {
		enforced := func(other *Rule) bool { return !other.DryRun && other.id() == r.id() }
		if r.DryRun && slices.ContainsFunc(rules, enforced) {
			r.nameCount(routeDryRuns, allRouteDryRuns)
		}
	}
	for _, r := range rules {
		hard := func(other *Rule) bool { return !other.Soft && other.id() == r.id() }
		if r.Soft && slices.ContainsFunc(rules, hard) {
			r.capped = true
			r.nameCount(routeCapped, allRouteCapped)
		}
	}
}

func (c *compiler) zone(name string, place Place) *time.Location {
	if c.zones[name] != nil {
		return c.zones[name]
	}
	zone, err := time.LoadLocation(name)
	switch {
	case strings.EqualFold(name, "Local") || name == "localtime":
		c.fail(place, `Zone %q would differ between instances; write an IANA name, such as "Europe/Berlin"`, name)
	case err != nil && !hasZones():
		c.fail(place, `Zone %.200q cannot be looked up, because this system has no time zone database; add import _ "time/tzdata" to the program, or install tzdata`, name)
	case err != nil:
		c.fail(place, `Zone %.200q is not a known IANA name, such as "Europe/Berlin"`, name)
	default:
		c.zones[name] = zone
		return zone
	}
	return time.UTC
}

// hasZones reports whether there is a time zone database. A bare container has none.
func hasZones() bool {
	_, err := time.LoadLocation("Europe/Berlin")
	return err == nil
}

// share checks rules against those that share their counts by Name, and returns them.
func (c *compiler) share(rules []*Rule) []*Rule {
	for _, r := range rules {
		if r.Name == "" {
			continue
		}
		first := cmp.Or(c.set.named[r.sharedID()], c.named[r.sharedID()])
		if first == nil {
			c.named[r.sharedID()] = r
			continue
		}
		for _, text := range r.disagreements(first) {
			c.fail(r.Place, "%s", text)
		}
	}
	return rules
}

// checkDecision checks rules that are charged together, and with others.
func (c *compiler) checkDecision(rules, others []*Rule) {
	if n := len(rules) + len(others); n > store.MaxCharges {
		c.fail(rules[len(rules)-1].Place, "with AllRoutes there are %d quotas, more than the %d that a decision can have", n, store.MaxCharges)
	}
	for i, r := range rules {
		for _, other := range slices.Concat(others, rules[:i]) {
			if r.id() != other.id() {
				continue
			}
			c.fail(r.Place, "it has the same count (By %.200q, %s, Name %.200q) as %v; give one of them a Name of its own",
				r.By, r.span(), r.Name, other.Place)
		}
	}
}

// span returns the field that says how the rule's count empties.
func (r *Rule) span() string {
	switch r.Kind {
	case Calendar:
		return "Period " + r.Period.String()
	case InFlight:
		return "InFlight"
	default:
		return "Window " + r.Window.String()
	}
}

// checkLimit checks a route given to Limit against the policy.
func (c *compiler) checkLimit(name string, rules []*Rule) {
	entries := c.set.Entries(route.Query{Route: name})
	switch {
	case len(entries) == 0 && len(rules) == 0:
		c.fail(Place{Section: InLimit, Route: name}, "Limit was given no quotas, so the policy must list the route in Routes or Exempt")
	case len(entries) == 0 || entries[0].Kind == route.DryRun:
		c.share(rules)
	}
}

// checkTrial counts the quotas of a dry-run entry with those it leaves in force.
func (c *compiler) checkTrial(e *route.Entry) {
	own := c.set.entries[e.ID]
	handled := c.set.ForRequest(route.Query{Route: e.Route})
	called, _ := c.set.ForCall(e.Route, false)
	if n := max(len(handled.Rules), len(called.Rules)); n > store.MaxCharges && len(own) > 0 {
		c.fail(own[0].Place, "with the quotas left in force there are %d, more than the %d that a decision can have", n, store.MaxCharges)
	}
}
