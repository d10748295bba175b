package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"syscall"
	"time"
)

// A round is run again, a few times at most, if it had a fault or the host withheld more
// than a tenth of the CPU.
const (
	maxWithheld = 0.1
	maxAttempts = 3
)

// measure runs the contenders in interleaved rounds, so that drift in the
// machine's speed reaches all alike.
func (w workload) measure(rounds int, duration time.Duration) result {
	defer run.release()
	s := w.site()
	r := result{workload: w, samples: map[*contender][]sample{}}
	for round := range rounds {
		for i := range w.contenders {
			c := w.contenders[(i+round)%len(w.contenders)]
			r.samples[c] = append(r.samples[c], w.soundRound(s, c, duration))
		}
	}
	return r
}

func (w workload) soundRound(s *site, c *contender, duration time.Duration) sample {
	var got sample
	for range maxAttempts {
		got = w.round(s, c, duration)
		if got.fault != nil {
			fmt.Fprintf(os.Stderr, "bench: %s, %s: a round is discarded: %v\n", w.title, c.name, got.fault)
		} else if got.withheld <= maxWithheld {
			break
		}
	}
	if got.fault != nil {
		fatalf("%s, %s: no sound round in %d attempts", w.title, c.name, maxAttempts)
	}
	return got
}

// round gives the contender an empty site and a new limiter. An old one would put
// back the counts that it remembers.
func (w workload) round(s *site, c *contender, duration time.Duration) sample {
	s.empty()
	in := c.start(s, w)
	defer in.close()
	if err := w.prepare(s, c, in); err != nil {
		return sample{fault: err}
	}

	timed := load{callers: w.callers, duration: duration, arrivals: w.arrivals, overHTTP: w.overHTTP, want: http.StatusOK}
	if w.blocked {
		timed.want = http.StatusTooManyRequests
	}
	cpuBefore, callsBefore := s.usage()
	stolenBefore, allBefore := cpuTicks()
	goBefore := ownCPU()
	got := drive(in, w, timed)
	got.goCPU = (ownCPU() - goBefore) / time.Duration(got.requests)
	stolen, all := cpuTicks()
	cpu, calls := s.usage()
	got.redisCPU = (cpu - cpuBefore) / time.Duration(got.requests)
	got.scriptCalls = float64(calls-callsBefore) / float64(got.requests)
	got.withheld = (stolen - stolenBefore) / max(all-allBefore, 1)
	got.fault = cmp.Or(in.log.fault(), got.fault)
	return got
}

// prepare brings each user's count to its starting state, and opens the connections.
func (w workload) prepare(s *site, c *contender, h http.Handler) error {
	passes := 1
	if w.blocked {
		passes = int(w.quotas[0].Limit)
	}
	for range passes {
		got := drive(h, w, load{callers: min(64, w.users), requests: w.users, want: http.StatusOK})
		if got.fault != nil {
			return got.fault
		}
	}
	if c == ours && w.entries > 0 {
		s.lengthenLogs(w.quotas[0], w.entries)
	}
	return nil
}

// ownCPU returns the CPU time of this process so far.
func ownCPU() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cpuTicks returns the time that the host has withheld from this machine's CPUs,
// and all their time. Both are 0 on a system without /proc/stat.
func cpuTicks() (stolen, all float64) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, 0
	}
	var user, nice, system, idle, iowait, irq, softirq float64
	_, err = fmt.Sscan(string(stat), new(string), &user, &nice, &system, &idle, &iowait, &irq, &softirq, &stolen)
	must(err)
	return stolen, user + nice + system + idle + iowait + irq + softirq + stolen
}
