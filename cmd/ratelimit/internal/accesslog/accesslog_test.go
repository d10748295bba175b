package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	noon  = 1772366400_000 // 2026-03-01 12:00 UTC
	stamp = " [01/Mar/2026:12:00:00 +0000] "
	plain = "192.0.2.1 - -" + stamp + `"GET /a HTTP/1.1" 200 5`
)

func read(opts Options, files ...string) ([]Request, Summary, error) {
	log, err := New(opts)
	if err != nil {
		return nil, Summary{}, err
	}
	defer log.Close()
	log.sorter.memory = 100 << 10
	for i, file := range files {
		if err := log.Read(fmt.Sprint("log", i), strings.NewReader(file)); err != nil {
			return nil, Summary{}, err
		}
	}
	var requests []Request
	err = log.Each(func(r Request) error {
		requests = append(requests, r)
		return nil
	})
	return requests, log.Summary, err
}

func TestLines(t *testing.T) {
	same := func(*Request) {}
	for line, change := range map[string]func(*Request){
		plain:                          same,
		"\ufeff" + plain + "\r\n\r\n":  same,
		"\x00\x00" + plain:             same,
		plain + ` "-" "a \"b\" [c] "d`: same,
		plain + ` "` + strings.Repeat("x", 200_000) + `"`:                   same,
		`192.0.2.1 - - [01/Mar/2026:17:30:00 +0530] "GET /a?b=%zz" 200 -`:   same,
		`192.0.2.1 - "" [2026-03-01T04:00:00-08:00] "GET /a HTTP/2.0" 200`:  same,
		"example.com:443 " + plain:                                          func(r *Request) { r.Host = "example.com:443" },
		"10.0.0.1:80 " + plain:                                              func(r *Request) { r.Host = "10.0.0.1:80" },
		"2001:db8::1 - -" + stamp + `"GET /a" 200 5`:                        func(r *Request) { r.Client = "2001:db8::1" },
		"pc.example.org - -" + stamp + `"GET /a" 200 5`:                     func(r *Request) { r.Client = "pc.example.org" },
		`192.0.2.1 - Zo\xC3\xAB [x] Lee` + stamp + `"GET /a" 200 5`:         func(r *Request) { r.User = "Zoë [x] Lee" },
		"192.0.2.1 - -" + stamp + `"GET /a\" 1\x22\\ HTTP/1.1" 200 5`:       func(r *Request) { r.Path, r.RawPath = `/a" 1"\`, `/a" 1"\` },
		"192.0.2.1 - -" + stamp + `"GET /a%2Fb HTTP/1.1" 200 5`:             func(r *Request) { r.Path, r.RawPath = "/a/b", "/a%2Fb" },
		"192.0.2.1 - -" + stamp + `"GET http://b.example/a HTTP/1.1" 200 5`: func(r *Request) { r.Host = "b.example" },
		"192.0.2.1 - -" + stamp + `"GET /a HTTP/1.1" - -`:                   func(r *Request) { r.Status = 0 },

		`{"level":"info","ts":1772366400.001,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1",` +
			`"method":"GET","host":"h","uri":"/a?x=1","headers":{"A":["}\"]"]}},"user_id":"ann","status":200,"resp_headers":{"status":["1"]}}`: func(r *Request) {
			r.UnixMilli = noon + 1
			r.Host = "h"
			r.User = "ann"
		},
		`{"ClientAddr":"10.0.0.1:37","ClientHost":"192.0.2.1","ClientUsername":"-","DownstreamStatus":200,"OriginStatus":0,"RequestMethod":"GET",` +
			`"RequestPath":"\/a?x=1\u0026y=2","StartUTC":"2026-03-01T12:00:00.000851497Z","time":"2026-03-01T12:00:09Z"}`: same,
	} {
		want := Request{UnixMilli: noon, Client: "192.0.2.1", Method: "GET", Path: "/a", Status: 200}
		change(&want)
		got, summary, err := read(Options{}, line)
		require.NoError(t, err, "%.200s", line)
		assert.Equal(t, []Request{want}, got, "%.200s", line)
		assert.Zero(t, summary)
	}
}

func TestNamedFields(t *testing.T) {
	fields := Fields{Time: "at", IP: "client.ip", User: "a.b.id", Path: "line", Status: "code"}
	for _, at := range []string{
		`1772366400`, `"1772366400.000"`, `1772366400000`, `1772366400000000`, `1772366400000000000`, `1.7723664e9`,
		`"2026-03-01T13:00:00.000+0100"`, `"2026-03-01 12:00:00,000"`, `"01/Mar/2026:07:00:00 -0500"`, `"2026/03/01 12:00:00"`,
	} {
		got, _, err := read(Options{Fields: fields}, `{ "at" : `+at+`, "client.ip": ["192.0.2.1"], "a": {"e": {}, "b": {"id": 42}}, "line": "PUT /a HTTP/1.1", "code": "404.0" }`)
		require.NoError(t, err, at)
		assert.Equal(t, []Request{{UnixMilli: noon, Client: "192.0.2.1", User: "42", Method: "PUT", Path: "/a", Status: 404}}, got, at)
	}
	// Caddy has an object under the name "request", where these lines have text.
	for _, path := range []string{"request", "@p"} {
		got, _, err := read(Options{Fields: Fields{IP: "ip", Path: path}}, `{"request":"/a","ts":1772366400,"ip":"::1","@p":"/a"}`)
		require.NoError(t, err)
		assert.Equal(t, []Request{{UnixMilli: noon, Client: "::1", Path: "/a"}}, got)
	}
	_, _, err := read(Options{Fields: fields}, `{"ts":1}`)
	assert.ErrorContains(t, err, `no time in the field "at"`)
}

func TestUnreadableLines(t *testing.T) {
	for line, cause := range map[string]string{
		plain + "\r" + plain: "carriage return",
		"hello":              "not in Common or Combined",
		plain[:50]:           "not in Common or Combined",
		"web | " + plain:     "not in Common or Combined",
		"a.log:" + plain:     "not in Common or Combined",
		`{"ts":1,"a":"b}`:    "not a whole JSON object",
		`{"ts":20260301120000,"ClientHost":"::1","path":"/"}`: "the time",
		`[{"ts":1}]`: "a JSON array",
		`{"ts":1}{}`: "not a whole JSON object",
		`{"ts":1}`:   "-ip-field",
		`{"ts":1,"logger":"http.log.error.log0"}`:                        "another of Caddy's logs",
		`{"ts":"NaN","ClientHost":"::1","path":"/"}`:                     "the time",
		strings.Replace(plain, "2026", "9026", 1):                        "the time",
		"192.0.2.1 - -" + stamp + `"-" 408 0`:                            "not valid HTTP",
		"192.0.2.1 - -" + stamp + `"\x16\x03 /" 400 0`:                   "not valid HTTP",
		"192.0.2.1 - -" + stamp + `"GET /%zz" 400 0`:                     "not valid HTTP",
		plain + strings.Repeat("x", 3<<20):                               "longer than 1 MiB",
		strings.Replace(plain, "/a", "/"+strings.Repeat("a", 70_000), 1): "longer than 64 KiB",
	} {
		got, summary, err := read(Options{}, plain+"\n\n"+line+"\nalso bad\n"+plain)
		require.NoError(t, err)
		assert.Len(t, got, 2, cause)
		require.EqualValues(t, 2, summary.Skipped, cause)
		assert.EqualValues(t, 3, summary.FirstSkipped.Line)
		assert.Contains(t, summary.FirstSkipped.Cause, cause)
		assert.Equal(t, line[:min(200, len(line))], summary.FirstSkipped.Text)

		_, _, err = read(Options{}, plain, line)
		assert.ErrorContains(t, err, "log1:1: ")
	}
}

func TestGzip(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	fmt.Fprintln(w, plain)
	require.NoError(t, w.Close())

	got, _, err := read(Options{}, zipped.String()+zipped.String(), "", plain)
	require.NoError(t, err)
	assert.Len(t, got, 3)
	_, _, err = read(Options{}, zipped.String()[:zipped.Len()-12])
	assert.ErrorContains(t, err, "cannot read log0")
}

func TestWhoTheCallerIs(t *testing.T) {
	const (
		tail   = stamp + `"GET /a HTTP/1.1" 200 5`
		common = `$remote_addr - $remote_user [$time_local] "$request" $status`
		main   = common + ` $_ "$_" "$_" "$http_x_forwarded_for"`
		caller = "203.0.113.7"
	)
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	behind := func(peer, header string) string { return peer + " - -" + tail + ` "-" "curl" "` + header + `"` }
	traefik := `{"ClientAddr":"10.0.0.1:5","ClientHost":"192.168.1.5, 203.0.113.7","RequestPath":"/","time":1772366400}`
	caddy := `{"ts":1772366400,"request":{"remote_ip":"10.0.0.1","uri":"/","headers":{"X-Forwarded-For":["203.0.113.7"]}}}`
	other := `{"ts":1772366400,"ip":"10.0.0.1","xff":"192.0.2.9, 203.0.113.7","path":"/"}`
	for _, c := range []struct {
		line string
		opts Options
		want string // the caller, or the flag that the refusal names
	}{
		{"203.0.113.7 10.0.0.1 - -" + tail, Options{}, "-format"},
		{"unknown 10.0.0.1 - -" + tail, Options{}, "-format"},
		{"_hidden 10.0.0.1 - -" + tail, Options{}, "-format"},
		{"example.com 203.0.113.7 - -" + tail, Options{}, caller},
		{"localhost 203.0.113.7 - -" + tail, Options{}, caller},
		{"203.0.113.7:51234 10.0.0.1 - -" + tail, Options{}, "-format"},
		{"203.0.113.7, 10.0.0.2 10.0.0.1 - -" + tail, Options{Trusted: proxies}, "-format"},
		{"10.0.0.1 203.0.113.7 -" + tail, Options{}, "-format"},
		{"10.0.0.1 - 203.0.113.7" + tail, Options{}, "-format"},
		{"10.0.0.1 203.0.113.7,10.0.0.2 -" + tail, Options{}, "-format"},
		{"10.0.0.1 - 203.0.113.7,10.0.0.2" + tail, Options{}, "-format"},
		{"10.0.0.1 - -" + tail + ` "-" "curl" '203.0.113.7'`, Options{}, "-format"},
		{"10.0.0.1 - -" + tail + ` "-" "curl" {203.0.113.7|h}`, Options{}, "-format"},
		{"10.0.0.1 - -" + stamp + `"GET /a" 200 "203.0.113.7"`, Options{}, "-format"},
		{caller + " - -" + tail + ` "-" "bot (1.2.3.4)"`, Options{}, caller},
		{"10.0.0.1 - [203.0.113.7] - -" + tail, Options{}, "-format"},
		{"2026-03-01T12:00:00+00:00 10.0.0.5 nginx: 203.0.113.7 - -" + tail, Options{}, "-format"},
		{"203.0.113.7 10.0.0.1 - -" + tail, Options{Format: common}, "-format"},
		{"10.0.0.1 - 203.0.113.7 - -" + tail, Options{Format: common}, "-format"},
		{"192.0.2.9, 203.0.113.7, 10.0.0.2 - -" + tail, Options{}, "-trusted-proxy"},
		{"192.0.2.9, 203.0.113.7, 10.0.0.2 - -" + tail, Options{Trusted: proxies}, caller},
		{"10.0.0.1 - -" + tail + " xff=203.0.113.7", Options{}, "-format"},
		{"10.0.0.1 - -" + tail + " xff:203.0.113.7", Options{}, "-format"},
		{"198.51.100.1 - -" + tail + ` "203.0.113.7, 10.0.0.2" "-" "curl"`, Options{}, "-format"},
		{"10.0.0.1 - -" + tail + ` "-" "203.0.113.7" "curl"`, Options{}, "-format"},
		{"10.0.0.1 - -" + tail + ` "unknown, 203.0.113.7" "curl"`, Options{}, "-format"},
		{behind("10.0.0.1", caller), Options{}, "-trusted-proxy"},
		{behind("198.51.100.1", caller), Options{}, "-trusted-proxy"},
		{behind("10.0.0.1", caller), Options{Trusted: proxies}, "-format"},
		{behind("10.0.0.1", caller), Options{Format: main}, "-trusted-proxy"},
		{behind("10.0.0.1", caller), Options{Format: common}, "10.0.0.1"},
		{behind(caller, "192.0.2.9, "+caller), Options{}, caller},
		{behind(caller, "192.0.2.9"), Options{Format: main, Trusted: proxies}, caller},
		{behind("unix:", caller), Options{Format: main, Trusted: proxies}, caller},
		{behind("10.0.0.1", "-"), Options{Format: main, Trusted: proxies}, "10.0.0.1"},
		{behind("10.0.0.1", "192.0.2.9, junk, 10.0.0.2"), Options{Format: main, Trusted: proxies}, "10.0.0.2"},
		{behind("10.0.0.1", `for=\x22203.0.113.7\x22`), Options{Format: strings.Replace(main, "x_forwarded_for", "forwarded", 1), Trusted: proxies}, caller},
		{caller + " - -" + tail + ` "-" "bot 1.2.3.4" 80 0.1 [app] [] 10.1.0.5:8080`, Options{}, caller},
		{traefik, Options{}, "-trusted-proxy"},
		{traefik, Options{Trusted: proxies}, caller},
		{caddy, Options{}, "-trusted-proxy"},
		{caddy, Options{Trusted: proxies}, caller},
		{other, Options{Fields: Fields{IP: "ip"}, Trusted: proxies}, "-forwarded-field"},
		{other, Options{Fields: Fields{IP: "ip", Forwarded: "xff"}, Trusted: proxies}, caller},
	} {
		got, _, err := read(c.opts, c.line)
		if strings.HasPrefix(c.want, "-") {
			assert.ErrorContains(t, err, c.want, c.line)
		} else if assert.NoError(t, err, c.line) {
			assert.Equal(t, c.want, got[0].Client, c.line)
		}
	}

	// A few clients that send a header of their own do not stop a replay, or escape it.
	got, summary, err := read(Options{}, plain+"\n"+behind(caller, "192.0.2.9"))
	require.NoError(t, err)
	assert.Equal(t, caller, got[1].Client)
	assert.Equal(t, Summary{IgnoredForwards: 1}, summary)
}

func TestFormats(t *testing.T) {
	for format, line := range map[string]string{
		`$time_local $remote_addr $request $status`:                                 `01/Mar/2026:13:00:00 +0100 192.0.2.1 GET /a HTTP/1.1 200 more`,
		`${msec}|$remote_addr|$request_method|$uri$is_args$args|$status`:            `1772366400.000|192.0.2.1|GET|/a?b|200`,
		`$status $remote_addr $request_method $scheme://$_$request_uri $time_local`: `200 192.0.2.1 GET https://h/a 01/Mar/2026:13:00:00 +0100`,
		`{"t":"$msec","ip":"$remote_addr","r":"$request","s":$status}`:              `{"t":"1772366400","ip":"192.0.2.1","r":"GET /a?\x22","s":200}`,
		`$time_iso8601 stdout F $remote_addr "$request" $status`:                    `2026-03-01T12:00:00Z stdout F 192.0.2.1 "GET /a" 200`,
	} {
		got, _, err := read(Options{Format: format}, line)
		require.NoError(t, err, format)
		assert.Equal(t, []Request{{UnixMilli: noon, Client: "192.0.2.1", Method: "GET", Path: "/a", Status: 200}}, got, format)
	}
	for format, cause := range map[string]string{
		`$remote_addr $request`:                 "needs $time_local",
		`$msec $request`:                        "needs $remote_addr",
		`$msec $remote_addr`:                    "needs $request",
		`$msec$remote_addr $request`:            "nothing between $msec and $remote_addr",
		`$http_x_real_ip $http_x_forwarded_for`: "has both",
		`$remote_addr|$msec|$request`:           `no "|" follows $remote_addr`,
	} {
		_, _, err := read(Options{Format: format}, plain)
		assert.ErrorContains(t, err, cause)
	}
}

func TestSplitLinesAreJoined(t *testing.T) {
	cri := "T stdout P " + plain[:10] + "\nT stderr F oops\nT stdout F " + plain[10:] + "\n"
	docker := fmt.Sprintf(`{"log":%q,"stream":"stdout"}`+"\n"+`{"log":%q,"stream":"stdout"}`, plain[:10], plain[10:])
	got, summary, err := read(Options{}, cri, docker)
	require.NoError(t, err)
	require.Len(t, got, 2)
	assert.Equal(t, "192.0.2.1", got[0].Client)
	assert.Equal(t, got[0], got[1])
	assert.Equal(t, "oops", summary.FirstSkipped.Text)
}

func TestUTF16IsNamed(t *testing.T) {
	wide := strings.Join(strings.Split(plain+"\r\n", ""), "\x00")
	for _, file := range []string{"\xff\xfe" + wide + "\x00", "\xfe\xff\x00" + wide, wide + "\x00"} {
		_, _, err := read(Options{}, file)
		assert.ErrorContains(t, err, "UTF-16")
	}
}

// With 100 KiB of memory these files take more runs than one merge reads.
func TestManyOverlappingFilesLoseNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	random := rand.New(rand.NewPCG(1, 2))
	var files []string
	var want []Request
	for range 300 {
		var file strings.Builder
		for range 10 {
			path := fmt.Sprintf("/%03000d", len(want))
			r := Request{UnixMilli: noon + random.Int64N(500), Client: "::1", Method: "GET", Path: path, Status: 200 * random.IntN(2)}
			fmt.Fprintf(&file, "::1 - - [%d] \"GET %s\" %d 5\n", r.UnixMilli, r.Path, r.Status)
			want = append(want, r)
		}
		files = append(files, file.String())
	}
	slices.SortStableFunc(want, func(a, b Request) int { return int(a.UnixMilli - b.UnixMilli) })

	got, summary, err := read(Options{}, files...)
	require.NoError(t, err)
	assert.Zero(t, summary)
	assert.True(t, slices.Equal(want, got))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)

	t.Setenv("TMPDIR", dir+"/missing")
	_, _, err = read(Options{}, files...)
	assert.ErrorContains(t, err, "set TMPDIR")
}

func FuzzLine(f *testing.F) {
	f.Add(plain)
	f.Add(`{"ts":1,"request":{"client_ip":"::1","uri":"/\u0061","headers":{"A":["b"]}},"status":[200]}`)
	f.Fuzz(func(t *testing.T, line string) {
		got, summary, err := read(Options{}, plain+"\n"+line+"\n"+plain)
		if err != nil {
			require.ErrorContains(t, err, "in doubt")
			return
		}
		require.GreaterOrEqual(t, len(got), 2)
		require.LessOrEqual(t, len(got)+int(summary.Skipped), 3+strings.Count(line, "\n"))
	})
}
