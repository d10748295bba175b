package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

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
	return peekError(ctx, err)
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
	if !o.Names(r) {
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
