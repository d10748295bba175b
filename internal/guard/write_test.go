package guard_test

import (
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// served is what the work of a simulation has really cost.
type served struct{ requests, tokens, failures atomic.Int64 }

var (
	requests = hourly('a', 1_000_000)
	tokens   = monthly('b', 1_000_000).metered(50)
	failures = hourly('b', 1_000_000).metered(1)
	running  = slots('c', 5)
)

// serve runs one request with every kind of correction.
func (in instance) serve(random *rand.Rand, sum *served) {
	request := requests.charge()
	cost := tokens.charge()
	failure := failures.charge()
	slot := running.charge()
	all := []*guard.Charge{request, cost, failure, slot}
	if !in.decide(all...) {
		return
	}
	lease, err := in.Hold(all, func() {})
	require.NoError(in, err)
	length := time.Duration(random.IntN(300)) * time.Millisecond
	if random.IntN(50) == 0 {
		length *= 200
	}
	time.Sleep(length)
	lease.End()

	final := random.Int64N(100)
	cost.Settle(final)
	slot.Refund()
	if random.IntN(2) == 0 {
		failure.Refund()
	} else {
		failure.Finish()
		sum.failures.Add(1)
	}
	sum.requests.Add(1)
	sum.tokens.Add(final)
	_ = in.correct(all...) // what fails is to be made later
}

// simulate runs three instances for two minutes, and calls disturb now and then.
func simulate(in instance, seed uint64, disturb func(*rand.Rand)) *served {
	var sum served
	var wg sync.WaitGroup
	end := time.Now().Add(2 * time.Minute)
	fleet := in.fleet(3)
	for i := range uint64(9) {
		wg.Go(func() {
			for random := rand.New(rand.NewPCG(seed, i)); time.Now().Before(end); {
				fleet[i%3].serve(random, &sum)
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
			}
		})
	}
	for random := rand.New(rand.NewPCG(seed, 99)); time.Now().Before(end); {
		disturb(random)
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
	}
	wg.Wait()
	for _, server := range []byte("abc") {
		in.servers.fail(server, well)
	}
	for _, member := range fleet {
		require.NoError(in, member.Shutdown(in.Context()))
	}
	return &sum
}

func (in instance) faulting(faults ...fault) func(*rand.Rand) {
	return func(random *rand.Rand) {
		in.servers.fail("abc"[random.IntN(3)], faults[random.IntN(len(faults))])
	}
}

// difference returns by how many units the store is off.
func (in instance) difference(sum *served) (units int64) {
	for want, q := range map[*atomic.Int64]quota{&sum.requests: requests, &sum.tokens: tokens, &sum.failures: failures} {
		off := in.stored(q).Used - want.Load()
		units += max(off, -off)
	}
	return units
}

func TestTheStoreEndsUpHoldingWhatWasServed(t *testing.T) {
	for seed := range uint64(5) {
		run(t, func(in instance) {
			sum := simulate(in, seed, in.faulting(well, well, well, refusing, frozen, slow))
			require.Greater(in, sum.requests.Load(), int64(100))
			assert.Zero(in, in.difference(sum), "seed %d", seed)
			assert.Zero(in, in.stored(running).Used+in.stored(tokens).InProgress+in.stored(failures).InProgress, "seed %d", seed)
			assert.Zero(in, in.log.dropped())
		})
	}
}

func TestLostRepliesCostNoMoreThanTheLogSays(t *testing.T) {
	for seed := range uint64(5) {
		run(t, func(in instance) {
			sum := simulate(in, seed, in.faulting(well, well, well, slow, losing, swallowing))
			require.Positive(in, in.log.dropped())
			assert.LessOrEqual(in, in.difference(sum), in.log.dropped(), "seed %d", seed)
			assert.Zero(in, in.stored(running).Used, "seed %d", seed)
		})
	}
}

func TestWhatIsPutBackIsNeverMoreThanWasServed(t *testing.T) {
	for seed := range uint64(5) {
		run(t, func(in instance) {
			faulting := in.faulting(well, well, well, refusing, frozen, slow)
			sum := simulate(in, seed, func(random *rand.Rand) {
				faulting(random)
				if random.IntN(40) == 0 {
					in.servers.loseData()
				}
			})
			assert.LessOrEqual(in, in.stored(tokens).Used, sum.tokens.Load(), "seed %d", seed)
			assert.Greater(in, in.stored(tokens).Used, sum.tokens.Load()*9/10, "seed %d", seed)
			assert.Zero(in, in.stored(running).Used, "seed %d", seed)
		})
	}
}

func TestALostMonthIsPutBackOnce(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 100)
		other := in.another(0)
		newcomer := in.another(0)
		in.admitted(q, 30)
		other.admitted(q, 20)
		time.Sleep(time.Second)
		in.servers.loseData()
		newcomer.admitted(q, 5)

		assert.EqualValues(in, 36, in.admit(q).Answer.Used)
		assert.EqualValues(in, 57, other.admit(q).Answer.Used)
		assert.EqualValues(in, 58, in.admit(q).Answer.Used)
		assert.Equal(in, 2, strings.Count(in.log.String(), "has lost data"), "once by each")
	})
}

func TestAResetIsNotTakenForALoss(t *testing.T) {
	run(t, func(in instance) {
		q, operator := monthly('a', 100), in.another(0)
		in.admitted(q, 30)
		time.Sleep(time.Second)
		require.NoError(in, operator.Reset(in.Context(), []store.Key{q.Key}))
		assert.EqualValues(in, 1, in.admit(q).Answer.Used)

		in.admitted(q, 30)
		require.NoError(in, operator.Set(in.Context(), q.charge(), 7))
		assert.EqualValues(in, 8, in.admit(q).Answer.Used)
		assert.Empty(in, in.log.String())
	})
}

func TestAResetDropsWhatWasNotWrittenBack(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 2)
		in.servers.fail('a', refusing)
		in.admitted(q, 2)
		require.NoError(in, in.Reset(in.Context(), []store.Key{q.Key}))
		in.recover('a')
		assert.Equal(in, 2, in.admitted(q, 3))
	})
}

func TestAChargeThatIsWrittenBackKeepsItsTime(t *testing.T) {
	run(t, func(in instance) {
		sliding, daily := hourly('a', 9), monthly('a', 9)
		sliding.Key.Window, daily.Key.Kind = 3*time.Minute, store.Daily
		time.Sleep(24*time.Hour - 3*time.Minute)
		in.servers.fail('a', refusing)
		for range 3 { // at 23:57, 23:59 and 0:01
			require.True(in, in.decide(sliding.charge(), daily.charge()))
			time.Sleep(2 * time.Minute)
		}
		in.servers.fail('a', well)
		time.Sleep(time.Minute - time.Millisecond)
		assert.Equal(in, []int64{1, 1}, []int64{in.stored(sliding).Used, in.stored(daily).Used})
		time.Sleep(2 * time.Millisecond)
		assert.Equal(in, []int64{0, 1}, []int64{in.stored(sliding).Used, in.stored(daily).Used})
	})
}

func TestAPeriodEndsInAnOutageEvenIfItsLimitIsZero(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 0)
		q.Soft = true
		end := time.UnixMilli(in.admit(q).Answer.End)
		time.Sleep(time.Until(end) - time.Second)
		in.servers.fail('a', refusing)
		in.admitted(q, 10)
		time.Sleep(2 * time.Second)
		assert.EqualValues(in, 1, in.admit(q).Answer.Used)
		in.recover('a')
		assert.EqualValues(in, 1, in.stored(q).Used)
	})
}

func TestChargesWithoutAnAnchorEndWithTheirAnchoredCount(t *testing.T) {
	for _, anchoredInOutage := range []int{0, 5} {
		run(t, func(in instance) {
			plain := monthly('a', 100)
			anchored := plain
			anchored.Anchor = time.Now().Add(time.Minute).AddDate(0, -1, 0)
			anchored.Anchored = true
			in.admit(anchored)
			in.servers.fail('a', refusing)
			in.admitted(anchored, anchoredInOutage)
			in.admitted(plain, 20)
			time.Sleep(2 * time.Minute)
			in.admit(plain)
			in.recover('a')
			assert.EqualValues(in, 1, in.stored(plain).Used)
		})
	}
}

func TestALostReplyIsReportedAndNeverRepeated(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 100).metered(10)
		in.admit(q)
		c := in.admit(q)
		in.servers.fail('a', losing)
		c.Settle(3)
		require.Error(in, in.correct(c))
		in.recover('a')
		require.ErrorContains(in, in.correct(c), "reply was lost")
		assert.Equal(in, []int64{13, 7}, []int64{in.stored(q).Used, in.log.dropped()})
	})
}

func TestACallThatNeverArrivedGivesNoNewAllowance(t *testing.T) {
	for _, f := range []fault{swallowing, losing} {
		for _, q := range []quota{hourly('a', 10), monthly('a', 10)} {
			for before := range 2 {
				run(t, func(in instance) {
					passed := in.admitted(q, before)
					for range 3 {
						in.servers.fail('a', f)
						passed += in.admitted(q, 2)
						in.recover('a')
						passed += in.admitted(q, 1)
					}
					assert.Equal(in, 10, passed+in.admitted(q, 10))
					assert.EqualValues(in, 10, in.stored(q).Used)
				})
			}
		}
	}
}

func TestAReleaseThatMetAStallGoesBeforeTheNextDecision(t *testing.T) {
	run(t, func(in instance) {
		q := slots('a', 1)
		c := in.admit(q)
		in.servers.fail('a', frozen)
		c.Refund()
		require.Error(in, in.correct(c))
		in.servers.fail('a', well)
		assert.Equal(in, guard.Stored, in.admit(q).Source)
		time.Sleep(time.Second)
		assert.EqualValues(in, 1, in.stored(q).Used)
	})
}

func TestRunningWorkTakesItsSlotAgain(t *testing.T) {
	run(t, func(in instance) {
		q := slots('a', 1)
		c := in.admit(q)
		lease, err := in.Hold([]*guard.Charge{c}, func() {})
		require.NoError(in, err)
		in.servers.loseData()
		time.Sleep(q.Lease/3 + time.Millisecond)
		in.another(0).refusal(q)

		in.servers.fail('a', frozen)
		time.Sleep(2 * q.Lease)
		in.refusal(q)
		in.recover('a')
		in.another(0).refusal(q)

		lease.End()
		c.Refund()
		require.NoError(in, in.correct(c))
		assert.Zero(in, in.stored(q).Used)
	})
}

func TestWorkWhoseLeaseHasEndedIsNotHeld(t *testing.T) {
	run(t, func(in instance) {
		c := in.admit(slots('a', 1))
		time.Sleep(c.Lease)
		_, err := in.Hold([]*guard.Charge{c}, nil)
		assert.ErrorIs(in, err, guard.ErrLeaseEnded)
	})
}

func TestShutdownEndsWorkAndSaysWhatIsLeft(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 1000).metered(10)
		c := in.admit(q)
		_, err := in.Hold([]*guard.Charge{c}, func() {
			c.Settle(2)
			_ = in.correct(c)
		})
		require.NoError(in, err)
		in.servers.fail('a', refusing)
		in.admitted(monthly('a', 1000), 5)
		assert.Equal(in, 5, in.unwritten())

		ctx, cancel := context.WithTimeout(in.Context(), time.Second)
		defer cancel()
		require.EqualError(in, in.Shutdown(ctx), "6 charges and corrections were not written: context deadline exceeded")
		in.servers.fail('a', well)
		start := time.Now()
		require.NoError(in, in.Shutdown(in.Context()))
		assert.Less(in, time.Since(start), 20*time.Millisecond)
		assert.EqualValues(in, 7, in.stored(q).Used)
	})
}

func caller(q quota, n int) quota {
	binary.LittleEndian.PutUint64(q.Key.Owner[1:], uint64(n))
	q.Key.Owner[0] = byte(n)
	return q
}

// failAll makes every server fail, without a log line for each.
func (in instance) failAll(f fault) {
	in.servers.single.Store(true)
	for name := range in.servers.faults {
		in.servers.fail(byte(name), f)
	}
}

func TestAFullBacklogKeepsWhatIsBilledAndLogsTheRest(t *testing.T) {
	run(t, func(in instance) {
		const months, hours = 200_000, 20_000
		in.failAll(refusing)
		for n := range months {
			in.decide(caller(monthly(0, 9), n).charge())
		}
		for n := range hours {
			in.decide(caller(hourly(0, 9), n).charge())
		}
		kept := in.unwritten()
		assert.Equal(in, 8, in.admitted(caller(monthly(0, 9), 0), 9))
		assert.Equal(in, 1, in.admitted(caller(hourly(0, 1), -1), 2), "a newcomer is still limited")

		ctx, cancel := context.WithCancel(in.Context())
		cancel()
		require.Error(in, in.Shutdown(ctx))
		assert.InDelta(in, months+hours-kept, in.log.dropped(), 1)
		assert.GreaterOrEqual(in, kept, months)
	})
}

// BenchmarkMemory reports the heap of a Guard whose tables are all full.
func BenchmarkMemory(b *testing.B) {
	loads := map[string]func(g *guard.Guard){
		"a million months": func(g *guard.Guard) {
			for n := range 1_000_000 {
				_, _ = g.Decide(b.Context(), guard.Look{}, []*guard.Charge{caller(monthly(0, 9), n).charge()})
			}
		},
		"100,000 logs of 70": func(g *guard.Guard) {
			for n := range 70 * 100_000 {
				_, _ = g.Decide(b.Context(), guard.Look{}, []*guard.Charge{caller(hourly(0, 99), n%100_000).charge()})
			}
		},
	}
	for name, load := range loads {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				in := instance{servers: newServers(), log: new(logbook)}.another(0)
				in.failAll(well)
				before := heap()
				for n := range 150_000 {
					_, _ = in.Decide(b.Context(), guard.Look{}, []*guard.Charge{caller(monthly(0, 9), -n).charge()})
				}
				in.failAll(refusing)
				in.servers.loseData()
				in.servers.charged = nil
				load(in.Guard)
				b.ReportMetric(float64(heap()-before)/1e6, "MB")
				in.failAll(well)
				require.NoError(b, in.Shutdown(b.Context()))
			}
		})
	}
}

func heap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAnAlertOfAWriteBackMayUseItsCount(t *testing.T) {
	run(t, func(in instance) {
		q, peeked := monthly('a', 2), make(chan error, 1)
		c := q.charge()
		c.Alerts = []int{50}
		c.Alert = func(int, store.Answer) { peeked <- in.Peek(in.Context(), []*guard.Charge{q.charge()}) }
		in.servers.fail('a', refusing)
		in.decide(c)
		in.recover('a')
		assert.NoError(in, <-peeked)
	})
}

func TestAnIdleInstanceThatIsWatchedRecovers(t *testing.T) {
	run(t, func(in instance) {
		in.servers.fail('a', refusing)
		in.refusal(monthly('a', 0))
		time.Sleep(time.Minute)
		in.recover('a')
		assert.True(in, in.degraded())
		time.Sleep(time.Second)
		assert.False(in, in.degraded())
	})
}

// spend100 makes a charge, and settles it at 100.
func (in instance) spend100(q quota) {
	c := in.admit(q)
	c.Settle(100)
	_ = in.correct(c) // what fails is to be made later
}

func TestAnEstimateWhoseCallWasLostIsNotRestored(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 20_000).metered(4096)
		in.spend100(q)
		in.servers.fail('a', swallowing)
		in.spend100(q)
		in.servers.loseData()
		in.recover('a')
		in.spend100(q)
		assert.EqualValues(in, 200, in.stored(q).Used)
	})
}

func TestALateChargeThatIsGivenBackLeavesNothingInProgress(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 100)
		in.admit(q.costing(50))
		in.servers.fail('a', slow)
		c := q.metered(40).charge()
		c.Outage = policy.OutageDeny
		_, err := in.Decide(in.Context(), guard.Look{}, []*guard.Charge{c})
		require.Error(in, err)
		in.recover('a')
		assert.Zero(in, in.stored(q.metered(1)).InProgress)

		in.servers.loseData()
		assert.EqualValues(in, 51, in.admit(q).Answer.Used)
	})
}

func TestARefundThatOvertookAReplyIsNotRestored(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 1000)
		c := in.admit(q.costing(500))
		in.servers.nextReply.Store(&reply{delay: 2 * time.Millisecond})
		go in.admit(q)
		time.Sleep(time.Millisecond)
		c.Refund()
		require.NoError(in, in.correct(c))
		time.Sleep(time.Second)
		in.servers.loseData()
		assert.EqualValues(in, 2, in.admit(q).Answer.Used)
	})
}

func TestALostReplyThatALaterAnswerShowsIsNotWrittenAgain(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 1000)
		in.admit(q)
		in.servers.nextReply.Store(&reply{err: &store.Late{Wait: func() ([]store.Answer, error) {
			time.Sleep(5 * time.Second)
			return nil, io.EOF
		}}})
		in.admitted(q, 2)
		time.Sleep(10 * time.Second)
		assert.EqualValues(in, 4, in.admit(q).Answer.Used)
	})
}

func TestASettlementOutlastsALongOutageThatLosesItsCount(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 20_000).metered(4096)
		in.spend100(q)
		c := in.admit(q)
		in.servers.fail('a', refusing)
		c.Settle(3000)
		require.Error(in, in.correct(c))
		time.Sleep(time.Minute)
		in.servers.loseData()
		in.recover('a')
		assert.EqualValues(in, 3100, in.stored(q).Used)
	})
}

func TestAClearWhoseCallWasLostIsMadeAgain(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 5).metered(1)
		in.guess(q, 4)
		c := in.admit(q)
		in.servers.fail('a', swallowing)
		c.Clear()
		require.Error(in, in.correct(c))
		in.recover('a')
		assert.Zero(in, in.stored(q).Used)
	})
}

func TestABusyMeteredCountIsWrittenBackInOneCall(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 1e9).metered(4096)
		in.servers.fail('a', refusing)
		var open []*guard.Charge
		for range 600 {
			open = append(open, in.admit(q))
			if len(open) == 16 {
				open[0].Settle(100)
				require.NoError(in, in.correct(open[0]))
				open = open[1:]
			}
		}
		in.servers.adjusts.Store(0)
		in.recover('a')
		assert.Equal(in, []int64{1, 585*100 + 15*4096}, []int64{in.servers.adjusts.Load(), in.stored(q).Used})
	})
}

func TestABusyCountThatNobodySettlesIsWrittenBackInFewCalls(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 1e9).metered(10)
		in.servers.fail('a', refusing)
		in.admitted(q, 4000)
		last := in.admit(q)
		in.servers.adjusts.Store(0)
		in.recover('a')
		assert.Less(in, in.servers.adjusts.Load(), int64(25))

		last.Settle(3)
		require.NoError(in, in.correct(last))
		assert.EqualValues(in, 40_003, in.stored(q).Used)
	})
}

func TestALargeBacklogKeepsAlertsAndChargesInProgress(t *testing.T) {
	run(t, func(in instance) {
		in.failAll(refusing)
		for n := range 15_000 {
			in.admit(caller(monthly(0, 9), n))
		}
		var fired atomic.Int64
		c := monthly('a', 1).charge()
		c.Alerts = []int{100}
		c.Alert = func(int, store.Answer) { fired.Add(1) }
		in.decide(c)
		in.admitted(logins(time.Hour), 3)
		assert.True(in, in.refusal(logins(time.Hour)).Answer.Crowded)
		in.failAll(well)
		require.NoError(in, in.Shutdown(in.Context()))
		assert.EqualValues(in, 1, fired.Load())
	})
}

func TestShutdownWaitsForADecisionThatIsOnItsWay(t *testing.T) {
	run(t, func(in instance) {
		in.servers.nextReply.Store(&reply{delay: timeout / 2})
		var decided atomic.Bool
		go func() { decided.Store(in.decide(monthly('a', 1).charge())) }()
		time.Sleep(time.Millisecond)
		require.NoError(in, in.Shutdown(in.Context()))
		assert.True(in, decided.Load())
	})
}

func TestAPeekWhoseCallerHasGoneIsNoOutage(t *testing.T) {
	run(t, func(in instance) {
		q := hourly('a', 5)
		c := in.admit(q)
		in.servers.fail('a', slow)
		c.Clear()
		go func() { _ = in.correct(c) }()
		time.Sleep(time.Millisecond)
		ctx, cancel := context.WithCancel(in.Context())
		cancel()
		require.Error(in, in.Peek(ctx, []*guard.Charge{q.charge()}))
		assert.False(in, in.degraded())
	})
}

func TestAPeekWithAnAnchorIsNotTakenForAMovedEnd(t *testing.T) {
	run(t, func(in instance) {
		q := monthly('a', 5)
		in.admit(q)
		anchored := q
		anchored.Anchor, anchored.Anchored = time.Now().AddDate(0, -1, 14), true
		time.Sleep(20 * 24 * time.Hour)
		require.NoError(in, in.Peek(in.Context(), []*guard.Charge{anchored.charge()}))
		time.Sleep(15 * 24 * time.Hour)
		assert.EqualValues(in, 1, in.admit(q).Answer.Used)
		assert.Empty(in, in.log.String())
	})
}

func TestAWriteBackFiresNoAlertOnAnEstimateThatItCorrects(t *testing.T) {
	for _, running := range []int{3, 2 * store.MaxChanges} {
		run(t, func(in instance) {
			q := monthly('a', int64(running)*100).metered(100)
			q.Alerts = []int{10, 50}
			var fired atomic.Int64 // the sum of the percentages
			var work []*guard.Charge
			for range running {
				c := q.charge()
				c.Alert = func(percent int, _ store.Answer) { fired.Add(int64(percent)) }
				require.True(in, in.decide(c))
				work = append(work, c)
			}

			in.servers.fail('a', refusing)
			for _, c := range work {
				c.Settle(10)
				require.Error(in, in.correct(c))
			}
			time.Sleep(time.Minute) // the store now takes the estimates as final
			in.recover('a')
			assert.EqualValues(in, 10, fired.Load())
		})
	}
}
