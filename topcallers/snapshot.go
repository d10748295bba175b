package topcallers

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Snapshot is what a Tracker has seen in the current minute and the nine before it.
type Snapshot struct {
	// Heaviest has the most Requests first, and MostRefused the most Refused.
	Heaviest, MostRefused []Caller
	// Intervals has the totals of each ten seconds, which are exact. The current
	// interval comes last, and none is older than the Tracker.
	Intervals []Interval
}

// Caller is an identity that quotas count.
type Caller struct {
	// By is "user", "ip" or a name in ratelimit.Options.Keys, and Key is its value:
	// for "ip" an IPv4 address or an IPv6 network. A longer Key than 128 bytes is cut,
	// and ends in "…". By is "all" for requests whose identity the limiter never read.
	By, Key string
	// Route and Quota are those of most of the caller's requests or, in MostRefused,
	// of its refusals. If no pair has a majority, they are those of one of them.
	// Quota is for people to read, and is "" if no quota was asked.
	Route, Quota string
	// Refused is how many of the Requests a block or the caller's own quota refused.
	Requests, Refused int64
	// Blocked and Banned say that an override for this identity, or a ban or lock-out,
	// refused some of the requests. Either may have ended since.
	Blocked, Banned bool
}

// Interval is the decisions of ten seconds.
type Interval struct {
	Start            time.Time
	Allowed, Refused int64
	// Degraded is how many of those the outage policy decided. Unavailable counts the
	// requests besides them that failed for lack of the store, with a 503 over HTTP.
	Degraded, Unavailable int64
}

func (in *Interval) add(other Interval) {
	in.Allowed += other.Allowed
	in.Refused += other.Refused
	in.Degraded += other.Degraded
	in.Unavailable += other.Unavailable
}

// Snapshot returns the current lists. They share no memory that the Tracker changes.
func (t *Tracker) Snapshot() Snapshot {
	all := t.sum()
	list := func(ranked sums) (callers []Caller) {
		for _, hash := range ranked.highest(t.top) {
			callers = append(callers, all.caller(hash, ranked[hash]))
		}
		return callers
	}
	return Snapshot{Heaviest: list(all.requests), MostRefused: list(all.refusals), Intervals: all.intervals}
}

// summary is the sum of all shards and minutes.
type summary struct {
	requests, refusals sums
	intervals          []Interval
}

func (t *Tracker) sum() summary {
	now := int(time.Since(t.start) / interval)
	first := max(0, now/intervalsPerMinute-keptMinutes+1) * intervalsPerMinute
	all := summary{requests: sums{}, refusals: sums{}, intervals: make([]Interval, now-first+1)}
	for i := range all.intervals {
		all.intervals[i].Start = t.start.Add(time.Duration(first+i) * interval).Round(0)
	}
	for offset := 0; offset < len(all.intervals); offset += intervalsPerMinute {
		for i := range t.shards {
			s := &t.shards[i]
			s.mu.Lock()
			m := s.minute((first + offset) / intervalsPerMinute)
			all.requests.add(&m.requests)
			all.refusals.add(&m.refusals)
			for j, total := range m.totals[:min(intervalsPerMinute, len(all.intervals)-offset)] {
				all.intervals[offset+j].add(total)
			}
			s.mu.Unlock()
		}
	}
	return all
}

// caller describes the identity with this hash, under the name and target of c.
func (s *summary) caller(hash uint64, c count) Caller {
	requests := s.requests[hash]
	refusals := s.refusals[hash]
	return Caller{
		By: c.by, Key: c.key, Route: c.target.route, Quota: c.target.quota(),
		Requests: max(requests.n, refusals.n), Refused: refusals.n,
		Blocked: requests.blocked || refusals.blocked, Banned: requests.banned || refusals.banned,
	}
}

// sums holds the counts of several tables, by the hash of their identity.
type sums map[uint64]count

func (s sums) add(t *table) {
	for i := range t.rows {
		r := &t.rows[i]
		sum := s[r.hash]
		sum.name = r.name
		sum.merge(&r.count)
		s[r.hash] = sum
	}
}

// highest returns the hashes of the n highest counts, highest first.
func (s sums) highest(n int) []uint64 {
	hashes := slices.SortedFunc(maps.Keys(s), func(x, y uint64) int {
		a, b := s[x], s[y]
		return cmp.Or(cmp.Compare(b.n, a.n), cmp.Compare(a.by, b.by), cmp.Compare(a.key, b.key))
	})
	return hashes[:min(n, len(hashes))]
}
