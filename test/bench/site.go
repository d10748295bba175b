package main

import (
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// site is where a workload's counts live.
type site struct {
	servers []*redistest.Server
	connect func(poolSize int) redis.UniversalClient
}

func plainClient(opts redis.Options) func(int) redis.UniversalClient {
	return func(poolSize int) redis.UniversalClient {
		sized := opts
		sized.PoolSize = poolSize
		return redistest.Closing(&run, redis.NewClient(&sized))
	}
}

func oneServer() *site {
	server := redistest.Start(&run)
	return &site{[]*redistest.Server{server}, plainClient(redis.Options{Addr: server.Addr})}
}

func contextTimeouts() *site {
	s := oneServer()
	s.connect = plainClient(redis.Options{Addr: s.servers[0].Addr, ContextTimeoutEnabled: true})
	return s
}

func slowLink() *site {
	s := oneServer()
	s.connect = plainClient(redis.Options{Addr: redistest.StartProxy(&run, s.servers[0].Addr, time.Millisecond).Addr})
	return s
}

func threeMasters() *site {
	masters := redistest.StartCluster(&run, 3).Masters
	return &site{masters, func(poolSize int) redis.UniversalClient {
		return redistest.Closing(&run, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{masters[0].Addr}, PoolSize: poolSize}))
	}}
}

func noServer() *site { return &site{connect: func(int) redis.UniversalClient { return nil }} }

// usage returns the CPU time and script calls of all servers so far.
func (s *site) usage() (cpu time.Duration, calls int) {
	for _, server := range s.servers {
		for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
			seconds, err := strconv.ParseFloat(server.Info("cpu", field), 64)
			must(err)
			cpu += time.Duration(seconds * float64(time.Second))
		}
		calls += server.ScriptCalls()
	}
	return cpu, calls
}

// buildLogs has the real script build a log with this many entries, spread over
// the window before end. It returns the stored value after each of the last n.
func buildLogs(server *redistest.Server, q ratelimit.Quota, entries int, end time.Time, n int) []string {
	ctx, prefix := context.Background(), rand.Text()
	now := end.Add(-q.Window)
	s := redisstore.New(server.Steered(&run, func() time.Time { return now }), &redisstore.Options{Prefix: prefix})
	charge := store.Charge{Key: store.Key{Window: q.Window}, Limit: q.Limit, Cost: 1}
	var key string
	var logs []string
	for i := range entries {
		now = now.Add(q.Window / time.Duration(entries))
		_, err := s.Take(ctx, store.TakeRequest{Charges: []store.Charge{charge}})
		must(err)
		if i == 0 {
			key = server.Admin.Keys(ctx, prefix+"*").Val()[0]
		}
		if i >= entries-n {
			logs = append(logs, server.Admin.Get(ctx, key).Val())
		}
	}
	server.Do("del", key)
	if size := len(logs[n-1]); size < 12*entries {
		fatalf("a log of %d entries has only %d bytes", entries, size)
	}
	return logs
}
