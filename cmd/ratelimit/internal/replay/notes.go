package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/digits"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/route"
)

// notes says where the replay may differ from the service.
func (r *run) notes() []string {
	var notes []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	quotas := policytext.Quotas(r.policy)
	has := func(test func(ratelimit.Quota) bool) bool { return slices.ContainsFunc(quotas, test) }
	opts := policytext.Options(r.policy)
	keys := slices.Sorted(maps.Keys(opts.Keys))
	meters := slices.Sorted(maps.Keys(opts.Meters))
	var named, unmatched []string
	for _, entry := range slices.Sorted(maps.Keys(r.policy.Routes)) {
		if route.Plain(entry) {
			named = append(named, entry)
		} else if !r.matched[entry] {
			unmatched = append(unmatched, entry)
		}
	}

	proxies, proxied := r.likelyProxies()
	add(len(proxies) > 0, "%d%% of the requests come from the private %s. If that is a proxy, all its clients are counted "+
		"as one: give -trusted-proxy, and the place of X-Forwarded-For with -format or -forwarded-field.",
		100*proxied/r.requests, addresses(proxies))
	add(true, "A log does not tell plans, metered costs or the durations of handlers.")
	add(has(func(q ratelimit.Quota) bool { return len(q.Plans) > 0 }),
		"Plans: users get each quota's own limit, and others the plan anonymous, unless an override gives a plan.")
	add(len(meters) > 0, "Meters (%s): each request takes its quota's cost.", list(meters))
	add(has(func(q ratelimit.Quota) bool { return q.InFlight }), "Durations: each request ends at once, so in-flight quotas never fill.")
	add(has(func(q ratelimit.Quota) bool { return q.Burst > 0 }), "Buckets: the peak demand is the burst that a caller needed at the quota's rate.")
	add(has(func(q ratelimit.Quota) bool { return q.Period == ratelimit.Lifetime }), "Lifetime counts start empty, and have the quota's own limit.")
	add(len(keys) > 0, "Keys (%s) are not in a log: their quotas count by user or address, and their overrides do not apply.", list(keys))
	add(len(named) > 0, "Routes with plain names match no URL: %s.", list(named))
	add(len(unmatched) > 0, "No request matched: %s.", list(unmatched))
	add(slices.ContainsFunc(r.policy.Default, func(q ratelimit.Quota) bool { return q.Name == "" }),
		"The default keeps one count for all unlisted routes. A service with Options.Route keeps one for each, and refuses fewer.")
	add(r.policy.DryRun, "The policy is a dry run. The figures say what it would do if it were enforced.")

	add(r.withUser == 0, "No line names a user, so callers are counted by address.")
	add(r.withoutAddress > 0, "Requests without an IP address, counted by what the log has in its place: %s.", digits.Group(r.withoutAddress))
	add(r.withoutMethod > 0, "Requests without a method, replayed as GET: %s. Give its place with -format or -method-field.", digits.Group(r.withoutMethod))
	add(r.withoutStatus > 0 && has(func(q ratelimit.Quota) bool { return len(q.Statuses) > 0 }),
		"Requests without a final status, replayed as 200: %s.", digits.Group(r.withoutStatus))
	add(r.logged429 > 0, "Requests logged as 429, replayed like any other: %s. Retries among them raise the demand.", digits.Group(r.logged429))
	add(r.read.IgnoredForwards > 0, "Requests that name a forwarded client, counted by their peer: %s. If that is your proxy, give -trusted-proxy.",
		digits.Group(r.read.IgnoredForwards))
	add(r.read.FromProxies > 0, "Requests counted by a trusted proxy's own address: %s. If they are not its health checks, "+
		"check the place of X-Forwarded-For in -format or -forwarded-field.", digits.Group(r.read.FromProxies))
	for _, q := range r.quotas {
		if q.demand.zeroBits > 0 {
			add(true, "Figures marked ~ come from a sample, since the quota had more than %s callers.", digits.Group(maxSample))
			break
		}
	}
	return notes
}

// likelyProxies returns the private addresses that make most of the log, and their
// requests. That is one address, or the few of a load balancer with several nodes.
func (r *run) likelyProxies() (proxies []string, requests int64) {
	const few = 8
	for address, n := range r.private {
		if 2*n > r.requests {
			return []string{address}, n
		}
		requests += n
	}
	if len(r.private) > few || 2*requests <= r.requests {
		return nil, 0
	}
	return slices.Sorted(maps.Keys(r.private)), requests
}

func addresses(names []string) string {
	if len(names) == 1 {
		return "address " + names[0]
	}
	return "addresses " + list(names)
}

// list joins the first few names.
func list(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
