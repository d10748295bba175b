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

// contender is a limiter as HTTP middleware. A nil client asks for its memory store.
type contender struct {
	id, name  string
	reference bool // a row's ratios are against the fastest of these
	poolSize  int  // of its go-redis client; 0 means the default
	pipelined bool // its client is go-redis's AutoPipeline
	wrap      middleware
}

type middleware func(client redis.UniversalClient, w workload, next http.Handler) http.Handler

// widePool gives a limiter that makes a round trip for each decision two connections for each of 64 callers.
const widePool = 128

var (
	ours           = &contender{id: "ours", name: "ratelimit", wrap: wrapOurs}
	plainQuota     = &contender{id: "plain", name: "ratelimit, one plain quota", reference: true, wrap: wrapPlainQuota}
	ululePeer      = &contender{id: "ulule", name: "ulule/limiter", reference: true, poolSize: widePool, wrap: stacked(wrapUlule)}
	pipelinedUlule = &contender{id: "auto", name: "ulule/limiter, AutoPipeline", reference: true, pipelined: true, wrap: stacked(wrapUlule)}
	ratePeer       = &contender{id: "rate", name: "redis_rate", reference: true, poolSize: widePool, wrap: stacked(minimal(askRedisRate))}
	sortedSet      = &contender{id: "zset", name: "sorted set", poolSize: widePool, wrap: stacked(minimal(askSortedSet))}
	pipelinedIncr  = &contender{id: "incr", name: "INCR, AutoPipeline", pipelined: true, wrap: stacked(minimal(askIncr))}
	noLimiter      = &contender{id: "none", name: "no limiter", wrap: func(_ redis.UniversalClient, _ workload, next http.Handler) http.Handler { return next }}

	everyone = []*contender{ours, plainQuota, ululePeer, pipelinedUlule, ratePeer, sortedSet, pipelinedIncr, noLimiter}
)

// connect returns the contender's client for a site, or nil if the site has no server.
func (c *contender) connect(s *site) redis.UniversalClient {
	client := s.connect(c.poolSize)
	if !c.pipelined {
		return client
	}
	pipeliner, err := client.AutoPipeline()
	must(err)
	return pipeliner
}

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
		Meters: map[string]func(*http.Request) int64{meter: nil},
		Logger: slog.New(slog.NewTextHandler(fatalWriter{}, nil)),
	})
	must(err)
	if w.quotas[0].Meter != "" {
		next = settling(w.quotas[0].Cost, next)
	}
	return limiter.Handler(next)
}

// settling gives every request a cost that is half its estimate higher or lower, at random.
func settling(estimate int64, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ratelimit.SetCost(r.Context(), meter, estimate/2+estimate*rand.Int64N(2))
		next.ServeHTTP(w, r)
	})
}

// wrapPlainQuota is the reference for work that no peer can do.
func wrapPlainQuota(client redis.UniversalClient, w workload, next http.Handler) http.Handler {
	w.quotas = []ratelimit.Quota{perMinute}
	return wrapOurs(client, w, next)
}

// fatalWriter fails the run on any log line. The first degraded decision causes one.
type fatalWriter struct{}

func (fatalWriter) Write(line []byte) (int, error) {
	fatalf("a decision was degraded or failed: %s", line)
	return len(line), nil
}

type oneQuota func(client redis.UniversalClient, q ratelimit.Quota, prefix string, next http.Handler) http.Handler

// stacked gives each quota a middleware of its own, as the peers' users must.
func stacked(wrap oneQuota) middleware {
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

// askIncr never forgets, so it is no limiter: it is the least that asking Redis can cost.
func askIncr(ctx context.Context, client redis.UniversalClient, q ratelimit.Quota, key string) verdict {
	used, err := client.Incr(ctx, key).Result()
	must(err)
	return verdict{used <= q.Limit, max(0, q.Limit-used), q.Window}
}
