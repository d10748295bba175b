package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

// contender is a limiter as HTTP middleware.
type contender struct {
	id, name  string
	peer      bool // ratios are against the best of these
	poolSize  int  // of its go-redis client; 0 means the default
	pipelined bool // its client is go-redis's AutoPipeline
	// wrap puts the middleware round the instance's handler.
	wrap func(*instance, workload)
}

// widePool gives a limiter that makes a round trip for each decision two connections for each of 64 callers.
const widePool = 128

var (
	ours           = &contender{id: "ours", name: "ratelimit", wrap: wrapOurs}
	ululePeer      = &contender{id: "ulule", name: "ulule/limiter", peer: true, poolSize: widePool, wrap: stacked(wrapUlule)}
	pipelinedUlule = &contender{id: "auto", name: "ulule/limiter, AutoPipeline", peer: true, pipelined: true, wrap: stacked(wrapUlule)}
	ratePeer       = &contender{id: "rate", name: "redis_rate", peer: true, poolSize: widePool, wrap: stacked(minimal(askRedisRate))}
	pipelinedRate  = &contender{id: "autorate", name: "redis_rate, AutoPipeline", peer: true, pipelined: true, wrap: stacked(minimal(askRedisRate))}
	sortedSet      = &contender{name: "A sorted set of timestamps", wrap: stacked(minimal(askSortedSet))}
	noLimiter      = &contender{id: "none", name: "No limiter", wrap: func(*instance, workload) {}}

	everyone = slices.Concat([]*contender{ours, ululePeer, pipelinedUlule, ratePeer, pipelinedRate, noLimiter}, policies)
)

// instance is a running contender.
type instance struct {
	http.Handler
	client  redis.UniversalClient // nil asks for the contender's memory store
	limiter *ratelimit.Limiter    // nil for a peer
	log     faultLog
}

func (c *contender) start(s *site, w workload) *instance {
	in := &instance{Handler: okHandler}
	if s.connect != nil {
		in.client = s.connect(c.poolSize)
	}
	if c.pipelined {
		pipeliner, err := in.client.AutoPipeline()
		must(err)
		in.client = pipeliner
	}
	c.wrap(in, w)
	return in
}

func (in *instance) close() {
	if in.limiter != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		must(in.limiter.Shutdown(ctx))
	}
	if in.client != nil {
		must(in.client.Close())
	}
}

// faultLog keeps a limiter's first log line. A healthy one logs nothing, and the first
// degraded decision causes a line.
type faultLog struct{ first atomic.Pointer[string] }

func (f *faultLog) Write(line []byte) (int, error) {
	f.first.CompareAndSwap(nil, new(string(line)))
	return len(line), nil
}

func (f *faultLog) fault() error {
	if line := f.first.Load(); line != nil {
		return errors.New(strings.TrimSpace(*line))
	}
	return nil
}

// wrapOurs sets only the options that its policy cannot do without.
func wrapOurs(in *instance, w workload) {
	var s store.Store = memstore.New(nil)
	if in.client != nil {
		s = redisstore.New(in.client, nil)
	}
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{}}
	for route := range w.routes {
		policy.Routes[fmt.Sprintf("GET /items%d/{id}", route)] = w.quotas
	}
	opts := &ratelimit.Options{User: ratelimit.Header(userHeader), Logger: slog.New(slog.NewTextHandler(&in.log, nil))}
	if w.quotas[0].Alerts != nil {
		opts.OnAlert = func(context.Context, ratelimit.Alert) {}
	}
	if w.quotas[0].Meter != "" {
		opts.Meters = map[string]func(*http.Request) int64{meter: nil}
		in.Handler = settling(w.quotas[0].Cost, in.Handler)
	}
	limiter, err := ratelimit.New(s, policy, opts)
	must(err)
	in.limiter = limiter
	in.Handler = limiter.Handler(in.Handler)
}

// withPolicy is this limiter with quotas in place of the workload's.
func withPolicy(id, name string, quotas ...ratelimit.Quota) *contender {
	wrap := func(in *instance, w workload) {
		w.quotas = quotas
		wrapOurs(in, w)
	}
	return &contender{id: id, name: name, wrap: wrap}
}

// settling gives every request a cost that is half its estimate higher or lower, at random.
func settling(estimate int64, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ratelimit.SetCost(r.Context(), meter, estimate/2+estimate*rand.Int64N(2))
		next.ServeHTTP(w, r)
	})
}

type oneQuota func(client redis.UniversalClient, q ratelimit.Quota, prefix string, next http.Handler) http.Handler

// stacked gives each quota a middleware of its own, as the peers' users must.
func stacked(wrap oneQuota) func(*instance, workload) {
	return func(in *instance, w workload) {
		for i, q := range w.quotas {
			in.Handler = wrap(in.client, q, fmt.Sprintf("q%d", i), in.Handler)
		}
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
