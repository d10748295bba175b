package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

type rate struct {
	limit  int64
	window time.Duration
}

const maxRateText = 100

var (
	ratePattern   = regexp.MustCompile(`(?i)^(.*?) ?(?:(?:req|request|call|time)s?)? ?(?:/| per | every | in ) ?(.*)$`)
	numberPattern = regexp.MustCompile(`^(\d+(_\d+)*|\d{1,3}(,\d{3})+)$`)
	termPattern   = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([A-Za-z]+) ?`)
)

func parseRate(text string) (r rate, err error) {
	if len(text) > maxRateText {
		return rate{}, fmt.Errorf("a rate has at most %d characters", maxRateText)
	}
	text = strings.Join(strings.Fields(text), " ")
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil && strings.EqualFold(text, "unlimited") {
		return rate{limit: ratelimit.Unlimited}, nil
	} else if parts == nil {
		return rate{}, errors.New(`a rate needs a window, as in 100/min or "1,000/day"`)
	}
	if r.limit, err = parseLimit(parts[1]); err != nil {
		return rate{}, err
	}
	if r.limit == 0 {
		return rate{}, errors.New("a limit is at least 1; only a plan's can be 0")
	}
	r.window, err = parseWindow(parts[2])
	return r, err
}

func parseLimit(text string) (int64, error) {
	if strings.EqualFold(text, "unlimited") {
		return ratelimit.Unlimited, nil
	}
	return parseNumber(text)
}

// parseNumber refuses 1.000 and 1,5, which mean different things to different people.
func parseNumber(text string) (int64, error) {
	if !numberPattern.MatchString(text) {
		return 0, errors.New(`write a whole number, like 1000, 1_000 or "1,000"`)
	}
	n, err := strconv.ParseInt(strings.NewReplacer("_", "", ",", "").Replace(text), 10, 64)
	if err != nil || n > store.MaxUnits {
		return 0, errors.New("the number is above 10^12")
	}
	return n, nil
}

// parseWindow reads a unit ("min"), or numbers with units ("2 hours", "1h30m").
func parseWindow(text string) (time.Duration, error) {
	rest := strings.Join(strings.Fields(text), " ")
	total := new(big.Rat) // milliseconds
	for first := true; first || rest != ""; first = false {
		term := termPattern.FindStringSubmatch(rest)
		if term == nil || len(text) > maxRateText || term[1] == "" && len(term[0]) < len(strings.TrimSpace(text)) {
			return 0, errors.New("write the window with a unit, like s, min, 2h, 1h30m or day")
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
		return 0, errors.New("a window is whole milliseconds, from 1 ms to 366 days")
	}
	return time.Duration(total.Num().Int64()) * time.Millisecond, nil
}

func parseUnit(unit string) (time.Duration, error) {
	if unit == "M" {
		return 0, errors.New("the unit M could be minutes or months: write min, or 30d")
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
		return 0, errors.New("a month has no fixed length, and windows slide: write 30d")
	case "y", "yr", "year", "years":
		return 0, errors.New("a year has no fixed length, and windows slide: write 365d")
	}
	return 0, fmt.Errorf("unknown unit %q; the units are ms, s, min, h, day and week", unit)
}
