package guard

import (
	"slices"
	"sort"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// shareWait is the longest wait for a share that is used up. The quota may have room, and
// the store may be back at any moment.
const shareWait = 5 * time.Second

// view is a count as this instance knows it without the store: the use last seen, and
// the backlog on top. It holds while the shard is locked.
type view struct {
	*terms
	last    *seen
	backlog *backlog
	// parts is among how many instances the room in the count is shared.
	parts int64
}

// use is the state of a count at one time.
type use struct {
	stored int64 // the most that the store has, after this instance's refunds
	local  int64 // admitted here, and not in the store
	// How much of each is in progress.
	storedInProgress, localInProgress int64
}

func (u use) total() int64 { return u.stored + u.local }

// final returns the use without the charges in progress.
func (u use) final() use {
	return use{stored: u.stored - u.storedInProgress, local: u.local - u.localInProgress}
}

func (g *Guard) view(t *terms, now time.Duration) view {
	s := g.memory.shard(t.id)
	v := view{terms: t, last: s.lastSeen(t.id, now), backlog: s.backlog(t.id, t.Key.Kind), parts: g.instances()}
	if v.last == nil {
		v.last = new(seen)
	}
	if v.backlog == nil {
		v.backlog = new(backlog)
	}
	if g.config.Instances == 0 && v.last.sticky() {
		v.parts = 1
	}
	if t.Key.Kind == store.Bucket {
		v.refillEntries(now)
	}
	if t.Anchored && t.Key.Kind != store.Lifetime {
		v.backlog.startCycle(t.Anchor.Sub(g.start), now)
	}
	return v
}

// refillEntries takes a bucket's refill off its entries. The refill goes to the use last
// seen first, and after that this instance gets its part of it.
func (v *view) refillEntries(now time.Duration) {
	b := v.backlog
	if v.last.used > 0 {
		b.refilled = max(b.refilled, v.last.fullAt(v.terms))
	}
	tokens := v.refill(now-b.refilled, v.parts)
	b.takeOldest(tokens)
	b.refilled += v.refillTime(tokens, v.parts)
	var debt int64
	for _, e := range b.entries {
		if e.unsent() {
			debt += e.want
			e.end = max(e.end, after(b.refilled, v.refillTime(debt, v.parts)))
		}
	}
	if debt == 0 {
		b.refilled = max(b.refilled, now)
	}
}

// refillPart has the store refill the part of a token that is left over, since entries
// hold only whole ones. It does so by the age of the first units that are added.
func (v *view) refillPart(writes []write, now time.Duration) {
	first := slices.IndexFunc(writes, func(w write) bool { return w.Op == store.Add })
	if first >= 0 {
		age := max(0, now-v.backlog.refilled) / time.Duration(v.parts)
		writes[first].Age = age.Truncate(time.Millisecond)
	}
}

// at returns the use at a time that is not in the past, if nothing more is charged.
func (v *view) at(t time.Duration) (u use) {
	u.stored = v.last.usedAt(v.terms, t)
	u.storedInProgress = v.last.inProgressAt(t)
	for _, o := range v.backlog.orders {
		if o.op == store.Restore && t < o.end {
			u.stored += o.units
		}
	}
	leasesLapsed := v.Key.Kind == store.InFlight && t >= v.last.ends
	for _, e := range v.backlog.entries {
		switch {
		case t >= e.end || e.is(closed):
		case e.have == 0 || leasesLapsed:
			u.local += e.want
			if e.running(t) {
				u.localInProgress += e.want
			}
		case e.is(out) && v.last.askedAfter(e):
		default:
			u.stored += e.want - e.have
			if e.is(heldInProgress) && !e.is(inProgress) {
				u.storedInProgress -= e.have
			}
		}
	}
	if v.Key.Kind == store.Bucket && u.local > 0 {
		u.local = max(0, u.local-v.refill(t-v.backlog.refilled, v.parts))
	}
	u.stored = max(0, u.stored)
	// What may not have reached the store still uses up this instance's share.
	assumed := min(u.stored, v.last.assumed)
	u.stored -= assumed
	u.local += assumed
	u.storedInProgress = min(u.stored, max(0, u.storedInProgress))
	u.localInProgress = min(u.local, u.localInProgress)
	return u
}

// fitsShare reports whether the charge fits this instance's part of what the store had
// left. That part has room for one request, if that fits at all. A dry run needs no
// part, since its request is served anyway.
func (v *view) fitsShare(c *store.Charge, u use) bool {
	if c.Soft || !fits(c, u.total()) {
		return c.Soft
	}
	left := c.Capacity() - u.stored
	share := (left + v.parts - 1) / v.parts
	return c.DryRun || u.local == 0 || u.local+c.Cost <= share
}

// until returns how long it is until the use is such, to the millisecond, or [store.Never].
func (v *view) until(now time.Duration, such func(use) bool) time.Duration {
	horizon := max(v.last.ends, v.backlog.end(), now)
	if horizon == forever {
		return store.Never
	}
	steps := int((horizon-now)/time.Millisecond) + 1
	if v.Key.Kind.Calendar() && !such(v.at(max(now, horizon-1))) {
		return horizon - now // the usual case needs no search
	}
	first := sort.Search(steps, func(ms int) bool { return such(v.at(now + time.Duration(ms)*time.Millisecond)) })
	return time.Duration(first) * time.Millisecond
}

// answer describes the count. Its use is as if every instance had admitted as much as
// this one, so that what remains is no more than this instance will admit.
func (v *view) answer(c *store.Charge, now time.Duration) store.Answer {
	u := v.at(now)
	a := store.Answer{Used: u.total(), InProgress: u.storedInProgress + u.localInProgress}
	if spare := c.Capacity() - a.Used; spare > 0 && !c.Soft && !c.DryRun {
		a.Used += min(spare, min(u.local, spare)*(v.parts-1))
	}
	if c.Ban != nil {
		a.Ban = max(0, v.last.banUntil-now)
	}
	if v.Key.Kind != store.InFlight && !v.Key.Kind.Calendar() && u.total() > 0 && c.Capacity() > 0 {
		full := min(u.total(), c.Capacity())
		a.ResetAfter = v.until(now, func(later use) bool { return later.total() < full })
	}
	return a
}

// verdict says whether a charge is admitted without the store, and if not, why.
type verdict struct {
	exceeded, crowded bool
	// brief says that the quota itself may have room.
	brief bool
}

func (v *view) judge(c *Charge, now time.Duration) verdict {
	if c.NeverFits() || c.Ban != nil && now < v.last.banUntil {
		return verdict{exceeded: true}
	}
	u := v.at(now)
	if c.Source == Unchecked || v.fitsShare(&c.Charge, u) {
		return verdict{}
	}
	least := u.final()
	// An estimate whose progress has lapsed may well have been settled for less on another instance.
	lapsed := v.last.inProgress - v.last.inProgressAt(now)
	least.stored = max(0, least.stored-lapsed)
	if !v.last.sure(v.terms, now) && !v.last.stillRefuses(&c.Charge, now) {
		least.stored = 0
	}
	if c.Anchored && timing(&c.Quota) != v.last.timing { // which may have started a new cycle
		least.stored = 0
	}
	return verdict{
		exceeded: true,
		crowded:  v.fitsShare(&c.Charge, u.final()),
		brief:    v.Key.Kind == store.InFlight || fits(&c.Charge, least.total()),
	}
}

// wait returns the Wait of a refused charge.
func (v *view) wait(c *Charge, k verdict, now time.Duration) time.Duration {
	switch {
	case c.NeverFits():
		return store.Never
	case v.Key.Kind == store.InFlight:
		return store.Soon
	}
	wait := v.until(now, func(u use) bool { return v.fitsShare(&c.Charge, u) })
	if !k.brief {
		if wait == store.Never || c.Ban == nil {
			return wait
		}
		return max(wait, v.last.banUntil-now)
	}
	longest := shareWait
	if k.crowded {
		longest = store.Soon
	}
	if wait == store.Never {
		return longest
	}
	return min(wait, longest)
}

// takeLocally decides the charges of one step without the store.
func (d *decision) takeLocally(mode store.Mode, charges []*Charge) {
	g := d.guard
	defer g.memory.lock(charges)()
	now := g.now()

	verdicts := make([]verdict, len(charges))
	allowed := mode == store.Decide
	for i, c := range charges {
		c.Source = Local
		c.at = now
		if d.outage == policy.OutageAllow {
			c.Source = Unchecked
		}
		t := c.terms()
		v := g.view(&t, now)
		verdicts[i] = v.judge(c, now)
		allowed = allowed && (!verdicts[i].exceeded || c.DryRun)
	}

	for i, c := range charges {
		c.stale = false // no copy can be fresh in an outage, and that must not free attackers
		t := c.terms()
		k := verdicts[i]
		if allowed && !k.exceeded {
			g.admit(c, &t, c.Cost, now)
		} else {
			g.refuse(c, &t, k, now)
		}
		v := g.view(&t, now)
		c.Answer = v.answer(&c.Charge, now)
		c.Answer.Exceeded = k.exceeded
		c.Answer.Crowded = k.crowded
		c.Brief = k.brief
		if k.exceeded {
			c.Answer.Wait = v.wait(c, k, now)
		}
		g.describePeriod(c, &v, now)
	}
}

// describePeriod gives a local answer the end of its calendar period.
func (g *Guard) describePeriod(c *Charge, v *view, now time.Duration) {
	if !c.Key.Kind.Calendar() || c.Key.Kind == store.Lifetime {
		return
	}
	if v.last.periodEnd != 0 && now < v.last.ends {
		c.Answer.End = v.last.periodEnd
		c.Answer.ResetAfter = v.last.ends - now
		return
	}
	_, end := c.Key.Kind.Period(c.Anchor, g.start.Add(now))
	c.Answer.End = end.UnixMilli()
	c.Answer.ResetAfter = end.Sub(g.start) - now
}

// admit puts units in the backlog. If the store was asked and has not answered, they go
// on the entry that waits for that answer.
func (g *Guard) admit(c *Charge, t *terms, units int64, now time.Duration) {
	k := c.needCorrections()
	if k.entry == nil {
		k.entry = g.blankEntry(c, t)
	}
	k.entry.want = units
	k.entry.set(inProgress, c.InProgress)
	if last := g.memory.shard(c.id).lastSeen(c.id, now); last != nil && units > 0 {
		last.banPaused = false
	}
	b := g.memory.needBacklog(t, now)
	b.list(k.entry)
	k.entry = g.join(b, k.entry)
	g.filed(b, now)
}

// join puts an entry with another if it can. As memory grows short, sliding charges first
// count somewhat longer than they should. Then charges count as final at once, unless that could start a ban.
// So they do on a count that has many entries.
func (g *Guard) join(b *backlog, e *entry) *entry {
	bytes := g.memory.bytes.Load()
	large := bytes > backlogBytes/2 || len(b.entries) > manyEntries
	if large && e.unsent() && b.Ban == nil {
		e.set(inProgress, false)
	}
	return b.join(e, bytes > backlogBytes/16)
}

// refuse records what follows from a charge that was not admitted.
func (g *Guard) refuse(c *Charge, t *terms, k verdict, now time.Duration) {
	if c.Source == Unchecked {
		return
	}
	if c.CountDenied && !k.brief && !c.NeverFits() {
		g.countDenied(c, t, now)
	}
	if k.exceeded && !k.brief && mayBan(&c.Charge) && !c.NeverFits() {
		g.ban(t, now)
	}
}

// countDenied charges a refused attempt, and drops the oldest that this puts over the limit.
func (g *Guard) countDenied(c *Charge, t *terms, now time.Duration) {
	v := g.view(t, now)
	paused := v.last.banPaused
	if c.corrections == nil {
		c.needCorrections().entry = g.newEntry(t, now)
	}
	g.admit(c, t, c.Cost, now)
	v.last.banPaused = paused

	v = g.view(t, now)
	v.backlog.takeOldest(v.at(now).local - c.Limit)
	g.memory.tidy(v.backlog, now)
}

// banIfConfirmed starts a ban if the confirmed use leaves no room for another request.
func (g *Guard) banIfConfirmed(c *Charge, t *terms, now time.Duration) {
	v := g.view(t, now)
	var confirmed int64
	if v.last.sure(t, now) {
		confirmed = max(0, v.last.usedAt(t, now)-v.last.inProgress)
	}
	for _, e := range v.backlog.entries {
		if now < e.end && !e.is(closed) {
			confirmed += min(e.confirmed, e.want)
		}
	}
	if c.Source != Unchecked && min(confirmed, v.at(now).total())+t.cost > t.Capacity() {
		g.ban(t, now)
	}
}

// ban starts a ban or lock-out here, unless none is due, and orders it for the store.
func (g *Guard) ban(t *terms, now time.Duration) {
	last, _ := g.memory.shard(t.id).needSeen(t.id, now)
	if now < last.banUntil || last.banPaused {
		return
	}
	b := g.memory.needBacklog(t, now)
	length := t.Ban.Steps[0]
	if t.Ban.Lockout {
		if now >= last.banUntil+t.Key.Window {
			last.lockouts = 0
		}
		step := min(int(last.lockouts), len(t.Ban.Steps)-1)
		length = t.Ban.Steps[step]
		last.lockouts = uint8(step + 1)
		last.empty()
		b.void()
	}
	last.banUntil = now + length
	last.banPaused = !t.Ban.Lockout
	last.ends = max(last.ends, b.end())
	last.keep(t)
	last.forgetAt = max(last.forgetAt, last.ends)
	b.order(&order{op: store.Lock, at: now, end: now + length})
	g.filed(b, now)
}

// clear empties a count here, and orders that for the store. The entry is that of the charge that clears it.
func (g *Guard) clear(t *terms, e *entry, now time.Duration) {
	if last := g.memory.shard(t.id).lastSeen(t.id, now); last != nil {
		last.empty()
		last.lockouts = 0
	}
	b := g.memory.needBacklog(t, now)
	b.list(e)
	b.voidForClear()
	b.orders = slices.DeleteFunc(b.orders, func(o *order) bool { return o.op != store.Lock && !o.out })
	b.order(&order{op: store.Clear, at: now, end: now + t.Key.Window})
	g.filed(b, now)
}
