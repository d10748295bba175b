package rules

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

const (
	maxOverrideText = 1024 // bytes in an override's By, Key, Plan, Quota or Note
	million         = 1_000_000
)

// CheckedOverride is an override that is ready to be looked up. Its Ends is zero if it never ends.
type CheckedOverride struct {
	store.Override

	target     target
	millionths uint64 // Factor
}

// target is whom an override is for, however its Key is spelled.
type target struct {
	by, key string
	network netip.Prefix // in place of key, by ip
}

// CheckOverride returns an error that names what is wrong with o taken alone, if anything is.
func CheckOverride(o policy.Override, env Env) (*CheckedOverride, error) {
	t, err := newTarget(o.By, o.Key, env.IPv6Prefix)
	if err != nil {
		return nil, err
	}
	effects := []bool{o.Block, o.Exempt, o.Plan != "", o.Factor != 0, o.Extra != 0}
	effects = slices.DeleteFunc(effects, func(set bool) bool { return !set })
	millionths := math.Round(o.Factor * million)

	var f findings
	f.check(env.knowsBy(t.by), `By %.200q is not "user", "ip", "all" or a name in Options.Keys`, o.By)
	f.check(len(effects) == 1, "set exactly one of Block, Exempt, Plan, Factor and Extra")
	f.check(o.Factor == 0 || millionths >= 1 && o.Factor <= store.MaxUnits, "Factor %v is not 0.000001 to 10^12", o.Factor)
	f.check(o.Extra >= 0 && o.Extra <= store.MaxUnits, "Extra %d is not 1 to 10^12", o.Extra)
	f.check(o.Extra == 0 || o.Quota != "", "Extra needs a Quota; give the Label or Name of the quota that it adds to")
	f.check(o.Plan == "" || o.Quota == "", "a Plan holds for all quotas; remove Quota, or use Factor or Extra")
	f.check(max(len(o.Plan), len(o.Quota), len(o.Note)) <= maxOverrideText, "Plan, Quota and Note have at most 1,024 bytes each")
	if len(f) > 0 {
		return nil, errors.New(strings.Join(f, "; "))
	}
	return &CheckedOverride{
		Override:   store.Override{Override: o, ID: t.id(), Ends: o.Until},
		target:     t,
		millionths: uint64(millionths),
	}, nil
}

// CheckStored checks an override from a store. It may be for a key that this instance does not have.
func CheckStored(stored store.Override) (*CheckedOverride, error) {
	// The ID has the network that a bare IPv6 address meant to whoever set the override.
	o := stored.Override
	_, o.Key, _ = strings.Cut(stored.ID, "=")
	checked, err := CheckOverride(o, Standalone())
	if err != nil {
		return nil, err
	}
	checked.Override = stored
	return checked, nil
}

func newTarget(by, key string, ipv6Prefix int) (target, error) {
	by = cmp.Or(by, ByUser)
	switch {
	case len(by) > maxOverrideText || len(key) > maxOverrideText:
		return target{}, errors.New("a By or Key has at most 1,024 bytes")
	case by == ByAll && key != "" && key != ByAll:
		return target{}, fmt.Errorf(`with By "all" there is no Key; remove %.200q`, key)
	case by == ByAll:
		return target{by: by}, nil
	case key == "":
		return target{}, fmt.Errorf(`the Key is empty; say which %.200q is meant, or use By "all"`, by)
	case by != ByIP:
		return target{by: by, key: key}, nil
	}
	if addr, ok := ipaddr.Parse(key); ok && !strings.Contains(key, "/") {
		return target{by: by, network: ipaddr.Network(addr, 32, ipv6Prefix)}, nil
	}
	network, err := netip.ParsePrefix(strings.TrimSpace(key))
	if err != nil {
		return target{}, fmt.Errorf("the Key %.200q is not an IP address, or a network like 203.0.113.0/24", key)
	}
	return target{by: by, network: ipaddr.UnmapPrefix(network).Masked()}, nil
}

// id is part of the stored format.
func (t target) id() string {
	if t.by == ByIP {
		t.key = t.network.String()
	}
	return url.QueryEscape(t.by) + "=" + t.key
}

// OverrideID returns the ID of an override with this By and Key.
func OverrideID(by, key string, ipv6Prefix int) (string, error) {
	t, err := newTarget(by, key, ipv6Prefix)
	return t.id(), err
}

// Identity returns By, which is never "".
func (o *CheckedOverride) Identity() string { return o.target.by }

// Names reports whether the override's Quota, if it has one, is the rule's Label or Name.
func (o *CheckedOverride) Names(r *Rule) bool {
	return o.Quota == "" || o.Quota == r.Label || o.Quota == r.Name
}

// Reaches reports whether the override's Exempt or Plan applies to a rule. A
// client may type the value of a key, so there it applies only to that key's counts.
func (o *CheckedOverride) Reaches(r *Rule) bool {
	return o.Names(r) && (Builtin(o.target.by) || o.target.by == r.By)
}

// Scale multiplies a limit by the override's Factor, rounding up, to at most ceiling.
func (o *CheckedOverride) Scale(limit, ceiling int64) int64 {
	hi, lo := bits.Mul64(uint64(limit), o.millionths)
	if hi > 0 || lo >= uint64(ceiling)*million {
		return ceiling
	}
	return int64((lo + million - 1) / million)
}

// canApply reports whether the override can have an effect on a rule that it names.
func (o *CheckedOverride) canApply(r *Rule) bool {
	switch by := o.target.by; {
	case o.Block || by == ByAll || by == r.By:
		return true
	case o.Exempt:
		return o.Reaches(r)
	case by == ByIP: // a missing key falls back to the user, and a missing user to the address
		return r.By != ByAll
	default:
		return by == ByUser && !Builtin(r.By)
	}
}

// CheckOverride is like the function [CheckOverride], but also checks o against the Set.
func (s *Set) CheckOverride(o policy.Override) (*CheckedOverride, error) {
	checked, err := CheckOverride(o, s.env)
	if err != nil {
		return nil, err
	}
	return checked, s.checkQuota(checked)
}

// checkQuota returns an error if an override's Quota can match none of the Set's quotas.
// A Set in which no quota has a Label or Name accepts any: it belongs to a tool without
// the policy, or to a service that has yet to give its quotas to Limit.
func (s *Set) checkQuota(o *CheckedOverride) error {
	if o.Quota == "" {
		return nil
	}
	var names []string
	var named *Rule
	for _, r := range s.everyRule() {
		if o.Names(r) && o.canApply(r) {
			return nil
		}
		if o.Names(r) {
			named = r
		}
		if name := cmp.Or(r.Label, r.Name); name != "" {
			names = append(names, name)
		}
	}
	switch {
	case named != nil:
		return fmt.Errorf("the Quota %.200q counts by %.200q, so this override by %.200q cannot reach it; use that By",
			o.Quota, named.By, o.target.by)
	case len(names) == 0:
		return nil
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return fmt.Errorf("the Quota %.200q is no quota's Label or Name; use one of %.200q, or list its route in the policy",
		o.Quota, names[:min(len(names), 20)])
}

func (c *compiler) addOverrides(overrides []policy.Override) {
	if len(overrides) > store.MaxOverrides {
		c.fail(Place{Section: InOverrides}, "%d overrides are more than the 10,000 that a policy can have", len(overrides))
		return
	}
	var list []*CheckedOverride
	first := map[store.OverrideKey]int{}
	for i, o := range overrides {
		place := Place{Section: InOverrides, Quota: i + 1}
		checked, err := c.set.CheckOverride(o)
		switch {
		case err != nil:
			c.fail(place, "%v", err)
		case first[checked.Place()] != 0:
			c.fail(place, "it has the same By and Key as override %d, and the same effect and Quota; keep one", first[checked.Place()])
		default:
			first[checked.Place()] = place.Quota
			list = append(list, checked)
		}
	}
	c.set.Overrides = NewOverrides(list)
}
