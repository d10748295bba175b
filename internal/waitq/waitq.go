// Package waitq orders the goroutines that wait for room in counts, so that only
// the first on each count asks the store.
//
// While a waiter asks, it is in the queues of all its counts. Once a count holds it
// up, it leaves the queue of any other as soon as somebody there does not share the
// first, so that nobody waits behind it for a count that they do not share.
//
// There is one exception, without which a waiter that needs two busy counts would
// lose each while it waits for the other. It keeps its place on a count that it has
// waited for, while another holds it up for at most two seconds.
package waitq

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// briefWait is the longest that a waiter keeps others from a count that does not hold it up.
	briefWait = 2 * time.Second

	// Bounded waiters get no place past these.
	maxPerCount = 1000
	maxInAll    = 10_000
)

// Queues holds a queue for each count that somebody waits on. The zero value is
// ready, and is safe for concurrent use. Its memory follows the number of waiters.
type Queues struct {
	size atomic.Int64 // len(waiters), so that nobody takes the lock while nobody waits

	mu       sync.Mutex
	queues   map[store.Key]*queue
	waiters  map[*Waiter]struct{}
	arrivals uint64
	bounded  int // the bounded waiters that have been given a place
}

type queue struct {
	waiters []*Waiter         // in order of arrival
	needs   map[store.Key]int // how many of them need each count
	hold    Hold              // of the first
	// short says that the count has too little room for its waiters, as far as is known.
	short bool
	// cause is the count that last held up the first. Unlike hold, it stands while that
	// waiter asks. It is zero if no count is known to be in the way.
	cause store.Key
	// queued says that the cause's hold was Queued. Otherwise queuedUntil is when the last such hold ended.
	queued      bool
	queuedUntil time.Time
	// soonest is no later than any waiter's deadline. It is zero if none has one.
	soonest time.Time
}

// Need is the units that a waiter wants of one count.
type Need struct {
	Key  store.Key
	Cost int64
}

// Hold says what holds up the first of a queue. It is zero while that waiter asks.
type Hold struct {
	Key      store.Key
	Cost     int64     // that the first wants of that count
	Until    time.Time // zero if it is not known
	Answer   store.Answer
	Degraded bool
	Queued   bool // the time spent behind it counts for [Waiter.QueuedUntil]
}

// Left returns how much longer the hold lasts, or 0 if that is not known.
func (h Hold) Left() time.Duration { return max(0, time.Until(h.Until)) }

// Place is where a waiter stands.
type Place struct {
	// First says that nobody is ahead on any of its counts, so that it may ask.
	First bool
	// Full says that a bounded waiter is one too many. It must leave rather than sleep.
	Full bool
	// Dismissed says that the waiter must leave without asking. Key and Hold then say what was last in its way.
	Dismissed bool

	// These are for a waiter that is not first.
	Key   store.Key // the count that it waits for
	Sure  bool      // Key is known to be in the way; otherwise it may be any of the waiter's counts
	Hold  Hold      // of the first ahead
	Units int64     // that those ahead want of the count; summed only for a bounded waiter that has a place
}

// Waiter is one goroutine's place. Only that goroutine may call its methods.
type Waiter struct {
	// Woken receives when the waiter should look again: its turn may have come, or
	// its count may have room.
	Woken chan struct{}

	all      *Queues
	arrival  uint64
	deadline time.Time
	bounded  bool

	// These belong to the lock of all.
	counted bool // in all.bounded
	needs   []Need
	places  []store.Key // the counts in whose queues it is
	behind  Hold        // the last that was in its way: its own, or that of the first ahead
	held    bool        // behind is its own, and it has not asked since
	brief   bool        // that wait is at most briefWait
	waited  []store.Key // the counts that have ever held it up
	passed  bool        // at its next turn it may pass those ahead in its queue
	passing bool        // it has done so at this turn

	dismissed atomic.Bool
}

// Arrive gives a new waiter its place in the order. It must [Waiter.Leave]. The
// deadline may be zero.
func (qs *Queues) Arrive(deadline time.Time) *Waiter {
	return qs.add(&Waiter{deadline: deadline})
}

// ArriveBounded is Arrive for a waiter that a client can cause. Such a waiter gets no
// place behind 1,000 on a count, or beside 10,000 of its kind.
func (qs *Queues) ArriveBounded(deadline time.Time) *Waiter {
	return qs.add(&Waiter{deadline: deadline, bounded: true})
}

func (qs *Queues) add(w *Waiter) *Waiter {
	w.Woken = make(chan struct{}, 1)
	w.all = qs
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.waiters == nil {
		qs.queues = map[store.Key]*queue{}
		qs.waiters = map[*Waiter]struct{}{}
	}
	qs.arrivals++
	w.arrival = qs.arrivals
	qs.waiters[w] = struct{}{}
	qs.size.Add(1)
	return w
}

// Idle reports whether nobody waits at all. It takes no lock.
func (qs *Queues) Idle() bool { return qs.size.Load() == 0 }

// Busy reports whether a newcomer who asked for these counts could take room from a waiter.
func (qs *Queues) Busy(needs []Need) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return slices.ContainsFunc(needs, func(need Need) bool {
		q := qs.queues[need.Key]
		return q != nil && q.short
	})
}

// Wake tells the first waiter on a count that it may have room, unless another count holds it up.
func (qs *Queues) Wake(key store.Key) {
	if qs.Idle() {
		return
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[key]
	if q == nil {
		return
	}
	if first := q.waiters[0]; !first.held || first.behind.Key == key {
		q.hold = Hold{}
		first.wake()
	}
}

// WakeAll tells all waiters that their limits or counts may have changed.
func (qs *Queues) WakeAll() {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, q := range qs.queues {
		q.hold = Hold{}
	}
	for w := range qs.waiters {
		w.wake()
	}
}

// Dismiss tells all who wait now to leave.
func (qs *Queues) Dismiss() {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for w := range qs.waiters {
		w.dismissed.Store(true)
		w.wake()
	}
}

func (w *Waiter) wake() {
	select {
	case w.Woken <- struct{}{}:
	default:
	}
}

// Reset forgets that the waiter was woken. Call it before looking at what has happened.
func (w *Waiter) Reset() {
	select {
	case <-w.Woken:
	default:
	}
}

// Sleep reports true once the waiter is woken, and false if ctx ends or giveUp, which
// may be nil, receives.
func (w *Waiter) Sleep(ctx context.Context, giveUp <-chan time.Time) bool {
	select {
	case <-w.Woken:
		return ctx.Err() == nil
	case <-giveUp:
	case <-ctx.Done():
	}
	return false
}

// Turn puts the waiter in the queues of all these counts if it is the first on each.
// Otherwise it stands in one, behind the earlier waiter who will take longest.
func (w *Waiter) Turn(needs []Need) Place {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if !slices.Equal(needs, w.needs) {
		w.standIn(nil)
		w.needs = needs
	}
	// A bounded waiter is refused by one of its counts. Any other may be waiting for a block to end.
	if w.dismissed.Load() && (len(needs) > 0 || !w.bounded) {
		return w.dismissal()
	}
	key, q := w.findAhead()
	w.held = false
	w.passing = w.passed
	w.passed = false
	full := !w.count()

	if q == nil {
		keys := make([]store.Key, len(needs))
		for i, need := range needs {
			keys[i] = need.Key
		}
		w.standIn(keys)
		return Place{First: true, Full: full}
	}

	place := Place{Key: key, Sure: len(needs) == 1}
	if _, shared := w.cost(q.cause); shared { // otherwise the hold is soon over
		place.Key = q.cause
		place.Sure = true
	}
	if q.hold.Key == place.Key {
		place.Hold = q.hold
	}
	w.behind = place.Hold
	w.behind.Key = place.Key
	if w.bounded {
		// Those who have a place pass through the queue of a count with room on their way out.
		passingThrough := len(w.places) > 0 && q.cause != key
		joins := !slices.Contains(w.places, key) && !passingThrough
		place.Full = full || joins && len(q.waiters) >= maxPerCount
	}
	if place.Full {
		return place
	}
	if w.bounded {
		place.Units = q.unitsAhead(w, place.Key)
	}
	w.standIn([]store.Key{key})
	return place
}

// dismissal names the count that was last in the waiter's way, if it still needs that one, and otherwise its first.
func (w *Waiter) dismissal() Place {
	if _, needed := w.cost(w.behind.Key); needed {
		return Place{Dismissed: true, Key: w.behind.Key, Hold: w.behind}
	}
	if len(w.needs) > 0 {
		return Place{Dismissed: true, Key: w.needs[0].Key}
	}
	return Place{Dismissed: true}
}

// count reports whether the waiter is within the bound on all of its kind.
func (w *Waiter) count() bool {
	if !w.bounded || w.counted {
		return true
	}
	if w.all.bounded >= maxInAll {
		return false
	}
	w.all.bounded++
	w.counted = true
	return true
}

// findAhead returns the queue in which the waiter has to stand, or nil if it is first in all.
func (w *Waiter) findAhead() (key store.Key, longest *queue) {
	for _, need := range w.needs {
		q := w.all.queues[need.Key]
		if q != nil && q.waiters[0].yieldsTo(w, need.Key) {
			q.waiters[0].leaveQueue(need.Key)
			q = w.all.queues[need.Key]
		}
		standing := slices.Contains(w.places, need.Key)
		if q == nil || q.waiters[0].arrival >= w.arrival || standing && w.passed {
			continue
		}
		order := 1
		if longest != nil {
			order = cmp.Or(q.hold.Until.Compare(longest.hold.Until), q.blame(need.Key)-longest.blame(key))
		}
		if order > 0 || order == 0 && standing {
			key = need.Key
			longest = q
		}
	}
	return key, longest
}

// blame is 1 if the queue's own count, which has this key, is in its waiters' way, and
// otherwise 0. Waiters stand in such a queue if they can, so that its bound is the one that applies.
func (q *queue) blame(key store.Key) int {
	if q.cause == key {
		return 1
	}
	return 0
}

// cost returns what the waiter wants of a count, if it needs that one.
func (w *Waiter) cost(key store.Key) (cost int64, needed bool) {
	for _, need := range w.needs {
		if need.Key == key {
			return need.Cost, true
		}
	}
	return 0, false
}

// yieldsTo reports whether the waiter gives up its place on a count to another.
func (w *Waiter) yieldsTo(other *Waiter, key store.Key) bool {
	_, shared := other.cost(w.behind.Key)
	return w != other && w.mayYield(key) && !shared
}

// mayYield reports whether the waiter has to give up its place on a count to
// somebody who does not share the count that holds it up.
func (w *Waiter) mayYield(key store.Key) bool {
	return w.held && key != w.behind.Key && (!w.brief || !slices.Contains(w.waited, key))
}

// HeldUp says that a count has refused the waiter. Those behind it whose deadlines
// come no later than hold.Until are woken.
func (w *Waiter) HeldUp(hold Hold) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	w.held = true
	w.behind = hold
	w.brief = !hold.Until.IsZero() && time.Until(hold.Until) <= briefWait
	if !slices.Contains(w.waited, hold.Key) {
		w.waited = append(w.waited, hold.Key)
	}
	outdated := len(w.Woken) > 0
	for _, place := range w.places {
		q := w.all.queues[place]
		if slices.Contains(w.waited, place) {
			q.short = true
		}
		allShare := q.needs[hold.Key] == len(q.waiters)
		if allShare || place == hold.Key {
			q.setCause(hold)
		}
		switch {
		case !allShare && w.mayYield(place):
			w.leaveQueue(place)
		case allShare && q.waiters[0] == w && !outdated:
			q.setHold(hold)
		}
	}
}

// QueuedUntil returns when a Queued hold was last in the way of one of the waiter's
// queues. That is now if one still is, and zero if none ever was.
func (w *Waiter) QueuedUntil() (last time.Time) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	for _, place := range w.places {
		q := w.all.queues[place]
		if q.queued {
			return time.Now()
		}
		if q.queuedUntil.After(last) {
			last = q.queuedUntil
		}
	}
	return last
}

// Pass says that the waiter was admitted, and has left so many units of each count. The
// bounded waiters behind it that fit into all of those may ask at once.
func (w *Waiter) Pass(room map[store.Key]int64) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	// One that was passed itself cannot tell how much of the room its companions have taken since.
	if w.passing {
		return
	}
	for _, key := range w.places {
		if q := w.all.queues[key]; q.waiters[0] == w {
			left := maps.Clone(room)
			allPassed := q.pass(left)
			q.short = !allPassed || left[key] == 0
		}
	}
}

// pass lets those behind the first ask, up to one that does not fit. It takes what they need off room.
func (q *queue) pass(room map[store.Key]int64) (all bool) {
	for _, next := range q.waiters[1:] {
		if !next.bounded || !next.takeFrom(room) {
			return false
		}
		next.passed = true
		next.wake()
	}
	return true
}

// takeFrom reports whether the waiter fits into the counts that room has, and takes its units off them.
func (w *Waiter) takeFrom(room map[store.Key]int64) bool {
	for _, need := range w.needs {
		left, known := room[need.Key]
		if !known {
			continue
		}
		if need.Cost > left {
			return false
		}
		room[need.Key] = left - need.Cost
	}
	return true
}

// Leave gives up the waiter's place. It does nothing a second time.
func (w *Waiter) Leave() {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if _, waiting := w.all.waiters[w]; !waiting {
		return
	}
	w.standIn(nil)
	delete(w.all.waiters, w)
	if w.counted {
		w.all.bounded--
	}
	if w.all.size.Add(-1) == 0 { // a map keeps its memory
		w.all.queues = nil
		w.all.waiters = nil
	}
}

// standIn puts the waiter in exactly these queues.
func (w *Waiter) standIn(keys []store.Key) {
	for _, key := range w.places {
		if !slices.Contains(keys, key) {
			w.leaveQueue(key)
		}
	}
	for _, key := range keys {
		q := w.all.queues[key]
		if q == nil {
			q = &queue{needs: map[store.Key]int{}}
			w.all.queues[key] = q
		}
		q.noteDeadline(w)
		if !slices.Contains(w.places, key) {
			q.insert(w)
		}
	}
	w.places = keys
}

// leaveQueue gives w a new slice of places, so that it can be called while ranging over the old one.
func (w *Waiter) leaveQueue(key store.Key) {
	w.places = slices.DeleteFunc(slices.Clone(w.places), func(place store.Key) bool { return place == key })
	q := w.all.queues[key]
	if len(q.waiters) == 1 {
		delete(w.all.queues, key)
		return
	}
	q.remove(w)
}

func (q *queue) insert(w *Waiter) {
	at := q.position(w)
	q.waiters = slices.Insert(q.waiters, at, w)
	if at == 0 {
		q.hold = Hold{}
	}
	for _, need := range w.needs {
		q.needs[need.Key]++
	}
}

// remove takes a waiter out of a queue that has others.
func (q *queue) remove(w *Waiter) {
	for _, need := range w.needs {
		q.needs[need.Key]--
		if q.needs[need.Key] == 0 {
			delete(q.needs, need.Key)
		}
	}
	at := q.position(w)
	if at > 0 {
		q.waiters = slices.Delete(q.waiters, at, at+1)
		return
	}
	q.waiters[0] = nil
	q.waiters = q.waiters[1:]
	q.hold = Hold{}
	q.waiters[0].wake()
}

func (q *queue) position(w *Waiter) int {
	at, _ := slices.BinarySearchFunc(q.waiters, w.arrival, func(other *Waiter, arrival uint64) int {
		return cmp.Compare(other.arrival, arrival)
	})
	return at
}

// unitsAhead sums what the first 1,000 waiters before w want of a count.
func (q *queue) unitsAhead(w *Waiter, key store.Key) (units int64) {
	for _, other := range q.waiters[:min(q.position(w), maxPerCount)] {
		cost, _ := other.cost(key)
		units += cost
	}
	return units
}

func (q *queue) setCause(hold Hold) {
	if q.queued {
		q.queuedUntil = time.Now()
	}
	q.cause = hold.Key
	q.queued = hold.Queued
}

func (q *queue) setHold(hold Hold) {
	q.hold = hold
	if q.soonest.IsZero() || q.soonest.After(hold.Until) {
		return
	}
	q.soonest = time.Time{}
	for _, other := range q.waiters[1:] {
		if !other.deadline.IsZero() && !other.deadline.After(hold.Until) {
			other.wake()
		} else {
			q.noteDeadline(other)
		}
	}
}

func (q *queue) noteDeadline(w *Waiter) {
	if !w.deadline.IsZero() && (q.soonest.IsZero() || w.deadline.Before(q.soonest)) {
		q.soonest = w.deadline
	}
}
