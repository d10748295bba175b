package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/policy"
)

// The policy is plain data. Package [policy] documents its fields.
type (
	// Policy says what the limits are; see [policy.Policy].
	Policy = policy.Policy
	// Quota is one limit; see [policy.Quota].
	Quota = policy.Quota
	// Override is an exception for one caller, a network or everybody; see [policy.Override].
	Override = policy.Override
	// Period is a span of the calendar; see [policy.Period].
	Period = policy.Period
	// Outage says what happens to requests while the store fails; see [policy.Outage].
	Outage = policy.Outage
)

// The limits that are not numbers.
const (
	Unlimited = policy.Unlimited // the quota does not apply
	Closed    = policy.Closed    // it admits nobody, except on the Plans listed
)

// The periods.
const (
	Daily    = policy.Daily
	Weekly   = policy.Weekly
	Monthly  = policy.Monthly
	Lifetime = policy.Lifetime
)

// What happens during an outage.
const (
	OutageLocal = policy.OutageLocal // each instance enforces its share
	OutageAllow = policy.OutageAllow // requests are admitted
	OutageDeny  = policy.OutageDeny  // requests fail with ErrUnavailable
)

// Per returns a quota of limit requests in window, for each user.
func Per(limit int64, window time.Duration) Quota { return Quota{Limit: limit, Window: window} }
