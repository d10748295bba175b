package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// Settle replaces the estimate that d charged to a meter with the real cost,
// which may be 0. A lower cost comes off the original charge, unless that has
// expired or was reset. A higher one is charged now, even past the limit.
//
// The first settlement of a meter wins. Errors are as for [Limiter.Refund].
func (l *Limiter) Settle(ctx context.Context, d Decision, meter string, cost int64) error {
	if err := l.opts.checkCost(meter, cost); err != nil {
		return err
	}
	if d.receipt == nil {
		return d.lostReceipt()
	}
	return d.receipt.settle(ctx, meter, cost)
}

// Refund gives back all that d charged, once, except what has expired or was
// reset. It works on a context that has ended, and does nothing for a refusal.
//
// An error that wraps [ErrUnavailable] says that the store has not confirmed the
// correction. There is no need to call again: the Limiter makes it once the store is
// back. Only if the store's reply was lost is it not repeated, since that could refund twice.
//
// Under Statuses, a failure whose work has ended can still count towards a ban after a
// Refund, when work that ended without a status fills the count. To forgive one, have the
// work call [SetStatus].
//
// It is an error if d comes from [Limiter.Peek], or was encoded and decoded.
func (l *Limiter) Refund(ctx context.Context, d Decision) error {
	if d.receipt == nil {
		return d.lostReceipt()
	}
	return d.receipt.refund(ctx)
}

// Release gives back d's in-flight slots, once, and leaves its other charges. It
// is for a slot from Allow, Wait or Check that is not passed to [Limiter.Run]. Such
// a slot is not renewed, and so is held for at most its lease.
//
// Errors are as for [Limiter.Refund].
func (l *Limiter) Release(ctx context.Context, d Decision) error {
	if d.receipt == nil {
		return d.lostReceipt()
	}
	return d.receipt.release(ctx)
}

// lostReceipt returns the error for a Decision without a receipt. A refusal needs none.
func (d *Decision) lostReceipt() error {
	if !d.Allowed {
		return nil
	}
	return errors.New("ratelimit: the Decision stands for no charge: it comes from Peek, or has been through an encoding such as JSON; " +
		"pass the value that Allow, Wait or Check returned, in the same process")
}

// receipt is what an admission charged. It is safe for concurrent use.
type receipt struct {
	limiter *Limiter
	meters  *meters // nil unless Options.OnSettled is to be told of any
	// timeout is the context of an http.TimeoutHandler in front of Check, or nil.
	timeout context.Context

	mu      sync.Mutex
	charges charges
	spent   bool         // it has been run, released or refunded
	lease   *guard.Lease // set while its work runs
}

// meters is what Options.OnSettled is to be told of one admission.
type meters struct {
	call  Call
	route string
	list  []meter
	due   []Settlement // oldest first; it belongs to the receipt's lock
}

// meter is one meter of an admission, even if no quota has counted it.
type meter struct {
	name               string
	estimate           int64
	rules              []*rules.Rule
	reported, refunded bool
}

// meters lists the meters of the rules, if Options.OnSettled is set and there are any.
func (c *caller) meters(m *rules.Match) *meters {
	if c.opts.OnSettled == nil {
		return nil
	}
	var list []meter
	for _, r := range m.Rules {
		if r.Meter == "" || r.DryRun && enforcesMeter(m.Rules, r.Meter) { // a trial must change nobody's bill
			continue
		}
		i := slices.IndexFunc(list, func(m meter) bool { return m.name == r.Meter })
		if i < 0 {
			_, _ = c.callFor(r) // fills in whose cost it is; an error has been reported if a quota needed that
			i = len(list)
			list = append(list, meter{name: r.Meter, estimate: c.cost(r)})
		}
		list[i].rules = append(list[i].rules, r)
	}
	if list == nil {
		return nil
	}
	return &meters{call: c.Call, route: m.Route, list: list}
}

// enforcesMeter reports whether a meter has a rule that is more than a dry run.
func enforcesMeter(list []*rules.Rule, meter string) bool {
	return slices.ContainsFunc(list, func(r *rules.Rule) bool { return r.Meter == meter && !r.DryRun })
}

// without returns the meters that others lacks, or nil if there are none. Both may be nil.
func (ms *meters) without(others *meters) *meters {
	if ms == nil || others == nil {
		return ms
	}
	for i := range others.list {
		ms.list = slices.DeleteFunc(ms.list, func(m meter) bool { return m.name == others.list[i].name })
	}
	if len(ms.list) == 0 {
		return nil
	}
	return ms
}

// counts reports whether work that ended with this status keeps its cost under any of the meter's rules.
func (m *meter) counts(status int) bool {
	return slices.ContainsFunc(m.rules, func(r *rules.Rule) bool { return r.Counts(status) && !r.Clears(status) })
}

// watched reports whether the meter's cost depends on the status.
func (m meter) watched() bool {
	return !slices.ContainsFunc(m.rules, func(r *rules.Rule) bool { return len(r.Statuses) == 0 })
}

// correction says what has become of an admission.
type correction struct {
	// charge notes it on a charge, and reports whether it concerns that charge.
	charge func(*charge) bool
	// meter reports whether Options.OnSettled is due for a meter, and with what cost. It may be nil.
	meter func(*meter) (cost int64, due bool, err error)
	// spends says that no work can run under the admission any more.
	spends bool
}

func (rc *receipt) settle(ctx context.Context, name string, cost int64) error {
	return rc.correct(ctx, correction{
		charge: func(ch *charge) bool {
			if ch.rule.Meter != name {
				return false
			}
			ch.Settle(cost)
			return true
		},
		meter: func(m *meter) (int64, bool, error) { return cost, m.name == name && !m.reported, nil },
	})
}

func (rc *receipt) refund(ctx context.Context) error {
	return rc.correct(ctx, correction{charge: refundCharge, meter: (*meter).refund, spends: true})
}

// withdraw is refund for an admission that never reached its caller, and so has no cost to report.
func (rc *receipt) withdraw(ctx context.Context) {
	_ = rc.correct(ctx, correction{charge: refundCharge, spends: true}) // the guard makes it later if it fails now
}

func refundCharge(ch *charge) bool {
	ch.Refund()
	return true
}

// refund notes that the meter's cost is given back, which is reported once.
func (m *meter) refund() (cost int64, due bool, err error) {
	due = !m.refunded
	m.refunded = true
	return 0, due, nil
}

func (rc *receipt) release(ctx context.Context) error {
	return rc.correct(ctx, correction{
		charge: func(ch *charge) bool {
			if ch.rule.InFlight {
				ch.Refund()
			}
			return ch.rule.InFlight
		},
		spends: true,
	})
}

// correct sends a correction to the store, and then tells Options.OnSettled and Options.OnAlert.
// A refund from either of them is reported after the costs that it takes back.
func (rc *receipt) correct(ctx context.Context, k correction) error {
	defer rc.limiter.guard.Begin().Add(-1)
	alerts, err := rc.send(ctx, k)
	for rc.meters != nil {
		s, due := rc.nextSettlement()
		if !due {
			break
		}
		rc.limiter.opts.OnSettled(ctx, s)
	}
	rc.limiter.raise(ctx, alerts)
	return err
}

// nextSettlement takes the oldest settlement that is yet to be reported.
func (rc *receipt) nextSettlement() (s Settlement, due bool) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if len(rc.meters.due) == 0 {
		return Settlement{}, false
	}
	s = rc.meters.due[0]
	rc.meters.due = rc.meters.due[1:]
	return s, true
}

// send is the part of correct that holds the lock. It notes the settlements that are due, and returns the alerts.
func (rc *receipt) send(ctx context.Context, k correction) ([]Alert, error) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if k.spends {
		rc.spend()
	}
	concerned := make([]*guard.Charge, 0, 4)
	for i := range rc.charges {
		ch := &rc.charges[i]
		if k.charge(ch) {
			concerned = append(concerned, &ch.Charge)
		}
	}
	rc.charges.holdAlerts()
	err := storeError(rc.limiter.guard.Correct(ctx, concerned))
	alerts := rc.charges.releaseAlerts()
	if rc.meters == nil || k.meter == nil {
		return alerts, err
	}

	for i := range rc.meters.list {
		m := &rc.meters.list[i]
		cost, due, costErr := k.meter(m)
		if !due {
			continue
		}
		m.reported = true
		rc.meters.due = append(rc.meters.due, Settlement{
			Call: rc.meters.call, Route: rc.meters.route, Meter: m.name, Estimate: m.estimate,
			Cost: cost, Err: cmp.Or(costErr, err), Quotas: rc.charges.usageOf(m.name),
		})
	}
	return alerts, err
}

// usageOf describes the counts of one meter.
func (list charges) usageOf(meter string) (quotas []Usage) {
	for i := range list {
		ch := &list[i]
		if ch.rule.Meter == meter && ch.known() {
			quotas = append(quotas, ch.usage(true))
		}
	}
	return quotas
}

// track lets Shutdown give back the slots of an admission that the application has not run or released.
func (rc *receipt) track() {
	if !rc.charges.unfinished() {
		return
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.lease = rc.limiter.guard.Track(rc.charges.forGuard(), func() {
		_ = rc.release(context.Background()) // Shutdown reports what is not written
	})
}

// spend notes that the admission has been run, released or refunded. rc.mu is held.
func (rc *receipt) spend() {
	if !rc.spent {
		rc.lease.End() // that of track
	}
	rc.spent = true
}

var errSpent = errors.New("ratelimit: the decision was already run, released or refunded")

// begin claims the receipt for one run of its work. Until end, its slots and its
// charges in progress are renewed, and Shutdown calls stop.
func (rc *receipt) begin(stop func()) (err error) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.spent {
		return errSpent
	}
	rc.spend()
	if !rc.unfinished() {
		return nil
	}
	held := rc.charges.forGuard()
	rc.lease, err = rc.limiter.guard.Hold(held, stop)
	if errors.Is(err, guard.ErrLeaseEnded) && !rc.charges.enforced() { // a policy in dry run stops no work
		held = slices.DeleteFunc(held, func(ch *guard.Charge) bool { return ch.Key.Kind == store.InFlight })
		rc.lease, err = rc.limiter.guard.Hold(held, stop)
	}
	return err
}

// end stops the renewals.
func (rc *receipt) end() {
	rc.mu.Lock()
	lease := rc.lease
	rc.mu.Unlock()
	lease.End()
}

// unfinished reports whether there is anything to do when the admission's work ends.
func (rc *receipt) unfinished() bool { return rc.meters != nil || rc.charges.unfinished() }
