package ratelimit

import (
	"errors"
	"time"
)

var (
	// ErrUnavailable is wrapped by the error of a call that needed the store
	// while it was failing.
	ErrUnavailable = errors.New("ratelimit: store unavailable")
	// ErrUnknownRoute is wrapped by the error of a Call whose route has no entry,
	// under a policy without a Default.
	ErrUnknownRoute = errors.New("ratelimit: unknown route")
	// ErrRefused is what [Limiter.Run] returns for a refusal.
	ErrRefused = errors.New("ratelimit: refused")
)

// Call says who is asking for what.
type Call struct {
	// Route is a plain name, or "METHOD /template" as from Options.Route. IP may have a port.
	User, IP, Route, Plan string
	// Keys holds identities by their name in Options.Keys. For the peeks and
	// resets, {"all": "all"} names the counts with By "all".
	Keys map[string]string
	// Costs holds estimates by their name in Options.Meters, each 0 to 10^12.
	Costs map[string]int64
	// AllRoutes decides as [Limiter.Handler] does: Policy.AllRoutes applies too, and
	// a route without an entry is no error.
	AllRoutes bool
}

// Decision is the answer to a request. Its copies stand for the same charge in
// [Limiter.Run], [Limiter.Settle], [Limiter.Refund] and [Limiter.Release]. An
// encoded one does not.
type Decision struct {
	Allowed bool
	// RetryAfter is when the same request would pass if there were no others.
	// It is 0 if allowed, and negative if waiting cannot help. It is only a hint where room
	// may come at any moment: at most a second for full slots and for charges in progress,
	// and at most 5 s once this instance has used its share of an outage.
	RetryAfter time.Duration
	// Binding is the enforced quota with the longest wait if refused, and else the one with
	// room for the fewest such requests. Slots bind only if they refuse or are the only hard
	// quotas, and soft quotas only without a hard one. It is zero if no enforced quota has a limit.
	Binding Usage
	// Quotas lists every quota that was counted, dry runs too.
	Quotas []Usage
	// Route is the policy's entry or, without one, the route that Default counts.
	Route string
	// Degraded says that the outage policy decided, not the store.
	Degraded bool
	// Blocked says that an [Override] refused the request. No quota was asked.
	Blocked bool

	receipt *receipt // nil unless the request was admitted
}

// Usage is the state of one count.
type Usage struct {
	// Route is the entry that lists the quota, or "*" for Policy.AllRoutes.
	Name, Route, By string
	// Remaining is never negative, though Used can pass Limit. Limit is Unlimited only
	// for a soft quota, whose Remaining then counts down from 10^12.
	Limit, Used, Remaining int64
	Window                 time.Duration
	// ResetAfter is the time until Remaining next grows, or 0 if it will not.
	ResetAfter time.Duration
	// Exceeded says that the request did not fit this quota.
	Exceeded, DryRun bool

	Label string
	// Period or InFlight is set if Window is 0. With a Period, ResetAfter is the time
	// until the period ends.
	Period Period
	// While Banned, nothing remains and ResetAfter is no sooner than the ban's end.
	InFlight, Banned bool

	// Bucket says that the quota is a token bucket. Limit is then its burst.
	Bucket bool
	// Soft says that the quota refuses nothing. Under a Limit, Used less Limit is the overage.
	Soft bool
	// PeriodStart and PeriodEnd bound the day, week or month that Used is for. They
	// are zero for other quotas.
	PeriodStart, PeriodEnd time.Time
	// Extra is what overrides have granted. The limit includes it.
	Extra int64
}

// Alert says that a count's final usage has reached a percentage in Quota.Alerts.
type Alert struct {
	Call    Call
	Usage   Usage
	Percent int
}

// Health is what an instance knows of its store.
type Health struct {
	Degraded  bool // some server is failing
	Instances int  // that share the limits, as last counted
	Unwritten int  // charges and corrections that wait for the store
}

// Event is a decision or a failure, for Options.Observe. Its Call holds
// identities, and so needs care in logs and labels.
type Event struct {
	Call     Call
	Decision Decision // only Route is set if Err is
	Err      error
	Elapsed  time.Duration // includes the time for which the middleware held the request
	// Correction says that Err came from correcting the charges once a handler or
	// [Limiter.Run] had ended. The decision that admitted it had an Event of its own.
	Correction bool
	// BlockedBy has the By of each Override that blocked the request, such as "user" or "ip".
	BlockedBy []string
}

// Settlement is what a request finally cost on one meter, for Options.OnSettled.
type Settlement struct {
	Call         Call
	Route, Meter string
	// Cost is the Estimate if no other was given, and 0 after a refund.
	Estimate, Cost int64
	// Err says that a cost was invalid, or that the store could not be told.
	Err error
	// Quotas lists the quotas of this meter, as the settlement has left them.
	Quotas []Usage
}
