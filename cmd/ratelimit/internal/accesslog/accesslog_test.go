package accesslog_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

const (
	noon  = 1772366400_000 // 2026-03-01 12:00 UTC
	stamp = " [01/Mar/2026:12:00:00 +0000] "
	plain = "192.0.2.1 - -" + stamp + `"GET /a HTTP/1.1" 200 5`
)

func read(fields accesslog.Fields, logs ...string) (requests []accesslog.Request, _ accesslog.Summary, _ error) {
	var files []accesslog.File
	for i, log := range logs {
		files = append(files, accesslog.File{Name: fmt.Sprint("log", i), Reader: strings.NewReader(log)})
	}
	summary, err := accesslog.Merge(files, fields, func(r *accesslog.Request) error {
		requests = append(requests, *r)
		return nil
	})
	return requests, summary, err
}

func TestLines(t *testing.T) {
	type request = accesslog.Request
	same := func(*request) {}
	for line, change := range map[string]func(*request){
		plain:                          same,
		"\ufeff" + plain + "\r\n\r\n":  same,
		"\x00\x00" + plain:             same,
		plain + ` "-" "a \"b\" [c] "d`: same,
		plain + ` "` + strings.Repeat("x", 200_000) + `"`:                   same,
		`192.0.2.1 - - [01/Mar/2026:17:30:00 +0530] "GET /a?b=%zz" 200 -`:   same,
		`192.0.2.1 - "" [2026-03-01T04:00:00-08:00] "GET /a HTTP/2.0" 200`:  same,
		"192.0.2.1, 10.0.0.1, 10.0.0.2 - -" + stamp + `"GET /a" 200 5`:      same,
		"example.com:443 " + plain:                                          func(r *request) { r.Host = "example.com:443" },
		"10.0.0.1:80 " + plain:                                              func(r *request) { r.Host = "10.0.0.1:80" },
		"2001:db8::1 - -" + stamp + `"GET /a" 200 5`:                        func(r *request) { r.Client = "2001:db8::1" },
		"pc.example.org - -" + stamp + `"GET /a" 200 5`:                     func(r *request) { r.Client = "pc.example.org" },
		`192.0.2.1 id Zo\xC3\xAB [x] Lee` + stamp + `"GET /a" 200 5`:        func(r *request) { r.User = "Zoë [x] Lee" },
		"192.0.2.1 - -" + stamp + `"GET /a\" 1\x22\\ HTTP/1.1" 200 5`:       func(r *request) { r.Path, r.RawPath = `/a" 1"\`, `/a" 1"\` },
		"192.0.2.1 - -" + stamp + `"GET /a%2Fb HTTP/1.1" 200 5`:             func(r *request) { r.Path, r.RawPath = "/a/b", "/a%2Fb" },
		"192.0.2.1 - -" + stamp + `"GET http://b.example/a HTTP/1.1" 200 5`: func(r *request) { r.Host = "b.example" },
		"192.0.2.1 - -" + stamp + `"GET /a HTTP/1.1" - -`:                   func(r *request) { r.Status = 0 },

		`{"level":"info","ts":1772366400.001,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1",` +
			`"method":"GET","host":"h","uri":"/a?x=1","headers":{"A":["}\"]"]}},"user_id":"ann","status":200,"resp_headers":{"status":["1"]}}`: func(r *request) {
			r.UnixMilli, r.Host, r.User = noon+1, "h", "ann"
		},
		`{"ClientAddr":"10.0.0.1:37","ClientHost":"192.0.2.1","ClientUsername":"-","DownstreamStatus":200,"OriginStatus":0,"RequestMethod":"GET",` +
			`"RequestPath":"\/a?x=1\u0026y=2","StartUTC":"2026-03-01T12:00:00.000851497Z","time":"2026-03-01T12:00:09Z"}`: same,
	} {
		want := request{UnixMilli: noon, Client: "192.0.2.1", Method: "GET", Path: "/a", Status: 200}
		change(&want)
		got, summary, err := read(accesslog.Fields{}, line)
		require.NoError(t, err, "%.200s", line)
		assert.Equal(t, []request{want}, got, "%.200s", line)
		assert.Zero(t, summary)
	}
}

func TestNamedFields(t *testing.T) {
	fields := accesslog.Fields{Time: "at", IP: "client.ip", User: "a.b.id", Path: "line", Status: "code"}
	for _, at := range []string{
		`1772366400`, `"1772366400.000"`, `1772366400000`, `1772366400000000`, `1772366400000000000`, `1.7723664e9`,
		`"2026-03-01T13:00:00.000+0100"`, `"2026-03-01 12:00:00,000"`, `"01/Mar/2026:07:00:00 -0500"`, `"2026/03/01 12:00:00"`,
	} {
		got, _, err := read(fields, `{ "at" : `+at+`, "client.ip": ["192.0.2.1"], "a": {"e": {}, "b": {"id": 42}}, "line": "PUT /a HTTP/1.1", "code": "404.0" }`)
		require.NoError(t, err, at)
		assert.Equal(t, []accesslog.Request{{UnixMilli: noon, Client: "192.0.2.1", User: "42", Method: "PUT", Path: "/a", Status: 404}}, got, at)
	}
	_, _, err := read(fields, `{"ts":1}`)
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
		`{"ts":1}{}`:         "not a whole JSON object",
		`{"ts":1}`:           "-ip-field",
		`{"ts":1,"logger":"http.log.error.log0"}`:                        "another of Caddy's logs",
		`{"ts":"NaN","ClientHost":"::1","path":"/"}`:                     "the time",
		strings.Replace(plain, "2026", "9026", 1):                        "the time",
		"192.0.2.1 - -" + stamp + `"-" 408 0`:                            "not valid HTTP",
		"192.0.2.1 - -" + stamp + `"\x16\x03 /" 400 0`:                   "not valid HTTP",
		"192.0.2.1 - -" + stamp + `"GET /%zz" 400 0`:                     "not valid HTTP",
		plain + strings.Repeat("x", 3<<20):                               "longer than 1 MiB",
		strings.Replace(plain, "/a", "/"+strings.Repeat("a", 70_000), 1): "longer than 64 KiB",
	} {
		got, summary, err := read(accesslog.Fields{}, plain+"\n\n"+line+"\nalso bad\n"+plain)
		require.NoError(t, err)
		assert.Len(t, got, 2, cause)
		require.EqualValues(t, 2, summary.Unreadable, cause)
		assert.EqualValues(t, 3, summary.FirstUnreadable.Line)
		assert.Contains(t, summary.FirstUnreadable.Cause, cause)
		assert.Equal(t, line[:min(200, len(line))], summary.FirstUnreadable.Text)

		_, _, err = read(accesslog.Fields{}, plain, line)
		assert.ErrorContains(t, err, "no line of log1 can be read")
	}
}

func TestGzip(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	fmt.Fprintln(w, plain)
	require.NoError(t, w.Close())

	got, _, err := read(accesslog.Fields{}, zipped.String()+zipped.String(), "", plain)
	require.NoError(t, err)
	assert.Len(t, got, 3)
	_, _, err = read(accesslog.Fields{}, zipped.String()[:zipped.Len()-12])
	assert.ErrorContains(t, err, "cannot read log0")
}

func lineAt(second int) string {
	return "::1 - - [" + time.Unix(int64(second), 0).UTC().Format(time.RFC3339) + "] \"GET /\" 200\n"
}

func TestOrderBeyondTheBuffer(t *testing.T) {
	const n = accesslog.ReorderLines
	var older, even, odd strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	older.WriteString(lineAt(100 * n)) // A wrong clock must not hold the file back.
	for i := range n {
		older.WriteString(lineAt(i))
		even.WriteString(lineAt(n + 2*i + random.IntN(n/2)))
		odd.WriteString(lineAt(n + 2*i + 1))
	}
	odd.WriteString(lineAt(5))

	got, summary, err := read(accesslog.Fields{}, odd.String(), even.String(), older.String())
	require.NoError(t, err)
	assert.Equal(t, accesslog.Summary{Late: 1}, summary)
	assert.Equal(t, 3*n+1, len(got))
	assert.True(t, slices.IsSortedFunc(got, func(a, b accesslog.Request) int { return int(a.UnixMilli/1e3 - b.UnixMilli/1e3) }))
}

func TestOneInstantKeepsItsOrder(t *testing.T) {
	var log strings.Builder
	for i := range 500 {
		fmt.Fprintf(&log, "::1 - - [%d] \"GET /%03d\" 200\n", 2-i%2, i)
	}
	got, _, err := read(accesslog.Fields{}, log.String())
	require.NoError(t, err)
	assert.True(t, slices.IsSortedFunc(got[:250], func(a, b accesslog.Request) int { return strings.Compare(a.Path, b.Path) }))
}

func FuzzLine(f *testing.F) {
	f.Add(plain)
	f.Add(`{"ts":1,"request":{"client_ip":"::1","uri":"/\u0061","headers":{"A":["b"]}},"status":[200]}`)
	f.Fuzz(func(t *testing.T, line string) {
		got, summary, err := read(accesslog.Fields{}, plain+"\n"+line+"\n"+plain)
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(got), 2)
		require.LessOrEqual(t, len(got)+int(summary.Unreadable), 3+strings.Count(line, "\n"))
	})
}
