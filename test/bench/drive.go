package main

import (
	"fmt"
	"math/rand/v2"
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
	// arrivals is how many requests come in a second, at random and whether or not the
	// earlier ones have been answered. At 0, each caller sends as fast as it is answered.
	arrivals int
	overHTTP bool
	want     int // every response's status
}

// sample is one contender's round.
type sample struct {
	requests    int
	perSecond   float64
	median, p99 time.Duration
	// These are for one request.
	redisCPU, goCPU            time.Duration
	scriptCalls, allocs, bytes float64

	withheld float64 // the share of the machine's CPU time that its host kept
	fault    error   // why the round does not count
}

// driver sends a load. Its callers take the users in turn.
type driver struct {
	load
	users       int
	sent        atomic.Int64
	wrongStatus atomic.Int64
}

func drive(h http.Handler, w workload, l load) sample {
	connect := func() caller { return newDirectCaller(h, w.routes) }
	if l.overHTTP {
		server := httptest.NewServer(h)
		defer server.Close()
		connect = func() caller { return newHTTPCaller(server.Listener.Addr().String(), w.routes) }
	}
	callers := make([]caller, l.callers)
	times := make([][]time.Duration, l.callers)
	for i := range callers {
		callers[i] = connect()
		times[i] = make([]time.Duration, 0, 1<<18/l.callers)
	}
	userNames()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	d := &driver{load: l, users: w.users}
	arrivals := make(chan time.Time, l.arrivals)
	var wg sync.WaitGroup
	start := time.Now()
	for i, c := range callers {
		wg.Go(func() {
			if l.arrivals > 0 {
				times[i] = d.sendOnArrival(c, arrivals, times[i])
			} else {
				times[i] = d.sendBackToBack(c, start, times[i])
			}
		})
	}
	if l.arrivals > 0 {
		d.schedule(arrivals)
	}
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)

	all := slices.Concat(times...)
	slices.Sort(all)
	n := float64(len(all))
	got := sample{
		requests:  len(all),
		perSecond: n / elapsed.Seconds(),
		median:    all[len(all)/2],
		p99:       all[len(all)*99/100],
		allocs:    float64(after.Mallocs-before.Mallocs) / n,
		bytes:     float64(after.TotalAlloc-before.TotalAlloc) / n,
	}
	if status := d.wrongStatus.Load(); status != 0 {
		got.fault = fmt.Errorf("status %d, want %d", status, l.want)
	}
	return got
}

// sendBackToBack appends the time of each request to times.
func (d *driver) sendBackToBack(c caller, start time.Time, times []time.Duration) []time.Duration {
	began := time.Since(start)
	for d.sendNext(c) {
		ended := time.Since(start)
		times = append(times, ended-began)
		if d.duration > 0 && ended >= d.duration {
			break
		}
		began = ended
	}
	return times
}

// sendOnArrival times each request from when it was due, so that a stall counts against
// all the requests that it holds up.
func (d *driver) sendOnArrival(c caller, arrivals <-chan time.Time, times []time.Duration) []time.Duration {
	for due := range arrivals {
		d.sendNext(c)
		times = append(times, time.Since(due))
	}
	return times
}

// schedule makes Poisson arrivals, the same for every contender.
func (d *driver) schedule(arrivals chan<- time.Time) {
	defer close(arrivals)
	t := newTimer()
	defer t.close()
	random := rand.New(rand.NewPCG(1, 1))
	meanGap := float64(time.Second) / float64(d.arrivals)
	due := time.Now()
	end := due.Add(d.duration)
	for due.Before(end) {
		t.sleepUntil(due)
		arrivals <- due
		due = due.Add(time.Duration(random.ExpFloat64() * meanGap))
	}
}

// sendNext reports false if all requests have been sent.
func (d *driver) sendNext(c caller) bool {
	n := int(d.sent.Add(1) - 1)
	if d.requests > 0 && n >= d.requests {
		return false
	}
	if status := c.send(n % d.users); status != d.want {
		d.wrongStatus.Store(int64(status))
	}
	return true
}
