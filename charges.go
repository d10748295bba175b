package ratelimit

import (
	"context"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// charge is one quota of one decision. It travels from the rule to the store and
// back to a Usage, and then stays on the receipt.
type charge struct {
	guard.Claim
	rule  *rules.Rule
	route string // for Usage.Route
	// reportOnly is set for a dry run. Under Policy.DryRun the store decides as if
	// the quota were enforced, so that the counts are those that it will have.
	reportOnly bool
}

// charges is the quotas of one decision, in the policy's order.
type charges []charge

var outagePolicies = [...]guard.Policy{policy.OutageLocal: guard.Local, policy.OutageAllow: guard.Allow, policy.OutageDeny: guard.Deny}

// charges works out what the rules ask of the caller's counts. An identity that
// skip reports leaves its rule out; with a nil skip, a missing identity is an error.
func (c *caller) charges(ctx context.Context, m *rules.Match, skip func(identity) bool) (charges, error) {
	list := make(charges, 0, len(m.Rules))
	for _, r := range m.Rules {
		limit, err := c.limit(ctx, r)
		if err != nil {
			return nil, err
		}
		if limit == Unlimited {
			continue
		}
		id, err := c.identity(r.By)
		switch {
		case err != nil:
			return nil, err
		case skip != nil && skip(id):
			continue
		case id.kind == "":
			return nil, fmt.Errorf("ratelimit: %v: the caller has no identity for By %.200q, and no IP to fall back on", r.Place, r.By)
		}
		// Entries can stack, and so can bring one named count twice.
		key := id.own(m.Key(r))
		if list.has(key) {
			continue
		}
		list = list[:len(list)+1]
		ch := &list[len(list)-1]
		if err := c.fillCharge(ctx, ch, m.Set, r, key, limit); err != nil {
			return nil, err
		}
		ch.route, ch.Policy, ch.Breadth = m.RouteOf(r), outagePolicies[m.Outage(r)], id.breadth()
		if ch.reportOnly {
			ch.Policy = min(ch.Policy, guard.Local)
		}
	}
	// Only stacked entries get past the check at compile time. Their dry runs can go.
	for len(list) > store.MaxCharges {
		i := slices.IndexFunc(list, func(ch charge) bool { return ch.DryRun })
		if i < 0 {
			return nil, fmt.Errorf("ratelimit: route %q: the URL's readings have more than %d quotas together", m.Route, store.MaxCharges)
		}
		list = slices.Delete(list, i, i+1)
	}
	return list, nil
}

// fillCharge sets what a rule asks of one count.
func (c *caller) fillCharge(ctx context.Context, ch *charge, set *rules.Set, r *rules.Rule, key store.Key, limit int64) (err error) {
	ch.rule, ch.Charge = r, r.Charge
	ch.Key, ch.Limit, ch.Cost, ch.reportOnly = key, limit, c.cost(r), r.DryRun || set.Policy.DryRun
	ch.StartsNoBan = ch.StartsNoBan || ch.Ban > 0 && ch.reportOnly
	if ch.Cost > store.MaxUnits { // more than a store takes, and than any limit admits
		ch.Cost, ch.Limit = store.MaxUnits, min(limit, store.MaxUnits-1)
	}
	ch.Anchor, err = c.anchor(ctx, r)
	return err
}

func (list charges) has(key store.Key) bool {
	for i := range list {
		if list[i].Key == key {
			return true
		}
	}
	return false
}

// needs reports what an admission's work has to be watched for: the costs that it
// sets, its status, and its end if it holds slots.
func (list charges) needs() (costs, status, slots bool) {
	for i := range list {
		r := list[i].rule
		costs, status, slots = costs || r.Meter != "", status || len(r.Statuses) > 0, slots || r.InFlight
	}
	return costs, status, slots
}

// claims returns the part of each charge that the guard works on.
func (list charges) claims() []*guard.Claim {
	claims := make([]*guard.Claim, 0, 4)
	for i := range list {
		claims = append(claims, &list[i].Claim)
	}
	return claims
}

// known reports whether anything true can be said of the count. Under OutageAllow
// nobody has looked at it.
func (ch *charge) known() bool { return ch.Source != guard.Unchecked || ch.Count.Exceeded }

func (ch *charge) usage() Usage {
	r := ch.rule
	u := Usage{
		Name: r.Name, Label: r.Label, Route: ch.route, By: r.By,
		Limit: ch.Limit, Used: ch.Count.Used, Remaining: max(0, ch.Limit-ch.Count.Used),
		Window: r.Window, Period: Period(r.Period), InFlight: r.InFlight, ResetAfter: ch.Count.ResetAfter,
		Exceeded: ch.Count.Exceeded, DryRun: ch.reportOnly,
	}
	if ban := ch.Count.Ban; ban > 0 {
		if u.Remaining > 0 || ban > u.ResetAfter {
			u.ResetAfter = ban
		}
		u.Banned, u.Remaining = true, 0
	}
	return u
}
