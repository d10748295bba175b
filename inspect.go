package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// Peek returns what [Limiter.Allow] would decide, with the usage before the
// call, and writes nothing. It leaves out the quotas of identities that c does
// not name, and fails if c names none.
func (l *Limiter) Peek(ctx context.Context, c Call) (Decision, error) {
	who := &caller{Call: c, limiter: l, onlooker: c.IP == ""}
	rt, rules, unnamed, err := l.inspect(who)
	if err != nil {
		return Decision{}, err
	}
	b, err := newBill(ctx, who, rt, rules, unnamed)
	if err != nil {
		return Decision{}, err
	}
	res, err := l.guard.Peek(ctx, b.charges)
	if err != nil {
		return Decision{}, storeError(ctx, err)
	}
	// A key that c leaves blank may be one that the caller really lacks. Its
	// fallback count shows which, by being in use or not.
	d := Decision{Allowed: true, Route: rt.name}
	var shown []int
	for i, r := range b.rules {
		if builtinBy(r.By) || c.Keys[r.By] != "" || res.Counts[i].Used > 0 {
			shown = append(shown, i)
			d.Allowed = d.Allowed && (r.DryRun || !res.Counts[i].Exceeded)
		}
	}
	for _, i := range shown {
		d.add(newUsage(b.rules[i], rt.routeOf(b.rules[i]), b.charges[i].Limit, res.Counts[i]), res.Counts[i].Wait)
	}
	return d, nil
}

// Reset empties the counts that c's route has for the identities that c names,
// and fails if c names none. A count shared by Name is emptied for all its routes.
func (l *Limiter) Reset(ctx context.Context, c Call) error {
	who := &caller{Call: c, limiter: l}
	rt, rules, unnamed, err := l.inspect(who)
	if err != nil {
		return err
	}
	var keys []store.Key
	for i, r := range rules {
		id, err := who.identity(r.By)
		if err != nil {
			return err
		}
		if !unnamed(id) && r.Window > 0 {
			keys = append(keys, store.Key{Owner: id.owner, Window: r.Window, Name: rt.count(rules, i)})
		}
	}
	if len(keys) == 0 && len(rules) > 0 && rules[0].Window > 0 {
		return fmt.Errorf("ratelimit: route %q: the Call names nobody whom its quotas count, such as By %q", rt.name, rules[0].By)
	}
	return storeError(ctx, l.guard.Reset(ctx, keys))
}

// inspect returns the rules of a caller's route, and a test for the identities
// that are not the caller's to see.
func (l *Limiter) inspect(c *caller) (rt routing, rules []*rule, unnamed func(identity) bool, err error) {
	named, err := c.named()
	if err != nil {
		return routing{}, nil, nil, err
	}
	rt, rules, err = l.book.Load().forCall(nil, c.Route)
	return rt, rules, func(id identity) bool { return !slices.Contains(named, id) }, err
}

// PeekAll lists every count in use by the identities that c names, on any route
// and in AllRoutes, sorted by route. Usage.Route is "" for a count that routes
// share. Counts that this Limiter has no quota for are left out.
//
// It scans the store, so it may be slow, but it does not hold up decisions.
func (l *Limiter) PeekAll(ctx context.Context, c Call) ([]Usage, error) {
	named, err := (&caller{Call: c, limiter: l}).named()
	if err != nil {
		return nil, err
	}
	var all []Usage
	catalog := l.book.Load().catalog()
	for _, id := range named {
		some, err := l.peekOwner(ctx, c, id, catalog)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	slices.SortFunc(all, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Name, b.Name), cmp.Compare(a.By, b.By),
			cmp.Compare(a.Window, b.Window), cmp.Compare(a.Limit, b.Limit))
	})
	return all, nil
}

func (l *Limiter) peekOwner(ctx context.Context, c Call, id identity, catalog catalog) ([]Usage, error) {
	keys, err := l.guard.List(ctx, id.owner)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	var (
		rules   []*rule
		routes  []string
		charges []store.Charge
	)
	for key := range keys {
		r, route := catalog.find(key, keys)
		if r == nil {
			continue
		}
		who := &caller{Call: c, limiter: l, onlooker: id.kind != byIP}
		who.Route = route
		if id.kind == byIP && r.By != byIP && c.User != "" {
			who.User, who.Plan = "", "" // the address made these calls without a user
		}
		limit, err := who.limit(ctx, r)
		if err != nil {
			return nil, err
		}
		if limit != Unlimited {
			rules, routes = append(rules, r), append(routes, route)
			charges = append(charges, store.Charge{Key: key, Limit: limit, Cost: r.Cost})
		}
	}
	res, err := l.guard.Peek(ctx, charges)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	var used []Usage
	for i, count := range res.Counts {
		if count.Used > 0 {
			used = append(used, newUsage(rules[i], routes[i], charges[i].Limit, count))
		}
	}
	return used, nil
}

// ResetAll empties every count of the identities that c names, on any route,
// and fails if c names none. Like [Limiter.PeekAll] it scans the store.
func (l *Limiter) ResetAll(ctx context.Context, c Call) error {
	named, err := (&caller{Call: c, limiter: l}).named()
	if err != nil {
		return err
	}
	for _, id := range named {
		keys, err := l.guard.List(ctx, id.owner)
		if err == nil {
			err = l.guard.Reset(ctx, slices.Collect(maps.Keys(keys)))
		}
		if err != nil {
			return storeError(ctx, err)
		}
	}
	return nil
}
