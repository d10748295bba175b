package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// The figures are the benchmark's business. This checks that every workload runs.
func TestEveryWorkloadRuns(t *testing.T) {
	redistest.Binary(t)
	var results []result
	for _, w := range workloads() {
		w.users = min(w.users, 500)
		results = append(results, w.measure(1, 20*time.Millisecond))
	}

	var tables strings.Builder
	printTables(&tables, results)
	for _, r := range results {
		assert.Contains(t, tables.String(), r.title)
	}
	assert.NotRegexp(t, "NaN|Inf", tables.String())

	path := filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, drawChart(path, results))
	chart, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(chart), pipelinedUlule.name)
}

func TestWorstWindowTellsExactFromInexact(t *testing.T) {
	redistest.Binary(t)
	defer run.release()
	s := oneServer()
	assert.LessOrEqual(t, worstWindow(s, ours), 100)
	assert.Greater(t, worstWindow(s, ululePeer), 100)
}

func TestTheLinkDelaysEachRoundTrip(t *testing.T) {
	redistest.Binary(t)
	defer run.release()
	client := redistest.Closing(t, distantServer().connect(0))
	for range 10 {
		start := time.Now()
		require.NoError(t, client.Ping(t.Context()).Err())
		assert.GreaterOrEqual(t, time.Since(start), time.Millisecond)
	}
}

func TestAStallCountsAgainstTheArrivalsThatItHoldsUp(t *testing.T) {
	const stall = 100 * time.Millisecond
	stallOnce := sync.OnceFunc(func() { time.Sleep(stall) })
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stallOnce()
		okHandler(w, r)
	})
	got := drive(h, workload{users: 1, routes: 1}, load{callers: 1, arrivals: 2000, duration: stall / 2, want: http.StatusOK})
	assert.InDelta(t, 100, got.requests, 30)
	assert.Greater(t, got.median, stall/2)
}

func TestRatiosAreAgainstTheBestPeerInTheSameRound(t *testing.T) {
	rounds := func(values ...float64) (samples []sample) {
		for _, v := range values {
			samples = append(samples, sample{perSecond: v * 1000, median: time.Duration(v)})
		}
		return samples
	}
	r := result{
		workload: workload{contenders: []*contender{ours, ululePeer, pipelinedUlule, noLimiter}},
		samples: map[*contender][]sample{
			ours:           rounds(30, 10, 40),
			ululePeer:      rounds(50, 5, 5),
			pipelinedUlule: rounds(10, 20, 20),
			noLimiter:      rounds(90, 90, 90),
		},
	}
	assert.Equal(t, spread{low: 0.5, median: 2, high: 3}, r.ratio(ours, r.bestPeer(), thousandsPerSecond))

	r.arrivals = 2000
	assert.Same(t, ululePeer, r.bestPeer(), "at a given rate, the best is the quickest")
}
