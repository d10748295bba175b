package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func writeFile(tb testing.TB, text string) string {
	path := filepath.Join(tb.TempDir(), "file")
	require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func line(second int, ip, user, request string, status int) string {
	at := noon.Add(time.Duration(second) * time.Second).Format("02/Jan/2006:15:04:05 -0700")
	return fmt.Sprintf("%s - %s [%s] \"%s HTTP/1.1\" %d 5\n", ip, user, at, request, status)
}

// lines returns a request of one address for each second.
func lines(request string, status int, seconds ...int) (log string) {
	for _, second := range seconds {
		log += line(second, "192.0.2.1", "-", request, status)
	}
	return log
}

func execute(ctx context.Context, stdin io.Reader, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = Main(ctx, args, stdin, &out, &errs)
	return code, out.String(), errs.String()
}

func replay(t *testing.T, p ratelimit.Policy, log string) *report {
	r, err := newRun(p, 64)
	require.NoError(t, err)
	c := &command{logs: []string{"-"}, stdin: strings.NewReader(log)}
	require.NoError(t, c.replay(t.Context(), r))
	return r.report(10)
}

func TestKindsOfQuota(t *testing.T) {
	const minute, hour = time.Minute, 3600
	type quota = ratelimit.Quota
	for name, c := range map[string]struct {
		quota                 quota
		log                   string
		refused, banned, peak int64
	}{
		"sliding":      {quota{Limit: 2, Window: minute}, lines("GET /", 200, 0, 1, 59, 60, 61), 1, 0, 3},
		"out of order": {quota{Limit: 1, Window: minute}, lines("GET /", 200, 120, 0, 60), 0, 0, 1},
		"logged 429":   {quota{Limit: 1, Window: minute}, lines("GET /", 429, 0, 1), 1, 0, 2},
		"cost":         {quota{Limit: 5, Window: minute, Cost: 2, Meter: "m", By: "org"}, lines("GET /", 200, 0, 1, 2), 1, 0, 6},
		"plans":        {quota{Limit: 5, Window: minute, Plans: map[string]int64{"anonymous": 1}}, lines("GET /", 200, 0, 1), 1, 0, 2},
		"statuses": {
			quota{Limit: 2, Window: minute, Statuses: []string{"401"}},
			lines("GET /", 200, 0, 1, 2) + lines("GET /", 401, 3, 4, 5), 1, 0, 3,
		},
		"ban": {quota{Limit: 1, Window: minute, Ban: time.Hour}, lines("GET /", 200, 0, 1, 600, hour+1), 2, 2, 2},
		"calendar": { // Midnight in Tokyo is three hours after noon in UTC.
			quota{Limit: 2, Period: ratelimit.Daily, Zone: "Asia/Tokyo"},
			lines("GET /", 200, 0, 1, 3*hour-1, 3*hour, 3*hour+1), 1, 0, 3,
		},
		"lifetime": {quota{Limit: 2, Period: ratelimit.Lifetime}, lines("GET /", 200, 0, 1, 9000*hour), 1, 0, 3},
		"bucket":   {quota{Limit: 1, Window: 10 * time.Second, Burst: 2}, lines("GET /", 200, 0, 0, 5, 10, 100), 1, 0, 3},
		"lock-outs grow, and end with an empty count": {
			quota{Limit: 1, Window: 24 * time.Hour, Statuses: []string{"401"}, Lockout: []time.Duration{minute, time.Hour}},
			lines("GET /", 401, 0, 30, 61, 200), 2, 2, 4,
		},
		"a right password clears": {
			quota{Limit: 2, Window: minute, Statuses: []string{"401"}, ClearOn: []string{"2xx"}},
			strings.ReplaceAll(lines("GET /", 401, 0)+lines("GET /", 200, 1)+lines("GET /", 401, 2, 3), "- -", "- ann"), 0, 0, 2,
		},
		"but not an address": {
			quota{Limit: 2, Window: minute, Statuses: []string{"401"}, ClearOn: []string{"2xx"}},
			lines("GET /", 401, 0) + lines("GET /", 200, 1) + lines("GET /", 401, 2, 3), 1, 0, 3,
		},
		"in flight": {quota{Limit: 1, InFlight: true}, lines("GET /", 200, 0, 0, 0), 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			got := replay(t, ratelimit.Policy{AllRoutes: []quota{c.quota}}, c.log)
			require.Len(t, got.Quotas, 1)
			q := got.Quotas[0]
			assert.Equal(t, []int64{c.refused, c.refused, c.banned}, []int64{got.Refused, q.Refused, q.Banned})
			if c.peak == 0 {
				assert.Nil(t, q.PeakDemand)
				assert.Contains(t, strings.Join(got.Notes, ""), "in-flight quotas never fill")
			} else {
				assert.Equal(t, c.peak, q.PeakDemand.Highest)
			}
		})
	}
}

func TestASoftQuotaShowsItsOverage(t *testing.T) {
	soft := ratelimit.Quota{Limit: 3, Period: ratelimit.Monthly, Cost: 2, Soft: true}
	got := replay(t, ratelimit.Policy{Default: []ratelimit.Quota{soft, ratelimit.Per(3, time.Minute)}}, lines("GET /", 200, 0, 1, 2, 3))
	var text strings.Builder
	require.NoError(t, got.printText(&text))
	assert.Regexp(t, `3/calendar month by user \(soft\) +4 +0 \(overage 3\) +0`, text.String())
	assert.EqualValues(t, 1, got.Refused)
}

// If the replay really slept, these would take minutes.
func TestQueuesServeLate(t *testing.T) {
	type quotas = []ratelimit.Quota
	const ten, minute = 10 * time.Second, time.Minute
	burst := strings.Repeat(lines("GET /", 200, 0), 20)
	for name, c := range map[string]struct {
		quotas        quotas
		log           string
		late, refused int64
		longest       float64
	}{
		"sliding":      {quotas{{Limit: 2, Window: ten, Queue: minute}}, burst, 12, 6, 60},
		"by all":       {quotas{{Limit: 2, Window: ten, Queue: minute, By: "all"}}, burst, 12, 6, 60},
		"by a key":     {quotas{{Limit: 2, Window: ten, Queue: minute, By: "org"}}, burst, 12, 6, 60},
		"bucket":       {quotas{{Limit: 1, Window: ten, Burst: 3, Queue: 45 * time.Second}}, burst, 4, 13, 40},
		"in order":     {quotas{{Limit: 1, Window: ten, Queue: minute}}, lines("GET /", 200, 0, 1, 10, 40), 2, 0, 10},
		"too long":     {quotas{{Limit: 1, Window: minute, Queue: ten}}, lines("GET /", 200, 0, 49, 50), 1, 1, 10},
		"no ban":       {quotas{{Limit: 1, Window: ten, Queue: minute, Ban: time.Hour}}, lines("GET /", 200, 0, 1, 30), 1, 0, 9},
		"one has none": {quotas{{Limit: 1, Window: ten, Queue: minute}, ratelimit.Per(1, 5*time.Second)}, lines("GET /", 200, 0, 1, 6), 1, 1, 4},
		"full":         {quotas{{Limit: 600, Window: ten, Queue: minute}}, strings.Repeat(burst, 100), 1000, 400, 20},
	} {
		for _, p := range []ratelimit.Policy{{Default: c.quotas}, {AllRoutes: c.quotas}, {Routes: map[string]quotas{"GET /{$}": c.quotas}}} {
			got := replay(t, p, c.log)
			assert.Equal(t, []int64{c.late, c.refused}, []int64{got.ServedLate, got.Refused}, name)
			assert.Equal(t, c.longest, got.LongestWaitSeconds, name)
		}
	}
}

func TestDryRuns(t *testing.T) {
	log := lines("GET /", 200, 0, 1, 2, 3)
	quotas := []ratelimit.Quota{ratelimit.Per(3, time.Minute), {Limit: 1, Window: time.Minute, DryRun: true}}
	for _, whole := range []bool{false, true} {
		got := replay(t, ratelimit.Policy{Default: quotas, DryRun: whole}, log)
		assert.Equal(t, []int64{1, 2}, []int64{got.Refused, got.DryRunRefused})
		require.Len(t, got.Quotas, 2)
		assert.True(t, got.Quotas[0].DryRun)
		assert.Equal(t, []int64{3, 1}, []int64{got.Quotas[0].Refused, got.Quotas[1].Refused})
		assert.Equal(t, whole, strings.Contains(strings.Join(got.Notes, ""), "The policy is a dry run"))
	}
}

func TestOverridesGoByTheLogsClock(t *testing.T) {
	got := replay(t, ratelimit.Policy{
		Default: []ratelimit.Quota{ratelimit.Per(1, time.Minute)},
		Overrides: []ratelimit.Override{
			{By: "ip", Key: "192.0.2.0/24", Block: true, Until: noon.Add(time.Minute)},
			{Key: "ann", Exempt: true},
			{By: "org", Key: "acme", Block: true},
		},
	}, lines("GET /", 200, 0, 59, 60)+strings.Repeat(line(0, "::1", "ann", "GET /", 200), 5))
	assert.Equal(t, []int64{2, 2, 1}, []int64{got.Refused, got.Blocked, got.CallersRefused})
	assert.EqualValues(t, 5, got.Quotas[0].PeakDemand.Highest)
}

func TestRoutesShareANamedCount(t *testing.T) {
	shared := []ratelimit.Quota{{Name: "writes", Limit: 1, Window: time.Minute}}
	got := replay(t, ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"PUT /a/{id}": shared, "PUT /b": shared, "/c": shared, "sms": shared}},
		lines("PUT /a/1?x", 200, 0)+lines("PUT /%62", 200, 1)+lines("GET /b", 200, 2))
	require.Len(t, got.Quotas, 1)
	q := got.Quotas[0]
	assert.Equal(t, "(shared)", q.Entry)
	assert.Equal(t, []int64{2, 1, 2}, []int64{q.Requests, q.Refused, q.PeakDemand.Highest})
	assert.Subset(t, got.Notes, []string{"No request matched: /c.", "Routes with plain names match no URL: sms."})
}

func TestWhoIsOneCaller(t *testing.T) {
	var log string
	for _, ip := range []string{"2001:db8::1", "2001:db8::2", "192.0.2.1", "::ffff:192.0.2.1", "a.example", "a.example", "b.example"} {
		log += line(0, ip, "-", "GET /", 200)
	}
	log += line(0, "10.0.0.1", "ann", "GET /", 200) + line(0, "10.0.0.2", "ann", "GET /", 200)
	var names []string
	for _, c := range replay(t, ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(1, time.Minute)}}, log).Callers {
		names = append(names, c.String())
	}
	assert.Equal(t, []string{"ip 192.0.2.1", "ip 2001:db8::/64", "ip a.example", "user ann"}, names)
}

func slidingRule(window time.Duration) *rules.Rule {
	return &rules.Rule{Kind: rules.Sliding, Quota: policy.Quota{Window: window, Cost: 1}}
}

func TestDemandAgreesWithAPlainCount(t *testing.T) {
	random, d := rand.New(rand.NewPCG(1, 2)), newDemand()
	times, want := map[caller][]int64{}, map[uint64]int64{}
	for now := int64(0); now < 20_000; now += random.Int64N(3) {
		c := caller{Name: fmt.Sprint(random.IntN(1 + random.IntN(500)))}
		d.add(c, slidingRule(100*time.Millisecond), now)
		times[c] = append(times[c], now)
		var inWindow int64
		for _, at := range times[c] {
			inWindow += oneIf(at > now-100)
		}
		want[digest(c)] = max(want[digest(c)], inWindow)
	}
	assert.Equal(t, want, d.sample)
}

func TestDemandIsBounded(t *testing.T) {
	d, rule := newDemand(), slidingRule(time.Minute)
	for i := range int64(3 * maxSample) {
		for range 1 + 4*oneIf(i%20 == 0) {
			d.add(caller{Name: fmt.Sprint(i)}, rule, i*1000)
		}
	}
	assert.Less(t, len(d.live), 300)
	assert.LessOrEqual(t, len(d.sample), maxSample)
	got := d.describe()
	assert.InEpsilon(t, 3*maxSample, got.Callers, 0.02)
	assert.Equal(t, peakDemand{got.Callers, 1, 5, 5, caller{Name: "0"}, true}, *got)

	d = newDemand()
	for now := range int64(200_000) {
		d.add(caller{}, rule, now)
	}
	assert.Less(t, len(d.live[caller{}].charges), 2*exactCharges+2)
	assert.GreaterOrEqual(t, d.highest, int64(60_000))
	assert.LessOrEqual(t, d.highest, int64(60_060))
}

func TestCommand(t *testing.T) {
	policy := writeFile(t, "all_routes: 2/min")
	newer := writeFile(t, lines("GET /", 200, 2, 3)+"bad \x1b[2J\n")
	older := lines("GET /", 200, 0, 1) + strings.Repeat(line(1, "2001:db8::1", `a\x1b`, "GET /", 200), 3)

	code, stdout, stderr := execute(t.Context(), strings.NewReader(older), newer, "-policy", policy, "-", newer)
	require.Equal(t, 0, code, stderr)
	assert.Empty(t, stderr)
	assert.Equal(t, `Replayed 7 requests from 2026-03-01 12:00:00 to 2026-03-01 12:00:03 UTC.
Refused 3 (42.9%) from 2 callers.
Skipped 1 line.
The first unreadable one is LOG:3, where the line is not in Common or Combined format, and is not a JSON object; describe it with -format:
  "bad \x1b[2J"

Refusals by quota:
ENTRY       QUOTA         REQUESTS  REFUSED  CALLERS REFUSED
all_routes  2/1m by user  7         3        2

Peak demand of a caller in one window or period, refused requests included:
ENTRY       QUOTA         CALLERS  MEDIAN  P99  HIGHEST  HIGHEST BY
all_routes  2/1m by user  2        3       4    4        ip 192.0.2.1

Callers most affected:
CALLER        REFUSED  FIRST                LAST
ip 192.0.2.1  2        2026-03-01 12:00:02  2026-03-01 12:00:03
"user a\x1b"  1        2026-03-01 12:00:01  2026-03-01 12:00:01

Notes:
- A log does not tell plans, metered costs or the durations of handlers.
`, strings.ReplaceAll(stdout, newer, "LOG"))

	_, stdout, _ = execute(t.Context(), strings.NewReader(older+"bad"), "-policy", policy, "-json", "-top", "0")
	var got map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(stdout), &got))
	for key, want := range map[string]string{"requests": "5", "refused": "1", "callers_refused": "1", "skipped": "1", "callers": "[]"} {
		assert.Equal(t, want, string(got[key]), key)
	}
}

func TestFailures(t *testing.T) {
	policy := writeFile(t, "all_routes: 2/min")
	for _, c := range []struct {
		code int
		text string
		args []string
	}{
		{0, "-time-field", []string{"-h"}},
		{1, "fortnight", []string{"-policy", writeFile(t, "default: 2/fortnight")}},
		{2, "give the policy file", nil},
		{2, "-nope", []string{"-nope"}},
		{2, "not 1 to 128", []string{"-policy", policy, "-ipv6-prefix", "129"}},
		{2, "neither an address nor a network", []string{"-policy", policy, "-trusted-proxy", "10.0.0.0/8,lb"}},
		{2, "single quotes", []string{"-policy", policy, "-format", ` - [] ""`}},
		{2, "missing.log", []string{"-policy", policy, "missing.log"}},
		{2, "cannot read", []string{"-policy", policy, t.TempDir()}},
		{2, "no line of", []string{"-policy", policy, policy}},
		{2, "stdin is empty", []string{"-policy", policy}},
	} {
		code, stdout, stderr := execute(t.Context(), strings.NewReader(""), c.args...)
		assert.Equal(t, c.code, code, c.text)
		assert.Contains(t, stdout+stderr, c.text)
	}
}

func TestInterruptEndsAWaitForInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	stdin, w := io.Pipe()
	defer func() { assert.NoError(t, stdin.Close()) }()
	go func() {
		fmt.Fprint(w, lines("GET /", 200, 0))
		cancel()
	}()
	code, stdout, _ := execute(ctx, stdin, "-policy", writeFile(t, "default: 1/s"))
	assert.Equal(t, exitInterrupted, code)
	assert.Empty(t, stdout)
}

func TestAProxyThatMakesMostOfALogIsNamed(t *testing.T) {
	for want, ips := range map[string][]string{
		"66% of the requests come from the private address 10.0.0.1.":             {"10.0.0.1", "10.0.0.1", "192.0.2.1"},
		"66% of the requests come from the private addresses 10.0.0.1, 10.0.0.2.": {"10.0.0.1", "10.0.0.2", "192.0.2.1"},
		"A log does not tell": {"10.0.0.1", "192.0.2.1", "192.0.2.1"},
	} {
		var log string
		for _, ip := range ips {
			log += line(0, ip, "-", "GET /", 200)
		}
		assert.Contains(t, replay(t, ratelimit.Policy{}, log).Notes[0], want)
	}
}

func TestACallerThatIsATrustedProxyIsNoted(t *testing.T) {
	const log = `{"time":1772366400,"ip":"198.51.100.1","xff":"203.0.113.7","path":"/"}`
	path := writeFile(t, "default: 1/s")
	for field, noted := range map[string]bool{"xff": false, "mistyped": true} {
		_, stdout, _ := execute(t.Context(), strings.NewReader(log),
			"-policy", path, "-trusted-proxy", "198.51.100.0/24", "-ip-field", "ip", "-forwarded-field", field)
		assert.Equal(t, noted, strings.Contains(stdout, "Requests counted by a trusted proxy's own address: 1."), stdout)
	}
}

// TestTheManualsFormats takes each server's flags from the page.
func TestTheManualsFormats(t *testing.T) {
	const (
		tail     = `[01/Mar/2026:12:00:00 +0000] "POST /a?b=c HTTP/1.1" 401 5`
		combined = `CLIENT - - ` + tail + ` "-" "curl/8.5 (x)"`
	)
	samples := map[string]string{
		"nginx, Apache: Common, Combined": combined,
		"nginx: main":                     `10.0.0.1 - - ` + tail + ` "-" "a \"b\" c" "192.0.2.9, CLIENT"`,
		"Apache: X-Forwarded-For first":   `192.0.2.9, CLIENT, 10.0.0.2 10.0.0.1 - - ` + tail,
		"Caddy, Traefik: JSON": `{"ts":1772366400.0,"request":{"remote_ip":"10.0.0.1","client_ip":"10.0.0.1","method":"POST","uri":"/a",` +
			`"headers":{"X-Forwarded-For":["192.0.2.9","CLIENT"]}},"status":401}` + "\n" +
			`{"ClientAddr":"10.0.0.1:37","ClientHost":"192.168.1.5, CLIENT","DownstreamStatus":401,"RequestMethod":"POST",` +
			`"RequestPath":"/a","StartUTC":"2026-03-01T12:00:00Z"}`,
		"Traefik: text": combined + ` 17 "web@docker" "http://172.17.0.3:80" 2ms`,
		"AWS ALB": `h2 2026-03-01T12:00:00.000641Z app/lb/50dc CLIENT:2817 10.0.0.1:80 0.000 0.001 0.000 401 401 34 366 ` +
			`"POST https://example.com:443/a?b=c HTTP/2.0" "curl/8.5" - -`,
		"CloudFront": "#Version: 1.0\n#Fields: date time\n" +
			strings.ReplaceAll("2026-03-01 12:00:00 LAX1 392 CLIENT POST d1.cloudfront.net /a 401 - curl/8.5 b=c - Error x", " ", "\t"),
		"Envoy": `[2026-03-01T12:00:00.000Z] "POST /a HTTP/2" 401 - 154 0 226 100 "192.0.2.9,CLIENT" "curl" "cc21" "example.com" "10.0.2.1:80"`,
		"HAProxy": `Mar  1 12:00:00 lb haproxy[14389]: CLIENT:3331 [01/Mar/2026:12:00:00.000] in app/s1 10/0/30/69/109 401 2750 ` +
			`- - ---- 1/1/1/1/0 0/0 {example.com} "POST /a HTTP/1.1"`,
		"HAProxy: raw, to stdout": `CLIENT:59898 [01/Mar/2026:12:00:00.000] in app/s1 0/0/0/0/0 401 122 ` +
			`- - ---- 1/1/0/0/0 0/0 "POST /a HTTP/1.1"`,
		"syslog":      "2026-03-01T12:00:00+00:00 10.0.0.5 nginx: " + combined + "\nMar  1 12:00:00 web apache2[7]: " + combined,
		"Docker, CRI": fmt.Sprintf(`{"log":%q,"stream":"stdout"}`, combined+"\n") + "\n2026-03-01T12:00:09.1Z stdout F " + combined,
	}
	page, err := os.ReadFile("../../../../docs/replay.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(page), "| Log | Flags |\n|-|-|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := strings.Split(table, "\n")
	require.Len(t, rows, len(samples))

	policy := writeFile(t, `routes: {"POST /a": {rate: 1/min, statuses: [401]}}`)
	for _, row := range rows {
		cells := strings.Split(strings.Trim(row, "| "), " | ")
		args := []string{"-policy", policy, "-json"}
		for _, flag := range regexp.MustCompile(`(-[a-z-]+) (?:'([^']*)'|([\d./]+))`).FindAllStringSubmatch(cells[1], -1) {
			args = append(args, flag[1], flag[2]+flag[3])
		}
		for client, want := range map[string]string{"203.0.113.7": "203.0.113.7", "2001:db8:1:2::7": "2001:db8:1:2::/64"} {
			log := strings.ReplaceAll(samples[cells[0]], "CLIENT", client)
			code, stdout, stderr := execute(t.Context(), strings.NewReader(log), args...)
			require.Zero(t, code, "%s: %s", row, stderr)
			var got report
			require.NoError(t, json.Unmarshal([]byte(stdout), &got))
			assert.Zero(t, got.Skipped, row)
			assert.Equal(t, noon, got.To, row)
			require.Len(t, got.Quotas, 1, row)
			assert.Equal(t, caller{"ip", want}, got.Quotas[0].PeakDemand.HighestBy, row)
			assert.Equal(t, got.Requests, got.Quotas[0].PeakDemand.Highest, row)
		}
	}
}
