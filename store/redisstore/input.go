package redisstore

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// The numbers in this file are those of lua/records.lua.

const (
	modeAdjust = 3
	modeApart  = 4
	modeUsual  = 8

	opCharge store.Op = 0
	opReset  store.Op = 255 // of a calendar count

	// never is the end of a Lifetime count, and the highest value of a time or a total.
	never = 1<<48 - 1
)

const (
	kindSliding = iota
	kindCalendar
	kindInFlight
	kindBucket
)

type flags uint16

const (
	dryRun flags = 1 << iota
	countDenied
	startsNoBan
	soft
	anchored
	expectsEpoch
	inProgress
	lockout
	hasProgress
	hasLedger
	hasBan
)

func (f flags) when(set bool) flags {
	if set {
		return f
	}
	return 0
}

// longestPeriods are longer than any period of their kind, whatever the clocks do.
var longestPeriods = [...]time.Duration{
	store.Daily: 2 * 24 * time.Hour, store.Weekly: 8 * 24 * time.Hour, store.Monthly: 32 * 24 * time.Hour, store.Lifetime: 0,
}

// encode appends a call's arguments, from the number of keys on. now is an estimate
// of Redis's time, in Unix milliseconds.
func (l layout) encode(args []any, requests []*request, all []crowd, now int64) []any {
	keys, size := 0, 12
	for _, c := range all {
		keys += requests[c[0]].weight()
		size += requests[c[0]].likelySize()
	}
	in := input{
		layout: l, now: now,
		args:  append(args, 0),
		names: make([]byte, 0, (len(l.prefix)+64)*keys),
		bytes: make([]byte, 0, size),
	}

	var alone *apart
	if len(requests) == 1 {
		alone = requests[0].apart
	}
	epoch := rand.Int64()
	if alone != nil {
		epoch = alone.epoch
	}
	firstDeadline := int64(never)
	for _, r := range requests {
		firstDeadline = min(firstDeadline, cmp.Or(r.deadline, never))
	}
	in.uint(6, epoch)
	in.uint(6, firstDeadline)
	for _, c := range all {
		in.addRequest(requests, c)
	}

	if alone != nil {
		return alone.appendArguments(in.args[:len(args)], in.bytes)
	}
	in.args[len(args)] = in.keys
	return append(in.args, in.bytes)
}

// likelySize returns how many bytes of ARGV[1] the request takes, unless it has lists.
func (r *request) likelySize() int {
	const (
		head  = 13
		short = 35
		long  = 107
	)
	size := head + long*r.records()
	for i := range r.charges {
		if r.charges[i].Key.Kind == store.Sliding && r.charges[i].Ban == nil {
			size -= long - short
		}
	}
	return size
}

// input is a call's arguments as they are being written.
type input struct {
	layout
	now int64

	args  []any
	keys  int    // the last of args
	index int    // in KEYS, of the count that was added last
	names []byte // holds the keys
	bytes []byte // ARGV[1]
}

func (in *input) uint(width int, v int64) { in.bytes = appendUint(in.bytes, width, v) }

func (in *input) addRequest(requests []*request, c crowd) {
	r := requests[c[0]]
	mode := byte(r.mode)
	if len(r.changes) > 0 {
		mode = modeAdjust
	}
	if r.apart != nil {
		mode += modeApart
	} else if r.mayBeUsual() {
		mode += modeUsual
	}
	in.bytes = append(in.bytes, mode, byte(r.records()), byte(len(c)))
	in.uint(6, earliestDeadline(requests, c))
	in.uint(4, 0)
	start := len(in.bytes)

	for i := range r.charges {
		ch := &r.charges[i]
		terms := store.Change{Op: opCharge, Units: ch.Cost, Lease: ch.Lease, Receipt: store.Receipt{ID: ch.Epoch}}
		if ch.Key.Kind == store.InFlight {
			terms.Receipt.ID = ch.Slot
		}
		in.addKeys(ch.Key, r.sidesOf(i))
		in.addRecord(&ch.Quota, &terms, chargeFlags(ch)|r.sidesOf(i))
	}
	for i := range r.changes {
		ch := &r.changes[i]
		if !r.continuesCount(i) {
			in.addKeys(ch.Key, r.sidesOf(i))
		}
		in.addRecord(&ch.Quota, ch, inProgress.when(r.beginsProgress(i))|r.sidesOf(i))
	}
	binary.BigEndian.PutUint32(in.bytes[start-4:], uint32(len(in.bytes)-start))
}

// mayBeUsual reports whether the request holds only what lua/usual.lua knows how to make.
func (r *request) mayBeUsual() bool {
	if r.mode != store.Decide {
		return false
	}
	for i := range r.charges {
		if r.charges[i].Cost == 0 {
			return false
		}
	}
	for i := range r.changes {
		if !isUsualChange(&r.changes[i]) {
			return false
		}
	}
	return true
}

func isUsualChange(ch *store.Change) bool {
	switch {
	case ch.Key.Kind == store.InFlight:
		return ch.Op == store.Release
	case ch.Op == store.Add:
		return ch.Units > 0 && ch.Age < time.Millisecond
	}
	return ch.Op == store.Settle && ch.Confirmed == 0 && ch.Key.Kind != store.Bucket
}

func earliestDeadline(requests []*request, c crowd) int64 {
	earliest := int64(never)
	for _, i := range c {
		earliest = min(earliest, cmp.Or(requests[i].deadline, never))
	}
	return earliest
}

func chargeFlags(c *store.Charge) flags {
	return dryRun.when(c.DryRun) |
		countDenied.when(c.CountDenied && c.Key.Kind == store.Sliding) |
		startsNoBan.when(c.StartsNoBan) |
		soft.when(c.Soft) |
		expectsEpoch.when(c.Epoch != 0 && c.Key.Kind.Calendar()) |
		inProgress.when(c.InProgress)
}

// addRecord adds a record on the keys that were added last. It reads the quota from q, and not from ch.
func (in *input) addRecord(q *store.Quota, ch *store.Change, f flags) {
	kind, span := kindAndSpan(q.Key, ch.Lease)
	f |= anchored.when(q.Anchored && kind == kindCalendar && q.Key.Kind != store.Lifetime)
	f |= lockout.when(q.Ban != nil && q.Ban.Lockout && kind == kindSliding)
	if f&hasProgress == 0 {
		f &^= inProgress
	}

	start := len(in.bytes)
	in.uint(2, 0)
	in.uint(2, int64(in.index))
	in.bytes = append(in.bytes, byte(ch.Op), kind)
	in.uint(2, int64(f))
	in.uint(5, q.Capacity())
	in.uint(5, ch.Units)
	in.uint(5, span.Milliseconds())
	var text [12]byte
	strconv.AppendInt(text[:0], span.Milliseconds(), 10)
	in.bytes = append(in.bytes, text[:]...)

	// Each part is at a fixed offset, so it needs all those before it.
	needsLists := f >= hasLedger
	needsPeriods := needsLists || kind == kindCalendar
	needsTerms := needsPeriods || ch.Op != opCharge
	needsReceipt := needsTerms || kind == kindInFlight
	if needsReceipt || kind == kindBucket {
		in.uint(5, q.Limit)
	}
	if needsReceipt {
		in.addReceipt(q.Key.Kind, ch)
	}
	if needsTerms {
		in.addTerms(ch)
	}
	if needsPeriods {
		in.addPeriods(q)
	}
	if needsLists {
		in.addLists(q)
	}
	binary.BigEndian.PutUint16(in.bytes[start:], uint16(len(in.bytes)-start))
}

func (in *input) addKeys(key store.Key, sides flags) {
	in.index = in.keys + 1
	for part := range partsOf(sides) {
		from := len(in.names)
		in.names = in.appendKey(in.names, key, part)
		in.args = append(in.args, in.names[from:])
		in.keys++
	}
}

func kindAndSpan(key store.Key, lease time.Duration) (kind byte, span time.Duration) {
	switch {
	case key.Kind == store.InFlight:
		return kindInFlight, lease
	case key.Kind == store.Bucket:
		return kindBucket, key.Window
	case key.Kind.Calendar():
		return kindCalendar, longestPeriods[key.Kind]
	}
	return kindSliding, key.Window
}

func (in *input) addReceipt(kind store.Kind, ch *store.Change) {
	switch {
	case kind == store.InFlight:
		in.uint(8, int64(ch.Receipt.ID))
		in.uint(4, 0)
	case ch.Op == store.Restore && kind == store.Lifetime:
		in.uint(6, int64(ch.Epoch))
		in.uint(6, never)
	case ch.Op == store.Restore:
		in.uint(6, int64(ch.Epoch))
		in.time(ch.End)
	default:
		in.uint(6, int64(ch.Receipt.ID))
		in.uint(6, int64(ch.Receipt.At))
	}
	in.uint(6, int64(ch.Receipt.Until))
}

func (in *input) time(t time.Time) { in.uint(6, min(max(t.UnixMilli(), 0), never)) }

// addPeriods adds the period that holds the estimate of Redis's time, and its nearer neighbour.
// So that time lies in one of them even if a boundary passes on the way, or the estimate is hours off.
func (in *input) addPeriods(q *store.Quota) {
	kind := q.Key.Kind
	if !kind.Calendar() || kind == store.Lifetime {
		in.uint(6, 0)
		in.uint(6, 0)
		in.uint(6, never)
		in.uint(6, never)
		return
	}

	now := time.UnixMilli(in.now)
	start, end := kind.Period(q.Anchor, now)
	in.time(q.Anchor)
	if now.Sub(start) < end.Sub(now) {
		before, _ := kind.Period(q.Anchor, start.Add(-time.Millisecond))
		in.time(before)
		in.time(start)
		in.time(end)
		return
	}
	_, after := kind.Period(q.Anchor, end)
	in.time(start)
	in.time(end)
	in.time(after)
}

func (in *input) addTerms(ch *store.Change) {
	in.uint(5, ch.Finished)
	in.uint(5, ch.Confirmed)
	in.uint(5, ch.Cost)
	// No window, period or ban is half as long, and a greater age might not fit its field.
	in.uint(5, min(max(ch.Age, 0), 10*store.MaxWindow).Milliseconds())
	in.uint(5, ch.Lease.Milliseconds())
}

func (in *input) addLists(q *store.Quota) {
	var ban store.Ban
	if q.Ban != nil {
		ban = *q.Ban
	}
	in.shape(q.Key)
	in.uint(1, int64(len(q.Alerts)))
	in.uint(1, int64(len(ban.Steps)))
	in.uint(2, int64(len(ban.Siblings)))
	for _, percent := range q.Alerts {
		in.uint(2, int64(percent))
	}
	for _, step := range ban.Steps {
		in.uint(5, step.Milliseconds())
	}
	for _, sibling := range ban.Siblings {
		in.shape(sibling)
	}
}

// shape adds what tells a count from others of its owner and name. It is also stored.
func (in *input) shape(key store.Key) {
	in.uint(1, int64(key.Kind))
	in.uint(5, key.Window.Milliseconds())
}
