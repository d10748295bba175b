package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/internal/outage"
	"github.com/ratelimit/ratelimit/internal/policyerr"
	"github.com/ratelimit/ratelimit/store"
)

// bill is the charges of one decision, and the rule behind each.
type bill struct {
	routing
	rules   []*rule
	charges []store.Charge
	policy  outage.Policy // the strictest of the enforced quotas
}

// newBill prices the rules for a caller. An identity that skip reports leaves
// its rule out; with a nil skip, a missing identity is an error.
func newBill(ctx context.Context, c *caller, rt routing, rules []*rule, skip func(identity) bool) (bill, error) {
	b := bill{routing: rt, rules: make([]*rule, 0, len(rules)), charges: make([]store.Charge, 0, len(rules))}
	for i, r := range rules {
		limit, err := c.limit(ctx, r)
		if err != nil {
			return bill{}, err
		}
		if limit == Unlimited {
			continue
		}
		id, err := c.identity(r.By)
		switch {
		case err != nil:
			return bill{}, err
		case skip != nil && skip(id):
			continue
		case id.kind == "":
			return bill{}, fmt.Errorf("ratelimit: %v: the caller has no identity for By %.200q, and no IP to fall back on", r.place, r.By)
		}
		cost, err := c.cost(r)
		if err != nil {
			return bill{}, err
		}
		key := store.Key{Owner: id.owner, Window: r.Window, Name: rt.count(rules, i)}
		// Entries can stack, and so can bring one named count twice.
		if slices.ContainsFunc(b.charges, func(ch store.Charge) bool { return ch.Key == key }) {
			continue
		}
		b.rules = append(b.rules, r)
		b.charges = append(b.charges, store.Charge{Key: key, Limit: limit, Cost: cost, DryRun: r.DryRun, CountDenied: r.CountDenied})
		if !r.DryRun {
			b.policy = max(b.policy, cmp.Or(r.Outage, rt.outage).policy())
		}
	}
	// Only stacked entries get past the check at compile time. Dry runs come first, and can go.
	extra := max(0, len(b.charges)-store.MaxCharges)
	if extra > 0 && !b.charges[extra-1].DryRun {
		return bill{}, fmt.Errorf("ratelimit: route %q: the URL's readings have more than %d quotas together", rt.name, store.MaxCharges)
	}
	b.rules, b.charges = b.rules[extra:], b.charges[extra:]
	return b, nil
}

// decision reads the store's answer to the bill.
func (b *bill) decision(res outage.Result) Decision {
	d := Decision{Allowed: res.Allowed, Route: b.name, Degraded: res.Degraded(), Quotas: make([]Usage, 0, len(b.rules))}
	for i, r := range b.rules {
		count := res.Counts[i]
		if res.Source(i) == outage.Unchecked && !count.Exceeded {
			continue // nothing true can be said of it
		}
		d.add(newUsage(r, b.routeOf(r), b.charges[i].Limit, count), count.Wait)
	}
	return d
}

func (rt routing) routeOf(r *rule) string {
	if r.place.Section == policyerr.Default {
		return rt.unlisted
	}
	return r.route
}
