package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// discard is a ResponseWriter that keeps only the status, so that the figures
// are the middleware's and not an HTTP server's.
type discard struct {
	header http.Header
	status int
}

func (d *discard) Header() http.Header         { return d.header }
func (d *discard) Write(b []byte) (int, error) { return len(b), nil }
func (d *discard) WriteHeader(status int)      { d.status = status }

var okHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

// client sends requests, one at a time, without allocating.
type client struct {
	handler  http.Handler
	requests []*http.Request // by route
	user     []string        // the header value that they share
	response discard
}

func newClient(h http.Handler, routes int) *client {
	c := &client{handler: h, user: make([]string, 1), response: discard{header: http.Header{}}}
	for route := range routes {
		r := httptest.NewRequest(http.MethodGet, fmt.Sprintf("/items%d/7", route), nil)
		r.Header[userHeader] = c.user
		c.requests = append(c.requests, r)
	}
	return c
}

const nameSize = len("user-000000")

// userNames is one string, which gives the garbage collector nothing to trace.
var userNames = sync.OnceValue(func() string {
	var names []byte
	for i := range 200_000 {
		names = fmt.Appendf(names, "user-%06d", i)
	}
	return string(names)
})

// send returns the status. A user keeps to one route, and so has one count everywhere.
func (c *client) send(user int) int {
	c.user[0] = userNames()[user*nameSize:][:nameSize]
	clear(c.response.header)
	c.handler.ServeHTTP(&c.response, c.requests[user%len(c.requests)])
	return c.response.status
}

// load ends after its requests or its duration, whichever is set.
type load struct {
	callers  int
	requests int
	duration time.Duration
	want     int // every response's status
}

// sample is one contender's round.
type sample struct {
	requests          int
	perSecond, allocs float64
	p99               time.Duration
	redisCPU          time.Duration // per decision
	callsPerSecond    float64
}

// drive has callers take the users in turn, each as fast as it is answered.
func drive(h http.Handler, w workload, l load) sample {
	clients, latencies := make([]*client, l.callers), make([][]time.Duration, l.callers)
	for i := range clients {
		clients[i], latencies[i] = newClient(h, w.routes), make([]time.Duration, 0, 1<<18/l.callers)
	}
	userNames()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for i, c := range clients {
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

// measure runs the contenders in interleaved rounds, so that drift in the
// machine's speed reaches all alike.
func (w workload) measure(rounds int, duration time.Duration) map[*contender][]sample {
	defer run.release()
	s := w.site()
	l := load{callers: w.callers, duration: duration, want: http.StatusOK}
	if w.blocked {
		l.want = http.StatusTooManyRequests
	}
	samples := map[*contender][]sample{}
	for round := range rounds {
		for i := range w.contenders {
			c := w.contenders[(i+round)%len(w.contenders)]
			client := s.client(c)
			h := c.wrap(client, w, okHandler)
			w.prepare(s, c, h)

			cpuBefore, callsBefore := s.usage()
			got := drive(h, w, l)
			cpu, calls := s.usage()
			got.redisCPU = (cpu - cpuBefore) / time.Duration(got.requests)
			got.callsPerSecond = float64(calls-callsBefore) / duration.Seconds()
			samples[c] = append(samples[c], got)
			if client != nil {
				must(client.Close())
			}
		}
	}
	return samples
}
