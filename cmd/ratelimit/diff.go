package main

import (
	"cmp"
	"context"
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

func (in *invocation) diff(context.Context) error {
	before, err := in.load(in.files[0])
	if err != nil {
		return err
	}
	after, err := in.load(in.files[1])
	if err != nil {
		return err
	}
	changes := compare(before.Set, after.Set)
	rows, counts := [][]string{{"ROUTE", "EFFECT", "COUNT", "OLD", "NEW"}}, map[string]int{}
	for _, c := range changes {
		rows = append(rows, []string{c.Route, c.Effect, cmp.Or(c.Count, "-"), c.Old, c.New})
		counts[c.Count]++
	}
	if in.json {
		return in.printJSON(struct {
			Changes  []change `json:"changes"`
			FromZero int      `json:"from_zero"`
		}{changes, counts[countRestarts]})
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
	return in.printTable(rows, notes)
}

// compare lists the changes, those that lose usage first.
func compare(before, after *rules.Set) []change {
	c := &comparison{before: before, after: after, inUse: map[store.Key]bool{}, changes: []change{}}
	keys, _ := before.Catalog().Keys()
	for _, key := range keys {
		c.inUse[key] = true
	}
	if was, is := before.Policy.DryRun, after.Policy.DryRun; was != is {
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
	gone, pairs := slices.Clone(before.Rules), map[*rules.Rule]*rules.Rule{}
	for _, similar := range []func(a, b *rules.Rule) bool{
		func(a, b *rules.Rule) bool { return before.Key(a) == after.Key(b) },
		func(a, b *rules.Rule) bool {
			return a.By == b.By && a.Kind == b.Kind && a.Window == b.Window && a.Period == b.Period
		},
		func(a, b *rules.Rule) bool { return a.By == b.By && a.InFlight == b.InFlight && a.DryRun == b.DryRun },
		func(a, b *rules.Rule) bool { return a.Kind == b.Kind && a.Window == b.Window && a.Period == b.Period },
	} {
		for _, b := range after.Rules {
			if i := slices.IndexFunc(gone, func(a *rules.Rule) bool { return similar(a, b) }); i >= 0 && pairs[b] == nil {
				pairs[b] = gone[i]
				gone = slices.Delete(gone, i, i+1)
			}
		}
	}
	add := func(a, b *rules.Rule) {
		var was, is *quota
		if a != nil {
			was = describe(&before, a, "")
			was.DryRun = a.DryRun // the policy's own dry_run has one row for all
		}
		count := ""
		if b != nil {
			is, count = describe(&after, b, ""), c.count(name, &before, &after, a, b)
			is.DryRun = b.DryRun
		}
		// What happens within Default is told once, and not again under each dry-run entry.
		repeated := name != "" && inDefault(a) && inDefault(b)
		if !repeated && (was.String() != is.String() || count != countKept && count != "") {
			c.changes = append(c.changes, change{cmp.Or(name, "(default)"), effectOf(was, is).String(), count, was.String(), is.String()})
		}
	}
	for _, b := range after.Rules {
		add(pairs[b], b)
	}
	for _, a := range gone {
		add(a, nil)
	}
}

func inDefault(r *rules.Rule) bool { return r != nil && r.Place.Section == rules.InDefault }

// count says what becomes of a route's usage when b takes the place of a, which may be nil.
func (c *comparison) count(name string, before, after *rules.Match, a, b *rules.Rule) string {
	same := a != nil && before.Key(a) == after.Key(b)
	switch {
	case b.Kind == rules.Never || b.Limit == policy.Unlimited && len(b.Plans) == 0:
		return ""
	case same && a.Limit == policy.Unlimited && len(a.Plans) == 0: // nothing was counted
		return countRestarts
	case !same && c.inUse[after.Key(b)]:
		return countMoves
	case !same:
		return countRestarts
	case inDefault(a) == inDefault(b) || b.Name != "" || route.Plain(name):
		return countKept
	case strings.Contains(name, " "):
		return countDepends
	}
	return countRestarts // Default's counts are named with the request's method, which this entry lacks
}

func (c *comparison) overrides() {
	both := map[string][2]*policy.Override{}
	for i, set := range []*rules.Set{c.before, c.after} {
		for _, o := range set.Policy.Overrides {
			id, _ := rules.OverrideID(o.By, o.Key, 128) // the policy has been checked
			pair := both[id]
			pair[i] = &o
			both[id] = pair
		}
	}
	for _, id := range slices.Sorted(maps.Keys(both)) {
		var whose string
		texts, factors, plans := [2]string{"none", "none"}, [2]float64{1, 1}, false
		for i, o := range both[id] {
			if o != nil {
				shown := showOverride(*o, "policy")
				whose, texts[i], factors[i], plans = shown.whose(), shown.what()+" "+shown.end(), shown.factor(), plans || o.Plan != ""
			}
		}
		if e := (effect{!plans && factors[1] < factors[0], !plans && factors[1] > factors[0]}); texts[0] != texts[1] {
			c.changes = append(c.changes, change{"(override " + whose + ")", e.String(), "", texts[0], texts[1]})
		}
	}
}
