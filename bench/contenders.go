package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

const userHeader = "X-User-Id"

// contender is a limiter as HTTP middleware. A nil client asks for its memory store.
type contender struct {
	name string
	peer bool // a limiter that people use, not a baseline
	wrap func(client redis.UniversalClient, w workload, next http.Handler) http.Handler
}

var (
	ours      = &contender{name: "ratelimit", wrap: wrapOurs}
	ululePeer = &contender{name: "ulule/limiter", peer: true, wrap: stacked(wrapUlule)}
	ratePeer  = &contender{name: "redis_rate", peer: true, wrap: stacked(minimal(askRedisRate))}
	sortedSet = &contender{name: "sorted set", wrap: stacked(minimal(askSortedSet))}
	bareIncr  = &contender{name: "bare INCR", wrap: stacked(minimal(askIncr))}

	everyone = []*contender{ours, ululePeer, ratePeer, sortedSet, bareIncr}
)

func wrapOurs(client redis.UniversalClient, w workload, next http.Handler) http.Handler {
	var s store.Store = memstore.New(nil)
	if client != nil {
		s = redisstore.New(client, nil)
	}
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{}}
	for route := range w.routes {
		policy.Routes[fmt.Sprintf("GET /items%d/{id}", route)] = w.quotas
	}
	limiter, err := ratelimit.New(s, policy, &ratelimit.Options{
		User:   ratelimit.Header(userHeader),
		Logger: slog.New(slog.NewTextHandler(fatalWriter{}, nil)),
	})
	must(err)
	return limiter.Handler(next)
}

// fatalWriter fails the run on any log line. The first degraded decision causes one.
type fatalWriter struct{}

func (fatalWriter) Write(line []byte) (int, error) {
	fatalf("a decision was degraded or failed: %s", line)
	return len(line), nil
}

type oneQuota func(client redis.UniversalClient, q ratelimit.Quota, prefix string, next http.Handler) http.Handler

// stacked gives each quota a middleware of its own, as the peers' users must.
func stacked(wrap oneQuota) func(redis.UniversalClient, workload, http.Handler) http.Handler {
	return func(client redis.UniversalClient, w workload, next http.Handler) http.Handler {
		for i, q := range w.quotas {
			next = wrap(client, q, fmt.Sprintf("q%d", i), next)
		}
		return next
	}
}

func wrapUlule(client redis.UniversalClient, q ratelimit.Quota, prefix string, next http.Handler) http.Handler {
	s := ululememory.NewStore()
	if client != nil {
		var err error
		s, err = ululeredis.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: prefix})
		must(err)
	}
	return stdlib.NewMiddleware(ulule.New(s, ulule.Rate{Period: q.Window, Limit: q.Limit}),
		stdlib.WithKeyGetter(func(r *http.Request) string { return r.Header.Get(userHeader) }),
		stdlib.WithErrorHandler(func(_ http.ResponseWriter, _ *http.Request, err error) { must(err) }),
	).Handler(next)
}

type verdict struct {
	allowed   bool
	remaining int64
	reset     time.Duration
}

// minimal is the least middleware that sends the same headers as the others.
func minimal(ask func(context.Context, redis.UniversalClient, ratelimit.Quota, string) verdict) oneQuota {
	return func(client redis.UniversalClient, q ratelimit.Quota, prefix string, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			v := ask(r.Context(), client, q, prefix+":"+r.Header.Get(userHeader))
			w.Header().Set("X-Ratelimit-Limit", strconv.FormatInt(q.Limit, 10))
			w.Header().Set("X-Ratelimit-Remaining", strconv.FormatInt(v.remaining, 10))
			w.Header().Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(v.reset).Unix(), 10))
			if !v.allowed {
				http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

func askRedisRate(ctx context.Context, client redis.UniversalClient, q ratelimit.Quota, key string) verdict {
	res, err := redis_rate.NewLimiter(client).Allow(ctx, key, redis_rate.Limit{Rate: int(q.Limit), Burst: int(q.Limit), Period: q.Window})
	must(err)
	return verdict{res.Allowed > 0, int64(res.Remaining), res.ResetAfter}
}

var sortedSetScript = redis.NewScript(`
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[1])
local left = ARGV[2] - redis.call('ZCARD', KEYS[1])
if left > 0 then
  redis.call('ZADD', KEYS[1], now, ARGV[3])
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return left`)

func askSortedSet(ctx context.Context, client redis.UniversalClient, q ratelimit.Quota, key string) verdict {
	left, err := sortedSetScript.Run(ctx, client, []string{key}, q.Window.Milliseconds(), q.Limit, rand.Uint64()).Int64()
	must(err)
	return verdict{left > 0, max(0, left-1), q.Window}
}

// askIncr never forgets, so it is no limiter: it is the price of one round trip.
func askIncr(ctx context.Context, client redis.UniversalClient, q ratelimit.Quota, key string) verdict {
	used, err := client.Incr(ctx, key).Result()
	must(err)
	return verdict{used <= q.Limit, max(0, q.Limit-used), q.Window}
}
