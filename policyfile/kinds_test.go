package policyfile_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/memstore"
)

const everyKind = `dry_run: true
all_routes:
  - {rate: 10000/month, zone: Europe/Berlin, label: monthly}
  - {limit: 500, period: day}
  - 900/week
routes:
  POST /exports: {in_flight: 2, lease: 1 min}
  POST /login: {rate: 5/15m, statuses: 401, ban: 1h}
  /beta/: {rate: 0/s, plans: {pro: 5, free: 0}}
  dry_run: 1/s
  overrides: 2/s
overrides:
  - {by: ip, key: 203.0.113.0/24, block: true, note: scraper}
  - {key: 007, factor: 1.5, until: 2030-01-07}
  - {by: org, key: acme, plan: pro, until: 2030-01-07T09:00:00+01:00}
  - {by: All, exempt: yes, until: 2030-01-07 08:00}
`

func TestEveryKind(t *testing.T) {
	day := time.Date(2030, 1, 7, 0, 0, 0, 0, time.UTC)
	got, err := policyfile.Parse([]byte(everyKind))
	require.NoError(t, err)
	assert.Equal(t, ratelimit.Policy{
		DryRun: true,
		AllRoutes: []ratelimit.Quota{
			{Limit: 10000, Period: ratelimit.Monthly, Zone: "Europe/Berlin", Label: "monthly"},
			{Limit: 500, Period: ratelimit.Daily},
			ratelimit.Per(900, 168*time.Hour),
		},
		Routes: map[string][]ratelimit.Quota{
			"POST /exports": {{Limit: 2, InFlight: true, Lease: time.Minute}},
			"POST /login":   {{Limit: 5, Window: 15 * time.Minute, Statuses: []string{"401"}, Ban: time.Hour}},
			"/beta/":        {{Limit: ratelimit.Closed, Window: time.Second, Plans: map[string]int64{"pro": 5, "free": 0}}},
			"dry_run":       {ratelimit.Per(1, time.Second)},
			"overrides":     {ratelimit.Per(2, time.Second)},
		},
		Overrides: []ratelimit.Override{
			{By: "ip", Key: "203.0.113.0/24", Block: true, Note: "scraper"},
			{Key: "007", Factor: 1.5, Until: day},
			{By: "org", Key: "acme", Plan: "pro", Until: day.Add(8 * time.Hour)},
			{By: "all", Exempt: true, Until: day.Add(8 * time.Hour)},
		},
	}, got)
}

func TestSellingDefendingAndShaping(t *testing.T) {
	got, err := policyfile.Parse([]byte(`
default:
  - {rate: 100/month, soft: true, alerts: [80%, 100], label: monthly}
  - {limit: 5, period: lifetime}
  - {rate: 5/day, statuses: 401, lockout: [1m, 1h 30m], clear_on: 2XX}
  - {rate: 10/s, burst: 20, queue: 2s}
overrides: {key: ann, quota: monthly, extra: "5,000"}`))
	require.NoError(t, err)
	assert.Equal(t, ratelimit.Policy{
		Default: []ratelimit.Quota{
			{Limit: 100, Period: ratelimit.Monthly, Soft: true, Alerts: []int{80, 100}, Label: "monthly"},
			{Limit: 5, Period: ratelimit.Lifetime},
			{Limit: 5, Window: 24 * time.Hour, Statuses: []string{"401"}, Lockout: []time.Duration{time.Minute, 90 * time.Minute}, ClearOn: []string{"2xx"}},
			{Limit: 10, Window: time.Second, Burst: 20, Queue: 2 * time.Second},
		},
		Overrides: []ratelimit.Override{{Key: "ann", Quota: "monthly", Extra: 5000}},
	}, got)
}

func TestMistakesNameLineFieldAndCure(t *testing.T) {
	for text, want := range map[string]string{
		"default:\n  rate: 9/day\n  zone: UTC":                            `^line 3: zone: .* a limit and a period`,
		"default:\n  rate: 9/month\n  zone: Berlin":                       `^line 3: .*Zone "Berlin" .*Europe/Berlin`,
		"default:\n  limit: 9\n  window: month":                           `^line 3: window "month": .*period: month`,
		"default:\n  limit: 9\n  period: year":                            `^line 3: period "year": .*day, week or month`,
		"default:\n  rate: 9/day\n  period: day":                          `^line 2: .*this one has rate and period$`,
		"default:\n  in_flight: true":                                     `^line 2: in_flight "true": write how many`,
		"default:\n  in_flight: 2\n  lease: 30":                           `^line 3: lease "30": .*with a unit`,
		"default:\n  in_flight: 2\n  count_denied: true":                  `^line 3: .*CountDenied .*remove it`,
		"default:\n  rate: 1/s\n  by: all\n  ban: 1h":                     `^line 4: .*remove Ban`,
		"routes:\n  /a: 1/s\n  dry_run: true":                             `line 3: "dry_run": .*not indented`,
		"overrides:\n  - {key: a, block: true}\n  - {key: b}":             `^line 3: Override 2: set exactly one`,
		"overrides:\n  - key: a\n    factor: 1,5":                         `^line 3: factor "1,5": .*0\.5`,
		"overrides:\n  - key: a\n    factor: 0":                           `^line 3: factor "0": .*block`,
		"overrides:\n  - key: a\n    until: 01/02/2030":                   `^line 3: until "01/02/2030": .*year first`,
		"overrides:\n  - key: a\n    until: 2030-02-30":                   `^line 3: until .*a date that exists`,
		"default:\n  rate: 9/day\n  alerts: 80":                           `^line 3: alerts: .* a limit and a period`,
		"default:\n  rate: 9/month\n  alerts: 80, 100":                    `^line 3: alerts .*\[80, 100\]`,
		"default:\n  rate: 9/h\n  lockout: 1m 10m 1h":                     `^line 3: lockout .*as a list`,
		"default:\n  rate: 9/h\n  clear_on: 2xx":                          `^line 3: .*ClearOn needs Statuses`,
		"default: 9/lifetime":                                             `period: lifetime`,
		"default: 1/s; 2/sec":                                             `same window; keep one`,
		"{\"default\":\n{\"name\": \"\\ud83d\\ude00\",\n\"rate\": null}}": `^line 3: a value is missing`,
	} {
		_, err := policyfile.Parse([]byte(text))
		require.Error(t, err, text)
		assert.Regexp(t, want, err.Error())
	}
}

func TestTheHintForSeveralRatesWorksWhenPasted(t *testing.T) {
	want := []ratelimit.Quota{ratelimit.Per(10, time.Second), ratelimit.Per(1000, 90*time.Minute)}
	for _, rates := range []string{
		"10/s; 1000/90min", "10/s,1,000/1h 30m", "10 per second and 1000 per 90 minutes", "10/s 1000/90m;", "10/s | 1000/1.5h", "10/s + 1_000/90m",
	} {
		for _, file := range []string{"default: %s", "default:\n  - %s"} {
			for _, quota := range []string{rates, `{rate: "` + rates + `"}`} {
				_, err := policyfile.Parse(fmt.Appendf(nil, file, quota))
				require.Error(t, err, quota)
				_, hint, _ := strings.Cut(err.Error(), " write ")
				p, err := policyfile.Parse(fmt.Appendf(nil, file, hint))
				require.NoError(t, err, quota)
				assert.Equal(t, want, p.Default, quota)
			}
		}
	}
}

func TestJSONThatIsNotYAML(t *testing.T) {
	long := strings.Repeat("p", 2000)
	for text, want := range map[string]string{
		`"\ud83d\ude00":`: "😀", `"` + long + `":`: long, "\"a\"\n:": "a", "\"a\x7f\u0080\ufffeb\":": "a\x7f\u0080\ufffeb",
	} {
		p, err := policyfile.Parse([]byte("\ufeff\t" + `{"$schema": "x", "dry_run": true, "default": [{"limit": 1, "window": "1s", "plans": {` + text + ` 5}}]}`))
		require.NoError(t, err, text)
		assert.Equal(t, ratelimit.Policy{DryRun: true, Default: []ratelimit.Quota{{Limit: 1, Window: time.Second, Plans: map[string]int64{want: 5}}}}, p)
	}
	rapid.Check(t, func(t *rapid.T) {
		note := strings.TrimSpace(rapid.StringN(0, 100, -1).Draw(t, "note"))
		quoted, err := json.Marshal(note)
		require.NoError(t, err)
		p, err := policyfile.Parse(fmt.Appendf(nil, `{"overrides": [{"key": "a", "block": true, "note": %s}]}`, quoted))
		require.NoError(t, err)
		require.Equal(t, note, p.Overrides[0].Note)
	})
}

func TestADryRunInDefaultCountsEachRouteApart(t *testing.T) {
	p, err := policyfile.Parse([]byte("default: [10/min, {rate: 1/min, dry_run: true}]"))
	require.NoError(t, err)
	l, err := ratelimit.New(memstore.New(nil), p, nil)
	require.NoError(t, err)
	for i, route := range []string{"a", "b", "a"} {
		d, err := l.Allow(t.Context(), ratelimit.Call{Route: route, User: "ann"})
		require.NoError(t, err)
		assert.True(t, d.Allowed)
		assert.Equal(t, i == 2, d.Quotas[1].Exceeded, i)
	}
}

func TestWatcherReportsEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{}, nil)
		require.NoError(t, err)
		reports := make(chan error, 10)
		w := policyfile.Watcher{Path: path, Limiter: l, Logger: slog.New(slog.DiscardHandler), OnReload: func(err error) { reports <- err }}
		go w.Run(t.Context())
		require.ErrorIs(t, <-reports, os.ErrNotExist)
		require.NoError(t, os.WriteFile(path, []byte("default: 7/s"), 0o600))
		require.NoError(t, <-reports)
		require.NoError(t, os.WriteFile(path, []byte("default:\n  rate: 8/s\n  by: team"), 0o600))
		require.ErrorContains(t, <-reports, "policy.yaml:3")
		time.Sleep(time.Minute)
		assert.Empty(t, reports)
		assert.EqualValues(t, 7, l.Policy().Default[0].Limit)
	})
}
