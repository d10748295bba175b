// Package policy holds the plain data that says what the limits are. Package
// ratelimit has an alias of each type, so most programs need not import it.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Policy says what the limits are. It is plain data, so it can be loaded,
// compared and replaced. The zero Policy limits nothing.
//
// # How entries match
//
// The most specific pattern wins, across Routes and Exempt, and all requests
// that match an entry share its counts. An entry with only DryRun quotas leaves
// in force whatever would apply without it.
//
// Routers read some requests differently, so a host or URL chooses an entry only if every
// reading leads to it. Otherwise the request is charged the entry of each reading, and
// the entry that covers the router's whole route, or Default if there is none. Without
// Options.Route the whole route is "/".
//
//   - A path is read with and without decoding, and with and without its dot segments and
//     doubled slashes. A URL that has those earns no exemption, though its route can.
//   - An entry that differs from the URL only by a trailing slash is charged on top, unless
//     the URL has an exact entry of its own. It is never an exemption.
//   - A host is read without its port: as written, in lower case, and without a final dot.
//     If some router would not recognize it, as with upper case, it is also read as no host.
//   - If chi or gorilla passes over a route that the URL suggests, because of a regular
//     expression, a header, the order of routes or HEAD, the entry of the route that it
//     chose is charged, even if the other is exempt. The gin and echo adapters do so for HEAD.
type Policy struct {
	// Routes holds quotas by [net/http.ServeMux] pattern ("POST /reports",
	// "/api/") or by plain name ("send-sms", "openai/gpt-4o"), which has no space. A
	// pattern's host has a dot or is localhost, which tells it from such a name. An entry
	// has at most 1,024 bytes. One that could never match, such as "/items/<id>", is an error.
	Routes map[string][]Quota
	// Default is for a route with no entry. With Options.Route it keeps a count for each
	// method and route, where HEAD is GET and all methods outside IANA's registry are OTHER.
	// Without it, all unlisted requests share one count, which Limiter.Peek knows as the
	// route "". A quota with a Name has one count in either case.
	Default []Quota
	// AllRoutes is charged by Limiter.Handler on top of every route, on one
	// count across routes.
	AllRoutes []Quota
	// Exempt lists routes with no quota at all, not even AllRoutes.
	Exempt []string
	// Outage is for the quotas that do not set their own. Zero means OutageLocal.
	Outage Outage
	// Overrides holds at most 10,000 exceptions for single callers or networks.
	Overrides []Override
	// DryRun is for a first rollout. Routes match and are counted as without it, so
	// a request that would be refused charges nothing. But it is admitted: only an
	// Override that blocks refuses anything, and no ban starts.
	DryRun bool
}

// Clone returns a copy that shares no memory with p.
func (p Policy) Clone() Policy {
	p.Routes = maps.Clone(p.Routes)
	for route, quotas := range p.Routes {
		p.Routes[route] = cloneQuotas(quotas)
	}
	p.Default = cloneQuotas(p.Default)
	p.AllRoutes = cloneQuotas(p.AllRoutes)
	p.Exempt = slices.Clone(p.Exempt)
	p.Overrides = slices.Clone(p.Overrides)
	return p
}

func cloneQuotas(quotas []Quota) (copies []Quota) {
	for _, q := range quotas {
		copies = append(copies, q.Clone())
	}
	return copies
}

// Quota admits at most Limit units: in any span of Window, in each calendar
// Period, or InFlight at once. It has exactly one of these three. The quotas of
// one request, at most 32, are charged together or not at all. A combination of fields
// that has no meaning is an error that names the cure.
//
// A count is identified by By, whose it is, its Window, Period or InFlight, whether it
// is a bucket, and its Name or else its route. So a changed limit or plan applies at once
// and keeps usage, while a changed Window starts a new count. Two quotas of one request
// that would have the same count need a Name to tell them apart, unless one is a DryRun.
type Quota struct {
	// Limit is 1 to 10^12, Unlimited or Closed. InFlight allows at most 1,000.
	Limit int64
	// Window is whole milliseconds, from 1 ms to 366 days.
	Window time.Duration
	// Name gives one count to all routes that list this name with the same By and kind of
	// count. Their quotas may differ only in Cost, Label, Outage, Lease and Queue and,
	// unless they are buckets, in Limit and Plans.
	Name string
	// By says whose count it is: "user" (also ""), "ip", "all", or a name in
	// Options.Keys. A missing key falls back to the user, and a missing user to
	// the IP address.
	By string
	// Plans replaces Limit by plan; 0 shuts a plan out. A caller with neither
	// user nor plan is on the plan "anonymous".
	Plans map[string]int64
	// Cost is the units that a request takes, up to 10^12; 0 means 1.
	Cost int64
	// Meter is a name in Options.Meters. The application then says how many units
	// a request takes: an estimate first, and the real cost with SetCost or
	// Limiter.Settle. An estimate above the limit is refused for good.
	Meter string
	// Statuses makes the middleware and Limiter.Run give the charge back unless
	// the response has one of these codes or classes, such as "401" or "5xx". The
	// charge stays if there is no status, as after a hang-up; see SetStatus.
	Statuses []string
	// CountDenied counts refused attempts too, so that whoever keeps trying stays
	// out. It needs a Window, and By must be user or ip. Only the newest attempts up to the
	// limit are kept, so a raised limit frees its difference at once.
	CountDenied bool
	// DryRun counts and reports, but never refuses and is never shown in headers.
	DryRun bool
	// Outage replaces the policy's.
	Outage Outage

	// Period makes the count empty when a calendar day, week or month ends.
	// Options.AnchorFor can start each customer's periods on a date of their own.
	Period Period
	// Zone is the IANA name of the time zone whose midnight ends a Period. ""
	// means UTC. A count keeps the end that it opened with, so a change refills nothing.
	Zone string
	// InFlight makes Limit the number of units that may be in progress at once. A
	// slot is given back when the handler or Limiter.Run ends. It rules out
	// Meter, Statuses, CountDenied and Ban.
	InFlight bool
	// Lease is how long an instance that has died keeps its slots: 1 s to 24 h, and
	// 30 s if it is 0. Work that is running has its lease renewed.
	Lease time.Duration
	// Ban is how long whoever hits the limit stays out, up to 366 days. They also wait until
	// the count has room. It starts when the quota refuses a request that an empty count
	// would admit, unless only charges in progress are in its way. Peeks, dry runs and
	// Limiter.Wait start none.
	//
	// With Statuses it starts instead when requests that have ended with a counted
	// status, under the middleware or Limiter.Run, leave no room for another of the same
	// estimate. A request without a status keeps its charge, but does not count towards a ban.
	//
	// Retries do not extend a ban, and no other starts until the count has admitted a
	// request or emptied. It outlasts an edit of the Window. A reset lifts it.
	//
	// A ban on a key that others can type or share, such as an account name, lets
	// them lock its owner out. By cannot be "all".
	Ban time.Duration
	// Label names the quota in headers, metrics and the command. Unlike Name, it
	// does not make routes share a count.
	Label string

	// Soft counts every request and refuses none, so that Used less Limit is the
	// overage. It is counted even if it is Unlimited. It rules out InFlight, Burst, and
	// what acts on a refusal: Ban, Lockout, CountDenied and Queue.
	//
	// A hard quota beside it is the cap. If the two would have the same count, the hard one
	// keeps it. So to cap a soft quota that is already counting, give the cap a Name.
	Soft bool
	// Alerts lists up to 32 percentages of the limit, 1 to 1000, at which Options.OnAlert is
	// called: once in the whole fleet for each count and period, and again under a raised
	// limit. They go by final usage, never by an estimate. It needs a Period.
	Alerts []int

	// Lockout takes the place of Ban on a sliding quota, and starts as a Ban does. It lists
	// the lengths of the first lock-out, the second and so on, up to 16, and the last
	// repeats. After a lock-out the count is empty. The steps start again once a Window has
	// passed since the last one's end, and after a reset or ClearOn. It rules out CountDenied.
	// Under Statuses a refusal starts one too, as when hang-ups have filled the count.
	Lockout []time.Duration
	// ClearOn lists statuses that empty the count, as a right password clears the
	// wrong ones. It needs Statuses. An attacker could clear a shared count with an account
	// of their own, so By cannot be "ip" or "all", and a count that has fallen back to the
	// address is not cleared. Nor is one whose handler wrote nothing and set no status.
	ClearOn []string
	// Burst makes the quota a token bucket, which holds Burst units and refills at
	// Limit per Window, as golang.org/x/time/rate does. Whatever scales the limit scales Burst
	// too, rounding up, so Limit must be a number. A refund gives back only what the refill
	// cannot have replaced. It rules out CountDenied and Lockout.
	Burst int64
	// Queue is how long the middleware may hold a request until it fits, up to a minute; see
	// Limiter.Handler. Limiter.Allow never holds a call, and Limiter.Wait goes by its context.
	Queue time.Duration
}

// WithDefaults returns a copy of q as a limiter reads it: with By, Cost, Zone and Lease
// filled in, and with Statuses, ClearOn and Alerts sorted and free of repeats.
func (q Quota) WithDefaults() Quota {
	q = q.Clone()
	q.By = cmp.Or(q.By, "user")
	q.Cost = cmp.Or(q.Cost, 1)
	q.Statuses = sortedSet(q.Statuses)
	q.ClearOn = sortedSet(q.ClearOn)
	q.Alerts = sortedSet(q.Alerts)
	if q.Period != 0 && q.Period != Lifetime {
		q.Zone = cmp.Or(q.Zone, "UTC")
	}
	if q.InFlight {
		q.Lease = cmp.Or(q.Lease, defaultLease)
	}
	return q
}

func sortedSet[T cmp.Ordered](list []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

// defaultLease is the Lease of an in-flight quota that sets none.
const defaultLease = 30 * time.Second

// Clone returns a copy that shares no memory with q.
func (q Quota) Clone() Quota {
	q.Plans = maps.Clone(q.Plans)
	q.Statuses = slices.Clone(q.Statuses)
	q.Alerts = slices.Clone(q.Alerts)
	q.Lockout = slices.Clone(q.Lockout)
	q.ClearOn = slices.Clone(q.ClearOn)
	return q
}

const (
	// Unlimited is a limit under which a quota is neither counted nor listed, unless it is Soft.
	Unlimited int64 = -1
	// Closed is a Quota.Limit that admits nobody, except on the Plans listed.
	Closed int64 = -2
)

// Period is a span of the calendar. A day may have 23 or 25 hours.
type Period int

// The periods. Weeks start on Monday.
const (
	Daily Period = iota + 1
	Weekly
	Monthly
	// Lifetime never ends, and is for prepaid credits. No reset touches its count, though
	// refunds and Limiter.SetUsed do. It rules out Zone, Ban and ClearOn.
	Lifetime
)

// String returns the period as a policy file spells it.
func (p Period) String() string {
	if p < Daily || p > Lifetime {
		return fmt.Sprintf("Period(%d)", int(p))
	}
	return [...]string{Daily: "day", Weekly: "week", Monthly: "month", Lifetime: "lifetime"}[p]
}

// Outage says what happens to requests while the store fails. Of one decision's
// enforced quotas the strictest applies: Deny, then Local, then Allow.
type Outage int

const (
	// OutageLocal has each instance start from the usage that it last saw, and admit its
	// share of what was left; see Options.Instances. It upholds the bans that it has seen.
	// What it admits is written to the store once that is back.
	OutageLocal Outage = iota + 1
	// OutageAllow admits, unless the plan is shut out, the cost is above the limit,
	// or the instance has seen a ban. What it admits is written back too.
	OutageAllow
	// OutageDeny fails with ErrUnavailable, which the middleware answers with 503. A
	// dry run, and a Soft quota without a limit, go by OutageLocal instead.
	OutageDeny
)

// Override is an exception for one caller, a network or everybody. It is listed in
// a [Policy], or kept in the store by Limiter.SetOverride.
//
// An identity can have one override of each effect for each Quota. Of the networks that
// hold a caller's address, the longest with an override that has no Quota hides the shorter.
// One with a Quota hides only the same effect on that quota, and an Exempt also a Block.
// Otherwise Block beats Exempt. A key function that only an override needs, and that fails,
// means that the override does not apply.
type Override struct {
	// By and Key say whom it is for: "user" (also "") and a user; "ip" and an
	// address or CIDR network; a name in Options.Keys and a value; or "all" and "".
	// A bare IPv6 address means its Options.IPv6Prefix network.
	By, Key string

	// Exactly one of Block, Exempt, Plan, Factor and Extra is set. A client may be able to type the
	// value of a name in Options.Keys, so there Exempt and Plan reach only that
	// identity's own counts.

	// Block refuses every route that is not exempt, and charges nothing.
	Block bool
	// Exempt lifts the caller's quotas.
	Exempt bool
	// Plan replaces the one from Options.Plan. The user's override comes first, then
	// a key's, the address's and everybody's. Options.LimitFor still wins over it.
	Plan string
	// Factor scales the limits of this identity's own counts, or with "all" every
	// limit, rounding up. It is above 0 and has six decimals. Several multiply.
	// It scales a Lifetime quota only if Quota names that.
	Factor float64

	// Until is when the override ends. Only in a Policy may it be zero, which means never.
	Until time.Time
	// Note is for operators.
	Note string

	// Quota is a Label or Name. The effect then reaches only that quota. It rules out Plan.
	// A Block with a Quota refuses only the requests to which that quota applies.
	Quota string
	// Extra is units added to the limits that a Factor would scale, after that. It needs
	// Quota. It raises a limit of 0 too, and leaves Unlimited as it is.
	Extra int64
}
