package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// What a change does to a quota's count.
const (
	countKept     = "kept"
	countRestarts = "from zero"
	countMoves    = "moves"   // to one that other routes have been using
	countDepends  = "depends" // on whether the service's Options.Route gives this very template
)

// change is one difference between two policies.
type change struct {
	Route  string `json:"route"`
	Effect string `json:"effect"`
	Count  string `json:"count,omitempty"`
	Old    string `json:"old"`
	New    string `json:"new"`
}

// comparison gathers the changes from one policy to another.
type comparison struct {
	before, after *rules.Set
	inUse         map[store.Key]bool // under the old policy
	changes       []change
}

const diffHelp = `Usage: ratelimit diff OLD NEW [flags]

Compares two policy files. For each change it says whether it is tighter or looser,
and what becomes of the count:

  kept       it keeps its usage
  from zero  it starts empty
  moves      the requests go to another count, which is already in use
  depends    it is kept only if the service's Options.Route gives exactly this route
`

type diffCommand struct {
	files  []string
	policy policyFile
}

func (c *diffCommand) define(flags *flag.FlagSet) { c.policy.defineIPv6Prefix(flags) }

func (c *diffCommand) run(_ context.Context, con *console) error {
	if len(c.files) != 2 {
		return usageError("diff takes two policy files, as in diff old.yaml new.yaml")
	}
	var sets []*rules.Set
	for _, path := range c.files {
		c.policy.path = path
		if err := c.policy.require(); err != nil {
			return err
		}
		sets = append(sets, c.policy.doc.Set)
	}
	changes := compare(sets[0], sets[1])

	table := [][]string{{"ROUTE", "EFFECT", "COUNT", "OLD", "NEW"}}
	counts := map[string]int{}
	for _, c := range changes {
		table = append(table, []string{c.Route, c.Effect, cmp.Or(c.Count, "-"), c.Old, c.New})
		counts[c.Count]++
	}
	notes := []string{fmt.Sprintf("Counts that start from zero: %d.", counts[countRestarts])}
	if len(changes) == 0 {
		notes = []string{"No differences."}
	}
	if counts[countMoves] > 0 {
		notes = append(notes, "moves: the route leaves its usage behind, and joins a count that is already in use.")
	}
	if counts[countDepends] > 0 {
		notes = append(notes, "depends: the count is kept if the service's Options.Route gives exactly this route, and otherwise its usage is left behind.")
	}
	return con.print(struct {
		Changes  []change `json:"changes"`
		FromZero int      `json:"from_zero"`
	}{changes, counts[countRestarts]}, table, notes)
}

// compare lists the changes, those that lose usage first.
func compare(before, after *rules.Set) []change {
	c := &comparison{before: before, after: after, inUse: map[store.Key]bool{}, changes: []change{}}
	keys, _ := before.Catalog().Keys()
	for _, key := range keys {
		c.inUse[key] = true
	}
	was := before.Policy.DryRun
	is := after.Policy.DryRun
	if was != is {
		c.changes = append(c.changes, change{"(policy)", effect{was, is}.String(), "", fmt.Sprint("dry_run ", was), fmt.Sprint("dry_run ", is)})
	}
	c.quotas("(all routes)", before.ForAllRoutes(), after.ForAllRoutes())
	c.route("")
	names := slices.Concat(before.Policy.Exempt, after.Policy.Exempt,
		slices.Collect(maps.Keys(before.Policy.Routes)), slices.Collect(maps.Keys(after.Policy.Routes)))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		c.route(name)
	}
	c.overrides()
	order := []string{countKept, countDepends, countMoves, countRestarts}
	slices.SortStableFunc(c.changes, func(a, b change) int { return slices.Index(order, b.Count) - slices.Index(order, a.Count) })
	return c.changes
}

// route compares what each policy charges on a route. "" stands for the unlisted ones.
func (c *comparison) route(name string) {
	before, _ := c.before.ForCall(name, false)
	after, _ := c.after.ForCall(name, false)
	if before.Exempt != after.Exempt {
		text := map[bool]string{true: "exempt", false: "not exempt"}
		c.changes = append(c.changes, change{name, effect{before.Exempt, after.Exempt}.String(), "", text[before.Exempt], text[after.Exempt]})
	}
	c.quotas(name, before, after)
}

// quotas pairs each new quota with the old one on the same count, or else with the most similar.
func (c *comparison) quotas(name string, before, after rules.Match) {
	sameKind := func(a, b *rules.Rule) bool { return a.Kind == b.Kind && a.Window == b.Window && a.Period == b.Period }
	gone := slices.Clone(before.Rules)
	pairs := map[*rules.Rule]*rules.Rule{}
	for _, similar := range []func(a, b *rules.Rule) bool{
		func(a, b *rules.Rule) bool { return before.Key(a) == after.Key(b) },
		func(a, b *rules.Rule) bool { return a.By == b.By && sameKind(a, b) },
		func(a, b *rules.Rule) bool { return a.By == b.By && a.InFlight == b.InFlight && a.DryRun == b.DryRun },
		sameKind,
	} {
		for _, b := range after.Rules {
			i := slices.IndexFunc(gone, func(a *rules.Rule) bool { return similar(a, b) })
			if i >= 0 && pairs[b] == nil {
				pairs[b] = gone[i]
				gone = slices.Delete(gone, i, i+1)
			}
		}
	}
	for _, b := range after.Rules {
		c.quota(name, &before, &after, pairs[b], b)
	}
	for _, a := range gone {
		c.quota(name, &before, &after, a, nil)
	}
}

// quota notes the change, if it is one, when b takes the place of a. Either may be nil.
func (c *comparison) quota(name string, before, after *rules.Match, a, b *rules.Rule) {
	if name != "" && inDefault(a) && inDefault(b) {
		return // What happens within Default is told once, and not again under each dry-run entry.
	}
	var was, is *quota
	var count string
	if a != nil {
		was = describe(before, a, "")
		was.DryRun = a.DryRun // the policy's own dry_run has one row for all
	}
	if b != nil {
		is = describe(after, b, "")
		is.DryRun = b.DryRun
		count = c.count(name, before, after, a, b)
	}
	if was.String() != is.String() || count != countKept && count != "" {
		c.changes = append(c.changes, change{cmp.Or(name, "(default)"), effectOf(was, is).String(), count, was.String(), is.String()})
	}
}

// counted reports whether any caller has a count under the rule.
func counted(r *rules.Rule) bool {
	return r.Kind != rules.Never && (r.Limit != policy.Unlimited || len(r.Plans) > 0 || r.Soft)
}

// count says what becomes of a route's usage when b takes the place of a, which may be nil.
func (c *comparison) count(name string, before, after *rules.Match, a, b *rules.Rule) string {
	same := a != nil && before.Key(a) == after.Key(b)
	switch {
	case !counted(b):
		return ""
	case same && !counted(a):
		return countRestarts
	case !same && c.inUse[after.Key(b)]:
		return countMoves
	case !same:
		return countRestarts
	case inDefault(a) == inDefault(b) || b.Name != "" || route.IsName(name):
		return countKept
	case strings.Contains(name, " "):
		return countDepends
	}
	return countRestarts // Default's counts are named with the request's method, which this entry lacks
}

func (c *comparison) overrides() {
	before := overridesByPlace(c.before)
	after := overridesByPlace(c.after)
	places := maps.Clone(before)
	maps.Copy(places, after)
	text := func(o *rules.CheckedOverride) string {
		if o == nil {
			return "none"
		}
		shown := showOverride(o, fromPolicy)
		return shown.what() + " " + shown.end()
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		was, is := before[place], after[place]
		if text(was) == text(is) {
			continue
		}
		e := effect{tighter: generosity(is) < generosity(was), looser: generosity(is) > generosity(was)}
		whose := showOverride(places[place], fromPolicy).whose()
		c.changes = append(c.changes, change{"(override " + whose + ")", e.String(), "", text(was), text(is)})
	}
}

// overridesByPlace indexes a policy's overrides by their identity, effect and quota.
func overridesByPlace(set *rules.Set) map[string]*rules.CheckedOverride {
	places := map[string]*rules.CheckedOverride{}
	for _, o := range ownOverrides(set) {
		places[fmt.Sprintf("%q", o.Place())] = o
	}
	return places
}
