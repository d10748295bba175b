package ratelimit

import "time"

// Policy says what the limits are. It is plain data, so it can be loaded,
// compared and replaced. The zero Policy limits nothing.
//
// The most specific pattern wins, across Routes and Exempt, and all requests
// that match an entry share its counts. An entry with only DryRun quotas leaves
// in force whatever would apply without it.
type Policy struct {
	// Routes holds quotas by [net/http.ServeMux] pattern ("POST /reports",
	// "/api/") or by plain name ("send-sms"), which has no slash and no space.
	Routes map[string][]Quota
	// Default is for a route with no entry. It keeps one count per route if
	// Options.Route is set, and otherwise one for all unlisted requests.
	Default []Quota
	// AllRoutes is charged by [Limiter.Handler] on top of every route, on one
	// count across routes.
	AllRoutes []Quota
	// Exempt lists routes with no quota at all, not even AllRoutes.
	Exempt []string
	// Outage is for the quotas that do not set their own. Zero means OutageLocal.
	Outage Outage
}

// Quota admits at most Limit units in any span of Window. The quotas of one
// request, at most 32, are charged together or not at all.
//
// A count is identified by By, whose it is, Window, and its Name or else its
// route. So a changed limit or plan applies at once and keeps usage, while a
// changed Window starts a new count.
type Quota struct {
	// Limit is 1 to 10^12, or Unlimited.
	Limit int64
	// Window is whole milliseconds, from 1 ms to 366 days.
	Window time.Duration
	// Name gives one count to all routes that list this name with this Window and By.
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
	// a request takes: an estimate first, and the real cost with [SetCost] or
	// [Limiter.Settle].
	Meter string
	// Statuses makes the middleware give the charge back unless the response has
	// one of these codes or classes, such as "401" or "5xx".
	Statuses []string
	// CountDenied counts refused attempts too, so that whoever keeps trying stays
	// out. By must be user or ip.
	CountDenied bool
	// DryRun counts and reports, but never refuses and is never shown in headers.
	DryRun bool
	// Outage replaces the policy's.
	Outage Outage
}

// Unlimited is a limit under which a quota is neither counted nor listed.
const Unlimited int64 = -1

// Per returns a quota of limit requests in window, for each user.
func Per(limit int64, window time.Duration) Quota { return Quota{Limit: limit, Window: window} }

// Outage says what happens to requests while the store fails. Of one decision's
// enforced quotas the strictest applies: Deny, then Local, then Allow.
type Outage int

const (
	// OutageLocal enforces the same quotas in each instance apart, and upholds
	// the refusals that the instance has seen.
	OutageLocal Outage = iota + 1
	// OutageAllow admits, unless the plan is shut out or the cost is above the limit.
	OutageAllow
	// OutageDeny fails with [ErrUnavailable], which the middleware answers with 503.
	OutageDeny
)
