package store

import "time"

// Period returns the day, week or month that holds t, for a calendar kind other than Lifetime.
//
// One period starts at anchor, and the others repeat it, before and after, by the
// wall clock of its location. So the zero anchor gives the periods of UTC, with
// weeks from Monday. A month that lacks the anchor's day starts its period on its
// last day. A time that the clocks skip stands for the first instant after the
// gap, and one that they repeat for its first occurrence.
func (k Kind) Period(anchor, t time.Time) (start, end time.Time) {
	first := wallClock(anchor).Truncate(time.Millisecond)
	local := wallClock(t.In(anchor.Location()))
	days := int((local.Unix() - first.Unix()) / (24 * 60 * 60))
	n := days
	switch k {
	case Weekly:
		n = days / 7
	case Monthly:
		n = 12*(local.Year()-first.Year()) + int(local.Month()-first.Month())
	}
	nth := func(n int) time.Time { return firstInstant(k.advance(first, n), anchor.Location()) }

	// The estimate of n is off by one near a boundary.
	for start = nth(n); start.After(t); start = nth(n) {
		n--
	}
	for end = nth(n + 1); !end.After(t); end = nth(n + 1) {
		start = end
		n++
	}
	return start, end
}

// wallClock returns the time in UTC at which clocks show what they show at t.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// advance moves a wall clock time by n periods.
func (k Kind) advance(wall time.Time, n int) time.Time {
	switch k {
	case Weekly:
		return wall.AddDate(0, 0, 7*n)
	case Monthly:
		moved := wall.AddDate(0, n, 0)
		if moved.Day() != wall.Day() { // AddDate has run over into the next month
			return moved.AddDate(0, 0, -moved.Day())
		}
		return moved
	}
	return wall.AddDate(0, 0, n)
}

// firstInstant returns when the clocks of a location first show wall or later.
// time.Date would not do: it gives a skipped midnight as 23:00 of the day before.
func firstInstant(wall time.Time, in *time.Location) time.Time {
	// No zone is a whole day ahead of UTC, so the search starts early enough.
	for from := wall.Add(-24 * time.Hour).In(in); ; {
		_, offset := from.Zone()
		_, until := from.ZoneBounds()
		t := wall.Add(-time.Duration(offset) * time.Second).In(in)
		switch {
		case t.Before(from):
			return from
		case until.IsZero() || t.Before(until) || !until.After(from):
			return t
		}
		from = until
	}
}
