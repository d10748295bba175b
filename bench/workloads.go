package main

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// workload is one row of the results.
type workload struct {
	id, title     string
	callers       int
	users, routes int
	quotas        []ratelimit.Quota
	site          func() *site
	contenders    []*contender

	entries int     // in each of our logs at the start, if more than the warm-up's one
	blocked bool    // every user has used the quota up
	target  float64 // for our throughput over the faster peer's
}

func workloads() []workload {
	perMinute := ratelimit.Per(100, time.Minute)
	base := workload{
		callers: 64, users: 20_000, routes: 10,
		quotas: []ratelimit.Quota{perMinute}, site: oneServer, contenders: everyone,
	}
	with := func(id, title string, target float64, change func(*workload)) workload {
		w := base
		w.id, w.title, w.target = id, title, target
		change(&w)
		return w
	}
	peers := []*contender{ours, ululePeer, ratePeer}
	return []workload{
		with("users", "20,000 users", 2, func(*workload) {}),
		with("full", "Full logs", 1.5, func(w *workload) {
			// Entries expire about as fast as they come. Sorted sets would take over 2 GB.
			w.quotas, w.entries, w.contenders = []ratelimit.Quota{ratelimit.Per(1000, 4*time.Minute)}, 970, peers
		}),
		with("hot", "One count", 3, func(w *workload) {
			w.users, w.quotas = 1, []ratelimit.Quota{ratelimit.Per(10_000_000, time.Minute)}
		}),
		with("blocked", "All blocked", 10, func(w *workload) {
			w.users, w.blocked, w.quotas = 64, true, []ratelimit.Quota{ratelimit.Per(3, 2*time.Hour)}
		}),
		with("lone", "One caller", 0.8, func(w *workload) { w.callers = 1 }),
		with("two", "Two quotas", 3, func(w *workload) {
			w.quotas = []ratelimit.Quota{perMinute, ratelimit.Per(1000, time.Hour)}
		}),
		with("punctual", "One caller, ContextTimeoutEnabled", 0, func(w *workload) {
			w.callers, w.site, w.contenders = 1, contextTimeouts, peers
		}),
		with("half", "Half-full logs", 0, func(w *workload) { w.entries, w.contenders = 60, peers }),
		with("tenfold", "Tenfold users and routes", 0, func(w *workload) { w.users, w.routes, w.contenders = 200_000, 100, peers }),
		with("cluster", "Three-master Cluster", 0, func(w *workload) { w.site, w.contenders = threeMasters, peers }),
		with("slow", "1 ms added to each round trip", 0, func(w *workload) { w.site, w.contenders = slowLink, peers }),
		with("memory", "In memory", 0, func(w *workload) {
			w.site, w.contenders = noServer, []*contender{ours, ululePeer}
			w.quotas = []ratelimit.Quota{ratelimit.Per(1000, time.Minute)}
		}),
	}
}

// prepare empties the site and brings each user's count to its starting state.
func (w workload) prepare(s *site, c *contender, h http.Handler) {
	for _, server := range s.servers {
		server.Do("flushall")
	}
	passes := 1
	if w.blocked {
		passes = int(w.quotas[0].Limit)
	}
	for range passes {
		drive(h, w, load{callers: min(64, w.users), requests: w.users, want: http.StatusOK})
	}
	if c == ours && w.entries > 0 {
		w.lengthenLogs(s)
	}
}

// lengthenLogs copies long logs, spread over the last window, onto every user's
// key. There are 25 lengths, since a log is rewritten whole on every 25th charge.
func (w workload) lengthenLogs(s *site) {
	ctx, server := context.Background(), s.servers[0]
	keys := server.Keys()
	logs := w.logs(server, time.Now(), 25)
	pipe := server.Admin.Pipeline()
	for i, key := range keys {
		if pipe.Set(ctx, key, logs[i%len(logs)], w.quotas[0].Window); i%500 == 0 || i == len(keys)-1 {
			_, err := pipe.Exec(ctx)
			must(err)
		}
	}
}
