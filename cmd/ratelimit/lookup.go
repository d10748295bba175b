package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// selection is the flags that say which of a caller's counts are meant.
type selection struct {
	route    routeFlag
	quota    string
	plan     string
	mustScan bool
}

func (s *selection) define(flags *flag.FlagSet) {
	flags.Var(&s.route, "route", "only this `route`: \"METHOD /path\", a plain name, or \"*\" for all_routes")
	flags.Func("quota", "only the quota with this `label` or name", once(&s.quota))
	flags.StringVar(&s.plan, "plan", "", "show the limits of this `plan`")
	flags.BoolVar(&s.mustScan, "scan", false, "also look for counts that the policy file does not name")
}

// lookup finds the counts of some identities.
type lookup struct {
	selection
	service *service
	con     *console
	ids     []identity

	set     *rules.Set
	catalog rules.Catalog
	listed  *listed
	limiter *ratelimit.Limiter
	owners  map[identity]store.Owner
	routes  []string // that -route stands for

	counts     []*count
	unfiltered []*count // counts, and those that -quota leaves out
	overrides  []override
	scanned    bool
	notes      []string
}

// lookUp finds the selected counts, and reads what they hold. The service must have a policy and a connection.
func lookUp(ctx context.Context, con *console, s *service, ids []identity, which selection) (*lookup, error) {
	set := s.policy.doc.Set
	l := &lookup{selection: which, service: s, con: con, ids: ids, set: set, catalog: set.Catalog()}
	if err := l.prepare(ctx); err != nil {
		return nil, err
	}
	find := l.onRoute
	if l.route == "" {
		find = l.onEveryRoute
	}
	counts, err := find(ctx)
	if err != nil {
		return nil, err
	}
	l.unfiltered = counts
	if l.quota != "" {
		counts = filter(counts, func(c *count) bool { return slices.Contains(c.names(), l.quota) })
		if len(counts) == 0 && !slices.Contains(l.quotaNames(), l.quota) {
			return nil, l.unknownQuota()
		}
	}
	l.counts = counts
	return l, l.read(ctx, counts)
}

// prepare makes a Limiter that knows the stored overrides, and learns each identity's Owner from it.
func (l *lookup) prepare(ctx context.Context) error {
	stored, err := l.service.storedOverrides(ctx)
	if err != nil { // on a Cluster the counts may still be within reach
		l.notes = append(l.notes, "The stored overrides cannot be read, so the limits may be wrong: "+err.Error())
	}
	l.overrides = inForce(stored, l.set.Overrides, l.ids...)
	var keys []string
	for _, o := range stored {
		keys = append(keys, o.By)
	}

	l.listed = &listed{Store: l.service.store}
	l.limiter, err = l.service.limiter(l.listed, l.set.Policy, keys...)
	if err != nil {
		return err
	}
	if len(stored) > 0 {
		if _, err := l.limiter.Overrides(ctx); err != nil { // brings its copy up to date
			return err
		}
	}
	l.owners = map[identity]store.Owner{}
	for _, id := range l.ids {
		if _, err := l.limiter.PeekAll(ctx, callOf(id)); err != nil {
			return err
		}
		l.owners[id] = l.listed.asked
	}
	return nil
}

// quotas returns those of -route, or without it all of the policy's.
func (l *lookup) quotas() (quotas []ratelimit.Quota) {
	if l.route == "" {
		return policytext.Quotas(l.set.Policy)
	}
	for _, name := range l.routes {
		for _, r := range l.match(name).Rules {
			quotas = append(quotas, r.Quota)
		}
	}
	return quotas
}

func (l *lookup) quotaNames() []string {
	names := map[string]bool{}
	for _, q := range l.quotas() {
		names[q.Label] = true
		names[q.Name] = true
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}

func (l *lookup) unknownQuota() error {
	names := l.quotaNames()
	if len(names) == 0 {
		return usageError("-quota %q: no quota here has a label or name; give one a label in the policy", l.quota)
	}
	return usageError("-quota %q is no quota's label or name; use one of %q", l.quota, names[:min(len(names), 20)])
}

// onEveryRoute scans only if it is asked to, or if the policy cannot name all its counts.
func (l *lookup) onEveryRoute(ctx context.Context) ([]*count, error) {
	named, all := l.catalog.Keys()
	l.scanned = l.mustScan || !all
	var stored map[store.Key]bool
	if l.scanned {
		var err error
		stored, err = l.scan(ctx)
		if err != nil {
			return nil, err
		}
	} else if l.quota == "" {
		l.notes = append(l.notes, "Counts of quotas given in code, or in another policy, were not looked for; -scan finds them.")
	}

	byName := map[string][]ratelimit.Quota{}
	for _, q := range policytext.Quotas(l.set.Policy) {
		if q.Name != "" {
			byName[q.Name] = append(byName[q.Name], q.WithDefaults())
		}
	}
	var counts []*count
	for _, id := range l.ids {
		keys := map[store.Key]bool{}
		for _, key := range named {
			key.Owner = l.owners[id]
			keys[key] = true
		}
		for key := range stored {
			if key.Owner == l.owners[id] {
				keys[key] = true
			}
		}
		for key := range keys {
			c := &count{key: key, whose: id}
			c.rule, c.route = l.catalog.Find(key, stored)
			if c.rule != nil {
				c.sharers = sharing(c.rule, byName[c.rule.Name])
			}
			if c.rule == nil || c.rule.Kind != rules.Never && canCount(id, c.rule) {
				counts = append(counts, c)
			}
		}
	}
	slices.SortStableFunc(counts, compareCounts)
	return counts, nil
}

// sharing returns those of the quotas with a rule's Name that also have its count.
func sharing(r *rules.Rule, named []ratelimit.Quota) []ratelimit.Quota {
	return filter(named, func(q ratelimit.Quota) bool {
		return q.By == r.By && q.Window == r.Window && q.Period == r.Period && q.InFlight == r.InFlight
	})
}

// fallbacks returns the kinds of identity that a rule counts, in order: a missing key
// falls back to the user, and a missing user to the address.
func fallbacks(r *rules.Rule) []string {
	if r.By == rules.ByIP || r.By == rules.ByAll {
		return []string{r.By}
	}
	return []string{r.By, rules.ByUser, rules.ByIP}
}

func canCount(id identity, r *rules.Rule) bool { return slices.Contains(fallbacks(r), id.by) }

// whose returns the identity that a rule counts, if the flags name it.
func (l *lookup) whose(r *rules.Rule) (identity, bool) {
	for _, by := range fallbacks(r) {
		if i := slices.IndexFunc(l.ids, func(id identity) bool { return id.by == by }); i >= 0 {
			return l.ids[i], true
		}
	}
	return identity{}, false
}

func (l *lookup) match(name string) rules.Match {
	if name == rules.AllRoutes {
		return l.set.ForAllRoutes()
	}
	m, _ := l.set.ForCall(name, false)
	return m
}

func (l *lookup) onRoute(ctx context.Context) ([]*count, error) {
	if err := l.findRoutes(ctx); err != nil {
		return nil, err
	}
	var counts []*count
	for _, name := range l.routes {
		m := l.match(name)
		for _, r := range m.Rules {
			id, named := l.whose(r)
			key := m.Key(r)
			key.Owner = l.owners[id]
			if named && r.Kind != rules.Never && !slices.Contains(keysOf(counts), key) {
				counts = append(counts, &count{key: key, whose: id, rule: r, route: m.RouteOf(r)})
			}
		}
	}
	return counts, nil
}

// findRoutes works out the routes whose counts -route stands for.
func (l *lookup) findRoutes(ctx context.Context) error {
	if l.route == rules.AllRoutes {
		l.routes = []string{rules.AllRoutes}
		return nil
	}
	query, err := l.route.query()
	if err != nil {
		return err
	}
	typed := query.Route
	if r := query.Request; r != nil {
		typed = r.Method + " " + r.Host + r.URL.EscapedPath()
	}
	var entries []string
	var defaults []*rules.Rule
	for _, r := range l.set.ForRequest(query).Rules {
		if entry, ok := enforcedEntry(l.set, r); ok {
			entries = append(entries, entry)
		} else if inDefault(r) {
			defaults = append(defaults, r)
		}
	}
	countsPerRoute := slices.ContainsFunc(defaults, func(r *rules.Rule) bool { return r.Name == "" })
	if countsPerRoute && query.Request != nil {
		template, err := l.template(ctx, query)
		if err != nil {
			return err
		}
		typed = cmp.Or(template, typed)
	}

	if _, known := l.set.ForCall(typed, false); known || len(entries) == 0 {
		l.routes = []string{typed}
	}
	l.routes = slices.Compact(append(l.routes, entries...))
	if countsPerRoute { // A service without Options.Route keeps one Default count for all unlisted routes.
		l.routes = append(l.routes, "")
	}
	if len(l.set.Policy.AllRoutes) > 0 {
		l.notes = append(l.notes, "The all_routes quotas apply too; leave out -route to include them.")
	}
	return nil
}

// template returns the route under which Default has counted a URL, or "". The policy
// does not know the service's templates, so they are read from the caller's counts.
func (l *lookup) template(ctx context.Context, query route.Query) (string, error) {
	counts, err := l.onEveryRoute(ctx)
	if err != nil {
		return "", err
	}
	counts = filter(counts, func(c *count) bool { return inDefault(c.rule) && c.route != "" })
	if err := l.read(ctx, counts); err != nil {
		return "", err
	}
	var table route.Table
	var names []string
	for _, c := range filter(counts, (*count).open) {
		_, _ = table.Add(c.route, route.Enforced) // a name that is no pattern matches no URL
		names = append(names, terminal.Printable(c.route))
	}
	if found, own := table.Match(nil, query); own > 0 {
		return found[0].Route, nil
	}
	if len(names) > 0 {
		l.notes = append(l.notes, fmt.Sprintf("Default has no count for that URL's own route. It has counts for: %s.", strings.Join(slices.Compact(names), ", ")))
	}
	return "", nil
}

// measure has the Limiter work out the caller's limits, and gives the counts their usage.
func (l *lookup) measure(ctx context.Context, counts []*count) error {
	call := callOf(l.ids...)
	call.Plan = l.plan
	for _, name := range l.routes {
		call.Route = name
		d, err := l.limiter.Peek(ctx, call)
		if err != nil {
			return err
		}
		usages := d.Quotas
		if name == "" {
			usages = filter(usages, func(u ratelimit.Usage) bool { return u.Used > 0 || u.Banned })
		}
		l.assign(counts, usages)
	}
	if l.route != "" {
		return nil
	}
	for _, id := range l.ids {
		own := filter(counts, func(c *count) bool { return c.whose == id && c.inUse() })
		l.listed.keys = keysOf(own)
		usages, err := l.limiter.PeekAll(ctx, call)
		if err != nil {
			return err
		}
		l.assign(own, usages)
	}
	return nil
}

// assign gives each usage to the count that it is of, if that is among counts.
func (l *lookup) assign(counts []*count, usages []ratelimit.Usage) {
	for _, u := range usages {
		i := slices.IndexFunc(counts, func(c *count) bool {
			r := c.rule
			if r == nil || c.usage != nil || u.DryRun != (r.DryRun || l.set.Policy.DryRun) {
				return false
			}
			sameQuota := u.Name == r.Name && u.Label == r.Label && u.By == r.By && u.Soft == r.Soft
			sameKind := u.Window == r.Window && u.Period == r.Period && u.InFlight == r.InFlight && u.Bucket == (r.Burst > 0)
			return u.Route == c.route && sameQuota && sameKind
		})
		if i >= 0 {
			counts[i].usage = &u
		}
	}
}

// meant narrows counts of one quota to those that an operator who names it has in mind:
// the counts of the quota's own kind of identity, or else the fallback counts that are open.
// A dry run is meant only if nothing else is.
func meant(counts []*count) []*count {
	own := filter(counts, func(c *count) bool { return c.whose.by == c.rule.By })
	if len(own) == 0 {
		own = filter(counts, (*count).open)
	}
	if enforced := filter(own, func(c *count) bool { return !c.rule.DryRun }); len(enforced) > 0 {
		return enforced
	}
	return own
}

// checkIdentity returns an error if the flags lack the kind of identity that the selected
// quotas count. A reset would otherwise find nothing, and seem to have worked.
func (l *lookup) checkIdentity() error {
	var quotas []ratelimit.Quota
	switch {
	case l.quota != "" && len(meant(l.counts)) == 0:
		quotas = filter(l.quotas(), func(q ratelimit.Quota) bool { return q.Label == l.quota || q.Name == l.quota })
	case l.route != "" && len(l.counts) == 0:
		quotas = l.quotas()
	}
	for _, q := range quotas {
		whose := identity{q.WithDefaults().By, "VALUE"}
		if !slices.ContainsFunc(l.ids, func(id identity) bool { return id.by == whose.by }) {
			return usageError("that quota counts by %s; say whose count with %s", whose.by, strings.Join(whose.args(), " "))
		}
	}
	return nil
}

// noteUnnamed says which kinds of identity the selected quotas count and the flags do
// not name. A user without any usage may well be refused by their organisation's count.
func (l *lookup) noteUnnamed() {
	missing := map[string]bool{}
	for _, q := range l.quotas() {
		whose := identity{q.WithDefaults().By, "VALUE"}
		selected := l.quota == "" || q.Label == l.quota || q.Name == l.quota
		named := slices.ContainsFunc(l.ids, func(id identity) bool { return id.by == whose.by })
		if selected && !named {
			missing[strings.Join(whose.args(), " ")] = true
		}
	}
	if len(missing) > 0 {
		flags := strings.Join(slices.Sorted(maps.Keys(missing)), " ")
		l.notes = append(l.notes, "The policy counts other identities too, whose counts may refuse the caller. To include them, add "+flags+".")
	}
}
