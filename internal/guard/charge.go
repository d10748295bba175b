package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// Source says who decided a charge.
type Source uint8

// The sources.
const (
	Stored    Source = iota // the store
	Local                   // this instance, under OutageLocal
	Unchecked               // nobody, under OutageAllow
)

// Charge is one quota's part in a decision: what is asked of its count, what was answered
// and by whom, and what has become of it since. The Guard sets Slot and Epoch. A Charge is
// not safe for concurrent use, and must not be copied once it has been decided.
type Charge struct {
	store.Charge
	// Outage is the quota's policy. The strictest of a decision's enforced charges applies to all.
	Outage policy.Outage
	// Alert is called for each percentage that fires on the count, perhaps much later and
	// on another goroutine. It is needed only with Alerts.
	Alert func(percent int, a store.Answer)

	// Answer is set by Decide and Peek, and brought up to date by Correct.
	Answer store.Answer
	Source Source
	// Brief marks a refusal that says nothing of the quota's real wait: the slots are full,
	// charges in progress are in the way, or this instance's share is used up.
	Brief bool
	// Breadth ranks how many callers share the count. Where a decision takes several
	// steps, the narrowest goes first, so that its refusal disturbs nobody else.
	Breadth uint8
	// stale says that the limit was worked out from an old copy of the overrides.
	stale bool

	id          countID
	ask         uint64
	at          time.Duration
	corrections *corrections // nil until it is needed
}

// corrections is what has become of an admitted charge.
type corrections struct {
	// entered is the part of wanted that the entries have been given.
	wanted, entered correction
	// entry has the estimate, and surcharge what was settled above it.
	entry, surcharge *entry
}

// correction is a change to a charge. Its zero value leaves the charge as made.
type correction struct {
	cost                                  int64 // in place of the estimate, if settled
	settled, finished, confirmed, cleared bool
}

var (
	errUnanswered = errors.New("a reply was lost or the backlog was full, so the store may have this charge wrong")
	errOnItsWay   = errors.New("an earlier call for this charge has had no answer yet")
)

// charged reports whether an admitted charge is on its count. A dry run that did not fit is not.
func (c *Charge) charged() bool { return !c.Answer.Exceeded }

// Settle notes the real cost of an admitted charge, unless it has one already.
func (c *Charge) Settle(cost int64) {
	wanted := &c.needCorrections().wanted
	if !wanted.settled {
		wanted.settled = true
		wanted.cost = cost
	}
	wanted.finished = true
}

// Refund notes that all of an admitted charge is to be given back.
func (c *Charge) Refund() {
	c.Settle(0)
	c.corrections.wanted.cost = 0
}

// Finish notes that the charge's work has ended, so that its cost is final.
func (c *Charge) Finish() {
	if c.InProgress {
		c.needCorrections().wanted.finished = true
	}
}

// Confirm notes that the work has ended with a status that counts towards the charge's ban.
func (c *Charge) Confirm() {
	c.Finish()
	c.needCorrections().wanted.confirmed = c.Ban != nil && !c.DryRun
}

// Clear notes that the charge's count is to be emptied.
func (c *Charge) Clear() { c.needCorrections().wanted.cleared = true }

func (c *Charge) needCorrections() *corrections {
	if c.corrections == nil {
		c.corrections = new(corrections)
	}
	return c.corrections
}

func (c *Charge) costAfter(k correction) int64 {
	if k.settled {
		return k.cost
	}
	return c.Cost
}

func (c *Charge) terms() terms {
	t := terms{Quota: c.Quota, id: c.id, lease: c.Lease, cost: max(1, c.Cost)}
	if c.stale {
		t.cost = 0 // every count has room for that, so no ban starts
	}
	if len(c.Alerts) > 0 {
		t.alert = c.Alert
	}
	return t
}

// newEntry returns an entry without units, for a charge made at a time. The shard is locked.
func (g *Guard) newEntry(t *terms, at time.Duration) *entry {
	e := &entry{at: at, end: after(at, t.life(0)), charges: 1}
	switch {
	case t.Key.Kind == store.Bucket:
		e.end = after(at, t.refillTime(t.Burst, g.instances()))
	case t.Key.Kind.Calendar() && t.Key.Kind != store.Lifetime:
		// The store's clock is the one that ends a period.
		if known := g.memory.shard(t.id).lastSeen(t.id, at); known != nil && known.epoch != 0 && at < known.ends {
			e.end = known.ends
			e.set(endsWithCount, !t.Anchored)
			break
		}
		_, end := t.Key.Kind.Period(t.Anchor, g.start.Add(at))
		e.end = end.Sub(g.start)
	}
	return e
}

// entryOf returns the entry of a charge that has been made. The shard is locked.
func (g *Guard) entryOf(c *Charge, t *terms) *entry {
	k := c.needCorrections()
	if k.entry == nil {
		k.entry = g.blankEntry(c, t)
		k.entry.want = c.Cost
		k.entry.taken(c, &c.Answer)
	}
	return k.entry
}

// blankEntry returns an entry for the charge that nobody has admitted yet.
func (g *Guard) blankEntry(c *Charge, t *terms) *entry {
	e := g.newEntry(t, c.at)
	e.receipt.ID = c.Slot
	e.set(inProgress, c.InProgress)
	e.progressEnd = c.at + store.ProgressLease
	return e
}

// taken notes the store's answer to the entry's charge.
func (e *entry) taken(c *Charge, a *store.Answer) {
	if a.Receipt != (store.Receipt{}) {
		e.have = c.Cost
		e.receipt = a.Receipt
		e.set(heldInProgress, c.InProgress)
	}
}

// Correct sends what was noted on the charges of an admission, even if ctx has ended. What
// cannot be sent now is sent later. The error says that the store has not confirmed a
// correction of a charge that it has, or that it never will.
func (g *Guard) Correct(ctx context.Context, charges []*Charge) error {
	return g.correct(g.detach(ctx), charges)
}

func (g *Guard) correct(ctx context.Context, charges []*Charge) error {
	var writes []write
	var err error
	now := g.now()
	for _, c := range charges {
		if c.corrections == nil || !c.charged() {
			continue
		}
		var held error
		writes, held = g.enter(writes, c, now)
		err = cmp.Or(err, held)
	}
	err = cmp.Or(g.send(ctx, writes), err)

	for _, c := range charges {
		if c.corrections == nil || !c.charged() {
			continue
		}
		if c.corrections.wanted.cleared {
			err = cmp.Or(err, g.catchUp(ctx, c.id, &c.Key))
		}
		if g.review(c, now) {
			err = errUnanswered
		}
		if c.costAfter(c.corrections.wanted) < c.Cost || c.corrections.wanted.finished || c.corrections.wanted.cleared {
			g.config.Freed(c.Key)
		}
	}
	if err != nil && !errors.Is(err, errUnanswered) && !errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("%w; the correction is made once the store is back", err)
	}
	return err
}

// enter gives a charge's entries what was noted on it, and appends the writes that can go now.
func (g *Guard) enter(writes []write, c *Charge, now time.Duration) ([]write, error) {
	t := c.terms()
	s := g.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	k := c.corrections
	e := g.entryOf(c, &t)
	g.enterCost(c, &t, now)
	clears := k.wanted.cleared && !k.entered.cleared
	k.entered = k.wanted
	if clears {
		if k.surcharge != nil {
			k.surcharge.set(closed, true)
		}
		g.clear(&t, e, now)
		return writes, nil
	}

	// A charge that the store has not had yet keeps its place in the backlog.
	if c.Source != Stored && e.have == 0 && (e.is(listed) || g.failing()) {
		b := g.memory.needBacklog(&t, now)
		for _, each := range [...]**entry{&k.entry, &k.surcharge} {
			if *each != nil {
				b.list(*each)
				*each = g.join(b, *each)
			}
		}
		g.filed(b, now)
		return writes, nil
	}

	var err error
	// The surcharge goes first, so that a ban goes by the whole cost. The two may have been joined.
	for _, each := range slices.Compact([]*entry{k.surcharge, e}) {
		if each == nil {
			continue
		}
		if each.is(out) && each.nextOp(c.Key.Kind, now) != 0 {
			err = errOnItsWay
		}
		writes = each.appendWrite(writes, s, write{terms: &t, charge: c}, now)
	}
	return writes, err
}

// enterCost brings the units of a charge's entries up to date.
func (g *Guard) enterCost(c *Charge, t *terms, now time.Duration) {
	k := c.corrections
	e := k.entry
	from := c.costAfter(k.entered)
	to := c.costAfter(k.wanted)
	e.want = max(0, e.want+min(to, c.Cost)-min(from, c.Cost))
	if k.wanted.finished && e.is(inProgress) {
		e.set(inProgress, false)
		if now >= e.progressEnd {
			e.receipt.Until = 0 // the store has taken it as final already
		}
	}
	if above := max(to, c.Cost) - max(from, c.Cost); above != 0 {
		if k.surcharge == nil {
			k.surcharge = g.newEntry(t, now)
		}
		k.surcharge.want = max(0, k.surcharge.want+above)
	}
	if k.wanted.confirmed && !k.entered.confirmed {
		e.confirmed += min(to, c.Cost)
		if k.surcharge != nil {
			k.surcharge.confirmed += max(0, to-c.Cost)
		}
	}
}

// review follows a correction. If the count is behind, it brings the charge's Answer up
// to date from what this instance knows. It reports whether a reply for the charge was lost.
func (g *Guard) review(c *Charge, now time.Duration) (lost bool) {
	s := g.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog(c.id, c.Key.Kind) != nil {
		t := c.terms()
		if c.corrections.wanted.confirmed && g.failing() {
			g.banIfConfirmed(c, &t, now)
		}
		v := g.view(&t, now)
		c.update(v.answer(&c.Charge, now))
	}
	return c.corrections.entry.is(unanswered) || c.corrections.surcharge != nil && c.corrections.surcharge.is(unanswered)
}

// update notes a later state of an admitted charge's count.
func (c *Charge) update(a store.Answer) {
	c.Answer.Used = a.Used
	c.Answer.InProgress = a.InProgress
	c.Answer.ResetAfter = a.ResetAfter
	c.Answer.Ban = a.Ban
	c.Answer.End = cmp.Or(a.End, c.Answer.End)
}
