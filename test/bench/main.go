// Command bench measures this limiter beside others, through their HTTP
// middleware, on Redis servers that it starts. It prints the tables of
// docs/performance.md, and every contender's figures to standard error.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

const exactness = "exactness"

func main() {
	var workloadIDs, contenderIDs []string
	for _, w := range workloads() {
		workloadIDs = append(workloadIDs, w.id)
	}
	for _, c := range everyone {
		contenderIDs = append(contenderIDs, c.id)
	}
	only := choiceFlag("only", "workloads", append(workloadIDs, exactness))
	contenders := choiceFlag("contenders", "contenders", contenderIDs)
	rounds := flag.Int("rounds", 5, "rounds of each contender")
	duration := flag.Duration("duration", 600*time.Millisecond, "length of a round; much longer, and users reach their limits")
	chart := flag.String("chart", "", "draw throughput against callers to this `file`, .svg or .png")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if *rounds < 1 || *duration <= 0 {
		fatalf("-rounds and -duration must be positive")
	}

	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() { fatalf("%v", <-interrupts) }()
	if *profile != "" {
		f, err := os.Create(*profile)
		must(err)
		must(pprof.StartCPUProfile(f))
		defer pprof.StopCPUProfile()
	}

	version := oneServer().servers[0].Info("server", "redis_version")
	run.release()
	fmt.Printf("%s, %d CPUs, Redis %s; medians and ranges of %d rounds of %v\n", runtime.Version(), runtime.NumCPU(), version, *rounds, *duration)

	// The details show the run's progress, and stay out of the tables for the manual.
	printDetailsHead(os.Stderr)
	var results []result
	for _, w := range workloads() {
		if !slices.Contains(*only, w.id) {
			continue
		}
		all := w.contenders
		w.contenders = slices.DeleteFunc(slices.Clone(all), func(c *contender) bool { return !slices.Contains(*contenders, c.id) })
		r := w.measure(*rounds, *duration)
		r.printDetails(os.Stderr)
		if len(w.contenders) == len(all) {
			results = append(results, r)
		}
	}
	printTables(os.Stdout, results)
	if slices.Contains(*only, exactness) {
		printExactness(os.Stdout)
	}
	if *chart != "" {
		must(drawChart(*chart, results))
	}
}

// choiceFlag defines a flag that picks some of the IDs, by default all.
func choiceFlag(name, what string, ids []string) *[]string {
	chosen := ids
	all := strings.Join(ids, ",")
	flag.Func(name, fmt.Sprintf("the %s to run, as a `list` out of %s (default all)", what, all), func(list string) error {
		chosen = strings.Split(list, ",")
		for _, id := range chosen {
			if !slices.Contains(ids, id) {
				return fmt.Errorf("%q is not one of %s", id, all)
			}
		}
		return nil
	})
	return &chosen
}
