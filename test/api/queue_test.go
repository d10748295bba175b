package api_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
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

// arrivals sends requests one after another without waiting for their answers.
type arrivals struct {
	start   time.Time
	wg      sync.WaitGroup
	answers []*string
}

func newArrivals() *arrivals { return &arrivals{start: time.Now()} }

func (a *arrivals) send(ctx context.Context, h http.Handler, headers ...string) {
	answer := new(string)
	a.answers = append(a.answers, answer)
	a.wg.Go(func() {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, request("GET /", headers...).WithContext(ctx))
		*answer = fmt.Sprint(w.Code, " at ", time.Since(a.start))
		if wait := w.Header().Get("Retry-After"); wait != "" {
			*answer += " retry " + wait
		}
	})
	synctest.Wait()
}

// result returns each request's status and when it came, in order of arrival.
func (a *arrivals) result() (answers []string) {
	a.wg.Wait()
	for _, answer := range a.answers {
		answers = append(answers, *answer)
	}
	return answers
}

func taking(d time.Duration, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(d)
		w.WriteHeader(status)
	}
}

func TestAQueueServesInOrderAndChargesOnce(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		quota ratelimit.Quota
		work  time.Duration
		want  []string
	}{
		"sliding": {
			ratelimit.Quota{Limit: 1, Window: s, Queue: 2 * s}, 0,
			[]string{"200 at 0s", "200 at 1s", "200 at 2s", "429 at 0s retry 3", "429 at 0s retry 3"},
		},
		"several at once": {
			ratelimit.Quota{Limit: 3, Window: s, Queue: s}, 0,
			[]string{"200 at 0s", "200 at 0s", "200 at 0s", "200 at 1s", "200 at 1s", "200 at 1s", "429 at 0s retry 2"},
		},
		"bucket": {
			ratelimit.Quota{Limit: 10, Window: s, Burst: 2, Queue: s / 4}, 0,
			[]string{"200 at 0s", "200 at 0s", "200 at 100ms", "200 at 200ms", "429 at 0s retry 1"},
		},
		"slots": {
			ratelimit.Quota{Limit: 1, InFlight: true, Queue: 5 * s}, 2 * s,
			[]string{"200 at 2s", "200 at 4s", "200 at 6s", "429 at 5s retry 1", "429 at 5s retry 1"},
		},
		"a day that ends too late": {
			ratelimit.Quota{Limit: 1, Period: ratelimit.Daily, Queue: time.Minute}, 0,
			[]string{"200 at 0s", "429 at 0s retry 86400"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, counts store.Store) {
				var decisions atomic.Int64
				total := ratelimit.Quota{Limit: 99, Window: time.Hour, Name: "total"}
				l := newLimiter(t, counts, ratelimit.Policy{Default: quotas{test.quota, total}},
					ratelimit.Options{Observe: observer(func(ratelimit.Event) { decisions.Add(1) })})
				a := newArrivals()
				for range test.want {
					a.send(t.Context(), l.Handler(taking(test.work, 200)), "User", "ann")
				}
				assert.Equal(t, test.want, a.result())
				assert.EqualValues(t, len(test.want), decisions.Load())
				assert.EqualValues(t, strings.Count(fmt.Sprint(test.want), "200 at"), used(t, l, ann)["total"])
			})
		})
	}
}

func TestLimitAndCheckHoldToo(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{})
		limited := l.Limit("job", ratelimit.Quota{Limit: 1, Window: time.Second, Queue: time.Minute})(ok)
		checking := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.Check(w, r, ratelimit.Call{Route: "job"}) })
		a := newArrivals()
		for _, h := range []http.Handler{limited, checking, limited} {
			a.send(t.Context(), h, "User", "ann")
		}
		assert.False(t, allow(t, l, ratelimit.Call{User: "ann", Route: "job"}).Allowed, "Allow does not wait")
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "200 at 2s"}, a.result())
	})
}

func TestARequestIsHeldOnlyIfEveryQuotaThatRefusesHasAQueue(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		h := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Second, By: "all", Queue: time.Minute}, per(1, time.Hour)}}).Handler(ok)
		a := newArrivals()
		for _, user := range []string{"ann", "ann", "bob", "ann", "cy"} {
			a.send(t.Context(), h, "User", user)
		}
		assert.Equal(t, []string{"200 at 0s", "429 at 0s retry 3600", "200 at 1s", "429 at 0s retry 3600", "200 at 2s"}, a.result())
	})
}

func TestAQueueFreesAClientThatHangsUp(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			{Limit: 1, Window: 10 * time.Second, Queue: time.Minute}, {Limit: 9, Window: time.Hour, Name: "attempts", CountDenied: true},
		}})
		leaving, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, hangUp)
		a := newArrivals()
		for _, ctx := range []context.Context{t.Context(), leaving, t.Context(), leaving} {
			a.send(ctx, l.Handler(ok), "User", "ann")
		}
		got := a.result()
		assert.Equal(t, []string{"200 at 0s", "200 at 10s"}, []string{got[0], got[2]})
		assert.Contains(t, got[1], "429 at 1s")
		assert.Contains(t, got[3], "429 at 1s")
		assert.EqualValues(t, 2, used(t, l, ann)["attempts"])
	})
}

func TestAHeldPostKeepsItsBodyAndItsHangUpIsSeen(t *testing.T) {
	decided := make(chan bool, 3)
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Queue: time.Minute}}},
		ratelimit.Options{Observe: observer(func(e ratelimit.Event) { decided <- e.Decision.Allowed })})
	slot := allow(t, l, ratelimit.Call{IP: "127.0.0.1"})
	<-decided
	arrived := make(chan struct{}, 2)
	echo := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		echo.ServeHTTP(w, r)
	}))
	defer server.Close()
	answers := make(chan string)
	post := func(ctx context.Context) {
		var body []byte
		r, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader("hello"))
		if response, err := server.Client().Do(r); err == nil {
			body, _ = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		answers <- string(body)
	}

	leaving, hangUp := context.WithCancel(t.Context())
	go post(t.Context())
	go post(leaving)
	<-arrived
	<-arrived
	hangUp()
	assert.Empty(t, <-answers)
	select {
	case allowed := <-decided:
		assert.False(t, allowed)
	case <-time.After(10 * time.Second):
		t.Error("the request is still held")
	}
	require.NoError(t, l.Release(t.Context(), slot))
	assert.Equal(t, "hello", <-answers)
}

func TestAQueueStaysInBoundsUnderAFlood(t *testing.T) {
	for users, bound := range map[int]int64{1: 1000, 20: 10_000} {
		onRemote(t, func(t *testing.T, s *remote) {
			l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Queue: time.Minute}}})
			var slots []ratelimit.Decision
			var requests []*http.Request
			for user := range users {
				slots = append(slots, allow(t, l, ratelimit.Call{User: fmt.Sprint(user)}))
				requests = append(requests, request("GET /", "User", fmt.Sprint(user)))
			}
			var inside, served atomic.Int64
			h := l.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
			flood := 100_000 / min(users, 5)
			for i := range flood {
				inside.Add(1)
				go func() {
					h.ServeHTTP(httptest.NewRecorder(), requests[i%users].WithContext(t.Context()))
					inside.Add(-1)
				}()
				if i%500 == 0 {
					synctest.Wait()
				}
			}
			synctest.Wait()
			assert.Equal(t, bound, inside.Load())
			assert.Less(t, s.takes.Load(), int64(2000), "the flood has reached the store")

			for _, slot := range slots {
				require.NoError(t, l.Release(t.Context(), slot))
			}
			synctest.Wait()
			assert.Equal(t, bound, served.Load())
		})
	}
}

// slowTakes is a store that is a round trip away.
type slowTakes struct{ store.Store }

func (s slowTakes) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	time.Sleep(10 * time.Millisecond)
	return s.Store.Take(ctx, mode, charges)
}

func TestAQueueDrainsFasterThanARoundTripARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newLimiter(t, slowTakes{memstore.New(nil)}, ratelimit.Policy{Default: quotas{{Limit: 500, Window: time.Second, Queue: 2 * time.Second}}}).Handler(ok)
		start := time.Now()
		assert.Equal(t, 1000, testkit.Passing(1000, 1000, func(int) bool { return send(h, "GET /").Code == 200 }))
		assert.Less(t, time.Since(start), 1200*time.Millisecond)
	})
}

func TestOnlyTheLastRefusalOfAHeldRequestCounts(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			{Limit: 1, Window: 2 * time.Second, Queue: time.Second, Ban: time.Hour}, {Limit: 9, Window: time.Hour, Name: "attempts", CountDenied: true},
		}})
		h := l.Handler(ok)
		assert.Equal(t, 200, send(h, "GET /", "User", "ann").Code)
		time.Sleep(1500 * time.Millisecond)
		assert.Equal(t, 200, send(h, "GET /", "User", "ann").Code)
		assert.Equal(t, "3600", send(h, "GET /", "User", "ann").Header().Get("Retry-After"))
		assert.EqualValues(t, 3, used(t, l, ann)["attempts"])
	})
}

func TestARequestThatIsTurnedAwayIsCountedAsDenied(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			{Limit: 1, Window: time.Second, Queue: time.Second}, {Limit: 9, Window: time.Hour, Name: "attempts", CountDenied: true},
		}})
		a := newArrivals()
		for range 3 {
			a.send(t.Context(), l.Handler(ok), "User", "ann")
		}
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "429 at 0s retry 2"}, a.result())
		assert.EqualValues(t, 3, used(t, l, ann)["attempts"])
	})
}

func TestAHeldRequestMeetsABlockAndOutlastsAnOutage(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := sharing(t, s, 0, nil, ratelimit.Quota{Limit: 1, Window: 10 * time.Second, Queue: time.Minute})
		a := newArrivals()
		for _, user := range []string{"ann", "ann", "bob", "bob"} {
			a.send(t.Context(), l.Handler(ok), "User", user)
		}
		require.NoError(t, l.SetOverride(t.Context(), ratelimit.Override{Key: "bob", Block: true, Until: time.Now().Add(time.Hour)}))
		s.link.Store(linkRefused)
		assert.Equal(t, []string{"200 at 0s", "200 at 10s", "200 at 0s", "429 at 0s retry 3600"}, a.result())
	})
}

func TestInstancesThatQueueShareOneRate(t *testing.T) {
	everyStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{
			{Limit: 100, Window: time.Second, Burst: 1, Queue: time.Minute}, {Limit: 99, Window: time.Hour, Name: "total"},
		}}
		fleet := []*ratelimit.Limiter{newLimiter(t, s, p), newLimiter(t, s, p)}
		start := time.Now()
		assert.Equal(t, 20, testkit.Passing(20, 20, func(i int) bool { return send(fleet[i%2].Handler(ok), "GET /", "User", "ann").Code == 200 }))
		assert.GreaterOrEqual(t, time.Since(start), 189*time.Millisecond)
		assert.EqualValues(t, 20, used(t, fleet[0], ann)["total"])
	})
}

func TestAHeldRequestIsServedWhenACrowdedCountHasRoom(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		const window = 505 * time.Millisecond
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Window: window, Meter: "tokens", Queue: time.Second}}}, metering)
		start := time.Now()
		require.True(t, allow(t, l, spending(1)).Allowed)
		assert.Equal(t, 200, send(l.Handler(ok), "GET /", "User", "ann").Code)
		assert.Equal(t, window, time.Since(start))
	})
}

func TestAQuotaWithRoomDoesNotShortenAnothersQueue(t *testing.T) {
	for name, roomy := range map[string]ratelimit.Quota{
		"Statuses":        {Limit: 99, Window: time.Hour, By: "ip", Statuses: []string{"401"}},
		"a shorter Queue": {Limit: 99, Window: time.Hour, By: "ip", Queue: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := ratelimit.Policy{Default: quotas{roomy, {Limit: 1, InFlight: true, Queue: time.Minute}}}
				h := newLimiter(t, slowTakes{memstore.New(nil)}, p).Handler(taking(time.Second, 200))
				a := newArrivals()
				for i := range 20 {
					a.send(t.Context(), h, "User", fmt.Sprint(i%2))
					time.Sleep(3 * time.Millisecond)
				}
				assert.NotContains(t, fmt.Sprint(a.result()), "429")
			})
		})
	}
}

func TestAQuotaWithRoomDoesNotLengthenAnothersQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := ratelimit.Policy{Default: quotas{{Limit: 99, Window: time.Hour, Queue: time.Minute}, {Limit: 1, InFlight: true, Queue: time.Second}}}
		h := newLimiter(t, slowTakes{memstore.New(nil)}, p).Handler(taking(time.Minute, 200))
		a := newArrivals()
		for range 20 {
			a.send(t.Context(), h, "User", "ann")
			time.Sleep(3 * time.Millisecond)
		}
		for _, answer := range a.result()[1:] {
			assert.Regexp(t, `^429 at 1(\.[01]\d*)?s`, answer)
		}
	})
}

func TestRightPasswordsThatLeaveAQueueTogetherAllPass(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 10, Window: 5 * time.Second, Queue: time.Minute}, fiveFailures}})
		for range 10 {
			send(l.Handler(answering(200)), "GET /", "User", "ann")
		}
		a := newArrivals()
		for range 10 {
			a.send(t.Context(), l.Handler(taking(100*time.Millisecond, 200)), "User", "ann")
		}
		assert.NotContains(t, fmt.Sprint(a.result()), "429")
	})
}

func TestABucketHoldsASmallCostBehindALargeOne(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{})
		q := ratelimit.Quota{Name: "points", Limit: 10, Window: time.Second, Burst: 20, Queue: 3 * time.Second}
		small := l.Limit("small", q)(ok)
		q.Cost = 20
		large := l.Limit("large", q)(ok)
		a := newArrivals()
		for _, h := range []http.Handler{large, large, small, large} {
			a.send(t.Context(), h, "User", "ann")
		}
		assert.Equal(t, []string{"200 at 0s", "200 at 2s", "200 at 2.1s", "429 at 0s retry 5"}, a.result())
	})
}

func TestAQueuesBoundIsThatOfTheCountInTheWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{
			fiveFailures, {Limit: 1, InFlight: true, By: "all", Queue: time.Minute},
		}})
		allow(t, l, ann)
		var held atomic.Int64
		for i := range 1500 {
			held.Add(1)
			go func() {
				l.Handler(ok).ServeHTTP(httptest.NewRecorder(), request("GET /", "User", fmt.Sprint(i%2)).WithContext(t.Context()))
				held.Add(-1)
			}()
			synctest.Wait()
		}
		assert.EqualValues(t, 1000, held.Load())
	})
}

func TestTheHoldForChargesInProgressRunsForAWholeQueueAtOnce(t *testing.T) {
	bucket := ratelimit.Quota{Limit: 10, Window: time.Second, Burst: 1, Queue: time.Minute}
	eachStore(t, func(t *testing.T, s store.Store) {
		h := newLimiter(t, s, ratelimit.Policy{Default: quotas{bucket, fiveFailures}}).Handler(taking(time.Minute, 200))
		a := newArrivals()
		for range 10 {
			a.send(t.Context(), h, "User", "ann")
		}
		for _, answer := range a.result()[5:] {
			assert.Equal(t, "429 at 2.5s retry 1", answer)
		}
	})
}

func TestChargesInProgressThatComeAndGoDoNotShortenAQueue(t *testing.T) {
	bucket := ratelimit.Quota{Limit: 10, Window: time.Second, Burst: 1, Queue: time.Minute}
	synctest.Test(t, func(t *testing.T) {
		h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{bucket, fiveFailures}}).Handler(taking(700*time.Millisecond, 200))
		a := newArrivals()
		for range 60 {
			a.send(t.Context(), h, "User", "ann")
			time.Sleep(37 * time.Millisecond)
		}
		assert.NotContains(t, fmt.Sprint(a.result()), "429")
	})
}

func TestAQueueKeepsItsOrderWhereASecondCountHasLessRoom(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 50, Window: 5 * time.Second, Queue: time.Minute}, fiveFailures}})
		for range 50 {
			send(l.Handler(answering(200)), "GET /", "User", "ann")
		}
		a := newArrivals()
		for range 50 {
			a.send(t.Context(), l.Handler(taking(time.Minute, 200)), "User", "ann")
		}
		assert.NotContains(t, fmt.Sprint(a.result()[:5]), "429")
	})
}

func TestAClientThatHangsUpDuringAnotherInstancesTurnIsNotCharged(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Queue: time.Minute}, {Limit: 9, Window: time.Hour, Name: "total"}}}
		l := newLimiter(t, s, p, ratelimit.Options{Instances: 2})
		leaving, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(2020*time.Millisecond, hangUp)
		a := newArrivals()
		for _, ctx := range []context.Context{t.Context(), t.Context(), leaving} {
			a.send(ctx, l.Handler(taking(1005*time.Millisecond, 200)), "User", "ann") // it ends between two polls
		}
		assert.Equal(t, []string{"200 at 1.005s", "200 at 2.01s", "429 at 2.02s retry 1"}, a.result())
		assert.EqualValues(t, 2, used(t, l, ann)["total"])
	})
}
