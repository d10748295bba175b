package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// backend is where a fleet keeps its counts.
type backend struct {
	connect func() store.Store // for one instance
	servers []*redistest.Server
	down    atomic.Bool // for memstore, which has no servers
}

// eachBackend runs a test on memstore, one Redis and, with -long, a Cluster.
func eachBackend(t *testing.T, test func(*testing.T, *backend)) {
	t.Run("memstore", func(t *testing.T) {
		b := new(backend)
		shared := failingMemory{memstore.New(nil), &b.down}
		b.connect = func() store.Store { return shared }
		test(t, b)
	})
	t.Run("redis", func(t *testing.T) {
		server := redistest.Start(t)
		test(t, &backend{
			connect: func() store.Store { return redisstore.New(server.Client(), nil) },
			servers: []*redistest.Server{server},
		})
	})
	t.Run("cluster", func(t *testing.T) {
		needsLong(t)
		cluster := redistest.StartCluster(t, 3)
		test(t, &backend{
			connect: func() store.Store { return redisstore.New(cluster.Client(), nil) },
			servers: cluster.Masters,
		})
	})
}

// during runs f while the backend does not answer.
func (b *backend) during(f func()) {
	b.down.Store(true)
	defer b.down.Store(false)
	for _, server := range b.servers {
		server.Freeze()
		defer server.Thaw()
	}
	f()
}

type failingMemory struct {
	store.Store
	down *atomic.Bool
}

func (s failingMemory) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	if s.down.Load() {
		return nil, store.ErrNotApplied
	}
	return s.Store.Take(ctx, mode, charges)
}

func (s failingMemory) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	if s.down.Load() {
		return nil, store.ErrNotApplied
	}
	return s.Store.Adjust(ctx, changes)
}

// trio is three instances of one service.
type trio struct {
	t         *testing.T
	instances [3]*ratelimit.Limiter

	mu     sync.Mutex
	alerts []string
}

// newTrio starts instances that know the key "org" and the meter "tokens". It returns
// once they have counted each other.
func newTrio(t *testing.T, b *backend, routes map[string][]ratelimit.Quota, opts ratelimit.Options) *trio {
	f := &trio{t: t}
	opts.User = ratelimit.Header("User")
	opts.Keys = map[string]ratelimit.KeyFunc{"org": nil}
	opts.Meters = map[string]func(*http.Request) int64{"tokens": nil}
	opts.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	opts.Timeout = loadTimeout
	opts.OnAlert = func(_ context.Context, a ratelimit.Alert) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.alerts = append(f.alerts, fmt.Sprintf("%s: %d%% of %d", a.Call.User, a.Percent, a.Usage.Limit))
	}
	routes["probe"] = []ratelimit.Quota{ratelimit.Per(1e9, time.Second)}
	for i := range f.instances {
		l, err := ratelimit.New(b.connect(), ratelimit.Policy{Routes: routes}, &opts)
		require.NoError(t, err)
		f.instances[i] = l
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			assert.NoError(t, l.Shutdown(ctx))
		})
	}
	f.awaitHealth()
	return f
}

// awaitHealth waits until every instance goes by the store, knows the others, and has nothing to write.
func (f *trio) awaitHealth() {
	f.t.Helper()
	redistest.Await(f.t, func() (err error) {
		for i, l := range f.instances {
			_, probeErr := l.Allow(f.t.Context(), ratelimit.Call{Route: "probe", User: "probe"})
			if health := l.Health(); probeErr != nil || health != (ratelimit.Health{Instances: 3}) {
				err = fmt.Errorf("instance %d: %+v", i, health)
			}
		}
		return err
	})
}

// spread makes n calls, 12 at a time and on all instances, and returns how many said yes.
func (f *trio) spread(n int, call func(l *ratelimit.Limiter, i int) bool) int {
	const workers = 12
	var yes atomic.Int64
	together(workers, func(worker int) bool {
		for i := worker; i < n; i += workers {
			if call(f.instances[worker%3], i) {
				yes.Add(1)
			}
		}
		return true
	})
	return int(yes.Load())
}

// decide asks again after a stall, which a busy machine can cause at any time.
func (f *trio) decide(l *ratelimit.Limiter, c ratelimit.Call) (d ratelimit.Decision) {
	assert.Eventually(f.t, func() bool {
		var err error
		d, err = l.Allow(f.t.Context(), c)
		return err == nil
	}, 10*time.Second, 10*time.Millisecond)
	return d
}

func (f *trio) admit(n int, c ratelimit.Call) int {
	return f.spread(n, func(l *ratelimit.Limiter, _ int) bool { return f.decide(l, c).Allowed })
}

// holds waits until the store has this usage of a call's quotas, and nothing is left to write.
func (f *trio) holds(c ratelimit.Call, want ...int64) {
	f.t.Helper()
	f.awaitHealth()
	redistest.Await(f.t, func() error {
		d, err := f.instances[0].Peek(f.t.Context(), c)
		var used []int64
		for _, u := range d.Quotas {
			used = append(used, u.Used)
		}
		if !slices.Equal(used, want) {
			return errors.Join(err, fmt.Errorf("the store holds %v, not %v", used, want))
		}
		return nil
	})
}

// alerted checks the alerts since it was last called.
func (f *trio) alerted(want ...string) {
	f.t.Helper()
	assert.Eventually(f.t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.alerts) >= len(want)
	}, 5*time.Second, 5*time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.ElementsMatch(f.t, want, f.alerts)
	f.alerts = nil
}

// Under OutageDeny a stall admits nobody, so a test can count what passes.
const strictly = ratelimit.OutageDeny

// The scenarios share their servers, since a Cluster is slow to start. Each has customers of its own.
func TestAFleetSells(t *testing.T) {
	eachBackend(t, func(t *testing.T, b *backend) {
		t.Run("each alert fires once", func(t *testing.T) { alertsFireOnce(t, b) })
		t.Run("overage is exact", func(t *testing.T) { overageIsExact(t, b) })
		t.Run("credits are exact", func(t *testing.T) { creditsAreExact(t, b) })
		t.Run("SetUsed holds", func(t *testing.T) { setUsedHolds(t, b) })
		t.Run("a refusal charges no soft quota", func(t *testing.T) { refusalChargesNoSoftQuota(t, b) })
		if len(b.servers) > 0 {
			t.Run("lost usage is put back", func(t *testing.T) { lostUsageIsPutBack(t, b) })
		}
	})
}

func alertsFireOnce(t *testing.T, b *backend) {
	f := newTrio(t, b, map[string][]ratelimit.Quota{"chat": {{
		Limit: 1000, Plans: map[string]int64{"pro": 3000}, Period: ratelimit.Monthly, Soft: true, Alerts: []int{50, 80, 100},
		Meter: "tokens", Cost: 2000, Statuses: []string{"2xx"},
	}}}, ratelimit.Options{})
	ann := ratelimit.Call{Route: "chat", User: "ann"}
	run := func(l *ratelimit.Limiter, outcome error) ratelimit.Decision {
		d := f.decide(l, ann)
		assert.Equal(t, outcome, l.Run(t.Context(), d, func(ctx context.Context) error {
			ratelimit.SetCost(ctx, "tokens", 10)
			return outcome
		}))
		return d
	}
	// serve adds 10 tokens a request, among as many requests that fail and are free.
	serve := func(requests int) {
		f.spread(requests, func(l *ratelimit.Limiter, _ int) bool {
			run(l, assert.AnError)
			return run(l, nil).Allowed
		})
	}

	serve(49)
	f.holds(ann, 490)
	f.alerted() // though each estimate alone was twice the limit

	f.spread(24, func(l *ratelimit.Limiter, _ int) bool { return l.Refund(t.Context(), run(l, nil)) == nil })
	f.holds(ann, 490)
	serve(11)
	f.holds(ann, 600)
	f.alerted("ann: 50% of 1000")

	serve(45)
	f.holds(ann, 1050)
	f.alerted("ann: 80% of 1000", "ann: 100% of 1000")

	ann.Plan = "pro"
	serve(60)
	f.holds(ann, 1650)
	f.alerted("ann: 50% of 3000")

	if *long {
		b.during(func() { serve(90) })
	} else {
		serve(90)
	}
	f.holds(ann, 2550)
	f.alerted("ann: 80% of 3000")

	serve(60)
	f.holds(ann, 3150)
	f.alerted("ann: 100% of 3000")
}

func overageIsExact(t *testing.T, b *backend) {
	f := newTrio(t, b, map[string][]ratelimit.Quota{"search": {
		{Name: "monthly", Limit: 100, Period: ratelimit.Monthly, Soft: true},
		{Name: "cap", Limit: 150, Period: ratelimit.Monthly, Outage: strictly},
	}}, ratelimit.Options{})
	bob := ratelimit.Call{Route: "search", User: "bob"}

	overage := f.spread(400, func(l *ratelimit.Limiter, _ int) bool {
		d := f.decide(l, bob)
		return d.Allowed && d.Quotas[0].Used > d.Quotas[0].Limit
	})
	assert.Equal(t, 50, overage)
	f.holds(bob, 150, 150)
}

// creditsPolicy sells credits to whoever has used the allowance. LimitFor gives what was bought.
func creditsPolicy(bought *atomic.Int64) (map[string][]ratelimit.Quota, ratelimit.Options) {
	routes := map[string][]ratelimit.Quota{
		"allowance": {{Name: "monthly", Limit: 100, Period: ratelimit.Monthly, Outage: strictly}},
		"credits":   {{Name: "credits", Limit: ratelimit.Closed, Period: ratelimit.Lifetime, Outage: strictly}},
	}
	return routes, ratelimit.Options{LimitFor: func(_ context.Context, _ ratelimit.Call, q ratelimit.Quota) (int64, bool) {
		return bought.Load(), q.Name == "credits"
	}}
}

func creditsAreExact(t *testing.T, b *backend) {
	var bought atomic.Int64
	routes, opts := creditsPolicy(&bought)
	f := newTrio(t, b, routes, opts)
	allowance := ratelimit.Call{Route: "allowance", User: "cy"}
	credits := ratelimit.Call{Route: "credits", User: "cy"}
	spend := func(l *ratelimit.Limiter, _ int) bool {
		return f.decide(l, allowance).Allowed || f.decide(l, credits).Allowed
	}

	bought.Store(30)
	assert.Equal(t, 99, f.spread(99, spend))
	f.holds(credits, 0)
	assert.Equal(t, 31, f.spread(200, spend))

	topUpMeanwhile := func(l *ratelimit.Limiter, i int) bool {
		if i < 50 {
			bought.Add(1)
		}
		return spend(l, i)
	}
	assert.Equal(t, 50, f.spread(200, topUpMeanwhile))
	f.holds(allowance, 100)
	f.holds(credits, 80)
	assert.Negative(t, f.decide(f.instances[0], credits).RetryAfter)
}

func setUsedHolds(t *testing.T, b *backend) {
	f := newTrio(t, b, map[string][]ratelimit.Quota{
		"search": {{Name: "monthly", Limit: 100, Period: ratelimit.Monthly, Alerts: []int{50}}},
	}, ratelimit.Options{})
	dee := ratelimit.Call{Route: "search", User: "dee"}

	assert.Equal(t, 24, f.spread(24, func(l *ratelimit.Limiter, _ int) bool {
		return l.SetUsed(t.Context(), dee, "monthly", 60) == nil
	}))
	f.holds(dee, 60)
	f.alerted("dee: 50% of 100")
	assert.Equal(t, 30, f.admit(30, dee))

	// The other two instances remember about 90, and could take the fall for a loss.
	for _, used := range []int64{20, 0} {
		require.NoError(t, f.instances[0].SetUsed(t.Context(), dee, "monthly", used))
		assert.Equal(t, 12, f.admit(12, dee))
		f.holds(dee, used+12)
	}

	if *long {
		require.NoError(t, f.instances[0].SetUsed(t.Context(), dee, "monthly", 5))
		b.during(func() { assert.Equal(t, 12, f.admit(12, dee)) })
		f.holds(dee, 17)
	}
	f.alerted()
}

// A user and an organisation have different slots, so on a Cluster they are charged in two steps.
func refusalChargesNoSoftQuota(t *testing.T, b *backend) {
	f := newTrio(t, b, map[string][]ratelimit.Quota{"search": {
		{Limit: 11, Period: ratelimit.Monthly, Soft: true, Alerts: []int{100}},
		{Limit: 10, Window: time.Hour, By: "org", Outage: strictly},
	}}, ratelimit.Options{})

	for i := range 5 {
		user := fmt.Sprint("eve ", i)
		atWork := ratelimit.Call{Route: "search", User: user, Keys: map[string]string{"org": fmt.Sprint("work ", i)}}
		assert.Equal(t, 10, f.admit(48, atWork))
		f.holds(atWork, 10, 10)
		f.alerted()

		atHome := ratelimit.Call{Route: "search", User: user, Keys: map[string]string{"org": fmt.Sprint("home ", i)}}
		assert.Equal(t, 1, f.admit(1, atHome))
		f.alerted(user + ": 100% of 11")
	}
}

func lostUsageIsPutBack(t *testing.T, b *backend) {
	needsLong(t)
	var bought atomic.Int64
	bought.Store(100)
	routes, opts := creditsPolicy(&bought)
	f := newTrio(t, b, routes, opts)
	calls := []ratelimit.Call{{Route: "allowance", User: "fay"}, {Route: "credits", User: "fay"}}
	for _, c := range calls {
		assert.Equal(t, 90, f.admit(90, c))
	}

	for _, server := range b.servers {
		server.RestartEmpty()
	}
	f.awaitHealth()

	for _, c := range calls {
		// Each instance has seen another usage, and one of them the last.
		for _, l := range f.instances {
			admitted := func() bool { return f.decide(l, c).Allowed }
			assert.Eventually(t, admitted, 5*time.Second, 10*time.Millisecond)
		}
		f.holds(c, 93)
		assert.Equal(t, 7, f.admit(50, c), c.Route)
	}
}
