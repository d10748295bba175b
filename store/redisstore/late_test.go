package redisstore_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// finalError returns the error that a call comes to in the end.
func finalError(err error) error {
	if late, ok := errors.AsType[*store.Late](err); ok {
		_, err = late.Wait()
	}
	return err
}

func TestCallThatMeetsAFreezeIsNeverApplied(t *testing.T) {
	server := redistest.Start(t)
	for name, c := range map[string]struct {
		skew  time.Duration
		first bool
	}{
		"clocks agree":                {},
		"first call":                  {first: true},
		"Redis is behind":             {skew: -5 * time.Hour},
		"Redis is behind, first call": {skew: -5 * time.Hour, first: true},
		"Redis is ahead":              {skew: 5 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			client := server.Skewed(t, c.skew)
			// The script is loaded and a connection is open, so nothing else holds a call up.
			take(t, redisstore.New(client, nil), charge(0, 100, time.Hour))
			s := redisstore.New(client, nil)
			for i := 0; i < 5 && !c.first; i++ {
				take(t, s, charge(0, 100, time.Hour))
			}
			server.Do("flushall")

			server.Freeze()
			errs := make([]error, 20)
			together(len(errs), func(i int) { _, errs[i] = tryWithin(t, s, 50*time.Millisecond, charge(1, 100, time.Hour)) })
			time.Sleep(150 * time.Millisecond)
			server.Thaw()
			for _, err := range errs {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorIs(t, finalError(err), store.ErrNotApplied)
			}
			assert.EqualValues(t, 1, take(t, s, charge(1, 100, time.Hour))[0].Used)
		})
	}
}

func TestLateReplyIsRead(t *testing.T) {
	server := redistest.Start(t)
	for name, opts := range map[string]redis.Options{
		"defaults":              {},
		"ContextTimeoutEnabled": {ContextTimeoutEnabled: true},
		"a short ReadTimeout":   {ReadTimeout: 100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := redistest.StartProxy(t, server.Addr, 0)
			opts.Addr = proxy.Addr
			s := storeAt(t, &opts)
			ch := charge(1, 100, time.Hour)
			ch.Key.Name = name
			take(t, s, ch)

			release := proxy.HoldReplies()
			_, err := tryWithin(t, s, 300*time.Millisecond, ch)
			late, ok := errors.AsType[*store.Late](err)
			require.True(t, ok, err)
			require.NotErrorIs(t, err, store.ErrNotApplied)
			time.Sleep(50 * time.Millisecond)
			release()
			answers, err := late.Wait()
			require.NoError(t, err)
			assert.EqualValues(t, 2, answers[0].Used)
			assert.NotZero(t, answers[0].Receipt)
		})
	}
}

func TestCancelledCallerFailsNobodyElse(t *testing.T) {
	server := redistest.Start(t)
	s := storeAt(t, &redis.Options{Addr: redistest.StartProxy(t, server.Addr, 10*time.Millisecond).Addr, ContextTimeoutEnabled: true})
	direct := redisstore.New(server.Admin, nil)
	errs := make([]error, 200)
	together(len(errs), func(i int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if i%2 == 0 {
			time.AfterFunc(time.Duration(i)*time.Millisecond/2, cancel)
		}
		_, err := s.Take(ctx, store.Decide, []store.Charge{charge(uint64(i), 5, time.Hour)})
		errs[i] = finalError(err)
	})
	for i, err := range errs {
		used := usedOf(t, direct, charge(uint64(i), 5, time.Hour))
		if i%2 == 1 || err == nil {
			require.NoError(t, err)
			assert.EqualValues(t, 1, used)
		} else {
			require.ErrorIs(t, err, store.ErrNotApplied)
			assert.Zero(t, used)
		}
	}
}

func TestCallAbandonedWhileConnectingIsNeverApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mini, direct := redistest.Mini(t)
		var dialing atomic.Int64
		opts := *direct.Options()
		opts.ConnMaxIdleTime = 100 * time.Millisecond
		opts.PushNotificationProcessor = nil
		opts.Dialer = func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(time.Duration(dialing.Load()))
			return mini.Dial()
		}
		s := storeAt(t, &opts)
		take(t, s, charge(0, 5, time.Hour))
		dialing.Store(int64(300 * time.Millisecond))
		time.Sleep(200 * time.Millisecond)

		// These have no deadline that would stop them in Redis.
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		together(40, func(int) {
			_, err := s.Take(ctx, store.Decide, []store.Charge{charge(1, 100, time.Hour)})
			assert.ErrorIs(t, err, store.ErrNotApplied)
			assert.EqualError(t, err, "redisstore: context canceled")
		})
		time.Sleep(time.Minute)
		assert.Zero(t, usedOf(t, s, charge(1, 100, time.Hour)))
	})
}

func TestRedisClockMayJumpEitherWay(t *testing.T) {
	mini, client := redistest.Mini(t)
	s := redisstore.New(client, nil)
	daily := charge(1, 5, 0)
	daily.Key.Kind = store.Daily
	for i, year := range []int{2001, 2090, 2002, 2091} {
		mini.SetTime(time.Date(year, 3, 1, 18, 0, 0, 0, time.UTC))
		daily.Key.Owner[0] = byte(i)
		answers, err := tryWithin(t, s, 10*time.Second, daily)
		require.NoError(t, err)
		assert.EqualValues(t, 1, answers[0].Used)
		assert.Equal(t, 6*time.Hour, answers[0].ResetAfter)
	}
}

func TestServerIsFoundAgainPastDeadConnections(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	s := storeAt(t, &redis.Options{Addr: proxy.Addr, PoolSize: 4})
	ch := charge(1, 1000, time.Hour)
	take(t, s, ch)

	// More calls hang than the pool has connections.
	release := proxy.HoldReplies()
	for range 30 {
		_, err := tryWithin(t, s, 50*time.Millisecond, ch)
		require.Error(t, err)
	}
	proxy.Silence()
	release()
	assert.Eventually(t, func() bool {
		_, err := tryWithin(t, s, 250*time.Millisecond, ch)
		return err == nil
	}, 4*time.Second, time.Millisecond, "long before their replies are given up")
}
