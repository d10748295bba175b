package topcallers_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/topcallers"
)

var perMinute = []ratelimit.Usage{{By: "user", Limit: 10, Window: time.Minute}}

func event(user string, allowed bool) ratelimit.Event {
	return ratelimit.Event{
		Call:     ratelimit.Call{User: user},
		Decision: ratelimit.Decision{Allowed: allowed, Route: "GET /", Binding: perMinute[0], Quotas: perMinute},
	}
}

func observe(top *topcallers.Tracker, times int, e ratelimit.Event) {
	for range times {
		top.Observe(context.Background(), e)
	}
}

func TestACallerIsTheIdentityThatWasCounted(t *testing.T) {
	type (
		quotas  = []ratelimit.Quota
		calls   = []ratelimit.Call
		callers = []topcallers.Caller
	)
	ann := ratelimit.Call{User: "ann", IP: "203.0.113.7"}
	inOrg := ratelimit.Call{User: "ann", Keys: map[string]string{"org": "acme"}}
	for name, c := range map[string]struct {
		policy     ratelimit.Policy
		ipv6Prefix int
		calls      calls
		want       callers
	}{
		"an address, though there is a user": {
			policy: ratelimit.Policy{Default: quotas{{Limit: 1, Window: 90 * time.Second, By: "ip"}}},
			calls:  calls{ann, {User: "bob", IP: "[64:ff9b::203.0.113.7]:443"}},
			want:   callers{{By: "ip", Key: "203.0.113.7", Quota: "1/1m30s", Requests: 2, Refused: 1}},
		},
		"a network, for lack of a key and a user": {
			policy: ratelimit.Policy{Default: quotas{{Limit: 1, Period: ratelimit.Monthly, By: "org"}}},
			calls:  calls{{IP: "2001:db8::1"}, {IP: "2001:db8::2"}},
			want:   callers{{By: "ip", Key: "2001:db8::/64", Quota: "1/month", Requests: 2, Refused: 1}},
		},
		"a wider network": {
			policy: ratelimit.Policy{Default: quotas{{Limit: 1, InFlight: true, Label: "jobs"}}}, ipv6Prefix: 48,
			calls: calls{{IP: "2001:db8:0:1::1"}, {IP: "2001:db8:0:2::1"}},
			want:  callers{{By: "ip", Key: "2001:db8::/48", Quota: "jobs: 1 in flight", Requests: 2, Refused: 1}},
		},
		"an organisation that is over its limit, and its user": {
			policy: ratelimit.Policy{Default: quotas{ratelimit.Per(9, time.Hour), ratelimit.Per(99, 2*time.Hour), {Limit: 1, Window: time.Hour, By: "org"}}},
			calls:  calls{inOrg, inOrg},
			want: callers{
				{By: "org", Key: "acme", Quota: "1/1h", Requests: 2, Refused: 1},
				{By: "user", Key: "ann", Quota: "9/1h", Requests: 2},
			},
		},
		"everybody": {
			policy: ratelimit.Policy{AllRoutes: quotas{{Limit: 1, Window: time.Hour, By: "all"}}},
			calls:  calls{{AllRoutes: true}, {AllRoutes: true}},
			want:   callers{{By: "all", Quota: "all_routes: 1/1h", Requests: 2, Refused: 1}},
		},
		"a dry run": {
			policy: ratelimit.Policy{Default: quotas{ratelimit.Per(1, time.Hour)}, DryRun: true},
			calls:  calls{ann, ann},
			want:   callers{{By: "user", Key: "ann", Quota: "1/1h", Requests: 2}},
		},
		"banned": {
			policy: ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Minute, Ban: time.Hour}}},
			calls:  calls{ann, ann, ann},
			want:   callers{{By: "user", Key: "ann", Quota: "1/1m", Requests: 3, Refused: 2, Banned: true}},
		},
		"blocked": {
			policy: ratelimit.Policy{Default: quotas{ratelimit.Per(1, time.Hour)}, Overrides: []ratelimit.Override{{By: "ip", Key: "203.0.113.0/24", Block: true}}},
			calls:  calls{ann, {IP: ann.IP}},
			want: callers{
				{By: "ip", Key: "203.0.113.7", Requests: 2, Refused: 2, Blocked: true},
			},
		},
		"one blocked user of an organisation": {
			policy: ratelimit.Policy{
				Default:   quotas{{Limit: 9, Window: time.Hour, By: "org"}},
				Overrides: []ratelimit.Override{{Key: "ann", Block: true}, {By: "org", Key: "other", Block: true}, {By: "ip", Key: "192.0.2.1", Block: true}},
			},
			calls: calls{{User: "ann", IP: ann.IP, Keys: inOrg.Keys}},
			want:  callers{{By: "user", Key: "ann", Requests: 1, Refused: 1, Blocked: true}},
		},
		"a bucket": {
			policy: ratelimit.Policy{Default: quotas{{Limit: 60, Window: time.Minute, Burst: 1}}},
			calls:  calls{ann, ann},
			want:   callers{{By: "user", Key: "ann", Quota: "burst of 1", Requests: 2, Refused: 1}},
		},
		"an error": {calls: calls{ann}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				top := topcallers.New(&topcallers.Options{IPv6Prefix: c.ipv6Prefix})
				limiter, err := ratelimit.New(memstore.New(nil), c.policy, &ratelimit.Options{
					Observe: top.Observe, IPv6Prefix: c.ipv6Prefix, Keys: map[string]ratelimit.KeyFunc{"org": nil},
				})
				require.NoError(t, err)
				var total topcallers.Interval
				for _, call := range c.calls {
					call.Route = "job"
					if d, err := limiter.Allow(t.Context(), call); d.Allowed {
						total.Allowed++
					} else if err == nil {
						total.Refused++
					}
				}
				var refused callers
				for i := range c.want {
					c.want[i].Route = "job"
					if c.want[i].Refused > 0 {
						refused = append(refused, c.want[i])
					}
				}
				total.Start = time.Now().Round(0)
				assert.Equal(t, topcallers.Snapshot{Heaviest: c.want, MostRefused: refused, Intervals: []topcallers.Interval{total}}, top.Snapshot())
			})
		})
	}
}

func TestEachListShowsItsOwnUsualRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(nil)
		for _, route := range strings.Fields("a read read login read login read read c") {
			e := event("ann", route != "login")
			e.Decision.Route = route
			observe(top, 1, e)
			time.Sleep(25 * time.Second)
		}
		s := top.Snapshot()
		assert.Equal(t, "read", s.Heaviest[0].Route)
		assert.Equal(t, "login", s.MostRefused[0].Route)
	})
}

func TestOnlyTenMinutesCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top, start := topcallers.New(nil), time.Now()
		observe(top, 5, event("ann", false))
		time.Sleep(9*time.Minute + 59*time.Second)
		observe(top, 2, event("ann", true))
		s := top.Snapshot()
		assert.EqualValues(t, 7, s.Heaviest[0].Requests)
		require.Len(t, s.Intervals, 60)
		assert.EqualValues(t, 5, s.Intervals[0].Refused)
		assert.EqualValues(t, 2, s.Intervals[59].Allowed)

		time.Sleep(time.Second)
		observe(top, 1, event("ann", true))
		s = top.Snapshot()
		assert.EqualValues(t, 3, s.Heaviest[0].Requests)
		assert.Empty(t, s.MostRefused)
		assert.Equal(t, time.Minute, s.Intervals[0].Start.Sub(start))

		time.Sleep(time.Hour)
		assert.Empty(t, top.Snapshot().Heaviest)
	})
}

func TestAFloodPushesOutNoHeavyCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(&topcallers.Options{Top: 3})
		observe(top, 50, event("early", false))
		// These callers take every protected row, so the late one has to catch up with them.
		for i := range 1000 {
			observe(top, 20, event(fmt.Sprint("regular ", i), false))
		}
		for i := range 100_000 {
			observe(top, 1, event(strconv.Itoa(i), false))
			if i%200 == 0 {
				observe(top, 1, event("late", false))
			}
		}
		s := top.Snapshot()
		for _, list := range [][]topcallers.Caller{s.Heaviest, s.MostRefused} {
			require.Len(t, list, 3)
			assert.Equal(t, []string{"late", "early"}, []string{list[0].Key, list[1].Key})
			assert.InDelta(t, 475, list[0].Refused, 25)
			assert.EqualValues(t, 50, list[1].Refused)
		}
	})
}

func TestCountsAreNeverTooHigh(t *testing.T) {
	top := topcallers.New(nil)
	users, made := make([]string, 40_000), map[string]int64{}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1e6)
	for i := range users {
		users[i] = strconv.FormatUint(zipf.Uint64(), 10)
		made[users[i]]++
	}
	var wg sync.WaitGroup
	for part := range 4 {
		wg.Go(func() {
			for i, user := range users[part*10_000:][:10_000] {
				observe(top, 1, event(user, true))
				if i%5000 == 0 {
					top.Snapshot()
				}
			}
		})
	}
	wg.Wait()
	heaviest := top.Snapshot().Heaviest
	require.Len(t, heaviest, 20)
	assert.Equal(t, "0", heaviest[0].Key)
	for _, c := range heaviest {
		assert.LessOrEqual(t, c.Requests, made[c.Key])
		assert.Greater(t, c.Requests, made[c.Key]*9/10)
	}
}

func BenchmarkObserve(b *testing.B) {
	for _, c := range []struct {
		name    string
		users   int
		allowed bool
	}{{"one caller", 1, true}, {"500 callers", 500, true}, {"flood of refused callers", 1 << 17, false}} {
		b.Run(c.name, func(b *testing.B) {
			top, users := topcallers.New(nil), make([]string, c.users)
			for i := range users {
				users[i] = "user-" + strconv.Itoa(i)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				top.Observe(b.Context(), event(users[i%len(users)], c.allowed))
			}
		})
	}
}

// TestMemoryIsBounded fills every table of every minute with the longest identities.
func TestMemoryIsBounded(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		before, top := heap(), topcallers.New(nil)
		for i := range 60_000 {
			observe(top, 1, event(strconv.Itoa(i)+strings.Repeat("x", 1000), false))
			if i%5000 == 0 {
				time.Sleep(time.Minute)
			}
		}
		taken := heap() - before
		t.Logf("%d bytes", taken)
		assert.Less(t, taken, int64(10e6))
		runtime.KeepAlive(top)
	})
}
