package policyfile_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
)

func ExampleParse() {
	p, err := policyfile.Parse([]byte("routes:\n  POST /reports: 3 per 2 hours\n"))
	if err != nil {
		log.Fatal(err)
	}
	quota := p.Routes["POST /reports"][0]
	fmt.Println(quota.Limit, quota.Window)

	_, err = policyfile.Parse([]byte("default: 10/s; 100/min"))
	fmt.Println(err)
	// Output:
	// 3 2h0m0s
	// line 1: "10/s; 100/min": a quota has one rate and nothing after it; in place of this quota write [10/s, 100/min]
}

// A release must read what earlier ones did: never change this file.
const version1 = `default: 100/min
all_routes: [5000/hour]
exempt: [GET /healthz]
outage: local
routes:
  POST /reports: 3/2h
  /api/:
    - 10/s
    - rate: 1000/day
      plans: {pro: unlimited, anonymous: 60, banned: 0}
    - {rate: 50000/day, by: org, name: org-daily, dry_run: true}
  POST /login:
    - {rate: 5/15m, by: account, statuses: [401, 5xx], outage: deny}
  chat: {limit: 9000, window: 1m, meter: tokens, cost: 50, count_denied: true, outage: allow}
`

var want = ratelimit.Policy{
	Default: []ratelimit.Quota{ratelimit.Per(100, time.Minute)}, AllRoutes: []ratelimit.Quota{ratelimit.Per(5000, time.Hour)},
	Exempt: []string{"GET /healthz"}, Outage: ratelimit.OutageLocal,
	Routes: map[string][]ratelimit.Quota{
		"POST /reports": {ratelimit.Per(3, 2*time.Hour)},
		"/api/": {
			ratelimit.Per(10, time.Second),
			{Limit: 1000, Window: 24 * time.Hour, Plans: map[string]int64{"pro": ratelimit.Unlimited, "anonymous": 60, "banned": 0}},
			{Limit: 50000, Window: 24 * time.Hour, By: "org", Name: "org-daily", DryRun: true},
		},
		"POST /login": {{Limit: 5, Window: 15 * time.Minute, By: "account", Statuses: []string{"401", "5xx"}, Outage: ratelimit.OutageDeny}},
		"chat":        {{Limit: 9000, Window: time.Minute, Meter: "tokens", Cost: 50, CountDenied: true, Outage: ratelimit.OutageAllow}},
	},
}

func TestAFileAsPeopleTypeIt(t *testing.T) {
	for name, text := range map[string]string{
		"clean":        version1,
		"from Windows": "\ufeff" + strings.ReplaceAll(version1, "\n", "\r\n"),
		"comments":     "# limits\n---\n" + strings.ReplaceAll(version1, "\n", "  # why\n\n") + "...\n",
		"loose": strings.NewReplacer("POST /reports", "post   /reports ", "[GET /healthz]", `" get /healthz"`,
			"true", "Yes", "5xx", "5XX", "deny", "Deny", "unlimited", "Unlimited", "default", "Default").Replace(version1),
	} {
		got, err := policyfile.Parse([]byte(text))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestJSONAndAliases(t *testing.T) {
	quotas := []ratelimit.Quota{{Limit: 1000, Window: time.Hour, By: "ip"}}
	for _, text := range []string{
		"{\n\t\"routes\": {\n\t\t\"\\/a\": [{\"rate\": \"1000/h\", \"by\": \"ip\"}],\n\t\t\"b\":{\"limit\":1000,\"window\":\"1h\",\"by\":\"IP\"}\n\t}\n}",
		"routes:\n  /a: &list [&one {rate: 1000/h, by: ip}]\n  b: *list\n",
		"routes:\n  /a: &one {rate: 1000/h, by: ip}\n  b: [*one]\n",
	} {
		got, err := policyfile.Parse([]byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, map[string][]ratelimit.Quota{"/a": quotas, "b": quotas}, got.Routes)
	}
}

func TestMergeKeys(t *testing.T) {
	got, err := policyfile.Parse([]byte(`
x-strict: &strict {by: ip, outage: deny}
x-base: &base {<<: *strict, rate: 5/h}
routes:
  a: {rate: 9/h, <<: *base}
  openai/gpt-4o: {<<: [{by: all}, *base]}`))
	require.NoError(t, err)
	assert.Equal(t, map[string][]ratelimit.Quota{
		"a":             {{Limit: 9, Window: time.Hour, By: "ip", Outage: ratelimit.OutageDeny}},
		"openai/gpt-4o": {{Limit: 5, Window: time.Hour, By: "all", Outage: ratelimit.OutageDeny}},
	}, got.Routes)
}

func TestANoteMayLookLikeAComment(t *testing.T) {
	for _, note := range []string{"ticket\u00a0#12", "a // b"} {
		got, err := policyfile.Parse([]byte(`{"overrides": [{key: ann, block: true, note: ` + note + `}]}`))
		require.NoError(t, err)
		assert.Equal(t, note, got.Overrides[0].Note)
	}
}

func parseRate(text string) (ratelimit.Quota, error) {
	p, err := policyfile.Parse([]byte("default: " + strconv.QuoteToASCII(text)))
	if err != nil {
		return ratelimit.Quota{}, err
	}
	return p.Default[0], nil
}

var rates = map[string]ratelimit.Quota{
	"3/2h": ratelimit.Per(3, 2*time.Hour), "3 per 2 Hours": ratelimit.Per(3, 2*time.Hour), "3 times in 2 hours": ratelimit.Per(3, 2*time.Hour),
	"10 / second": ratelimit.Per(10, time.Second), "010 req/s": ratelimit.Per(10, time.Second), "10\u00a0/\u00a0S": ratelimit.Per(10, time.Second),
	"1000/day": ratelimit.Per(1000, 24*time.Hour), "1_000/24h": ratelimit.Per(1000, 24*time.Hour), "1,000/1d": ratelimit.Per(1000, 24*time.Hour),
	"5/1h30m": ratelimit.Per(5, 90*time.Minute), "5/1.5 hr": ratelimit.Per(5, 90*time.Minute), "5/250ms": ratelimit.Per(5, 250*time.Millisecond),
	"0/s": ratelimit.Per(ratelimit.Closed, time.Second), "10,000/month": {Limit: 10000, Period: ratelimit.Monthly}, "5 per 1 Mo": {Limit: 5, Period: ratelimit.Monthly},
	"1/week": ratelimit.Per(1, 168*time.Hour), "unlimited/min": ratelimit.Per(ratelimit.Unlimited, time.Minute), "unlimited": ratelimit.Per(ratelimit.Unlimited, 0),
}

func TestRates(t *testing.T) {
	for text, want := range rates {
		got, err := parseRate(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, cause := range map[string]string{
		"100": "needs a window", "100/": "with a unit", "100/60": "with a unit", "1/h m": "with a unit", "1/1h30": "with a unit", "1/s/s": "with a unit",
		"1/3 months": "like 90d", "1/1M": "minutes or months", "1/year": "write 365d", "1/fortnight": `unknown unit "fortnight"`,
		"1.000/s": "whole number", "1,5/s": "whole number", "-1/s": "whole number", "1k/s": "whole number", "/s": "whole number",
		"99999999999999999999/s": "above 10^12", "1/0s": "1 ms to 366 days", "1/367d": "1 ms to 366 days", "1/0.5ms": "whole milliseconds",
	} {
		_, err := parseRate(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

// Whatever is accepted is a valid quota, and means the same when written plainly.
func FuzzRate(f *testing.F) {
	for text := range rates {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		q, err := parseRate(text)
		if err != nil {
			require.Regexp(t, `^line 1: `, err.Error())
		} else if q.Limit > 0 && q.Window > 0 {
			again, err := parseRate(fmt.Sprintf("%d/%dms", q.Limit, q.Window.Milliseconds()))
			require.NoError(t, err)
			require.Equal(t, q, again)
		}
	})
}

func TestMistakesHaveFileLineAndCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	for _, test := range []struct {
		text, cause string
		line        int
	}{
		{"", "the file is empty", 1},
		{"# nothing\n---\n", "the file is empty", 1},
		{"default: 1/s\n---\ndefault: 2/s", "a second document", 2},
		{"- 1/s", "a mapping belongs here", 1},
		{"default: 1/s\ndefaults: 1/s", `unknown key "defaults"`, 2},
		{"default: 1/s\ndefault: 2/s", "repeated from line 1", 2},
		{"routes:\n  GET /a: 1/s\n  get  /a: 2/s", "repeated from line 2", 3},
		{"outage: local\ndefault:", "a value is missing", 2},
		{"default:\n  - rate: 1/s\n    dryrun: true", `unknown key "dryrun"`, 3},
		{"default:\n  - by: ip", "a quota has either a rate", 2},
		{"default: {rate: 1/s, window: 1m}", "a quota has either a rate", 1},
		{"default: {rate: 1/s, cost: 0}", "at least 1", 1},
		{"default: {rate: 1/s, dry_run: maybe}", "true or false", 1},
		{"default: {rate: 1/s, plans: {pro: 5/s}}", "whole number", 1},
		{"default: {rate: [1/s]}", "a single value", 1},
		{"default: [1,000/day]", "needs a window", 1},
		{"default: !env RATE", `the tag "!env"`, 1},
		{"default: &a {rate: 1/s, <<: *a}", "merges itself", 1},
		{"default: &a 1/s\nall_routes: {<<: *a}", "a mapping belongs here", 2},
		{"default: &a [*a]", "", 1},
		{"outage: open", "local, allow or deny", 1},
		{"routes:\n  /a: 1/s\n  /files/*: 1/s", `write "/files/"`, 3},
		{"routes:\n  /u/{id:[0-9]+}: 1/s", `write "/u/{id}"`, 2},
		{"routes:\n  default: 1/s", "top-level key", 2},
		{"routes:\n  POST: 1/s", `write "POST /"`, 2},
		{"routes:\n  POST/a: 1/s", `write "POST /a"`, 2},
		{"routes:\n  POST api/a: 1/s", "starts with a slash", 2},
		{"routes:\n  any /a: 1/s", "leave it out", 2},
		{"routes:\n  GET|POST /a: 1/s", "one method", 2},
		{"routes:\n  '*': 1/s", "not a wildcard", 2},
		{"exempt: /a,/b", "one path", 1},
		{"routes:\n  /a: []", "no quotas", 2},
		{"routes:\n  /a:\n    - 1/s\n    - 2/s", "same count", 4},
		{"routes:\n  /a: 1/s\nexempt:\n  - /b\n  - /a", "listed twice", 5},
		{"exempt: [GET /u/{id}]", "put quotes around", 1},
		{"routes:\n  a: 1/s\n\tb: 1/s", "tab character", 3},
		{"routes:\n\t/a: 1/s", "tab character", 2},
		{"routes:\n\u00a0\u00a0/a: 1/s", "no-break space (U+00A0)", 2},
		{"outage: deny\ndefault:\u00a01/s", "no-break space (U+00A0)", 2},
		{"default:\n  rate: 1/s\n\u00a0\u00a0dry_run: true", "no-break space (U+00A0)", 3},
		{"default:\n  -\u30001/s", "U+3000", 2},
		{"{\n  \"default\": \"1/s\" // why\n}", "JSON has no comments", 2},
		{"/* limits */\n{\"default\": \"1/s\"}", "JSON has no comments", 1},
		{"{\"exempt\": [\n  // probes\n  \"/a\"]}", "JSON has no comments", 2},
		{"{\"$schema\": \"https://a.test\",\n\"exempt\": \"GET /*\"}", "not a wildcard", 2},
		{"{\"default\": {\"rate\": \"1/s\", \"plans\": {\n  // paid\n  \"pro\": 5}}}", "JSON has no comments", 2},
		{"{\"overrides\": [{\"block\": true,\n  \"key\": 42 /* scraper */}]}", "JSON has no comments", 2},
		{"overrides:\n  - key: ann \u00a0# scraper\n    block: true", "the space before #", 2},
		{"routes:\n  /items/<id>: 1/s", `write "/items/{id}"`, 2},
		{"routes:\n  PSOT /x: 1/s", `write "POST /x"`, 2},
		{"routes:\n  '*.example.test/': 1/s", "an entry for each host", 2},
	} {
		require.NoError(t, os.WriteFile(path, []byte(test.text), 0o600))
		_, err := policyfile.Load(path)
		require.ErrorContains(t, err, fmt.Sprintf("%s:%d: ", path, test.line), test.text)
		assert.ErrorContains(t, err, test.cause, test.text)
	}
	_, err := policyfile.Load(path + ".missing")
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestLimits(t *testing.T) {
	lines := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	p, err := policyfile.Parse([]byte("routes:\n" + lines(10_000, "  GET /r%d/{id}: 1/s\n")))
	require.NoError(t, err)
	assert.Len(t, p.Routes, 10_000)

	for cause, text := range map[string]string{
		"larger than 1 MiB":        "default: 1/s\n" + strings.Repeat("#", 1<<20),
		"more than 10,000 routes":  "exempt: [a]\nroutes:\n" + lines(10_000, "  r%d: 1/s\n"),
		"more than 500,000 values": "default: &q {rate: 1/s, plans: {" + lines(9000, "p%d: 1, ") + "}}\nroutes:\n" + lines(9000, "  r%d: *q\n"),
		"too many mistakes":        lines(9000, "k%d: 1\n"),
		"not valid YAML":           "default: " + strings.Repeat("[", 1<<19),
	} {
		_, err := policyfile.Parse([]byte(text))
		require.ErrorContains(t, err, cause)
		assert.Less(t, len(err.Error()), 4096)
	}
}
