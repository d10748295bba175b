package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

const policyText = `
default: 100/h
all_routes: 5000/h
exempt: GET /healthz
routes:
  POST /reports: 3/2h
  /api/:
    - {rate: 1000/day, plans: {pro: 9000}}
    - {rate: 50000/day, by: org, name: org-daily, outage: deny}
  POST /api/x: {rate: 1/h, dry_run: true}
`

func writePolicy(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// command runs the program, and returns its output with runs of spaces squeezed.
func command(t *testing.T, wantCode int, redisURL string, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	code := run(t.Context(), args, redisURL, &stdout, &stderr)
	assert.Equal(t, wantCode, code, stderr.String())
	assert.Equal(t, code == 0, stderr.Len() == 0)
	assert.Equal(t, code != 0, stdout.Len() == 0)
	var squeezed []string
	for line := range strings.Lines(stdout.String() + stderr.String()) {
		squeezed = append(squeezed, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(squeezed, "\n")
}

func TestCheckAndUsage(t *testing.T) {
	good := writePolicy(t, policyText)
	assert.Contains(t, command(t, 0, "", "check", "-policy", good), "is valid: 3 limited and 1 exempt routes")
	assert.JSONEq(t, `{"routes": 3, "exempt": 1}`, command(t, 0, "", "-json", "-policy", good, "check"))
	assert.Contains(t, command(t, 1, "", "check", "-policy", writePolicy(t, "\ndefault: 5")), "policy.yaml:2: ")
	assert.Contains(t, command(t, 0, "", "-h"), "Exit codes")
	for want, args := range map[string][]string{
		"give a command":   {"stats"},
		"with -policy":     {"check"},
		"takes only flags": {"check", good},
		"not defined: -user; see ratelimit check -h": {"check", "-policy", good, "-user", "x"},
		"once, and not empty":                        {"block", "-user", "a", "-user", "b"},
		"two policy files":                           {"diff", good},
		"name=value":                                 {"status", "-key", "org"},
		"say whose usage":                            {"status", "-policy", good},
		"no Redis address":                           {"status", "-policy", good, "-user", "ann"},
		"a method and a pa":                          {"explain", "-policy", good, "-route", "/api/x"},
	} {
		assert.Contains(t, command(t, 2, "", args...), want)
	}
}

func TestEachCommandHasItsOwnHelp(t *testing.T) {
	for name := range strings.FieldsSeq("check explain diff replay version status reset block override overrides lift") {
		text := command(t, 0, "", name, "-h")
		assert.Regexp(t, `^Usage: ratelimit `+name+` `, text)
		assert.Equal(t, text, command(t, 0, "", "help", name))
		assert.Equal(t, name == "reset", strings.Contains(text, "\n-to number"), name)
		assert.Contains(t, command(t, 0, "", "help"), "\n"+name+" ")
	}
}

func TestCheckWarnsOfWhatMayNotBeMeant(t *testing.T) {
	for text, want := range map[string]string{
		"default:\n  rate: 5/day\n  ban: 1m":                                    `policy.yaml:3: .*Lockout may be what was meant: lockout: \[1m\]`,
		"exempt: [healthz]":                                                     `write "/healthz"`,
		"routes: {users/me: 1/s}":                                               `write "/users/me"`,
		"overrides: {key: a, block: true, until: 2020-01-01}":                   "Until has passed",
		"default: {rate: 5/s, plans: {pro: 9}}\noverrides: {key: a, plan: Pro}": `policy.yaml:2: .*"Pro".*the plans pro`,
	} {
		assert.Regexp(t, "warning: .*"+want, command(t, 0, "", "check", "-policy", writePolicy(t, text)))
	}
	sound := writePolicy(t, "default: [{rate: 5/h, ban: 1h}, {rate: 5/day, lockout: 1m}, {rate: 5/min, burst: 9, ban: 1s}, {rate: 5/2h, ban: 1m, count_denied: true}]")
	assert.NotContains(t, command(t, 0, "", "check", "-policy", sound), "warning")
}

func TestExplainShowsEveryField(t *testing.T) {
	path := writePolicy(t, `
routes:
  openai/gpt-4o:
    - {rate: 10/s, burst: 25, queue: 2s, plans: {pro: 15}}
    - {rate: 5/day, statuses: 401, clear_on: 2xx, lockout: [1m, 1h]}
    - {rate: unlimited/month, soft: true, alerts: [100, 80]}
    - {limit: 7, period: lifetime}`)
	assert.Equal(t, `ENTRY RATE BY DETAILS
openai/gpt-4o 15/1s user plan pro 15, burst 38, queue 2s
openai/gpt-4o 5/24h user statuses 401, lockout 1m 1h, clear on 2xx
openai/gpt-4o unlimited/calendar month user soft, alerts 80% 100%, zone UTC
openai/gpt-4o 7/lifetime user`, command(t, 0, "", "explain", "-policy", path, "-route", "openai/gpt-4o", "-plan", "pro"))
}

func TestExplain(t *testing.T) {
	explain := func(args ...string) string {
		return command(t, 0, "", append([]string{"explain", "-policy", writePolicy(t, policyText), "-route"}, args...)...)
	}
	assert.Equal(t, `ENTRY RATE BY DETAILS
POST /api/x 1/1h user dry run
/api/ 9000/24h user plan pro 9000
/api/ 50000/24h org name org-daily, outage deny
all_routes 5000/1h user`, explain("post /api//x?a=1", "-plan", "pro"))
	assert.Contains(t, explain("GET /users/{id}"), "default 100/1h")
	assert.Equal(t, `HEAD /healthz is exempt, by the entry "GET /healthz".`, explain("HEAD /healthz"))

	var got struct {
		Entry  string
		Quotas []struct{ Limit int }
	}
	require.NoError(t, json.Unmarshal([]byte(explain("POST /reports", "-json")), &got))
	assert.Equal(t, "POST /reports", got.Entry)
	assert.Equal(t, []struct{ Limit int }{{3}, {5000}}, got.Quotas)
}

func TestStatusAndReset(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (string, redis.UniversalClient){
		"server": func(t *testing.T) (string, redis.UniversalClient) {
			server := redistest.Start(t)
			return server.Addr, server.Client()
		},
		"cluster": func(t *testing.T) (string, redis.UniversalClient) {
			cluster := redistest.StartCluster(t, 3)
			return "redis://" + cluster.Masters[0].Addr, cluster.Client()
		},
		"sentinel": func(t *testing.T) (string, redis.UniversalClient) {
			master := redistest.Start(t)
			address := "redis://" + redistest.StartSentinel(t, master, redistest.StartReplica(t, master)).Addr
			assert.Contains(t, command(t, 2, address, "status", "-policy", writePolicy(t, "{}"), "-user", "ann"), "master_name")
			return address + "?master_name=main", master.Client()
		},
	} {
		t.Run(name, func(t *testing.T) {
			address, client := start(t)
			path := writePolicy(t, policyText)
			policy, err := policyfile.Load(path)
			require.NoError(t, err)
			opts := policytext.Options(policy)
			opts.Timeout = 10 * time.Second
			service, err := ratelimit.New(redisstore.New(client, &redisstore.Options{Prefix: "app"}), policy, opts)
			require.NoError(t, err)
			service.Limit("in-code", ratelimit.Per(1, time.Minute))
			for _, route := range []string{"POST /reports", "POST /reports", "POST /reports", "GET /api/y", "evil\x1b[2J", "in-code"} {
				for _, user := range []string{"ann", "bob"} {
					_, err := service.Allow(t.Context(), ratelimit.Call{Route: route, User: user, Keys: map[string]string{"org": "acme"}})
					require.NoError(t, err)
				}
			}
			run := func(code int, args ...string) string {
				return command(t, code, address, append(args, "-policy", path, "-prefix", "app")...)
			}

			assert.Regexp(t, `^ROUTE QUOTA USED LIMIT NEXT FREE SLOT
/api/ user per 24h 1 9000 now
POST /reports user per 2h 3 3 in (2h|1h59m\d+s)
"evil\\x1b\[2J" user per 1h 1 100 now
Counts not shown.*: 1\.
The policy counts other identities.*$`, run(0, "status", "-user", "ann", "-plan", "pro"))
			assert.Contains(t, run(2, "status", "-key", "team=a"), `unknown key "team"`)
			assert.Contains(t, run(0, "reset", "-user", "ann", "-route", "POST /reports"), "Counts cleared: 1.")
			assert.Contains(t, run(0, "reset", "-user", "ann"), "Counts cleared: 3.")
			assert.Regexp(t, `^No usage under the prefix "app"\.`, run(0, "status", "-user", "ann"))

			_, err = service.Allow(t.Context(), ratelimit.Call{User: "ann"}) // as a service without Options.Route would
			require.NoError(t, err)
			assert.Regexp(t, `\(default\) user per 1h 1 100 now\nThe all_routes`, run(0, "status", "-user", "ann", "-route", "GET /other"))
			assert.Contains(t, run(0, "reset", "-user", "ann", "-route", "GET /other"), "Counts cleared: 1.")

			var got struct{ Counts []row }
			require.NoError(t, json.Unmarshal([]byte(run(0, "status", "-user", "bob", "-key", "org=acme", "-json")), &got))
			require.Len(t, got.Counts, 4)
			assert.Equal(t, "org-daily", got.Counts[1].Name)
			assert.EqualValues(t, 2, got.Counts[1].Used)
		})
	}
}

func TestFailuresHideThePassword(t *testing.T) {
	const password = "hunter2"
	path := writePolicy(t, policyText)
	server := redistest.Start(t, "--requirepass", "right")
	nowhere := redistest.FreeAddr(t)
	for address, want := range map[string]int{
		"redis://:hunter2@" + server.Addr: 3, "redis://:hunter2@" + nowhere: 3, "redis://" + server.Addr: 3,
		"redis://:hunter2%zz@" + nowhere: 2, "redis://a:1/hunter2@" + nowhere: 2, "http://:hunter2@" + nowhere: 2, "redis://:hunter2@": 2,
	} {
		assert.NotContains(t, command(t, want, "", "status", "-policy", path, "-user", "ann", "-redis", address), password, address)
	}
	address := "redis://:hunter2@" + nowhere
	assert.NotContains(t, command(t, 0, address, "-h")+command(t, 2, "", "status", address)+command(t, 2, "", address)+
		command(t, 1, "", "status", "-policy", address)+command(t, 2, "", "status", "-key", address), password)
}

func TestCheckWarnsOfACostThatNeverFits(t *testing.T) {
	check := func(quota string) string {
		return command(t, 0, "", "check", "-policy", writePolicy(t, "default: {"+quota+"}"))
	}
	for quota, want := range map[string]string{
		"rate: 9/s, burst: 2, cost: 3":                   "Cost 3 is above the burst of 2, so no request fits",
		"rate: 2/month, cost: 3":                         "Cost 3 is above the limit of 2,",
		"in_flight: 2, cost: 3":                          "Cost 3 is above the limit of 2,",
		"rate: 9/s, cost: 3, plans: {free: 2}":           `the limit of 2 on the plan "free"`,
		"rate: 9/s, burst: 3, cost: 3, plans: {free: 5}": `the burst of 2 on the plan "free"`,
	} {
		assert.Contains(t, check(quota), want)
	}
	for _, quota := range []string{
		"rate: 1/s, burst: 3, cost: 3", "rate: 3/s, cost: 3, plans: {free: 0, pro: unlimited}",
		"rate: 2/month, cost: 3, soft: true", "rate: 2/s, cost: 3, meter: tokens",
	} {
		assert.NotContains(t, check(quota), "warning")
	}
}
