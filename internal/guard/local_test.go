package guard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/store"
)

// fleet returns instances that have counted each other.
func (in instance) fleet(size int) (fleet []instance) {
	for range size {
		member := in.another(0)
		member.JoinFleet("fleet")
		fleet = append(fleet, member)
	}
	for range 2 {
		for _, member := range fleet {
			member.Look(in.Context())
		}
		time.Sleep(2 * time.Second)
	}
	return fleet
}

func spread(fleet []instance, q quota, n int) (passed int) {
	for i := range n {
		passed += fleet[i%len(fleet)].admitted(q, 1)
	}
	return passed
}

func TestAFleetSharesWhatWasLeft(t *testing.T) {
	for _, q := range []quota{hourly('a', 100), monthly('a', 100)} {
		run(t, func(in instance) {
			fleet := in.fleet(4)
			spread(fleet, q, 40)
			in.servers.fail('a', frozen)
			assert.Equal(in, 16+16+16+15, spread(fleet, q, 400), "they last saw 37, 38, 39 and 40")
			share := fleet[0].refusal(q)
			assert.True(in, share.Brief)
			assert.Equal(in, 5*time.Second, share.Answer.Wait)
			assert.EqualValues(in, 100, share.Answer.Used)

			in.recover('a')
			assert.EqualValues(in, 103, in.stored(q).Used)
			assert.False(in, fleet[0].refusal(q).Brief)
		})
	}
}

func TestLostRepliesUseUpAShareToo(t *testing.T) {
	run(t, func(in instance) {
		in = in.another(4)
		in.servers.fail('a', swallowing)
		assert.Equal(in, 2, in.admitted(monthly('a', 8), 8))
	})
}

func TestACallerWhoReachesOneInstanceGetsAllThatIsLeft(t *testing.T) {
	cases := []struct {
		name               string
		elsewhere, between int // charges on another instance, before this one's and after its first
		own, want          int
	}{
		{"alone", 0, 0, 40, 60},
		{"too few to tell", 0, 0, 7, 24},
		{"after another", 1, 0, 39, 15},
		{"with another between", 0, 1, 39, 15},
	}
	for _, c := range cases {
		for _, q := range []quota{hourly('a', 100), monthly('a', 100)} {
			run(t, func(in instance) {
				fleet := in.fleet(4)
				fleet[1].admitted(q, c.elsewhere)
				fleet[0].admit(q)
				fleet[1].admitted(q, c.between)
				fleet[0].admitted(q, c.own-1)
				in.servers.fail('a', refusing)
				assert.Equal(in, c.want, fleet[0].admitted(q, 200), c.name)
			})
		}
	}
}

func TestChargesThatWereGivenBackDoNotMakeACallerStick(t *testing.T) {
	for _, q := range []quota{slots('a', 20), hourly('a', 20).metered(1), monthly('a', 20).metered(1)} {
		run(t, func(in instance) {
			fleet := in.fleet(4)
			for i := range 40 {
				member := fleet[i%len(fleet)]
				c := member.admit(q)
				c.Refund()
				require.NoError(in, member.correct(c))
			}
			in.servers.fail('a', refusing)
			assert.Equal(in, 20, spread(fleet, q, 100))
		})
	}
}

func TestOneRefundDoesNotEndAStreak(t *testing.T) {
	run(t, func(in instance) {
		in, q := in.fleet(4)[0], monthly('a', 100)
		in.admitted(q, 40)
		c := in.admit(q)
		c.Refund()
		require.NoError(in, in.correct(c))
		in.servers.fail('a', refusing)
		assert.Equal(in, 60, in.admitted(q, 100))
	})
}

func TestOwnChargesThatHaveExpiredDoNotHideThoseOfOthers(t *testing.T) {
	run(t, func(in instance) {
		fleet, q := in.fleet(2), hourly('a', 100)
		fleet[0].admitted(q, 20)
		time.Sleep(40 * time.Minute)
		fleet[0].admit(q)
		time.Sleep(30 * time.Minute)
		fleet[1].admitted(q, 8)
		fleet[0].admit(q)
		in.servers.fail('a', refusing)
		assert.Equal(in, 45, fleet[0].admitted(q, 100))
	})
}

func TestAShareHasRoomForOneRequestThatFits(t *testing.T) {
	run(t, func(in instance) {
		in, q := in.another(10), monthly('a', 100)
		q.Cost = 20
		in.admit(q)
		in.servers.fail('a', refusing)
		q.Cost = 81
		assert.False(in, in.refusal(q).Brief)
		q.Cost = 80
		assert.Equal(in, 1, in.admitted(q, 2))
	})
}

func bucket(server byte, burst, perSecond int64) quota {
	q := hourly(server, perSecond)
	q.Key.Kind, q.Key.Window = store.Bucket, time.Second
	q.Burst = burst
	return q
}

func TestALocalWaitIsTrue(t *testing.T) {
	for _, q := range []quota{hourly('a', 4), monthly('a', 4), bucket('a', 4, 3)} {
		run(t, func(in instance) {
			in.admitted(q, 2)
			time.Sleep(time.Millisecond)
			in.admitted(q, 2)
			in.servers.fail('a', refusing)
			for range 3 {
				in.admitted(q, 4)
				wait := in.refusal(q).Answer.Wait
				in.servers.fail('a', well) // so that the probes of a long wait end
				time.Sleep(max(0, wait-2*time.Millisecond-100*time.Millisecond))
				in.servers.fail('a', refusing)
				in.refusal(q)
				time.Sleep(102 * time.Millisecond)
				in.admit(q)
			}
		})
	}
}

func TestABucketRefillsAtItsShareAndIsWrittenBack(t *testing.T) {
	run(t, func(in instance) {
		in, q := in.another(2), bucket('a', 20, 10)
		in.servers.fail('a', refusing)
		passed := 0
		for range 1000 {
			passed += in.admitted(q, 20)
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(in, 10+49, passed)
		in.servers.fail('a', well)
		require.NoError(in, in.Shutdown(in.Context()))
		assert.InDelta(in, 9, in.stored(q).Used, 1)
	})
}

func TestChargesInProgressOnlyCrowdALocalCount(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 10).metered(4)
		q.Ban = &store.Ban{Steps: []time.Duration{time.Hour}}
		stored := in.admit(q)
		in.servers.fail('a', refusing)
		in.admit(q)
		crowded := in.refusal(q).Answer
		assert.Equal(in, []time.Duration{time.Second, 0}, []time.Duration{crowded.Wait, crowded.Ban})
		assert.True(in, crowded.Crowded)

		stored.Settle(1)
		require.Error(in, in.correct(stored))
		assert.EqualValues(in, 5, stored.Answer.Used)
		in.admit(q)
	})
}

func logins(steps ...time.Duration) quota {
	q := hourly('a', 3).metered(1)
	q.Ban, q.StartsNoBan = &store.Ban{Steps: steps, Lockout: len(steps) > 1}, true
	return q
}

func (in instance) guess(q quota, n int) {
	for range n {
		c := in.admit(q)
		c.Confirm()
		_ = in.correct(c) // an outage is no concern here
	}
}

func TestAnEstimateSeenLongAgoRefusesOnlyBrieflyAndBansNobody(t *testing.T) {
	for _, q := range []quota{hourly('a', 100), monthly('a', 100)} {
		run(t, func(in instance) {
			q.Ban = &store.Ban{Steps: []time.Duration{time.Hour}}
			other := in.another(0)
			elsewhere := other.admit(q.metered(90))
			in.admit(q.metered(5))
			elsewhere.Settle(1)
			require.NoError(in, other.correct(elsewhere))
			time.Sleep(time.Minute)

			in.servers.fail('a', refusing)
			assert.Equal(in, 5*time.Second, in.refusal(q.metered(10)).Answer.Wait)
			in.recover('a')
			assert.Zero(in, in.stored(q).Ban)
		})
	}
}

func TestADryRunCountsAllThatIsServedInAnOutage(t *testing.T) {
	run(t, func(in instance) {
		in = in.another(4)
		q := monthly('a', 100)
		q.DryRun = true
		in.servers.fail('a', refusing)
		in.admitted(q, 59)
		last := in.admit(q).Answer
		assert.False(in, last.Exceeded)
		assert.EqualValues(in, 60, last.Used)
		in.recover('a')
		assert.EqualValues(in, 60, in.stored(q).Used)
	})
}

func TestANewAnchorInAnOutageIsNotToldToWaitOutTheOldCycle(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 3)
		q.Anchor = time.Now().Add(-time.Hour)
		q.Anchored = true
		in.admitted(q, 3)
		time.Sleep(time.Minute)

		in.servers.fail('a', refusing)
		assert.Greater(in, in.refusal(q).Answer.Wait, 24*time.Hour)
		q.Anchor = time.Now()
		assert.Equal(in, 5*time.Second, in.refusal(q).Answer.Wait)
		in.recover('a')
		assert.Equal(in, 3, in.admitted(q, 5))
	})
}

func TestACycleThatStartsInAnOutageHasNothingOfTheLast(t *testing.T) {
	for _, before := range []int{6, 10} {
		run(t, func(in instance) {
			q := monthly('a', 10)
			q.Anchor = time.Now().Add(-time.Hour)
			q.Anchored = true
			in.servers.fail('a', refusing)
			in.admitted(q, before)
			time.Sleep(time.Minute)

			q.Anchor = time.Now()
			assert.Equal(in, 2, in.admitted(q, 2))
			in.recover('a')
			assert.EqualValues(in, 2, in.stored(q).Used)
		})
	}
}

func TestHealthCountsEveryChargeOfABusyCount(t *testing.T) {
	run(t, func(in instance) {
		in.servers.fail('a', refusing)
		in.admitted(monthly('a', 1e6), 70_000)
		assert.Equal(in, 70_000, in.unwritten())
	})
}

func TestLockOutsGrowThroughAnOutageAndReachTheStore(t *testing.T) {
	run(t, func(in instance) {
		q := logins(time.Minute, 2*time.Minute, 5*time.Minute, 9*time.Minute)
		in.guess(q, 3)
		in.servers.fail('a', refusing)
		for _, length := range []time.Duration{time.Minute, 2 * time.Minute} {
			assert.Equal(in, length, in.refusal(q).Answer.Wait)
			time.Sleep(length)
			in.guess(q, 3)
		}
		in.recover('a')
		other := in.another(0)
		assert.Equal(in, 5*time.Minute-time.Second, other.refusal(q).Answer.Wait)
		time.Sleep(5 * time.Minute)
		other.guess(q, 3)
		assert.Equal(in, 9*time.Minute, in.stored(q).Ban)
	})
}

func TestABanThatStartsInAnOutageRunsOnAfterIt(t *testing.T) {
	run(t, func(in instance) {
		q := logins(2 * time.Hour)
		in.guess(q, 2)
		in.servers.fail('a', refusing)
		in.guess(q, 1)
		time.Sleep(time.Minute)
		assert.Equal(in, 119*time.Minute, in.refusal(q).Answer.Wait)
		in.recover('a')
		assert.Equal(in, 119*time.Minute-time.Second, in.stored(q).Ban)
	})
}

func TestARightPasswordClearsInAnOutageToo(t *testing.T) {
	run(t, func(in instance) {
		q := logins(time.Minute, time.Hour)
		in.guess(q, 1)
		in.servers.fail('a', refusing)
		in.guess(q, 1)
		right := in.admit(q)
		right.Refund()
		right.Clear()
		_ = in.correct(right)
		in.guess(q, 2)
		in.recover('a')
		after := in.stored(q)
		assert.Equal(in, store.Answer{Used: 2}, store.Answer{Used: after.Used, InProgress: after.InProgress, Ban: after.Ban})
	})
}

func TestAClearThatIsWrittenLateSparesTheFailuresSince(t *testing.T) {
	run(t, func(in instance) {
		q := logins(time.Minute, time.Hour)
		in.guess(q, 1)
		in.servers.fail('a', refusing)
		right := in.admit(q)
		right.Refund()
		right.Clear()
		_ = in.correct(right)
		time.Sleep(time.Minute)

		in.servers.fail('a', well)
		in.another(0).guess(q, 1)
		in.recover('a')
		assert.EqualValues(in, 1, in.stored(q).Used)
	})
}

func TestAClearThatIsWrittenLateLeavesNothingInProgress(t *testing.T) {
	run(t, func(in instance) {
		q := logins(time.Minute, time.Hour)
		first, second := in.admit(q), in.admit(q)
		in.servers.fail('a', refusing)
		for _, right := range []*guard.Charge{first, second} {
			right.Refund()
			right.Clear()
			_ = in.correct(right)
		}
		time.Sleep(time.Second)

		in.servers.fail('a', well)
		other := in.another(0)
		other.guess(q, 1)
		in.recover('a')
		assert.Zero(in, in.stored(q).InProgress)
		other.guess(q, 2)
		assert.Equal(in, time.Minute, in.stored(q).Ban)
	})
}

func TestRefusalsThatCountKeepACallerOutLocally(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 2)
		q.Key.Window, q.CountDenied = time.Minute, true
		in.servers.fail('a', refusing)
		passed := 0
		for range 20 {
			passed += in.admitted(q, 1)
			time.Sleep(20 * time.Second)
		}
		assert.Equal(in, 2, passed)
	})
}

func TestARefundThatALaterAnswerShowsIsNotTakenOffTwice(t *testing.T) {
	for _, f := range []fault{slow, losing} {
		run(t, func(in instance) {
			q := slots('a', 1)
			c := in.admit(q)
			in.servers.fail('a', f)
			c.Refund()
			require.Error(in, in.correct(c))
			in.servers.fail('a', well)
			in.another(0).admit(q)
			in.refusal(q)
			in.servers.fail('a', refusing)
			for range 4 {
				in.refusal(q)
				time.Sleep(timeout)
			}
		})
	}
}

func TestSlotsAreSharedInAnOutage(t *testing.T) {
	run(t, func(in instance) {
		in, q := in.another(2), slots('a', 6)
		stored := []*guard.Charge{in.admit(q), in.admit(q)}
		in.servers.fail('a', refusing)
		assert.Equal(in, 2, in.admitted(q, 6))
		for _, c := range stored {
			c.Refund()
			require.Error(in, in.correct(c))
		}
		assert.Equal(in, 1, in.admitted(q, 6))
		in.recover('a')
		assert.EqualValues(in, 3, in.stored(q).Used)
	})
}

func TestABoundOnALogsUseRefusesOnlyBrieflyAndBansNobody(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 100)
		q.Ban = &store.Ban{Steps: []time.Duration{time.Hour}}
		in.admitted(q, 99)
		time.Sleep(59 * time.Minute)
		in.admit(q)
		time.Sleep(2 * time.Minute)
		in.servers.fail('a', refusing)
		in.admit(q)
		assert.Equal(in, 5*time.Second, in.refusal(q).Answer.Wait)
		in.recover('a')
		assert.EqualValues(in, 3, in.admit(q).Answer.Used)
	})
}

func TestAMonthThatWaitsToBeRestoredGivesNoFreshAllowance(t *testing.T) {
	for turns := 10; turns < 12; turns++ { // the streak starts again on every second
		run(t, func(in instance) {
			q, other := monthly('a', 1000), in.another(0)
			other.admit(q.costing(970))
			spread([]instance{other, in}, q, 2*turns)
			in.servers.loseData()
			in.servers.readOnly.Store(true)
			passed := in.admitted(q, 1)
			time.Sleep(2 * time.Second)
			assert.Equal(in, 30-2*turns, passed+in.admitted(q, 100))
			in.servers.readOnly.Store(false)
		})
	}
}

func TestAnOutageForgivesNoBucketsDebt(t *testing.T) {
	run(t, func(in instance) {
		q := bucket('a', 1000, 100).metered(100)
		c := in.admit(q)
		in.servers.fail('a', refusing)
		c.Settle(20_000)
		require.Error(in, in.correct(c))
		time.Sleep(15 * time.Second)
		in.recover('a')
		assert.InDelta(in, 18_400, in.stored(q).Used, 2)
	})
}

func TestABucketKeepsThePartOfATokenThatRefilledInAnOutage(t *testing.T) {
	for stored := range 2 {
		run(t, func(in instance) {
			q := bucket('a', 3, 1)
			q.Key.Window = time.Minute
			full := time.Now().Add(time.Duration(2*stored+1) * time.Minute)
			for range 2 * stored {
				in.admit(q)
				time.Sleep(25 * time.Second)
			}
			in.servers.fail('a', refusing)
			in.admit(q)
			time.Sleep(time.Until(full) - 10*time.Second)
			in.recover('a')
			assert.Equal(in, time.Until(full), in.stored(q.costing(3)).Wait)
		})
	}
}
