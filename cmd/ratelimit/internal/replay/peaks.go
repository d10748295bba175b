package replay

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math/bits"
	"slices"
)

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
		p.highest, p.highestBy = units, c
	}
	if bits.LeadingZeros64(digest) < p.zeroBits || units <= p.sample[digest] {
		return
	}
	if p.sample[digest] = units; len(p.sample) > maxSample {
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
	return &peakDemand{int64(len(sorted)) << p.zeroBits, percentile(50), percentile(99), p.highest, p.highestBy, p.zeroBits > 0}
}
