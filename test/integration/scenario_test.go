package integration_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// operation is a handler that knows no framework. It returns an HTTP status.
type operation func(ctx context.Context, arg string) int

// app is the service that every server offers.
type app struct {
	mounts     int // how often the limiter is installed
	operations map[string]operation
	held       chan struct{} // gets a value when an operation with the argument "hold" has begun
	release    chan struct{} // ends such an operation, once its client has hung up
	finished   chan struct{} // gets a value when the limiter is done with a request
	peek       func(user, operation string) ratelimit.Usage
}

func newApp(t *testing.T, mounts int) *app {
	a := &app{mounts: mounts, held: make(chan struct{}, 9), release: make(chan struct{}), finished: make(chan struct{}, 99)}
	work := func(ctx context.Context, arg string) int {
		if arg == "hold" {
			a.held <- struct{}{}
			<-ctx.Done()
			select {
			case <-a.release:
			case <-t.Context().Done():
			}
		}
		if strings.HasPrefix(arg, "slow") {
			time.Sleep(50 * time.Millisecond) // so that parallel requests overlap
		}
		if strings.HasSuffix(arg, "wrong") {
			return http.StatusUnauthorized
		}
		return http.StatusOK
	}
	a.operations = map[string]operation{"chat": func(ctx context.Context, arg string) int {
		tokens, _ := strconv.ParseInt(arg, 10, 64)
		ratelimit.SetCost(ctx, "tokens", tokens)
		return http.StatusOK
	}}
	for name := range quotas {
		if a.operations[name] == nil {
			a.operations[name] = work
		}
	}
	return a
}

const queueWindow = 100 * time.Millisecond

// quotas holds the quota of each operation.
var quotas = map[string]ratelimit.Quota{
	"item":   ratelimit.Per(2, time.Hour),
	"login":  {Limit: 2, Window: time.Hour, Statuses: []string{"401"}, Ban: 24 * time.Hour},
	"chat":   {Limit: 100, Window: time.Hour, Meter: "tokens", Cost: 10},
	"export": {Limit: 1, InFlight: true},
	"signin": {Limit: 5, Window: 15 * time.Minute, Statuses: []string{"401"}},
	"unlock": {Limit: 2, Window: 24 * time.Hour, Statuses: []string{"401"}, ClearOn: []string{"2xx"}, Lockout: []time.Duration{10 * time.Minute}},
	"search": {Limit: 1, Window: time.Hour, Burst: 3},
	"send":   {Limit: 1, Window: queueWindow, Queue: 10 * time.Second},
	"report": {Limit: 1, Period: ratelimit.Monthly, Soft: true},
}

// limiter returns the app's limiter, on a Redis of its own. route names an operation's route.
func (a *app) limiter(t *testing.T, route func(operation string) string, opts ratelimit.Options) *ratelimit.Limiter {
	opts.Meters = map[string]func(*http.Request) int64{"tokens": nil}
	opts.Timeout = 10 * time.Second
	p := ratelimit.Policy{Outage: ratelimit.OutageDeny, Routes: map[string][]ratelimit.Quota{}}
	for name, quota := range quotas {
		p.Routes[route(name)] = []ratelimit.Quota{quota}
	}
	l, err := ratelimit.New(redisstore.New(redistest.Start(t).Client(), nil), p, &opts)
	require.NoError(t, err)
	a.peek = func(user, operation string) ratelimit.Usage {
		d, err := l.Peek(t.Context(), ratelimit.Call{User: user, Route: route(operation)})
		require.NoError(t, err)
		return d.Quotas[0]
	}
	return l
}

func await(t *testing.T, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(20 * time.Second):
		t.Fatal("the server did not get that far")
	}
}

func TestScenario(t *testing.T) {
	for name, serve := range servers {
		for mounts, how := range map[int]string{1: "mounted once", 2: "mounted twice"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				a := newApp(t, mounts)
				s := scenario{T: t, app: a, call: serve(t, a)}
				s.counts()
				s.slots()
				s.logins()
				s.shaping()
			})
		}
	}
}

type scenario struct {
	*testing.T
	*app
	call client
}

// inTurn calls an operation with each argument, and returns the statuses.
func (s scenario) inTurn(user, operation string, args ...string) (statuses []int) {
	for _, arg := range args {
		statuses = append(statuses, s.call(s.Context(), user, operation, arg))
		await(s.T, s.finished)
	}
	return statuses
}

// atOnce makes n calls as ann in parallel, and returns how many got each status.
func (s scenario) atOnce(n int, operation, arg string) map[int]int {
	statuses := make(chan int, n)
	for range n {
		go func() { statuses <- s.call(s.Context(), "ann", operation, arg) }()
	}
	got := map[int]int{}
	for range n {
		await(s.T, s.finished)
		got[<-statuses]++
	}
	return got
}

// hangUp leaves an operation running whose client has gone, until end is called.
func (s scenario) hangUp(user, operation string) (end func()) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	go s.call(ctx, user, operation, "hold")
	await(s.T, s.held)
	return func() {
		s.release <- struct{}{}
		await(s.T, s.finished)
	}
}

func (s scenario) counts() {
	assert.Equal(s, []int{200, 200, 429}, s.inTurn("ann", "item", "1", "2", "3"), "a route has one count")
	assert.Equal(s, []int{200}, s.inTurn("bob", "item", "1"), "a user has a count of their own")

	assert.Equal(s, []int{200, 200, 429}, s.inTurn("ann", "chat", "3", "92", "1"), "the real cost replaces the estimate")
	assert.EqualValues(s, 95, s.peek("ann", "chat").Used)

	assert.Equal(s, []int{200, 200, 200}, s.inTurn("ann", "report", "1", "2", "3"), "a soft quota refuses nothing")
	assert.EqualValues(s, 3, s.peek("ann", "report").Used)
}

func (s scenario) slots() {
	end := s.hangUp("ann", "export")
	assert.Equal(s, []int{429}, s.inTurn("ann", "export", "now"), "a slot is held while its handler runs")
	end()
	assert.Equal(s, []int{200, 200}, s.inTurn("ann", "export", "now", "now"), "a slot is given back")
}

func (s scenario) logins() {
	assert.Equal(s, []int{200, 200, 200, 401, 401, 429},
		s.inTurn("ann", "login", "right", "right", "right", "wrong", "wrong", "right"), "only failed logins count")
	assert.True(s, s.peek("ann", "login").Banned)

	s.hangUp("bob", "login")()
	assert.EqualValues(s, 1, s.peek("bob", "login").Used, "a hang-up earns no refund")

	assert.Equal(s, map[int]int{200: 10}, s.atOnce(10, "signin", "slow-right"), "right passwords at once all pass")
	assert.Equal(s, map[int]int{401: 5, 429: 5}, s.atOnce(10, "signin", "slow-wrong"), "wrong ones are checked up to the limit")

	assert.Equal(s, []int{401, 200, 401, 200, 401, 401, 429},
		s.inTurn("ann", "unlock", "wrong", "right", "wrong", "right", "wrong", "wrong", "right"), "a right password clears the wrong ones")
	assert.InDelta(s, 10*time.Minute, s.peek("ann", "unlock").ResetAfter, float64(time.Minute), "a lock-out replaces the window's wait")
}

func (s scenario) shaping() {
	assert.Equal(s, map[int]int{200: 3, 429: 2}, s.atOnce(5, "search", "now"), "a bucket admits its burst")

	start := time.Now()
	assert.Equal(s, map[int]int{200: 3}, s.atOnce(3, "send", "now"), "a queue holds what does not fit")
	assert.GreaterOrEqual(s, time.Since(start), 2*queueWindow-2*time.Millisecond)
}
