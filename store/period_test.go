package store_test

import (
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata" // so that the tests need no zones from the system

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/store"
)

// wall returns the time at which the clocks of a zone show text.
func wall(t *testing.T, zone, text string) time.Time {
	in, err := time.LoadLocation(zone)
	require.NoError(t, err)
	at, err := time.ParseInLocation("2006-01-02 15:04", text, in)
	require.NoError(t, err)
	return at
}

func TestPeriod(t *testing.T) {
	const first = "0001-01-01 00:00"
	for _, tc := range []struct {
		name         string
		kind         store.Kind
		zone, anchor string
		start, end   string // in UTC
	}{
		{"a day", store.Daily, "UTC", first, "2026-12-31 00:00", "2027-01-01 00:00"},
		{"a week from Monday", store.Weekly, "UTC", first, "2026-12-28 00:00", "2027-01-04 00:00"},
		{"a leap February", store.Monthly, "UTC", first, "2028-02-01 00:00", "2028-03-01 00:00"},
		{"a week in a zone", store.Weekly, "Asia/Kolkata", first, "2026-12-27 18:30", "2027-01-03 18:30"},
		{"a future anchor, by day", store.Daily, "UTC", "2500-06-15 17:45", "2026-03-01 17:45", "2026-03-02 17:45"},
		{"a future anchor, by week", store.Weekly, "UTC", "2031-01-01 09:00", "2026-12-23 09:00", "2026-12-30 09:00"},
		{"a future anchor, by month", store.Monthly, "UTC", "2031-03-31 09:00", "2026-11-30 09:00", "2026-12-31 09:00"},
		{"into a short month", store.Monthly, "UTC", "2026-01-31 12:00", "2026-01-31 12:00", "2026-02-28 12:00"},
		{"back to the 31st", store.Monthly, "UTC", "2026-01-31 12:00", "2026-02-28 12:00", "2026-03-31 12:00"},
		{"the 31st in a leap year", store.Monthly, "UTC", "2026-01-31 12:00", "2028-02-29 12:00", "2028-03-31 12:00"},
		{"from 29 February", store.Monthly, "UTC", "2024-02-29 00:00", "2027-02-28 00:00", "2027-03-29 00:00"},
		{"23 hours", store.Daily, "Europe/Berlin", first, "2026-03-28 23:00", "2026-03-29 22:00"},
		{"25 hours", store.Daily, "Europe/Berlin", first, "2026-10-24 22:00", "2026-10-25 23:00"},
		{"a skipped start", store.Daily, "Europe/Berlin", "2026-01-01 02:30", "2026-03-29 01:00", "2026-03-30 00:30"},
		{"a repeated start", store.Daily, "Europe/Berlin", "2026-01-01 02:30", "2026-10-25 00:30", "2026-10-26 01:30"},
		{"half an hour skipped", store.Daily, "Australia/Lord_Howe", first, "2026-10-03 13:30", "2026-10-04 13:00"},
		{"before a skipped midnight", store.Daily, "America/Santiago", first, "2026-09-05 04:00", "2026-09-06 04:00"},
		{"a skipped midnight", store.Daily, "America/Santiago", first, "2026-09-06 04:00", "2026-09-07 03:00"},
		{"a repeated midnight", store.Daily, "America/Havana", first, "2026-11-01 04:00", "2026-11-02 05:00"},
		{"before a skipped day", store.Daily, "Pacific/Apia", first, "2011-12-29 10:00", "2011-12-30 10:00"},
		{"after a skipped day", store.Daily, "Pacific/Apia", first, "2011-12-30 10:00", "2011-12-31 10:00"},
		{"the last day of a distant leap year", store.Daily, "Europe/Berlin", first, "2040-12-30 23:00", "2040-12-31 23:00"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			anchor := wall(t, tc.zone, tc.anchor)
			from := wall(t, "UTC", tc.start)
			to := wall(t, "UTC", tc.end)
			for _, at := range []time.Time{from, from.Add(45 * time.Minute), from.Add(to.Sub(from) / 2), to.Add(-time.Nanosecond)} {
				start, end := tc.kind.Period(anchor, at)
				assert.Equal(t, []time.Time{from, to}, []time.Time{start.UTC(), end.UTC()}, "at %v", at)
			}
		})
	}
}

// The periods are found here by watching a zone's clocks a quarter of an hour at a time.
func TestPeriodsStartWhenTheClocksFirstReachTheAnchor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range []string{"Europe/Berlin", "America/Santiago", "America/Havana", "Pacific/Apia", "Australia/Lord_Howe", "Africa/Casablanca"} {
		for _, year := range []int{2011, 2026, 2040} {
			in := wall(t, zone, "2000-01-01 00:00").Location()
			anchor := time.Date(1990+random.IntN(60), time.January, 28+random.IntN(4), random.IntN(3), 30*random.IntN(2), 0, 0, in)
			starts := map[store.Kind]func(day time.Time) bool{
				store.Daily:  func(time.Time) bool { return true },
				store.Weekly: func(day time.Time) bool { return day.Weekday() == anchor.Weekday() },
				store.Monthly: func(day time.Time) bool {
					return day.Day() == anchor.Day() || day.Day() < anchor.Day() && day.AddDate(0, 0, 1).Day() == 1
				},
			}
			for kind, startsOn := range starts {
				var previous time.Time
				next := time.Date(year, 1, 3, anchor.Hour(), anchor.Minute(), 0, 0, time.UTC)
				for at := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC); at.Year() == year || at.Month() < time.March; at = at.Add(15 * time.Minute) {
					_, offset := at.In(in).Zone()
					reached := false
					for ; !at.Add(time.Duration(offset) * time.Second).Before(next); next = next.AddDate(0, 0, 1) {
						reached = reached || startsOn(next)
					}
					if reached && !previous.IsZero() {
						start, end := kind.Period(anchor, previous.Add(time.Duration(random.Int64N(int64(at.Sub(previous))))))
						require.Equal(t, []time.Time{previous, at}, []time.Time{start.UTC(), end.UTC()}, "kind %d from %v", kind, anchor)
					}
					if reached {
						previous = at
					}
				}
			}
		}
	}
}
