package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// crowd makes decisions for new users from several goroutines, and returns how many were degraded.
func (s *service) crowd(callers, each int) int {
	var degraded atomic.Int64
	together(callers, func(int) bool {
		for range each {
			if s.allow(s.stranger()).Degraded {
				degraded.Add(1)
			}
		}
		return true
	})
	return int(degraded.Load())
}

func TestIdleConnectionsWereClosed(t *testing.T) {
	t.Parallel()
	type setUp struct {
		proxy *redistest.Proxy
		*service
	}
	timeOut := func(setUp) { time.Sleep(2500 * time.Millisecond) }
	trickle := func(s setUp) {
		for range 100 {
			s.crowd(1, 1)
			time.Sleep(25 * time.Millisecond)
		}
	}
	for name, c := range map[string]struct {
		plain, wrap bool
		idle        func(setUp)
		// beneath says that only some connections are closed. The store tells which by the
		// pool's order, and two batches that start together can change places in it.
		beneath bool
	}{
		"by the server's timeout": {idle: timeOut},
		"inside a wrapper":        {wrap: true, idle: timeOut},
		"by a balancer":           {idle: func(s setUp) { s.proxy.Forget(); time.Sleep(200 * time.Millisecond) }},
		"by a balancer, plain":    {plain: true, idle: func(s setUp) { s.proxy.Forget(); time.Sleep(time.Second) }},
		"beneath a busy one":      {idle: trickle, beneath: true},
		"beneath one, wrapped":    {wrap: true, idle: trickle, beneath: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, addr, config := redistest.StartTLS(t, "--timeout", "1")
			if c.plain {
				addr = server.Addr
				config = nil
			}
			proxy := redistest.StartProxy(t, addr, 5*time.Millisecond)
			var client redis.UniversalClient = redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxy.Addr, TLSConfig: config, PoolSize: 12}))
			if c.wrap {
				client = wrapped{client}
			}
			s := newService(t, client, 5*time.Second)
			together(12, func(int) bool { return client.BLPop(t.Context(), time.Second, "fills the pool").Err() == nil })
			require.Zero(t, s.crowd(20, 3))
			s.exhaust(own("ann"), false)

			c.idle(setUp{proxy, s})
			degraded := s.crowd(20, 3)
			if c.beneath && degraded > 0 {
				assert.LessOrEqual(t, degraded, 20, "only the round trips that were out together")
				s.awaitLogged("dropped=")
				s.awaitExact()
			} else {
				assert.Zero(t, degraded)
				assert.Len(t, countKeys(server), int(s.users.Load())+1)
				assert.Empty(t, s.logged())
			}

			proxy.Forget()
			require.NoError(t, s.Reset(t.Context(), own("ann")))
			proxy.Forget()
			assert.Zero(t, s.used(own("ann")))
		})
	}
}

func TestFirstDecisionFindsAClosedConnection(t *testing.T) {
	t.Parallel()
	server, addr, config := redistest.StartTLS(t)
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: addr, TLSConfig: config}))
	require.NoError(t, client.Ping(t.Context()).Err())
	server.Do("client", "kill", "type", "normal")
	newService(t, client, 5*time.Second).exhaust(own("ann"), false)
}

// Two round trips take most of the Timeout here, so no other test may use the CPUs meanwhile.
func TestConnectingTakesLongerThanTheTimeout(t *testing.T) {
	needsLong(t)
	for name, options := range map[string]func(*testing.T) *redis.Options{
		"TLS and AUTH far away": func(t *testing.T) *redis.Options {
			_, addr, config := redistest.StartTLS(t, appUser("+select")...)
			return &redis.Options{
				Addr: redistest.StartProxy(t, addr, 100*time.Millisecond).Addr, TLSConfig: config,
				Username: "app", Password: password, DB: 1, ContextTimeoutEnabled: true,
			}
		},
		"slow credentials": func(t *testing.T) *redis.Options {
			return &redis.Options{Addr: redistest.Start(t, appUser()...).Addr, CredentialsProviderContext: func(ctx context.Context) (string, string, error) {
				select {
				case <-time.After(600 * time.Millisecond):
					return "app", password, nil
				case <-ctx.Done():
					return "", "", ctx.Err()
				}
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hasNoOutage(t, func() string {
				s := newService(t, redistest.Closing(t, redis.NewClient(options(t))), 0)
				require.True(t, s.allow(s.stranger()).Degraded)
				redistest.Await(t, func() error {
					if s.crowd(1, 5) > 0 {
						return errors.New("still degraded: " + s.logged())
					}
					return nil
				})
				for i := range limit + 1 {
					d := s.allow(own("ann"))
					assert.Equal(t, i < limit, d.Allowed, "call %d", i)
					if d.Degraded {
						return fmt.Sprintf("call %d was degraded", i)
					}
				}
				if degraded := s.crowd(20, 10); degraded > 0 {
					return fmt.Sprintf("%d were degraded while the pool grew", degraded)
				}
				return ""
			})
		})
	}
}

func TestSmallPool(t *testing.T) {
	needsLong(t)
	t.Parallel()
	for name, c := range map[string]struct {
		options redis.Options
		wrap    bool
	}{
		"PoolSize":                {options: redis.Options{PoolSize: 1}},
		"no pipeline pool":        {options: redis.Options{PoolSize: 1}},
		"MaxActiveConns":          {options: redis.Options{MaxActiveConns: 1}},
		"PoolSize, wrapped":       {options: redis.Options{PoolSize: 1}, wrap: true},
		"MaxActiveConns, wrapped": {options: redis.Options{MaxActiveConns: 1}, wrap: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// go-redis keeps a second pool for pipelines, unless told not to.
			if name != "PoolSize" {
				c.options.PipelinePoolSize = -1
			}
			// The timeout is 15 round trips. In a wrapped pool the first checks and a call that is sent again can take ten.
			c.options.Addr = redistest.StartProxy(t, redistest.Start(t).Addr, 60*time.Millisecond).Addr
			var client redis.UniversalClient = redistest.Closing(t, redis.NewClient(&c.options))
			if c.wrap {
				client = wrapped{client}
			}
			require.NoError(t, client.Ping(t.Context()).Err())
			s := newService(t, client, 900*time.Millisecond)
			s.allow(s.stranger())
			assert.Zero(t, together(400, func(i int) bool {
				time.Sleep(time.Duration(i) * 4 * time.Millisecond)
				return s.allow(s.stranger()).Degraded
			}))
		})
	}
}
