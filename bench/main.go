// Command bench measures this limiter beside others, through their HTTP
// middleware, on Redis servers that it starts. It prints Markdown tables.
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
	"sync"
	"time"
)

func main() {
	rounds := flag.Int("rounds", 5, "rounds of each contender")
	duration := flag.Duration("duration", 1500*time.Millisecond, "length of a round; much longer, and users reach their limits")
	only := flag.String("only", "", "workloads to run, such as users,lone (default all): "+strings.Join(ids(), ","))
	chart := flag.String("chart", "", "draw the chart to this `file`, .svg or .png")
	profile := flag.String("cpuprofile", "", "run only this limiter and ulule/limiter, and write a CPU profile to this `file`")
	flag.Parse()

	chosen := ids()
	if *only != "" {
		chosen = strings.Split(*only, ",")
	}
	for _, id := range chosen {
		if !slices.Contains(ids(), id) {
			fatalf("unknown workload %q; choose from %s", id, strings.Join(ids(), ","))
		}
	}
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

	fmt.Printf("%s, %d CPUs, Redis %s; medians of %d rounds of %v\n\n%s\n", runtime.Version(), runtime.NumCPU(),
		oneServer().servers[0].Info("server", "redis_version"), *rounds, *duration, tableHead)
	run.release()
	var results []result
	for _, w := range workloads() {
		if *profile != "" {
			w.contenders = []*contender{ours, ululePeer}
		}
		if slices.Contains(chosen, w.id) {
			results = append(results, result{w, w.measure(*rounds, *duration)})
			results[len(results)-1].print()
		}
	}
	if slices.Contains(chosen, exactness) {
		printExactness()
	}
	if *chart != "" {
		must(drawChart(*chart, results))
	}
}

const exactness = "exactness"

func ids() []string {
	var ids []string
	for _, w := range workloads() {
		ids = append(ids, w.id)
	}
	return append(ids, exactness)
}

// run stands in for a test, so that the servers end with the program.
var run resources

type resources struct {
	mu       sync.Mutex
	cleanups []func()
}

func (*resources) Helper()                           {}
func (*resources) Fatalf(format string, args ...any) { fatalf(format, args...) }
func (*resources) Skipf(format string, args ...any)  { fatalf(format, args...) }

func (r *resources) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

func (r *resources) TempDir() string {
	dir, err := os.MkdirTemp("", "ratelimit-bench")
	must(err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r *resources) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	r.cleanups = nil
}

var failing sync.Mutex // never unlocked, so that only the first failure is reported

func fatalf(format string, args ...any) {
	failing.Lock()
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	run.release()
	os.Exit(1)
}

func must(err error) {
	if err != nil {
		fatalf("%v", err)
	}
}
