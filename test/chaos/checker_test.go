package chaos

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// inTurn returns a history of one quota, in which each event ends before the next starts.
func inTurn(q ratelimit.Quota, gap time.Duration, events ...*event) *history {
	for i, e := range events {
		e.start = time.Duration(i+1) * gap
		e.end = e.start + gap/2
	}
	return &history{quotas: []ratelimit.Quota{q}, events: events}
}

func admission(cost, used int64) *event {
	return &event{change: units{cost}, allowed: true, used: units{used}}
}

func refusal(used int64) *event { return &event{change: units{1}, used: units{used}} }

func localAdmission(cost int64) *event {
	return &event{change: units{cost}, allowed: true, degraded: true}
}

func refund(e *event) *event {
	return &event{instance: e.instance, change: units{-e.change[0]}, corrects: e}
}

func TestCheckerFindsBrokenPromises(t *testing.T) {
	const ms = time.Millisecond
	eight, brief := ratelimit.Per(8, longWindow), ratelimit.Per(8, time.Second)
	ban := ratelimit.Quota{Limit: 8, Window: longWindow, Ban: time.Hour}
	banned := func() *event { return &event{change: units{8}, used: units{1}, banned: true} }
	refunded := func(gap time.Duration, last *event) *history {
		full := admission(8, 8)
		full.instance = 1
		return inTurn(eight, gap, full, refusal(8), refund(full), last)
	}
	fromMemory := func() *event { return &event{change: units{1}, used: units{8}, remembered: true} }
	own := admission(8, 8)
	overlapping := inTurn(eight, ms, admission(1, 2), admission(1, 1))
	overlapping.events[0].end = time.Second
	lost := inTurn(eight, ms, admission(8, 8), admission(8, 8))
	lost.lossTo = 2 * ms

	for name, c := range map[string]struct {
		history *history
		want    string
	}{
		"a refund makes room":           {refunded(ms, admission(1, 1)), ""},
		"overlapping calls, reordered":  {overlapping, ""},
		"a remembered refusal":          {refunded(ms, fromMemory()), ""},
		"a stale refusal by the store":  {refunded(ms, refusal(8)), "not exact"},
		"a refusal remembered too long": {refunded(time.Second, fromMemory()), "not exact"},
		"a refusal past its own refund": {inTurn(eight, ms, own, refusal(8), refund(own), fromMemory()), "not exact"},
		"a refusal with room":           {inTurn(eight, ms, admission(1, 1), refusal(1)), "not exact"},
		"a lost charge":                 {inTurn(eight, ms, admission(1, 1), admission(1, 1)), "not exact"},
		"past the limit":                {inTurn(eight, ms, localAdmission(1), admission(8, 8), admission(1, 8)), "admitted 9 of 8"},
		"a failover's loss":             {lost, ""},
		"a window apart":                {inTurn(brief, time.Second, admission(8, 8), admission(8, 8)), ""},
		"within a window":               {inTurn(brief, ms, admission(8, 8), admission(8, 8)), "admitted 16 of 8"},
		"a share":                       {inTurn(eight, ms, admission(3, 3), localAdmission(1), localAdmission(1)), ""},
		"past a share":                  {inTurn(eight, ms, admission(4, 4), localAdmission(1), localAdmission(1)), "2 admitted locally"},
		"past a share of a window":      {inTurn(brief, ms, localAdmission(1), localAdmission(1), localAdmission(1)), "3 of 8"},
		"one large request":             {inTurn(eight, ms, admission(4, 4), localAdmission(4)), ""},
		"one too large":                 {inTurn(eight, ms, admission(4, 4), localAdmission(5)), "5 admitted locally"},
		"a ban":                         {inTurn(ban, ms, admission(1, 1), banned()), ""},
		"a ban forgotten":               {inTurn(ban, ms, admission(1, 1), banned(), localAdmission(1)), "under a ban"},
	} {
		if err := c.history.check(); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}
	}
}
