package store_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
)

func TestHistoriesEqualTheModel(t *testing.T) {
	eachStore(t, seeds{memory: 300, miniredis: 4, redis: 30}, func(t *testing.T, s store.Store, seed uint64) {
		h := newHistory(t, s, seed)
		for range 300 {
			h.step()
		}
	})
}

// history makes random calls on counts of every kind, against a store and the model.
type history struct {
	*testing.T
	random *rand.Rand
	store  store.Store
	model  *model
	calls  []call

	unit    time.Duration // the scale of windows, leases, bans and pauses
	anchors []time.Time
	quotas  []*quota
	open    []*openCharge

	epochs map[uint64]uint64 // the store's for each of the model's
	totals map[int]int64     // the store's less the model's, for each run
}

// quota is the terms of a count, and what has been seen of it.
type quota struct {
	store.Charge
	seen store.Answer // by the model, while the count was open
	lost store.Answer // what had been seen when it was last lost
}

// openCharge is an admitted charge that may still be changed.
type openCharge struct {
	quota   *quota
	key     store.Key
	units   int64
	end     time.Time
	receipt store.Receipt
	item    *item
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func (h *history) oneIn(n int) bool { return h.random.IntN(n) == 0 }

func newHistory(t *testing.T, s store.Store, seed uint64) *history {
	h := &history{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), store: s, model: newModel(),
		unit:    []time.Duration{5 * time.Hour, 2700 * time.Millisecond, 37 * time.Hour, 2 * time.Millisecond, 170 * time.Millisecond}[seed%5],
		anchors: []time.Time{{}, wall(t, "America/Santiago", "2030-01-31 00:00"), wall(t, "Europe/Berlin", "1996-02-29 02:30")},
		epochs:  map[uint64]uint64{0: 0}, totals: map[int]int64{},
	}
	period := oneOf(h.random, store.Weekly, store.Monthly, store.Lifetime)
	for i, kind := range []store.Kind{store.Sliding, store.Sliding, store.Bucket, store.InFlight, store.Daily, period} {
		h.quotas = append(h.quotas, h.newQuota(store.Key{Owner: store.Owner{byte(i % 2)}, Name: fmt.Sprint(i), Kind: kind}))
	}
	return h
}

func (h *history) newQuota(key store.Key) *quota {
	q := &quota{}
	q.Key = key
	q.DryRun = h.oneIn(8)
	switch {
	case key.Kind == store.InFlight:
		q.Lease = min(5*h.unit, 24*time.Hour)
	case key.Kind.Calendar():
		q.Soft = h.oneIn(5)
		q.Alerts = oneOf(h.random, nil, []int{50, 100, 150})
	default:
		q.Key.Window = 10 * h.unit
		q.CountDenied = key.Kind == store.Sliding && h.oneIn(4)
	}
	q.Metered = key.Kind != store.InFlight && h.oneIn(2)
	if key.Kind != store.InFlight && key.Kind != store.Lifetime && !q.Soft && !h.oneIn(3) {
		q.Ban = &store.Ban{Steps: []time.Duration{oneOf(h.random, 3*h.unit, 3*h.unit, 14*h.unit)}}
		q.StartsNoBan = h.oneIn(2)
		if key.Kind == store.Sliding && h.oneIn(2) {
			q.Ban = &store.Ban{Steps: []time.Duration{h.unit, 2 * h.unit, 5 * h.unit}, Lockout: true}
		}
	}
	h.setTerms(q, oneOf[int64](h.random, 2, 4, 9, 60))
	return q
}

func (h *history) setTerms(q *quota, limit int64) {
	q.Limit = limit
	switch q.Key.Kind {
	case store.Bucket:
		q.Burst = min(limit, 1) * oneOf[int64](h.random, 1, 3, 12)
	case store.Daily, store.Weekly, store.Monthly:
		q.Anchored = h.oneIn(2)
		q.Anchor = oneOf(h.random, h.anchors...)
		if q.Anchored && h.oneIn(2) {
			q.Anchor = time.Now().UTC().Add(oneOf(h.random, -3*h.unit, 0, 3*h.unit))
		}
	}
}

func (h *history) step() {
	time.Sleep(oneOf(h.random, 0, 0, 0, 300*time.Microsecond, h.unit/2, h.unit/2, h.unit))
	q := oneOf(h.random, h.quotas...)
	switch n := h.random.IntN(100); {
	case n < 44:
		h.take(store.Decide)
	case n < 50:
		h.take(oneOf(h.random, store.Peek, store.Refuse))
	case n < 76:
		h.follow()
	case n < 83:
		h.add(q)
	case n < 87:
		h.setTerms(q, oneOf[int64](h.random, 0, 2, 2, 4, 4, 9, 9, 1000))
	case n < 89:
		time.Sleep(oneOf(h.random, 10*h.unit, 10*h.unit-time.Millisecond))
	case n < 91:
		h.lock(q)
	case n < 95:
		h.restore(q)
	case n < 97:
		h.replace(q)
	default:
		h.empty(q)
	}
}

// check compares a store's answer with the model's.
func (h *history) check(q *quota, want result, got store.Answer) {
	if want.Epoch != 0 {
		q.seen = want.Answer
	}
	if _, known := h.epochs[want.Epoch]; !known && got.Epoch != 0 {
		h.epochs[want.Epoch] = got.Epoch
	}
	if _, known := h.epochs[want.Epoch]; known {
		want.Epoch = h.epochs[want.Epoch]
	}
	if want.run != 0 {
		if _, known := h.totals[want.run]; !known || want.Used == 0 {
			h.totals[want.run] = got.Total - want.Total
		}
		want.Total = (want.Total + h.totals[want.run]) & (1<<48 - 1)
		if want.Used == 0 {
			delete(h.totals, want.run)
		}
	}
	if want.item != nil {
		want.Receipt = got.Receipt
	}
	if want.Answer != got || want.item != nil && got.Receipt == (store.Receipt{}) {
		h.report(q.Key)
		h.Fatalf("want %+v, with ban %+v and a receipt: %v", want.Answer, q.Ban, want.item != nil)
	}
}

// call is kept for the report of a failure.
type call struct {
	key     store.Key
	at      int64
	request []any
	answer  store.Answer
}

var zeroFields = regexp.MustCompile(`\w+:(0s?|false|<nil>|\[\]|0001-01-01 [^A-Z]*UTC|\[[\d ]{31}\])( |\b)`)

// report logs the last calls on a count, and on those that it has replaced.
func (h *history) report(key store.Key) {
	calls := slices.DeleteFunc(h.calls, func(c call) bool { return c.key.Name[0] != key.Name[0] })
	for _, c := range calls[max(len(calls)-12, 0):] {
		h.Log(zeroFields.ReplaceAllString(fmt.Sprintf("at %d: %+v -> %+v", c.at, c.request, c.answer), ""))
	}
}

func (h *history) note(key store.Key, answer store.Answer, request ...any) {
	h.calls = append(h.calls, call{key: key, at: now(), request: request, answer: answer})
}

func (h *history) take(mode store.Mode) {
	var quotas []*quota
	var charges []store.Charge
	for _, i := range h.random.Perm(len(h.quotas))[:oneOf(h.random, 1, 1, 1, 2, 3, 6)] {
		q := h.quotas[i]
		ch := q.Charge
		ch.Cost = oneOf[int64](h.random, 1, 1, 1, 1, 1, 0, 2, 5)
		ch.InProgress = q.Metered && !h.oneIn(5)
		ch.Slot = h.random.Uint64() | 1
		if h.oneIn(8) {
			ch.Epoch = q.seen.Epoch
		}
		quotas = append(quotas, q)
		charges = append(charges, ch)
	}
	want := h.model.take(mode, charges)
	peeked := mode == store.Peek || slices.ContainsFunc(want, func(r result) bool { return r.Gone })
	for i := range charges {
		charges[i].Epoch = h.epochs[charges[i].Epoch]
	}
	got, err := h.store.Take(h.Context(), mode, charges)
	require.NoError(h, err)
	for i, ch := range charges {
		h.note(ch.Key, got[i], mode, ch)
		if peeked && ch.Anchored {
			// A new cycle that is not written has no epoch to compare.
			want[i].Epoch = 0
			got[i].Epoch = 0
		}
		h.check(quotas[i], want[i], got[i])
		h.remember(quotas[i], ch.Cost, want[i], got[i].Receipt)
	}
}

func (h *history) remember(q *quota, units int64, r result, receipt store.Receipt) {
	// Which units a counted refusal drops from a shared millisecond is not specified.
	if r.item != nil && !q.CountDenied {
		h.open = append(h.open, &openCharge{quota: q, key: q.Key, units: units, end: endOf(r.Answer), receipt: receipt, item: r.item})
	}
}

func endOf(a store.Answer) time.Time {
	if a.End == 0 {
		return time.Time{}
	}
	return time.UnixMilli(a.End)
}

func (h *history) adjust(q *quota, change store.Change, it *item) (result, store.Receipt) {
	want := h.model.change(change, it)
	change.Epoch = h.epochs[change.Epoch]
	got, err := h.store.Adjust(h.Context(), []store.Change{change})
	require.NoError(h, err)
	h.note(q.Key, got[0], change)
	h.check(q, want, got[0])
	return want, got[0].Receipt
}

// follow renews, releases or settles one of the latest charges.
func (h *history) follow() {
	if len(h.open) == 0 {
		return
	}
	i := len(h.open) - 1 - h.random.IntN(min(len(h.open), 6))
	c := h.open[i]
	change := store.Change{Quota: c.quota.Quota, Receipt: c.receipt, Units: c.units, Lease: c.quota.Lease, End: c.end}
	change.Key.Window = c.key.Window
	switch {
	case c.key.Kind == store.InFlight:
		// The slot stays on the list, so that some are renewed or released after their release.
		change.Op = oneOf(h.random, store.Renew, store.Release, store.Release)
	case c.receipt.Until != 0 && h.oneIn(3):
		change.Op = store.Renew
	default:
		change.Op = store.Settle
		change.Units = oneOf(h.random, c.units, 1, 0, 0)
		if c.receipt.Until != 0 {
			change.Finished = c.units
		}
		if change.Ban != nil {
			change.Confirmed = c.units - change.Units
			change.Cost = oneOf[int64](h.random, 1, 1, 1, 0)
		}
		h.open = slices.Delete(h.open, i, i+1)
	}
	if r, receipt := h.adjust(c.quota, change, c.item); r.item != nil {
		c.receipt = receipt
	}
}

func (h *history) add(q *quota) {
	if q.Key.Kind == store.InFlight {
		return
	}
	change := store.Change{
		Op: store.Add, Quota: q.Quota, Units: oneOf[int64](h.random, 1, 3),
		Age: oneOf(h.random, 0, 0, h.unit, 4*h.unit, 10*h.unit), InProgress: q.Metered && h.oneIn(2),
	}
	r, receipt := h.adjust(q, change, nil)
	h.remember(q, change.Units, r, receipt)
}

func (h *history) lock(q *quota) {
	if q.Ban != nil {
		h.adjust(q, store.Change{Op: store.Lock, Quota: q.Quota, Lease: 3 * h.unit, Age: oneOf(h.random, 0, h.unit, 4*h.unit)}, nil)
	}
}

func (h *history) restore(q *quota) {
	if seen := oneOf(h.random, q.lost, q.lost, q.seen); seen.Epoch != 0 {
		units := 1 + h.random.Int64N(seen.Used+1)
		h.adjust(q, store.Change{Op: store.Restore, Quota: q.Quota, Units: units, Epoch: seen.Epoch, End: endOf(seen)}, nil)
	}
}

// replace edits the window of a count that has one. Any other it loses, by moving it to an unused key.
func (h *history) replace(q *quota) {
	if q.Key.Window != 0 {
		q.Key.Window = oneOf(h.random, 10*h.unit, 7*h.unit)
		return
	}
	time.Sleep(5 * time.Millisecond) // An epoch may be the time at which it opened.
	q.Key.Name += "'"
	q.lost = q.seen
}

func (h *history) empty(q *quota) {
	time.Sleep(5 * time.Millisecond)
	switch n := h.random.IntN(3); {
	case n == 0:
		require.NoError(h, h.store.Reset(h.Context(), []store.Key{q.Key}))
		h.note(q.Key, store.Answer{}, "reset")
		h.model.reset(q.Key)
	case n == 1 || q.Key.Kind == store.InFlight:
		h.adjust(q, store.Change{Op: store.Clear, Quota: q.Quota}, nil)
	default:
		h.adjust(q, store.Change{Op: store.Set, Quota: q.Quota, Units: oneOf[int64](h.random, 0, 1, 7)}, nil)
	}
	time.Sleep(5 * time.Millisecond)
}
