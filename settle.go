package ratelimit

import (
	"context"
	"errors"
	"sync"

	"github.com/ratelimit/ratelimit/internal/outage"
	"github.com/ratelimit/ratelimit/store"
)

// Settle replaces the estimate that d charged to a meter with the real cost,
// which may be 0. A lower cost comes off the original charge, unless that has
// expired or was reset. A higher one is charged now, even past the limit.
//
// The first settlement of a meter wins. Settle works on a context that has
// ended, and does nothing for a refusal.
func (l *Limiter) Settle(ctx context.Context, d Decision, meter string, cost int64) error {
	if err := l.opts.checkCost(meter, cost); err != nil {
		return err
	}
	return d.receipt.correct(ctx, func(r *rule) correction {
		return correction{settle: r.Meter == meter, cost: cost}
	})
}

// Refund gives back all that d charged, once, except what has expired or was
// reset. It works on a context that has ended, and does nothing for a refusal.
func (l *Limiter) Refund(ctx context.Context, d Decision) error {
	return d.receipt.correct(ctx, func(*rule) correction { return correction{refund: true} })
}

// receipt is what an allowed decision charged.
type receipt struct {
	guard   *outage.Guard
	rules   []*rule
	charges []store.Charge
	result  outage.Result

	mu    sync.Mutex
	lines []line // nil until the first correction
}

// line is what has become of one charge.
type line struct {
	settled     bool
	held, extra int64 // units on the first receipt, and on that of a higher settlement
	extraAt     store.Receipt
}

// correction is what is to be done with one charge; by default, nothing.
type correction struct {
	refund, settle bool
	cost           int64
}

// correct applies to each charge the correction for its rule.
func (rc *receipt) correct(ctx context.Context, want func(*rule) correction) error {
	if rc == nil {
		return nil
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.lines == nil {
		rc.lines = make([]line, len(rc.charges))
		for i, ch := range rc.charges {
			if rc.lines[i].held = ch.Cost; rc.result.Counts[i].Exceeded {
				rc.lines[i] = line{settled: true} // a dry run that was not charged
			}
		}
	}
	err := errors.Join(rc.correctIn(ctx, outage.Stored, want), rc.correctIn(ctx, outage.Fallback, want))
	return storeError(context.Background(), err)
}

func (rc *receipt) correctIn(ctx context.Context, source outage.Source, want func(*rule) correction) error {
	var (
		changes []store.Change
		lines   []*line // of each change
		errs    []error
	)
	for i, r := range rc.rules {
		if rc.result.Source(i) != source {
			continue
		}
		next, some := rc.lines[i].corrected(want(r), rc.charges[i], rc.result.Counts[i].Receipt)
		if len(some) > 0 && source == outage.Stored {
			// What is not sent can be tried again. What is sent counts as done
			// even if it fails, since it may have been applied.
			if err := rc.guard.Tripped(rc.charges[i].Key.Owner); err != nil {
				errs = append(errs[:0], err)
				continue
			}
		}
		rc.lines[i] = next
		for _, change := range some {
			changes, lines = append(changes, change), append(lines, &rc.lines[i])
		}
	}
	if len(changes) > 0 {
		receipts, err := rc.guard.Adjust(ctx, source, changes)
		for n, at := range receipts {
			if changes[n].Delta > 0 {
				lines[n].extraAt = at
			}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// corrected returns the line after a correction, and the changes that make it so.
func (ln line) corrected(c correction, ch store.Charge, at store.Receipt) (line, []store.Change) {
	var changes []store.Change
	change := func(delta int64, at store.Receipt) {
		if delta > 0 || delta < 0 && at != (store.Receipt{}) {
			changes = append(changes, store.Change{Key: ch.Key, Limit: ch.Limit, Delta: delta, Receipt: at})
		}
	}
	switch {
	case c.refund:
		change(-ln.held, at)
		change(-ln.extra, ln.extraAt)
		ln = line{settled: true}
	case c.settle && !ln.settled:
		change(c.cost-ln.held, at)
		ln = line{settled: true, held: min(c.cost, ln.held), extra: max(0, c.cost-ln.held)}
	}
	return ln, changes
}
