package main

import (
	"context"
	"crypto/rand"
	"slices"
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
	connect func(poolSize int) redis.UniversalClient // nil without servers
}

func oneServer() *site {
	server := redistest.Start(&run)
	connect := func(poolSize int) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: poolSize})
	}
	return &site{[]*redistest.Server{server}, connect}
}

func distantServer() *site {
	s := oneServer()
	l := newLink(time.Millisecond)
	s.connect = func(poolSize int) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: s.servers[0].Addr, PoolSize: poolSize, Dialer: l.dial})
	}
	return s
}

func threeMasters() *site {
	masters := redistest.StartCluster(&run, 3).Masters
	connect := func(poolSize int) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{masters[0].Addr}, PoolSize: poolSize})
	}
	return &site{masters, connect}
}

func noServer() *site { return &site{} }

func (s *site) empty() {
	for _, server := range s.servers {
		server.Do("flushall")
	}
}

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

// lengthenLogs copies long logs, spread over the last window, onto every user's
// key. There are 25 lengths, since a log is rewritten whole on every 25th charge.
func (s *site) lengthenLogs(q ratelimit.Quota, entries int) {
	ctx := context.Background()
	server := s.servers[0]
	keys := logKeys(server, "")
	logs := buildLogs(server, q, entries, 25)
	for some := range slices.Chunk(keys, 500) {
		pipe := server.Admin.Pipeline()
		for i, key := range some {
			pipe.Set(ctx, key, logs[i%len(logs)], q.Window)
		}
		_, err := pipe.Exec(ctx)
		must(err)
	}
}

// logKeys returns the keys with a prefix that hold sliding counts.
func logKeys(server *redistest.Server, prefix string) []string {
	const script = `
local logs = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  if redis.pcall('GETRANGE', key, 0, 1) == 'RL' then
    logs[#logs + 1] = key
  end
end
return logs`
	keys, err := server.Admin.Eval(context.Background(), script, nil, prefix+"*").StringSlice()
	must(err)
	if len(keys) == 0 {
		fatalf("the server has no sliding count")
	}
	return keys
}

// buildLogs has the real script build a log with this many entries, spread over
// the last window. It returns the stored value after each of the last n.
func buildLogs(server *redistest.Server, q ratelimit.Quota, entries, n int) []string {
	ctx := context.Background()
	prefix := rand.Text()
	now := time.Now().Add(-q.Window)
	client := server.Steered(&run, func() time.Time { return now })
	s := redisstore.New(client, &redisstore.Options{Prefix: prefix})
	charge := store.Charge{Quota: store.Quota{Key: store.Key{Window: q.Window}, Limit: q.Limit}, Cost: 1}
	var key string
	var logs []string
	for i := range entries {
		now = now.Add(q.Window / time.Duration(entries))
		_, err := s.Take(ctx, store.Decide, []store.Charge{charge})
		must(err)
		if i == 0 {
			key = logKeys(server, prefix)[0]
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
