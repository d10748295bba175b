// Package store is the contract between a limiter and the place where its
// counts live. Packages redisstore and memstore implement it, and package
// storetest checks any implementation against it.
//
// A count is a log of charges. A charge made at t stops counting at t+Window,
// on the store's clock, to the millisecond. Under a Limit above [ExactLimit] a
// charge may count up to Window/ExactLimit longer, never shorter, so that a
// count's memory is bounded.
package store

import (
	"context"
	"errors"
	"time"
)

// Bounds on what a limiter asks of a store.
const (
	MaxCharges = 32                   // Charges in a TakeRequest
	MaxUnits   = 1_000_000_000_000    // a Limit, a Cost, or the size of a Delta
	MaxWindow  = 366 * 24 * time.Hour // a Key's Window
	MaxName    = 128                  // bytes in a Key's Name
	ExactLimit = 1000                 // the highest Limit at which every charge expires on time
)

// ErrCorrupt is wrapped by the error for a count whose stored value cannot be
// read. It fails one call. A limiter takes every other error for an outage.
var ErrCorrupt = errors.New("stored value is not a count")

// A Store keeps counts. It is safe for concurrent use.
//
// A method returns by its context's deadline, and takes effect at most once,
// even if it fails. It does not change its request, and may go on reading it
// after a failure. Errors hold no secrets, since they are logged.
//
// This interface never grows. New abilities come as optional interfaces, like
// [Sharded].
type Store interface {
	// Take decides a request's charges together. A refusal is not an error.
	Take(context.Context, TakeRequest) (TakeResult, error)
	// Adjust corrects earlier charges.
	Adjust(context.Context, AdjustRequest) (AdjustResult, error)
	// Reset empties counts, corrupt ones too, and voids their receipts.
	Reset(context.Context, ResetRequest) (ResetResult, error)
	// List returns one page of an owner's keys.
	List(context.Context, ListRequest) (ListResult, error)
}

// Sharded is implemented by a store whose servers can fail one by one.
type Sharded interface {
	// Server names the server that holds the owner's counts. It does not wait
	// for the network, and returns "" if it does not know.
	Server(Owner) string
}

// Owner is a digest of the identity whose count it is.
type Owner [16]byte

// Key identifies a count.
type Key struct {
	Owner  Owner
	Window time.Duration // whole milliseconds, 1 ms to MaxWindow
	Name   string        // any bytes
}

// Receipt lets a store find a charge again. Its meaning is the store's own,
// except that the zero Receipt stands for no charge.
type Receipt [2]uint64

// Charge asks for Cost units of one count. It fits if Limit is positive and the
// count's use plus Cost is at most Limit.
type Charge struct {
	Key   Key
	Limit int64
	Cost  int64
	// DryRun keeps a charge that does not fit from refusing the request. It is
	// then left out, while the others are made.
	DryRun bool
	// CountDenied makes a charge even if it does not fit or the request is
	// refused. At most Limit units are added, and as many of the count's oldest
	// units are dropped as the addition put it over Limit.
	CountDenied bool
}

// Mode says what Take does with the charges.
type Mode int

// The modes of a TakeRequest.
const (
	Decide Mode = iota // make all charges if all fit, else refuse
	Peek               // give the verdict of Decide, and write nothing
	Refuse             // refuse even if all fit: another store has refused
)

// TakeRequest is one decision: 1 to MaxCharges charges on distinct keys.
type TakeRequest struct {
	Mode    Mode
	Charges []Charge
}

// TakeResult is the verdict, with one Count for each Charge, in order.
type TakeResult struct {
	Allowed bool
	Counts  []Count
}

// Never is the Wait of a charge that would not fit an empty count.
const Never time.Duration = -1

// Count is the state in which Take left a count.
type Count struct {
	Used     int64
	Exceeded bool // the charge did not fit
	// Wait is the time until the same charge would fit. It is 0 if Receipt is set.
	Wait time.Duration
	// ResetAfter is the time until Limit-Used, held at 0 or above, next grows.
	// It is 0 if that will not happen.
	ResetAfter time.Duration
	// Receipt is set if the charge was admitted and its Cost is positive.
	Receipt Receipt
}

// Change corrects a count. A negative Delta takes units off the charge that
// Receipt names, or does nothing if that has expired or was reset; callers take
// off no more than they charged. A positive Delta is charged now, even past Limit.
type Change struct {
	Key     Key
	Limit   int64
	Delta   int64
	Receipt Receipt
}

// AdjustRequest holds changes, which need not be applied together.
type AdjustRequest struct {
	Changes []Change
}

// AdjustResult has one Receipt for each Change, set if its Delta is positive.
type AdjustResult struct {
	Receipts []Receipt
}

// ResetRequest names the counts to empty.
type ResetRequest struct {
	Keys []Key
}

// ResetResult is empty, and exists so that it can gain fields.
type ResetResult struct{}

// ListRequest asks for the first page, or the one after Cursor.
type ListRequest struct {
	Owner  Owner
	Cursor string
}

// ListResult is a page of keys. Together the pages hold every count that was in
// use throughout the listing, and may hold repeats and empty counts.
type ListResult struct {
	Keys   []Key
	Cursor string // "" on the last page
}
