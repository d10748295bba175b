package ratelimit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
)

const anonymousPlan = "anonymous"

// limit returns the caller's limit under a rule, or Unlimited.
func (c *caller) limit(ctx context.Context, r *rules.Rule) (int64, error) {
	if slices.ContainsFunc(c.overrides, func(o *rules.CheckedOverride) bool { return o.Exempt && o.Reaches(r) }) {
		return Unlimited, nil
	}
	limit, err := c.unscaledLimit(ctx, r)
	for _, o := range c.overrides {
		if o.Factor == 0 || limit <= 0 {
			continue
		}
		// An error is reported when the identity is asked for again, to charge it.
		if id, _ := c.identity(r.By); o.Identity() == rules.ByAll || o.Identity() == id.kind {
			limit = o.Scale(limit, r.MaxLimit())
		}
	}
	return limit, err
}

// unscaledLimit returns the first limit that LimitFor, the caller's plan or the rule gives.
func (c *caller) unscaledLimit(ctx context.Context, r *rules.Rule) (int64, error) {
	if c.opts.LimitFor != nil {
		call, err := c.callFor(r)
		if err != nil {
			return 0, err
		}
		switch limit, ok := c.opts.LimitFor(ctx, call, r.Given); {
		case !ok:
		case limit == Closed:
			return 0, nil
		case !rules.ValidLimit(limit):
			return 0, fmt.Errorf("ratelimit: %v: LimitFor gave %d, not 0 to 10^12 or Unlimited", r.Place, limit)
		case limit > r.MaxLimit():
			return 0, fmt.Errorf("ratelimit: %v: LimitFor gave %d, but InFlight allows at most 1,000, or Unlimited", r.Place, limit)
		default:
			return limit, nil
		}
	}
	if len(r.Plans) == 0 {
		return r.Limit, nil
	}
	plan, err := c.plan(r)
	if limit, ok := r.Plans[plan]; ok {
		return limit, err
	}
	return r.Limit, err
}

// plan returns the caller's plan under a rule.
func (c *caller) plan(r *rules.Rule) (string, error) {
	for _, o := range c.overrides {
		if o.Plan != "" && o.Reaches(r) {
			return o.Plan, nil
		}
	}
	if err := c.fill(&c.Plan, &c.askedPlan, "Plan", c.opts.Plan); err != nil || c.Plan != "" {
		return c.Plan, err
	}
	err := c.fill(&c.User, &c.askedUser, "User", c.opts.User)
	if c.User == "" && err == nil && !c.groupOnly {
		c.Plan = anonymousPlan
	}
	return c.Plan, err
}

// callFor returns the Call that LimitFor and AnchorFor get: with the user, the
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

// anchor returns where the caller's periods start under a rule.
func (c *caller) anchor(ctx context.Context, r *rules.Rule) (time.Time, error) {
	if r.Kind != rules.Calendar || c.opts.AnchorFor == nil {
		return r.Charge.Anchor, nil
	}
	call, err := c.callFor(r)
	if err != nil {
		return time.Time{}, err
	}
	if anchor, ok := c.opts.AnchorFor(ctx, call, r.Given); ok {
		return anchor.Round(0), nil // without a monotonic reading, equal anchors compare equal
	}
	return r.Charge.Anchor, nil
}

// cost returns the units that the request takes under a rule, which may be above 10^12.
func (c *caller) cost(r *rules.Rule) int64 {
	if r.Meter == "" {
		return r.Cost
	}
	cost, known := c.Costs[r.Meter]
	if !known {
		cost, known = c.badEstimates[r.Meter]
	}
	if estimate := c.opts.Meters[r.Meter]; !known && estimate != nil && c.request != nil {
		if cost, known = estimate(c.request), true; rules.ValidCost(cost) {
			c.copyMaps()
			put(&c.Costs, r.Meter, cost)
		} else {
			put(&c.badEstimates, r.Meter, cost)
		}
	}
	if !known || cost < 0 {
		return r.Cost
	}
	return cost
}
