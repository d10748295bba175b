package policytext

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// rate is a quota's limit, with its window or period.
type rate struct {
	limit  int64
	window time.Duration
	period policy.Period
}

var (
	ratePattern      = regexp.MustCompile(`(?i)^(.*?) ?(?:(?:req|request|call|time)s?)? ?(?:/| per | every | in ) ?(.*)$`)
	numberPattern    = regexp.MustCompile(`^(\d+(_\d+)*|\d{1,3}(,\d{3})+)$`)
	separatorPattern = regexp.MustCompile(`(?i)[ ;,|&+]+(and )?`)
)

// rateParser returns a parser whose error for several rates shows the list to
// write, with each rate in the given format.
func rateParser(format string) func(string) (rate, error) {
	return func(text string) (rate, error) {
		if len(text) > maxText {
			return rate{}, fmt.Errorf("a rate has at most %d characters", maxText)
		}
		text = oneSpaced(text)
		r, err := parseRate(text)
		if err == nil {
			return r, nil
		}
		var list []string
		var spans []rate
		for _, part := range splitRates(strings.TrimRight(text, " ;,")) {
			r, _ := parseRate(part) // splitRates has checked it
			r.limit = 0
			if slices.Contains(spans, r) {
				return rate{}, errors.New("two of these rates have the same window; keep one of them")
			}
			spans = append(spans, r)
			list = append(list, fmt.Sprintf(format, strings.ReplaceAll(part, ",", "")))
		}
		if len(list) > 0 {
			err = fmt.Errorf("a quota has one rate and nothing after it; in place of this quota write [%s]", strings.Join(list, ", "))
		}
		return rate{}, err
	}
}

// splitRates cuts text into valid rates. It returns nil if that cannot be done.
func splitRates(text string) []string {
	if _, err := parseRate(text); err == nil {
		return []string{text}
	}
	for _, gap := range separatorPattern.FindAllStringIndex(text, -1) {
		if _, err := parseRate(text[:gap[0]]); err != nil {
			continue
		}
		if rest := splitRates(text[gap[1]:]); rest != nil {
			return append([]string{text[:gap[0]]}, rest...)
		}
	}
	return nil
}

func parseRate(text string) (r rate, err error) {
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil && strings.EqualFold(text, "unlimited") {
		return rate{limit: policy.Unlimited}, nil
	}
	if parts == nil {
		return rate{}, errors.New(`a rate needs a window, as in 100/min or "1,000/day"`)
	}
	r.limit, err = parseLimit(parts[1])
	if err != nil {
		return rate{}, err
	}
	if monthPattern.MatchString(parts[2]) {
		r.period = policy.Monthly
		return r, nil
	}
	r.window, err = ParseDuration(parts[2])
	return r, err
}

// parseLimit reads a quota's own limit, where 0 means Closed.
func parseLimit(text string) (int64, error) {
	limit, err := parsePlanLimit(text)
	if err == nil && limit == 0 {
		return policy.Closed, nil
	}
	return limit, err
}

func parsePlanLimit(text string) (int64, error) {
	if strings.EqualFold(text, "unlimited") {
		return policy.Unlimited, nil
	}
	return ParseNumber(text)
}

// ParseNumber reads 0 to 10^12. It refuses 1.000 and 1,5, which mean different things to different people.
func ParseNumber(text string) (int64, error) {
	if !numberPattern.MatchString(text) {
		return 0, errors.New(`write a whole number, like 1000, 1_000 or "1,000"`)
	}
	n, err := strconv.ParseInt(strings.NewReplacer("_", "", ",", "").Replace(text), 10, 64)
	if err != nil || n > store.MaxUnits {
		return 0, errors.New("the number is above 10^12")
	}
	return n, nil
}
