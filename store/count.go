package store

import "time"

// Kind says how a count empties.
type Kind uint8

// The kinds of count.
const (
	// Sliding is a log. A charge made at t stops counting at t+Window. Under a Limit above
	// [ExactLimit] it may count up to Window/ExactLimit longer, never shorter, so that the
	// count's memory is bounded.
	Sliding Kind = iota
	// Daily, Weekly and Monthly are calendar counts: sums that empty when their period
	// ends. [Quota.Anchored] says when that is.
	Daily
	Weekly
	Monthly
	// InFlight is a set of slots. Each admitted charge is one slot of Cost units, which
	// counts until it is released or its lease ends.
	InFlight
	// Lifetime is a calendar count whose period never ends.
	Lifetime
	// Bucket holds Burst tokens and refills at Limit per Window, as golang.org/x/time/rate
	// does. Its use is the tokens that are missing, rounded up. A new Limit other than 0
	// sets the rate from the first charge, Add or Set that names it.
	//
	// Tokens that are given back never let it admit more than Burst plus the refill. So it
	// takes back only what the refill cannot have replaced: the units less the refill since
	// their charge, or if that is more, what is missing less all that was charged since.
	// Once it has been full, its receipts are void.
	Bucket
)

// Calendar reports whether counts of this kind are sums for a period.
func (k Kind) Calendar() bool { return k == Daily || k == Weekly || k == Monthly || k == Lifetime }

// Owner is a digest of the identity whose count it is.
type Owner [16]byte

// Key identifies a count.
type Key struct {
	Owner  Owner
	Window time.Duration // whole milliseconds, 1 ms to MaxWindow; 0 unless Kind is Sliding or Bucket
	Name   string        // any bytes
	Kind   Kind
}

// Quota is a count, and the terms that one caller is held to on it.
type Quota struct {
	Key   Key
	Limit int64
	Burst int64 // of a Bucket; 0 if Limit is

	// Anchor says where a calendar count's periods start; see [Kind.Period].
	Anchor time.Time
	// Anchored says that Anchor is the caller's own, and not merely a time zone.
	//
	// A count opens with the end of the period that holds the store's time. Without
	// Anchored, nothing moves that end. A count that opened without it takes the end of
	// the first Anchored charge or Add, and keeps its use. But an Anchor that lies after the
	// count's opening, and not in the future, opens the count afresh: empty, with a new
	// epoch that is marked against [Restore]. It does not if its period ends when the count
	// does, since that is the same cycle. Any other Anchor is ignored. A Set and a refused
	// charge follow their Anchor too, and a Peek answers as if it had.
	Anchored bool
	// Metered says that charges on this count can be in progress. Without it a store
	// does not look for any.
	Metered bool

	// Ban is nil unless hitting the limit keeps the caller out.
	Ban *Ban
	// Alerts lists percentages of Limit, ascending, on a calendar count. One fires when the
	// final use is at least that share of Limit, rounded up, and that share is more units
	// than when it last fired in this period. A new cycle is a new period; a moved end, a
	// Reset and a Set are not. What a Restore brings back has fired already. Every charge
	// and change looks for them, since a final use also grows when progress lapses.
	Alerts []int
}

// Capacity returns the most that the count admits at once.
func (q *Quota) Capacity() int64 {
	if q.Key.Kind == Bucket {
		return q.Burst
	}
	return q.Limit
}

// Ban says how long whoever hits a limit stays out. No charge fits a banned count.
//
// A ban starts when a charge does not fit, but would fit an empty count, and is not
// [Answer.Crowded]. None starts in a Peek, or under DryRun or StartsNoBan. After one has
// started, no other does until the count admits a charge, or the ban has ended and the
// count has emptied.
//
// A ban outlives an edit of the policy: it also holds for a count with the same Owner and
// Name but another Window or Kind, unless the two are Siblings.
type Ban struct {
	// Steps has one length, or for a lock-out that of the first, the second and so on,
	// of which the last repeats. Each is whole milliseconds.
	Steps []time.Duration
	// Lockout is for a sliding count. The ban then replaces the count's own wait: it empties
	// the count as it starts, and nothing is added until it ends. The steps start again
	// once a Window has passed since the last one's end.
	Lockout bool
	// Siblings lists, without Owner and Name, the policy's other counts that have this
	// one's Name and a ban of their own.
	Siblings []Key
}

// ProgressLease is how long a charge stays in progress unless it is renewed. A store
// may end that up to a second early, and ends it when the charge stops counting.
const ProgressLease = 30 * time.Second

// Receipt lets a store find a charge again. The zero Receipt stands for no charge.
type Receipt struct {
	// ID and At are the store's own, except that a slot's ID is the [Charge.Slot] it was taken with.
	ID, At uint64
	// Until is set while the charge is in progress, and is the store's own too.
	Until uint64
}

// Mode says what Take does with the charges.
type Mode uint8

// The modes of a Take.
const (
	Decide Mode = iota // make all charges if all fit, else refuse
	Peek               // give the verdict of Decide, and write nothing
	Refuse             // refuse even if all fit: another step of the decision has refused
)

// Charge asks for Cost units of one count. It fits if the capacity is positive, the
// count's use plus Cost is at most that, and the count is not banned.
type Charge struct {
	Quota
	Cost int64

	// Slot names the slot that an in-flight charge takes. The limiter chooses it at random,
	// so that it can release or renew a slot without having seen a reply. It is not 0.
	Slot uint64
	// Lease is how long the slot is kept: whole milliseconds, 1 ms to 24 h.
	Lease time.Duration
	// Epoch, unless it is 0, is the one that a calendar count is expected to have. If it has
	// another, or none, the Take writes nothing, answers as a Peek, and sets [Answer.Gone].
	Epoch uint64

	// InProgress says that the cost is not final until a [Settle] finishes it. It needs Metered.
	InProgress bool
	// Soft makes the charge fit whatever the use and the Limit, even a Limit of 0.
	Soft bool
	// DryRun keeps a charge that does not fit from refusing the request. It is then left
	// out, while the others are made.
	DryRun bool
	// CountDenied makes a charge on a sliding count even if it does not fit or the request
	// is refused. At most Limit units are added, and as many of the count's oldest units
	// are dropped as the addition put it over Limit. They are not in progress.
	CountDenied bool
	// StartsNoBan keeps this charge from starting a ban. It is still refused by one.
	StartsNoBan bool
}

// NeverFits reports whether not even an empty count would admit the charge.
func (c *Charge) NeverFits() bool {
	return !c.Soft && (c.Capacity() == 0 || c.Cost > c.Capacity())
}

// Op is what a Change does.
type Op uint8

// The operations. Repeating a Renew of a slot, a Release or a Restore does no harm.
const (
	// Add charges Units, even past the limit, and answers with their receipt. They were
	// admitted Age ago. A sliding count adds them at that time or at that of its newest entry,
	// whichever is later. If their window or period has passed, nothing is added. A bucket
	// adds what it would not have refilled since, had it been full. Add is not for slots.
	// Under InProgress the units are in progress. A calendar count that has been open since
	// they were admitted takes them whatever the Anchor.
	Add Op = iota + 1
	// Settle takes Units, which may be 0, off the charge that Receipt names. It ends the
	// progress of Finished units of that charge. It does nothing if the charge has expired
	// or was reset; callers take off no more than they charged.
	//
	// Confirmed units of the charge are kept for good, and count towards the Ban. The store
	// sums them apart, and lets them expire as the count does. If both that sum and the use
	// that is not in progress then leave less than Cost of the capacity, a ban starts. With a
	// Cost of 0 none does.
	Settle
	// Renew keeps the slot that Receipt names, of Units, for Lease from now. If the count
	// lacks it, it is taken, even past the limit. On any other count, Renew keeps Units of
	// the receipt's charge in progress for another ProgressLease, and answers with the new receipt.
	Renew
	// Release gives back the slot that Receipt names, if it is held.
	Release
	// Clear empties the count and its confirmed and in-progress units, voids its receipts,
	// and starts the steps of its lock-out again. A ban that is running runs on. A calendar
	// count keeps its end, and is marked against Restore.
	//
	// It was decided Age ago. If a sliding count has been charged since, only the earlier
	// units are taken off. A lock-out that has run since stays, as the first step.
	Clear
	// Set is a Clear after which the count holds exactly Units, charged now. It is not for slots.
	Set
	// Restore puts back Units that a calendar count held under an earlier Epoch, whose
	// period ends at End, on top of what it has been charged since. Of several Restores the
	// highest counts, not their sum. Where the store cannot tell what has been restored, it
	// raises the use to Units. It does nothing if End has passed, if the count still has that
	// epoch or is marked, or if the Anchor has started a new cycle since that epoch opened.
	Restore
	// Lock starts a ban that was decided without the store Age ago, and lasts Lease from
	// then, unless one is running. A lock-out takes its next step, even if it is over by now.
	// That is at least the first step which lasts Lease. It spares what was charged after its end.
	Lock
)

// Change alters a count. [Op] says which fields each operation reads.
type Change struct {
	Op Op
	Quota

	Units      int64
	Receipt    Receipt
	Age        time.Duration
	Lease      time.Duration
	InProgress bool

	Finished, Confirmed, Cost int64

	Epoch uint64
	End   time.Time
}

// Never is the Wait of a charge that waiting cannot help.
const Never time.Duration = -1

// Soon is the Wait of a charge that may fit at any moment, as when a slot is given back.
const Soon = time.Second

// Answer is the state in which a Charge or a Change has left its count.
type Answer struct {
	Used int64
	// InProgress is the part of Used that is not final.
	InProgress int64
	// Total grows by each unit that anybody charges and falls by each that is taken off, but
	// not when units expire or a bucket refills. It wraps at 2^48, and may start again when
	// the count is empty. On a calendar or in-flight count it is Used.
	Total int64
	// ResetAfter is the time until the capacity less Used, held at 0 or above, next grows.
	// It is 0 if that will not happen. A calendar count gives the time until its period
	// ends, even if it is empty, unless its Limit is 0. A Lifetime or in-flight count gives 0.
	ResetAfter time.Duration
	// Wait is the time until the same charge would fit, which is no sooner than the end of
	// a ban. It is 0 for an admitted charge and for a Change. It is Soon on a full in-flight
	// count, at most Soon if Crowded, and Never if the charge NeverFits or a Lifetime count is full.
	Wait time.Duration
	// Ban is what is left of the count's ban, if the Quota has one.
	Ban time.Duration
	// Receipt is set if units were admitted, added or renewed.
	Receipt Receipt

	// Epoch tells a calendar count from earlier ones on its key. It is 0 if none is open.
	Epoch uint64
	// End is when a calendar count's period ends or would end, in Unix milliseconds. It is 0 for Lifetime.
	End int64
	// Alerts has bit i set if Quota.Alerts[i] has fired in this call. A Peek fires none.
	Alerts uint32

	// Exceeded says that the charge did not fit.
	Exceeded bool
	// Crowded says that it would have, but for the units in progress.
	Crowded bool
	// Gone is for a calendar count. On a Charge it says that the Epoch was not the expected
	// one. On a Settle or Renew it says that the receipt's period runs on, but its count
	// has been lost: it is absent, or has another epoch and no mark against Restore. A Settle
	// of a final charge then still takes its Units off a count that has been restored. On a
	// Restore it says that the count had been lost.
	Gone bool

	// Err is set only by Adjust, for a change that was not made. It wraps [ErrCorrupt] or [ErrNotApplied].
	Err error
}
