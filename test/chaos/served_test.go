package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	customersInRound = 24
	roundLength      = 2200 * time.Millisecond
	softLimit        = 30
	jobLease         = 1500 * time.Millisecond
)

var alertAt = []int{50, 100}

// everyKind has limits that some customers reach. Nothing in it expires or refills during a run.
var everyKind = ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
	"/work": {
		{Label: "sliding", Limit: 70, Window: longWindow},
		{Label: "bucket", Limit: 1, Window: 366 * 24 * time.Hour, Burst: 80},
		{Label: "soft", Limit: softLimit, Period: ratelimit.Monthly, Soft: true, Alerts: alertAt},
		{Label: "hourly tokens", Limit: 1e6, Window: 2 * longWindow, Meter: "tokens"},
		{Label: "weekly tokens", Limit: 900, Period: ratelimit.Weekly, Meter: "tokens"},
		{Label: "credits", Limit: 1e6, Period: ratelimit.Lifetime, Meter: "tokens", By: "org"},
		{Label: "failures", Limit: 1000, Window: 3 * longWindow, Statuses: []string{"401"}, Ban: time.Hour},
		{Label: "slots", Limit: 3, InFlight: true},
	},
	"job": {{Limit: instances, InFlight: true, Lease: jobLease}},
}}

// customer is what the handlers have really done for one user.
type customer struct {
	name                       string
	requests, tokens, failures atomic.Int64
	alerts                     sync.Map // the number of times fired, by percentage
}

type customerKey struct{}

// served returns what a count should hold.
func (c *customer) served(label string) int64 {
	switch label {
	case "sliding", "bucket", "soft":
		return c.requests.Load()
	case "failures":
		return c.failures.Load()
	case "slots":
		return 0
	}
	return c.tokens.Load()
}

func (c *customer) alerted(percent int) *atomic.Int64 {
	times, _ := c.alerts.LoadOrStore(percent, new(atomic.Int64))
	return times.(*atomic.Int64)
}

func (c *customer) call() ratelimit.Call {
	return ratelimit.Call{Route: "GET /work", User: c.name, Keys: map[string]string{"org": c.name}}
}

// handle does the work that a request's query asks for.
func handle(w http.ResponseWriter, r *http.Request) {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(r.FormValue(name), 10, 64)
		return n
	}
	c := r.Context().Value(customerKey{}).(*customer)
	time.Sleep(time.Duration(number("ms")) * time.Millisecond)
	c.requests.Add(1)
	c.tokens.Add(number("tokens"))
	ratelimit.SetCost(r.Context(), "tokens", number("tokens"))
	if number("fail") == 0 {
		c.failures.Add(1)
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// droppedLog sums the units that instances say may be wrong.
type droppedLog struct {
	slog.Handler
	units *atomic.Int64
}

func (droppedLog) Enabled(context.Context, slog.Level) bool { return true }
func (l droppedLog) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l droppedLog) Handle(_ context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if attr.Key == "dropped" {
			l.units.Add(attr.Value.Int64())
		}
	}
	return nil
}

// service is a fleet on default options. Each instance runs one endless job.
type service struct {
	*site
	auditor   *ratelimit.Limiter
	members   [instances]atomic.Pointer[member]
	customers sync.Map // by name

	dropped, degraded, refused atomic.Int64
}

type member struct {
	*ratelimit.Limiter
	handler http.Handler
	// serving is read-locked by each request, so that the member can be drained.
	serving sync.RWMutex
	gone    bool
}

func (s *service) newLimiter(through *proxy, timeout time.Duration) *ratelimit.Limiter {
	limiter, err := ratelimit.New(s.connect(through), everyKind, &ratelimit.Options{
		User:      ratelimit.Header("User"),
		Keys:      map[string]ratelimit.KeyFunc{"org": ratelimit.Header("User")},
		Meters:    map[string]func(*http.Request) int64{"tokens": func(*http.Request) int64 { return 20 }},
		AnchorFor: anchor,
		Logger:    slog.New(droppedLog{slog.DiscardHandler, &s.dropped}),
		Timeout:   timeout,
		OnAlert: func(_ context.Context, a ratelimit.Alert) {
			c, _ := s.customers.Load(a.Call.User)
			c.(*customer).alerted(a.Percent).Add(1)
		},
		Observe: func(_ context.Context, e ratelimit.Event) {
			if e.Decision.Degraded {
				s.degraded.Add(1)
			}
		},
	})
	require.NoError(s.t, err)
	return limiter
}

// replace starts a new instance, and then drains and shuts down the one whose place it takes.
func (s *service) replace(i int) {
	m := &member{Limiter: s.newLimiter(s.proxies[i], 0)}
	m.handler = m.Handler(http.HandlerFunc(handle))
	if old := s.members[i].Swap(m); old != nil {
		old.serving.Lock()
		old.gone = true
		old.serving.Unlock()
		shutDown(s.t, old.Limiter)
	}
	job, err := m.Wait(s.t.Context(), ratelimit.Call{Route: "job", User: "cron"})
	require.NoError(s.t, err)
	go func() {
		_ = m.Run(s.t.Context(), job, func(ctx context.Context) error { <-ctx.Done(); return nil })
	}()
}

func (s *service) request(c *customer, random *rand.Rand) {
	m := s.members[random.IntN(instances)].Load()
	m.serving.RLock()
	defer m.serving.RUnlock()
	if m.gone {
		return
	}
	target := fmt.Sprintf("/work?ms=%d&tokens=%d&fail=%d", random.IntN(40), random.IntN(30), random.IntN(3))
	r := httptest.NewRequestWithContext(context.WithValue(context.Background(), customerKey{}, c), http.MethodGet, target, nil)
	r.Header.Set("User", c.name)
	w := httptest.NewRecorder()
	m.handler.ServeHTTP(w, r)
	if w.Code == http.StatusTooManyRequests {
		s.refused.Add(1)
	} else {
		assert.Contains(s.t, []int{http.StatusOK, http.StatusUnauthorized}, w.Code)
	}
}

// round serves new customers through a fault. It returns them, and the requests that
// each had been served before it.
func (s *service) round(f fault) (customers []*customer, before []int64) {
	var wg sync.WaitGroup
	defer wg.Wait()
	end := time.Now().Add(roundLength)
	for n := range customersInRound {
		c := &customer{name: fmt.Sprint(now(), " customer ", n)}
		s.customers.Store(c.name, c)
		customers = append(customers, c)
		for range 1 + n%4 {
			random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
			wg.Go(func() {
				for time.Now().Before(end) {
					s.request(c, random)
					time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
				}
			})
		}
	}
	s.pause(700 * time.Millisecond)
	for _, c := range customers {
		before = append(before, c.requests.Load())
	}
	f.strike(s.site)
	return customers, before
}

// settle waits until every instance has written all it has, and has put back what it remembers.
func (s *service) settle(customers []*customer) {
	for i := range s.members {
		m := s.members[i].Load()
		for _, c := range customers {
			redistest.Await(s.t, func() error {
				_, err := m.Peek(s.t.Context(), c.call())
				return err
			})
		}
		redistest.Await(s.t, func() error {
			if health := m.Health(); health.Unwritten > 0 {
				return fmt.Errorf("instance %d: %+v", i, health)
			}
			return nil
		})
	}
}

// audit compares Redis with what was served, and returns by how many units it is higher and lower.
func (s *service) audit(f fault, customers []*customer, before []int64) (higher, lower int64, err error) {
	var errs []error
	for n, c := range customers {
		d, err := s.auditor.Peek(s.t.Context(), c.call())
		if err != nil {
			return 0, 0, err
		}
		require.Len(s.t, d.Quotas, len(everyKind.Routes["/work"]))
		for _, u := range d.Quotas {
			off := u.Used - c.served(u.Label)
			higher += max(0, off)
			lower += max(0, -off)
			if off != 0 && (f.cost == nothing || u.InFlight && f.name != failover.name) {
				errs = append(errs, fmt.Errorf("%s: %s holds %d, and not %d", c.name, u.Label, u.Used, c.served(u.Label)))
			}
			if u.Soft && u.Used < before[n] {
				errs = append(errs, fmt.Errorf("%s: the month had %d before the fault, and has %d", c.name, before[n], u.Used))
			}
		}
		errs = append(errs, c.checkAlerts(f))
	}
	jobs, err := s.auditor.Peek(s.t.Context(), ratelimit.Call{Route: "job", User: "cron"})
	if err == nil && jobs.Quotas[0].Used != instances {
		err = fmt.Errorf("%d jobs hold %d slots", instances, jobs.Quotas[0].Used)
	}
	return higher, lower, errors.Join(append(errs, err)...)
}

func (c *customer) checkAlerts(f fault) error {
	for _, percent := range alertAt {
		times := c.alerted(percent).Load()
		due := c.requests.Load()*100 >= softLimit*int64(percent)
		if times > 1 && f.cost != lostData || times == 0 && due && f.cost == nothing {
			return fmt.Errorf("%s: the alert at %d%% fired %d times for %d requests", c.name, percent, times, c.requests.Load())
		}
	}
	return nil
}

// TestRedisHoldsWhatWasServed compares Redis with the handlers' own books after each fault.
func TestRedisHoldsWhatWasServed(t *testing.T) {
	s := &service{site: startSite(t)}
	s.auditor = s.newLimiter(nil, 10*time.Second)
	for i := range instances {
		s.replace(i)
	}
	scaling := fault{"instances come and go", nothing, func(*site) {
		s.replace(s.random.IntN(instances))
		s.stall(800 * time.Millisecond)
		s.replace(s.random.IntN(instances))
	}}

	for _, f := range append(s.shuffled(slices.Concat(keepingData, losingData, []fault{scaling})), calm, failover, calm) {
		customers, before := s.round(f)
		s.settle(customers)
		var higher, lower int64
		var err error
		// A job takes its slot again, and the log has its number, within moments.
		for end := time.Now().Add(5 * time.Second); ; time.Sleep(100 * time.Millisecond) {
			higher, lower, err = s.audit(f, customers, before)
			off := higher
			if f.cost != lostData {
				off += lower
			}
			if dropped := s.dropped.Load(); off > dropped || f.cost == nothing && dropped > 0 {
				err = errors.Join(err, fmt.Errorf("counts are %d too high and %d too low, and the log says %d", higher, lower, dropped))
			}
			if err == nil || time.Now().After(end) {
				break
			}
		}
		require.NoError(t, err, "seed %d, %s", *seed, f.name)
		time.Sleep(2 * timeout) // so that no log line is taken for the next round's
		t.Logf("%-22s %4d degraded, %4d refused; %4d units too high, %4d too low, %4d logged",
			f.name, s.degraded.Swap(0), s.refused.Swap(0), higher, lower, s.dropped.Swap(0))
	}
	for i := range s.members {
		shutDown(t, s.members[i].Load().Limiter)
	}
}
