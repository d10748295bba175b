package waitq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// quickPoll and slowPoll bound how often the first waiter on a count looks for room.
	quickPoll = 20 * time.Millisecond
	slowPoll  = 900 * time.Millisecond
	// pollCost is what each queue adds to the interval, so that quick polls stay near 2,000 a second.
	pollCost = 500 * time.Microsecond

	// turnLength is how long an instance hands a count's slots to its own waiters.
	turnLength = 200 * time.Millisecond
	// gapLength is how long it then leaves them free, so that another instance's poll finds them.
	gapLength = 2 * quickPoll
	maxTurns  = 10_000
)

// PollInterval returns how long the first waiter on a count sleeps between two looks
// for room that another instance has freed. Imminent says that it may come at any moment.
func (qs *Queues) PollInterval(imminent bool) time.Duration {
	if !imminent {
		return slowPoll
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return min(max(quickPoll, time.Duration(len(qs.queues))*pollCost), slowPoll)
}

// Turns keeps an instance from starving the others of slots, or of units that a settlement gives
// back. It hears at once of room that it frees, while they only poll, so it would otherwise win it all.
//
// The zero value is ready, and is safe for concurrent use. It remembers at most 10,000 counts.
type Turns struct {
	used atomic.Bool // so that an instance that is alone takes no lock

	mu    sync.Mutex
	turns map[store.Key]turn
}

type turn struct {
	began  time.Time
	gapEnd time.Time // zero until a slot is freed after the turn's end
}

// Filled says that a waiter has taken a count's last slot. That begins a turn, unless one is running.
func (t *Turns) Filled(key store.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, running := t.turns[key]; running {
		return
	}
	if t.turns == nil || len(t.turns) >= maxTurns {
		t.turns = map[store.Key]turn{}
	}
	t.turns[key] = turn{began: time.Now()}
	t.used.Store(true)
}

// Freed says that this instance has given a slot back. If its turn is over, the gap begins.
func (t *Turns) Freed(key store.Key) {
	if !t.used.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	current, running := t.turns[key]
	if running && current.gapEnd.IsZero() && time.Since(current.began) >= turnLength {
		current.gapEnd = time.Now().Add(gapLength)
		t.turns[key] = current
	}
}

// Yield sleeps until the count's gap is over, if it is in one, or until ctx ends.
func (t *Turns) Yield(ctx context.Context, key store.Key) {
	if !t.used.Load() {
		return
	}
	t.mu.Lock()
	gapEnd := t.turns[key].gapEnd
	t.mu.Unlock()
	if gapEnd.IsZero() {
		return
	}
	select {
	case <-time.After(time.Until(gapEnd)):
	case <-ctx.Done():
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turns[key].gapEnd.Equal(gapEnd) {
		delete(t.turns, key)
	}
}
