package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// Peek returns what [Limiter.Allow] would decide, with the usage before the
// call, and writes nothing. It leaves out the quotas of identities that c does
// not name, and fails if c names none. On one server it takes one round trip.
//
// Here and in [Limiter.Reset], the Route "*" stands for Policy.AllRoutes alone.
func (l *Limiter) Peek(ctx context.Context, c Call) (Decision, error) {
	who := l.subject(c)
	m, unnamed, err := l.matchNamed(who)
	if err != nil {
		return Decision{}, err
	}
	if m.Exempt {
		return Decision{Allowed: true, Route: m.Route}, nil
	}
	wait, blocked := l.applyOverrides(who, &m, l.guard.Glance(ctx))
	list, err := who.charges(ctx, &m, unnamed)
	if err != nil {
		return Decision{}, err
	}
	if err := l.guard.Peek(ctx, list.forGuard()); err != nil {
		return Decision{}, adminError(ctx, err)
	}
	// A key that c leaves blank may be one that the caller really lacks. Its
	// fallback count shows which, by being in use or not.
	list = slices.DeleteFunc(list, func(ch charge) bool {
		return !rules.Builtin(ch.rule.By) && c.Keys[ch.rule.By] == "" && !ch.inUse()
	})
	o := outcome{Decision: Decision{Route: m.Route}, charges: list}
	o.read(!list.some((*charge).refuses))
	if blocked {
		o.Allowed = false
		o.Blocked = true
		o.RetryAfter = wait
	}
	return o.Decision, nil
}

// subject returns the caller whose counts an operator asks about.
func (l *Limiter) subject(c Call) *caller {
	return &caller{Call: c, limiter: l, opts: &l.opts, groupOnly: c.IP == ""}
}

// matchNamed returns the rules of a caller's route, and a test for the identities
// that the Call does not name.
func (l *Limiter) matchNamed(c *caller) (m rules.Match, unnamed func(identity) bool, err error) {
	named, err := c.named()
	if err != nil {
		return rules.Match{}, nil, err
	}
	unnamed = func(id identity) bool { return !slices.Contains(named, id) }
	if c.Route == rules.AllRoutes {
		return l.rules.Load().ForAllRoutes(), unnamed, nil
	}
	m, err = l.match(c)
	return m, unnamed, err
}

// adminError is storeError for the calls in this file, which stop when ctx ends.
func adminError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return storeError(err)
}

func (ch *charge) inUse() bool { return ch.Answer.Used > 0 || ch.Answer.Ban > 0 }

// PeekAll lists every count in use or banned for the identities that c names, on any route
// and in AllRoutes, sorted by route. Usage.Route is "" for a count that routes
// share. Counts that this Limiter has no quota for are left out.
//
// It scans the store, so it may be slow, but it does not hold up decisions.
func (l *Limiter) PeekAll(ctx context.Context, c Call) ([]Usage, error) {
	named, err := l.subject(c).named()
	if err != nil {
		return nil, err
	}
	var all []Usage
	for _, id := range named {
		list, err := l.listCharges(ctx, c, id)
		if err != nil {
			return nil, err
		}
		if err := l.guard.Peek(ctx, list.forGuard()); err != nil {
			return nil, adminError(ctx, err)
		}
		for i := range list {
			if list[i].inUse() {
				all = append(all, list[i].usage(true))
			}
		}
	}
	slices.SortFunc(all, compareUsage)
	return all, nil
}

func compareUsage(a, b Usage) int {
	return cmp.Or(
		cmp.Compare(a.Route, b.Route),
		cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.By, b.By),
		cmp.Compare(a.Window, b.Window),
		cmp.Compare(a.Period, b.Period),
		cmp.Compare(a.Label, b.Label),
		cmp.Compare(a.Limit, b.Limit),
	)
}

// listKeys returns an identity's stored counts, and those that hold only a ban from
// before an edit of the policy.
func (l *Limiter) listKeys(ctx context.Context, catalog rules.Catalog, id identity) (map[store.Key]bool, error) {
	keys, err := l.guard.List(ctx, id.owner)
	if err != nil {
		return nil, adminError(ctx, err)
	}
	for _, key := range slices.Collect(maps.Keys(keys)) {
		if r, _ := catalog.Find(key, keys); r != nil {
			continue
		}
		for _, heir := range catalog.Heirs(key) {
			keys[heir] = true
		}
	}
	return keys, nil
}

// listCharges returns a charge for each stored count of one identity that the policy knows.
func (l *Limiter) listCharges(ctx context.Context, c Call, id identity) (charges, error) {
	set := l.rules.Load()
	catalog := set.Catalog()
	keys, err := l.listKeys(ctx, catalog, id)
	if err != nil {
		return nil, err
	}
	look := l.guard.Glance(ctx)
	var list charges
	for key := range keys {
		r, route := catalog.Find(key, keys)
		if r == nil {
			continue
		}
		who := l.subject(c)
		who.Route = route
		who.groupOnly = id.kind != rules.ByIP
		if id.kind == rules.ByIP && r.By != rules.ByIP && c.User != "" { // the address made these calls without a user
			who.User = ""
			who.Plan = ""
		}
		l.applyOverrides(who, &rules.Match{Set: set}, look)
		limit, err := who.limit(ctx, r)
		if err != nil {
			return nil, err
		}
		if !counted(r, limit) {
			continue
		}
		list = append(list, charge{terms: terms{route: route}})
		if err := who.fillCharge(ctx, &list[len(list)-1], &rules.Match{Set: set}, r, key, limit); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Reset empties the counts that c's route has for the identities that c names,
// lifts their bans, and fails if c names none. A count shared by Name is emptied
// for all its routes. No reset touches a Lifetime count; see [Limiter.SetUsed].
func (l *Limiter) Reset(ctx context.Context, c Call) error {
	who := l.subject(c)
	m, unnamed, err := l.matchNamed(who)
	if err != nil {
		return err
	}
	var keys []store.Key
	for _, r := range m.Rules {
		id, err := who.identity(r.By)
		if err != nil {
			return err
		}
		if !unnamed(id) && r.Kind != rules.Never {
			keys = append(keys, id.own(m.Key(r)))
		}
	}
	if len(keys) == 0 && len(m.Rules) > 0 && m.Rules[0].Kind != rules.Never {
		return fmt.Errorf("ratelimit: route %q: the Call names nobody whom its quotas count, such as By %q", m.Route, m.Rules[0].By)
	}
	return l.reset(ctx, keys)
}

// ResetAll empties every count of the identities that c names, on any route, except
// Lifetime counts. That includes a billing month. It lifts their bans, and fails if c
// names none. Like [Limiter.PeekAll] it scans the store.
func (l *Limiter) ResetAll(ctx context.Context, c Call) error {
	named, err := l.subject(c).named()
	if err != nil {
		return err
	}
	catalog := l.rules.Load().Catalog()
	for _, id := range named {
		keys, err := l.listKeys(ctx, catalog, id)
		if err != nil {
			return err
		}
		if err := l.reset(ctx, slices.Collect(maps.Keys(keys))); err != nil {
			return err
		}
	}
	return nil
}

// reset spares Lifetime counts, since emptying one would hand out again all that was ever bought.
func (l *Limiter) reset(ctx context.Context, keys []store.Key) error {
	keys = slices.DeleteFunc(keys, func(key store.Key) bool { return key.Kind == store.Lifetime })
	if len(keys) == 0 {
		return nil
	}
	err := l.guard.Reset(ctx, keys)
	for _, key := range keys {
		l.waiters.Wake(key)
	}
	return adminError(ctx, err)
}

// SetUsed makes the caller's count of one quota, named by Label or Name, hold exactly
// used: 0 to 10^12, even past the limit. Doing it twice changes nothing. It is for
// bringing usage over from another system, and for correcting it.
//
// The quota may be anywhere in the policy. c needs a Route only to choose among several
// counts of that name, as when Default keeps one for each route. Give c the customer's
// Plan, so that alerts go by the right limit.
//
// Charges made before can no longer be settled down or refunded. A ban runs on.
func (l *Limiter) SetUsed(ctx context.Context, c Call, quota string, used int64) error {
	if !rules.ValidCost(used) {
		return fmt.Errorf("ratelimit: quota %.200q: used %d is not 0 to 10^12", quota, used)
	}
	who := l.subject(c)
	set := l.rules.Load()
	count, err := l.findCount(who, set, quota)
	if err != nil {
		return err
	}
	r := count.Rule
	switch r.Kind {
	case rules.InFlight:
		return fmt.Errorf("ratelimit: quota %.200q is InFlight, so only running work uses it; Reset frees its slots", quota)
	case rules.Never:
		return fmt.Errorf("ratelimit: quota %.200q keeps no count; give it a Window or a Period", quota)
	}

	l.applyOverrides(who, &rules.Match{Set: set}, l.guard.Glance(ctx))
	limit, err := who.limit(ctx, r)
	if err != nil {
		return err
	}
	list := charges{{terms: terms{route: count.Route}}}
	ch := &list[0]
	if err := who.fillCharge(ctx, ch, &rules.Match{Set: set}, r, count.Key, limit); err != nil {
		return err
	}
	// Without the plan the limit may be another's. The next request then fires the alerts.
	if _, overridden := who.planOverride(r); overridden || who.Plan != "" || len(r.Plans) == 0 {
		who.arm(list)
	}
	list.holdAlerts()
	err = l.guard.Set(ctx, &ch.Charge, used)
	l.waiters.Wake(ch.Key)
	l.raise(ctx, list.releaseAlerts())
	return adminError(ctx, err)
}

// findCount returns the caller's one count of the quota with this Label or Name.
func (l *Limiter) findCount(c *caller, set *rules.Set, quota string) (rules.Count, error) {
	named, err := c.named()
	if err != nil {
		return rules.Count{}, err
	}
	counts, err := set.CountsNamed(quota, c.Route, l.opts.Route != nil)
	if err != nil {
		return rules.Count{}, fmt.Errorf("ratelimit: %w", err)
	}

	var own, fallbacks []rules.Count
	for _, count := range counts {
		id, err := c.identity(count.Rule.By)
		if err != nil {
			return rules.Count{}, err
		}
		count.Key = id.own(count.Key)
		switch {
		case !slices.Contains(named, id):
		case id.kind == count.Rule.By:
			own = append(own, count)
		default:
			fallbacks = append(fallbacks, count)
		}
	}
	if len(own) == 0 {
		own = fallbacks
	}
	switch len(own) {
	case 0:
		return rules.Count{}, fmt.Errorf("ratelimit: quota %.200q: the Call names nobody whom it counts, which is By %q", quota, counts[0].Rule.By)
	case 1:
		return own[0], nil
	}
	return rules.Count{}, fmt.Errorf("ratelimit: quota %.200q is ambiguous, as %v and %v have a count each; set Call.Route, or give each a Label of its own",
		quota, own[0].Rule.Place, own[1].Rule.Place)
}

// maxOverrideLife bounds how far ahead a stored override may end.
const maxOverrideLife = 100 * 365 * 24 * time.Hour

// SetOverride puts an override in the store, in place of any with the same By, Key,
// effect and Quota. It applies here at once, and on every instance within 2 s.
// A store holds at most 10,000.
//
// One without a Quota replaces all of the policy's that have the same By and Key and no
// Quota, whatever their effect. One with a Quota replaces only the policy's in its place.
//
// Until must be set. If this limiter has quotas with a Label or Name, a Quota must be
// among them. Key is stored as it is typed, so that operators can list it.
func (l *Limiter) SetOverride(ctx context.Context, o Override) error {
	checked, err := l.rules.Load().CheckOverride(o)
	if err != nil {
		return fmt.Errorf("ratelimit: override: %w", err)
	}
	now := l.clock.Now()
	switch {
	case o.Until.IsZero():
		return errors.New("ratelimit: override: Until is not set; only an override in the Policy can be for good")
	case !o.Until.After(now) || o.Until.Sub(now) > maxOverrideLife:
		return fmt.Errorf("ratelimit: override: Until %v is not within the next 100 years", o.Until.Format(time.RFC3339))
	}
	return overrideError(ctx, l.guard.SetOverride(ctx, checked.Override))
}

// EndOverride removes the store's override with o's By, Key, effect and Quota, if there
// is one. It ignores Until and Note, and which Plan, Factor or Extra o has.
func (l *Limiter) EndOverride(ctx context.Context, o Override) error {
	env := rules.Standalone() // the override may be for a key that this limiter does not have
	env.IPv6Prefix = l.opts.IPv6Prefix
	checked, err := rules.CheckOverride(o, env)
	if err != nil {
		return fmt.Errorf("ratelimit: override: %w", err)
	}
	return overrideError(ctx, l.guard.RemoveOverrides(ctx, checked.Place()))
}

// RemoveOverride removes all of the store's overrides with this By and Key. The
// policy's for the same identity then apply again.
func (l *Limiter) RemoveOverride(ctx context.Context, by, key string) error {
	id, err := rules.OverrideID(by, key, l.opts.IPv6Prefix)
	if err != nil {
		return fmt.Errorf("ratelimit: override: %w", err)
	}
	return overrideError(ctx, l.guard.RemoveOverrides(ctx, store.OverrideKey{ID: id}))
}

// Overrides returns those in the store that have not ended, sorted by By, Key, Quota
// and effect. It also brings this instance's copy of them up to date.
func (l *Limiter) Overrides(ctx context.Context) ([]Override, error) {
	stored, err := l.guard.Overrides(ctx)
	if err != nil {
		return nil, overrideError(ctx, err)
	}
	slices.SortFunc(stored, func(a, b *rules.CheckedOverride) int {
		return cmp.Or(
			cmp.Compare(a.Identity(), b.Identity()),
			cmp.Compare(a.Key, b.Key),
			cmp.Compare(a.Quota, b.Quota),
			cmp.Compare(a.Place().Effect, b.Place().Effect),
		)
	})
	now := l.clock.Now()
	var list []Override
	for _, o := range stored {
		if now.Before(o.Ends) {
			list = append(list, o.Override.Override)
		}
	}
	return list, nil
}

// overrideError tells a store's refusal of an override from its failure.
func overrideError(ctx context.Context, err error) error {
	if errors.Is(err, store.ErrTooManyOverrides) || errors.Is(err, store.ErrOverrideTooLarge) {
		return fmt.Errorf("ratelimit: override: %w", err)
	}
	return adminError(ctx, err)
}

// Health says how the store is doing, as far as this instance knows. It asks the store nothing.
func (l *Limiter) Health() Health {
	var h Health
	h.Degraded, h.Instances, h.Unwritten = l.guard.Health()
	return h
}

// Shutdown is for the last moment before a process exits. It settles work that is
// still running at the costs last set, gives all slots back, and writes what is waiting,
// as fast as the store takes it. When such work ends later, nothing more is done for it.
// Requests that are being held are refused, and calls of [Limiter.Wait] that are waiting fail.
// It waits for Options.OnSettled and Options.OnAlert, which therefore must not call it.
//
// If ctx ends first, the error says how much was not written, and Shutdown may be called again.
func (l *Limiter) Shutdown(ctx context.Context) error {
	l.waiters.Dismiss() // or they would start work with the slots that are given back
	if err := l.guard.Shutdown(ctx); err != nil {
		return fmt.Errorf("ratelimit: shutdown: %w", err)
	}
	return nil
}
