package main

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// load ends after its requests or its duration, whichever is set.
type load struct {
	callers  int
	requests int
	duration time.Duration
	overHTTP bool
	want     int // every response's status
}

// sample is one contender's round.
type sample struct {
	requests          int
	perSecond, allocs float64
	p99               time.Duration
	redisCPU          time.Duration // per decision
	callsPerSecond    float64
	withheld          float64 // the share of the machine's CPU time that its host kept
}

// drive has callers take the users in turn, each as fast as it is answered.
func drive(h http.Handler, w workload, l load) sample {
	connect := func() caller { return newDirectCaller(h, w.routes) }
	if l.overHTTP {
		server := httptest.NewServer(h)
		defer server.Close()
		connect = func() caller { return newHTTPCaller(server.Listener.Addr().String(), w.routes) }
	}
	callers, latencies := make([]caller, l.callers), make([][]time.Duration, l.callers)
	for i := range callers {
		callers[i], latencies[i] = connect(), make([]time.Duration, 0, 1<<18/l.callers)
	}
	userNames()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for i, c := range callers {
		wg.Go(func() {
			for at := time.Since(start); l.duration == 0 || at < l.duration; {
				n := int(next.Add(1) - 1)
				if l.requests > 0 && n >= l.requests {
					return
				}
				if status := c.send(n % w.users); status != l.want {
					fatalf("%s: status %d, want %d", w.title, status, l.want)
				}
				done := time.Since(start)
				latencies[i], at = append(latencies[i], done-at), done
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)

	all := slices.Concat(latencies...)
	slices.Sort(all)
	n := float64(len(all))
	return sample{
		requests: len(all), perSecond: n / elapsed.Seconds(),
		allocs: float64(after.Mallocs-before.Mallocs) / n, p99: all[len(all)*99/100],
	}
}
