package main

import (
	"fmt"
	"slices"
)

// result is a workload's rounds.
type result struct {
	workload
	samples map[*contender][]sample
}

// spread is a figure over the rounds.
type spread struct{ low, median, high float64 }

func spreadOf(values []float64) spread {
	slices.Sort(values)
	return spread{values[0], (values[(len(values)-1)/2] + values[len(values)/2]) / 2, values[len(values)-1]}
}

func (s spread) format(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f–%.*f)", decimals, s.median, decimals, s.low, decimals, s.high)
}

func (r result) spread(c *contender, figure func(sample) float64) spread {
	var values []float64
	for _, s := range r.samples[c] {
		values = append(values, figure(s))
	}
	return spreadOf(values)
}

func thousandsPerSecond(s sample) float64 { return s.perSecond / 1000 }

// fastestReference returns the reference with the highest median throughput, or nil if none ran.
func (r result) fastestReference() (fastest *contender) {
	for _, c := range r.contenders {
		if c.reference && (fastest == nil || r.spread(c, thousandsPerSecond).median > r.spread(fastest, thousandsPerSecond).median) {
			fastest = c
		}
	}
	return fastest
}

// ratio divides a contender's throughput in each round by another's in the same round.
func (r result) ratio(c, other *contender) spread {
	var ratios []float64
	for round, s := range r.samples[c] {
		ratios = append(ratios, s.perSecond/r.samples[other][round].perSecond)
	}
	return spreadOf(ratios)
}

const tableHead = "| Work | Contender | Thousand requests/s | × fastest peer | p99 ms | Redis CPU µs each | Script calls/s | Allocations | Most CPU withheld |\n|-|-|-|-|-|-|-|-|-|"

func (r result) print() {
	title, fastest := r.title, r.fastestReference()
	for _, c := range r.contenders {
		ratio := ""
		if fastest != nil {
			ratio = r.ratio(c, fastest).format(2)
		}
		fmt.Printf("| %s | %s | %s | %s | %.2f | %.1f | %.0f | %.0f | %.0f%% |\n",
			title, c.name, r.spread(c, thousandsPerSecond).format(1), ratio,
			r.spread(c, func(s sample) float64 { return s.p99.Seconds() * 1e3 }).median,
			r.spread(c, func(s sample) float64 { return s.redisCPU.Seconds() * 1e6 }).median,
			r.spread(c, func(s sample) float64 { return s.callsPerSecond }).median,
			r.spread(c, func(s sample) float64 { return s.allocs }).median,
			r.spread(c, func(s sample) float64 { return s.withheld * 100 }).high)
		title = ""
	}
}
