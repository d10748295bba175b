package respond

import (
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var now = time.Unix(1_800_000_000, 0)

func reportOf(binding Quota, others ...Quota) *Report {
	return &Report{Now: now, Binding: binding, X: true, Policy: append([]Quota{binding}, others...)}
}

func TestTheDraftsFieldsCountRequestsInWholeSeconds(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		quota         Quota
		policy, state string
	}{
		"under a second": {Quota{Limit: 10, Remaining: 9, Window: 100 * ms, Reset: now.Add(100 * ms)}, ";q=100;w=1", ";r=9;t=1"},
		"uneven":         {Quota{Limit: 10, Window: 300 * ms}, ";q=100;w=3", ";r=0"},
		"fractional":     {Quota{Limit: 10, Window: 1500 * ms}, ";q=20;w=3", ";r=0"},
		"a cost":         {Quota{Limit: 10000, Remaining: 5904, Cost: 4096, Window: time.Minute}, ";q=2;w=60", ";r=1"},
		"slots":          {Quota{Limit: 10, Remaining: 5, Cost: 5, InFlight: true}, `;q=2;qu="concurrent-requests"`, ";r=1"},
		"lifetime":       {Quota{Limit: 500, Remaining: 7}, ";q=500", ";r=7"},
		"a deep bucket":  {Quota{Limit: 20, Remaining: 19, Refill: 10, Window: time.Second}, ";q=20;w=2", ";r=19"},
		"a small bucket": {Quota{Limit: 5, Remaining: 4, Refill: 60, Window: time.Minute}, ";q=60;w=60", ";r=4"},
		"a huge rate":    {Quota{Limit: 1e12, Window: ms}, ";q=999999999999999;w=1", ";r=0"},
		"a huge bucket":  {Quota{Limit: 1e12, Refill: 1, Window: 1e7 * time.Second}, ";q=99999999;w=999999990000000", ";r=0"},
	} {
		h := http.Header{}
		Describe(h, reportOf(test.quota), nil)
		assert.Equal(t, `""`+test.policy, h.Get("RateLimit-Policy"), name)
		assert.Equal(t, `""`+test.state, h.Get("RateLimit"), name)
		assert.Equal(t, test.quota.Reset.IsZero(), h.Get("X-RateLimit-Reset") == "", name)
	}
}

func TestASoftQuotaIsListedOnlyWithoutAHardOne(t *testing.T) {
	hard := Quota{Name: "hard", Limit: 9}
	soft := Quota{Name: "soft", Limit: 5, Soft: true}
	for want, report := range map[string]*Report{`"hard";q=9`: reportOf(hard, soft), `"soft";q=5`: reportOf(soft)} {
		h := http.Header{}
		Describe(h, report, nil)
		assert.Equal(t, want, h.Get("RateLimit-Policy"))
	}
}

func TestStackedQuotasShowTheTighterInEitherOrder(t *testing.T) {
	rate := Quota{Name: "rate", Limit: 60, Remaining: 59}
	slots := Quota{Name: "slots", Limit: 2, Remaining: 1, InFlight: true}
	soft := Quota{Name: "soft", Limit: 1, Soft: true}
	dear := Quota{Name: "dear", Limit: 1000, Remaining: 900, Cost: 100}
	for _, pair := range [][2]Quota{{rate, slots}, {rate, soft}, {slots, soft}, {dear, rate}} {
		want := http.Header{}
		Describe(want, reportOf(pair[0]), nil)
		for first := range 2 {
			w := httptest.NewRecorder()
			var outer Watcher
			report := reportOf(pair[first])
			Describe(w.Header(), report, nil)
			outer.Start(t.Context(), w, report, false, nil)
			Describe(w.Header(), reportOf(pair[1-first]), &outer)
			outer.End(true)
			assert.Equal(t, want["X-Ratelimit-Limit"], w.Header()["X-Ratelimit-Limit"])
			assert.Equal(t, want["Ratelimit"], w.Header()["Ratelimit"])
		}
	}
}

func TestTheTightestItemOfAnUpstreamsField(t *testing.T) {
	for field, want := range map[string]int64{
		`"a";r=5;t=1, "b"; r=2`: 2, `"a\";r=0, ";r=7`: 7, `a;pk=:YQ==:;r=3`: 3,
		`limit=9, remaining=1`: -1, `"a";r=-4`: -1, `"a";r=x`: -1, ``: -1,
	} {
		got, found := readState(field, now)
		assert.Equal(t, want >= 0, found, field)
		assert.Equal(t, max(0, want), got.room, field)
	}
}

func TestRetryAfterRoundsUpAndNeverOverflows(t *testing.T) {
	for wait, want := range map[time.Duration]string{-1: "", 0: "1", time.Second: "1", time.Second + 1: "2", math.MaxInt64: "2147483647"} {
		h := http.Header{}
		Refuse(h, wait)
		assert.Equal(t, want, h.Get("Retry-After"), wait)
	}
}

func TestTheWriterCanDoExactlyWhatTheWatchedOneCan(t *testing.T) {
	for want, watched := range []http.ResponseWriter{
		writer{}, withF{}, withH{}, withFH{},
		withR{}, withFR{}, withHR{}, withFHR{},
		withP{}, withFP{}, withHP{}, withFHP{},
		withRP{}, withFRP{}, withHRP{}, withFHRP{},
	} {
		assert.EqualValues(t, want, abilitiesOf(watched))
		wa := Watcher{w: watched}
		assert.EqualValues(t, want, abilitiesOf(wa.Writer()))
	}
}

func TestWatchingAllocatesNothing(t *testing.T) {
	w := httptest.NewRecorder()
	report := reportOf(Quota{Limit: 9, Remaining: 8, Reset: now.Add(time.Minute)})
	Describe(w.Header(), report, nil)
	w.WriteHeader(http.StatusOK)
	wa := new(Watcher)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		*wa = Watcher{}
		wa.Start(t.Context(), w, report, false, nil)
		wa.Writer().WriteHeader(http.StatusOK)
		wa.End(true)
	}))
}
