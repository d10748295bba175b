// Package store is the contract between a limiter and the place where its counts
// live. Packages redisstore and memstore implement it, and package storetest checks
// an implementation against it. It may change from one release to the next.
//
// A count is what one identity has used of one quota. A [Charge] asks for some of its
// units, a [Change] alters it without asking, and both get an [Answer]. A store decides
// only what it can decide in one step, on its own clock, to the millisecond. Splitting,
// retrying and outages are the limiter's business.
package store

import (
	"context"
	"errors"
	"time"
)

// Bounds on what a limiter asks of a store.
const (
	MaxCharges = 32                   // in a Take
	MaxChanges = 96                   // in an Adjust
	MaxUnits   = 1_000_000_000_000    // a Limit, a Burst, a Cost, or a Change's Units
	MaxWindow  = 366 * 24 * time.Hour // a Key's Window, and the length of a ban
	MaxName    = 128                  // bytes in a Key's Name
	ExactLimit = 1000                 // the highest Limit at which every charge expires on time
	MaxSlots   = 1000                 // the Limit of an in-flight count
	MaxAlerts  = 32                   // percentages of a Quota
	MaxSteps   = 16                   // lengths of a Ban
)

// MaxWait is the longest time in an [Answer]. Only a [Bucket] can need longer.
const MaxWait = 100 * 365 * 24 * time.Hour

// A Store keeps counts and overrides. It is safe for concurrent use, and can be
// wrapped by embedding.
//
// A method returns by its context's deadline and takes effect at most once. It does
// not change or keep its arguments, but may go on reading them after a failure.
// Errors hold no secrets, since they are logged.
//
// Take and Adjust do nothing once their deadline has passed. When they fail, the error
// wraps [ErrNotApplied] or [ErrCorrupt], or is a [*Late], or else the outcome is unknown.
type Store interface {
	// Take decides 1 to MaxCharges charges, on distinct keys of one [Place], together.
	// It returns an Answer for each. A refusal is not an error.
	Take(ctx context.Context, mode Mode, charges []Charge) ([]Answer, error)
	// Adjust makes 1 to MaxChanges changes, on keys of one [Place], in order. It returns
	// an Answer for each. If one fails, so do the later ones on its count.
	Adjust(ctx context.Context, changes []Change) ([]Answer, error)
	// Reset empties counts of any place, corrupt ones too. It voids their receipts, lifts
	// their bans, and starts the steps of their lock-outs again. A calendar count is left
	// with a mark against [Restore], and takes its period from the next charge.
	Reset(ctx context.Context, keys []Key) error
	// List returns one page of an owner's keys, and the cursor of the next or "". Together
	// the pages hold every count that was in use or banned throughout the listing, and
	// may hold repeats and empty counts.
	List(ctx context.Context, owner Owner, cursor string) (keys []Key, next string, err error)

	// Place says where an owner's counts are. It does not wait for the network.
	Place(Owner) Place
	// Now is the time by which a limiter on this store ages what it remembers.
	Now() time.Time

	Overrides
}

// Place is where counts are. Owners with equal places can be charged in one step.
type Place struct {
	// Server names what fails as a whole. It is "" for a single or an unknown server.
	Server string
	// Group is the owner itself where the server keeps owners apart, and otherwise zero.
	Group Owner
}

// ErrNotApplied is wrapped by the error of a call that has had no effect and never
// will, so that it is safe to make again.
var ErrNotApplied = errors.New("not applied")

// ErrSplit is wrapped, beside [ErrNotApplied], by the error of a call whose counts cannot
// be reached in one step after all. Either their places have changed, or for the moment
// each count needs a call of its own. A call on one count never fails with it.
var ErrSplit = errors.New("the counts cannot be reached in one step")

// ErrCorrupt is wrapped by the error for a count whose stored value cannot be read.
// Nothing was written for it. It is no outage.
var ErrCorrupt = errors.New("stored value is not a count")

// Late is the error of a Take or Adjust that was sent, but had no reply by its deadline.
type Late struct {
	// Wait returns what the call would have returned, had it waited. It blocks for a
	// bounded time, and its error is never a Late. Call it at most once.
	Wait func() ([]Answer, error)
}

func (*Late) Error() string { return "no reply by the deadline" }

// Unwrap returns [context.DeadlineExceeded].
func (*Late) Unwrap() error { return context.DeadlineExceeded }

// Clock tells the time.
type Clock interface {
	Now() time.Time
}
