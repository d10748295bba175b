package guard

import (
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// trusted is how long a refusal is repeated without asking, and so how long a reset
	// or refund on another instance can go unnoticed.
	trusted = time.Second
	// stickyAfter charges that nobody else has come between show that a caller reaches only this instance.
	stickyAfter = 8
	totalMask   = 1<<48 - 1
)

// seen is what the store last said of a count. Its times are by [Guard.now], and run
// from when the answer was heard, so that nothing is taken to expire too early.
type seen struct {
	used, inProgress, capacity int64
	// assumed is the part of used that was admitted here, and whose reply was lost.
	assumed  int64
	heard    time.Duration
	grows    time.Duration // when the room in the count first grows, or 0
	ends     time.Duration // when all of used has expired
	forgetAt time.Duration

	// A charge of cost units was refused, and fits at fitsAt. That is 0 if none was.
	cost   int64
	fitsAt time.Duration
	// Until trustUntil the answer stands in for the store's.
	trustUntil time.Duration
	banUntil   time.Duration

	// The identity and the end of a calendar count.
	epoch     uint64
	periodEnd int64
	// timing is that of the quota that it was asked with.
	timing int64

	// asks is the shard's as of this answer. A question with no higher number was out at the same time.
	asks uint64
	streak

	// ask is the number of its question, less the high bits.
	ask uint32
	// lowered is likewise that of the last change by which this instance took units off.
	lowered uint32
	// checkable says that all that is assumed is final, so that the count's total will show whether it arrived.
	checkable bool
	lockouts  uint8 // the steps that have been taken
	banPaused bool  // a ban has started, and nothing has been admitted since
	couldBan  bool  // the refusal would have started a ban if one was due
}

// streak compares this instance's charges with the growth of a count's total.
type streak struct {
	// others is how much more the total has grown than by own.
	own, others, total int64
	charges            uint8
	doubted            bool
}

// reply is an answer with what is known of its question.
type reply struct {
	store.Answer
	ask          uint64
	asked, heard time.Duration
	// delta is the units that the question has put on the count or taken off it.
	delta int64
	// undone says that the question has given back all of a charge.
	undone bool
}

// record notes a reply. It reports false if an answer that is probably newer stays in place.
func (s *seen) record(t *terms, r *reply, isNew bool, asks uint64) (accepted bool) {
	together := r.ask <= s.asks
	if isNew {
		s.total = r.Total - r.Used
	}
	s.recordBan(t, r, together)

	// Of two answers that were out together, either may be the later one. Final use seldom falls,
	// unless this instance has lowered it.
	mayHaveExpired := s.grows > 0 && r.heard >= s.grows
	fell := r.Used-r.InProgress < s.used-s.inProgress && !mayHaveExpired && !s.checkable
	beforeRefund := s.lowered != 0 && int32(s.lowered-uint32(r.ask)) > 0
	if r.delta < 0 && !beforeRefund {
		s.lowered = uint32(r.ask)
	}
	if together && r.Epoch == s.epoch && (fell || beforeRefund) {
		if r.delta < 0 {
			s.used = max(r.Used, s.used+r.delta)
			s.inProgress = min(s.used, max(r.InProgress, s.inProgress+r.delta))
			s.fitsAt = 0
			s.trustUntil = 0
		}
		s.extend(s.total, r, together)
		return false
	}
	s.extend(r.Total, r, together)

	s.used = r.Used
	s.inProgress = r.InProgress
	s.assumed = 0
	s.checkable = false
	s.epoch = r.Epoch
	s.periodEnd = r.End
	s.capacity = t.Capacity()
	s.timing = timing(&t.Quota)
	s.heard = r.heard
	s.ask = uint32(r.ask)
	s.asks = asks
	s.grows = 0
	s.fitsAt = 0
	s.trustUntil = r.asked + trusted
	for _, wait := range [...]time.Duration{r.ResetAfter, r.Wait, r.Ban} {
		if wait > 0 { // the store's clock has whole milliseconds
			s.trustUntil = min(s.trustUntil, r.asked+wait-time.Millisecond)
		}
	}
	if r.ResetAfter > 0 {
		s.grows = r.heard + r.ResetAfter
	}
	s.ends = after(r.heard, t.life(r.Used))
	if t.Key.Kind.Calendar() && r.ResetAfter > 0 {
		s.ends = s.grows
	}
	s.keep(t)
	return true
}

// askedAfter reports whether the store was asked after the entry's last call, and so has
// probably answered with whatever that did.
func (s *seen) askedAfter(e *entry) bool { return s.asks > 0 && int32(s.ask-e.ask) > 0 }

// keep sets how long the record is of use.
func (s *seen) keep(t *terms) {
	s.forgetAt = max(s.trustUntil, s.banUntil)
	if s.lockouts > 0 {
		s.forgetAt = max(s.forgetAt, s.banUntil+t.Key.Window)
	}
	if s.used > 0 || s.charges > 0 {
		s.forgetAt = max(s.forgetAt, s.ends)
	}
}

func (s *seen) recordBan(t *terms, r *reply, together bool) {
	switch {
	case t.Ban == nil:
	case r.Ban > 0:
		if r.asked >= s.banUntil && t.Ban.Lockout {
			// The store does not say which step this is, but it is one that lasts so long.
			step := slices.IndexFunc(t.Ban.Steps, func(length time.Duration) bool { return length >= r.Ban })
			s.lockouts = uint8(step + 1)
		}
		s.banUntil = r.heard + r.Ban
		s.banPaused = !t.Ban.Lockout
		s.keep(t)
	case !together:
		s.banUntil = min(s.banUntil, r.asked)
		s.banPaused = s.banPaused && r.delta <= 0
	}
}

// growth returns by how much a total is above the last. Totals have 48 bits.
func (k *streak) growth(total int64) int64 { return (total - k.total) << 16 >> 16 }

// extend notes the count's total, and what this instance has just added to it.
func (k *streak) extend(total int64, r *reply, together bool) {
	grown := k.growth(total)
	k.total = total & totalMask
	k.own += r.delta
	k.others += grown - r.delta
	if r.delta > 0 && k.charges < math.MaxUint8 {
		k.charges++
	}
	// A charge that was given back leaves no trace in the total, so every instance may have made such.
	if r.undone && k.charges > 0 {
		k.charges--
	}
	// A reply that is still on its way looks like somebody else's charge, so it takes two
	// answers in turn to be sure. The streak then starts again, as those charges will expire.
	foreign := k.others != 0 && !together
	if foreign && k.doubted {
		*k = streak{total: k.total}
		return
	}
	k.doubted = foreign
}

// sticky reports whether this instance's own charges were the count's whole use.
func (s *seen) sticky() bool { return s.charges >= stickyAfter && s.others <= 0 && s.used <= s.own }

// assume notes units that may or may not have reached the store, as if they had.
func (s *seen) assume(w *write, delta int64, now time.Duration) {
	t := w.terms
	e := w.entry
	final := delta > 0 && !e.is(inProgress) && s.inProgress == 0 && t.Key.Kind != store.Bucket
	s.checkable = final && s.asks < w.ask && (s.checkable || s.assumed == 0)
	used := max(0, s.usedAt(t, now)+delta)
	if now >= s.ends || !t.Key.Kind.Calendar() && delta > 0 {
		s.ends = max(e.end, s.ends)
	}
	if now >= s.grows {
		s.grows = 0
		s.heard = now
	}
	s.assumed = min(used, s.assumed+max(delta, 0))
	s.own += used - s.used
	s.used = used
	s.inProgress = min(used, max(0, s.inProgress+min(delta, 0)))
	s.fitsAt = 0
	s.trustUntil = 0
	s.keep(t)
}

// missing returns the assumed units that a reply shows never to have arrived: the count's
// total has not grown by that much. Others' charges can only hide some.
func (s *seen) missing(t *terms, r *reply) int64 {
	grown := s.growth(r.Total) - r.delta
	if !s.checkable || grown < 0 || r.InProgress > 0 || s.epoch != 0 && r.Epoch != s.epoch {
		return 0
	}
	return min(s.assumed, s.usedAt(t, r.heard)) - grown
}

// empty notes that this instance has emptied the count without the store.
func (s *seen) empty() {
	s.used = 0
	s.inProgress = 0
	s.assumed = 0
	s.checkable = false
	s.fitsAt = 0
	s.trustUntil = 0
}

// usedAt returns the most that can be left of the seen use at a time.
func (s *seen) usedAt(t *terms, at time.Duration) int64 {
	if at >= s.ends {
		return 0
	}
	used := s.used
	refillFrom := s.heard
	if s.grows > 0 && at >= s.grows {
		used = min(used, s.capacity) - 1
		refillFrom = s.grows
	}
	if t.Key.Kind == store.Bucket && (s.grows == 0 || at >= s.grows) {
		used -= t.refill(at-refillFrom, 1)
	}
	if s.fitsAt > 0 && at >= s.fitsAt {
		used = min(used, s.capacity-s.cost)
	}
	return max(0, used)
}

// fullAt returns when a bucket has refilled the seen use. That is sooner than ends if part
// of a token had come back already.
func (s *seen) fullAt(t *terms) time.Duration {
	if s.grows == 0 || s.assumed > 0 {
		return s.ends
	}
	return after(s.grows, t.refillTime(min(s.used, s.capacity)-1, 1))
}

// sure reports whether usedAt is the store's use, and not just a bound on it. Of a log, only
// the end of its oldest charge is known.
func (s *seen) sure(t *terms, at time.Duration) bool {
	return t.Key.Kind != store.Sliding || s.grows == 0 || at < s.grows
}

// stillRefuses reports whether a refusal by the store holds for the charge.
func (s *seen) stillRefuses(c *store.Charge, now time.Duration) bool {
	return s.fitsAt > now && s.fitsAt != forever && c.Cost >= s.cost && c.Capacity() <= s.capacity
}

// inProgressAt returns how much of the seen use may still be in progress.
func (s *seen) inProgressAt(at time.Duration) int64 {
	if at >= s.heard+store.ProgressLease {
		return 0
	}
	return s.inProgress
}

// final returns the use of a calendar count that is to be put back if the store loses it.
func (s *seen) final(now time.Duration) int64 {
	if s.epoch == 0 || now >= s.ends {
		return 0
	}
	return max(0, s.used-s.inProgress-s.assumed)
}

// refused notes that the charge of the answer just recorded did not fit.
func (s *seen) refused(c *store.Charge, r *reply) {
	if r.Crowded || c.Key.Kind == store.InFlight {
		return // it may fit at any moment
	}
	s.cost = c.Cost
	s.couldBan = mayBan(c)
	s.fitsAt = forever
	if r.Wait != store.Never {
		s.fitsAt = r.heard + r.Wait
	}
}

// repeat returns the answer that the store would give to a refused request, if that is known.
func (s *seen) repeat(c *store.Charge, now time.Duration) (a store.Answer, known bool) {
	banned := now < s.banUntil
	sameTerms := c.Capacity() == s.capacity && timing(&c.Quota) == s.timing
	if now >= s.trustUntil || c.CountDenied || !sameTerms || banned && c.Ban == nil {
		return a, false
	}
	a = store.Answer{Used: s.used, InProgress: s.inProgress, End: s.periodEnd}
	a.ResetAfter = max(0, s.grows-now)
	a.Ban = max(0, s.banUntil-now)
	a.Exceeded = banned || !fits(c, s.used)
	if !a.Exceeded {
		return a, true
	}
	// Only the store can start a ban.
	if s.fitsAt == 0 || s.cost != c.Cost || !banned && !s.couldBan && mayBan(c) {
		return a, false
	}
	a.Wait = s.fitsAt - now
	if s.fitsAt == forever {
		a.Wait = store.Never
	}
	return a, true
}

// timing returns the term that decides when a count's room comes back, and is not in its
// key: a bucket's rate, or a calendar count's anchor.
func timing(q *store.Quota) int64 {
	if q.Key.Kind == store.Bucket {
		return q.Limit
	}
	return q.Anchor.UnixMilli()
}

// fits reports whether a count with this use has room for the charge.
func fits(c *store.Charge, used int64) bool {
	return c.Soft || c.Capacity() > 0 && used+c.Cost <= c.Capacity()
}

// mayBan reports whether refusing the charge can start a ban.
func mayBan(c *store.Charge) bool { return c.Ban != nil && !c.StartsNoBan && !c.DryRun }

// after adds a span to a time, without overflow.
func after(t, span time.Duration) time.Duration { return t + min(span, forever-max(t, 0)) }

// life returns the longest that units which are charged now can count.
func (t *terms) life(units int64) time.Duration {
	switch t.Key.Kind {
	case store.Sliding:
		if t.Limit > store.ExactLimit {
			return t.Key.Window + t.Key.Window/store.ExactLimit
		}
		return t.Key.Window
	case store.InFlight:
		return t.lease
	case store.Bucket:
		return t.refillTime(units, 1)
	}
	return forever // or until the period ends
}

// refill returns the whole tokens that one of so many equal parts of a bucket gains in a span.
func (t *terms) refill(span time.Duration, parts int64) int64 {
	tokens := float64(max(span, 0)) * float64(t.Limit) / float64(t.Key.Window) / float64(parts)
	return int64(min(tokens, store.MaxUnits*100))
}

// refillTime is the inverse of refill.
func (t *terms) refillTime(tokens, parts int64) time.Duration {
	span := math.Ceil(float64(tokens) * float64(t.Key.Window) * float64(parts) / float64(max(t.Limit, 1)))
	return time.Duration(min(span, float64(forever/2)))
}

// saw notes a reply on a count, whose shard is locked. If the count is not the one that
// was last seen, it orders its final use to be put back, and likewise units that have
// turned out to be lost on their way. It returns the record if the reply is now what the record says.
func (g *Guard) saw(t *terms, r *reply) *seen {
	s := g.memory.shard(t.id)
	last, isNew := s.needSeen(t.id, r.heard)
	if units := last.final(r.heard); units > 0 && r.Epoch != last.epoch {
		b := g.memory.needBacklog(t, r.heard)
		b.order(&order{op: store.Restore, at: r.heard, end: last.ends, units: units, epoch: last.epoch, periodEnd: last.periodEnd})
		g.filed(b, r.heard)
	}
	if units := last.missing(t, r); units > 0 && r.ask > s.lost {
		e := g.newEntry(t, r.heard)
		e.want = min(units, store.MaxUnits)
		b := g.memory.needBacklog(t, r.heard)
		b.list(e)
		g.filed(b, r.heard)
	}
	if !last.record(t, r, isNew, s.asks) {
		return nil
	}
	// Under a limit of 0 the store does not say how long the period has left, so our clock has to.
	if last.ends == forever && t.Key.Kind.Calendar() && t.Key.Kind != store.Lifetime {
		last.ends = time.UnixMilli(r.End).Sub(g.start)
		last.keep(t)
	}
	if r.ask <= s.changed {
		last.trustUntil = 0 // the answer may be from before a refund
	}
	return last
}
