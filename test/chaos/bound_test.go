package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// check returns the ways in which a history breaks the promise.
func (h *history) check() error {
	errs := []error{h.checkExact(), h.checkBans()}
	for quota := range h.quotas {
		errs = append(errs, h.checkBound(quota))
	}
	return errors.Join(errs...)
}

// share returns the most that an instance may admit in an outage, once it has seen that usage.
func share(limit, seen, cost int64) int64 {
	left := max(0, limit-seen)
	if cost > left {
		cost = 0
	}
	return max((left+instances-1)/instances, cost)
}

// peak returns the most units of some admissions that surely counted at one
// time. It leaves out settlements above the estimate, which may pass the limit.
func (h *history) peak(quota int, include func(*event) bool) (peak int64) {
	q := h.quotas[quota]
	for _, at := range h.events {
		var held int64
		for _, e := range h.events {
			admission, change := e, e.change[quota]
			if e.corrects != nil {
				admission, change = e.corrects, min(0, change)
			}
			// The store's clock has whole milliseconds.
			live := admission.end <= at.end && (!expires(q) || at.end < admission.start+q.Window-time.Millisecond)
			if admission.allowed && live && e.start <= at.end && include(admission) {
				held += change
			}
		}
		peak = max(peak, held)
	}
	return peak
}

// checkBound checks that the store admitted no more than the limit, and each
// instance no more than its share. The total is then at most the limit, plus the
// shares, plus what a failover lost.
func (h *history) checkBound(quota int) error {
	q := h.quotas[quota]
	if peak := h.peak(quota, func(e *event) bool { return !e.degraded && !h.mayBeLost(e) }); peak > q.Limit {
		return fmt.Errorf("quota %d: the store admitted %d of %d", quota, peak, q.Limit)
	}
	// A share grows as the usage seen expires, but never past that of an empty count.
	if expires(q) {
		return h.checkExpiringShares(quota)
	}
	var seen, local [instances]int64
	var previous [instances]*event
	for _, e := range h.events {
		i, change := e.instance, e.change[quota]
		if h.mayHaveHeard(previous[i], e) {
			seen[i], local[i] = 0, 0
		}
		previous[i] = e
		switch {
		case e.corrects != nil && e.corrects.degraded:
			local[i] += min(0, change)
		case e.corrects != nil:
			seen[i] = max(0, seen[i]+min(0, change))
		case !e.degraded:
			seen[i], local[i] = e.used[quota], 0
		case e.allowed:
			local[i] += change
			if local[i] > share(q.Limit, seen[i], change) {
				return fmt.Errorf("quota %d: %d admitted locally after seeing %d of %d, at %v", quota, local[i], seen[i], q.Limit, e)
			}
		}
	}
	return nil
}

func (h *history) checkExpiringShares(quota int) error {
	var outage [instances][]*event // each instance's events since the store last answered it
	for _, e := range h.events {
		if e.corrects == nil && !e.degraded {
			outage[e.instance] = nil
			continue
		}
		if n := len(outage[e.instance]); n > 0 && h.mayHaveHeard(outage[e.instance][n-1], e) {
			outage[e.instance] = nil
		}
		outage[e.instance] = append(outage[e.instance], e)
		peak := h.peak(quota, func(admission *event) bool { return slices.Contains(outage[e.instance], admission) })
		if limit := h.quotas[quota].Limit; peak > share(limit, 0, 1) {
			return fmt.Errorf("quota %d: %d of %d admitted locally in one window, at %v", quota, peak, limit, e)
		}
	}
	return nil
}

// checkBans checks that an instance admits nothing after the store has told it of a ban.
func (h *history) checkBans() error {
	var banned [instances]bool
	for _, e := range h.events {
		if banned[e.instance] && e.admitted() {
			return fmt.Errorf("admitted under a ban, at %v", e)
		}
		banned[e.instance] = banned[e.instance] || e.banned && !e.degraded && !slices.ContainsFunc(h.events, h.mayBeLost)
	}
	return nil
}
