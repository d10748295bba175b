package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// Where an override comes from.
const (
	fromStore  = "store"
	fromPolicy = "policy"
)

// override is an Override as the command prints it.
type override struct {
	By     string    `json:"by"`
	Key    string    `json:"key"`
	Block  bool      `json:"block"`
	Exempt bool      `json:"exempt"`
	Plan   string    `json:"plan,omitempty"`
	Factor float64   `json:"factor,omitempty"`
	Extra  int64     `json:"extra,omitempty"`
	Quota  string    `json:"quota,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	Note   string    `json:"note,omitempty"`
	Source string    `json:"source"`
}

func showOverride(o *rules.CheckedOverride, source string) override {
	return override{
		By: o.Identity(), Key: coveredKey(o),
		Block: o.Block, Exempt: o.Exempt, Plan: o.Plan, Factor: o.Factor, Extra: o.Extra, Quota: o.Quota,
		Until: o.Until.UTC(), Note: o.Note, Source: source,
	}
}

func showStored(o *rules.CheckedOverride) override { return showOverride(o, fromStore) }

// coveredKey returns an override's Key, but for an address the network that it stands
// for. An IPv6 one keeps even /128, since without a length it would mean a wider one.
func coveredKey(o *rules.CheckedOverride) string {
	network, isNetwork := networkOf(o)
	switch {
	case !isNetwork:
		return o.Key
	case network.IsSingleIP() && network.Addr().Is4():
		return network.Addr().String()
	}
	return network.String()
}

// networkOf returns the network of an override by ip.
func networkOf(o *rules.CheckedOverride) (netip.Prefix, bool) {
	network, err := netip.ParsePrefix(strings.TrimPrefix(o.ID, rules.ByIP+"="))
	return network, err == nil
}

// ownOverrides returns the overrides that a policy lists.
func ownOverrides(set *rules.Set) (list []*rules.CheckedOverride) {
	for _, o := range set.Policy.Overrides {
		checked, _ := set.CheckOverride(o) // the policy has been checked
		list = append(list, checked)
	}
	return list
}

func (o override) whose() string { return identity{o.By, o.Key}.String() }

// lifetimeNote is for a general factor beside a lifetime quota.
const lifetimeNote = "A lifetime limit is scaled only by a factor that names it with -quota."

func (o override) isGeneralFactor() bool { return o.Factor != 0 && o.Quota == "" }

func (o override) what() string {
	var effect string
	switch {
	case o.Block:
		effect = "blocked"
	case o.Exempt:
		effect = "exempt"
	case o.Plan != "":
		effect = "plan " + o.Plan
	case o.Extra != 0:
		effect = fmt.Sprint("extra ", o.Extra)
	default:
		effect = fmt.Sprint("factor ", o.Factor)
	}
	if o.Quota != "" {
		return effect + " on " + o.Quota
	}
	return effect
}

func (o override) end() string {
	if o.Until.IsZero() {
		return "for good"
	}
	return "until " + o.Until.Format(time.RFC3339)
}

func (o override) String() string {
	text := fmt.Sprintf("%s: %s %s", terminal.Printable(o.whose()), terminal.Printable(o.what()), o.end())
	if o.Note != "" {
		text += " (" + terminal.Printable(o.Note) + ")"
	}
	return text
}

// inForce returns the overrides that apply to these identities, and to everybody.
// For a network it goes by the address that is written before the length.
func inForce(stored []*rules.CheckedOverride, inPolicy *rules.Overrides, ids ...identity) []override {
	inStore := rules.NewOverrides(stored)
	ids = filter(ids, func(id identity) bool { return id.by != rules.ByAll })
	list := []override{}
	for _, id := range append(ids, identity{by: rules.ByAll}) {
		if id.by == rules.ByIP {
			id.key, _, _ = strings.Cut(id.key, "/")
		}
		for _, o := range rules.FindOverrides(inStore, inPolicy, id.by, id.key, time.Now()) {
			shown := showStored(o)
			if !slices.Contains(stored, o) {
				shown.Source = fromPolicy
			}
			list = append(list, shown)
		}
	}
	return list
}

// overrides returns the index of the file's overrides, which is empty without -policy.
func (p *policyFile) overrides() *rules.Overrides {
	if p.doc == nil {
		return nil
	}
	return p.doc.Set.Overrides
}

// target returns the one identity that the flags name, and the ID of its overrides.
func (c *callerFlags) target(ipv6Prefix int) (who identity, id string, err error) {
	ids, err := c.identities()
	if err != nil {
		return identity{}, "", err
	}
	if len(ids) != 1 {
		return identity{}, "", usageError("say whom the override is for, with exactly one of -user, -ip and -key; -key all=all is everybody")
	}
	who = ids[0]
	id, err = rules.OverrideID(who.by, who.key, ipv6Prefix)
	if err != nil {
		return identity{}, "", usageError("%v", err)
	}
	return who, id, nil
}

const listHelp = `Usage: ratelimit overrides [flags]

Lists the blocks and overrides in Redis, and with -policy those in the file too.
`

type listCommand struct{ service service }

func (c *listCommand) define(flags *flag.FlagSet) { c.service.define(flags) }

func (c *listCommand) run(ctx context.Context, con *console) error {
	if err := c.service.policy.load(); err != nil {
		return err
	}
	list := []override{}
	err := c.service.with(ctx, con, func() error {
		stored, err := c.service.storedOverrides(ctx)
		for _, o := range stored {
			list = append(list, showStored(o))
		}
		return err
	})
	if err != nil {
		return err
	}
	if doc := c.service.policy.doc; doc != nil {
		for _, o := range ownOverrides(doc.Set) {
			if o.Until.IsZero() || o.Until.After(time.Now()) {
				list = append(list, showOverride(o, fromPolicy))
			}
		}
	}
	slices.SortStableFunc(list, func(a, b override) int {
		return cmp.Or(cmp.Compare(a.whose(), b.whose()), cmp.Compare(a.what(), b.what()))
	})

	table := [][]string{{"WHOSE", "OVERRIDE", "LASTS", "FROM", "NOTE"}}
	for _, o := range list {
		table = append(table, []string{o.whose(), o.what(), o.end(), o.Source, o.Note})
	}
	var lines []string
	if len(list) == 0 {
		lines = append(lines, fmt.Sprintf("No overrides under the prefix %q.", c.service.prefix))
	}
	return con.print(struct {
		Overrides []override `json:"overrides"`
	}{list}, table, lines)
}

const liftHelp = `Usage: ratelimit lift -user NAME | -ip ADDRESS | -key NAME=VALUE [flags]

Removes a block or override from Redis. If the identity has several, it lists them, and
removes none until the flags say which. To lift a ban or a lock-out, use reset.

  ratelimit lift -ip 203.0.113.0/24
  ratelimit lift -user ann -block
  ratelimit lift -key org=acme -quota monthly
`

type liftCommand struct {
	service service
	caller  callerFlags
	effects map[store.Effect]*bool
	quota   string
	all     bool
}

func (c *liftCommand) define(flags *flag.FlagSet) {
	c.service.define(flags)
	c.caller.define(flags)
	c.effects = map[store.Effect]*bool{}
	for _, effect := range []store.Effect{store.BlockEffect, store.ExemptEffect, store.PlanEffect, store.FactorEffect, store.ExtraEffect} {
		c.effects[effect] = flags.Bool(string(effect), false, "lift the identity's "+string(effect)+" override")
	}
	flags.Func("quota", "lift the overrides on the quota with this `label` or name", once(&c.quota))
	flags.BoolVar(&c.all, "all", false, "lift all of the identity's overrides")
}

func (c *liftCommand) namesEffect() bool {
	for _, named := range c.effects {
		if *named {
			return true
		}
	}
	return false
}

// chooses reports whether an override fits the flags that narrow the choice.
func (c *liftCommand) chooses(o *rules.CheckedOverride) bool {
	return (c.quota == "" || o.Quota == c.quota) && (!c.namesEffect() || *c.effects[o.Place().Effect])
}

func (c *liftCommand) run(ctx context.Context, con *console) error {
	if err := c.service.policy.load(); err != nil {
		return err
	}
	who, id, err := c.caller.target(c.service.policy.ipv6Prefix)
	if err != nil {
		return err
	}
	narrowed := c.quota != "" || c.namesEffect()
	if c.all && narrowed {
		return usageError("-all lifts every override of the identity; leave it out to choose some")
	}
	return c.service.with(ctx, con, func() error {
		stored, err := c.service.storedOverrides(ctx)
		if err != nil {
			return err
		}
		chosen := filter(stored, func(o *rules.CheckedOverride) bool { return o.ID == id && c.chooses(o) })
		slices.SortFunc(chosen, func(a, b *rules.CheckedOverride) int { return cmp.Compare(showStored(a).what(), showStored(b).what()) })
		if len(chosen) > 1 && !narrowed && !c.all {
			return severalOverrides(chosen)
		}
		for _, o := range chosen {
			err := c.service.ask(ctx, func(ctx context.Context) error { return c.service.store.RemoveOverrides(ctx, o.Place()) })
			if err != nil {
				return err
			}
		}
		left := filter(stored, func(o *rules.CheckedOverride) bool { return !slices.Contains(chosen, o) })
		return c.print(con, who, chosen, inForce(left, c.service.policy.overrides(), who))
	})
}

func severalOverrides(list []*rules.CheckedOverride) error {
	lines := []string{"nothing was lifted, because there are several overrides:"}
	for _, o := range list {
		lines = append(lines, "  "+showStored(o).String())
	}
	lines = append(lines, "say which with -block, -exempt, -plan, -factor, -extra or -quota NAME, or lift them -all")
	return failure{exitUsage, errors.New(strings.Join(lines, "\n"))}
}

func (c *liftCommand) print(con *console, who identity, lifted []*rules.CheckedOverride, left []override) error {
	result := struct {
		Lifted    bool       `json:"lifted"`
		Override  *override  `json:"override,omitempty"` // the first of Overrides
		Overrides []override `json:"overrides,omitempty"`
	}{Lifted: len(lifted) > 0}
	var lines []string
	for _, o := range lifted {
		result.Overrides = append(result.Overrides, showStored(o))
		lines = append(lines, fmt.Sprintf("Lifted %v.", showStored(o)))
	}
	if result.Lifted {
		result.Override = &result.Overrides[0]
	} else {
		lines = append(lines, fmt.Sprintf("Nothing to lift: %s has no such override under the prefix %q. To lift a ban, use reset.",
			terminal.Printable(who.String()), c.service.prefix))
	}
	for _, o := range left {
		lines = append(lines, fmt.Sprintf("Still in force, from the %s: %v.", o.Source, o))
	}
	return con.print(result, nil, lines)
}
