package policytext

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// maxText bounds a rate or a duration.
const maxText = 100

var (
	termPattern  = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([A-Za-z]+) ?`)
	monthPattern = regexp.MustCompile(`(?i)^(1 ?|calendar )?(mo|months?)$`)
	// The date, the minute, the seconds, and the zone's hours and minutes.
	instantPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?$`)
)

func oneSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

// ParseDuration reads a unit ("min"), or numbers with units ("2 hours", "1h30m").
func ParseDuration(text string) (time.Duration, error) {
	rest := oneSpaced(text)
	total := new(big.Rat) // milliseconds
	for first := true; first || rest != ""; first = false {
		term := termPattern.FindStringSubmatch(rest)
		if term == nil || len(text) > maxText || term[1] == "" && len(term[0]) < len(strings.TrimSpace(text)) {
			return 0, errors.New("write the length of time with a unit, like 30s, 15min, 1h30m or 2d")
		}
		unit, err := parseUnit(term[2])
		if err != nil {
			return 0, err
		}
		n, _ := new(big.Rat).SetString(cmp.Or(term[1], "1")) // the pattern has checked it
		total.Add(total, n.Mul(n, big.NewRat(unit.Milliseconds(), 1)))
		rest = rest[len(term[0]):]
	}
	if !total.IsInt() || total.Sign() == 0 || total.Cmp(big.NewRat(store.MaxWindow.Milliseconds(), 1)) > 0 {
		return 0, errors.New("a length of time is whole milliseconds, from 1 ms to 366 days")
	}
	return time.Duration(total.Num().Int64()) * time.Millisecond, nil
}

// risingTerms matches lengths that are written one after another, with the shorter unit
// first, or with the same unit twice.
var risingTerms = regexp.MustCompile(`(?i)\d ?(s[a-z]* \d|m[a-z]* [\d.]+ ?[mhdw]|h[a-z]* [\d.]+ ?[hdw]|d[a-z]* [\d.]+ ?[dw])`)

// parseStep reads one length of a lock-out. It refuses "1m 10m 1h", whose sum nobody means.
func parseStep(text string) (time.Duration, error) {
	if strings.Contains(text, ",") || risingTerms.MatchString(oneSpaced(text)) {
		return 0, errors.New("write the steps as a list, like [1m, 10m, 1h]")
	}
	return ParseDuration(text)
}

func parseWindow(text string) (time.Duration, error) {
	if monthPattern.MatchString(text) {
		return 0, errors.New("a window slides, and a month has no fixed length: write 30d, or period: month in place of the window")
	}
	return ParseDuration(text)
}

func parseUnit(unit string) (time.Duration, error) {
	if unit == "M" {
		return 0, errors.New("the unit M could be minutes or months: write min for minutes, or days for months, like 30d")
	}
	switch strings.ToLower(unit) {
	case "ms", "msec", "millisecond", "milliseconds":
		return time.Millisecond, nil
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, nil
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, nil
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, nil
	case "d", "day", "days":
		return 24 * time.Hour, nil
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour, nil
	case "mo", "month", "months":
		return 0, errors.New("months have no fixed length: write days, like 90d")
	case "lifetime":
		return 0, errors.New("write a limit, and period: lifetime")
	case "y", "yr", "year", "years":
		return 0, errors.New("a year has no fixed length: write 365d")
	}
	return 0, fmt.Errorf("unknown unit %q; the units are ms, s, min, h, day and week", unit)
}

// ParseInstant reads a date, with or without a time and an offset. As in YAML, a
// missing time is midnight and a missing offset is UTC.
func ParseInstant(text string) (time.Time, error) {
	if p := instantPattern.FindStringSubmatch(strings.ToUpper(oneSpaced(text))); p != nil {
		full := p[1] + "T" + cmp.Or(p[2], "00:00") + cmp.Or(p[3], ":00") + cmp.Or(p[4], "+00") + ":" + cmp.Or(p[5], "00")
		if instant, err := time.Parse(time.RFC3339Nano, full); err == nil && !instant.IsZero() {
			return instant.UTC(), nil
		}
	}
	return time.Time{}, errors.New("write a date that exists, year first, like 2030-01-07 or 2030-01-07T09:00:00+01:00")
}
