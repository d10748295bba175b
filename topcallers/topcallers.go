// Package topcallers keeps one instance's heaviest and most refused callers of the
// last ten minutes. Its page says whether the limiter is well, who is refused and by
// what, and which command blocks each caller:
//
//	top := topcallers.New(nil)
//	options.Observe = top.Observe
//	adminMux.Handle("GET /debug/ratelimit", top)
//
// The page shows identities, such as users, addresses and API keys, and has no
// authentication of its own. Like pprof, mount it where only operators can reach it.
package topcallers

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/labels"
)

const (
	keptMinutes = 10
	// interval is the width of one bar of the chart.
	interval           = 10 * time.Second
	intervalsPerMinute = int(time.Minute / interval)
	shardCount         = 8
	// maxLong and maxHolds bound a shard's long identities, and its bans and blocks.
	maxLong  = 192
	maxHolds = 32
)

// Options configures a Tracker.
type Options struct {
	// Top is the length of each list. 0 or less means 20, and more than 200 means 200.
	// Above 32, memory grows in proportion.
	Top int
	// IPv6Prefix should equal ratelimit.Options.IPv6Prefix. Outside 1 to 128 it means 64.
	IPv6Prefix int
}

// Tracker counts requests by caller. Set its Observe method as
// ratelimit.Options.Observe. It is safe for concurrent use, starts no goroutine,
// and by default takes under 10 MB for any number of callers.
//
// Counts are exact while a minute has a few hundred callers. With more, the lightest
// are forgotten, so a count can be too low but never too high. No number of lighter
// callers can push out one of a minute's heaviest.
type Tracker struct {
	top, ipv6Prefix int
	start           time.Time
	seed            maphash.Seed
	shards          [shardCount]shard
	health          health
	tracked         labels.Limiters
}

// shard counts a part of the callers, so that requests seldom wait for each other.
type shard struct {
	mu      sync.Mutex
	minutes [keptMinutes]minute
	// long has the whole of identities that rows cut, for their commands. A new one takes
	// the place of any other, and so an active caller's is soon back.
	long  map[uint64]string
	holds map[uint64]hold
}

// hold is a ban or a block as it was last seen. It outlasts the ten minutes, but an
// Event does not tell if it has been lifted since.
type hold struct {
	name
	target      target
	blocked     bool
	seen, until time.Time // until is zero if there is no end
}

func (h *hold) ended(now time.Time) bool { return !h.until.IsZero() && !now.Before(h.until) }

// minute is what one shard saw in one minute.
type minute struct {
	number             int // counted from the Tracker's start
	requests, refusals table
	totals             [intervalsPerMinute]Interval // without their Start
}

// New returns a Tracker. A nil opts means the defaults.
func New(opts *Options) *Tracker {
	t := &Tracker{top: 20, ipv6Prefix: 64, start: time.Now(), seed: maphash.MakeSeed()}
	for i := range t.shards {
		t.shards[i].long = map[uint64]string{}
		t.shards[i].holds = map[uint64]hold{}
	}
	if opts != nil && opts.Top > 0 {
		t.top = min(opts.Top, 200)
	}
	if opts != nil && opts.IPv6Prefix > 0 && opts.IPv6Prefix <= 128 {
		t.ipv6Prefix = opts.IPv6Prefix
	}
	return t
}

// Track adds a limiter's [ratelimit.Health] to the page. Without it, the page knows of
// an outage from the decisions alone. Track does not replace Options.Observe.
func (t *Tracker) Track(l *ratelimit.Limiter) { t.tracked.Add(l) }

// Observe counts an event. A request counts for each identity that one of its quotas
// counted, such as a user and their organisation. A refusal counts only for those whose
// quota or block refused it, and an error for nobody.
func (t *Tracker) Observe(_ context.Context, e ratelimit.Event) {
	if e.Correction {
		return
	}
	elapsed := time.Since(t.start)
	t.health.observe(&e, elapsed)
	now := int(elapsed / interval)
	if e.Err != nil {
		s := &t.shards[0]
		s.mu.Lock()
		s.total(now).count(&e)
		s.mu.Unlock()
		return
	}

	protected := max(32, t.top)
	list := requestsOf(make([]request, 0, 4), &e, t.ipv6Prefix)
	counted := make([]uint64, 0, 4)
	for i := range list {
		r := &list[i]
		hash := r.who.hash(t.seed)
		s := &t.shards[hash%shardCount]
		s.mu.Lock()
		if i == 0 {
			s.total(now).count(&e)
		}
		if !slices.Contains(counted, hash) {
			counted = append(counted, hash)
			s.add(hash, r, now, protected)
		}
		// The outage policy may not know of a ban, so its admission proves nothing.
		if r.refused || !e.Decision.Degraded {
			s.updateHold(hash, r)
		}
		s.mu.Unlock()
	}
}

func (in *Interval) count(e *ratelimit.Event) {
	switch {
	case errors.Is(e.Err, ratelimit.ErrUnavailable):
		in.Unavailable++
	case e.Err != nil:
	case e.Decision.Allowed:
		in.Allowed++
	default:
		in.Refused++
	}
	if e.Decision.Degraded {
		in.Degraded++
	}
}

// minute returns the minute with this number, which replaces the one ten minutes before.
func (s *shard) minute(number int) *minute {
	m := &s.minutes[number%keptMinutes]
	if m.number < number {
		*m = minute{number: number}
	}
	return m
}

// total returns the totals of the interval with this number.
func (s *shard) total(number int) *Interval {
	return &s.minute(number / intervalsPerMinute).totals[number%intervalsPerMinute]
}

func (s *shard) add(hash uint64, r *request, now, protected int) {
	m := s.minute(now / intervalsPerMinute)
	m.requests.add(hash, r, protected)
	if r.refused {
		m.refusals.add(hash, r, protected)
	}
	if size := len(r.who.value); size > shownBytes && size <= maxOverrideKey && s.long[hash] == "" {
		makeRoom(s.long, maxLong)
		s.long[hash] = strings.Clone(r.who.value)
	}
}

// updateHold notes a ban or block, or forgets one that a request shows to be gone. Any
// request that a quota was asked about has got past the blocks.
func (s *shard) updateHold(hash uint64, r *request) {
	h, known := s.holds[hash]
	if !r.blocked && !r.banned {
		if known && (h.blocked || h.target == r.target) {
			delete(s.holds, hash)
		}
		return
	}
	if !known {
		makeRoom(s.holds, maxHolds)
		h.name = nameOf(&r.who)
	}
	h = hold{name: h.name, target: r.target, blocked: r.blocked, seen: time.Now()}
	if r.wait >= 0 {
		h.until = h.seen.Add(r.wait)
	}
	s.holds[hash] = h
}

// makeRoom drops any one entry of a full map.
func makeRoom[V any](m map[uint64]V, most int) {
	for hash := range m {
		if len(m) < most {
			return
		}
		delete(m, hash)
	}
}
