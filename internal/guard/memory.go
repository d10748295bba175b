package guard

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// The bounds on a Guard's memory, which add up to about 95 MB.
const (
	shards = 64
	// seenInShard makes 65,536 counts, of about 200 bytes each.
	seenInShard = 1024
	// backlogBytes holds 200,000 counts that have one entry each.
	backlogBytes = 76_000_000

	// What the parts of a backlog take, with their share of the maps and slices that hold them.
	countBytes = 280
	entryBytes = 96
	orderBytes = 128
	alertBytes = 384

	// samples is how many counts are compared to choose the one that makes room.
	samples = 8
)

// forever is later than any count ends.
const forever = time.Duration(math.MaxInt64)

// memory is what a Guard keeps of counts.
type memory struct {
	seed   maphash.Seed
	shards [shards]shard

	bytes     atomic.Int64 // in all backlogs
	alerts    atomic.Int64 // backlogs that have any; bytes leaves them out
	unwritten atomic.Int64 // charges and corrections in them
	// Units that the store may have wrong for good, since that was last logged.
	unanswered, overflowed atomic.Int64
}

// shard holds all the counts of some owners. Its lock guards them, and their entries.
type shard struct {
	mu   sync.Mutex
	seen map[countID]*seen
	// The backlogs of calendar counts are apart, so that others cannot crowd out what is billed.
	billed, passing map[countID]*backlog
	// crowded says that there is no room for alerts, until billed is empty.
	crowded bool

	// refusalsEnd is when the last refusal is no longer repeated. It is read without the lock.
	refusalsEnd atomic.Int64

	// asks numbers the questions to the store, to tell which answers were out together.
	asks uint64
	// These are asks as of the last answer to a change, and of the last call that was lost.
	changed, lost uint64
}

// countID stands for a [store.Key], in a third of the space.
type countID [2]uint64

func (m *memory) id(key *store.Key) countID {
	rest := maphash.String(m.seed, key.Name) + uint64(key.Window)<<3 + uint64(key.Kind)
	return countID{binary.LittleEndian.Uint64(key.Owner[:8]), binary.LittleEndian.Uint64(key.Owner[8:]) ^ rest}
}

func (m *memory) shard(id countID) *shard { return &m.shards[id[0]%shards] }

// lock locks the shards of the charges, in an order that cannot deadlock.
func (m *memory) lock(charges []*Charge) (unlock func()) {
	var set uint64
	for _, c := range charges {
		set |= 1 << (c.id[0] % shards)
	}
	for left := set; left != 0; left &= left - 1 {
		m.shards[bits.TrailingZeros64(left)].mu.Lock()
	}
	return func() {
		for left := set; left != 0; left &= left - 1 {
			m.shards[bits.TrailingZeros64(left)].mu.Unlock()
		}
	}
}

// nextAsk numbers a question to the store.
func (s *shard) nextAsk() uint64 {
	s.asks++
	return s.asks
}

// noteRefusal notes that a refusal may be repeated until a time.
func (s *shard) noteRefusal(until time.Duration) {
	s.refusalsEnd.Store(max(s.refusalsEnd.Load(), int64(until)))
}

// mayRepeatRefusal spares most decisions a look-up, which seldom finds its memory cached.
func (s *shard) mayRepeatRefusal(now time.Duration) bool { return int64(now) < s.refusalsEnd.Load() }

// lastSeen returns what is known of a count, or nil.
func (s *shard) lastSeen(id countID, now time.Duration) *seen {
	known := s.seen[id]
	if known != nil && now >= known.forgetAt {
		delete(s.seen, id)
		return nil
	}
	return known
}

func (s *shard) hasSeenEnd(id countID, periodEnd int64) bool {
	return s.seen[id] != nil && s.seen[id].periodEnd == periodEnd
}

// needSeen is lastSeen, but starts a record if there is none. The record that would be
// forgotten soonest makes room for it.
func (s *shard) needSeen(id countID, now time.Duration) (known *seen, isNew bool) {
	known = s.seen[id]
	if known != nil {
		if now >= known.forgetAt {
			*known = seen{}
			return known, true
		}
		return known, false
	}
	if s.seen == nil {
		s.seen = map[countID]*seen{}
	}
	if len(s.seen) >= seenInShard {
		victim, _ := soonest(s.seen, func(other *seen) time.Duration { return other.forgetAt })
		delete(s.seen, victim)
	} else {
		s.sweep(now)
	}
	known = new(seen)
	s.seen[id] = known
	return known, true
}

// sweep looks at two records at random, and drops those that are of no more use. That
// outpaces the one record that is added.
func (s *shard) sweep(now time.Duration) {
	left := 2
	for id, other := range s.seen {
		if now >= other.forgetAt {
			delete(s.seen, id)
		}
		left--
		if left == 0 {
			return
		}
	}
}

// soonest compares a few values, which a map yields at random, and returns the one that ends first.
func soonest[V any](values map[countID]V, end func(V) time.Duration) (first countID, found bool) {
	var firstEnd time.Duration
	compared := 0
	for id, v := range values {
		if !found || end(v) < firstEnd {
			first = id
			firstEnd = end(v)
			found = true
		}
		compared++
		if compared == samples {
			break
		}
	}
	return first, found
}

func (s *shard) backlogsOf(kind store.Kind) *map[countID]*backlog {
	if kind.Calendar() {
		return &s.billed
	}
	return &s.passing
}

// backlog returns what the store has yet to hear of a count, or nil.
func (s *shard) backlog(id countID, kind store.Kind) *backlog { return (*s.backlogsOf(kind))[id] }

// needBacklog returns the backlog of a count, which is to be written under the given terms.
func (m *memory) needBacklog(t *terms, now time.Duration) *backlog {
	s := m.shard(t.id)
	b := s.backlog(t.id, t.Key.Kind)
	if b == nil {
		backlogs := s.backlogsOf(t.Key.Kind)
		if *backlogs == nil {
			*backlogs = map[countID]*backlog{}
		}
		b = &backlog{refilled: now}
		(*backlogs)[t.id] = b
	}
	m.dropAlerts(b)
	earlier := b.Quota
	b.terms = *t
	if earlier.Anchored && !t.Anchored { // A request without an anchor does not move the period.
		b.Anchor = earlier.Anchor
		b.Anchored = true
	}
	if b.alert != nil {
		m.alerts.Add(1)
	}
	if s.crowded {
		m.dropAlerts(b)
	}
	return b
}

// dropAlerts frees what a backlog keeps for its alerts. They then fire on the count's next charge.
func (m *memory) dropAlerts(b *backlog) {
	if b.alert != nil {
		m.alerts.Add(-1)
	}
	b.Alerts = nil
	b.alert = nil
}

// makeRoom drops the backlogs that end soonest, while all together are past their bound.
// Alerts go before any units do, and the backlog that has just grown is spared.
func (m *memory) makeRoom(grown *backlog, now time.Duration) {
	s := m.shard(grown.id)
	if !s.crowded && m.bytes.Load()+m.alerts.Load()*alertBytes > backlogBytes {
		s.crowded = true
		for _, b := range s.billed {
			m.dropAlerts(b)
		}
	}
	for m.bytes.Load() > backlogBytes {
		from := s.passing
		if len(from) <= len(s.billed)/256 { // a few stay, so that a flood is still limited
			from = s.billed
		}
		id, found := soonest(from, func(b *backlog) time.Duration {
			if b == grown {
				return forever
			}
			return min(b.end(), forever-1)
		})
		if !found || from[id] == grown {
			return
		}
		b := from[id]
		m.overflowed.Add(b.owed(now))
		b.abandon()
		m.tidy(b, now)
		if from[id] != nil { // it is being written
			return
		}
	}
}

// tidy follows every change to a backlog. It drops what needs no more writing, and
// brings the sums up to date.
func (m *memory) tidy(b *backlog, now time.Duration) {
	b.prune(now)
	bytes, unwritten := b.size()
	m.bytes.Add(int64(bytes - b.bytes))
	m.unwritten.Add(int64(unwritten - b.unwritten))
	b.bytes = bytes
	b.unwritten = unwritten
	if bytes > 0 {
		return
	}
	m.dropAlerts(b)
	s := m.shard(b.id)
	backlogs := s.backlogsOf(b.Key.Kind)
	if (*backlogs)[b.id] == b {
		delete(*backlogs, b.id)
	}
	if len(*backlogs) == 0 {
		*backlogs = nil // a map keeps its memory
	}
	s.crowded = s.crowded && len(s.billed) > 0
}
