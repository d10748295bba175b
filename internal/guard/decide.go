package guard

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// maxRestores bounds how often one decision finds that a count is not the one it last saw.
const maxRestores = 2

// decision is one call of Decide or Peek.
type decision struct {
	guard  *Guard
	outage policy.Outage
	now    time.Duration
	peeks  bool // a failure is then no sign of an outage, as its caller may have gone
	// unsettled has the calls whose outcome is not known yet. They are followed up only
	// when the decision has said which of their charges are wanted.
	unsettled []*flight
}

// Decide charges together or not at all, by the outage policy where a server fails. It
// ignores ctx's end: a caller who hangs up is decided like any other. It may reorder the charges.
func (g *Guard) Decide(ctx context.Context, look Look, charges []*Charge) (allowed bool, err error) {
	if len(charges) == 0 {
		return true, nil
	}
	d := decision{guard: g, outage: strictest(charges), now: g.now()}
	for _, c := range charges {
		d.begin(c)
		c.stale = look.Stale
	}
	if d.refuseAsBefore(charges) {
		yield()
		return false, nil
	}

	defer g.calls.begin().Add(-1)
	ctx = g.detach(ctx)
	if look.Took > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.config.Timeout-look.Took)
		defer cancel()
	}
	allowed, err = d.takeAll(ctx, store.Decide, charges)
	for _, f := range d.unsettled {
		g.follow(f)
	}
	return allowed, err
}

// begin readies a charge, which may have been refused before.
func (d *decision) begin(c *Charge) {
	c.id = d.guard.memory.id(&c.Key)
	c.at = d.now
	c.Source = Stored
	c.Brief = false
	c.corrections = nil
	if c.Key.Kind == store.InFlight {
		c.Slot = rand.Uint64() | 1
	}
}

// strictest returns the outage policy of a decision. Dry runs have no say in it.
func strictest(charges []*Charge) policy.Outage {
	outage := policy.OutageAllow
	enforced := false
	for _, c := range charges {
		if c.DryRun {
			continue
		}
		enforced = true
		if c.Outage == policy.OutageDeny || outage == policy.OutageAllow {
			outage = c.Outage
		}
	}
	if !enforced {
		return policy.OutageLocal
	}
	return outage
}

// refuseAsBefore reports whether the store has refused the same a moment ago, and then
// fills in the answers. So a flood costs the store one call a second.
func (d *decision) refuseAsBefore(charges []*Charge) (refused bool) {
	mayBeRefused := func(c *Charge) bool { return d.guard.memory.shard(c.id).mayRepeatRefusal(d.now) }
	if !slices.ContainsFunc(charges, mayBeRefused) {
		return false
	}
	for _, c := range charges {
		if !d.repeat(c) {
			return false
		}
		refused = refused || c.Answer.Exceeded && !c.DryRun
	}
	return refused
}

func (d *decision) repeat(c *Charge) (known bool) {
	s := d.guard.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.seen[c.id]
	if last == nil || s.backlog(c.id, c.Key.Kind) != nil {
		return false
	}
	c.Answer, known = last.repeat(&c.Charge, d.now)
	return known
}

// yield is for answers that never block. A loop of them would otherwise keep its CPU for
// 10 ms at a time, and a few dozen such loops would starve the calls that wait on the
// store into timing out.
func yield() {
	if rand.N(32) == 0 {
		runtime.Gosched()
	}
}

// takeAll makes the charges in one step if the store can, and else in several.
func (d *decision) takeAll(ctx context.Context, mode store.Mode, charges []*Charge) (allowed bool, err error) {
	g := d.guard
	if !onePlace(g, charges) {
		d.arrange(charges)
		return d.takeInSteps(ctx, mode, byPlace(g, charges))
	}
	allowed, err = d.step(ctx, mode, charges, true)
	if errors.Is(err, store.ErrSplit) && len(charges) > 1 {
		d.arrange(charges)
		return d.takeInSteps(ctx, mode, split(g, charges))
	}
	return allowed, err
}

// takeInSteps makes the charges of each step in turn, and takes them back if a later step
// refuses or fails. Others may be refused in between, but nobody is admitted past a limit.
func (d *decision) takeInSteps(ctx context.Context, mode store.Mode, left [][]*Charge) (allowed bool, err error) {
	g := d.guard
	firstServer := g.server(left[0][0].Key.Owner)
	oneServer := !slices.ContainsFunc(left, func(step []*Charge) bool { return g.server(step[0].Key.Owner) != firstServer })

	var made, tentative []*Charge
	allowed = true
	for len(left) > 0 {
		step := left[0]
		left = left[1:]
		if len(left) > 0 && mode == store.Decide {
			tentative = holdAlerts(tentative, step)
		}
		fit, err := d.step(ctx, mode, step, oneServer)
		switch {
		case errors.Is(err, store.ErrSplit) && len(step) > 1:
			d.arrange(step)
			left = append(split(g, step), left...)
		case err != nil:
			d.takeBack(ctx, made)
			return false, err
		case !fit && mode == store.Decide:
			d.takeBack(ctx, made)
			d.countDenied(ctx, made)
			allowed = false
			mode = store.Refuse
		case len(left) > 0 && mode == store.Decide:
			made = append(made, step...)
		}
	}
	if allowed && len(tentative) > 0 {
		for _, c := range tentative {
			c.Finish()
		}
		_ = g.correct(ctx, tentative) // what fails is sent later
	}
	return allowed, nil
}

// holdAlerts puts the charges that could fire an alert in progress, since a later step may
// take them back. It appends them to tentative.
func holdAlerts(tentative, step []*Charge) []*Charge {
	for _, c := range step {
		if len(c.Alerts) > 0 && !c.InProgress {
			c.Metered = true
			c.InProgress = true
			tentative = append(tentative, c)
		}
	}
	return tentative
}

// takeBack undoes the earlier steps of a decision. What fails is sent later.
func (d *decision) takeBack(ctx context.Context, made []*Charge) {
	for _, c := range made {
		c.Refund()
	}
	_ = d.guard.correct(ctx, made)
}

// countDenied counts a refusal on the charges that were taken back, where refusals count.
// The verdict stands whether or not that works.
func (d *decision) countDenied(ctx context.Context, takenBack []*Charge) {
	for _, c := range takenBack {
		if c.CountDenied {
			d.begin(c)
			_, _ = d.step(ctx, store.Refuse, []*Charge{c}, true)
		}
	}
}

// arrange sorts the charges for a decision in steps. Until a step is taken back, it can get
// others refused, or start a ban that no rollback lifts. So a count that is likely to refuse
// goes first, an identity with a ban or alerts goes last, and otherwise the narrowest leads.
func (d *decision) arrange(charges []*Charge) {
	const afterAnyBreadth = math.MaxUint8 + 1
	ranks := map[store.Owner]int{}
	for _, c := range charges {
		rank := int(c.Breadth)
		if mayBan(&c.Charge) || len(c.Alerts) > 0 {
			rank += afterAnyBreadth
		}
		ranks[c.Key.Owner] = max(ranks[c.Key.Owner], rank)
	}
	for _, c := range charges {
		if !c.DryRun && d.likelyRefused(c) {
			ranks[c.Key.Owner] = -1
		}
	}
	slices.SortStableFunc(charges, func(a, b *Charge) int { return ranks[a.Key.Owner] - ranks[b.Key.Owner] })
}

func (d *decision) likelyRefused(c *Charge) bool {
	s := d.guard.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.lastSeen(c.id, d.now)
	if last == nil {
		return false
	}
	t := c.terms()
	return c.Ban != nil && d.now < last.banUntil || !fits(&c.Charge, last.usedAt(&t, d.now))
}

// step decides the charges of one place, by the store if it answers and else by policy.
func (d *decision) step(ctx context.Context, mode store.Mode, charges []*Charge, oneServer bool) (fit bool, err error) {
	if !oneServer {
		// This leaves time to ask the other servers after a hung one, or to roll them back.
		end, _ := ctx.Deadline()
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(end)*2/3)
		defer cancel()
	}
	err = d.take(ctx, mode, charges)
	switch {
	case err == nil:
	case errors.Is(err, store.ErrSplit), errors.Is(err, store.ErrCorrupt), d.outage == policy.OutageDeny:
		return false, err
	default:
		yield()
		d.takeLocally(mode, charges)
	}
	return allFit(charges), nil
}

func allFit(charges []*Charge) bool {
	return !slices.ContainsFunc(charges, func(c *Charge) bool { return c.Answer.Exceeded && !c.DryRun })
}

// question is the store's copy of a step's charges. It is used again only after an
// answer, since a store may go on reading it after a failure.
type question struct{ charges []store.Charge }

var questions = sync.Pool{New: func() any { return new(question) }}

// take asks the store about the charges of one place, once it has heard all about their counts.
func (d *decision) take(ctx context.Context, mode store.Mode, charges []*Charge) error {
	g := d.guard
	owner := charges[0].Key.Owner
	if err := g.tripped(owner); err != nil {
		return err
	}
	// What a lost call has left out has to be found, and written, before more is admitted.
	if mode != store.Peek && g.everLost.Load() && slices.ContainsFunc(charges, d.checkable) {
		if err := d.take(ctx, store.Peek, charges); err != nil {
			return err
		}
	}
	for restores := 0; ; restores++ {
		asked := questions.Get().(*question)
		asked.charges = asked.charges[:0]
		for i, c := range charges {
			if err := d.prepare(ctx, c, restores < maxRestores); err != nil {
				return err
			}
			asked.charges = append(asked.charges, c.Charge)
			asked.charges[i].StartsNoBan = c.StartsNoBan || c.stale
		}
		if ctx.Err() != nil { // another server has used up the time
			return g.describe(ctx.Err())
		}

		began := g.breaker.serial.Load()
		answers, err := g.store.Take(ctx, mode, asked.charges)
		if err != nil {
			d.unanswered(ctx, mode, charges, err)
			if d.peeks {
				return g.describe(err)
			}
			return g.failed(ctx, owner, began, err)
		}
		questions.Put(asked)
		if !d.answered(mode, charges, answers) {
			return nil
		}
	}
}

func (d *decision) checkable(c *Charge) bool {
	s := d.guard.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.lastSeen(c.id, d.now)
	return last != nil && last.checkable
}

// prepare writes the backlog of a charge's count, and says which count the charge expects.
func (d *decision) prepare(ctx context.Context, c *Charge, expect bool) error {
	s := d.guard.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog(c.id, c.Key.Kind) != nil {
		s.mu.Unlock()
		err := d.guard.catchUp(ctx, c.id, &c.Key)
		s.mu.Lock()
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			return err
		}
	}
	c.ask = s.nextAsk()
	c.Epoch = 0
	if !expect || !c.Key.Kind.Calendar() {
		return nil
	}
	if last := s.seen[c.id]; last != nil && last.final(d.now) > 0 {
		c.Epoch = last.epoch
	}
	return nil
}

// answered notes the store's answers. It reports whether the store has decided nothing,
// because a count is gone that has to be restored first.
func (d *decision) answered(mode store.Mode, charges []*Charge, answers []store.Answer) (gone bool) {
	g := d.guard
	heard := g.now()
	gone = slices.ContainsFunc(answers, func(a store.Answer) bool { return a.Gone })
	wrote := false
	for i, c := range charges {
		c.Answer = answers[i]
		c.Brief = c.Answer.Crowded || c.Answer.Exceeded && c.Key.Kind == store.InFlight && !c.NeverFits()
		r := reply{Answer: c.Answer, ask: c.ask, asked: d.now, heard: heard}
		if r.Receipt != (store.Receipt{}) {
			r.delta = c.Cost
			wrote = true
		}
		t := c.terms()
		s := g.memory.shard(c.id)
		s.mu.Lock()
		if d.peeks && !r.Gone && c.Anchored && !s.hasSeenEnd(c.id, r.End) {
			s.mu.Unlock()
			continue // the store has only said where the anchor would move the end
		}
		last := g.saw(&t, &r)
		if last != nil && r.Exceeded && !gone {
			last.refused(&c.Charge, &r)
			s.noteRefusal(last.trustUntil)
			last.couldBan = last.couldBan && mode != store.Peek && !c.stale
		}
		shared := last != nil && last.doubted
		s.mu.Unlock()
		if shared {
			g.looks.hurry()
		}
		t.fire(&c.Answer)
	}
	if wrote && g.failing() {
		g.breaker.wrote(g.server(charges[0].Key.Owner))
	}
	return gone
}

// unanswered gives each charge of a failed call an entry, if the store may have made it.
func (d *decision) unanswered(ctx context.Context, mode store.Mode, charges []*Charge, err error) {
	if mode == store.Peek || errors.Is(err, store.ErrNotApplied) || errors.Is(err, store.ErrCorrupt) {
		return
	}
	g := d.guard
	f := newFlight(ctx, d.now, err)
	defer g.memory.lock(charges)()
	for _, c := range charges {
		t := c.terms()
		e := g.blankEntry(c, &t)
		e.set(out, true)
		e.set(inProgress, false) // unless the outage policy admits it
		e.ask = uint32(c.ask)
		c.needCorrections().entry = e
		b := g.memory.needBacklog(&t, d.now)
		b.list(e)
		g.memory.tidy(b, d.now)

		w := write{terms: &t, entry: e, ask: c.ask, taken: true, countsDenied: c.CountDenied}
		w.Change = store.Change{Op: store.Add, Quota: c.Quota, Units: c.Cost, InProgress: c.InProgress}
		if mode == store.Refuse {
			w.Units = 0
		}
		f.writes = append(f.writes, w)
	}
	d.unsettled = append(d.unsettled, f)
}

// failed tells the breaker of a call's error, and returns the error to report.
func (g *Guard) failed(ctx context.Context, owner store.Owner, began uint64, err error) error {
	if errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrSplit) || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	err = g.describe(err)
	g.breaker.failed(g.server(owner), owner, began, ctx.Err() != nil, err)
	return err
}

// fire reports the alerts that an answer has.
func (t *terms) fire(a *store.Answer) {
	if a.Alerts == 0 || t.alert == nil {
		return
	}
	for i, percent := range t.Alerts {
		if a.Alerts&(1<<i) != 0 {
			t.alert(percent, *a)
		}
	}
}
