package main

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

// workload is what a few contenders are compared on.
type workload struct {
	id, title     string
	table         table
	callers       int
	users, routes int
	quotas        []ratelimit.Quota
	site          func() *site
	contenders    []*contender

	arrivals int  // a second; at 0, each caller sends as fast as it is answered
	entries  int  // in each of our logs at the start, if more than the warm-up's one
	blocked  bool // every user has used the quota up
	overHTTP bool // requests go through a server on loopback
	charted  bool // it differs from the other charted ones only in its callers
}

// table is where a workload's results are shown.
type table int

const (
	throughputTable table = iota
	timeTable
	policyTable
)

const meter = "tokens"

var (
	perMinute = ratelimit.Per(100, time.Minute)
	monthly   = ratelimit.Quota{Limit: 100_000, Period: ratelimit.Monthly}
	inFlight  = ratelimit.Quota{Limit: 10, InFlight: true}
	bucket    = ratelimit.Quota{Limit: 100, Window: time.Minute, Burst: 100}
)

// policies are this limiter under each kind of policy. The first is the others' measure.
var policies = []*contender{
	withPolicy("plain", "One sliding quota", perMinute),
	withPolicy("bucket", "A token bucket", bucket),
	withPolicy("calendar", "A calendar quota", monthly),
	withPolicy("alerts", "A calendar quota with alerts",
		ratelimit.Quota{Limit: 100_000, Period: ratelimit.Monthly, Alerts: []int{80, 100}}),
	withPolicy("inflight", "An in-flight limit", inFlight),
	withPolicy("metered", "A metered quota, settled on every request",
		ratelimit.Quota{Limit: 1000, Window: time.Minute, Cost: 10, Meter: meter}),
	withPolicy("statuses", "A quota with Statuses, refunded on every request",
		ratelimit.Quota{Limit: 100, Window: time.Minute, Statuses: []string{"401"}}),
	withPolicy("four", "All four kinds",
		perMinute, monthly, inFlight, ratelimit.Quota{Limit: 1000, Window: time.Hour, Ban: time.Hour}),
}

// usual returns the workload from which the others differ, with one's changes.
func usual(id, title string, change func(*workload)) workload {
	w := workload{
		id:         id,
		title:      title,
		callers:    64,
		users:      20_000,
		routes:     10,
		quotas:     []ratelimit.Quota{perMinute},
		site:       oneServer,
		contenders: []*contender{ours, pipelinedUlule, ululePeer},
	}
	change(&w)
	return w
}

func arriving(id, title string, perSecond int, at func() *site) workload {
	return usual(id, title, func(w *workload) {
		w.table = timeTable
		w.arrivals = perSecond
		w.callers = 256 // enough that an arrival finds one idle
		w.users = 2000
		w.site = at
		w.contenders = append(w.contenders, ratePeer, noLimiter)
	})
}

func ofPolicies(id, title string, callers, users int) workload {
	return usual(id, title, func(w *workload) {
		w.table = policyTable
		w.callers = callers
		w.users = users
		w.contenders = policies
	})
}

func ofCallers(id, title string, callers int) workload {
	return usual(id, title, func(w *workload) {
		w.callers = callers
		w.charted = true
	})
}

func workloads() []workload {
	return []workload{
		arriving("near", "Loopback, 2,000 a second", 2000, oneServer),
		arriving("far", "1 ms away, 2,000 a second", 2000, distantServer),
		arriving("farbusy", "1 ms away, 8,000 a second", 8000, distantServer),

		ofPolicies("policies", "64 at a time", 64, 20_000),
		ofPolicies("policies1", "one at a time", 1, 2000),

		ofCallers("1", "One caller", 1),
		ofCallers("8", "8 callers", 8),
		ofCallers("64", "64 callers", 64),
		ofCallers("512", "512 callers", 512),
		usual("http", "Through an HTTP server", func(w *workload) { w.overHTTP = true }),
		usual("hot", "One count", func(w *workload) {
			w.users = 1
			w.quotas = []ratelimit.Quota{ratelimit.Per(10_000_000, time.Minute)}
		}),
		usual("two", "Two quotas", func(w *workload) { w.quotas = append(w.quotas, ratelimit.Per(1000, time.Hour)) }),
		usual("blocked", "All refused", func(w *workload) {
			w.users = 64
			w.blocked = true
			w.quotas = []ratelimit.Quota{ratelimit.Per(3, 2*time.Hour)}
		}),
		usual("bucket", "A token bucket", func(w *workload) {
			w.quotas = []ratelimit.Quota{bucket}
			w.contenders = []*contender{ours, pipelinedRate, ratePeer}
		}),
		usual("full", "Full logs", func(w *workload) {
			w.quotas = []ratelimit.Quota{ratelimit.Per(1000, 4*time.Minute)}
			w.entries = 970 // they expire about as fast as they come
		}),
		usual("cluster", "Three-master Cluster", func(w *workload) { w.site = threeMasters }),
		usual("memory", "In memory", func(w *workload) {
			w.site = noServer
			w.quotas = []ratelimit.Quota{ratelimit.Per(1000, time.Minute)}
			w.contenders = []*contender{ours, ululePeer}
		}),
	}
}
