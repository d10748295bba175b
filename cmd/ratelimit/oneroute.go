package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// routes returns the routes whose counts -route stands for.
func (l *lookup) routes(ctx context.Context, query route.Query) ([]string, error) {
	typed := query.Route
	if r := query.Request; r != nil {
		typed = r.Method + " " + r.Host + r.URL.EscapedPath()
	}
	var entries []string
	var unlisted, perRoute bool
	for _, r := range l.doc.Set.ForRequest(query).Rules {
		if entry, ok := enforcedEntry(l.doc.Set, r); ok {
			entries = append(entries, entry)
		} else if r.Place.Section == rules.InDefault {
			unlisted, perRoute = true, perRoute || r.Name == ""
		}
	}
	if perRoute && query.Request != nil {
		template, err := l.template(ctx, query)
		if err != nil {
			return nil, err
		} else if template != "" {
			typed = template
		}
	}
	routes := slices.Compact(append([]string{typed}, entries...))
	if _, known := l.doc.Set.ForCall(typed, false); !known && len(entries) > 0 {
		routes = routes[1:]
	}
	if unlisted { // A service without Options.Route keeps one Default count for all unlisted routes.
		routes = append(routes, "")
	}
	return routes, nil
}

// template returns the route under which Default has counted a URL. The policy does
// not know the service's templates, so they are read from the caller's counts.
func (l *lookup) template(ctx context.Context, query route.Query) (string, error) {
	_, used, err := l.find(ctx)
	if err != nil {
		return "", err
	}
	names := map[string]bool{}
	for _, key := range used {
		if r, name := l.catalog.Find(key, nil); r != nil && r.Place.Section == rules.InDefault && name != "" {
			names[name] = true
		}
	}
	sorted := slices.Sorted(maps.Keys(names))
	var table route.Table
	for _, name := range sorted {
		_, _ = table.Add(name, route.Enforced) // a name that is no pattern matches no URL
	}
	if found := table.Match(nil, query); len(found) > 0 {
		return found[0].Route, nil
	}
	for i, name := range sorted {
		sorted[i] = terminal.Printable(name)
	}
	if len(sorted) > 0 {
		l.notes = append(l.notes, fmt.Sprintf("Default has no count for that URL's own route. It has counts for: %s.", strings.Join(sorted, ", ")))
	}
	return "", nil
}

// peekRoutes adds a row for each count that the routes have.
func (l *lookup) peekRoutes(ctx context.Context, routes []string) error {
	call := l.call
	for _, call.Route = range routes {
		d, err := l.limiter.Peek(ctx, call)
		if err != nil {
			return err
		}
		for _, u := range d.Quotas {
			shown := slices.ContainsFunc(l.rows, func(r row) bool {
				r.ResetAfter = u.ResetAfter
				return r.Usage == u
			})
			if !shown && (call.Route != "" || (u.Used > 0 || u.Banned) && u.Name == "") {
				l.rows = append(l.rows, row{u, l.whose(u)})
			}
		}
	}
	return nil
}

// whose returns the identity that a quota counts. A missing key falls back to the user, and then the address.
func (l *lookup) whose(u ratelimit.Usage) identity {
	ids := l.identities()
	for _, by := range []string{u.By, rules.ByUser} {
		if i := slices.IndexFunc(ids, func(id identity) bool { return id.by == by }); i >= 0 {
			return ids[i]
		}
	}
	return identity{rules.ByIP, l.call.IP}
}
