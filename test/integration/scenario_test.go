package integration_test

import (
	"context"
	"net/http"
	"strconv"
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
	a := &app{mounts: mounts, held: make(chan struct{}, 9), release: make(chan struct{}), finished: make(chan struct{}, 9)}
	work := func(ctx context.Context, arg string) int {
		if arg == "hold" {
			a.held <- struct{}{}
			<-ctx.Done()
			select {
			case <-a.release:
			case <-t.Context().Done():
			}
		}
		if arg == "wrong" {
			return http.StatusUnauthorized
		}
		return http.StatusOK
	}
	a.operations = map[string]operation{"item": work, "login": work, "export": work, "chat": func(ctx context.Context, arg string) int {
		tokens, _ := strconv.ParseInt(arg, 10, 64)
		ratelimit.SetCost(ctx, "tokens", tokens)
		return http.StatusOK
	}}
	return a
}

// limiter returns the app's limiter, on a Redis of its own. route names an operation's route.
func (a *app) limiter(t *testing.T, route func(operation string) string, opts ratelimit.Options) *ratelimit.Limiter {
	opts.Meters, opts.Timeout = map[string]func(*http.Request) int64{"tokens": nil}, 10*time.Second
	l, err := ratelimit.New(redisstore.New(redistest.Start(t).Client(), nil), ratelimit.Policy{
		Outage: ratelimit.OutageDeny,
		Routes: map[string][]ratelimit.Quota{
			route("item"):   {ratelimit.Per(2, time.Hour)},
			route("login"):  {{Limit: 2, Window: time.Hour, Statuses: []string{"401"}, Ban: 24 * time.Hour}},
			route("chat"):   {{Limit: 100, Window: time.Hour, Meter: "tokens", Cost: 10}},
			route("export"): {{Limit: 1, InFlight: true}},
		},
	}, &opts)
	require.NoError(t, err)
	a.peek = func(user, operation string) ratelimit.Usage {
		d, err := l.Peek(t.Context(), ratelimit.Call{User: user, Route: route(operation)})
		require.NoError(t, err)
		return d.Binding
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
		t.Run(name, func(t *testing.T) {
			a := newApp(t, 1)
			call := serve(t, a)
			statuses := func(user, operation string, args ...string) (got []int) {
				for _, arg := range args {
					got = append(got, call(t.Context(), user, operation, arg))
					await(t, a.finished)
				}
				return got
			}
			// hangUp leaves an operation running whose client has gone, until end is called.
			hangUp := func(user, operation string) (end func()) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				go call(ctx, user, operation, "hold")
				await(t, a.held)
				return func() { a.release <- struct{}{}; await(t, a.finished) }
			}

			assert.Equal(t, []int{200, 200, 429}, statuses("ann", "item", "1", "2", "3"), "a route has one count")
			assert.Equal(t, []int{200}, statuses("bob", "item", "1"), "a user has a count of their own")

			assert.Equal(t, []int{200, 200, 200, 401, 401, 429},
				statuses("ann", "login", "right", "right", "right", "wrong", "wrong", "right"), "only failed logins count")
			assert.True(t, a.peek("ann", "login").Banned)

			assert.Equal(t, []int{200, 200, 429}, statuses("ann", "chat", "3", "92", "1"), "the real cost replaces the estimate")
			assert.EqualValues(t, 95, a.peek("ann", "chat").Used)

			end := hangUp("ann", "export")
			assert.Equal(t, []int{429}, statuses("ann", "export", "now"), "a slot is held while its handler runs")
			end()
			assert.Equal(t, []int{200, 200}, statuses("ann", "export", "now", "now"), "a slot is given back")

			hangUp("bob", "login")()
			assert.EqualValues(t, 1, a.peek("bob", "login").Used, "a hang-up earns no refund")
		})
	}
}
