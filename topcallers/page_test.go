package topcallers_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
	"github.com/ratelimit/ratelimit/topcallers"
)

func get(t *testing.T, top *topcallers.Tracker) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	top.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	require.Contains(t, w.Body.String(), "</html>")
	return w
}

func TestPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(nil)
		assert.Contains(t, get(t, top).Body.String(), "Nobody was refused")
		observe(top, 3000, event("ann", true))
		observe(top, 1000, event("ann", false))
		w := get(t, top)
		assert.Regexp(t, `(?s)translate\(59 .*3,000 allowed, 1,000 refused.*height="75.00".*y="75.00" height="25.00".*>ann<.*>4,000<.*>1,000<.*GET /.*10/1m`, w.Body.String())
		assert.NotRegexp(t, `<script|<link|src=|href=|url\(|ZgotmplZ`, w.Body.String())
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
	})
}

func TestIdentitiesStayShortText(t *testing.T) {
	top := topcallers.New(nil)
	long := "a" + strings.Repeat("é", 1<<16)
	for _, user := range []string{"<script>alert(1)</script>", "ann\u202e\x00\xff", long + "1", long + "2"} {
		e := event(user, false)
		e.Decision.Route = "GET /<img>"
		observe(top, 1, e)
	}
	page := get(t, top).Body.String()
	assert.NotRegexp(t, "<script|<img|\u202e", page)
	assert.Contains(t, page, "&lt;script&gt;alert(1)")
	assert.Contains(t, page, `ann\u202e\x00\xff`)
	assert.Equal(t, 4, strings.Count(page, ">"+long[:127]+"…<"), "two callers in each of two lists")
}

func TestThePageSaysWhoseAndWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(nil)
		time.Sleep(time.Minute)
		host, err := os.Hostname()
		require.NoError(t, err)
		page := get(t, top).Body.String()
		assert.Contains(t, page, host)
		assert.Contains(t, page, "from its start at 00:00:00 to 00:01:00 UTC")
		assert.Contains(t, page, `http-equiv="refresh"`)

		paused := httptest.NewRecorder()
		top.ServeHTTP(paused, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?paused=1", nil))
		assert.NotContains(t, paused.Body.String(), `http-equiv="refresh"`)
	})
}

func TestAnOutageShowsWithoutTrack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(nil)
		observe(top, 1, event("ann", true))
		observe(top, 1, ratelimit.Event{Err: ratelimit.ErrUnavailable, Correction: true})
		assert.Contains(t, get(t, top).Body.String(), "The limiter is well")

		local := event("ann", true)
		local.Decision.Degraded = true
		observe(top, 2, local)
		observe(top, 7, ratelimit.Event{Decision: ratelimit.Decision{Route: "POST /login"}, Err: fmt.Errorf("%w: hung", ratelimit.ErrUnavailable)})
		page := get(t, top).Body.String()
		assert.Regexp(t, `(?s)Outage: the store is failing.*decided 2 .*7 requests got 503.*POST /login`, page)
		assert.NotContains(t, page, "Nobody was refused")

		time.Sleep(time.Minute)
		assert.Contains(t, get(t, top).Body.String(), "Outage: the store was failing at 00:00:00")
		observe(top, 1, event("ann", true))
		assert.Contains(t, get(t, top).Body.String(), "The store answers again")

		time.Sleep(10 * time.Minute)
		observe(top, 1, event("ann", true))
		assert.Contains(t, get(t, top).Body.String(), "The limiter is well")
		observe(top, 1, ratelimit.Event{Err: ratelimit.ErrUnknownRoute})
		assert.Contains(t, get(t, top).Body.String(), "A request failed at 00:11:00")
	})
}

func TestABadgeIsPastAndLastsAsTheBanDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := topcallers.New(nil)
		for _, user := range []string{"ann", "bob"} {
			e := event(user, false)
			e.Decision.Binding.Banned = true
			e.Decision.Binding.ResetAfter = time.Hour
			e.Decision.Quotas = []ratelimit.Usage{e.Decision.Binding}
			observe(top, 1, e)
		}
		observe(top, 1, event("bob", true)) // after a reset
		badges := func() []string {
			var found []string
			for _, m := range regexp.MustCompile(`(\w+)</code> <mark>(.*?)</mark>`).FindAllStringSubmatch(get(t, top).Body.String(), -1) {
				found = append(found, m[1]+" "+m[2])
			}
			return found
		}
		const ann = "ann was banned at 00:00:00, with 1h to go"
		assert.Equal(t, []string{ann, ann}, badges())
		time.Sleep(59 * time.Minute)
		assert.Equal(t, []string{ann}, badges())
		time.Sleep(time.Minute)
		assert.Empty(t, badges())
	})
}

func TestWhatNoCommandCanBlockIsSaid(t *testing.T) {
	for user, reason := range map[string]string{strings.Repeat("x", 1025): "1,025 bytes", strings.Repeat("é", 502): "too long", "": "no identity"} {
		top := topcallers.New(nil)
		observe(top, 1, event(user, true))
		page := get(t, top).Body.String()
		assert.Contains(t, page, reason)
		assert.NotContains(t, page, "ratelimit block -")
	}
}

// Each command is run as it stands on the page, and must add one caller to those who are refused.
func TestEachRowsCommandBlocksThatCallerAlone(t *testing.T) {
	server := redistest.Start(t)
	bin := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", bin, "../cmd/ratelimit").CombinedOutput()
	require.NoError(t, err, "%s", out)

	type caller struct{ user, org, ip string }
	callers := []caller{{org: "ann"}, {org: "a=b c"}, {org: "é=%+\n"}, {ip: "203.0.113.7"}, {ip: "203.0.113.8"}, {ip: "2001:db8::1"}}
	for _, user := range []string{
		"ann", "a\x00+b", "a%20b", " ann", "ann\n", "a\r\nn\tn", "a  nn", `CORP\ann`, `CORP\\ann`, "a\u3000nn", "a\u200cnn", "ann\u202e\xff", "zoë", "zoe\u0308",
		"-h", "=ls", "~", "*", "o'a", `"a"`, "100%s!é", "$(touch made)", "`touch made`", "'; touch made; '", "é'); touch made #",
		"<script>&amp;</script>", strings.Repeat("x", 141), strings.Repeat("x", 142), strings.Repeat("x", 1024), strings.Repeat("é", 501),
	} {
		callers = append(callers, caller{user: user})
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	// refused returns who gets a 429 from a new instance, which reads the overrides first.
	refused := func(top *topcallers.Tracker) (list []caller) {
		limiter, err := ratelimit.New(redisstore.New(client, nil),
			ratelimit.Policy{Default: []ratelimit.Quota{{Limit: 1000, Window: time.Hour, By: "org"}}},
			&ratelimit.Options{
				User: ratelimit.Header("User"), Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("Org")},
				Observe: top.Observe, Timeout: time.Minute,
			})
		require.NoError(t, err)
		defer func() { assert.NoError(t, limiter.Shutdown(t.Context())) }()
		for _, c := range callers {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
			r.Header = http.Header{"User": {c.user}, "Org": {c.org}}
			if c.ip != "" {
				r.RemoteAddr = "[" + c.ip + "]:1"
			}
			w := httptest.NewRecorder()
			limiter.Handler(http.NotFoundHandler()).ServeHTTP(w, r)
			if w.Code == http.StatusTooManyRequests {
				list = append(list, c)
			}
		}
		return list
	}

	top := topcallers.New(&topcallers.Options{Top: len(callers)})
	require.Empty(t, refused(top))
	page := get(t, top).Body.String()
	assert.NotContains(t, page, "<script")
	commands := regexp.MustCompile(`<code class="command">(.*?)</code>`).FindAllStringSubmatch(page, -1)
	require.Len(t, commands, len(callers))

	run := func(shell, script string) string {
		cmd := exec.CommandContext(t.Context(), shell, "-c", script)
		cmd.Dir = bin
		cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "REDIS_URL=redis://" + server.Addr}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s: %s: %s", shell, script, out)
		return string(out)
	}
	var command string
	printArguments := `ratelimit() { printf '[%s]' "$@"; }`
	for i, match := range commands {
		command = html.UnescapeString(match[1])
		assert.Regexp(t, `^[!-~]+( [!-~]+)*$`, command, "only this is sure to survive a clipboard")
		run("sh", command)
		require.Len(t, refused(topcallers.New(nil)), i+1, command)
		printArguments += "\n" + command
	}
	run("sh", strings.NewReplacer("ratelimit block", "ratelimit lift", " -for 1h", "").Replace(command)) // as the page says
	assert.Len(t, refused(topcallers.New(nil)), len(callers)-1)

	for _, shell := range []string{"bash", "zsh"} {
		if _, err := exec.LookPath(shell); err == nil {
			assert.Equal(t, run("sh", printArguments), run(shell, printArguments), shell)
		}
	}
	assert.NoFileExists(t, filepath.Join(bin, "made"))
}
