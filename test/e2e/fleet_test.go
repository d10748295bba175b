package e2e

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func monthly(limit int64) ratelimit.Quota {
	return ratelimit.Quota{Limit: limit, Period: ratelimit.Monthly}
}

// fleet is instances on default options that share their counts.
type fleet []*service

// startFleet returns four instances, which have each made one decision.
func startFleet(t *testing.T, connect func() redis.UniversalClient, quotas ...ratelimit.Quota) fleet {
	f := make(fleet, 4)
	for i := range f {
		f[i] = onDefaults(t, connect(), quotas...)
	}
	return f
}

// awaitCounted waits until each instance knows of all the others.
func (f fleet) awaitCounted() {
	for _, s := range f {
		redistest.Await(s.t, func() error {
			s.awaitExact()
			if counted := s.Health().Instances; counted != len(f) {
				return fmt.Errorf("%d instances were counted", counted)
			}
			return nil
		})
	}
}

func (f fleet) awaitWritten() {
	for _, s := range f {
		s.awaitWritten()
	}
}

// awaitDropped waits until each instance has logged lost replies, and returns their units.
func (f fleet) awaitDropped() (units int) {
	for _, s := range f {
		s.awaitLogged("dropped=")
		units += s.dropped()
	}
	return units
}

// spread makes n calls, taking the instances in turn, and returns how many passed.
func (f fleet) spread(n int, c ratelimit.Call) (admitted int) {
	for i := range n {
		admitted += f[i%len(f)].admits(1, c)
	}
	return admitted
}

// flood makes n calls on each instance, all instances at once, and returns how many passed.
func (f fleet) flood(n int, c ratelimit.Call) int {
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for _, s := range f {
		wg.Go(func() { admitted.Add(int64(s.admits(n, c))) })
	}
	wg.Wait()
	return int(admitted.Load())
}

func TestAFreezeGivesANearlyUsedMonthNoFreshAllowance(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ idle, frozen time.Duration }{
		"a second":         {frozen: time.Second},
		"after being idle": {frozen: time.Second, idle: 3500 * time.Millisecond},
		"a long freeze":    {frozen: pastReadTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			if c.idle+c.frozen > time.Second {
				needsLong(t)
			}
			t.Parallel()
			eachTopology(t, func(t *testing.T, connect connector, servers []*redistest.Server) {
				f := startFleet(t, func() redis.UniversalClient { return connect(new(network)) }, monthly(1000))
				f.awaitCounted()
				require.Equal(t, 990, f.spread(990, own("ann")))
				time.Sleep(c.idle)

				thaw, end := freeze(servers...), time.Now().Add(c.frozen)
				more := f.flood(1100, own("ann"))
				time.Sleep(time.Until(end))
				thaw()
				f.awaitWritten()
				more += f.flood(20, own("ann"))
				assert.GreaterOrEqual(t, more, 10)
				auditor := newAuditor(t, connect(new(network)), monthly(1000))
				if len(servers) > 1 && c.frozen == pastReadTimeout { // A cluster client gives its replies up.
					lost := f.awaitDropped()
					assert.LessOrEqual(t, more, 14+lost)
					assert.InDelta(t, 990+more, auditor.usage(own("ann"))[0], float64(lost))
					return
				}
				assert.LessOrEqual(t, more, 14)
				auditor.settlesAt(own("ann"), int64(990+more))
			})
		})
	}
}

func TestAFleetSharesWhatWasLeftOfAnHour(t *testing.T) {
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		quota := ratelimit.Per(100, time.Hour)
		f := startFleet(t, o.connect, quota)
		f.awaitCounted()
		callers := []struct {
			name             string
			reaches          fleet
			before, admitted int
			most             int
		}{
			{name: "new", reaches: f, most: 100},
			{name: "spread", reaches: f, before: 40, most: 110},
			{name: "used up", reaches: f, before: 100, most: 110},
			{name: "on one instance", reaches: f[:1], before: 40, most: 100},
		}
		for i, c := range callers {
			callers[i].admitted += c.reaches.spread(c.before, own(c.name))
		}
		o.begin()
		for i, c := range callers {
			callers[i].admitted += c.reaches.flood(150, own(c.name))
			assert.GreaterOrEqual(t, callers[i].admitted, 95, c.name)
			assert.LessOrEqual(t, callers[i].admitted, c.most, c.name)
		}
		o.end()
		f.awaitWritten()
		lost := 0
		if o.losesCalls {
			lost = f.awaitDropped()
		}
		for _, c := range callers {
			assert.LessOrEqual(t, c.admitted+c.reaches.flood(150, own(c.name)), c.most+lost, c.name)
		}
	})
}

func TestAFleetThatHasJustStartedSharesWhatWasLeft(t *testing.T) {
	server := redistest.Start(t)
	f := make(fleet, 4)
	for i := range f {
		f[i] = newInstance(t, server.Client(), ratelimit.Options{}, ratelimit.Per(100, time.Hour))
	}
	admitted := f.spread(40, own("ann"))
	server.Kill()
	admitted += f.flood(150, own("ann"))
	assert.InDelta(t, 100, admitted, 10)
}

func TestAUsedUpShareIsNoUsedUpMonth(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	f := startFleet(t, func() redis.UniversalClient { return server.Client() }, monthly(100))
	f.awaitCounted()
	counted, told := f[0], newInstance(t, server.Client(), ratelimit.Options{Instances: 4}, monthly(100))

	server.Freeze()
	var waiters sync.WaitGroup
	for user, s := range map[string]*service{"ann": counted, "bob": told} {
		assert.Equal(t, 25, s.admits(30, own(user)))
		wait := s.allow(own(user)).RetryAfter
		assert.Positive(t, wait)
		assert.LessOrEqual(t, wait, 5*time.Second)
		waiters.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*patient)
			defer cancel()
			d, err := s.Wait(ctx, own(user))
			assert.NoError(t, err)
			assert.EqualValues(t, 26, d.Binding.Used)
		})
	}
	time.Sleep(100 * time.Millisecond) // for the last waiter to be refused
	server.Thaw()
	waiters.Wait()
}

func TestFlappingGivesNoNewAllowance(t *testing.T) {
	needsLong(t)
	t.Parallel()
	eachOutage(t, func(t *testing.T, o outage) {
		services := map[string]*service{
			"sliding":  onDefaults(t, o.connect(), ratelimit.Per(10, time.Hour)),
			"calendar": onDefaults(t, o.connect(), monthly(10)),
		}
		admitted := map[string]int{}
		ask := func(n int) {
			for name, s := range services {
				admitted[name] += s.admits(n, own(name))
			}
		}
		ask(2)
		for range 4 {
			o.begin()
			ask(15)
			o.end()
			for _, s := range services {
				s.awaitExact()
			}
			ask(15)
		}
		assert.Equal(t, map[string]int{"sliding": 10, "calendar": 10}, admitted)
	})
}

func TestOverloadKeepsToTheBound(t *testing.T) {
	needsLong(t)
	const callers = 100
	s := onDefaults(t, redistest.Start(t).Client(), ratelimit.Per(1000, time.Hour))
	var admitted, degraded atomic.Int64
	var busy, done atomic.Bool
	var wg sync.WaitGroup
	// Each of these keeps a CPU for 10 ms at a time, so a goroutine that wakes waits past the Timeout.
	for range 40 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for !done.Load() {
				if !busy.Load() {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	for range callers {
		wg.Go(func() {
			for ; !done.Load(); time.Sleep(100 * time.Millisecond) {
				d := s.allow(own("ann"))
				if d.Allowed {
					admitted.Add(1)
				}
				if d.Degraded {
					degraded.Add(1)
				}
			}
		})
	}
	for range 3 {
		time.Sleep(200 * time.Millisecond)
		busy.Store(true)
		time.Sleep(time.Second)
		busy.Store(false)
	}
	done.Store(true)
	wg.Wait()
	s.awaitWritten()
	admitted.Add(int64(s.admits(1500, own("ann"))))
	t.Logf("admitted %d of 1,000; %d decisions were degraded", admitted.Load(), degraded.Load())
	assert.Positive(t, degraded.Load(), "the process was not busy enough")
	assert.Equal(t, []int64{admitted.Load()}, s.usage(own("ann")))
	assert.GreaterOrEqual(t, admitted.Load(), int64(1000))
	// Redis may have admitted one call of each caller whose reply was still unread.
	assert.LessOrEqual(t, admitted.Load(), int64(1000+callers))
}

func TestRefusedUserLeavesColleaguesAlone(t *testing.T) {
	needsLong(t)
	org, user := ratelimit.Quota{Limit: 200, Window: time.Hour, By: "org"}, ratelimit.Per(5, time.Hour)
	for name, quotas := range map[string][]ratelimit.Quota{"org first": {org, user}, "user first": {user, org}} {
		t.Run(name, func(t *testing.T) {
			client := redistest.StartCluster(t, 3).Client()
			opts := ratelimit.Options{Timeout: patient}
			fleet := []*service{newInstance(t, client, opts, quotas...), newInstance(t, client, opts, quotas...)}
			require.Equal(t, 5, fleet[0].admits(5, inOrg("noisy", 0)))

			var done atomic.Bool
			var wg sync.WaitGroup
			for i := range 32 {
				wg.Go(func() {
					for !done.Load() {
						// A new instance remembers no refusal, and so asks the cluster.
						s := fleet[i%2]
						if i%4 == 0 {
							s = newInstance(t, client, opts, quotas...)
						}
						assert.False(t, s.allow(inOrg("noisy", 0)).Allowed)
						time.Sleep(time.Millisecond)
					}
				})
			}
			admitted := 0
			for i := range 195 {
				admitted += fleet[i%2].admits(1, inOrg(fmt.Sprint(i), 0))
			}
			done.Store(true)
			wg.Wait()
			assert.Equal(t, 195, admitted)
			assert.False(t, fleet[0].allow(inOrg("late", 0)).Allowed)
			assert.Zero(t, fleet[0].used(own("late")))
		})
	}
}
