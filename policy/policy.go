// Package policy holds the plain data that says what the limits are. Package
// ratelimit has an alias of each type, so most programs need not import it.
package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Policy says what the limits are. It is plain data, so it can be loaded,
// compared and replaced. The zero Policy limits nothing.
//
// The most specific pattern wins, across Routes and Exempt, and all requests
// that match an entry share its counts. An entry with only DryRun quotas leaves
// in force whatever would apply without it.
type Policy struct {
	// Routes holds quotas by [net/http.ServeMux] pattern ("POST /reports",
	// "/api/") or by plain name ("send-sms", "openai/gpt-4o"), which has no space.
	// An entry that could never match, such as "/items/<id>", is an error.
	Routes map[string][]Quota
	// Default is for a route with no entry. It keeps one count per route if
	// Options.Route is set, and otherwise one for all unlisted requests.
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
// one request, at most 32, are charged together or not at all.
//
// A count is identified by By, whose it is, its Window, Period or InFlight, and
// its Name or else its route. So a changed limit or plan applies at once and keeps
// usage, while a changed Window starts a new count.
type Quota struct {
	// Limit is 1 to 10^12, Unlimited or Closed. InFlight allows at most 1,000.
	Limit int64
	// Window is whole milliseconds, from 1 ms to 366 days.
	Window time.Duration
	// Name gives one count to all routes that list this name with the same By and kind of count.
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
	// Limiter.Settle.
	Meter string
	// Statuses makes the middleware and Limiter.Run give the charge back unless
	// the response has one of these codes or classes, such as "401" or "5xx". The
	// charge stays if there is no status, as after a hang-up; see SetStatus.
	Statuses []string
	// CountDenied counts refused attempts too, so that whoever keeps trying stays
	// out. It needs a Window, and By must be user or ip.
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
	// Ban is how long whoever hits the limit stays out, up to 366 days. It starts
	// when the quota refuses a request that an empty count would admit. With
	// Statuses it starts instead when requests that have ended with a counted
	// status leave no room for another. Retries do not extend it.
	//
	// A ban on a key that others can type or share, such as an account name, lets
	// them lock its owner out. By cannot be "all".
	Ban time.Duration
	// Label names the quota in headers, metrics and the command. Unlike Name, it
	// does not make routes share a count.
	Label string

	// Soft counts every request and refuses none, so that Used less Limit is the
	// overage. It is counted even if it is Unlimited.
	Soft bool
	// Alerts lists percentages of the limit, 1 to 1000, at which Options.OnAlert is
	// called: once in the whole fleet for each count and period. It needs a Period.
	Alerts []int

	// Lockout takes the place of Ban on a quota with a Window. It lists the lengths of
	// the first lock-out, the second and so on, and the last repeats. After a lock-out
	// the count is empty. The steps start again once a Window has passed without one.
	Lockout []time.Duration
	// ClearOn lists statuses that empty the count, as a right password clears the
	// wrong ones. It needs Statuses, and By cannot be "ip" or "all".
	ClearOn []string
	// Burst makes the quota a token bucket, which holds Burst units and refills at
	// Limit per Window. Whatever scales the limit scales Burst too, rounding up.
	Burst int64
	// Queue is how long the middleware may hold a request until it fits, up to a minute.
	Queue time.Duration
}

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
	// Unlimited is a limit under which a quota is neither counted nor listed.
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
	// Lifetime never ends, and is for prepaid credits. Only Limiter.SetUsed lowers its
	// count. It rules out Zone and Ban.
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
	// OutageLocal enforces the same quotas in each instance apart, and upholds
	// the refusals that the instance has seen. See Options.Instances.
	OutageLocal Outage = iota + 1
	// OutageAllow admits, unless the plan is shut out, the cost is above the limit,
	// or the instance has seen a ban.
	OutageAllow
	// OutageDeny fails with ErrUnavailable, which the middleware answers with 503.
	OutageDeny
)

// Override is an exception for one caller, a network or everybody. It is listed in
// a [Policy], or kept in the store by Limiter.SetOverride.
//
// An identity can have one override of each effect for each Quota. Of the networks that
// hold a caller's address, the longest with an override that has no Quota hides the shorter.
// Block beats Exempt. A key function that only an override needs, and that fails, means
// that the override does not apply.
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
	// limit, rounding up. It is above 0, has six decimals, and is applied last.
	Factor float64

	// Until is when the override ends. Only in a Policy may it be zero, which means never.
	Until time.Time
	// Note is for operators.
	Note string

	// Quota is a Label or Name. The effect then reaches only that quota. It rules out Plan.
	// A Block with a Quota refuses only the requests to which that quota applies.
	Quota string
	// Extra is units added to the limit, after Factor. It needs Quota.
	Extra int64
}
