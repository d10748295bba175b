package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// work runs a short job if it is admitted, and reports whether it was.
func (s *service) work(c ratelimit.Call, job func(context.Context)) bool {
	d := s.allow(c)
	if d.Allowed {
		assert.NoError(s.t, s.Run(s.t.Context(), d, func(ctx context.Context) error {
			job(ctx)
			return nil
		}))
	}
	return d.Allowed
}

func TestCallsThatMeetAFreezeLeaveNoSlotHeld(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		frozen time.Duration
		isNew  bool
	}{
		"a moment":          {frozen: 400 * time.Millisecond},
		"on a new instance": {frozen: 400 * time.Millisecond, isNew: true},
		"a long freeze":     {frozen: pastReadTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			if c.frozen > time.Second {
				needsLong(t)
			}
			t.Parallel()
			eachTopology(t, func(t *testing.T, connect connector, servers []*redistest.Server) {
				const users = 20
				slot := ratelimit.Quota{Limit: 1, InFlight: true}
				s := newInstance(t, connect(new(network)), ratelimit.Options{}, slot)
				serveAll := func() int {
					return together(users, func(i int) bool { return s.work(own(fmt.Sprint(i)), func(context.Context) {}) })
				}
				if !c.isNew {
					require.Equal(t, users, serveAll())
					s.awaitWritten()
				}

				time.AfterFunc(c.frozen, freeze(servers...))
				assert.Equal(t, users, serveAll())
				s.awaitWritten()
				auditor := newAuditor(t, connect(new(network)), slot)
				for i := range users {
					assert.Equal(t, []int64{0}, auditor.usage(own(fmt.Sprint(i))))
				}
				assert.Equal(t, users, serveAll())
			})
		})
	}
}

func TestEstimatesThatMeetAStallAreChargedAtTheirCost(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, connect connector, servers []*redistest.Server) {
		tokens := ratelimit.Quota{Limit: 20_000, Period: ratelimit.Monthly, Meter: "tokens"}
		s := onDefaults(t, connect(new(network)), tokens)
		for range 4 {
			time.AfterFunc(300*time.Millisecond, freeze(servers...))
			require.True(t, s.work(inOrg("ann", 4096), func(ctx context.Context) { ratelimit.SetCost(ctx, "tokens", 100) }))
			s.awaitWritten()
		}
		newAuditor(t, connect(new(network)), tokens).settlesAt(inOrg("ann", 0), 400)
		assert.Contains(t, s.logged(), "outage started")
		assert.NotContains(t, s.logged(), "dropped")
	})
}

func TestLateRepliesRefuseNobodyAndLeaveEveryCountTrue(t *testing.T) {
	t.Parallel()
	quotas := []ratelimit.Quota{{Limit: 3, InFlight: true}, ratelimit.Per(1e6, time.Hour), monthly(1e6)}
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s := onDefaults(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxy.Addr})), quotas...)

	var served [16]int64
	var users sync.WaitGroup
	var done atomic.Bool
	for i := range served {
		users.Go(func() {
			for !done.Load() {
				assert.True(t, s.work(own(fmt.Sprint(i)), func(context.Context) { served[i]++ }))
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	for _, ms := range []int{100, 300, 200, 270, 150, 300, 240, 260} {
		proxy.SetDelay(time.Duration(ms) * time.Millisecond)
		time.Sleep(400 * time.Millisecond)
	}
	proxy.SetDelay(0)
	done.Store(true)
	users.Wait()

	s.awaitWritten()
	auditor := newAuditor(t, server.Client(), quotas...)
	for i, n := range served {
		assert.Equal(t, []int64{0, n, n}, auditor.usage(own(fmt.Sprint(i))))
	}
	assert.Contains(t, s.logged(), "outage started")
	assert.NotContains(t, s.logged(), "dropped")
}

func TestABacklogDoesNotLengthenADecision(t *testing.T) {
	t.Parallel()
	tokens := ratelimit.Quota{Limit: 1000, Period: ratelimit.Monthly, Meter: "tokens"}
	// A busy machine can make any one decision slow, but none quick.
	quickest := patient
	for try := 0; try < 5 && quickest > timeout*5/4; try++ {
		server, path := redistest.Start(t), new(network)
		s := onDefaults(t, path.client(t, server.Addr), tokens)
		stored := s.allow(inOrg("ann", 10))
		server.Freeze()
		local := s.allow(inOrg("ann", 10))
		require.NoError(t, s.Settle(t.Context(), local, "tokens", 20))

		var correcting sync.WaitGroup
		correcting.Go(func() { assert.ErrorIs(t, s.Refund(t.Context(), stored), ratelimit.ErrUnavailable) })
		time.Sleep(timeout / 5)
		start := time.Now()
		assert.True(t, s.allow(inOrg("ann", 10)).Degraded)
		quickest = min(quickest, time.Since(start))
		correcting.Wait()
	}
	assert.LessOrEqual(t, quickest, timeout*5/4)
}
