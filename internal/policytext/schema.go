package policytext

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

const maxRoutes = 10_000

func (f *file) policy(root *yaml.Node) (p policy.Policy) {
	f.fields(root, rules.Place{}, map[string]reader{
		"$schema":    into(f, new(string), asIs), // for editors
		"dry_run":    into(f, &p.DryRun, parseBool),
		"outage":     into(f, &p.Outage, parseOutage),
		"default":    func(n *yaml.Node) { p.Default = f.quotas(n, n.Line, rules.Place{Section: rules.InDefault}) },
		"all_routes": func(n *yaml.Node) { p.AllRoutes = f.quotas(n, n.Line, rules.Place{Section: rules.InAllRoutes}) },
		"routes":     func(n *yaml.Node) { p.Routes = f.routes(n) },
		"exempt":     func(n *yaml.Node) { p.Exempt = f.exempt(n) },
		"overrides":  func(n *yaml.Node) { p.Overrides = f.overrides(n) },
	})
	return p
}

func (f *file) routes(n *yaml.Node) map[string][]policy.Quota {
	routes := map[string][]policy.Quota{}
	for _, p := range f.pairs(n, route.Tidy) {
		if !f.addEntry(p.key, p.line) {
			break
		}
		before := len(f.errs)
		routes[p.key] = f.quotas(p.value, p.line, rules.Place{Section: rules.InRoutes, Route: p.key})
		// These two are valid names for routes, so only their values can give the slip away.
		if len(f.errs) > before && (p.key == "dry_run" || p.key == "overrides") {
			f.fail(p.line, "%q: if this is the top-level key, it is not indented", p.key)
		}
	}
	return routes
}

func (f *file) exempt(n *yaml.Node) (names []string) {
	for _, item := range f.items(n) {
		text, ok := f.text(item)
		name := route.Tidy(text)
		if ok && f.addEntry(name, item.Line) {
			f.lines[part{Place: rules.Place{Section: rules.InExempt, Route: name}}] = item.Line
			names = append(names, name)
		}
	}
	return names
}

// addEntry counts an entry of routes or exempt, and reports whether there is room for it.
func (f *file) addEntry(name string, line int) bool {
	f.entries++
	if f.entries == maxRoutes+1 {
		f.fail(line, "the file has more than 10,000 routes")
	}
	if slices.Contains([]string{"default", "all_routes", "exempt", "outage", "routes"}, strings.ToLower(name)) {
		f.fail(line, "%q: this is a top-level key, so it is not indented", name)
	}
	return f.entries <= maxRoutes
}

// quotas reads a list of quotas. A list inside it stands for its items.
func (f *file) quotas(n *yaml.Node, line int, place rules.Place) (quotas []policy.Quota) {
	f.lines[part{Place: place}] = line
	for _, outer := range f.items(n) {
		items := []*yaml.Node{outer}
		if kindOf(outer) == yaml.SequenceNode {
			items = f.items(outer)
		}
		for _, item := range items {
			if f.exhausted() {
				return quotas
			}
			place.Quota++
			quotas = append(quotas, f.quota(item, place))
		}
	}
	return quotas
}

func (f *file) quota(n *yaml.Node, place rules.Place) (q policy.Quota) {
	var r rate
	if kindOf(n) != yaml.MappingNode {
		f.lines[part{Place: place}] = n.Line
		f.key = ""
		into(f, &r, rateParser("%s"))(n)
		return policy.Quota{Limit: r.limit, Window: r.window, Period: r.period}
	}
	has := f.fields(n, place, map[string]reader{
		"rate":         into(f, &r, rateParser("{rate: %s}")),
		"limit":        into(f, &r.limit, parseLimit),
		"window":       into(f, &r.window, parseWindow),
		"period":       into(f, &r.period, parsePeriod),
		"zone":         into(f, &q.Zone, asIs),
		"in_flight":    into(f, &r.limit, parseInFlight),
		"lease":        into(f, &q.Lease, ParseDuration),
		"ban":          into(f, &q.Ban, ParseDuration),
		"label":        into(f, &q.Label, asIs),
		"name":         into(f, &q.Name, asIs),
		"by":           into(f, &q.By, parseBy),
		"cost":         into(f, &q.Cost, parseCost),
		"meter":        into(f, &q.Meter, asIs),
		"count_denied": into(f, &q.CountDenied, parseBool),
		"dry_run":      into(f, &q.DryRun, parseBool),
		"outage":       into(f, &q.Outage, parseOutage),
		"statuses":     intoList(f, &q.Statuses, parseStatus),
		"plans":        func(n *yaml.Node) { q.Plans = f.plans(n) },
		"soft":         into(f, &q.Soft, parseBool),
		"alerts":       intoList(f, &q.Alerts, parsePercent),
		"lockout":      intoList(f, &q.Lockout, parseStep),
		"clear_on":     intoList(f, &q.ClearOn, parseStatus),
		"burst":        into(f, &q.Burst, parseBurst),
		"queue":        into(f, &q.Queue, ParseDuration),
	})
	q.Limit = r.limit
	q.Window = r.window
	q.Period = r.period
	q.InFlight = has["in_flight"] != 0
	f.checkForm(q, n.Line, has)
	return q
}

// checkForm checks the keys that give a quota its limit and kind. has holds the line of each key.
func (f *file) checkForm(q policy.Quota, line int, has map[string]int) {
	given := slices.DeleteFunc([]string{"rate", "limit", "window", "period", "in_flight"}, func(key string) bool { return has[key] == 0 })
	form := strings.Join(given, " and ")
	if !slices.Contains([]string{"rate", "limit and window", "limit and period", "in_flight"}, form) {
		f.fail(line, "a quota has either a rate, such as 100/min, or a limit and a window, or a limit and a period, or in_flight; this one has %s",
			cmp.Or(form, "none of them"))
		return
	}
	// "1000/day" reads like a calendar day, but is a window.
	for _, key := range []string{"zone", "alerts"} {
		if has[key] != 0 && q.Window != 0 {
			f.fail(has[key], "%s: this quota's window slides, so it has no period; remove %[1]s, or write a limit and a period (day, week or month) for a calendar quota", key)
		}
	}
}

func (f *file) plans(n *yaml.Node) map[string]int64 {
	plans := map[string]int64{}
	for _, p := range f.pairs(n, strings.TrimSpace) {
		var limit int64
		into(f, &limit, parsePlanLimit)(p.value)
		plans[p.key] = limit
	}
	return plans
}

func (f *file) overrides(n *yaml.Node) (overrides []policy.Override) {
	place := rules.Place{Section: rules.InOverrides}
	f.lines[part{Place: place}] = n.Line
	for _, item := range f.items(n) {
		if f.exhausted() {
			break
		}
		var o policy.Override
		place.Quota++
		f.fields(item, place, map[string]reader{
			"by":     into(f, &o.By, parseBy),
			"key":    into(f, &o.Key, asIs),
			"block":  into(f, &o.Block, parseBool),
			"exempt": into(f, &o.Exempt, parseBool),
			"plan":   into(f, &o.Plan, asIs),
			"factor": into(f, &o.Factor, ParseFactor),
			"extra":  into(f, &o.Extra, ParseExtra),
			"quota":  into(f, &o.Quota, asIs),
			"until":  into(f, &o.Until, ParseInstant),
			"note":   into(f, &o.Note, asIs),
		})
		overrides = append(overrides, o)
	}
	return overrides
}
