package memstore

import (
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// inProgress returns the part of the count's use that is not final.
func (r *record) inProgress(q *store.Quota) int64 {
	if !q.Metered {
		return 0
	}
	return min(r.progress.total(), r.count.used())
}

// startProgress puts units of a charge in progress, and returns the receipt that says until when.
// Rounding that down to the second lets charges share a sum, which bounds the number of sums.
func (r *record) startProgress(receipt store.Receipt, units, now int64) store.Receipt {
	until := min(now+store.ProgressLease.Milliseconds(), r.count.countsUntil(receipt))
	if rounded := time.UnixMilli(until).Truncate(time.Second).UnixMilli(); rounded > now {
		until = rounded
	}
	r.progress.add(until, units)
	receipt.Until = uint64(until)
	return receipt
}

func (r *record) endProgress(receipt store.Receipt, units int64) {
	r.progress.takeOff(int64(receipt.Until), units)
}

// expireProgress drops what has lapsed. Nothing is in progress on an empty count,
// whose receipts are void and so could not end it.
func (r *record) expireProgress(now int64) {
	r.progress.expire(now)
	if r.progress != nil && r.count.used() == 0 {
		r.progress = nil
	}
}
