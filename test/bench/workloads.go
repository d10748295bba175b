package main

import (
	"context"
	"net/http"
	"strconv"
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

	entries  int  // in each of our logs at the start, if more than the warm-up's one
	blocked  bool // every user has used the quota up
	overHTTP bool // requests go through a server on loopback
	charted  bool // it differs from the other charted ones only in its callers
}

const meter = "tokens"

var perMinute = ratelimit.Per(100, time.Minute)

func workloads() []workload {
	with := func(id, title string, change func(*workload)) workload {
		w := workload{
			id: id, title: title, callers: 64, users: 20_000, routes: 10,
			quotas: []ratelimit.Quota{perMinute}, site: oneServer, contenders: []*contender{ours, pipelinedUlule, ululePeer},
		}
		change(&w)
		return w
	}
	callers := func(n int, title string) workload {
		return with(strconv.Itoa(n), title, func(w *workload) {
			w.callers, w.charted, w.contenders = n, true, append(w.contenders, ratePeer, pipelinedIncr)
		})
	}
	onlyOurs := func(id, title string, quotas ...ratelimit.Quota) workload {
		return with(id, title, func(w *workload) { w.quotas, w.contenders = quotas, []*contender{ours, plainQuota} })
	}
	inFlight := ratelimit.Quota{Limit: 10, InFlight: true}
	return []workload{
		callers(1, "One caller"), callers(8, "8 callers"), callers(64, "64 callers"), callers(512, "512 callers"),
		with("http", "Through an HTTP server", func(w *workload) { w.overHTTP, w.contenders = true, append(w.contenders, noLimiter) }),
		with("full", "Full logs", func(w *workload) {
			// Entries expire about as fast as they come.
			w.quotas, w.entries = []ratelimit.Quota{ratelimit.Per(1000, 4*time.Minute)}, 970
		}),
		with("hot", "One count", func(w *workload) {
			w.users, w.quotas = 1, []ratelimit.Quota{ratelimit.Per(10_000_000, time.Minute)}
		}),
		with("blocked", "All blocked", func(w *workload) {
			w.users, w.blocked, w.quotas = 64, true, []ratelimit.Quota{ratelimit.Per(3, 2*time.Hour)}
		}),
		with("two", "Two quotas", func(w *workload) { w.quotas = append(w.quotas, ratelimit.Per(1000, time.Hour)) }),
		with("punctual", "One caller, ContextTimeoutEnabled", func(w *workload) { w.callers, w.site = 1, contextTimeouts }),
		with("half", "Half-full logs", func(w *workload) { w.entries = 60 }),
		with("tenfold", "Tenfold users and routes", func(w *workload) { w.users, w.routes = 200_000, 100 }),
		with("cluster", "Three-master Cluster", func(w *workload) { w.site = threeMasters }),
		with("slow", "1 ms added to each round trip", func(w *workload) { w.site = slowLink }),
		with("memory", "In memory", func(w *workload) {
			w.site, w.contenders = noServer, []*contender{ours, ululePeer}
			w.quotas = []ratelimit.Quota{ratelimit.Per(1000, time.Minute)}
		}),
		onlyOurs("settle", "Settling every request", ratelimit.Quota{Limit: 1000, Window: time.Minute, Cost: 10, Meter: meter}),
		onlyOurs("calendar", "A calendar quota", ratelimit.Quota{Limit: 100_000, Period: ratelimit.Monthly}),
		onlyOurs("inflight", "An in-flight limit", inFlight),
		onlyOurs("kinds", "All four kinds", perMinute, ratelimit.Quota{Limit: 100_000, Period: ratelimit.Monthly}, inFlight,
			ratelimit.Quota{Limit: 1000, Window: time.Hour, Ban: time.Hour}),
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
	logs := buildLogs(server, w.quotas[0], w.entries, time.Now(), 25)
	pipe := server.Admin.Pipeline()
	for i, key := range keys {
		if pipe.Set(ctx, key, logs[i%len(logs)], w.quotas[0].Window); i%500 == 0 || i == len(keys)-1 {
			_, err := pipe.Exec(ctx)
			must(err)
		}
	}
}
