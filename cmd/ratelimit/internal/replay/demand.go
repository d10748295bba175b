package replay

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// exactCharges is how many instants of one window are kept apart. Past it, as in
// the stores, the requests of one thousandth of the window share an entry.
const exactCharges = 1000

// farOff is later than any log, and leaves room to add to it.
const farOff = 1 << 62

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
	ends    int64 // when units will be 0

	// A bucket has no charges. At the time drained it lacked debt, in units times the
	// milliseconds of its Window, so that refills are whole numbers.
	debt    float64
	drained int64
}

type charge struct{ ends, units int64 }

func newDemand() *demand {
	return &demand{peaks: peaks{sample: map[uint64]int64{}}, live: map[caller]*window{}}
}

// add counts one request under a rule that is not in flight.
func (d *demand) add(c caller, rule *rules.Rule, now int64) {
	w := d.live[c]
	if w == nil {
		d.sweep(now)
		w = &window{digest: digest(c)}
		d.live[c] = w
	}
	if rule.Burst > 0 {
		w.drain(rule, now)
	} else {
		w.add(rule, now, d.end(rule, now))
	}
	if w.units > w.peak {
		w.peak = w.units
		d.peaks.add(c, w.digest, w.peak)
	}
}

// clear empties a caller's window. Its peak stays.
func (d *demand) clear(c caller) { delete(d.live, c) }

// drain takes a request from a bucket that is never short. The units that it then
// lacks are the least burst that would have refused nothing.
func (w *window) drain(rule *rules.Rule, now int64) {
	length := float64(rule.Window.Milliseconds())
	refill := float64(now-w.drained) * float64(rule.Limit)
	w.debt = max(0, w.debt-refill) + float64(rule.Cost)*length
	w.drained = now
	w.units = int64(min(math.Ceil(w.debt/length), farOff))
	w.ends = now + int64(min(math.Ceil(w.debt/float64(rule.Limit)), farOff))
}

// add counts a request until ends.
func (w *window) add(rule *rules.Rule, now, ends int64) {
	w.ends = ends
	for len(w.charges) > 0 && w.charges[0].ends <= now {
		w.units -= w.charges[0].units
		w.charges = w.charges[1:]
	}
	step := int64(1)
	if len(w.charges) >= exactCharges {
		step = max(1, rule.Window.Milliseconds()/exactCharges)
	}
	if last := len(w.charges) - 1; last >= 0 && w.charges[last].ends/step == ends/step {
		w.charges[last] = charge{ends, w.charges[last].units + rule.Cost}
	} else {
		w.charges = append(w.charges, charge{ends, rule.Cost})
	}
	w.units += rule.Cost
}

// end returns when a request made now stops counting.
func (d *demand) end(rule *rules.Rule, now int64) int64 {
	if rule.Kind == rules.Sliding {
		return now + rule.Window.Milliseconds()
	}
	if rule.Period == ratelimit.Lifetime {
		return farOff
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
		maps.DeleteFunc(d.live, func(_ caller, w *window) bool { return w.ends <= now })
		d.sweepAt = 2*len(d.live) + 64
	}
}

// maxSample bounds the callers whose peaks are kept for one quota.
const maxSample = 100_000

// peaks gathers each caller's peak demand on one quota. The highest is exact. Past
// maxSample callers, the percentiles come from those whose digest starts with enough
// zero bits. That is a fair sample, and has every peak of each caller in it.
type peaks struct {
	sample    map[uint64]int64 // by the caller's digest
	zeroBits  int
	highest   int64
	highestBy caller
}

// digest is the same in every run, so that reports are too.
func digest(c caller) uint64 {
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), c.By...), c.Name...))
	return binary.BigEndian.Uint64(sum[:])
}

// add notes that a caller's demand has reached so many units.
func (p *peaks) add(c caller, digest uint64, units int64) {
	if units > p.highest {
		p.highest = units
		p.highestBy = c
	}
	if bits.LeadingZeros64(digest) < p.zeroBits || units <= p.sample[digest] {
		return
	}
	p.sample[digest] = units
	if len(p.sample) > maxSample {
		p.zeroBits++
		maps.DeleteFunc(p.sample, func(digest uint64, _ int64) bool { return bits.LeadingZeros64(digest) < p.zeroBits })
	}
}

// peakDemand describes the peaks of a quota's callers.
type peakDemand struct {
	Callers   int64  `json:"callers"`
	Median    int64  `json:"median"`
	P99       int64  `json:"p99"`
	Highest   int64  `json:"highest"`
	HighestBy caller `json:"highest_by"`
	Sampled   bool   `json:"sampled"`
}

// describe returns nil if there was no demand. Percentiles go by nearest rank.
func (p *peaks) describe() *peakDemand {
	sorted := slices.Sorted(maps.Values(p.sample))
	if len(sorted) == 0 {
		return nil
	}
	percentile := func(n int) int64 { return sorted[(len(sorted)*n+99)/100-1] }
	return &peakDemand{
		Callers:   int64(len(sorted)) << p.zeroBits,
		Median:    percentile(50),
		P99:       percentile(99),
		Highest:   p.highest,
		HighestBy: p.highestBy,
		Sampled:   p.zeroBits > 0,
	}
}
