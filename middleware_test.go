package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// These tests show the middleware at work. Package test/api has all the others.

func TestMain(m *testing.M) { testkit.RunWithoutLeaks(m) }

func TestTimelines(t *testing.T) {
	type step struct {
		at         float64 // seconds
		retryAfter string  // "" for a request that passes
	}
	var everySecond []step
	for s := range 20 {
		everySecond = append(everySecond, step{float64(s), []string{"", "", "", "", "", "5", "4", "3", "2", "1"}[s%10]})
	}
	for name, test := range map[string]struct {
		quota ratelimit.Quota
		steps []step
	}{
		"the wait is true": {ratelimit.Per(10, time.Minute), []step{
			{0, ""}, {2, ""}, {4, ""}, {6, ""}, {8, ""}, {10, ""}, {12, ""}, {14, ""}, {16, ""}, {18, ""},
			{20, "40"}, {59, "1"}, {59.999, "1"}, {60, ""}, {60, "2"},
		}},
		"the wait rounds up":       {ratelimit.Per(1, 10*time.Second), []step{{0, ""}, {0.5, "10"}}},
		"the wait is at least one": {ratelimit.Per(5, time.Second), []step{{0, ""}, {0, ""}, {0, ""}, {0, ""}, {0, ""}, {0.8, "1"}, {1, ""}}},
		"refusals cost nothing":    {ratelimit.Per(5, 10*time.Second), everySecond},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				h := limited(t, s, test.quota)
				start := time.Now()
				for _, step := range test.steps {
					time.Sleep(time.Until(start.Add(time.Duration(step.at*1000+0.5) * time.Millisecond)))
					w := send(h, "ann")
					assert.Equal(t, step.retryAfter, w.Header().Get("Retry-After"), "at %v", step.at)
					assert.Equal(t, step.retryAfter == "", w.Code == http.StatusOK, "at %v", step.at)
				}
			})
		})
	}
}

func TestNoSpanAdmitsMoreThanTheLimit(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		h := limited(t, s, ratelimit.Per(20, time.Second))
		var admitted []time.Time
		for i := range 500 {
			if send(h, "ann").Code == http.StatusOK {
				admitted = append(admitted, time.Now())
			}
			time.Sleep(3 * time.Millisecond)
			if i == 0 {
				time.Sleep(900 * time.Millisecond)
			}
		}
		require.Len(t, admitted, 41)
		for i := range admitted[20:] {
			assert.GreaterOrEqual(t, admitted[i+20].Sub(admitted[i]), time.Second)
		}
	})
}

func TestInstancesShareACountOnAFrozenClock(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		q := ratelimit.Per(5, time.Minute)
		instances := []http.Handler{limited(t, s, q), limited(t, s, q)}
		assert.Equal(t, 5, testkit.Passing(1, 20, func(i int) bool { return send(instances[i%2], "ann").Code == http.StatusOK }))
	})
}

func TestFourLimitersOnOneRedisAdmitExactlyTheLimit(t *testing.T) {
	server := redistest.Start(t)
	var instances []http.Handler
	for range 4 {
		s := redisstore.New(server.Client(), nil)
		instances = append(instances, limited(t, s, ratelimit.Per(100, time.Hour)))
	}
	for round := range 3 {
		assert.Equal(t, 100, testkit.Passing(64, 2000, func(i int) bool {
			return send(instances[i%4], fmt.Sprint(round)).Code == http.StatusOK
		}))
	}
}

// eachStore runs a test on a fake clock, on both stores.
func eachStore(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("memstore", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, memstore.New(nil)) })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			_, client := redistest.Mini(t)
			test(t, redisstore.New(client, nil))
		})
	})
}

// limited returns a new instance of a service with one quota. Its long Timeout keeps a
// stalled test machine from passing for an outage.
func limited(t *testing.T, s store.Store, q ratelimit.Quota) http.Handler {
	opts := &ratelimit.Options{User: ratelimit.Header("User"), Timeout: 10 * time.Second}
	l, err := ratelimit.New(s, ratelimit.Policy{Default: []ratelimit.Quota{q}}, opts)
	require.NoError(t, err)
	return l.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func send(h http.Handler, user string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("User", user)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}
