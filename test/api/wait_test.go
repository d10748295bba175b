package api_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// queue starts waiters one after another, and notes when each is served.
type queue struct {
	t     *testing.T
	start time.Time
	wg    sync.WaitGroup

	mu     sync.Mutex
	served []string
}

func newQueue(t *testing.T) *queue { return &queue{t: t, start: time.Now()} }

func (q *queue) wait(ctx context.Context, l *ratelimit.Limiter, name string, c ratelimit.Call) {
	q.wg.Go(func() {
		if _, err := l.Wait(ctx, c); err != nil {
			name += " failed"
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		q.served = append(q.served, fmt.Sprint(name, " ", time.Since(q.start)))
	})
	synctest.Wait()
}

func (q *queue) result() []string {
	q.wg.Wait()
	return q.served
}

func TestWaitersAreServedInOrderWhateverTheirCost(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l, q := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 10, Window: time.Second, Meter: "tokens"}}}, metering), newQueue(t)
		for i, cost := range []int64{6, 10, 1, 11, 10, 4} {
			q.wait(t.Context(), l, fmt.Sprint(i), spending(cost))
		}
		assert.Equal(t, []string{"0 0s", "3 failed 0s", "1 1s", "2 2s", "4 3s", "5 4s"}, q.result())
	})
}

func TestOnlyTheFirstWaiterAsks(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l, start := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, 10*time.Millisecond)}}), time.Now()
		assert.Equal(t, 3000, testkit.Passing(3000, 3000, func(int) bool {
			d, err := l.Wait(t.Context(), ann)
			return err == nil && d.Allowed
		}))
		assert.Equal(t, 2999*10*time.Millisecond, time.Since(start))
		assert.LessOrEqual(t, s.takes.Load(), int64(2*3000))
	})
}

func TestNobodyWaitsForACountThatTheyDoNotShare(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, time.Minute), {Limit: 1, Window: time.Second, By: "all"}}})
		q := newQueue(t)
		for i, user := range []string{"ann", "ann", "ann", "bob", "cy"} {
			q.wait(t.Context(), l, fmt.Sprint(user, i), ratelimit.Call{User: user})
		}
		assert.Equal(t, []string{"ann0 0s", "bob3 1s", "cy4 2s", "ann1 1m0s", "ann2 2m0s"}, q.result())
	})
}

func TestWaitersLeaveTheQueue(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l, q := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(1, time.Minute)}}), newQueue(t)
		ending := func(after time.Duration) context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), after)
			t.Cleanup(cancel)
			return ctx
		}
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		for i, ctx := range []context.Context{t.Context(), cancelled, ending(time.Second), t.Context(), t.Context(), ending(90 * time.Second)} {
			q.wait(ctx, l, fmt.Sprint(i), ann)
		}
		assert.ElementsMatch(t, []string{"0 0s", "2 failed 0s", "1 failed 1s", "3 1m0s", "5 failed 1m0s", "4 2m0s"}, q.result())
	})
}

func TestWaitersNoticeRoomThatComesEarly(t *testing.T) {
	type change func(context.Context, *ratelimit.Limiter, ratelimit.Decision) error
	refund := func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision) error { return l.Refund(ctx, d) }
	for name, test := range map[string]struct {
		quota  ratelimit.Quota
		change change
	}{
		"a refund":          {tokens, refund},
		"a calendar refund": {ratelimit.Quota{Limit: 1, Period: ratelimit.Monthly}, refund},
		"with CountDenied": {ratelimit.Quota{Limit: 1000, Window: time.Hour, Meter: "tokens", CountDenied: true}, func(ctx context.Context, l *ratelimit.Limiter, _ ratelimit.Decision) error {
			return l.ResetAll(ctx, ann)
		}},
		"a lower settlement": {tokens, func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision) error {
			return l.Settle(ctx, d, "tokens", 1)
		}},
		"a reset": {tokens, func(ctx context.Context, l *ratelimit.Limiter, _ ratelimit.Decision) error { return l.Reset(ctx, ann) }},
		"a freed slot": {
			ratelimit.Quota{Limit: 1, InFlight: true},
			func(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision) error {
				return l.Run(ctx, d, nothing)
			},
		},
		"an override": {tokens, func(ctx context.Context, l *ratelimit.Limiter, _ ratelimit.Decision) error {
			return l.SetOverride(ctx, ratelimit.Override{Key: "ann", Factor: 2, Until: time.Now().Add(time.Hour)})
		}},
	} {
		for _, elsewhere := range []bool{false, true} {
			onRemote(t, func(t *testing.T, s *remote) {
				p := ratelimit.Policy{Default: quotas{test.quota}}
				l := newLimiter(t, s, p, metering)
				holder, latest := l, time.Duration(0)
				if elsewhere {
					holder, latest = newLimiter(t, s, p, metering), time.Second
				}
				if elsewhere && name == "an override" {
					latest = 2 * time.Second
				}
				d, changed := allow(t, holder, spending(600)), time.Now().Add(4510*time.Millisecond)
				time.AfterFunc(time.Until(changed), func() { assert.NoError(t, test.change(t.Context(), holder, d)) })
				_, err := l.Wait(t.Context(), spending(600))
				require.NoError(t, err, name)
				assert.WithinRange(t, time.Now(), changed, changed.Add(latest), "%s, elsewhere: %t", name, elsewhere)
			})
		}
	}
}

func TestWaitersNoticeANewPolicy(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l, q := newLimiter(t, s, ratelimit.Policy{Default: hourly(1)}), newQueue(t)
		for range 4 {
			q.wait(t.Context(), l, "ann", ann)
		}
		time.Sleep(time.Second)
		require.NoError(t, l.SetPolicy(ratelimit.Policy{Default: quotas{per(2, time.Minute)}}))
		assert.Equal(t, []string{"ann 0s", "ann 1s", "ann 1s", "ann 1m1s"}, q.result())
	})
}

func TestWaitingForASlotLastsUntilTheContextEnds(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, oneSlot)
		d := allow(t, l, ann)
		time.AfterFunc(100*time.Millisecond, func() { assert.NoError(t, l.Release(t.Context(), d)) })
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := l.Wait(ctx, ann)
		require.NoError(t, err)
		_, err = l.Wait(ctx, ann)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Error(t, ctx.Err())
	})
}

func TestAWaiterOnTwoBusyCountsIsServed(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		a, b := ratelimit.Quota{Limit: 1, Window: time.Second, Name: "a"}, ratelimit.Quota{Limit: 1, Window: time.Second, Name: "b"}
		l := newLimiter(t, s, ratelimit.Policy{Routes: routes{"a": {a}, "b": {b}, "both": {a, b}}})
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		for _, route := range []string{"a", "b"} {
			go func() {
				for err := error(nil); err == nil; {
					_, err = l.Wait(ctx, ratelimit.Call{User: "ann", Route: route})
				}
			}()
			time.Sleep(300 * time.Millisecond)
		}
		start := time.Now()
		_, err := l.Wait(ctx, ratelimit.Call{User: "ann", Route: "both"})
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 5*time.Second)
	})
}

func TestAQueueStaysPutWhenAnotherOfItsCountsRefuses(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		var looks atomic.Int64
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(10, time.Second), per(15, 2*time.Second)}}, ratelimit.Options{
			LimitFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (int64, bool) { looks.Add(1); return 0, false },
		})
		assert.Equal(t, 1000, testkit.Passing(1000, 1000, func(int) bool { _, err := l.Wait(t.Context(), ann); return err == nil }))
		assert.Less(t, looks.Load(), int64(2*5*1000))
	})
}

func TestAWaiterNoticesTheEndOfAnOverride(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		end := time.Now().Add(10 * time.Second)
		l := newLimiter(t, s, ratelimit.Policy{Default: hourly(10), Overrides: overrides{{Key: "ann", Factor: 0.1, Until: end}}})
		allow(t, l, ann)
		_, err := l.Wait(t.Context(), ann)
		require.NoError(t, err)
		assert.WithinRange(t, time.Now(), end, end.Add(time.Second))
	})
}

func TestAWaiterForItsOwnSlotKeepsNobodyFromASharedOne(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 2, InFlight: true, By: "all"}, {Limit: 1, InFlight: true}}})
		q, bob := newQueue(t), ratelimit.Call{User: "bob"}
		slots := []ratelimit.Decision{allow(t, l, ann), allow(t, l, bob)}
		q.wait(t.Context(), l, "ann", ann)
		require.NoError(t, l.Release(t.Context(), slots[1]))
		time.Sleep(time.Second)
		q.wait(t.Context(), l, "bob", bob)
		time.Sleep(10 * time.Second)
		require.NoError(t, l.Release(t.Context(), slots[0]))
		assert.Equal(t, []string{"bob 1s", "ann 11s"}, q.result())
	})
}

func TestAWaiterIsNotWokenByACountThatDoesNotHoldItUp(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		var decisions atomic.Int64
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 9, InFlight: true, By: "all"}, per(1, time.Minute)}}, ratelimit.Options{
			Observe: observer(func(e ratelimit.Event) {
				if e.Call.User == "ann" {
					decisions.Add(1)
				}
			}),
		})
		q := newQueue(t)
		allow(t, l, ann)
		q.wait(t.Context(), l, "ann", ann)
		for i := range 50 {
			require.NoError(t, l.Release(t.Context(), allow(t, l, ratelimit.Call{User: fmt.Sprint(i)})))
			time.Sleep(time.Second)
		}
		assert.Equal(t, []string{"ann 1m0s"}, q.result())
		assert.EqualValues(t, 3, decisions.Load())
	})
}

func TestWaitOutlastsAShareThatIsUsedUp(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 4, nil, ratelimit.Quota{Limit: 100, Period: ratelimit.Monthly})
		s.link.Store(linkRefused)
		assert.Equal(t, 25, admitted(t, l, ann, 30))
		assert.Equal(t, 5*time.Second, allow(t, l, ann).RetryAfter)

		time.AfterFunc(time.Second, func() { s.link.Store(linkUp) })
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		d, err := l.Wait(ctx, ann)
		require.NoError(t, err)
		assert.EqualValues(t, 26, d.Binding.Used)
	})
}

func TestInstancesTakeTurnsOnSlots(t *testing.T) {
	for _, workers := range [][2]int{{2, 2}, {8, 1}} {
		for _, job := range []time.Duration{7 * time.Millisecond, 53 * time.Millisecond, 701 * time.Millisecond} {
			onRemote(t, func(t *testing.T, s *remote) {
				ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
				defer cancel()
				var jobs [2]atomic.Int64
				var wg sync.WaitGroup
				for i := range jobs {
					l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 2, InFlight: true}}})
					for range workers[i] {
						wg.Go(func() {
							for d, err := l.Wait(ctx, ann); err == nil; d, err = l.Wait(ctx, ann) {
								time.Sleep(job)
								jobs[i].Add(1)
								assert.NoError(t, l.Release(ctx, d))
							}
						})
					}
					time.Sleep(3 * time.Millisecond)
				}
				wg.Wait()
				total := jobs[0].Load() + jobs[1].Load()
				assert.GreaterOrEqual(t, 5*min(jobs[0].Load(), jobs[1].Load()), total, "%v workers, jobs of %v", workers, job)
				assert.Greater(t, time.Duration(total)*job, 24*time.Second, "the slots were idle for over a fifth of the time")
			})
		}
	}
}

func TestInstancesTakeTurnsOnChargesInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(nil)
		p := ratelimit.Policy{Default: quotas{{Limit: 2, Window: time.Hour, Statuses: []string{"5xx"}}}}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var jobs [2]atomic.Int64
		var workers sync.WaitGroup
		for i := range jobs {
			l := newLimiter(t, s, p)
			for range 4 {
				workers.Go(func() {
					for d, err := l.Wait(ctx, ann); err == nil; d, err = l.Wait(ctx, ann) {
						jobs[i].Add(1)
						_ = l.Run(t.Context(), d, func(context.Context) error {
							time.Sleep(53 * time.Millisecond)
							return nil
						})
					}
				})
			}
			time.Sleep(3300 * time.Microsecond)
		}
		workers.Wait()
		fifth := (jobs[0].Load() + jobs[1].Load()) / 5
		assert.Greater(t, min(jobs[0].Load(), jobs[1].Load()), fifth)
	})
}

func TestAWaiterNoticesThatItsBucketRefillsFaster(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		refilling := func(limit int64) ratelimit.Policy {
			return ratelimit.Policy{Default: quotas{{Limit: limit, Window: time.Hour, Burst: 1}}}
		}
		l := newLimiter(t, s, refilling(1))
		allow(t, l, ann)
		start := time.Now()
		time.AfterFunc(5500*time.Millisecond, func() { assert.NoError(t, l.SetPolicy(refilling(3600))) })
		_, err := l.Wait(t.Context(), ann)
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 10*time.Second)
	})
}
