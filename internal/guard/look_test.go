package guard_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

const lookTimeout = 250 * time.Millisecond

// looker is an instance, and its way to a store.
type looker struct {
	store.Store
	guard *guard.Guard

	delay          atomic.Int64 // of a look's reply
	broken         atomic.Bool
	looks, renewed atomic.Int64

	mu  sync.Mutex
	log bytes.Buffer
}

func newLooker(s store.Store, fleet string) *looker {
	l := &looker{Store: s}
	logger := slog.New(slog.NewTextHandler(l, nil))
	l.guard = guard.New(l, guard.Config{Timeout: lookTimeout, Logger: func() *slog.Logger { return logger }})
	l.guard.JoinFleet(fleet)
	return l
}

func (l *looker) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(p)
}

func (l *looker) logged() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.String()
}

func (l *looker) Look(ctx context.Context, known store.View, m store.Member) (store.View, error) {
	l.looks.Add(1)
	if m.Renew {
		l.renewed.Add(1)
	}
	if l.broken.Load() {
		return store.View{}, io.EOF
	}
	view, err := l.Store.Look(ctx, known, m)
	select {
	case <-time.After(time.Duration(l.delay.Load())):
		return view, err
	case <-ctx.Done():
		return store.View{}, ctx.Err()
	}
}

func (l *looker) decide() guard.Look { return l.guard.Look(context.Background()) }

func (l *looker) instances() int {
	_, instances, _ := l.guard.Health()
	return instances
}

// keepBusy makes each instance decide ten times a second.
func keepBusy(d time.Duration, fleet ...*looker) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for _, l := range fleet {
			l.decide()
		}
	}
}

func blockOf(user string) store.Override {
	until := time.Now().Add(time.Hour)
	return store.Override{Override: policy.Override{Key: user, Block: true, Until: until}, ID: "user=" + user, Ends: until}
}

func blocks(look guard.Look, user string) bool {
	return len(rules.FindOverrides(look.Overrides, nil, rules.ByUser, user, time.Now())) > 0
}

// onFakeClock runs a test in a bubble, and then lets its last looks end.
func onFakeClock(t *testing.T, test func(*testing.T, store.Store)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, memstore.New(nil))
		time.Sleep(time.Minute)
	})
}

func TestANewOrIdleInstanceSharesOneLookAmongItsDecisions(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		l := newLooker(s, "f")
		l.delay.Store(int64(20 * time.Millisecond))
		for _, user := range []string{"new", "idle"} {
			require.NoError(t, s.SetOverride(t.Context(), blockOf(user)))
			l.looks.Store(0)
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() {
					look := l.decide()
					assert.True(t, blocks(look, user))
					assert.False(t, look.Stale)
					assert.Equal(t, 20*time.Millisecond, look.Took)
				})
			}
			wg.Wait()
			assert.EqualValues(t, 1, l.looks.Load())
			time.Sleep(time.Hour)
			assert.EqualValues(t, 2, l.looks.Load(), "one more look follows the last decision")
		}
	})
}

func TestABusyInstanceNeverWaits(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		l := newLooker(s, "f")
		l.decide()
		l.delay.Store(int64(900 * time.Millisecond))
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			require.Equal(t, guard.Look{}, l.decide())
		}
		assert.InDelta(t, 61, l.looks.Load(), 2)
		assert.InDelta(t, 3, l.renewed.Load(), 1)
	})
}

func TestALateLookIsWaitedForOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		require.NoError(t, s.SetOverride(t.Context(), blockOf("ann")))
		l := newLooker(s, "f")
		l.decide()
		time.Sleep(time.Minute)
		l.delay.Store(int64(time.Hour))
		assert.Equal(t, lookTimeout/2, l.decide().Took)
		for range 200 {
			look := l.decide()
			require.True(t, look.Stale && blocks(look, "ann"))
			require.Zero(t, look.Took)
			time.Sleep(100 * time.Millisecond)
		}
		degraded, _, _ := l.guard.Health()
		assert.False(t, degraded)
		assert.Equal(t, 1, strings.Count(l.logged(), "\n"), l.logged())

		l.delay.Store(0)
		keepBusy(2100*time.Millisecond, l)
		assert.False(t, l.decide().Stale)
	})
}

func TestAFailedLookIsNotHeldAgainstTheStoreForEver(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		l := newLooker(s, "f")
		l.broken.Store(true)
		assert.True(t, l.decide().Stale)
		time.Sleep(time.Minute)
		l.broken.Store(false)
		require.NoError(t, s.SetOverride(t.Context(), blockOf("ann")))
		assert.True(t, blocks(l.decide(), "ann"))
	})
}

func TestOwnChangesApplyAtOnceAndDoNotHideOthers(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		l := newLooker(s, "f")
		l.delay.Store(int64(30 * time.Millisecond))
		require.NoError(t, s.SetOverride(t.Context(), blockOf("first")))
		l.decide()
		require.NoError(t, s.SetOverride(t.Context(), blockOf("another's")))
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				user := strings.Repeat("u", i+1)
				assert.NoError(t, l.guard.SetOverride(t.Context(), blockOf(user)))
				assert.True(t, blocks(l.decide(), user))
			})
			time.Sleep(20 * time.Millisecond)
		}
		assert.True(t, blocks(l.decide(), "another's"))
		wg.Wait()
	})
}

func TestInstancesCountEachOther(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		a, b := newLooker(s, "f"), newLooker(s, "f")
		c, d := newLooker(s, "f"), newLooker(s, "f")
		stranger, peeker := newLooker(s, "other"), newLooker(s, "f")
		peeker.guard.Glance(t.Context())
		keepBusy(time.Millisecond, a, b, c, d, stranger)
		for _, l := range []*looker{a, b, c, d} {
			assert.Equal(t, 4, l.instances(), "after one decision and 100 ms")
		}
		assert.Equal(t, 1, stranger.instances())

		require.NoError(t, d.guard.Shutdown(t.Context()))
		keepBusy(19*time.Second, a, b, c)
		assert.Equal(t, 3, a.instances())

		keepBusy(59*time.Second, a, b)
		assert.Equal(t, 3, a.instances(), "c has decided in the last minute")
		keepBusy(4*time.Second, a, b)
		assert.Equal(t, 2, a.instances())

		b.guard.JoinFleet("other")
		keepBusy(2200*time.Millisecond, a, b, stranger)
		assert.Equal(t, []int{1, 2}, []int{a.instances(), b.instances()})
	})
}

func TestTheCountHoldsWhileTheFleetEntersAgain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		a, b := newLooker(s, "f"), newLooker(s, "f")
		keepBusy(time.Second, a, b)
		a.broken.Store(true)
		keepBusy(2*time.Minute, a) // in which the store forgets both
		a.broken.Store(false)
		keepBusy(50*time.Second, a)
		assert.Equal(t, 2, a.instances())
		keepBusy(15*time.Second, a)
		assert.Equal(t, 1, a.instances())
	})
}

// evicting is a store that, once it is short of memory, loses its overrides as soon as they are put back.
type evicting struct {
	store.Store
	short atomic.Bool
}

func (s *evicting) Look(ctx context.Context, known store.View, m store.Member) (store.View, error) {
	if s.short.Load() {
		return store.View{Lost: []store.Override{blockOf("eve")}}, nil
	}
	return s.Store.Look(ctx, known, m)
}

func TestABlockStaysInForceWhileTheStoreLosesItAgainAndAgain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, s store.Store) {
		full := &evicting{Store: s}
		l := newLooker(full, "f")
		require.NoError(t, l.guard.SetOverride(t.Context(), blockOf("eve")))
		keepBusy(time.Second, l)
		full.short.Store(true)
		keepBusy(5*time.Second, l)
		assert.True(t, blocks(l.decide(), "eve"))
		assert.Contains(t, l.logged(), "as fast as they are put back")
	})
}
