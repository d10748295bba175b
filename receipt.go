package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/store"
)

// receipt is what an admission charged. It is safe for concurrent use. The
// receipt of a refusal is nil, and has nothing to correct.
type receipt struct {
	*backend
	admitted time.Time // zero without slots
	meters   *meters   // nil unless Options.OnSettled is to be told of any

	mu       sync.Mutex
	charges  charges
	spent    bool        // it has been run, released or refunded
	retrying bool        // a correction is waiting for the store
	renewal  *time.Timer // set while work holds its slots
}

func receiptOf(d *Decision) *receipt {
	rc, _ := d.receipt.(*receipt)
	return rc
}

// amendment says what is to be done with a receipt.
type amendment struct {
	// charge notes a correction on a charge, and reports whether it concerns it.
	charge func(*charge) bool
	// meter reports whether OnSettled is due for a meter, and with what cost. It may be nil.
	meter func(*meter) (cost int64, due bool, err error)
	// ends says that the slots are given back.
	ends bool
}

// correct sends a correction to the store, and then tells Options.OnSettled.
func (rc *receipt) correct(ctx context.Context, k amendment) error {
	if rc == nil {
		return nil
	}
	rc.mu.Lock()
	if k.ends {
		rc.spent = true
		rc.stopRenewal()
	}
	err := storeError(rc.send(ctx, k.charge))
	var settled []Settlement
	for i := 0; rc.meters != nil && k.meter != nil && i < len(rc.meters.list); i++ {
		m := &rc.meters.list[i]
		if cost, due, costErr := k.meter(m); due {
			m.reported = true
			settled = append(settled, Settlement{rc.meters.call, rc.meters.route, m.name, m.estimate, cost, cmp.Or(costErr, err), nil})
		}
	}
	rc.mu.Unlock()

	for _, s := range settled {
		rc.opts.OnSettled(ctx, s)
	}
	return err
}

// send corrects the charges that note reports. rc.mu is held.
func (rc *receipt) send(ctx context.Context, note func(*charge) bool) error {
	claims := make([]*guard.Claim, 0, 4)
	for i := range rc.charges {
		if ch := &rc.charges[i]; note(ch) {
			claims = append(claims, &ch.Claim)
		}
	}
	err := rc.guard.Correct(ctx, claims)
	again := false
	for _, c := range claims {
		if c.Uncorrected() {
			again = again || rc.opts.Instances > 0 || c.Key.Kind == store.InFlight
		} else if c.FinalCost() < c.Cost {
			rc.waiters.Wake(c.Key)
		}
	}
	if again && !rc.retrying {
		rc.retrying = true
		rc.guard.Retry(rc.charges.claims(), rc.retry)
	}
	return err
}

// retry sends the corrections that the store has not had, and reports whether none is left.
func (rc *receipt) retry() (done bool) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	_ = rc.send(context.Background(), (*charge).Uncorrected) // a later Refund or Settle reports it
	rc.retrying = slices.ContainsFunc(rc.charges.claims(), (*guard.Claim).Uncorrected)
	return !rc.retrying
}

func (rc *receipt) settle(ctx context.Context, name string, cost int64) error {
	return rc.correct(ctx, amendment{
		charge: func(ch *charge) bool {
			if ch.rule.Meter == name {
				ch.Settle(cost)
			}
			return ch.rule.Meter == name
		},
		meter: func(m *meter) (int64, bool, error) { return cost, m.name == name && !m.reported, nil },
	})
}

func (rc *receipt) refund(ctx context.Context) error {
	return rc.correct(ctx, amendment{
		charge: func(ch *charge) bool { ch.Refund(); return true },
		meter: func(m *meter) (int64, bool, error) {
			due := !m.refunded
			m.refunded = true
			return 0, due, nil
		},
		ends: true,
	})
}

func (rc *receipt) release(ctx context.Context) error {
	return rc.correct(ctx, amendment{charge: (*charge).release, ends: true})
}

// release gives the charge back if it is a slot, and reports whether it is.
func (ch *charge) release() bool {
	if ch.rule.InFlight {
		ch.Refund()
	}
	return ch.rule.InFlight
}

var errLeaseEnded = errors.New("ratelimit: the slot's lease has ended")

// begin claims the receipt for one run of its work, and renews its slots until
// they are given back.
func (rc *receipt) begin() error {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.spent {
		return errors.New("ratelimit: the decision was already run, released or refunded")
	}
	rc.spent = true
	lease := rc.shortestLease()
	if lease == 0 {
		return nil
	}
	held := rc.clock.Now().Sub(rc.admitted)
	for i := range rc.charges {
		if ch := &rc.charges[i]; ch.rule.InFlight && ch.Charged() && !ch.reportOnly && held >= ch.Lease {
			return fmt.Errorf("%w: it was %v, and the decision is %v old", errLeaseEnded, ch.Lease, held.Round(time.Millisecond))
		}
	}
	rc.renewal = time.AfterFunc(lease/3-held, rc.renew)
	return nil
}

// beginHandler is begin for a request, which is served whatever Options.Observe has
// done with its Decision. It reports whether there will be anything to finish.
func (rc *receipt) beginHandler() bool {
	_ = rc.begin()
	costs, status, slots := rc.charges.needs()
	return costs || status || slots || rc.meters != nil
}

// shortestLease returns 0 if the admission holds no slot.
func (rc *receipt) shortestLease() (lease time.Duration) {
	for i := range rc.charges {
		if ch := &rc.charges[i]; ch.rule.InFlight && ch.Charged() && (lease == 0 || ch.Lease < lease) {
			lease = ch.Lease
		}
	}
	return lease
}

// renew extends the leases. It takes no lock meanwhile, so that it never delays the work's end.
func (rc *receipt) renew() {
	next := rc.shortestLease() / 3
	for i := range rc.charges {
		if ch := &rc.charges[i]; ch.rule.InFlight && ch.Charged() && rc.guard.Renew(&ch.Claim) != nil {
			next = rc.shortestLease() / 20
		}
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.renewal != nil {
		rc.renewal.Reset(next)
	}
}

func (rc *receipt) stopRenewal() {
	if rc.renewal != nil {
		rc.renewal.Stop()
		rc.renewal = nil
	}
}
