package api_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

func TestShutdownSettlesRunningWorkOnce(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		settled := make(chan int64, 9)
		opts := metering
		opts.OnSettled = func(_ context.Context, s ratelimit.Settlement) { settled <- s.Cost }
		billed := tokens
		billed.Statuses = []string{"2xx"}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{billed, {Limit: 2, InFlight: true}}}, opts)

		var running, ended sync.WaitGroup
		goOn := make(chan struct{})
		work := func(ctx context.Context) {
			ratelimit.SetCost(ctx, "tokens", 40)
			running.Done()
			<-goOn
			ratelimit.SetCost(ctx, "tokens", 900)
			ratelimit.SetStatus(ctx, 500)
		}
		running.Add(2)
		d := allow(t, l, spending(100))
		ended.Go(func() {
			assert.NoError(t, l.Run(t.Context(), d, func(ctx context.Context) error {
				work(ctx)
				return nil
			}))
		})
		ended.Go(func() {
			send(l.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { work(r.Context()) })), "GET /", "User", "ann")
		})
		running.Wait()

		require.NoError(t, l.Shutdown(t.Context()))
		assert.Equal(t, map[string]int64{"tokens": 80}, used(t, l, ann))
		close(goOn)
		ended.Wait()
		assert.Equal(t, map[string]int64{"tokens": 80}, used(t, l, ann))
		require.Len(t, settled, 2)
		assert.EqualValues(t, 40, <-settled)
	})
}

func TestShutdownGivesBackSlotsThatWereNeverRun(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 2, InFlight: true, Name: "slots"}, per(9, time.Hour)}})
		allow(t, l, ann)
		require.NoError(t, l.Shutdown(t.Context()))
		assert.Equal(t, map[string]int64{"": 1}, used(t, l, ann))
	})
}

func TestShutdownReportsWorkInItsOwnContext(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		type requestID struct{}
		var settled any
		opts := metering
		opts.OnSettled = func(ctx context.Context, _ ratelimit.Settlement) { settled = ctx.Value(requestID{}) }
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens}}, opts)

		r := request("GET /", "User", "ann")
		handler := l.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			assert.NoError(t, l.Shutdown(t.Context()))
			assert.Equal(t, 7, settled)
		}))
		handler.ServeHTTP(httptest.NewRecorder(), r.WithContext(context.WithValue(t.Context(), requestID{}, 7)))
	})
}

func TestShutdownSaysWhatItCouldNotWrite(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, per(9, time.Hour))
		s.link.Store(linkRefused)
		admitted(t, l, ann, 7)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, l.Shutdown(ctx), "7")
		s.link.Store(linkUp)
		require.NoError(t, l.Shutdown(t.Context()))
		assert.Equal(t, map[string]int64{"": 7}, used(t, sharing(t, s, 0, nil, per(9, time.Hour)), ann))
	})
}

func TestInstancesThatNameTheSameCountsCountEachOther(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var fleet []*ratelimit.Limiter
		for _, window := range []time.Duration{time.Hour, time.Hour, time.Minute} {
			l := newLimiter(t, s, ratelimit.Policy{Default: hourly(99)})
			l.Limit("job", per(9, window))
			fleet = append(fleet, l)
		}
		count := func(fleet []*ratelimit.Limiter) (instances []int) {
			for range 3 {
				instances = nil
				for _, l := range fleet {
					allow(t, l, ann)
					time.Sleep(time.Second)
					instances = append(instances, l.Health().Instances)
				}
			}
			return instances
		}
		assert.Equal(t, []int{2, 2, 1}, count(fleet))
		require.NoError(t, fleet[1].Shutdown(t.Context()))
		assert.Equal(t, []int{1}, count(fleet[:1]))
	})
}

func TestShutdownStartsNoWorkThatWasWaiting(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Name: "slots", Queue: time.Minute}, per(9, time.Hour)}})
		a := newArrivals()
		for range 3 {
			a.send(t.Context(), l.Handler(taking(20*time.Second, 200)), "User", "ann")
		}
		a.wg.Go(func() {
			_, err := l.Wait(t.Context(), ann)
			assert.ErrorContains(t, err, "shut down")
		})
		time.Sleep(time.Second)
		require.NoError(t, l.Shutdown(t.Context()))
		assert.Equal(t, []string{"200 at 20s", "429 at 1s retry 1", "429 at 1s retry 1"}, a.result())
		assert.Equal(t, map[string]int64{"": 1}, used(t, l, ann))
	})
}

func TestShutdownWaitsForReportsThatHaveBegun(t *testing.T) {
	reports := make(chan struct{}, 1)
	report := func() {
		time.Sleep(time.Second)
		reports <- struct{}{}
	}
	for name, opts := range map[string]ratelimit.Options{
		"OnSettled": {Meters: metering.Meters, OnSettled: func(context.Context, ratelimit.Settlement) { report() }},
		"OnAlert":   {Meters: metering.Meters, OnAlert: func(context.Context, ratelimit.Alert) { report() }},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens, {Limit: 2, Period: ratelimit.Daily, Alerts: []int{50}}}}, opts)
				a := newArrivals()
				a.send(t.Context(), l.Handler(ok), "User", "ann")
				require.NoError(t, l.Shutdown(t.Context()))
				assert.Len(t, reports, 1)
				a.result()
				<-reports
			})
		})
	}
}

func TestShutdownEndsAWaitForABlockToEnd(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: hourly(9)})
		start := time.Now()
		require.NoError(t, l.SetOverride(t.Context(), ratelimit.Override{Key: "ann", Block: true, Until: start.Add(time.Hour)}))
		var wg sync.WaitGroup
		wg.Go(func() {
			_, err := l.Wait(t.Context(), ann)
			assert.ErrorContains(t, err, "shut down")
		})
		time.Sleep(time.Second)
		require.NoError(t, l.Shutdown(t.Context()))
		wg.Wait()
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestARequestThatShutdownSendsAwayIsToldItsTrueWait(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			{Limit: 1000, Window: time.Hour, Queue: time.Minute},
			{Limit: 1, Window: 20 * time.Second, Queue: time.Minute},
		}})
		handler := l.Handler(ok)
		send(handler, "GET /", "User", "ann")

		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				w := send(handler, "GET /", "User", "ann")
				assert.Equal(t, http.StatusTooManyRequests, w.Code)
				assert.Equal(t, "1", w.Header().Get("X-RateLimit-Limit"))
				assert.Equal(t, "18", w.Header().Get("Retry-After"))
			})
			time.Sleep(time.Second)
		}
		require.NoError(t, l.Shutdown(t.Context()))
		wg.Wait()
	})
}
