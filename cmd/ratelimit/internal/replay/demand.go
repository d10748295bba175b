package replay

import (
	"maps"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
)

// exactCharges is how many instants of one window are kept apart. Past it, as in
// the stores, the requests of one thousandth of the window share an entry.
const exactCharges = 1000

// demand measures what callers ask of one quota in any one window or period,
// whether they get it or not. Times are Unix milliseconds, and never step back.
type demand struct {
	peaks
	live      map[caller]*window
	sweepAt   int // the size of live at which empty windows are next dropped
	periodEnd int64
}

// window is what one caller has asked for lately.
type window struct {
	digest  uint64
	charges []charge // oldest first
	units   int64
	peak    int64 // the most that units has been
}

type charge struct{ ends, units int64 }

func newDemand() *demand {
	return &demand{peaks: peaks{sample: map[uint64]int64{}}, live: map[caller]*window{}}
}

// add counts one request under a sliding or calendar rule.
func (d *demand) add(c caller, rule *rules.Rule, now int64) {
	w := d.live[c]
	if w == nil {
		d.sweep(now)
		w = &window{digest: digest(c)}
		d.live[c] = w
	}
	for len(w.charges) > 0 && w.charges[0].ends <= now {
		w.units, w.charges = w.units-w.charges[0].units, w.charges[1:]
	}
	ends, step := d.end(rule, now), int64(1)
	if len(w.charges) >= exactCharges {
		step = max(1, rule.Window.Milliseconds()/exactCharges)
	}
	if last := len(w.charges) - 1; last >= 0 && w.charges[last].ends/step == ends/step {
		w.charges[last] = charge{ends, w.charges[last].units + rule.Cost}
	} else {
		w.charges = append(w.charges, charge{ends, rule.Cost})
	}
	if w.units += rule.Cost; w.units > w.peak {
		w.peak = w.units
		d.peaks.add(c, w.digest, w.peak)
	}
}

// end returns when a request made now stops counting.
func (d *demand) end(rule *rules.Rule, now int64) int64 {
	if rule.Kind == rules.Sliding {
		return now + rule.Window.Milliseconds()
	}
	if now >= d.periodEnd {
		_, end := rule.Charge.Key.Kind.Period(rule.Charge.Anchor, time.UnixMilli(now))
		d.periodEnd = end.UnixMilli()
	}
	return d.periodEnd
}

// sweep drops the windows that have emptied, each time that their number has doubled.
func (d *demand) sweep(now int64) {
	if len(d.live) >= d.sweepAt {
		maps.DeleteFunc(d.live, func(_ caller, w *window) bool { return w.charges[len(w.charges)-1].ends <= now })
		d.sweepAt = 2*len(d.live) + 64
	}
}
