package api_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
)

func sharing(t *testing.T, s store.Store, instances int, log *logbook, list ...ratelimit.Quota) *ratelimit.Limiter {
	opts := metering
	opts.Instances, opts.Logger = instances, cmp.Or(log, new(logbook)).logger()
	return newLimiter(t, s, ratelimit.Policy{Default: list}, opts)
}

var kinds = map[string]ratelimit.Quota{"sliding": {Window: time.Hour}, "calendar": {Period: ratelimit.Monthly}}

func eachKind(t *testing.T, limit int64, test func(*testing.T, *remote, ratelimit.Quota)) {
	for name, q := range kinds {
		q.Limit, q.Meter = limit, "tokens"
		t.Run(name, func(t *testing.T) { onRemote(t, func(t *testing.T, s *remote) { test(t, s, q) }) })
	}
}

func TestAFleetSharesWhatWasLeft(t *testing.T) {
	eachKind(t, 100, func(t *testing.T, s *remote, q ratelimit.Quota) {
		var fleet []*ratelimit.Limiter
		for range 4 {
			fleet = append(fleet, sharing(t, s, 4, nil, q))
		}
		flood := func(n int) int {
			return testkit.Passing(1, n, func(i int) bool { return allow(t, fleet[i%4], ann).Allowed })
		}
		flood(40)
		s.link.Store(linkRefused)
		assert.Equal(t, 16+16+16+15, flood(400), "they last saw 37, 38, 39 and 40")
		refusal := allow(t, fleet[0], ann)
		assert.True(t, refusal.Degraded && refusal.Binding.Limit == 100 && refusal.Binding.Remaining == 0)

		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"": 103}, used(t, fleet[0], ann))
		assert.Zero(t, flood(40))
	})
}

func TestAFlappingStoreGivesNoSecondAllowance(t *testing.T) {
	for _, link := range []int32{linkRefused, linkHung, linkLosesAll} {
		for _, pause := range []time.Duration{0, 210 * time.Millisecond, time.Minute} {
			eachKind(t, 10, func(t *testing.T, s *remote, q ratelimit.Quota) {
				l, total := sharing(t, s, 0, nil, q), 0
				for round := range 13 {
					s.link.Store(link * int32(round%2))
					time.Sleep(pause)
					total += admitted(t, l, ann, 1+round%3)
				}
				assert.Equal(t, 10, total, "link %d, pause %v", link, pause)
				time.Sleep(30 * time.Second) // until no charge is in progress
				assert.Greater(t, allow(t, l, ann).RetryAfter, 30*time.Minute)
				if link == linkRefused {
					assert.Equal(t, map[string]int64{"": 10}, used(t, l, ann))
				}

				require.NoError(t, sharing(t, s, 0, nil, q).Reset(t.Context(), ann))
				time.Sleep(time.Second)
				assert.Equal(t, 10, admitted(t, l, ann, 11), "after a reset elsewhere")
			})
		}
	}
}

func TestLocalCountsOutliveALargeOutage(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, per(1, time.Hour))
		s.link.Store(linkRefused)
		for i := range 12_000 {
			allow(t, l, ratelimit.Call{User: fmt.Sprint(i)})
		}
		assert.Equal(t, 1, admitted(t, l, ann, 2))
		s.link.Store(linkUp)
		time.Sleep(time.Minute)
		assert.Equal(t, map[string]int64{"": 1}, used(t, l, ann))
		s.link.Store(linkRefused)
		assert.Zero(t, admitted(t, l, ann, 2))
	})
}

func TestAShareHasRoomForOneRequestThatFits(t *testing.T) {
	eachKind(t, 100, func(t *testing.T, s *remote, q ratelimit.Quota) {
		l := sharing(t, s, 10, nil, q)
		allow(t, l, spending(20))
		s.link.Store(linkRefused)
		assert.Zero(t, admitted(t, l, spending(81), 1))
		assert.Equal(t, 1, admitted(t, l, spending(80), 2))
	})
}

func TestRetryAfterIsTrueDuringAnOutage(t *testing.T) {
	for instances := 1; instances <= 3; instances++ {
		onRemote(t, func(t *testing.T, s *remote) {
			l := sharing(t, s, instances, nil, per(4, time.Hour))
			for range 4 {
				allow(t, l, ann)
				time.Sleep(10 * time.Minute)
			}
			s.link.Store(linkRefused)
			assert.Equal(t, 20*time.Minute, allow(t, l, ann).RetryAfter, "when the oldest charge expires")
			for range 6 {
				d := allow(t, l, ann)
				for !d.Allowed && d.RetryAfter == 5*time.Second { // only the share is used up
					time.Sleep(d.RetryAfter)
					d = allow(t, l, ann)
				}
				if !d.Allowed {
					require.Positive(t, d.RetryAfter)
					time.Sleep(d.RetryAfter - time.Millisecond)
					require.False(t, allow(t, l, ann).Allowed)
					time.Sleep(time.Millisecond)
					require.True(t, allow(t, l, ann).Allowed)
				}
			}
		})
	}
}

func TestWriteBackIncludesCorrections(t *testing.T) {
	eachKind(t, 10_000, func(t *testing.T, s *remote, q ratelimit.Quota) {
		l, ctx := sharing(t, s, 0, nil, q), t.Context()
		stored := allow(t, l, spending(1000))
		s.link.Store(linkRefused)
		var local []ratelimit.Decision
		for range 5 {
			local = append(local, allow(t, l, spending(100)))
		}
		require.ErrorIs(t, l.Settle(ctx, stored, "tokens", 1), ratelimit.ErrUnavailable)
		require.NoError(t, errors.Join(l.Refund(ctx, local[0]), l.Settle(ctx, local[1], "tokens", 20), l.Settle(ctx, local[2], "tokens", 4000)))
		assert.EqualValues(t, 4221, allow(t, l, spending(0)).Binding.Used)
		time.Sleep(10 * time.Minute)
		s.link.Store(linkUp)
		time.Sleep(time.Second)
		other := sharing(t, s, 0, nil, q)
		assert.Equal(t, map[string]int64{"": 4221}, used(t, other, ann))

		require.NoError(t, l.Settle(ctx, stored, "tokens", 1))
		require.NoError(t, l.Refund(ctx, local[2]))
		require.NoError(t, l.Settle(ctx, local[3], "tokens", 50))
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"": 171}, used(t, other, ann), "corrections after the write-back")
		allow(t, l, spending(1))
		s.link.Store(linkRefused)
		assert.EqualValues(t, 172, allow(t, l, spending(0)).Binding.Used, "later usage replaces the local charges")
	})
}

func TestAChargeThatIsWrittenBackKeepsItsTime(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		list := quotas{{Limit: 9, Window: 30 * time.Minute, Name: "sliding"}, {Limit: 9, Period: ratelimit.Daily, Name: "daily"}}
		l := sharing(t, s, 0, nil, list...)
		time.Sleep(23*time.Hour + 30*time.Minute)
		s.link.Store(linkRefused)
		for range 3 { // at 23:30, 23:50 and 0:10
			allow(t, l, ann)
			time.Sleep(20 * time.Minute)
		}
		s.link.Store(linkUp)
		time.Sleep(10*time.Minute - time.Millisecond)
		other := sharing(t, s, 0, nil, list...)
		assert.Equal(t, map[string]int64{"sliding": 1, "daily": 1}, used(t, other, ann))
		time.Sleep(2 * time.Millisecond)
		assert.Equal(t, map[string]int64{"daily": 1}, used(t, other, ann))
	})
}

func TestWhatMayHaveReachedTheStoreIsNotWrittenBack(t *testing.T) {
	eachKind(t, 100, func(t *testing.T, s *remote, q ratelimit.Quota) {
		l := sharing(t, s, 0, nil, q)
		s.link.Store(linkLosesAll)
		assert.Equal(t, 10, admitted(t, l, ann, 10))
		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"": 10}, used(t, l, ann))
	})
}

// losingWrites applies every Adjust and loses its reply.
type losingWrites struct{ *remote }

func (s losingWrites) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	_, err := s.remote.Adjust(ctx, changes)
	return nil, cmp.Or(err, io.EOF)
}

func TestAWriteBackWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	eachKind(t, 100, func(t *testing.T, s *remote, q ratelimit.Quota) {
		var log logbook
		l := sharing(t, losingWrites{s}, 0, &log, q)
		s.link.Store(linkRefused)
		admitted(t, l, ann, 7)
		s.link.Store(linkUp)
		time.Sleep(time.Minute)
		assert.Equal(t, map[string]int64{"": 7}, used(t, l, ann))
		assert.Contains(t, log.String(), "dropped=7")
	})
}

func TestALargeBacklogIsWrittenWhole(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		var log logbook
		l := sharing(t, s, 0, &log, ratelimit.Quota{Limit: 9, Period: ratelimit.Monthly})
		s.link.Store(linkRefused)
		for i := range 40_000 {
			allow(t, l, ratelimit.Call{User: fmt.Sprint(i)})
		}
		time.Sleep(time.Second)
		assert.Equal(t, ratelimit.Health{Degraded: true, Instances: 1, Unwritten: 40_000}, l.Health())
		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, allow(t, l, ratelimit.Call{User: "39999"}).Binding.Used, "a decision counts what is not written yet")
		time.Sleep(time.Minute)
		assert.Equal(t, ratelimit.Health{Instances: 1}, l.Health())
		assert.EqualValues(t, 40_000, s.adjusts.Load())
		assert.NotContains(t, log.String(), "dropped")
	})
}

func TestAResetDropsWhatWasNotWrittenBack(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, per(2, time.Hour))
		s.link.Store(linkRefused)
		admitted(t, l, ann, 2)
		synctest.Wait()
		s.link.Store(linkUp)
		require.NoError(t, l.Reset(t.Context(), ann))
		time.Sleep(time.Second)
		assert.Equal(t, 2, admitted(t, l, ann, 3))
	})
}

func TestSlotsAreSharedInAnOutage(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 2, nil, ratelimit.Quota{Limit: 6, InFlight: true})
		stored := []ratelimit.Decision{allow(t, l, ann), allow(t, l, ann)}
		s.link.Store(linkRefused)
		assert.Equal(t, 2, admitted(t, l, ann, 6))
		for _, d := range stored {
			require.ErrorIs(t, l.Release(t.Context(), d), ratelimit.ErrUnavailable)
		}
		assert.Equal(t, 1, admitted(t, l, ann, 6))
		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.Equal(t, 3, admitted(t, l, ann, 6), "the local slots are still held")
	})
}

func TestASettlementWaitsForAsLongAsAnyQuotaCountsIt(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, ratelimit.Quota{Limit: 1000, Window: time.Second, Meter: "tokens", Name: "second"},
			ratelimit.Quota{Limit: 1000, Period: ratelimit.Monthly, Meter: "tokens", Name: "month"})
		d := allow(t, l, spending(1))
		s.link.Store(linkRefused)
		require.Error(t, l.Settle(t.Context(), d, "tokens", 900))
		time.Sleep(time.Minute)
		s.link.Store(linkUp)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 900, used(t, l, ann)["month"])
	})
}

func TestAdmissionsThatTimedOutCountBesideOnesThatExpire(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, per(1000, 10*time.Second))
		allow(t, l, ann)
		time.Sleep(9900 * time.Millisecond)
		total := admitted(t, l, ann, 500)
		s.link.Store(linkHung)
		total += testkit.Passing(400, 400, func(int) bool { return allow(t, l, ann).Allowed })
		s.link.Store(linkUp)
		time.Sleep(time.Second)
		assert.Equal(t, 1000, total+admitted(t, l, ann, 600))
	})
}

// stallingWrites lets the first few Adjusts time out without applying them.
type stallingWrites struct{ *remote }

func (s stallingWrites) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	if s.adjusts.Add(1) > 3 {
		return s.remote.Adjust(ctx, changes)
	}
	<-ctx.Done()
	return nil, fmt.Errorf("%w: %w", store.ErrNotApplied, ctx.Err())
}

func TestAWriteBackThatTimesOutGivesNoSecondAllowance(t *testing.T) {
	eachKind(t, 10, func(t *testing.T, s *remote, q ratelimit.Quota) {
		l := sharing(t, stallingWrites{s}, 0, nil, q, ratelimit.Quota{Limit: 12, Window: time.Minute, Ban: time.Hour, Name: "banning"})
		s.link.Store(linkRefused)
		assert.Equal(t, 7, admitted(t, l, ann, 7))
		s.link.Store(linkUp)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, 3, admitted(t, l, ann, 20))
		assert.EqualValues(t, 3, used(t, l, ann)["banning"], "a refusal charges no other quota")
	})
}

func TestRefundingAChargeThatHasExpiredFreesNothingInAnOutage(t *testing.T) {
	eachKind(t, 10, func(t *testing.T, s *remote, q ratelimit.Quota) {
		l := sharing(t, s, 0, nil, q)
		old := allow(t, l, spending(10))
		time.Sleep(31 * 24 * time.Hour)
		allow(t, l, spending(10))
		require.NoError(t, l.Refund(t.Context(), old))
		s.link.Store(linkRefused)
		assert.Zero(t, admitted(t, l, ann, 1))
	})
}
