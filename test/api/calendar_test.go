package api_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func TestAPeriodEndsByTheCalendar(t *testing.T) {
	for name, test := range map[string]struct {
		quota  ratelimit.Quota
		anchor string   // in the quota's zone
		times  []string // a start, and then the end of each period
	}{
		"months": {quota: ratelimit.Quota{Period: ratelimit.Monthly}, times: []string{"2028-01-31T23:59:59Z", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"}},
		"weeks":  {quota: ratelimit.Quota{Period: ratelimit.Weekly}, times: []string{"2026-12-26T12:00:00Z", "2026-12-28T00:00:00Z", "2027-01-04T00:00:00Z"}},
		"a short day": {
			quota: ratelimit.Quota{Period: ratelimit.Daily, Zone: "Europe/Berlin"},
			times: []string{"2026-03-28T12:00:00+01:00", "2026-03-29T00:00:00+01:00", "2026-03-30T00:00:00+02:00"},
		},
		"a long day": {
			quota: ratelimit.Quota{Period: ratelimit.Daily, Zone: "Europe/Berlin"},
			times: []string{"2026-10-25T00:00:00+02:00", "2026-10-26T00:00:00+01:00"},
		},
		"a skipped midnight": {
			quota: ratelimit.Quota{Period: ratelimit.Daily, Zone: "America/Santiago"},
			times: []string{"2026-09-05T12:00:00-04:00", "2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00"},
		},
		"billed on the 31st": {
			quota: ratelimit.Quota{Period: ratelimit.Monthly}, anchor: "2027-01-31T09:30:00Z",
			times: []string{"2028-02-01T00:00:00Z", "2028-02-29T09:30:00Z", "2028-03-31T09:30:00Z", "2028-04-30T09:30:00Z"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				time.Sleep(time.Until(date(t, test.times[0])))
				test.quota.Limit = 2
				l := newLimiter(t, s, ratelimit.Policy{Default: quotas{test.quota}}, ratelimit.Options{
					AnchorFor: func(_ context.Context, c ratelimit.Call, q ratelimit.Quota) (time.Time, bool) {
						assert.Equal(t, "ann", c.User)
						assert.Equal(t, test.quota, q)
						anchor, err := time.Parse(time.RFC3339, test.anchor)
						return anchor, err == nil
					},
				})
				for _, end := range test.times[1:] {
					end := date(t, end)
					assert.Equal(t, 2, admitted(t, l, ann, 3))
					w := send(l.Handler(ok), "GET /", "User", "ann")
					assert.Equal(t, fmt.Sprint(end.Unix()), w.Header().Get("X-RateLimit-Reset"))
					assert.Equal(t, fmt.Sprint(int(time.Until(end).Seconds())), w.Header().Get("Retry-After"))
					time.Sleep(time.Until(end) - time.Millisecond)
					assert.False(t, allow(t, l, ann).Allowed)
					time.Sleep(time.Millisecond)
				}
			})
		})
	}
}

func TestAChangedZoneRefillsNothingAndALateRefundFreesNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		daily := ratelimit.Quota{Limit: 1000, Period: ratelimit.Daily, Meter: "tokens", Label: "daily"}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{daily}}, metering)
		d := allow(t, l, spending(1000))
		assert.Equal(t, ratelimit.Usage{
			Label: "daily", By: "user", Limit: 1000, Used: 1000, Period: ratelimit.Daily, ResetAfter: 24 * time.Hour,
			PeriodStart: date(t, "2000-01-01T00:00:00Z"), PeriodEnd: date(t, "2000-01-02T00:00:00Z"),
		}, d.Binding)

		daily.Zone = "Asia/Tokyo"
		require.NoError(t, l.SetPolicy(ratelimit.Policy{Default: quotas{daily}}))
		time.Sleep(16 * time.Hour)
		assert.Equal(t, 8*time.Hour, allow(t, l, spending(1)).RetryAfter)
		time.Sleep(8 * time.Hour)
		assert.Equal(t, 15*time.Hour, allow(t, l, spending(300)).Binding.ResetAfter)
		require.NoError(t, l.Refund(t.Context(), d))
		assert.Equal(t, map[string]int64{"": 300}, used(t, l, ann))
	})
}

func TestARefusalByAnyKindChargesNoOther(t *testing.T) {
	for refusing := range 4 {
		eachStore(t, func(t *testing.T, s store.Store) {
			list := quotas{
				{Name: "rate", Window: time.Hour}, {Name: "month", Period: ratelimit.Monthly},
				{Name: "slots", InFlight: true}, {Name: "banning", Window: time.Hour, Ban: time.Hour},
			}
			for i := range list {
				list[i].Limit = 9
			}
			list[refusing].Limit = 1
			l := newLimiter(t, s, ratelimit.Policy{Default: list})
			assert.Equal(t, 1, admitted(t, l, ann, 3))
			assert.Equal(t, map[string]int64{"rate": 1, "month": 1, "slots": 1, "banning": 1}, used(t, l, ann))
			require.NoError(t, l.ResetAll(t.Context(), ann))
			assert.Empty(t, used(t, l, ann))
			assert.True(t, allow(t, l, ann).Allowed)
		})
	}
}

func TestCombinationsWithoutAMeaning(t *testing.T) {
	const h = time.Hour
	for want, q := range map[string]ratelimit.Quota{
		"set one of Window, Period and InFlight":   {},
		"Window and Period are both set":           {Window: h, Period: ratelimit.Daily},
		"InFlight is set beside":                   {Period: ratelimit.Daily, InFlight: true},
		"Period 9 is not":                          {Period: 9},
		`Zone "UTC" needs a Period`:                {Window: h, Zone: "UTC"},
		`Zone "Local" would differ`:                {Period: ratelimit.Daily, Zone: "Local"},
		`Zone "Berlin" is not a known`:             {Period: ratelimit.Daily, Zone: "Berlin"},
		"CountDenied has no meaning with a Period": {Period: ratelimit.Daily, CountDenied: true},
		"Lease needs InFlight":                     {Window: h, Lease: h},
		"Lease 999ms":                              {InFlight: true, Lease: 999 * time.Millisecond},
		"Lease 25h":                                {InFlight: true, Lease: 25 * h},
		"Limit 1001 is above 1,000":                {InFlight: true, Limit: 1001},
		`Plans["pro"] 1001 is above`:               {InFlight: true, Plans: map[string]int64{"pro": 1001}},
		"Meter has no meaning with InFlight":       {InFlight: true, Meter: "tokens"},
		"Statuses has no meaning":                  {InFlight: true, Statuses: []string{"401"}},
		"CountDenied has no meaning with InFlight": {InFlight: true, CountDenied: true},
		"Ban has no meaning":                       {InFlight: true, Ban: h},
		"Ban -1h":                                  {Window: h, Ban: -h},
		`Ban with By "all"`:                        {Window: h, Ban: h, By: "all"},
	} {
		q.Limit = cmp.Or(q.Limit, 1)
		_, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Routes: routes{"POST /x": {q}}}, &metering)
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, `Routes "POST /x", quota 1: `)
	}
	_, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Routes: routes{
		"a": {{Limit: 1, Name: "n", Period: ratelimit.Daily}}, "b": {{Limit: 1, Name: "n", Period: ratelimit.Daily, Zone: "Asia/Tokyo", Ban: h}},
	}}, nil)
	require.ErrorContains(t, err, `Zone is "Asia/Tokyo", but "UTC"`)
	assert.ErrorContains(t, err, "Ban is 1h0m0s, but 0s")
}

func TestClosedAdmitsOnlyTheListedPlans(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: ratelimit.Closed, Window: time.Hour, Plans: map[string]int64{"pro": 1}}}})
	d := allow(t, l, ann)
	assert.True(t, !d.Allowed && d.RetryAfter < 0 && d.Binding.Limit == 0)
	assert.Equal(t, 1, admitted(t, l, ratelimit.Call{User: "ann", Plan: "pro"}, 2))
}

func TestCallForAllRoutes(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"sms": hourly(9)}, AllRoutes: hourly(2), Exempt: []string{"GET /ping"}})
	var got []bool
	for _, route := range []string{"sms", "POST /unlisted", "GET /ping", "sms"} {
		got = append(got, allow(t, l, ratelimit.Call{User: "ann", Route: route, AllRoutes: true}).Allowed)
	}
	assert.Equal(t, []bool{true, true, true, false}, got)

	all := ratelimit.Call{User: "ann", Route: "*"}
	d, err := l.Peek(t.Context(), all)
	require.NoError(t, err)
	assert.Equal(t, []ratelimit.Usage{d.Binding}, d.Quotas)
	assert.EqualValues(t, 2, d.Binding.Used)
	require.NoError(t, l.Reset(t.Context(), all))
	assert.Equal(t, map[string]int64{"sms": 1}, used(t, l, ann))
}

func TestResetIsThePeriodsEndToTheSecond(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		time.Sleep(time.Hour + 500*time.Microsecond) // the store's clock drops the microseconds
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Period: ratelimit.Monthly}}})
		for range 3 {
			assert.Equal(t, fmt.Sprint(date(t, "2000-02-01T00:00:00Z").Unix()), send(l.Handler(ok), "GET /").Header().Get("X-RateLimit-Reset"))
		}
	})
}
