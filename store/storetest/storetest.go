// Package storetest is the contract of [store.Store], as tests.
package storetest

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// Options configures [Run].
type Options struct {
	// FakeClock runs each test under [testing/synctest], and checks times to the
	// millisecond. The store's clock must follow the bubble's. Without it the tests
	// allow for delay, and only one of each kind of count waits for time to pass.
	FakeClock bool
}

// Run tests the stores that open returns, one for each subtest. They need not be
// empty, except of overrides. A nil opts means the defaults.
func Run(t *testing.T, open func(*testing.T) store.Store, opts *Options) {
	fakeClock := opts != nil && opts.FakeClock
	tests := slices.Concat(contract, calendarContract, restoreContract, alertContract, slotContract,
		bucketContract, banContract, lockoutContract, progressContract, overridesContract)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			run := func(t *testing.T) {
				test.run(&session{T: t, store: open(t), fakeClock: fakeClock, owner: newOwner(), start: time.Now()})
			}
			if fakeClock {
				synctest.Test(t, run)
			} else {
				run(t)
			}
		})
	}
}
