package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// endsAfter returns a context that ends without a deadline, so that no waiter gives up early.
func endsAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(d, cancel)
	t.Cleanup(func() { timer.Stop(); cancel() })
	return ctx
}

func TestWaitersDoNotStampede(t *testing.T) {
	needsLong(t)
	const each, window = 50, 500 * time.Millisecond
	for _, waiters := range []int{1000, 10_000} {
		t.Run(fmt.Sprint(waiters), func(t *testing.T) {
			server := redistest.Start(t)
			var decisions atomic.Int64
			s := newInstance(t, server.Client(), ratelimit.Options{
				Timeout: loadTimeout,
				Observe: func(context.Context, ratelimit.Event) { decisions.Add(1) },
			}, ratelimit.Per(each, window))
			start, ctx := time.Now(), endsAfter(t, 5*window-window/10)
			admitted := together(waiters, func(int) bool {
				d, err := s.Wait(ctx, own("ann"))
				assert.False(t, d.Degraded)
				return err == nil
			})
			windows, scripts := int(time.Since(start)/window)+1, server.ScriptCalls()
			t.Logf("admitted %d of %d, with %.2f decisions and %.2f scripts for each", admitted, 5*each,
				float64(decisions.Load())/float64(admitted), float64(scripts)/float64(admitted))
			assert.LessOrEqual(t, admitted, windows*each)
			assert.GreaterOrEqual(t, admitted, 4*each)
			assert.LessOrEqual(t, int(decisions.Load()), 3*admitted)
			assert.LessOrEqual(t, scripts, 3*admitted)
			assert.Empty(t, s.logged())
		})
	}
}

func TestWaitersOnManyCountsAreNoOutage(t *testing.T) {
	needsLong(t)
	// The first decisions need much of the Timeout in CPU time, so a busy machine gets further tries.
	log := "not tried"
	for try := 0; try < 5 && log != ""; try++ {
		s := newInstance(t, redistest.Start(t).Client(), ratelimit.Options{Timeout: loadTimeout}, ratelimit.Per(1, time.Second))
		ctx := endsAfter(t, 30*time.Second)
		require.Equal(t, 10_000, together(10_000, func(i int) bool {
			_, err := s.Wait(ctx, own(fmt.Sprint(i/2)))
			return err == nil
		}))
		log = s.logged()
	}
	assert.Empty(t, log)
}

func TestLargeCostIsServedInItsTurn(t *testing.T) {
	t.Parallel()
	const window = 300 * time.Millisecond
	s := newInstance(t, redistest.Start(t).Client(), ratelimit.Options{Timeout: patient}, ratelimit.Quota{Limit: 10, Window: window, Meter: "tokens"})
	ctx, stop := context.WithCancel(endsAfter(t, patient))
	var small atomic.Int64
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			for ctx.Err() == nil {
				if _, err := s.Wait(ctx, inOrg("ann", 1)); err == nil {
					small.Add(1)
				}
			}
		})
	}
	require.Eventually(t, func() bool { return small.Load() >= 10 }, patient, time.Millisecond)
	start, before := time.Now(), small.Load()
	_, err := s.Wait(ctx, inOrg("ann", 10))
	passed := small.Load() - before
	stop()
	wg.Wait()
	t.Logf("served after %v and %d small calls", time.Since(start).Round(time.Millisecond), passed)
	require.NoError(t, err)
	assert.LessOrEqual(t, passed, int64(20), "only those that had arrived before it go first")
}

func TestWaitersNoticeLowerSettlements(t *testing.T) {
	t.Parallel()
	s := newInstance(t, redistest.Start(t).Client(), ratelimit.Options{Timeout: patient}, ratelimit.Quota{Limit: 1000, Window: time.Hour, Meter: "tokens"})
	start, ctx := time.Now(), endsAfter(t, patient)
	served := together(40, func(int) bool {
		d, err := s.Wait(ctx, inOrg("ann", 250))
		time.Sleep(20 * time.Millisecond)
		return err == nil && assert.NoError(t, s.Settle(ctx, d, "tokens", 10))
	})
	t.Logf("served %d of 40 in %v", served, time.Since(start).Round(time.Millisecond))
	assert.Equal(t, 40, served)
	assert.Equal(t, []int64{400}, s.usage(inOrg("ann", 0)))
}

func TestWaiterNoticesRoomMadeElsewhere(t *testing.T) {
	needsLong(t)
	t.Parallel()
	tokens, slots := ratelimit.Quota{Limit: 10, Window: time.Hour, Meter: "tokens"}, ratelimit.Quota{Limit: 1, InFlight: true}
	call := inOrg("ann", 10)
	for name, c := range map[string]struct {
		quota ratelimit.Quota
		free  func(*service, ratelimit.Decision) error
	}{
		"refund":     {tokens, func(s *service, d ratelimit.Decision) error { return s.Refund(t.Context(), d) }},
		"settlement": {tokens, func(s *service, d ratelimit.Decision) error { return s.Settle(t.Context(), d, "tokens", 0) }},
		"reset":      {tokens, func(s *service, _ ratelimit.Decision) error { return s.Reset(t.Context(), call) }},
		"release":    {slots, func(s *service, d ratelimit.Decision) error { return s.Release(t.Context(), d) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, opts := redistest.Start(t), ratelimit.Options{Timeout: patient}
			here, elsewhere := newInstance(t, server.Client(), opts, c.quota), newInstance(t, server.Client(), opts, c.quota)
			d, freed := elsewhere.allow(call), make(chan time.Time, 1)
			time.AfterFunc(50*time.Millisecond, func() {
				assert.NoError(t, c.free(elsewhere, d))
				freed <- time.Now()
			})
			_, err := here.Wait(endsAfter(t, patient), call)
			waited := time.Since(<-freed)
			t.Logf("woken after %v", waited.Round(time.Millisecond))
			require.NoError(t, err)
			assert.Less(t, waited, time.Second+slack)
		})
	}
}
