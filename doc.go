// Package ratelimit is an exact rate limiter: net/http middleware, and plain
// calls, over a sliding window that instances share through Redis.
//
// A quota of N per W never admits more than N in any span of W, across all
// instances, on the store's clock, to the millisecond. A refused request costs
// nothing, and its Retry-After is true.
//
// A [Policy] says what the limits are, [Options] say who is calling, and a store
// from package redisstore or memstore keeps the counts. [Limiter.Handler] applies
// the policy to a whole server, [Limiter.Limit] to one handler, and
// [Limiter.Allow] to anything else.
//
// The promise has these exceptions: an outage of the store (see [Outage]), counts
// that Redis loses to eviction or failover or that memstore evicts, a cost settled
// above its estimate, and the refusals that Quota.CountDenied counts. Above a limit
// of 1,000 a request may count up to W/1000 longer, never shorter.
package ratelimit
