package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// write is one change on its way to the store, for an entry or an order.
type write struct {
	store.Change
	terms *terms
	entry *entry
	order *order
	// charge gets the answer, if that comes while its caller waits.
	charge *Charge
	ask    uint64
	// taken says that the call was a Take, which may have been refused. Under countsDenied
	// the count then has the units all the same.
	taken, countsDenied bool
	// claimed says that the write is part of a backlog's.
	claimed bool
	landed  bool
}

// flight is a call whose outcome is not known yet.
type flight struct {
	writes []write
	asked  time.Duration
	// deadline is when the store stops applying the call.
	deadline time.Time
	err      error
}

func newFlight(ctx context.Context, asked time.Duration, err error) *flight {
	deadline, _ := ctx.Deadline()
	return &flight{asked: asked, deadline: deadline, err: err}
}

// send makes the writes, all places at once. Those that are not made go to the backlog.
func (g *Guard) send(ctx context.Context, writes []write) error {
	if len(writes) == 0 {
		return nil
	}
	defer g.calls.begin().Add(-1)
	all := make([]*write, len(writes))
	for i := range writes {
		all[i] = &writes[i]
	}
	if onePlace(g, all) {
		return g.sendStep(ctx, all)
	}
	return g.sendSteps(ctx, byPlace(g, all))
}

func (g *Guard) sendSteps(ctx context.Context, steps [][]*write) error {
	errs := make([]error, len(steps))
	var wg sync.WaitGroup
	for i, step := range steps {
		wg.Go(func() { errs[i] = g.sendStep(ctx, step) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// sendStep makes the writes of one place.
func (g *Guard) sendStep(ctx context.Context, writes []*write) error {
	owner := writes[0].Key.Owner
	asked := g.now()
	if err := cmp.Or(g.tripped(owner), g.describe(ctx.Err())); err != nil {
		g.land(writes, asked, nil, store.ErrNotApplied)
		return err
	}
	changes := make([]store.Change, len(writes))
	for i, w := range writes {
		changes[i] = w.Change
	}
	began := g.breaker.serial.Load()
	answers, err := g.store.Adjust(ctx, changes)
	if errors.Is(err, store.ErrSplit) {
		if steps := split(g, writes); len(steps) > 1 {
			return g.sendSteps(ctx, steps)
		}
	}

	switch {
	case err == nil:
		g.land(writes, asked, answers, nil)
		for i := range answers {
			err = cmp.Or(err, answers[i].Err)
		}
		return g.describe(err)
	case errors.Is(err, store.ErrNotApplied), errors.Is(err, store.ErrCorrupt):
		g.land(writes, asked, nil, err)
	default:
		f := newFlight(ctx, asked, err)
		for _, w := range writes {
			w.charge = nil
			g.file(w)
			f.writes = append(f.writes, *w)
		}
		g.follow(f)
	}
	return g.failed(ctx, owner, began, err)
}

// follow finds out what has become of a call, without holding its caller up.
func (g *Guard) follow(f *flight) {
	var releases, slots, others []*write
	all := make([]*write, len(f.writes))
	for i := range f.writes {
		all[i] = &f.writes[i]
		switch {
		case all[i].Op == store.Release:
			releases = append(releases, all[i])
		case all[i].Key.Kind == store.InFlight:
			slots = append(slots, all[i])
		default:
			others = append(others, all[i])
		}
	}
	// A second release does no harm, so it need not wait. It then goes before the count's
	// next decision, which would otherwise be refused for a slot that nobody uses.
	g.land(releases, f.asked, nil, f.err)
	// A slot can be released or taken again whatever became of this call, but only once that
	// can no longer be applied. The store's deadline may be a round trip later than ours.
	if len(slots) > 0 {
		time.AfterFunc(time.Until(f.deadline)+g.config.Timeout, func() {
			g.land(slots, f.asked, nil, f.err)
			g.writeWithin(0)
		})
	}
	late, isLate := errors.AsType[*store.Late](f.err)
	if !isLate {
		g.land(others, f.asked, nil, f.err)
		return
	}
	go func() {
		answers, err := late.Wait()
		if err == nil || errors.Is(err, store.ErrNotApplied) {
			others = all
		}
		g.land(others, f.asked, answers, err)
		g.writeWithin(0)
	}()
}

// land notes the outcome of writes. Without an error there is an answer for each.
func (g *Guard) land(writes []*write, asked time.Duration, answers []store.Answer, err error) {
	heard := g.now()
	for i, w := range writes {
		r := reply{ask: w.ask, asked: asked, heard: heard}
		failure := err
		if err == nil {
			r.Answer = answers[i]
			failure = answers[i].Err
		}
		if !g.landOne(w, &r, failure) || failure != nil {
			continue
		}
		if w.charge != nil {
			w.charge.update(r.Answer)
		} else if r.delta < 0 || w.Finished > 0 || w.Op == store.Clear {
			g.config.Freed(w.Key)
		}
		if w.Op == store.Restore && r.Gone {
			g.lossNoticed("calendar counts")
		}
		if w.claimed && r.Alerts != 0 {
			// Decisions wait for this write, and the application's alert may make one itself.
			g.finishing.Add(1)
			go func(a store.Answer) {
				defer g.finishing.Add(-1)
				w.terms.fire(&a)
			}(r.Answer)
		} else {
			w.terms.fire(&r.Answer)
		}
	}
}

// landOne reports false if the write's outcome has been noted before.
func (g *Guard) landOne(w *write, r *reply, err error) bool {
	t := w.terms
	s := g.memory.shard(t.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.landed {
		return false
	}
	w.landed = true

	again := errors.Is(err, store.ErrNotApplied) || errors.Is(err, store.ErrCorrupt) && w.taken
	switch {
	case again:
	case err == nil:
		g.made(w, r)
	case errors.Is(err, store.ErrCorrupt):
		w.giveUp()
	default:
		again = g.lost(w, r.heard)
	}

	b := s.backlog(t.id, t.Key.Kind)
	if w.order != nil {
		w.order.out = false
		if b != nil && !again {
			b.orders = slices.DeleteFunc(b.orders, func(o *order) bool { return o == w.order })
		}
	} else {
		w.entry.set(out, false)
		if !w.entry.is(listed) && w.entry.nextOp(t.Key.Kind, r.heard) != 0 {
			b = g.memory.needBacklog(t, r.heard)
			b.list(w.entry)
		}
	}
	if b != nil {
		g.filed(b, r.heard)
	}
	return true
}

// made notes the answer to a write.
func (g *Guard) made(w *write, r *reply) {
	t := w.terms
	e := w.entry
	s := g.memory.shard(t.id)
	wasFinal := w.Receipt.Until == 0
	switch {
	case e == nil:
	case w.taken && r.Receipt == store.Receipt{}:
		e.set(closed, e.is(closed) || w.countsDenied && !r.Gone)
	default:
		r.delta = e.applied(&w.Change, &r.Answer)
		r.undone = r.delta < 0 && e.have == 0
	}
	g.saw(t, r)
	s.changed = s.asks

	// The use that is to be put back must not have what has just been refunded.
	if b := s.backlog(t.id, t.Key.Kind); b != nil && w.Op == store.Settle && r.Gone && wasFinal {
		for _, o := range b.orders {
			if o.op == store.Restore {
				o.units = max(0, o.units-w.Units)
			}
		}
	}
}

// lost notes that nobody will ever know whether a write was made. It reports whether the
// write can be made again. If not, it is taken as made, so that nothing is counted twice.
func (g *Guard) lost(w *write, now time.Duration) (again bool) {
	t := w.terms
	e := w.entry
	switch {
	case e == nil:
		// A second Lock does nothing while the first runs. Afterwards it would take another step.
		return w.Op != store.Lock || now < w.order.end
	case t.Key.Kind == store.InFlight:
		if w.Op == store.Release {
			g.assume(w, e.applied(&w.Change, &store.Answer{}), now)
		}
		e.set(mayHold, true)
		return true
	case w.Op == store.Renew:
		e.set(renewal, false)
		return false
	}

	var delta int64
	if w.Op == store.Settle {
		delta = e.applied(&w.Change, &store.Answer{})
	} else if w.Units > 0 {
		if !e.is(closed) {
			delta = e.want
		}
		e.set(closed, true)
	}
	if w.Units > 0 {
		e.set(unanswered, true)
		g.memory.unanswered.Add(w.Units)
		g.writeWithin(idlePause) // which logs it
	}
	g.assume(w, delta, now)
	return false
}

// assume gives the use last seen the units of a write that is taken as made.
func (g *Guard) assume(w *write, delta int64, now time.Duration) {
	s := g.memory.shard(w.terms.id)
	s.lost = s.asks
	g.everLost.Store(true)
	last, _ := s.needSeen(w.terms.id, now)
	if delta != 0 && !last.askedAfter(w.entry) {
		last.assume(w, delta, now)
	}
}

// giveUp ends the writing of an entry whose count is corrupt. Only a reset mends that.
func (w *write) giveUp() {
	if w.entry != nil {
		w.entry.set(closed|unanswered, true)
	}
}

// file puts the entry of a write that has had no answer in its count's backlog.
func (g *Guard) file(w *write) {
	if w.entry == nil {
		return
	}
	s := g.memory.shard(w.terms.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := g.now()
	b := g.memory.needBacklog(w.terms, now)
	b.list(w.entry)
	g.filed(b, now)
}

// filed follows a change to a backlog, and sees to it that it gets written.
func (g *Guard) filed(b *backlog, now time.Duration) {
	g.memory.tidy(b, now)
	if b.bytes > 0 {
		g.memory.makeRoom(b, now)
		g.writeWithin(idlePause)
	}
}

// catchUp writes a count's backlog, but for the entries that wait for a late reply.
func (g *Guard) catchUp(ctx context.Context, id countID, key *store.Key) error {
	for {
		b, writes, other := g.claim(id, key.Kind)
		switch {
		case other != nil:
			began := g.breaker.serial.Load()
			select {
			case <-other:
			case <-ctx.Done():
				return g.failed(ctx, key.Owner, began, ctx.Err())
			}
		case len(writes) == 0:
			return nil
		default:
			err := g.send(ctx, writes)
			g.unclaim(id, b)
			if err != nil {
				return err
			}
		}
	}
}

// claim returns the next writes of a count's backlog, which only one caller may make at a
// time. If another is at it, it returns a channel that is closed when that one is done.
func (g *Guard) claim(id countID, kind store.Kind) (b *backlog, writes []write, other <-chan struct{}) {
	s := g.memory.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	b = s.backlog(id, kind)
	if b == nil {
		return nil, nil, nil
	}
	if b.writing != nil {
		return nil, nil, b.writing
	}
	now := g.now()
	t := new(b.terms)
	v := g.view(t, now) // which gives a bucket its refill
	for _, o := range b.orders {
		if !o.out {
			o.out = true
			writes = append(writes, write{Change: o.change(t, now), terms: t, order: o, ask: s.nextAsk(), claimed: true})
		}
	}
	for _, e := range b.entries {
		if len(writes) == store.MaxChanges {
			break
		}
		writes = e.appendWrite(writes, s, write{terms: t, claimed: true}, now)
	}
	if kind == store.Bucket {
		v.refillPart(writes, now)
	}
	if len(writes) > 0 {
		b.writing = make(chan struct{})
	}
	g.memory.tidy(b, now)
	postponeAlerts(writes, b)
	return b, writes, nil
}

// postponeAlerts leaves the alerts to the last write of a backlog. Until then the count may
// hold estimates whose progress has lapsed, and whose settlements or renewals are yet to come.
func postponeAlerts(writes []write, b *backlog) {
	more := slices.ContainsFunc(b.entries, func(e *entry) bool { return !e.is(out) })
	for i := range writes {
		last := i == len(writes)-1 && !more
		if !last && writes[i].Op != store.Restore { // which notes those that have fired already
			writes[i].Alerts = nil
		}
	}
}

func (g *Guard) unclaim(id countID, b *backlog) {
	s := g.memory.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	close(b.writing)
	b.writing = nil
	g.memory.tidy(b, g.now())
}
