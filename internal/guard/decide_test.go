package guard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

func TestThreeTimeoutsEndTheWaitingAndAProbeResumesIt(t *testing.T) {
	run(t, func(in instance) {
		in.servers.fail('a', frozen)
		var waits []time.Duration
		for range 5 {
			start := time.Now()
			in.admit(hourly('a', 9))
			waits = append(waits, time.Since(start))
		}
		assert.Equal(in, []time.Duration{timeout, timeout, timeout, 0, 0}, waits)

		in.recover('a')
		c := in.admit(hourly('a', 9))
		assert.Equal(in, guard.Stored, c.Source)
		assert.EqualValues(in, 6, c.Answer.Used)
	})
}

func TestOnlyTheFailedServersChargesFollowThePolicy(t *testing.T) {
	decide := func(in instance, outage policy.Outage) (a, b *guard.Charge, err error) {
		in.servers.fail('b', frozen)
		a, b = hourly('a', 9).charge(), hourly('b', 9).charge()
		a.Outage, b.Outage = outage, policy.OutageAllow
		_, err = in.Decide(in.Context(), guard.Look{}, []*guard.Charge{a, b})
		in.recover('b')
		return a, b, err
	}
	for outage, want := range map[policy.Outage]guard.Source{policy.OutageAllow: guard.Unchecked, policy.OutageLocal: guard.Local} {
		run(t, func(in instance) {
			a, b, err := decide(in, outage)
			require.NoError(in, err)
			assert.Equal(in, []guard.Source{guard.Stored, want}, []guard.Source{a.Source, b.Source})
			assert.EqualValues(in, 1, in.stored(hourly('b', 9)).Used, "it is written back")
		})
	}
	run(t, func(in instance) {
		_, _, err := decide(in, policy.OutageDeny)
		require.EqualError(in, err, "no answer within 100ms")
		assert.Zero(in, in.stored(hourly('a', 9)).Used)
	})
}

func TestAFloodAsksOnceASecond(t *testing.T) {
	run(t, func(in instance) {
		for i := range 300 {
			assert.Equal(in, i == 0, in.decide(hourly('a', 1).charge()))
			time.Sleep(10 * time.Millisecond)
		}
		assert.EqualValues(in, 4, in.servers.takes.Load())
	})
}

func TestARefusalIsNotRepeatedAfterARefundOrForChargesInProgress(t *testing.T) {
	run(t, func(in instance) {
		first := in.admit(hourly('a', 1))
		in.refusal(hourly('a', 1))
		first.Refund()
		require.NoError(in, in.correct(first))
		in.admit(hourly('a', 1))

		tokens, other := monthly('a', 10).metered(6), in.another(0)
		open := other.admit(tokens)
		assert.True(in, in.refusal(tokens).Brief)
		open.Settle(1)
		require.NoError(in, other.correct(open))
		in.admit(tokens)
	})
}

func TestABucketsRefusalIsNotRepeatedUnderAnotherRate(t *testing.T) {
	run(t, func(in instance) {
		q := bucket('b', 1, 1)
		q.Key.Window = time.Hour
		in.admit(q)
		assert.Equal(in, time.Hour, in.refusal(q).Answer.Wait)
		q.Limit = 3600
		assert.Equal(in, time.Second, in.refusal(q).Answer.Wait)
	})
}

func TestTheOutageOfAServerThatReturnsUnderAnotherNameEnds(t *testing.T) {
	run(t, func(in instance) {
		in.servers.fail('a', frozen)
		in.refusal(hourly('a', 0))
		time.Sleep(time.Minute)
		in.admit(hourly('b', 9))
		assert.NotContains(in, in.log.String(), "outage ended", "another server's write says nothing of it")

		in.servers.fail('a', well)
		in.servers.suffix.Store(" again")
		in.admit(hourly('a', 9))
		assert.False(in, in.degraded())
		assert.Regexp(in, "(?s)outage started.*outage ended", in.log.String())
	})
}

func TestARefusalInAnyStepChargesNone(t *testing.T) {
	for _, owners := range []string{"abc", "aaa"} {
		for full := range 3 {
			run(t, func(in instance) {
				in.servers.splitting.Store(true)
				var quotas []quota
				for i := range 3 {
					quotas = append(quotas, hourly(owners[i], 9))
					quotas[i].Key.Name = string(rune('x' + i))
				}
				quotas[full].Limit = 1
				for _, want := range []bool{true, false} {
					charges := []*guard.Charge{quotas[0].charge(), quotas[1].charge(), quotas[2].charge()}
					assert.Equal(in, want, in.another(0).decide(charges[0], charges[1], charges[2]))
					for i, c := range charges {
						assert.Equal(in, []int64{1, 1}, []int64{c.Answer.Used, in.stored(quotas[i]).Used})
						assert.Equal(in, !want && i == full, c.Answer.Exceeded)
					}
				}
			})
		}
	}
}

func TestARefusedAttemptCountsOnceWhereRefusalsCount(t *testing.T) {
	run(t, func(in instance) {
		before, after := hourly('a', 9), hourly('c', 9)
		before.CountDenied, after.CountDenied = true, true
		assert.False(in, in.decide(before.charge(), hourly('b', 0).charge(), after.charge()))
		assert.Equal(in, []int64{1, 1}, []int64{in.stored(before).Used, in.stored(after).Used})
	})
}

func TestAChargeThatIsTakenBackFiresNoAlert(t *testing.T) {
	run(t, func(in instance) {
		var fired []byte
		decide := func(limit int64) bool {
			charges := []*guard.Charge{monthly('a', 1).charge(), monthly('b', limit).charge()}
			for _, c := range charges {
				c.Alerts = []int{100}
				c.Alert = func(int, store.Answer) { fired = append(fired, c.Key.Owner[0]) }
			}
			return in.another(0).decide(charges...)
		}
		in.admit(monthly('b', 2))
		assert.False(in, decide(1))
		assert.NotContains(in, fired, byte('a'))
		fired = nil
		assert.True(in, decide(2))
		assert.Equal(in, "ba", string(fired))
	})
}

func TestStepsGoInTheOrderThatDisturbsFewest(t *testing.T) {
	run(t, func(in instance) {
		for range 4 {
			wide, narrow := hourly('w', 2).charge(), hourly('n', 99).charge()
			wide.Breadth, narrow.CountDenied = 1, true // which keeps refusals from being repeated
			in.decide(wide, narrow)
		}
		assert.Equal(in, "nw"+"nw"+"w"+"w", string(in.servers.charged), "the narrowest leads, unless another is full")
	})
	run(t, func(in instance) {
		plain := hourly('u', 99).charge()
		banning := hourly('u', 5).charge()
		wide := slots('o', 1).charge()
		banning.Key.Name, banning.Ban = "banning", &store.Ban{Steps: []time.Duration{time.Hour}}
		wide.Breadth = 3
		assert.True(in, in.decide(plain, banning, wide))
		assert.Equal(in, "ou", string(in.servers.charged), "an identity that can be banned is last")
	})
}

func TestAStaleCopyOfTheOverridesStartsNoBan(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 1)
		q.Ban = &store.Ban{Steps: []time.Duration{time.Minute}}
		in.admit(q)
		_, err := in.Decide(in.Context(), guard.Look{Stale: true}, []*guard.Charge{q.charge()})
		require.NoError(in, err)
		assert.Zero(in, in.stored(q).Ban)
		assert.Equal(in, time.Minute, in.refusal(q).Answer.Ban)
	})
}

func TestABacklogAndItsDecisionShareOneTimeout(t *testing.T) {
	run(t, func(in instance) {
		in.servers.fail('a', refusing)
		in.admit(hourly('a', 9))
		in.servers.fail('a', frozen)
		start := time.Now()
		assert.EqualValues(in, 2, in.admit(hourly('a', 9)).Answer.Used)
		assert.Equal(in, timeout, time.Since(start))
	})
}
