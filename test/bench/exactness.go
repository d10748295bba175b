package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var hourly = ratelimit.Per(1000, time.Hour)

// printExactness reports what each contender admits, and what its counts weigh.
func printExactness(out io.Writer) {
	defer run.release()
	s := oneServer()
	printHead(out, "Contender", "Most admitted in one window, of 100", "Bytes after 3 requests", "Most bytes up to 1,000")
	row := func(name, admitted string, c *contender, q ratelimit.Quota) {
		sizes := countBytes(s, c, q, 1000)
		printRow(out, name, admitted, fmt.Sprint(sizes[2]), fmt.Sprint(slices.Max(sizes)))
	}
	row("ratelimit, sliding", fmt.Sprint(worstWindow(s, ours)), ours, hourly)
	row("ratelimit, calendar", "", ours, monthly)
	row("ratelimit, token bucket", "", ours, ratelimit.Quota{Limit: 1000, Window: time.Hour, Burst: 1000})
	for _, c := range []*contender{ululePeer, ratePeer, sortedSet} {
		row(c.name, fmt.Sprint(worstWindow(s, c)), c, hourly)
	}
	fmt.Fprintf(out, "\nOn a log of 900 entries, a charge and its prompt refund add %d bytes to the AOF.\n", refundBytes())
}

// startAlone starts a contender with one quota on an empty site.
func (c *contender) startAlone(s *site, q ratelimit.Quota) *instance {
	s.empty()
	return c.start(s, workload{routes: 1, quotas: []ratelimit.Quota{q}})
}

// worstWindow sends one request, and then floods across the end of its window.
func worstWindow(s *site, c *contender) int {
	const window = time.Second
	in := c.startAlone(s, ratelimit.Per(100, window))
	defer in.close()
	client := newDirectCaller(in, 1)
	var sent, answered []time.Duration
	start := time.Now()
	for at := time.Duration(0); at < 2*window; at = time.Since(start) {
		if client.send(0) == http.StatusOK {
			sent = append(sent, at)
			answered = append(answered, time.Since(start))
		}
		time.Sleep(window*9/10 - time.Since(start))
	}
	must(in.log.fault())

	// Count only requests that surely lie within one window, on a millisecond clock.
	worst := 0
	for first := range sent {
		end, _ := slices.BinarySearch(answered, sent[first]+window-time.Millisecond)
		worst = max(worst, end-first)
	}
	return worst
}

// countBytes returns the MEMORY USAGE of one user's keys after each of its requests.
func countBytes(s *site, c *contender, q ratelimit.Quota, requests int) []int64 {
	in := c.startAlone(s, q)
	defer in.close()
	server := s.servers[0]
	client := newDirectCaller(in, 1)
	client.send(1) // makes the keys that all users share
	notTheUsers := server.Keys()

	sizes := make([]int64, requests)
	for i := range sizes {
		client.send(0)
		for _, key := range server.Keys() {
			if !slices.Contains(notTheUsers, key) {
				size, err := server.Admin.MemoryUsage(context.Background(), key, 0).Result()
				must(err)
				sizes[i] += size
			}
		}
		time.Sleep(time.Millisecond) // an entry each
	}
	must(in.log.fault())
	return sizes
}

// refundBytes returns what a charge and its refund add to the AOF, which a replica is sent too.
func refundBytes() int {
	const pairs = 200
	ctx := context.Background()
	server := redistest.Start(&run, "--appendonly", "yes", "--appendfsync", "no")
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"export": {hourly}}}
	limiter, err := ratelimit.New(redisstore.New(server.Client(), nil), policy, nil)
	must(err)
	defer func() { must(limiter.Shutdown(ctx)) }()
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
	key := logKeys(server, "")[0]
	server.Do("set", key, buildLogs(server, hourly, 900, 1)[0])
	before := size()
	for range pairs {
		time.Sleep(time.Millisecond) // an entry each
		must(limiter.Refund(ctx, charge()))
	}
	return (size() - before) / pairs
}
