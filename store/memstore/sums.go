package memstore

import (
	"cmp"
	"slices"
)

// sums holds units by the time at which they stop counting, earliest first.
type sums []sum

type sum struct{ ends, units int64 }

func (s sums) find(ends int64) (int, bool) {
	return slices.BinarySearchFunc(s, ends, func(one sum, ends int64) int { return cmp.Compare(one.ends, ends) })
}

func (s sums) total() (units int64) {
	for _, one := range s {
		units += one.units
	}
	return units
}

func (s *sums) expire(now int64) {
	for len(*s) > 0 && (*s)[0].ends <= now {
		*s = (*s)[1:]
	}
}

func (s *sums) add(ends, units int64) {
	i, found := s.find(ends)
	if !found {
		*s = slices.Insert(*s, i, sum{ends: ends})
	}
	(*s)[i].units = min((*s)[i].units+units, maxUsed)
}

func (s *sums) takeOff(ends, units int64) {
	if i, found := s.find(ends); found {
		(*s)[i].units = max((*s)[i].units-units, 0)
	}
}
