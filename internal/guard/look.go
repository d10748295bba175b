package guard

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// A look asks the store for the overrides and the size of the fleet. Each use of the
// copy asks for one more look, on a timer. So a busy instance always has a fresh copy,
// and an idle one does nothing.
const (
	lookEvery = time.Second
	// maxCopyAge is how long a copy is fresh, from the start of the look that made it.
	maxCopyAge = 2 * time.Second
	// retryLookAfter is short, since the copy should be fresh soon after an outage.
	retryLookAfter = 250 * time.Millisecond
	// lookDelay lets the request that asks for a look have the connection first. Being
	// odd, it also keeps a look from starting just as a synctest bubble ends.
	lookDelay = 1370 * time.Microsecond
	// hurriedDelay is next to nothing, but likewise keeps a look from outliving a bubble.
	hurriedDelay = time.Microsecond
	// minLookTimeout allows for overrides of some megabytes.
	minLookTimeout = 2 * time.Second
	// maxHurried bounds the looks that an instance takes ahead of time after it has joined.
	maxHurried = 4
	// longAgo is before any time of the guard's clock, and can be subtracted from one.
	longAgo = time.Duration(math.MinInt64 / 2)
)

// earlyLooks is the pauses after an instance has joined its fleet. They are short so
// that instances which start together soon know of each other.
var earlyLooks = []time.Duration{50 * time.Millisecond, 200 * time.Millisecond}

// Look is what a decision goes by.
type Look struct {
	Overrides *rules.Overrides // the store's; may be nil
	Stale     bool             // the copy is too old, so the store is to start no ban
	Took      time.Duration    // waited for the look; Decide takes it off the Timeout
}

// looks schedules a Guard's looks, and holds what they have seen.
type looks struct {
	g *Guard

	freshUntil atomic.Int64 // by the guard's clock
	wanted     atomic.Bool  // the copy has been used since the last look began
	hurried    atomic.Int32 // how many more looks may be taken ahead of time
	copy       overridesCopy
	fleet      fleet

	mu       sync.Mutex
	running  *runningLook // at most one at a time
	timer    *time.Timer  // nil unless a look is due
	next     time.Duration
	early    []time.Duration // what is left of earlyLooks
	ended    time.Duration   // the last look
	failed   bool            // the last look
	failures int             // in a row, beside decisions that worked
	// abandoned is set if the copy has lain unused since it was made. It may then lack
	// removals that the store has since forgotten, and must put nothing back.
	abandoned bool
}

type runningLook struct {
	began time.Time // by the timers' clock, which need not be the store's
	done  chan struct{}
	err   error // set before done is closed
}

func (l *looks) init(g *Guard) {
	l.g = g
	l.freshUntil.Store(int64(longAgo))
	l.ended = longAgo
	l.fleet.init()
}

// Look returns the overrides for a decision, which makes this instance count in its fleet.
// If the copy is not fresh it looks first, and waits for at most half the Timeout or until ctx ends.
func (g *Guard) Look(ctx context.Context) Look {
	g.looks.fleet.noteDecision()
	return g.Glance(ctx)
}

// Glance is like [Guard.Look], for what decides nothing, such as a peek.
func (g *Guard) Glance(ctx context.Context) Look {
	l := &g.looks
	var look Look
	if !l.fresh() {
		look.Took = l.await(ctx)
		look.Stale = !l.fresh()
	}
	if !l.wanted.Load() {
		l.want()
	}
	look.Overrides = l.copy.index.Load()
	return look
}

func (l *looks) fresh() bool { return int64(l.g.now()) < l.freshUntil.Load() }

// await waits for a look, unless the store is known not to answer. It returns how long it waited.
func (l *looks) await(ctx context.Context) time.Duration {
	if l.g.tripped(store.Owner{}) != nil {
		return 0
	}
	l.mu.Lock()
	// A failure that is older than a copy may be says nothing of the store now.
	if l.fresh() || l.failed && l.g.now()-l.ended < maxCopyAge {
		l.mu.Unlock()
		return 0
	}
	look := l.start()
	l.mu.Unlock()

	began := time.Now()
	patience := l.g.config.Timeout/2 - began.Sub(look.began)
	if patience <= 0 {
		return 0
	}
	late := time.NewTimer(patience)
	defer late.Stop()
	select {
	case <-look.done:
	case <-late.C:
	case <-ctx.Done():
	}
	return min(time.Since(began), patience)
}

// want asks for one more look.
func (l *looks) want() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted.Store(true)
	l.schedule()
}

// hurry is told that another instance has charged a count. One that has only just joined
// may not have counted that one, and would take its share too if the store failed now.
func (l *looks) hurry() {
	if l.hurried.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil && l.hurried.Load() > 0 {
		l.hurried.Add(-1)
		l.early = earlyLooks
		l.cancel()
		l.wanted.Store(true)
		l.startAfter(hurriedDelay)
	}
}

// schedule sets the timer if a look is wanted. The caller holds mu.
func (l *looks) schedule() {
	if !l.wanted.Load() || l.running != nil || l.timer != nil {
		return
	}
	pause := min(max(l.next-l.g.now(), 0), lookEvery)
	l.startAfter(pause + lookDelay)
}

// startAfter sets the timer. The caller holds mu.
func (l *looks) startAfter(delay time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.timer == timer {
			l.start()
		}
	})
	l.timer = timer
}

// cancel drops the look that is due. The caller holds mu.
func (l *looks) cancel() {
	l.wanted.Store(false)
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

// start returns the look that is running, or a new one. The caller holds mu.
func (l *looks) start() *runningLook {
	if l.running != nil {
		return l.running
	}
	l.cancel()
	now := l.g.now()
	longestPause := maxCopyAge
	if l.failed { // the copy was in use when the store went away, and traffic may drop while it is
		longestPause = countsFor
	}
	l.abandoned = l.abandoned || now-l.ended > longestPause
	l.running = &runningLook{began: time.Now(), done: make(chan struct{})}
	go l.run(l.running, now, !l.abandoned)
	return l.running
}

// run takes one look, and then plans the next.
func (l *looks) run(look *runningLook, began time.Duration, mayRestore bool) {
	defer close(look.done)
	member := l.fleet.member(began)
	var view store.View
	look.err = l.g.withOverrides(context.Background(), func(ctx context.Context) (err error) {
		view, err = l.g.lookAndRestore(ctx, member, mayRestore)
		return err
	})
	changed := false
	if look.err == nil {
		changed = l.copy.update(view)
		l.fleet.update(member, view, began)
	}
	// Waiting cannot mend a corrupt value, and bans must not stop because of one.
	if look.err == nil || errors.Is(look.err, store.ErrCorrupt) {
		l.freshUntil.Store(int64(began + maxCopyAge))
	}
	if l.finish(began, view.Joined, look.err) {
		l.g.config.Logger().Warn("ratelimit: the store's overrides cannot be read, so the last copy stays in force", "cause", look.err.Error())
	}
	if changed && l.g.config.OverridesChanged != nil {
		l.g.config.OverridesChanged()
	}
}

// finish notes how a look has ended, and reports whether its failure is to be logged.
func (l *looks) finish(began time.Duration, joined bool, err error) (log bool) {
	outage := l.g.failing() // which has log lines of its own
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = nil
	l.ended = l.g.now()
	l.failed = err != nil
	l.abandoned = l.abandoned && l.failed
	l.failures++
	if !l.failed || outage {
		l.failures = 0
	}
	if joined {
		l.early = earlyLooks
		l.hurried.Store(maxHurried)
	}
	switch {
	case l.failed && outage:
		l.next = began + retryLookAfter
	case !l.failed && len(l.early) > 0:
		l.next = began + l.early[0]
		l.early = l.early[1:]
	default:
		l.next = began + lookEvery
		l.hurried.Store(0)
	}
	l.schedule()
	return l.failures == 3
}

// refresh waits for a look that starts after the call.
func (l *looks) refresh(ctx context.Context) error {
	if err := l.wait(ctx, l.current()); err != nil {
		return err
	}
	l.mu.Lock()
	look := l.start()
	l.mu.Unlock()
	if err := l.wait(ctx, look); err != nil {
		return err
	}
	return look.err
}

func (l *looks) current() *runningLook {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.running
}

// wait returns when the look, which may be nil, has ended. It fails only if ctx ends first.
func (*looks) wait(ctx context.Context, look *runningLook) error {
	if look == nil {
		return nil
	}
	select {
	case <-look.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
