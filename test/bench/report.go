package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// result is a workload's rounds.
type result struct {
	workload
	samples map[*contender][]sample
}

// figure is one of the things that a round measures.
type figure func(sample) float64

func thousandsPerSecond(s sample) float64 { return s.perSecond / 1000 }
func medianMillis(s sample) float64       { return s.median.Seconds() * 1e3 }
func p99Millis(s sample) float64          { return s.p99.Seconds() * 1e3 }
func redisMicros(s sample) float64        { return s.redisCPU.Seconds() * 1e6 }

// spread is a figure over the rounds.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	slices.Sort(values)
	last := len(values) - 1
	return spread{low: values[0], median: (values[last/2] + values[len(values)/2]) / 2, high: values[last]}
}

func (s spread) format(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f–%.*f)", decimals, s.median, decimals, s.low, decimals, s.high)
}

func (r result) spread(c *contender, of figure) spread {
	var values []float64
	for _, s := range r.samples[c] {
		values = append(values, of(s))
	}
	return spreadOf(values)
}

// ratio divides a contender's figure in each round by another's in the same round.
func (r result) ratio(c, other *contender, of figure) spread {
	var ratios []float64
	for round, s := range r.samples[c] {
		ratios = append(ratios, of(s)/of(r.samples[other][round]))
	}
	return spreadOf(ratios)
}

// bestPeer returns the peer with the highest median throughput or, where arrivals set
// that, with the lowest median time. It is nil if none ran.
func (r result) bestPeer() (best *contender) {
	merit := thousandsPerSecond
	if r.arrivals > 0 {
		merit = func(s sample) float64 { return -medianMillis(s) }
	}
	for _, c := range r.contenders {
		if c.peer && (best == nil || r.spread(c, merit).median > r.spread(best, merit).median) {
			best = c
		}
	}
	return best
}

// medians formats a figure of each contender.
func (r result) medians(of figure, decimals int, contenders ...*contender) string {
	var medians []string
	for _, c := range contenders {
		medians = append(medians, fmt.Sprintf("%.*f", decimals, r.spread(c, of).median))
	}
	return strings.Join(medians, ", ")
}

func printHead(out io.Writer, cells ...string) {
	fmt.Fprintln(out)
	printRow(out, cells...)
	fmt.Fprintln(out, strings.Repeat("|-", len(cells))+"|")
}

func printRow(out io.Writer, cells ...string) {
	fmt.Fprintln(out, "|", strings.Join(cells, " | "), "|")
}

// printTables prints the tables that have results. All of a workload's contenders must have run.
func printTables(out io.Writer, results []result) {
	byTable := map[table][]result{}
	for _, r := range results {
		byTable[r.table] = append(byTable[r.table], r)
	}
	if rows := byTable[timeTable]; rows != nil {
		printTimes(out, rows)
	}
	if columns := byTable[policyTable]; columns != nil {
		printPolicies(out, columns)
	}
	if rows := byTable[throughputTable]; rows != nil {
		printThroughput(out, rows)
	}
}

func printTimes(out io.Writer, results []result) {
	printHead(out, "Redis and arrivals", "ratelimit adds, ms", "Median ms", "Quickest peer", "Its median ms",
		"ratelimit ÷ peer", "p99 ms, ratelimit and peer")
	for _, r := range results {
		peer := r.bestPeer()
		added := r.spread(ours, medianMillis).median - r.spread(noLimiter, medianMillis).median
		printRow(out, r.title,
			fmt.Sprintf("%.2f", added),
			r.spread(ours, medianMillis).format(2),
			peer.name,
			r.medians(medianMillis, 2, peer),
			r.ratio(ours, peer, medianMillis).format(2),
			r.medians(p99Millis, 2, ours, peer))
	}
}

// printPolicies has a row for each policy, and a group of columns for each workload.
func printPolicies(out io.Writer, results []result) {
	head := []string{"Policy"}
	for _, r := range results {
		head = append(head, "Redis CPU µs a request, "+r.title, "÷ one sliding quota", "Thousand requests/s on one core")
	}
	printHead(out, head...)
	for _, c := range policies {
		row := []string{c.name}
		for _, r := range results {
			micros := r.spread(c, redisMicros).median
			row = append(row,
				fmt.Sprintf("%.1f", micros),
				r.ratio(c, policies[0], redisMicros).format(2),
				fmt.Sprintf("%.0f", 1000/micros))
		}
		printRow(out, row...)
	}
}

func printThroughput(out io.Writer, results []result) {
	printHead(out, "Work", "ratelimit, thousand requests/s", "Fastest peer", "Its thousand requests/s",
		"ratelimit ÷ peer", "p99 ms, ratelimit and peer", "Redis CPU µs a request, ratelimit and peer")
	for _, r := range results {
		peer := r.bestPeer()
		printRow(out, r.title,
			r.spread(ours, thousandsPerSecond).format(1),
			peer.name,
			r.medians(thousandsPerSecond, 1, peer),
			r.ratio(ours, peer, thousandsPerSecond).format(2),
			r.medians(p99Millis, 2, ours, peer),
			r.medians(redisMicros, 1, ours, peer))
	}
}

func printDetailsHead(out io.Writer) {
	printHead(out, "Work", "Contender", "Thousand requests/s", "Median ms", "p99 ms", "Redis CPU µs each",
		"Go CPU µs each", "Script calls each", "Allocations", "Bytes", "Most CPU withheld")
}

// printDetails prints all figures of each contender.
func (r result) printDetails(out io.Writer) {
	for _, c := range r.contenders {
		withheld := r.spread(c, func(s sample) float64 { return s.withheld }).high
		printRow(out, r.title, c.name,
			r.spread(c, thousandsPerSecond).format(1),
			r.medians(medianMillis, 2, c),
			r.medians(p99Millis, 2, c),
			r.medians(redisMicros, 1, c),
			r.medians(func(s sample) float64 { return s.goCPU.Seconds() * 1e6 }, 1, c),
			r.medians(func(s sample) float64 { return s.scriptCalls }, 3, c),
			r.medians(func(s sample) float64 { return s.allocs }, 1, c),
			r.medians(func(s sample) float64 { return s.bytes }, 0, c),
			fmt.Sprintf("%.0f%%", withheld*100))
	}
}
