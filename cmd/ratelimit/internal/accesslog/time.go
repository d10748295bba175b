package accesslog

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

var errTime = errors.New("the time is not in a known format, or not between 1970 and 2200")

// timeLayouts are the formats of times in text. Each also takes a fraction of a second.
var timeLayouts = [...]string{
	time.RFC3339,
	"2/Jan/2006:15:04:05 Z0700",
	"2/Jan/2006:15:04:05 Z07:00",
	"2006-01-02T15:04:05Z0700",
	"2006-01-02T15:04:05",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05Z0700",
	"2006-01-02 15:04:05 Z07:00",
	"2006-01-02 15:04:05 Z0700",
	"2006-01-02 15:04:05 -0700 MST",
	"2006-01-02 15:04:05",
	"2006/01/02 15:04:05",
	time.RFC1123Z,
	"Mon, 02 Jan 2006 15:04:05 GMT",
}

// endOfTime is the year 2200 in Unix milliseconds.
const endOfTime = 7_258_118_400_000

// timeParser reads the times of one log. It tries the layout of the last time first.
type timeParser struct{ layout int }

// parse returns Unix milliseconds. A time without a zone is in UTC.
func (p *timeParser) parse(text string) (int64, error) {
	if !strings.Contains(text, ":") {
		return parseUnixTime(text)
	}
	for range timeLayouts {
		if t, err := time.ParseInLocation(timeLayouts[p.layout], text, time.UTC); err == nil && t.Unix() >= 0 && t.UnixMilli() < endOfTime {
			return t.UnixMilli(), nil
		}
		p.layout = (p.layout + 1) % len(timeLayouts)
	}
	return 0, errTime
}

// parseUnixTime reads seconds, milliseconds, microseconds or nanoseconds. It takes
// the largest of these units that gives a time before the year 2200.
func parseUnixTime(text string) (int64, error) {
	n, err := strconv.ParseFloat(text, 64)
	for _, micros := range [...]float64{n * 1e6, n * 1e3, n, n / 1e3} {
		if err == nil && n >= 0 && micros < endOfTime*1e3 {
			// Rounding undoes the error of the binary fraction.
			return int64(math.Round(micros)) / 1e3, nil
		}
	}
	return 0, errTime
}
