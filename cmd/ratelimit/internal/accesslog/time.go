package accesslog

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

var errTime = errors.New("the time is neither like 2026-03-01T12:00:00Z or 01/Mar/2026:12:00:00 +0000, nor a Unix time from 2000 to 2200")

// timeLayouts are the formats of times in text. Each also takes a fraction of a second.
var timeLayouts = [...]string{
	time.RFC3339,
	"2/Jan/2006:15:04:05 Z0700",
	"2/Jan/2006:15:04:05 Z07:00",
	"2/Jan/2006:15:04:05",
	"2006-01-02T15:04:05Z0700",
	"2006-01-02T15:04:05",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05Z0700",
	"2006-01-02 15:04:05 Z07:00",
	"2006-01-02 15:04:05 Z0700",
	"2006-01-02 15:04:05 -0700 MST",
	"2006-01-02 15:04:05",
	"2006-01-02\t15:04:05",
	"2006/01/02 15:04:05",
	time.RFC1123Z,
	"Mon, 02 Jan 2006 15:04:05 GMT",
}

// The years 2000 and 2200 in Unix milliseconds.
const (
	year2000  = 946_684_800_000
	endOfTime = 7_258_118_400_000
)

// timeParser reads the times of one log. It tries the layout of the last time first.
type timeParser struct{ layout int }

// parse returns Unix milliseconds. A time without a zone is in UTC.
func (p *timeParser) parse(text string) (int64, error) {
	if !strings.Contains(text, ":") {
		return parseUnixTime(text)
	}
	for range timeLayouts {
		t, err := time.ParseInLocation(timeLayouts[p.layout], text, time.UTC)
		if err == nil && t.Unix() >= 0 && t.UnixMilli() < endOfTime {
			return t.UnixMilli(), nil
		}
		p.layout = (p.layout + 1) % len(timeLayouts)
	}
	return 0, errTime
}

// parseUnixTime reads seconds, milliseconds, microseconds or nanoseconds. Only one of
// these units gives a time between the years 2000 and 2200. A number that has none,
// such as 20260301120000, is something else.
func parseUnixTime(text string) (int64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errTime
	}
	for _, micros := range [...]float64{n * 1e6, n * 1e3, n, n / 1e3} {
		if micros >= year2000*1e3 && micros < endOfTime*1e3 {
			// Rounding undoes the error of the binary fraction.
			return int64(math.Round(micros)) / 1e3, nil
		}
	}
	return 0, errTime
}
