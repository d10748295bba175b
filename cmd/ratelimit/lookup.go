package main

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// lookup is one run of status or reset.
type lookup struct {
	*invocation
	report
	service *service
	counts  *counts
	limiter *ratelimit.Limiter
	catalog rules.Catalog
	owners  []store.Owner // of each of the identities
}

// prepare makes a Limiter that knows the stored overrides, and learns each identity's Owner from it.
func (l *lookup) prepare(ctx context.Context) error {
	stored, err := l.service.storedOverrides(ctx)
	if err != nil { // on a Cluster the counts may still be within reach
		l.notes = append(l.notes, "The stored overrides cannot be read, so the limits may be wrong: "+err.Error())
	}
	var keys []string
	for _, o := range stored {
		keys = append(keys, o.By)
	}
	l.overrides, l.catalog = l.overridesOf(stored, l.identities()...), l.doc.Set.Catalog()
	l.counts = &counts{Store: l.service.store, cleared: map[store.Key]bool{}}
	if terminal.Shows(l.errOut) {
		l.counts.progress = l.errOut
	}
	if l.limiter, err = l.invocation.limiter(l.counts, l.doc.Policy, keys...); err != nil {
		return err
	}
	if len(stored) > 0 {
		if _, err := l.limiter.Overrides(ctx); err != nil {
			return err
		}
	}
	for _, id := range l.identities() {
		call := ratelimit.Call{Keys: map[string]string{id.by: id.key}}
		if id.by == rules.ByUser && id.key == l.call.User {
			call = ratelimit.Call{User: id.key}
		} else if id.by == rules.ByIP && id.key == l.call.IP {
			call = ratelimit.Call{IP: id.key}
		}
		if _, err := l.limiter.PeekAll(ctx, call); err != nil {
			return err
		}
		l.owners = append(l.owners, l.counts.asked)
	}
	return nil
}

// find returns the identities' keys, and those of them that are in use. It scans
// only if it is asked to, or if the policy cannot name all its counts.
func (l *lookup) find(ctx context.Context) (keys, used []store.Key, err error) {
	named, all := l.catalog.Keys()
	if l.scanned = l.scan || !all; l.scanned {
		keys, err = l.counts.scan(ctx, l.owners)
	} else {
		l.notes = append(l.notes, "Counts of quotas given in code, or in another policy, were not looked for; -scan finds them.")
		for _, owner := range l.owners {
			for _, key := range named {
				key.Owner = owner
				keys = append(keys, key)
			}
		}
	}
	if err == nil {
		used, err = l.counts.inUse(ctx, keys)
	}
	if err != nil {
		return nil, nil, l.service.failed(err)
	}
	return keys, used, nil
}

// peekKeys adds a row for each of the keys that the policy explains.
func (l *lookup) peekKeys(ctx context.Context, keys []store.Key) error {
	for i, id := range l.identities() {
		l.counts.listing = slices.DeleteFunc(slices.Clone(keys), func(key store.Key) bool { return key.Owner != l.owners[i] })
		usages, err := l.limiter.PeekAll(ctx, l.call)
		if err != nil {
			return err
		}
		for _, u := range usages {
			l.rows = append(l.rows, row{u, id})
		}
	}
	return nil
}
