package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

const blockHelp = `Usage: ratelimit block -user NAME | -ip ADDRESS | -key NAME=VALUE  -for LENGTH | -until TIME [flags]

Refuses a caller on every route that is not exempt, within 2 s on every instance.
The identity is taken byte for byte, so put it in single quotes.

  ratelimit block -user 'CORP\ann' -for 1h
  ratelimit block -ip 203.0.113.0/24 -for 1h -note scraper
`

type blockCommand struct{ overrideSetter }

func (c *blockCommand) run(ctx context.Context, con *console) error {
	c.override.Block = true
	return c.set(ctx, con)
}

const overrideHelp = `Usage: ratelimit override -user NAME | -ip ADDRESS | -key NAME=VALUE  EFFECT  -for LENGTH | -until TIME [flags]

Changes a caller's limits. EFFECT is one of -exempt, -plan, -factor and -extra. It
replaces only the identity's override with the same effect and -quota.

  ratelimit override -user ann -factor 2 -for 3d
  ratelimit override -policy policy.yaml -user ann -plan pro -for 14d
  ratelimit override -policy policy.yaml -key org=acme -quota monthly -extra 5000 -for period
  ratelimit override -key all=all -exempt -for 15m
`

type overrideCommand struct{ overrideSetter }

func (c *overrideCommand) define(flags *flag.FlagSet) {
	c.overrideSetter.define(flags)
	o := &c.override
	flags.BoolVar(&o.Exempt, "exempt", false, "lift the caller's quotas")
	flags.Func("plan", "put the caller on this `plan`, which -policy must list", once(&o.Plan))
	flags.Func("factor", "multiply the caller's limits by this `number`; a lifetime one only under -quota", parsed(&o.Factor, policytext.ParseFactor))
	flags.Func("extra", "add this `number` to the caller's limit of -quota", parsed(&o.Extra, policytext.ParseExtra))
}

func (c *overrideCommand) run(ctx context.Context, con *console) error {
	o := c.override
	effects := filter([]bool{o.Exempt, o.Plan != "", o.Factor != 0, o.Extra != 0}, func(set bool) bool { return set })
	switch {
	case len(effects) != 1:
		return usageError("give exactly one of -exempt, -plan, -factor and -extra")
	case o.Extra != 0 && o.Quota == "":
		return usageError("-extra adds to one quota; name it with -quota")
	case o.Plan != "" && o.Quota != "":
		return usageError("a plan holds for all quotas; leave out -quota, or use -factor or -extra")
	}
	return c.set(ctx, con)
}

// overrideSetter is what block and override have in common.
type overrideSetter struct {
	service   service
	caller    callerFlags
	override  policy.Override
	length    time.Duration
	forPeriod bool
	force     bool
	notes     []string
}

func (c *overrideSetter) define(flags *flag.FlagSet) {
	c.service.define(flags)
	c.caller.define(flags)
	flags.Func("for", "how `long`, as in 90m or 3d; \"period\" ends it with the caller's period of -quota", c.parseFor)
	flags.Func("until", "the `time` of the end, as in 2030-01-07T09:00+01:00; UTC without an offset", parsed(&c.override.Until, policytext.ParseInstant))
	flags.Func("quota", "reach only the quota with this `label` or name", once(&c.override.Quota))
	flags.StringVar(&c.override.Note, "note", "", "the reason, as `text` for other operators")
	flags.BoolVar(&c.force, "force", false, "accept a plan, key or quota that only the service's code knows")
}

func (c *overrideSetter) parseFor(text string) (err error) {
	c.forPeriod = text == "period"
	c.length = 0
	if !c.forPeriod {
		c.length, err = policytext.ParseDuration(text)
	}
	return err
}

func (c *overrideSetter) set(ctx context.Context, con *console) error {
	if err := c.service.policy.load(); err != nil {
		return err
	}
	who, _, err := c.caller.target(c.service.policy.ipv6Prefix)
	if err != nil {
		return err
	}
	o := &c.override
	o.By = who.by
	if who.by != rules.ByAll {
		o.Key = who.key
	}
	if err := c.checkEnd(); err != nil {
		return err
	}
	checked, err := rules.CheckOverride(*o, c.service.policy.env())
	if err != nil {
		return usageError("%v", err)
	}
	if !c.force {
		if err := c.checkNames(checked); err != nil {
			return err
		}
	}
	return c.service.with(ctx, con, func() error {
		if c.forPeriod {
			o.Until, err = c.periodEnd(ctx, con, who)
			if err != nil {
				return err
			}
		} else if c.length > 0 {
			o.Until = time.Now().Add(c.length).Round(time.Millisecond)
		}
		return c.store(ctx, con, checked)
	})
}

func (c *overrideSetter) checkEnd() error {
	hasFor := c.length > 0 || c.forPeriod
	switch {
	case hasFor != c.override.Until.IsZero():
		return usageError("say when the override ends, with either -for 1h or -until 2030-01-07T09:00Z; one for good belongs in the policy file")
	case c.forPeriod && (c.override.Quota == "" || c.service.policy.doc == nil):
		return usageError("-for period ends with one count's period; name it with -quota, and give -policy")
	case c.forPeriod && c.override.By == rules.ByIP && strings.Contains(c.override.Key, "/"):
		return usageError("-for period ends with one count's period, and a network has many counts; say when the override ends with -until")
	}
	return nil
}

// checkNames refuses a name that is probably mistyped. Under such a key or quota the override
// would do nothing, and on such a plan the caller would fall back to the base limits.
func (c *overrideSetter) checkNames(o *rules.CheckedOverride) error {
	const cure = "if the service's code knows it, add -force"
	file := &c.service.policy
	if lower := strings.ToLower(o.By); lower != o.By && rules.Builtin(lower) {
		return usageError("-key %q is not %q; write it in lower case or, %s", o.By, lower, cure)
	}
	if file.doc == nil {
		if o.Plan != "" {
			return usageError("a mistyped plan can lock the caller out, so give -policy to check %q; for a policy in code, add -force", o.Plan)
		}
		if o.Quota != "" {
			c.notes = append(c.notes, fmt.Sprintf("Without -policy, nothing has checked that the service has a quota %q.", o.Quota))
		}
		if !rules.Builtin(o.By) {
			c.notes = append(c.notes, fmt.Sprintf("Without -policy, nothing has checked that the service has a key %q.", o.By))
		}
		return nil
	}

	if o.Plan != "" && !slices.Contains(file.plans(), o.Plan) {
		return usageError("no quota lists the plan %q; the policy has %s; %s", o.Plan, file.plansText(), cure)
	}
	if _, known := policytext.Options(file.doc.Policy).Keys[o.By]; !known && !rules.Builtin(o.By) {
		return usageError("the policy does not name the key %q; %s", o.By, cure)
	}
	if _, err := file.doc.Set.CheckOverride(c.override); err != nil {
		return usageError("%v; %s", err, cure)
	}
	named := func(q policy.Quota) bool { return o.Names(&rules.Rule{Quota: q}) }
	quotas := filter(policytext.Quotas(file.doc.Policy), named)
	if o.Quota != "" && len(quotas) == 0 {
		return usageError("no quota in the policy has the label or name %q; %s", o.Quota, cure)
	}
	c.noteOtherCounts(o, quotas)
	if showStored(o).isGeneralFactor() && slices.ContainsFunc(quotas, func(q policy.Quota) bool { return q.Period == policy.Lifetime }) {
		c.notes = append(c.notes, lifetimeNote)
	}
	return nil
}

// noteOtherCounts says so if the override misses counts because they are another
// identity's. One of those may be what refuses the caller.
func (c *overrideSetter) noteOtherCounts(o *rules.CheckedOverride, quotas []policy.Quota) {
	var kinds []string
	for _, q := range quotas {
		q = q.WithDefaults()
		if missesCount(o, q) {
			kinds = append(kinds, q.By)
		}
	}
	if len(kinds) == 0 {
		return
	}
	slices.Sort(kinds)
	kinds = slices.Compact(kinds)
	var flags []string
	for _, by := range kinds {
		flags = append(flags, strings.Join(identity{by, "VALUE"}.args(), " "))
	}
	c.notes = append(c.notes, fmt.Sprintf("The counts by %s keep their limits, and may still refuse the caller. For those, use %s.",
		strings.Join(kinds, ", "), strings.Join(flags, " or ")))
}

// missesCount reports whether an override would change a quota if it were for the
// identity that the quota counts, and as it is does not.
func missesCount(o *rules.CheckedOverride, q policy.Quota) bool {
	switch {
	case o.Block, q.DryRun && o.Quota == "", o.Plan != "" && len(q.Plans) == 0:
		return false
	case o.Exempt, o.Plan != "":
		return !o.Reaches(&rules.Rule{Quota: q})
	}
	return o.Identity() != rules.ByAll && o.Identity() != q.By
}

// periodEnd returns when the period of the caller's count ends.
func (c *overrideSetter) periodEnd(ctx context.Context, con *console, who identity) (time.Time, error) {
	name := c.override.Quota
	l, err := lookUp(ctx, con, &c.service, []identity{who}, selection{quota: name})
	if err != nil {
		return time.Time{}, err
	}
	counts := meant(l.counts)
	if len(counts) == 0 {
		return time.Time{}, usageError("%v has no count of %q whose period could be read; say when the override ends with -until", who, name)
	}
	if open := filter(counts, (*count).open); len(open) > 0 {
		counts = open
	} else {
		c.notes = append(c.notes, "The caller has not used this quota yet, so this is the end of the calendar's period. If they have a billing date, run it again with -until.")
	}
	end := counts[0].answer.End
	switch {
	case slices.ContainsFunc(counts, func(c *count) bool { return c.answer.End != end }):
		return time.Time{}, usageError("the counts of %q end at different times; say when the override ends with -until", name)
	case end == 0:
		return time.Time{}, usageError("%q has no period that ends; give -for a length of time, or use -until", name)
	}
	return time.UnixMilli(end), nil
}

func (c *overrideSetter) store(ctx context.Context, con *console, checked *rules.CheckedOverride) error {
	checked.Until = c.override.Until // -for is worked out after the check
	limiter, err := c.service.limiter(c.service.store, policy.Policy{}, c.override.By)
	if err != nil {
		return err
	}
	before, err := c.service.storedOverrides(ctx)
	if err != nil {
		return err
	}
	if err := limiter.SetOverride(ctx, c.override); err != nil {
		return err
	}

	var replaced *override
	var beside []string
	for _, o := range before {
		if o.Place() == checked.Place() {
			replaced = new(showStored(o))
			beside = append(beside, fmt.Sprintf("It replaces %v.", replaced))
		} else if o.ID == checked.ID {
			c.notes = append(c.notes, fmt.Sprintf("Also in force: %v.", showStored(o)))
		}
	}
	c.noteHidden(checked, before)
	c.noteExceptions(checked, before)
	set := showStored(checked)
	return con.print(struct {
		Override override  `json:"override"`
		Replaced *override `json:"replaced,omitempty"`
		Notes    []string  `json:"notes,omitempty"`
	}{set, replaced, c.notes}, nil, slices.Concat([]string{set.String()}, beside, c.notes))
}

// noteHidden names the overrides that stop applying because of the new one. Headroom
// for one address would otherwise lift its network's block without a word.
func (c *overrideSetter) noteHidden(set *rules.CheckedOverride, before []*rules.CheckedOverride) {
	who := identity{set.Identity(), set.Key}
	inPolicy := c.service.policy.overrides()
	others := filter(before, func(o *rules.CheckedOverride) bool { return o.Place() != set.Place() })
	after := inForce(append(others, set), inPolicy, who)
	for _, o := range inForce(others, inPolicy, who) {
		if !slices.Contains(after, o) {
			c.notes = append(c.notes, fmt.Sprintf("While it lasts it hides, from the %s, %v.", o.Source, o))
		}
	}
}

// noteExceptions names the overrides inside a network that take the place of its new block.
func (c *overrideSetter) noteExceptions(set *rules.CheckedOverride, stored []*rules.CheckedOverride) {
	network, isNetwork := networkOf(set)
	if !set.Block || !isNetwork {
		return
	}
	others := stored
	if doc := c.service.policy.doc; doc != nil {
		others = slices.Concat(stored, ownOverrides(doc.Set))
	}
	for _, o := range others {
		inner, _ := networkOf(o)
		if o.Block || inner.Bits() <= network.Bits() || !network.Contains(inner.Addr()) {
			continue
		}
		pair := rules.NewOverrides([]*rules.CheckedOverride{o, set})
		if !slices.Contains(rules.FindOverrides(pair, nil, rules.ByIP, inner.Addr().String(), time.Now()), set) {
			c.notes = append(c.notes, fmt.Sprintf("It does not reach %v.", showStored(o)))
		}
	}
}
