package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

const (
	maxOverrideText = 1024 // bytes in an override's By, Key, Plan or Note
	clockTolerance  = 500 * time.Millisecond
	million         = 1_000_000
)

// CheckedOverride is an Override that is ready to be looked up.
type CheckedOverride struct {
	policy.Override
	// Ends is Until on this instance's clock.
	Ends time.Time

	target     target
	id         string
	millionths uint64 // Factor
}

// target is whom an override is for, however its Key is spelled.
type target struct {
	by, key string
	network netip.Prefix // in place of key, by ip
}

// CheckOverride returns an error that names what is wrong with o, if anything is.
func CheckOverride(o policy.Override, env Env) (*CheckedOverride, error) {
	t, err := newTarget(o.By, o.Key, env.IPv6Prefix)
	if err != nil {
		return nil, err
	}
	var f findings
	f.check(env.knowsBy(t.by), `By %.200q is not "user", "ip", "all" or a name in Options.Keys`, o.By)
	effects := slices.DeleteFunc([]bool{o.Block, o.Exempt, o.Plan != "", o.Factor != 0}, func(set bool) bool { return !set })
	f.check(len(effects) == 1, "set exactly one of Block, Exempt, Plan and Factor")
	millionths := math.Round(o.Factor * million)
	f.check(o.Factor == 0 || millionths >= 1 && o.Factor <= store.MaxUnits, "Factor %v is not 0.000001 to 10^12", o.Factor)
	f.check(len(o.Plan) <= maxOverrideText && len(o.Note) <= maxOverrideText, "Plan and Note have at most 1,024 bytes each")
	if len(f) > 0 {
		return nil, errors.New(strings.Join(f, "; "))
	}
	return &CheckedOverride{Override: o, Ends: o.Until, target: t, id: t.id(), millionths: uint64(millionths)}, nil
}

func newTarget(by, key string, ipv6Prefix int) (target, error) {
	switch by = cmp.Or(by, ByUser); {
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

// ID is equal for overrides of the same identity. It is part of the stored format.
func (o *CheckedOverride) ID() string { return o.id }

// Identity returns By, which is never "".
func (o *CheckedOverride) Identity() string { return o.target.by }

// Reaches reports whether the override's Exempt or Plan applies to a rule. A
// client may type the value of a key, so there it applies only to that key's counts.
func (o *CheckedOverride) Reaches(r *Rule) bool { return Builtin(o.target.by) || o.target.by == r.By }

// Scale multiplies a limit by the override's Factor, rounding up, to at most ceiling.
func (o *CheckedOverride) Scale(limit, ceiling int64) int64 {
	hi, lo := bits.Mul64(uint64(limit), o.millionths)
	if hi > 0 || lo >= uint64(ceiling)*million {
		return ceiling
	}
	return int64((lo + million - 1) / million)
}

// Encode returns the override as a store keeps it. The value is a URL query, which
// keeps any bytes, and to which fields can be added.
func (o *CheckedOverride) Encode(now time.Time) store.Override {
	fields := url.Values{
		"by": {o.By}, "key": {o.Key}, "plan": {o.Plan}, "note": {o.Note}, "until": {o.Until.UTC().Format(time.RFC3339Nano)},
	}
	switch {
	case o.Block:
		fields.Set("block", "1")
	case o.Exempt:
		fields.Set("exempt", "1")
	case o.Factor != 0:
		fields.Set("factor", strconv.FormatFloat(o.Factor, 'g', -1, 64))
	}
	maps.DeleteFunc(fields, func(_ string, values []string) bool { return values[0] == "" })
	ttl := (o.Until.Sub(now) + time.Millisecond - 1).Truncate(time.Millisecond)
	return store.Override{ID: o.ID(), Value: fields.Encode(), TTL: ttl}
}

// DecodeOverride is the inverse of Encode. The override may be for a key that
// this instance does not have.
func DecodeOverride(stored store.Override, now time.Time) (*CheckedOverride, error) {
	fields, queryErr := url.ParseQuery(stored.Value)
	factor, factorErr := strconv.ParseFloat(cmp.Or(fields.Get("factor"), "0"), 64)
	until, untilErr := time.Parse(time.RFC3339Nano, fields.Get("until"))
	if cmp.Or(queryErr, factorErr, untilErr) != nil {
		return nil, errors.New("a stored override cannot be read")
	}
	// The ID has the network that a bare IPv6 address meant to whoever set the override.
	_, key, _ := strings.Cut(stored.ID, "=")
	o, err := CheckOverride(policy.Override{
		By: fields.Get("by"), Key: key, Block: fields.Has("block"), Exempt: fields.Has("exempt"),
		Plan: fields.Get("plan"), Factor: factor, Until: until, Note: fields.Get("note"),
	}, Standalone())
	if err != nil {
		return nil, err
	}
	// Until is exact if this instance's clock agrees with the writer's. The TTL is near enough if not.
	if o.Key = fields.Get("key"); now.Add(stored.TTL).Sub(until).Abs() > clockTolerance {
		o.Ends = now.Add(stored.TTL)
	}
	return o, nil
}
