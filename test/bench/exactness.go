package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// printExactness reports what each contender admits, and what its counts weigh.
func printExactness() {
	defer run.release()
	s := oneServer()
	fmt.Println("\n| Contender | Most admitted in one window, of 100 | Bytes for 3 requests | for 1,000 |\n|-|-|-|-|")
	hourly, monthly := ratelimit.Per(1000, time.Hour), ratelimit.Quota{Limit: 1000, Period: ratelimit.Monthly}
	for _, c := range []*contender{ours, ululePeer, ratePeer, sortedSet} {
		fmt.Printf("| %s | %d | %d | %d |\n", c.name, worstWindow(s, c), countBytes(s, c, hourly, 3), countBytes(s, c, hourly, 1000))
	}
	fmt.Printf("| %s, calendar quota | | %d | %d |\n", ours.name, countBytes(s, ours, monthly, 3), countBytes(s, ours, monthly, 1000))
	fmt.Printf("\nA charge and its prompt refund on a log of 900 entries add %d bytes to the AOF (mean of 200).\n", refundBytes())
	fmt.Printf("\nFirst request after all but 10 of a log's 1,000 entries have expired: %v; on a new count: %v (medians of 200).\n",
		firstRequest(s, true).Round(time.Microsecond), firstRequest(s, false).Round(time.Microsecond))
}

func (s *site) fresh(c *contender, q ratelimit.Quota) *directCaller {
	s.servers[0].Do("flushall")
	return newDirectCaller(c.wrap(c.connect(s), workload{routes: 1, quotas: []ratelimit.Quota{q}}, okHandler), 1)
}

// worstWindow sends one request, and then floods across the end of its window.
func worstWindow(s *site, c *contender) int {
	const window = time.Second
	client := s.fresh(c, ratelimit.Per(100, window))
	var sent, answered []time.Duration
	start := time.Now()
	for at := time.Duration(0); at < 2*window; at = time.Since(start) {
		if client.send(0) == http.StatusOK {
			sent, answered = append(sent, at), append(answered, time.Since(start))
		}
		time.Sleep(window*9/10 - time.Since(start))
	}
	// Count only requests that surely lie within one window, on a millisecond clock.
	worst := 0
	for first := range sent {
		end, _ := slices.BinarySearch(answered, sent[first]+window-time.Millisecond)
		worst = max(worst, end-first)
	}
	return worst
}

func countBytes(s *site, c *contender, q ratelimit.Quota, requests int) int64 {
	client := s.fresh(c, q)
	for range requests {
		client.send(0)
		time.Sleep(time.Millisecond) // an entry each
	}
	return s.servers[0].KeyBytes()
}

// refundBytes returns what a charge and its refund add to the AOF, which a replica is sent too.
func refundBytes() int {
	const pairs = 200
	ctx, q := context.Background(), ratelimit.Per(1000, time.Hour)
	server := redistest.Start(&run, "--appendonly", "yes", "--appendfsync", "no")
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"export": {q}}}
	limiter, err := ratelimit.New(redisstore.New(server.Client(), nil), policy, nil)
	must(err)
	charge := func() ratelimit.Decision {
		d, err := limiter.Allow(ctx, ratelimit.Call{Route: "export", User: "ann"})
		must(err)
		return d
	}
	size := func() int {
		n, err := strconv.Atoi(server.Info("persistence", "aof_current_size"))
		must(err)
		return n
	}
	charge()
	key := server.Keys()[0]
	server.Do("set", key, buildLogs(server, q, 900, time.Now(), 1)[0])
	before := size()
	for range pairs {
		time.Sleep(time.Millisecond) // an entry each
		must(limiter.Refund(ctx, charge()))
	}
	return (size() - before) / pairs
}

func firstRequest(s *site, idle bool) time.Duration {
	q := ratelimit.Per(1000, time.Hour)
	server, client := s.servers[0], s.fresh(ours, q)
	client.send(0)
	key := server.Keys()[0]
	log := buildLogs(server, q, 1000, time.Now().Add(-time.Hour*99/100), 1)[0]
	times := make([]time.Duration, 200)
	for i := range times {
		if server.Do("del", key); idle {
			server.Do("set", key, log)
		}
		start := time.Now()
		client.send(0)
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2]
}
