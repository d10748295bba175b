package memstore

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// Times in this package are Unix milliseconds. These two are beyond any that a clock gives.
const (
	longAgo = math.MinInt64 / 2
	forever = math.MaxInt64 / 2
)

const (
	maxUsed   = 100 * store.MaxUnits // where a count's use stops growing, as in redisstore
	totalMask = 1<<48 - 1            // wraps an Answer's Total
)

// A count is what one kind of quota remembers. Bans and charges in progress are the
// same for all kinds, and so are kept beside it in a [record].
type count interface {
	// expire drops what has stopped counting. The other methods rely on it.
	expire(now int64)
	// follow takes on the terms of a quota that is about to be charged.
	follow(q *store.Quota, now int64)
	// draft returns a copy on which follow leaves the original as it is.
	draft() count

	used() int64
	// emptyAt returns when the count will have emptied.
	emptyAt() int64
	// untilFreed returns the time until some units, no more than are used, have stopped counting.
	untilFreed(units, now int64) time.Duration
	// describe sets the answer's Total and ResetAfter, and any field that only this kind has.
	describe(a *store.Answer, q *store.Quota, now int64)

	// add charges units, even past the limit. The receipt is zero if they count no longer.
	add(q *store.Quota, a addition, now int64) store.Receipt
	// countsUntil returns when a charge stops counting, or longAgo if its receipt is void.
	countsUntil(r store.Receipt) int64
	// takeOff gives back units of a charge that still counts.
	takeOff(r store.Receipt, units, now int64)
	// confirm adds units of a charge that still counts to the confirmed ones, and returns their sum.
	confirm(q *store.Quota, r store.Receipt, units, now int64) int64
	// clear empties the count and its confirmed units, and voids its receipts.
	clear(now int64)
}

// kinds makes an empty count of each kind.
var kinds = [...]func(store.Key) count{
	store.Sliding:  newLog,
	store.Daily:    newCalendar,
	store.Weekly:   newCalendar,
	store.Monthly:  newCalendar,
	store.Lifetime: newCalendar,
	store.InFlight: newSlots,
	store.Bucket:   newBucket,
}

// addition is units to be charged.
type addition struct {
	units int64 // positive
	at    int64 // when they were admitted

	slot  uint64
	lease time.Duration
}

// untilRoomGrows is the ResetAfter of a count that empties bit by bit.
func untilRoomGrows(c count, q *store.Quota, now int64) time.Duration {
	if q.Capacity() == 0 || c.used() == 0 {
		return 0
	}
	over := max(c.used()-q.Capacity(), 0)
	return c.untilFreed(over+1, now)
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
