package redisstore

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// This file says what a call of the script for counts carries. input.go writes it and reply.go
// reads the reply, in the forms that lua/records.lua describes. Both are packed, because
// every argument and every element of a reply costs Redis an allocation.

// What the script answers when it has written nothing, and may be asked again.
var (
	errExpired     = fmt.Errorf("redisstore: the call reached Redis after its deadline: %w", store.ErrNotApplied)
	errWrongPeriod = fmt.Errorf("redisstore: Redis's clock is jumping between calendar periods: %w", store.ErrNotApplied)
	errPostponed   = fmt.Errorf("redisstore: the script call had no time left for the change: %w", store.ErrNotApplied)
)

// A request is a Take, which has charges, or an Adjust, which has changes.
type request struct {
	mode     store.Mode
	charges  []store.Charge
	changes  []store.Change
	deadline int64  // in Unix milliseconds on Redis's clock, or 0 for none
	apart    *apart // nil unless the count's slot is migrating
}

// A result is the answers to a request, or why it has none.
type result struct {
	answers []store.Answer
	err     error
}

// maxCallWeight keeps a script call, which blocks Redis, to about a millisecond.
// A heavier request has a call to itself.
const maxCallWeight = 64

// weight is the number of the request's records, of which one with side keys counts twice.
func (r *request) weight() int {
	if r.apart != nil {
		return maxCallWeight + 1
	}
	weight := r.records()
	for i := range r.records() {
		if r.sidesOf(i) != 0 {
			weight++
		}
	}
	return weight
}

func (r *request) records() int { return len(r.charges) + len(r.changes) }

func (r *request) quotaOf(i int) *store.Quota {
	if len(r.charges) > 0 {
		return &r.charges[i].Quota
	}
	return &r.changes[i].Quota
}

// continuesCount reports whether a change has the keys and the limit of the one before it.
// The two then share their keys, and the script may give both one answer.
func (r *request) continuesCount(i int) bool {
	if i == 0 {
		return false
	}
	before, q := r.quotaOf(i-1), r.quotaOf(i)
	return q.Key == before.Key && q.Limit == before.Limit && r.sidesOf(i) == r.sidesOf(i-1)
}

func (r *request) beginsProgress(i int) bool {
	if len(r.charges) > 0 {
		return r.charges[i].InProgress
	}
	return r.changes[i].InProgress && r.changes[i].Op == store.Add
}

// sidesOf returns the flags for the side keys that a record needs.
func (r *request) sidesOf(i int) flags {
	q := r.quotaOf(i)
	var op store.Op
	if len(r.changes) > 0 {
		op = r.changes[i].Op
	}
	// Confirmed units are in the ban's key, and go even if this caller has no ban.
	empties := (op == store.Clear || op == store.Set) && q.Key.Kind != store.InFlight && q.Key.Kind != store.Lifetime
	// A late Add may leave the alerts to the next write, but the ledger must follow a cycle that it starts.
	mayStartCycle := op == store.Add && q.Anchored && r.changes[i].Age > 0

	return hasProgress.when(q.Metered && q.Key.Kind != store.InFlight) |
		hasLedger.when(q.Key.Kind.Calendar() && (len(q.Alerts) > 0 || op == store.Restore || mayStartCycle)) |
		hasBan.when(q.Ban != nil || empties)
}

// A crowd is the requests of one call that ask the same, by their indexes. The script decides
// them in one go, so a hot count costs little more than one caller.
type crowd []uint8

// crowds sorts the requests of a call into crowds.
func crowds(requests []*request) []crowd {
	all := make([]crowd, 0, len(requests))
	indexes := make([]uint8, len(requests))
	var owners [256]bool // by their first byte, which spares most requests the search
	for i, r := range requests {
		at := -1
		first := r.owner()[0]
		if owners[first] {
			at = slices.IndexFunc(all, func(c crowd) bool { return r.asksTheSameAs(requests[c[0]]) })
		}
		owners[first] = true
		if at >= 0 {
			all[at] = append(all[at], uint8(i))
			continue
		}
		indexes[i] = uint8(i)
		all = append(all, indexes[i:i+1:i+1])
	}
	return all
}

func (r *request) asksTheSameAs(other *request) bool {
	if len(r.charges) == 0 || len(r.charges) != len(other.charges) || r.mode != other.mode {
		return false
	}
	for i := range r.charges {
		a, b := &r.charges[i], &other.charges[i]
		if a.Key != b.Key || !sameTerms(a, b) || !addsUp(a) {
			return false
		}
	}
	return true
}

func sameTerms(a, b *store.Charge) bool {
	return a.Cost == b.Cost && a.Limit == b.Limit && a.Burst == b.Burst && a.Epoch == b.Epoch &&
		a.Ban == b.Ban && a.Metered == b.Metered && chargeFlags(a) == chargeFlags(b) &&
		a.Anchored == b.Anchored && a.Anchor.Equal(b.Anchor) && a.Anchor.Location() == b.Anchor.Location() &&
		slices.Equal(a.Alerts, b.Alerts)
}

// addsUp reports whether the answers to several such charges follow from the answer to their
// sum, and whether all who are refused get the same answer.
func addsUp(c *store.Charge) bool {
	return c.Key.Kind != store.InFlight && !c.DryRun && !c.CountDenied && len(c.Alerts) == 0 &&
		(!c.Soft || c.Key.Kind.Calendar())
}

// appendUint appends v as a big-endian integer of width bytes, at most 8.
func appendUint(b []byte, width int, v int64) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(v)<<(64-8*width))[:len(b)+width]
}

// uint48 reads the big-endian integer in the first six bytes.
func uint48(b string) int64 {
	return int64(b[0])<<40 | int64(b[1])<<32 | int64(b[2])<<24 | int64(b[3])<<16 | int64(b[4])<<8 | int64(b[5])
}

func uint40(b string) int64 {
	return int64(b[0])<<32 | int64(b[1])<<24 | int64(b[2])<<16 | int64(b[3])<<8 | int64(b[4])
}
