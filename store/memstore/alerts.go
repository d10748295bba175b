package memstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// alerts lists the percentages that have fired in a period.
type alerts []alert

// unjudged is the percentage that has the units restored under a quota without alerts. The
// next quota that reaches one of its own takes those that these units pass as fired.
const unjudged = 0

type alert struct {
	percent   int
	threshold int64 // the units at which it last fired
}

// fire records the alerts that a final use sets off, and returns a bit for each.
func (as *alerts) fire(q *store.Quota, used int64) (fired uint32) {
	for bit, percent := range q.Alerts {
		threshold := (q.Limit*int64(percent) + 99) / 100
		if threshold == 0 || used < threshold {
			break
		}
		if i := as.find(unjudged); i >= 0 {
			restored := (*as)[i].threshold
			*as = slices.Delete(*as, i, i+1)
			as.fire(q, restored)
		}
		if as.raise(percent, threshold) {
			fired |= 1 << bit
		}
	}
	return fired
}

// skip takes the alerts that restored units have passed as fired.
func (as *alerts) skip(q *store.Quota, units int64) {
	if len(q.Alerts) == 0 {
		as.raise(unjudged, units)
		return
	}
	as.fire(q, units)
}

// raise notes a percentage's threshold, and reports whether that is higher than its last.
func (as *alerts) raise(percent int, threshold int64) bool {
	switch i := as.find(percent); {
	case i < 0:
		*as = append(*as, alert{percent: percent, threshold: threshold})
	case threshold > (*as)[i].threshold:
		(*as)[i].threshold = threshold
	default:
		return false
	}
	return true
}

func (as *alerts) find(percent int) int {
	return slices.IndexFunc(*as, func(a alert) bool { return a.percent == percent })
}
