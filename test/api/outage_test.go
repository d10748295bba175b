package api_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
)

// inOutage runs a test on a fake clock, on a store that the test can hang.
func inOutage(t *testing.T, p ratelimit.Policy, test func(*testing.T, *ratelimit.Limiter, *remote, *logbook)) {
	synctest.Test(t, func(t *testing.T) {
		s := newRemote()
		log := new(logbook)
		opts := metering
		opts.Logger = log.logger()
		s.sharded = len(p.AllRoutes) > 0
		test(t, newLimiter(t, s, p, opts), s, log)
		s.link.Store(linkUp)
		time.Sleep(time.Minute) // lets the probes end
	})
}

func TestOutageLocal(t *testing.T) {
	inOutage(t, ratelimit.Policy{Default: hourly(2)}, func(t *testing.T, l *ratelimit.Limiter, s *remote, log *logbook) {
		bob, free := ratelimit.Call{User: "bob"}, time.Now().Add(time.Hour)
		assert.Equal(t, 2, testkit.Passing(1, 3, func(int) bool { return allow(t, l, bob).Allowed }))
		time.Sleep(time.Minute)

		s.link.Store(linkHung)
		var waits []time.Duration
		assert.Equal(t, 2, testkit.Passing(1, 6, func(int) bool {
			start := time.Now()
			d := allow(t, l, ann)
			waits = append(waits, time.Since(start))
			return assert.True(t, d.Degraded) && d.Allowed
		}))
		assert.Equal(t, 250*time.Millisecond, waits[0])
		assert.Equal(t, []time.Duration{0, 0, 0}, waits[3:])

		d := allow(t, l, bob)
		assert.False(t, d.Allowed)
		assert.Equal(t, time.Until(free), d.RetryAfter)
		assert.Contains(t, log.String(), "no answer within 250ms")

		s.link.Store(linkUp)
		time.Sleep(500 * time.Millisecond)
		assert.False(t, allow(t, l, ann).Degraded)
		assert.Contains(t, log.String(), "outage ended")
		assert.Equal(t, 2, log.lines())
	})
}

func TestTheStrictestOutagePolicyApplies(t *testing.T) {
	quota := func(o ratelimit.Outage, dryRun bool) ratelimit.Quota {
		return ratelimit.Quota{Limit: 1, Window: time.Hour + time.Duration(o)*time.Hour, Outage: o, DryRun: dryRun}
	}
	inherit := quota(0, false)
	local := quota(ratelimit.OutageLocal, false)
	deny := quota(ratelimit.OutageDeny, false)
	p := ratelimit.Policy{Outage: ratelimit.OutageAllow, Routes: routes{
		"/allow": {inherit, quota(ratelimit.OutageDeny, true)}, "/local": {inherit, local}, "/deny": {local, deny},
		"/shut": {{Limit: 1, Window: time.Hour, Plans: map[string]int64{"anonymous": 0}}},
	}}
	inOutage(t, p, func(t *testing.T, l *ratelimit.Limiter, s *remote, _ *logbook) {
		s.link.Store(linkHung)
		h := l.Handler(ok)
		assert.Equal(t, []int{200, 200, 200, 429, 503, 429}, codes(h, "GET /allow", "GET /allow", "GET /local", "GET /local", "GET /deny", "GET /shut"))
		assert.Empty(t, send(h, "GET /allow").Header(), "there is no count to describe")
		denied := send(h, "GET /deny")
		assert.Equal(t, "1", denied.Header().Get("Retry-After"))
		assert.Equal(t, "Service Unavailable\n", denied.Body.String())
	})
}

func TestCorrectionsDuringAnOutage(t *testing.T) {
	inOutage(t, ratelimit.Policy{Default: quotas{tokens}}, func(t *testing.T, l *ratelimit.Limiter, s *remote, _ *logbook) {
		stored := allow(t, l, spending(500))
		s.link.Store(linkHung)
		local := allow(t, l, spending(500))
		time.Sleep(2 * time.Second)

		require.NoError(t, l.Settle(t.Context(), local, "tokens", 1))
		assert.True(t, allow(t, l, spending(499)).Allowed)
		_, peekErr := l.Peek(t.Context(), ann)
		_, peekAllErr := l.PeekAll(t.Context(), ann)
		for _, err := range []error{peekErr, peekAllErr, l.Reset(t.Context(), ann), l.ResetAll(t.Context(), ann), l.Refund(t.Context(), stored)} {
			require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		}

		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"tokens": 500}, used(t, l, ann))
		require.NoError(t, l.Refund(t.Context(), stored), "the refund has been made meanwhile")
		assert.Equal(t, map[string]int64{"tokens": 500}, used(t, l, ann))
	})
}

func TestIdleLimiterStopsProbingAndStillRecovers(t *testing.T) {
	inOutage(t, ratelimit.Policy{Default: hourly(9), Outage: ratelimit.OutageDeny}, func(t *testing.T, l *ratelimit.Limiter, s *remote, log *logbook) {
		s.link.Store(linkHung)
		_, err := l.Allow(t.Context(), ann)
		require.ErrorIs(t, err, ratelimit.ErrUnavailable)
		time.Sleep(time.Minute)
		takes := s.takes.Load()
		s.link.Store(linkUp)
		time.Sleep(time.Hour)
		assert.Equal(t, takes, s.takes.Load())
		assert.False(t, allow(t, l, ann).Degraded)
		assert.Equal(t, 2, log.lines())
	})
}

func TestFlakyLinkGivesFewLogLinesAndNoFreshQuota(t *testing.T) {
	inOutage(t, ratelimit.Policy{Default: hourly(3)}, func(t *testing.T, l *ratelimit.Limiter, s *remote, log *logbook) {
		assert.Equal(t, 3, testkit.Passing(1, 20, func(i int) bool {
			s.link.Store(linkHung)
			d := allow(t, l, ann)
			s.link.Store(linkUp)
			allow(t, l, ratelimit.Call{User: string(rune('a' + i))})
			return d.Allowed
		}))
		time.Sleep(2 * time.Second)
		assert.Equal(t, 4, log.lines())
	})
}

func TestDeadShardLeavesTheOtherCountsExact(t *testing.T) {
	p := ratelimit.Policy{Default: hourly(2), AllRoutes: quotas{{Limit: 4, Window: time.Hour, By: "all"}}}
	inOutage(t, p, func(t *testing.T, l *ratelimit.Limiter, s *remote, _ *logbook) {
		status := func(user string) int { return send(l.Handler(ok), "GET /", "User", user).Code }
		status("ann")
		s.only.Store(s.last.Load()) // the server of the count by all
		s.link.Store(linkHung)

		assert.Equal(t, []int{200, 429}, []int{status("ann"), status("ann")})
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{200, 200, 429}, []int{status("bob"), status("cy"), status("dee")})
		assert.Empty(t, used(t, l, ratelimit.Call{User: "dee"}), "a refusal left a charge")
		assert.False(t, allow(t, l, ratelimit.Call{User: "bob"}).Degraded)
	})
}

func TestHungShardLeavesTimeForTheOthers(t *testing.T) {
	own, shared := per(2, time.Hour), ratelimit.Quota{Limit: 1, Window: time.Hour, By: "all"}
	p := ratelimit.Policy{Routes: routes{"own": {own}, "both": {own, shared}}, AllRoutes: hourly(1)}
	both := func(user string) ratelimit.Call { return ratelimit.Call{Route: "both", User: user} }

	t.Run("to refuse", func(t *testing.T) {
		inOutage(t, p, func(t *testing.T, l *ratelimit.Limiter, s *remote, _ *logbook) {
			allow(t, l, both("bob"))
			allow(t, l, ratelimit.Call{Route: "own", User: "ann"})
			s.only.Store(s.last.Load())
			s.link.Store(linkHung)
			assert.False(t, allow(t, l, both("ann")).Allowed)
		})
	})
	t.Run("to roll back", func(t *testing.T) {
		inOutage(t, p, func(t *testing.T, l *ratelimit.Limiter, s *remote, _ *logbook) {
			allow(t, l, both("bob"))
			s.only.Store(s.last.Load())
			allow(t, l, both("bob"))
			s.link.Store(linkHung)
			start := time.Now()
			assert.False(t, allow(t, l, both("ann")).Allowed)
			assert.LessOrEqual(t, time.Since(start), 250*time.Millisecond)
			assert.Empty(t, used(t, l, ann))
		})
	})
}
