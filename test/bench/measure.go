package main

import (
	"fmt"
	"net/http"
	"os"
	"time"
)

// A round is run again, a few times at most, if the host withheld more than a tenth of the CPU.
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
			got := w.round(s, c, duration)
			for attempt := 1; got.withheld > maxWithheld && attempt < maxAttempts; attempt++ {
				got = w.round(s, c, duration)
			}
			r.samples[c] = append(r.samples[c], got)
		}
	}
	return r
}

func (w workload) round(s *site, c *contender, duration time.Duration) sample {
	client := c.connect(s)
	if client != nil {
		defer client.Close()
	}
	h := c.wrap(client, w, okHandler)
	w.prepare(s, c, h)

	l := load{callers: w.callers, duration: duration, overHTTP: w.overHTTP, want: http.StatusOK}
	if w.blocked {
		l.want = http.StatusTooManyRequests
	}
	cpuBefore, callsBefore := s.usage()
	stolenBefore, allBefore := cpuTicks()
	got := drive(h, w, l)
	stolen, all := cpuTicks()
	cpu, calls := s.usage()
	got.redisCPU = (cpu - cpuBefore) / time.Duration(got.requests)
	got.callsPerSecond = float64(calls-callsBefore) / duration.Seconds()
	got.withheld = (stolen - stolenBefore) / max(all-allBefore, 1)
	return got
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
