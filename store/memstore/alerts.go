package memstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// alerts lists the percentages that have fired in a period.
type alerts []alert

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
		i := slices.IndexFunc(*as, func(a alert) bool { return a.percent == percent })
		switch {
		case i < 0:
			*as = append(*as, alert{percent: percent, threshold: threshold})
		case threshold > (*as)[i].threshold:
			(*as)[i].threshold = threshold
		default:
			continue
		}
		fired |= 1 << bit
	}
	return fired
}
