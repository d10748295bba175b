package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// printExactness reports what each contender admits, and what its counts weigh.
func printExactness() {
	defer run.release()
	s := oneServer()
	fmt.Println("\n| Contender | Most admitted in one window, of 100 | Bytes for 3 requests | for 1,000 |\n|-|-|-|-|")
	for _, c := range everyone {
		if c != bareIncr {
			fmt.Printf("| %s | %d | %d | %d |\n", c.name, worstWindow(s, c), countBytes(s, c, 3), countBytes(s, c, 1000))
		}
	}
	fmt.Printf("\nFirst request after all but 10 of a log's 1,000 entries have expired: %v; on a new count: %v (medians of 200).\n",
		firstRequest(s, true).Round(time.Microsecond), firstRequest(s, false).Round(time.Microsecond))
}

func (s *site) fresh(c *contender, q ratelimit.Quota) *client {
	s.servers[0].Do("flushall")
	return newClient(c.wrap(s.client(c), workload{routes: 1, quotas: []ratelimit.Quota{q}}, okHandler), 1)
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

func countBytes(s *site, c *contender, requests int) int64 {
	client := s.fresh(c, ratelimit.Per(1000, time.Hour))
	for range requests {
		client.send(0)
		time.Sleep(time.Millisecond) // an entry each
	}
	return s.servers[0].KeyBytes()
}

func firstRequest(s *site, idle bool) time.Duration {
	w := workload{quotas: []ratelimit.Quota{ratelimit.Per(1000, time.Hour)}, entries: 1000}
	server, client := s.servers[0], s.fresh(ours, w.quotas[0])
	client.send(0)
	key := server.Keys()[0]
	log := w.logs(server, time.Now().Add(-time.Hour*99/100), 1)[0]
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
