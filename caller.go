package ratelimit

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// caller is a Call whose blanks are filled from a request, each when it is first
// needed. It says who is asking, and on what terms. It serves one decision.
type caller struct {
	Call
	limiter *Limiter
	opts    *Options
	request *http.Request // nil outside HTTP
	query   route.Query   // set under Handler, which finds the rules by the request
	spare   *charges      // see borrowCharges
	// chargeOnce leaves out the counts that an enclosing Handler has charged.
	chargeOnce bool
	// ownsBody says that no handler has had the request yet, so that its body may be read ahead.
	ownsBody bool
	start    time.Time // of the decision, if Options.Observe is set
	// overrides holds those that apply, in the order in which their plans win.
	overrides []*rules.CheckedOverride
	groupOnly bool // a look at a group's count, where no user does not mean anonymous

	askedUser, askedIP, askedPlan bool
	mapsCopied                    bool // Keys and Costs are no longer the application's
	user, ip                      identity
	keys                          map[string]identity
	failures                      map[string]error // of key functions
	badEstimates                  map[string]int64 // which Costs cannot hold
}

// newCaller starts a decision. r is nil outside HTTP.
func (l *Limiter) newCaller(call Call, r *http.Request) caller {
	c := caller{Call: call, limiter: l, opts: &l.opts, request: r}
	if l.opts.Observe != nil {
		c.start = l.clock.Now()
	}
	return c
}

// check rejects the names and numbers in a Call that can only be mistakes.
func (c *caller) check() error {
	for name, value := range c.Keys {
		_, known := c.opts.Keys[name]
		everybody := name == rules.ByAll && value == rules.ByAll
		if !known && !everybody {
			return fmt.Errorf(`ratelimit: unknown key %.200q: Call.Keys takes names in Options.Keys, and "all": "all"`, name)
		}
	}
	for meter, cost := range c.Costs {
		if err := c.opts.checkCost(meter, cost); err != nil {
			return err
		}
	}
	return nil
}

// keyError is the failure of a key function. Its text, unlike the name, may hold an identity.
type keyError struct {
	name string
	err  error
}

func (e *keyError) Error() string {
	return fmt.Sprintf("ratelimit: key function %s: %v", e.name, e.err)
}

func (e *keyError) Unwrap() error { return e.err }

// fill sets a blank field from its key function, which runs at most once.
func (c *caller) fill(field *string, asked *bool, name string, f KeyFunc) error {
	if *field != "" || *asked || f == nil || c.request == nil {
		return nil
	}
	if err := c.failures[name]; err != nil {
		return err
	}
	value, err := f(c.request)
	if err != nil {
		put[error](&c.failures, name, &keyError{name, err})
		return c.failures[name]
	}
	*field = value
	*asked = true
	return nil
}

// copyMaps lets the caller write to Keys and Costs, and keep them after the call.
func (c *caller) copyMaps() {
	if c.mapsCopied {
		return
	}
	c.Keys = maps.Clone(c.Keys)
	c.Costs = maps.Clone(c.Costs)
	c.mapsCopied = true
}

// put stores a value in a map that may be nil.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// identity is whose a count is.
type identity struct {
	kind  string // a Quota.By; "" if the caller has no such identity
	owner store.Owner
}

// newIdentity digests a value with its kind, so that user 42 is not org 42. The
// digest is part of the stored format.
func newIdentity(kind, value string) identity {
	text := binary.BigEndian.AppendUint32(make([]byte, 0, 128), uint32(len(kind)))
	text = append(text, kind...)
	text = append(text, value...)
	sum := sha256.Sum256(text)
	return identity{kind: kind, owner: store.Owner(sum[:])}
}

// own returns the key of this identity's count.
func (id identity) own(key store.Key) store.Key {
	key.Owner = id.owner
	return key
}

// breadth ranks how many callers are likely to share the identity's counts.
func (id identity) breadth() uint8 {
	switch id.kind {
	case rules.ByUser:
		return 0
	case rules.ByIP:
		return 1
	case rules.ByAll:
		return 3
	}
	return 2
}

// identity returns whose count a quota charges. A missing key falls back to the
// user and then the address, so that it neither frees a caller nor pools strangers.
func (c *caller) identity(by string) (identity, error) {
	id, err := c.exactly(by)
	switch {
	case err != nil || id.kind != "" || by == rules.ByIP:
		return id, err
	case by == rules.ByUser:
		return c.exactly(rules.ByIP)
	default:
		return c.identity(rules.ByUser)
	}
}

// exactly returns the caller's identity of one kind, without any fallback.
func (c *caller) exactly(by string) (identity, error) {
	switch by {
	case rules.ByAll:
		return newIdentity(rules.ByAll, ""), nil
	case rules.ByUser:
		err := c.fill(&c.User, &c.askedUser, "User", c.opts.User)
		if c.User != "" && c.user.kind == "" {
			c.user = newIdentity(rules.ByUser, c.User)
		}
		return c.user, err
	case rules.ByIP:
		return c.address()
	default:
		return c.key(by)
	}
}

func (c *caller) address() (identity, error) {
	err := c.fill(&c.IP, &c.askedIP, "IP", c.opts.IP)
	if err != nil || c.IP == "" || c.ip.kind != "" {
		return c.ip, err
	}
	addr, ok := ipaddr.Parse(c.IP)
	if !ok {
		return identity{}, errors.New("ratelimit: the caller's IP is not an IP address")
	}
	network := ipaddr.Network(addr, 32, c.opts.IPv6Prefix)
	c.ip = newIdentity(rules.ByIP, string(network.Addr().AsSlice()))
	return c.ip, nil
}

func (c *caller) key(name string) (identity, error) {
	id, asked := c.keys[name]
	if asked {
		return id, nil
	}
	value := c.Keys[name]
	if err := c.fill(&value, &asked, name, c.opts.Keys[name]); err != nil {
		return identity{}, err
	}
	if value != "" {
		id = newIdentity(name, value)
	}
	if value != c.Keys[name] {
		c.copyMaps()
		put(&c.Keys, name, value)
	}
	put(&c.keys, name, id)
	return id, nil
}

// named returns the identities that the Call spells out.
func (c *caller) named() ([]identity, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	var ids []identity
	for _, by := range slices.Concat([]string{rules.ByUser, rules.ByIP}, slices.Sorted(maps.Keys(c.Keys))) {
		id, err := c.exactly(by)
		if err != nil {
			return nil, err
		}
		if id.kind != "" {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil, errors.New("ratelimit: the Call names nobody: set User, IP or Keys")
	}
	return ids, nil
}

// limit returns the caller's limit under a rule, or Unlimited.
func (c *caller) limit(ctx context.Context, r *rules.Rule) (int64, error) {
	if c.exempt(r) {
		return Unlimited, nil
	}
	limit, given, err := c.ownLimit(ctx, r)
	if err == nil && !given {
		limit, err = c.planLimit(r)
	}
	if err != nil {
		return 0, err
	}
	return c.scale(r, limit), nil
}

// ownLimit returns the limit that Options.LimitFor gives, if it gives one.
func (c *caller) ownLimit(ctx context.Context, r *rules.Rule) (limit int64, given bool, err error) {
	if c.opts.LimitFor == nil {
		return 0, false, nil
	}
	call, err := c.callFor(r)
	if err != nil {
		return 0, false, err
	}
	limit, given = c.opts.LimitFor(ctx, call, r.Given)
	switch {
	case !given:
		return 0, false, nil
	case limit == Closed:
		return 0, true, nil
	case !rules.ValidLimit(limit):
		return 0, false, fmt.Errorf("ratelimit: %v: LimitFor gave %d, not 0 to 10^12 or Unlimited", r.Place, limit)
	case limit > r.MaxLimit():
		return 0, false, fmt.Errorf("ratelimit: %v: LimitFor gave %d, but InFlight allows at most 1,000, or Unlimited", r.Place, limit)
	}
	return limit, true, nil
}

// planLimit returns the limit of the caller's plan, or else the rule's own.
func (c *caller) planLimit(r *rules.Rule) (int64, error) {
	if len(r.Plans) == 0 {
		return r.Limit, nil
	}
	plan, err := c.plan(r)
	if limit, listed := r.Plans[plan]; listed {
		return limit, err
	}
	return r.Limit, err
}

const anonymousPlan = "anonymous"

// plan returns the caller's plan under a rule.
func (c *caller) plan(r *rules.Rule) (string, error) {
	if plan, ok := c.planOverride(r); ok {
		return plan, nil
	}
	err := c.fill(&c.Plan, &c.askedPlan, "Plan", c.opts.Plan)
	if err != nil || c.Plan != "" {
		return c.Plan, err
	}
	err = c.fill(&c.User, &c.askedUser, "User", c.opts.User)
	if err == nil && c.User == "" && !c.groupOnly {
		c.Plan = anonymousPlan
	}
	return c.Plan, err
}

// callFor returns the Call that the application's functions get: with the user, the
// plan and the rule's own key filled in.
func (c *caller) callFor(r *rules.Rule) (Call, error) {
	plan, err := c.plan(r)
	if err == nil {
		_, err = c.exactly(rules.ByUser)
	}
	if err == nil {
		_, err = c.identity(r.By)
	}
	call := c.Call
	call.Plan = plan
	return call, err
}

// anchor returns where the caller's periods start under a rule, and whether that
// is the caller's own. Otherwise it is midnight in the rule's zone.
func (c *caller) anchor(ctx context.Context, r *rules.Rule) (anchor time.Time, own bool, err error) {
	if c.opts.AnchorFor == nil || r.Period == 0 || r.Period == Lifetime {
		return r.Charge.Anchor, false, nil
	}
	call, err := c.callFor(r)
	if err != nil {
		return time.Time{}, false, err
	}
	anchor, own = c.opts.AnchorFor(ctx, call, r.Given)
	if !own {
		return r.Charge.Anchor, false, nil
	}
	return anchor.Round(0), true, nil // without a monotonic reading, equal anchors compare equal
}

// cost returns the units that the request takes under a rule, which may be above 10^12.
func (c *caller) cost(r *rules.Rule) int64 {
	if r.Meter == "" {
		return r.Cost
	}
	cost, known := c.estimate(r.Meter)
	// A soft quota cannot refuse an absurd estimate, and must not bill it.
	if !known || cost < 0 || r.Soft && cost > store.MaxUnits {
		return r.Cost
	}
	return cost
}

// estimate returns a meter's cost from the Call or else from its function, which runs at most once.
func (c *caller) estimate(meter string) (cost int64, known bool) {
	if cost, ok := c.Costs[meter]; ok {
		return cost, true
	}
	if cost, ok := c.badEstimates[meter]; ok {
		return cost, true
	}
	estimate := c.opts.Meters[meter]
	if estimate == nil || c.request == nil {
		return 0, false
	}
	cost = estimate(c.request)
	if rules.ValidCost(cost) {
		c.copyMaps()
		put(&c.Costs, meter, cost)
	} else {
		put(&c.badEstimates, meter, cost)
	}
	return cost, true
}

// findOverrides notes the overrides that apply to the caller, given all kinds of
// identity in the order in which their plans win.
func (c *caller) findOverrides(stored, policy *rules.Overrides, kinds []string, now time.Time) {
	for _, by := range kinds {
		if !stored.Has(by) && !policy.Has(by) {
			continue
		}
		// If a quota needs this identity too, it reports the error.
		if id, err := c.exactly(by); err != nil || id.kind == "" {
			continue
		}
		value := c.Keys[by]
		switch by {
		case rules.ByUser:
			value = c.User
		case rules.ByIP:
			value = c.IP
		case rules.ByAll:
			value = ""
		}
		c.overrides = append(c.overrides, rules.FindOverrides(stored, policy, by, value, now)...)
	}
}

// blocked reports whether an override blocks the caller from a decision with these
// rules, and for how long. That is [store.Never] if a block has no end.
func (c *caller) blocked(applying []*rules.Rule, now time.Time) (wait time.Duration, blocked bool) {
	for _, o := range c.overrides {
		if !blocks(o, applying) {
			continue
		}
		if o.Ends.IsZero() {
			return store.Never, true
		}
		wait = max(wait, o.Ends.Sub(now))
		blocked = true
	}
	return wait, blocked
}

// blockers returns the By of each override that blocks the caller from a decision with these rules.
func (c *caller) blockers(applying []*rules.Rule) (kinds []string) {
	for _, o := range c.overrides {
		if blocks(o, applying) && !slices.Contains(kinds, o.Identity()) {
			kinds = append(kinds, o.Identity())
		}
	}
	return kinds
}

func blocks(o *rules.CheckedOverride, applying []*rules.Rule) bool {
	return o.Block && (o.Quota == "" || slices.ContainsFunc(applying, o.Names))
}

// exempt reports whether an override lifts a rule for the caller.
func (c *caller) exempt(r *rules.Rule) bool {
	return slices.ContainsFunc(c.overrides, func(o *rules.CheckedOverride) bool { return o.Exempt && o.Reaches(r) })
}

// planOverride returns the plan that an override gives the caller under a rule, if one does.
func (c *caller) planOverride(r *rules.Rule) (string, bool) {
	for _, o := range c.overrides {
		if o.Plan != "" && o.Reaches(r) {
			return o.Plan, true
		}
	}
	return "", false
}

// scale applies the caller's factors to a limit, and then adds the extras. Unlimited stays as it is.
func (c *caller) scale(r *rules.Rule, limit int64) int64 {
	if limit == Unlimited {
		return limit
	}
	for _, o := range c.overrides {
		if o.Factor != 0 && c.changesLimit(o, r) {
			limit = o.Scale(limit, r.MaxLimit())
		}
	}
	return min(limit+c.extra(r), r.MaxLimit())
}

// extra returns the units that the caller's overrides grant under a rule.
func (c *caller) extra(r *rules.Rule) (units int64) {
	for _, o := range c.overrides {
		if o.Extra != 0 && c.changesLimit(o, r) {
			units += o.Extra
		}
	}
	return units
}

// changesLimit reports whether a factor or an extra is for the count that a rule charges.
func (c *caller) changesLimit(o *rules.CheckedOverride, r *rules.Rule) bool {
	// A Lifetime limit is all that was ever bought, so headroom for a day would give that away again.
	if !o.Names(r) || r.Period == Lifetime && o.Quota == "" {
		return false
	}
	id, _ := c.identity(r.By) // an error is reported when the identity is asked for again, to charge it
	return o.Identity() == rules.ByAll || o.Identity() == id.kind
}

// overridesEnd returns when the first of the caller's overrides ends, or zero if none does.
func (c *caller) overridesEnd() (first time.Time) {
	for _, o := range c.overrides {
		if !o.Ends.IsZero() && (first.IsZero() || o.Ends.Before(first)) {
			first = o.Ends
		}
	}
	return first
}
