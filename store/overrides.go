package store

import (
	"context"
	"errors"
	"time"
)

// Bounds on the overrides in a store.
const (
	MaxOverrides    = 10_000 // that have not expired
	MaxOverrideSize = 4096   // bytes in an ID and a Value together
)

// ErrTooManyOverrides is wrapped by the error for an override past [MaxOverrides].
var ErrTooManyOverrides = errors.New("the store holds 10,000 overrides already")

// Overrides is the part of a [Store] that keeps overrides for all of a
// service's instances. The rules of [Store] hold for its methods too. Of two
// changes made at once, neither is lost.
//
// They are kept in the [Place] of the zero [Owner].
type Overrides interface {
	// SetOverride adds an override, or replaces the one with its ID. It refuses one
	// past [MaxOverrideSize] or [MaxOverrides].
	SetOverride(context.Context, Override) error
	// RemoveOverride removes the override with this ID, if there is one.
	RemoveOverride(ctx context.Context, id string) error
	// Overrides lists those that have not expired. If none has been set or removed
	// since the list that had this version, it returns just that version, cheaply.
	// An override's expiry need not change the version. No list has version 0.
	Overrides(ctx context.Context, version uint64) (OverrideList, error)
}

// Override is a record whose meaning only the limiter knows.
type Override struct {
	ID, Value string // any bytes
	// TTL is how much longer the store keeps it: whole milliseconds, 1 ms to 100
	// years. It is relative, so that the clocks of instances need not agree.
	TTL time.Duration
}

// OverrideList is a store's overrides, in any order.
type OverrideList struct {
	Version   uint64
	Overrides []Override
}
