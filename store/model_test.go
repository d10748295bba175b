package store_test

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// The model defines the right answers. It keeps every charge apart, and works each
// answer out afresh. Its times are Unix milliseconds.

const never = int64(1) << 60

func now() int64 { return time.Now().UnixMilli() }

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// item is one charge.
type item struct {
	units, confirmed int64
	at, ends         int64
	epoch            int
	slot             uint64

	unfinished, until int64 // the units in progress, and when that lapses

	dropped    bool // its units have been taken off, and can be refunded no more
	aged       bool
	grossAfter int64 // of a bucket: all that had been charged, with this
}

// plainCount is a count of any kind, with its ban.
type plainCount struct {
	key   store.Key
	items []*item
	epoch int // changes whenever receipts become void
	total int64

	// A calendar count.
	open, anchored, marked bool
	opened, end, restored  int64
	adjusted               int64 // units that belong to no item
	fired                  map[int]int64

	// A bucket. Debts are in tokens times the window's milliseconds, so a millisecond refills rate.
	debt, confirmedDebt, rate, refilledAt, gross int64

	banEnd, nextBanAt, stepsEnd int64
	steps                       int
	private                     bool // the ban holds for no other count
}

// model is a whole store.
type model struct {
	counts map[store.Key]*plainCount
	epochs int
	opened map[int]int64 // when each epoch did
}

func newModel() *model {
	return &model{counts: map[store.Key]*plainCount{}, opened: map[int]int64{}}
}

func ceil(a, b int64) int64 { return (a + b - 1) / b }

func (c *plainCount) window() int64 { return c.key.Window.Milliseconds() }

func (c *plainCount) counts(it *item) bool {
	return it != nil && it.epoch == c.epoch && it.ends > now()
}

func (c *plainCount) sum(units func(*item) int64) (sum int64) {
	for _, it := range c.items {
		if c.counts(it) {
			sum += units(it)
		}
	}
	return sum
}

func (c *plainCount) used() int64 {
	if c.key.Kind == store.Bucket {
		return ceil(c.debt, c.window())
	}
	return c.adjusted + c.sum(func(it *item) int64 { return it.units })
}

func (c *plainCount) inProgress() int64 {
	return min(c.used(), c.sum(func(it *item) int64 {
		if it.until <= now() {
			return 0
		}
		return it.unfinished
	}))
}

// until returns the milliseconds until the use is at most units.
func (c *plainCount) until(units int64) (wait int64) {
	used := c.used()
	switch {
	case used <= units:
		return 0
	case c.key.Kind == store.Bucket:
		return ceil(c.debt-units*c.window(), c.rate)
	case c.key.Kind.Calendar():
		return c.end - now()
	}
	for _, it := range c.items {
		if used > units && c.counts(it) {
			used -= it.units
			wait = it.ends - now()
		}
	}
	return wait
}

func (c *plainCount) emptyAt() int64 {
	if c.open {
		return c.end
	}
	return now() + c.until(0)
}

func period(q store.Quota) (start, end int64) {
	if q.Key.Kind == store.Lifetime {
		return 0, never
	}
	from, to := q.Key.Kind.Period(q.Anchor, time.Now())
	return from.UnixMilli(), to.UnixMilli()
}

func startsCycle(q store.Quota, c *plainCount) bool {
	_, end := period(q)
	return q.Anchored && c.opened < q.Anchor.UnixMilli() && q.Anchor.UnixMilli() <= now() && end != c.end
}

// void forgets a count's charges.
func (m *model) void(c *plainCount) {
	m.epochs++
	m.opened[m.epochs] = now()
	c.epoch = m.epochs
	c.items = nil
	c.adjusted = 0
	c.debt = 0
	c.confirmedDebt = 0
}

func (m *model) endPeriod(c *plainCount) {
	m.void(c)
	c.open = false
	c.marked = false
	c.opened = 0
	c.end = 0
	c.restored = 0
	c.fired = map[int]int64{}
}

func (m *model) openPeriod(c *plainCount, q store.Quota) {
	m.void(c)
	c.open = true
	c.anchored = q.Anchored
	c.opened = now()
	_, c.end = period(q)
}

// count returns a key's count, brought up to now.
func (m *model) count(key store.Key) *plainCount {
	c := m.counts[key]
	if c == nil {
		c = &plainCount{key: key, rate: 1}
		m.counts[key] = c
	}
	refill := (now() - c.refilledAt) * c.rate
	c.debt = max(c.debt-refill, 0)
	c.confirmedDebt = max(c.confirmedDebt-refill, 0)
	c.refilledAt = now()
	switch {
	case key.Kind.Calendar() && c.end <= now():
		m.endPeriod(c)
	case !key.Kind.Calendar() && c.used() == 0:
		m.void(c)
		c.rate = 1
	}
	return c
}

// follow applies a quota's rate or anchor.
func (m *model) follow(c *plainCount, q store.Quota) {
	if q.Limit > 0 {
		c.rate = q.Limit
	}
	switch {
	case c.opened != 0 && startsCycle(q, c):
		m.endPeriod(c)
		m.openPeriod(c, q)
		c.marked = true
	case c.open && q.Anchored && !c.anchored:
		c.anchored = true
		_, c.end = period(q)
	}
}

func (c *plainCount) startProgress(it *item, units int64) {
	it.unfinished = units
	it.until = min(now()+store.ProgressLease.Milliseconds(), it.ends)
	if c.open {
		it.until = min(it.until, c.end)
	}
	if second := it.until / 1000 * 1000; second > now() {
		it.until = second
	}
}

// add charges units that were admitted age ago. It returns nil if nothing was added.
func (m *model) add(c *plainCount, ch store.Charge, age time.Duration) *item {
	if ch.Cost == 0 || ch.Ban != nil && ch.Ban.Lockout && m.banLeft(ch.Quota) > 0 {
		return nil
	}
	it := &item{units: ch.Cost, at: now() - age.Milliseconds(), ends: never, slot: ch.Slot, aged: age > 0}
	switch c.key.Kind {
	case store.Sliding:
		if it.at+c.window() <= now() {
			return nil
		}
		it.ends = max(it.at+c.window(), c.emptyAt())
	case store.InFlight:
		it.ends = now() + ch.Lease.Milliseconds()
	case store.Bucket:
		owed := it.units*c.window() - age.Milliseconds()*c.rate
		if owed <= 0 {
			return nil
		}
		c.debt += owed
		c.gross += it.units
		it.grossAfter = c.gross
	default:
		wasOpen := c.open && c.opened <= it.at
		if start, _ := period(ch.Quota); it.at < start && !wasOpen {
			return nil
		}
		if !c.open {
			m.openPeriod(c, ch.Quota)
		}
	}
	it.epoch = c.epoch
	c.items = append(c.items, it)
	c.total += it.units
	if ch.InProgress {
		c.startProgress(it, it.units)
	}
	return it
}

func (m *model) countDenied(c *plainCount, ch store.Charge) {
	ch.Cost = min(ch.Cost, ch.Limit)
	ch.InProgress = false
	if m.add(c, ch, 0) == nil {
		return
	}
	over := min(ch.Cost, c.used()-ch.Limit)
	for _, it := range c.items {
		if over > 0 && c.counts(it) {
			dropped := min(over, it.units)
			it.units -= dropped
			over -= dropped
		}
	}
}

func namesakes(a, b store.Key) bool { return a.Owner == b.Owner && a.Name == b.Name }

func (m *model) banLeft(q store.Quota) (left int64) {
	for key, c := range m.counts {
		if q.Ban != nil && (key == q.Key || namesakes(key, q.Key) && !c.private) {
			left = max(left, c.banEnd-now())
		}
	}
	return left
}

func (c *plainCount) stepsTaken() int {
	if c.stepsEnd <= now() {
		return 0
	}
	return c.steps
}

func (m *model) startBan(c *plainCount, q store.Quota, end int64) {
	c.nextBanAt = max(end, c.emptyAt())
	if q.Ban.Lockout {
		c.steps = c.stepsTaken() + 1
		c.stepsEnd = end + c.window()
		c.nextBanAt = end
		m.voidBefore(c, end)
	}
	c.banEnd = end
	c.private = false
}

// voidBefore empties a sliding count, but for what was charged at a time or later.
func (m *model) voidBefore(c *plainCount, at int64) {
	if c.used() == 0 || c.emptyAt() < at+c.window() {
		m.void(c)
		return
	}
	for _, it := range c.items {
		if it.ends < at+c.window() {
			it.units = 0
			it.dropped = true
		}
	}
}

func (m *model) hitLimit(c *plainCount, q store.Quota) {
	if q.Ban != nil && c.nextBanAt <= now() && m.banLeft(q) == 0 {
		step := q.Ban.Steps[min(c.stepsTaken(), len(q.Ban.Steps)-1)]
		m.startBan(c, q, now()+step.Milliseconds())
	}
}

func (c *plainCount) movePause(q store.Quota) {
	if q.Ban != nil && c.nextBanAt > now() {
		c.nextBanAt = max(c.banEnd, c.emptyAt())
	}
}

func (c *plainCount) fire(q store.Quota, used int64) (bits uint32) {
	for i, percent := range q.Alerts {
		threshold := ceil(q.Limit*int64(percent), 100)
		if restored := c.fired[0]; restored > 0 && threshold > 0 && used >= threshold {
			delete(c.fired, 0)
			c.fire(q, restored)
		}
		if used >= threshold && threshold > c.fired[percent] {
			c.fired[percent] = threshold
			bits |= 1 << i
		}
	}
	return bits
}

func (m *model) wait(c *plainCount, ch store.Charge, crowded bool) time.Duration {
	var wait int64
	if !ch.Soft {
		wait = c.until(ch.Capacity() - ch.Cost)
	}
	switch {
	case ch.NeverFits():
		return store.Never
	case crowded:
		return millis(min(wait, store.Soon.Milliseconds()))
	case wait > 0 && c.key.Kind == store.Lifetime:
		return store.Never
	case c.key.Kind == store.InFlight && c.used()+ch.Cost > ch.Limit:
		return store.Soon
	}
	return millis(max(wait, m.banLeft(ch.Quota)))
}

// result is a right answer. Its Epoch and Total are the model's own, and it has no Receipt.
type result struct {
	store.Answer
	item *item // that a receipt is due for
	run  int   // Total can be compared between results with the same run
}

func (m *model) describe(r *result, c *plainCount, q store.Quota) {
	r.Used = c.used()
	r.InProgress = c.inProgress()
	r.Ban = millis(m.banLeft(q))
	r.Total = r.Used
	switch {
	case c.key.Kind == store.InFlight:
	case c.key.Kind.Calendar():
		_, r.End = period(q)
		if c.open {
			r.End = c.end
			r.Epoch = uint64(c.epoch)
		}
		if c.key.Kind == store.Lifetime {
			r.End = 0
		} else if q.Limit > 0 {
			r.ResetAfter = millis(r.End - now())
		}
	default:
		r.Total = c.total
		r.run = c.epoch
		if q.Capacity() > 0 && r.Used > 0 {
			r.ResetAfter = millis(c.until(min(r.Used, q.Capacity()) - 1))
		}
	}
}

// take answers charges whose Epoch is the model's own.
func (m *model) take(mode store.Mode, charges []store.Charge) []result {
	results := make([]result, len(charges))
	counts := make([]*plainCount, len(charges))
	for i, ch := range charges {
		counts[i] = m.count(ch.Key)
		if ch.Epoch != 0 && (!counts[i].open || ch.Epoch != uint64(counts[i].epoch)) {
			results[i].Gone = true
			mode = store.Peek
		}
	}
	admitted := mode == store.Decide
	for i, ch := range charges {
		if mode == store.Peek {
			counts[i] = new(*counts[i])
		}
		c, r := counts[i], &results[i]
		m.follow(c, ch.Quota)
		shut := ch.NeverFits() || m.banLeft(ch.Quota) > 0
		r.Exceeded = shut || !ch.Soft && c.used()+ch.Cost > ch.Capacity()
		r.Crowded = r.Exceeded && !shut && c.used()-c.inProgress()+ch.Cost <= ch.Capacity()
		admitted = admitted && (ch.DryRun || !r.Exceeded)
	}
	for i, ch := range charges {
		c, r := counts[i], &results[i]
		if admitted && !r.Exceeded {
			c.nextBanAt = 0
			r.item = m.add(c, ch, 0)
		} else {
			if mode != store.Peek {
				m.refuse(c, ch, r)
			}
			r.Wait = m.wait(c, ch, r.Crowded)
		}
		m.describe(r, c, ch.Quota)
		if mode != store.Peek {
			r.Alerts = c.fire(ch.Quota, r.Used-r.InProgress)
		}
	}
	return results
}

func (m *model) refuse(c *plainCount, ch store.Charge, r *result) {
	if ch.CountDenied {
		m.countDenied(c, ch)
	}
	if r.Exceeded && !r.Crowded && !ch.NeverFits() && !ch.DryRun && !ch.StartsNoBan {
		m.hitLimit(c, ch.Quota)
	}
	c.movePause(ch.Quota)
}

// change answers a change whose Epoch is the model's own. If it has a receipt, that names
// it, and End is that of the receipt's period.
func (m *model) change(ch store.Change, it *item) (r result) {
	c := m.count(ch.Key)
	charge := store.Charge{Quota: ch.Quota, Cost: ch.Units, InProgress: ch.InProgress, Slot: ch.Receipt.ID, Lease: ch.Lease}
	if it != nil && c.key.Kind.Calendar() {
		r.Gone = !c.counts(it) && !c.marked && (ch.End.IsZero() || ch.End.UnixMilli() > now())
	}
	switch ch.Op {
	case store.Add:
		m.follow(c, ch.Quota)
		r.item = m.add(c, charge, ch.Age)
	case store.Settle:
		m.settle(c, ch, it, r.Gone)
	case store.Renew:
		if c.key.Kind == store.InFlight {
			c.release(it.slot)
			r.item = m.add(c, charge, 0)
		} else if c.counts(it) {
			c.startProgress(it, ch.Units)
			r.item = it
		}
	case store.Release:
		c.release(it.slot)
	case store.Clear:
		m.clear(c)
	case store.Set:
		m.follow(c, ch.Quota)
		m.clear(c)
		r.item = m.add(c, charge, 0)
	case store.Restore:
		r.Gone = m.restore(c, ch)
	case store.Lock:
		if m.banLeft(ch.Quota) == 0 {
			m.startBan(c, ch.Quota, now()+(ch.Lease-ch.Age).Milliseconds())
		}
	}
	c.movePause(ch.Quota)
	m.describe(&r, c, ch.Quota)
	r.Alerts = c.fire(ch.Quota, r.Used-r.InProgress)
	return r
}

func (c *plainCount) release(slot uint64) {
	c.items = slices.DeleteFunc(c.items, func(it *item) bool { return it.slot == slot })
}

func (m *model) settle(c *plainCount, ch store.Change, it *item, gone bool) {
	if gone && it.until == 0 && c.restored > 0 {
		c.adjusted -= min(ch.Units, c.used())
	}
	if !c.counts(it) {
		return
	}
	if it.dropped {
		ch.Units = 0
	}
	c.total -= ch.Units
	it.unfinished -= ch.Finished
	it.confirmed += ch.Confirmed
	confirmed := c.sum(func(it *item) int64 { return it.confirmed })
	if c.key.Kind == store.Bucket {
		c.debt -= c.refundable(it, ch.Units)
		c.confirmedDebt += ch.Confirmed * c.window()
		confirmed = ceil(c.confirmedDebt, c.window())
	} else {
		it.units -= min(ch.Units, c.used())
	}
	if ch.Confirmed > 0 && ch.Cost > 0 && min(confirmed, c.used()-c.inProgress())+ch.Cost > ch.Capacity() {
		m.hitLimit(c, ch.Quota)
	}
}

// refundable returns the debt that giving back units of a bucket's charge removes.
func (c *plainCount) refundable(it *item, units int64) int64 {
	asked := units * c.window()
	back := max(asked-(now()-it.at)*c.rate, 0)
	if !it.aged {
		back = max(back, c.debt-(c.gross-it.grossAfter)*c.window())
	}
	return min(back, asked, c.debt)
}

func (m *model) clear(c *plainCount) {
	m.void(c)
	c.stepsEnd = 0
	if !c.key.Kind.Calendar() {
		return
	}
	c.marked = true
	if c.open {
		c.opened = now()
	} else if c.end == 0 {
		c.end = never
	}
}

func (m *model) restore(c *plainCount, ch store.Change) (lost bool) {
	start, end := period(ch.Quota)
	oldEnd, opened := never, m.opened[int(ch.Epoch)]
	if !ch.End.IsZero() {
		oldEnd = ch.End.UnixMilli()
	}
	over := oldEnd <= now() || ch.Anchored && oldEnd != end && opened < start
	days := map[store.Kind]int64{store.Daily: 2, store.Weekly: 8, store.Monthly: 32}[c.key.Kind]
	later := c.open && c.anchored && days > 0 && oldEnd != c.end && opened+days*24*time.Hour.Milliseconds() < c.end
	if over || later || c.marked || c.open && ch.Epoch == uint64(c.epoch) {
		return false
	}
	if !c.open {
		m.openPeriod(c, ch.Quota)
		c.end = oldEnd
	}
	c.adjusted += max(ch.Units-c.restored, 0)
	c.restored = max(c.restored, ch.Units)
	c.fire(ch.Quota, ch.Units)
	if len(ch.Alerts) == 0 {
		c.fired[0] = max(c.fired[0], ch.Units)
	}
	return true
}

func (m *model) reset(key store.Key) {
	c := m.count(key)
	c.open = false
	m.clear(c)
	c.banEnd = 0
	c.nextBanAt = 0
	for other, c := range m.counts {
		c.private = c.private || namesakes(other, key)
	}
}
