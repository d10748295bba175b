package api_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
)

func TestABanStartsWithARefusal(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 100, Window: time.Minute, Meter: "tokens", Ban: time.Hour}}}, metering)
		assert.False(t, allow(t, l, spending(101)).Binding.Banned, "an empty count would not admit it either")
		spend(t, l, 100)
		peeked, err := l.Peek(t.Context(), spending(1))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		waited, _ := l.Wait(ctx, spending(1))
		assert.Equal(t, []time.Duration{time.Minute, time.Minute}, []time.Duration{peeked.RetryAfter, waited.RetryAfter})

		for end := time.Now().Add(time.Hour); time.Now().Before(end); time.Sleep(10 * time.Minute) {
			for range 2 { // the second time without the store
				d := allow(t, l, spending(1))
				assert.Equal(t, []time.Duration{time.Until(end), time.Until(end)}, []time.Duration{d.RetryAfter, d.Binding.ResetAfter})
				assert.True(t, d.Binding.Banned && d.Binding.Remaining == 0)
			}
			assert.Len(t, used(t, l, ann), 1, "PeekAll lists a ban on an empty count")
		}
		assert.True(t, allow(t, l, spending(1)).Allowed)
	})
}

func TestNoNewBanStartsUntilTheCountHasAdmittedAgain(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Period: ratelimit.Daily, Ban: 10 * time.Hour}}})
		admitted(t, l, ann, 1)
		assert.Equal(t, 24*time.Hour, allow(t, l, ann).RetryAfter, "the count's own wait is the later")
		time.Sleep(23 * time.Hour)
		assert.Equal(t, time.Hour, allow(t, l, ann).RetryAfter)
		time.Sleep(time.Hour)
		assert.Equal(t, 1, admitted(t, l, ann, 1))
		assert.True(t, allow(t, l, ann).Binding.Banned)
		require.NoError(t, l.Reset(t.Context(), ann))
		assert.True(t, allow(t, l, ann).Allowed)
	})
}

var failedLogins = ratelimit.Policy{Default: quotas{{Limit: 3, Window: time.Minute, Statuses: []string{"401"}, Ban: time.Hour}}}

func TestABanAfterCountedFailures(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, failedLogins)
		wrong, right := l.Handler(answering(401)), l.Handler(answering(200))
		slow := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(3 * time.Second)
			w.WriteHeader(http.StatusOK)
		}))
		go send(slow, "GET /")
		synctest.Wait()
		assert.Equal(t, []int{401, 401, 429}, codes(wrong, "GET /", "GET /", "GET /"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{200}, codes(right, "GET /"), "a request in progress started the ban")

		assert.Equal(t, []int{401}, codes(wrong, "GET /"))
		time.Sleep(10 * time.Minute)
		assert.Equal(t, "3000", send(right, "GET /").Header().Get("Retry-After"))
		time.Sleep(50 * time.Minute)
		assert.Equal(t, []int{200}, codes(right, "GET /"))
	})
}

func TestDryRunsStartNoBan(t *testing.T) {
	for _, p := range []ratelimit.Policy{failedLogins, {Default: quotas{{Limit: 3, Window: time.Minute, Ban: time.Hour}}}} {
		eachStore(t, func(t *testing.T, s store.Store) {
			dry := p
			dry.DryRun = true
			l := newLimiter(t, s, dry)
			assert.Equal(t, 5, testkit.Passing(1, 5, func(int) bool { return send(l.Handler(answering(401)), "GET /").Code == 401 }))
			time.Sleep(time.Minute)
			require.NoError(t, l.SetPolicy(p))
			assert.Equal(t, []int{200}, codes(l.Handler(answering(200)), "GET /"))
		})
	}
}

func TestABanThatWasSeenHoldsThroughAnOutage(t *testing.T) {
	for _, outage := range []ratelimit.Outage{ratelimit.OutageLocal, ratelimit.OutageAllow} {
		for instances := range 3 {
			onRemote(t, func(t *testing.T, s *remote) {
				p, opts := failedLogins, ratelimit.Options{Instances: instances, Logger: new(logbook).logger()}
				p.Outage = outage
				starter, witness := newLimiter(t, s, p, opts), newLimiter(t, s, p, opts)
				codes(starter.Handler(answering(401)), "GET /", "GET /", "GET /")
				codes(witness.Handler(ok), "GET /")
				s.link.Store(linkRefused)
				time.Sleep(30 * time.Minute)
				for _, l := range []*ratelimit.Limiter{starter, witness} {
					assert.Equal(t, "1800", send(l.Handler(ok), "GET /").Header().Get("Retry-After"))
				}
				time.Sleep(30 * time.Minute)
				assert.Equal(t, []int{200}, codes(starter.Handler(answering(200)), "GET /"))
			})
		}
	}
}

func TestFailuresDuringAnOutageBanThereAndAfterIt(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := newLimiter(t, s, failedLogins, ratelimit.Options{Instances: 1, Logger: new(logbook).logger()})
		codes(l.Handler(answering(401)), "GET /")
		s.link.Store(linkRefused)
		assert.Equal(t, []int{401, 401}, codes(l.Handler(answering(401)), "GET /", "GET /"))
		assert.Equal(t, "3600", send(l.Handler(ok), "GET /").Header().Get("Retry-After"))
		s.link.Store(linkUp)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, []int{429}, codes(newLimiter(t, s, failedLogins).Handler(ok), "GET /"))
	})
}
