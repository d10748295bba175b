package main

import (
	"os"
	"path/filepath"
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
		w.users = min(w.users, 2000)
		r := w.measure(1, 20*time.Millisecond)
		for _, c := range w.contenders {
			assert.Positive(t, r.ratio(c, r.fastestReference()).median, "%s, %s", w.title, c.name)
		}
		results = append(results, r)
	}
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

func TestRatiosAreAgainstTheFastestPeerInTheSameRound(t *testing.T) {
	rounds := func(a, b, c float64) []sample { return []sample{{perSecond: a}, {perSecond: b}, {perSecond: c}} }
	r := result{workload{contenders: []*contender{ours, ululePeer, pipelinedUlule, pipelinedIncr}}, map[*contender][]sample{
		ours: rounds(30, 10, 40), ululePeer: rounds(50, 5, 5), pipelinedUlule: rounds(10, 20, 20), pipelinedIncr: rounds(90, 90, 90),
	}}
	assert.Equal(t, spread{low: 0.5, median: 2, high: 3}, r.ratio(ours, r.fastestReference()))
}
