package e2e

import (
	"context"
	"fmt"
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
				Timeout: patient,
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
	hasNoOutage(t, func() string {
		s := newInstance(t, redistest.Start(t).Client(), ratelimit.Options{Timeout: loadTimeout}, ratelimit.Per(1, time.Second))
		ctx := endsAfter(t, 30*time.Second)
		require.Equal(t, 10_000, together(10_000, func(i int) bool {
			_, err := s.Wait(ctx, own(fmt.Sprint(i/2)))
			return err == nil
		}))
		return s.logged()
	})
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
