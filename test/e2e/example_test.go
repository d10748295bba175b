package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// startExample runs the example until the test ends, and gives its URL for POST /reports.
func startExample(t *testing.T, binary string, args ...string) (cmd *exec.Cmd, url string) {
	cmd = exec.CommandContext(t.Context(), binary, append(args, "-addr", "127.0.0.1:0")...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Stderr = new(strings.Builder)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // reports the cancellation
		assert.True(t, cmd.ProcessState.Success(), "it did not shut down cleanly: %s", cmd.Stderr)
	})
	for lines := bufio.NewScanner(out); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://\S+`).FindString(lines.Text())
	}
	return cmd, url
}

// exampleClient calls a running example.
type exampleClient struct {
	t    *testing.T
	base string
}

func (c exampleClient) do(route, user, form string) (status int, header http.Header, body string) {
	method, path, _ := strings.Cut(route, " ")
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.base+path, strings.NewReader(form))
	require.NoError(c.t, err)
	r.Header.Set("X-User-ID", user)
	r.Header.Set("X-Org-ID", user+"-inc")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	require.NoError(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return response.StatusCode, response.Header, string(text)
}

func (c exampleClient) status(route, user, form string) int {
	status, _, _ := c.do(route, user, form)
	return status
}

type exampleQuota struct {
	Name                                     string
	Blocked                                  bool
	Limit, Granted, Used, Remaining, Overage int64
	ResetSeconds                             int64     `json:"reset_seconds"`
	PeriodEnd                                time.Time `json:"period_end"`
}

func (c exampleClient) usage(user string) map[string]exampleQuota {
	_, _, body := c.do("GET /usage", user, "")
	var list []exampleQuota
	require.NoError(c.t, json.Unmarshal([]byte(body), &list), body)
	byName := map[string]exampleQuota{}
	for _, q := range list {
		byName[q.Name] = q
	}
	return byName
}

func (c exampleClient) checkBillingMonths() {
	threeThenRefused(c.t, c.base+"/reports")
	assert.EqualValues(c.t, 99_997, c.usage("ann")["monthly"].Remaining)
	assert.Equal(c.t, 200, c.status("GET /users/1", "bob", ""))
	for user, day := range map[string]int{"ann": 15, "bob": 1} {
		monthly := c.usage(user)["monthly"]
		assert.Equal(c.t, day, monthly.PeriodEnd.Day(), user)
		assert.InDelta(c.t, time.Until(monthly.PeriodEnd).Seconds(), monthly.ResetSeconds, 30, user)
	}
}

func (c exampleClient) checkBurst() {
	// On a busy machine miniredis may answer late, and the outage policy then errs low.
	allowed := 0
	for try := 0; try < 5 && allowed < 10; try++ {
		began, user := time.Now(), fmt.Sprint("cy", try)
		allowed = together(30, func(int) bool { return c.status("GET /users/1", user, "") == 200 })
		assert.LessOrEqual(c.t, allowed, 10*(1+int(time.Since(began).Seconds())))
	}
	assert.GreaterOrEqual(c.t, allowed, 10)
}

func (c exampleClient) checkExports() {
	assert.Equal(c.t, 2, together(3, func(int) bool { return c.status("POST /exports", "dee", "") == 200 }))
	assert.Eventually(c.t, func() bool { return c.usage("dee")["exports"].Remaining == 2 }, 5*time.Second, 10*time.Millisecond)
}

func (c exampleClient) checkLogins() {
	// lockedOut has five attempts answered, and returns the wait after the sixth.
	lockedOut := func(route, user, form string, status int) string {
		for range 5 {
			assert.Equal(c.t, status, c.status(route, user, form), route)
		}
		status, header, _ := c.do(route, user, form)
		assert.Equal(c.t, 429, status, route)
		return header.Get("Retry-After")
	}
	// Each step has a user of its own, so that the burst of 10 a second refuses none.
	assert.Equal(c.t, 401, c.status("POST /login", "a", "account=ann&password=guess"))
	assert.Equal(c.t, 200, c.status("POST /login", "a", "account=ann&password=secret"))
	assert.Regexp(c.t, `^(60|5\d)$`, lockedOut("POST /login", "b", "account=ann&password=guess", 401))
	assert.Equal(c.t, 429, c.status("POST /login", "a", "account=+ANN&password=secret"))
	assert.Equal(c.t, 200, c.status("POST /login", "a", "account=bob&password=secret"))
	assert.Equal(c.t, 200, c.status("POST /login/code", "c", "code=123456"))
	assert.Regexp(c.t, `^(600|59\d)$`, lockedOut("POST /login/code", "c", "code=000000", 401))
	assert.Regexp(c.t, `^(3600|359\d)$`, lockedOut("POST /login/send-code", "d", "", 200))
}

// operator returns a limiter that shares the example's policy and counts.
func operator(t *testing.T, server *redistest.Server) *ratelimit.Limiter {
	policy, err := policyfile.Load(filepath.Join(root, "_example", "policy.yaml"))
	require.NoError(t, err)
	l, err := ratelimit.New(redisstore.New(server.Client(), nil), policy, &ratelimit.Options{
		Keys: map[string]ratelimit.KeyFunc{"org": nil, "account": nil, "pair": nil}, Timeout: 10 * time.Second,
	})
	require.NoError(t, err)
	return l
}

// checkSelling takes a customer past the allowance and to the cap, and then grants and blocks.
func (c exampleClient) checkSelling(operator *ratelimit.Limiter) {
	t := c.t
	require.NoError(t, operator.SetUsed(t.Context(), ratelimit.Call{User: "bob"}, "monthly", 149_999))
	require.NoError(t, operator.SetUsed(t.Context(), ratelimit.Call{User: "bob"}, "cap", 149_999))
	assert.Equal(t, 200, c.status("GET /users/1", "bob", ""))
	assert.Equal(t, 429, c.status("GET /users/1", "bob", ""))
	assert.EqualValues(t, 50_000, c.usage("bob")["monthly"].Overage)

	// override returns bob's usage once a quota shows the override.
	override := func(o ratelimit.Override, quota string) (usage map[string]exampleQuota) {
		o.Key = "bob"
		o.Until = time.Now().Add(time.Hour)
		require.NoError(t, operator.SetOverride(t.Context(), o))
		require.Eventually(t, func() bool {
			usage = c.usage("bob")
			return usage[quota].Blocked == o.Block && usage[quota].Granted == o.Extra
		}, 10*time.Second, 20*time.Millisecond)
		return usage
	}
	monthly := override(ratelimit.Override{Quota: "monthly", Extra: 5000}, "monthly")["monthly"]
	assert.EqualValues(t, 105_000, monthly.Limit)
	assert.EqualValues(t, 45_000, monthly.Overage)

	assert.False(t, override(ratelimit.Override{Quota: "exports", Block: true}, "exports")["burst"].Blocked)
	for name, q := range override(ratelimit.Override{Block: true}, "burst") {
		assert.True(t, q.Blocked, name)
		assert.Zero(t, q.Remaining, name)
		assert.InDelta(t, 3600, q.ResetSeconds, 30, name)
	}

	orgBlock := ratelimit.Override{By: "org", Key: "cy-inc", Block: true, Until: time.Now().Add(time.Hour)}
	require.NoError(t, operator.SetOverride(t.Context(), orgBlock))
	assert.Eventually(t, func() bool { return c.usage("cy")["monthly"].Blocked }, 10*time.Second, 20*time.Millisecond)
	assert.Equal(t, 429, c.status("GET /users/1", "cy", ""))
}

// checkShutdown stops the example in an outage, with an export running.
func (c exampleClient) checkShutdown(cmd *exec.Cmd, server *redistest.Server) {
	t := c.t
	exported := make(chan int, 1)
	go func() { exported <- c.status("POST /exports", "bob", "") }()
	require.Eventually(t, func() bool { return c.usage("bob")["exports"].Used == 1 }, 10*time.Second, 10*time.Millisecond)
	server.Freeze()
	assert.Equal(t, 3, together(3, func(int) bool { return c.status("GET /users/1", "bob", "") == 200 }))

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 200, <-exported)
	time.Sleep(time.Second) // A process that did not wait for its limiter has exited by now.
	server.Thaw()
	require.NoError(t, cmd.Wait(), cmd.Stderr)

	d, err := operator(t, server).Peek(t.Context(), ratelimit.Call{User: "bob", Route: "POST /exports", AllRoutes: true})
	require.NoError(t, err)
	used := map[string]int64{}
	for _, u := range d.Quotas {
		used[u.Label] = u.Used
	}
	assert.EqualValues(t, 4, used["monthly"])
	assert.Zero(t, used["exports"])
}

func TestExample(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "example")
	command(t, root, "go", "build", "-o", binary, "./_example")
	start := func(t *testing.T, args ...string) (url string) {
		_, url = startExample(t, binary, args...)
		return url
	}
	client := func(t *testing.T, url string) exampleClient {
		return exampleClient{t, strings.TrimSuffix(url, "/reports")}
	}

	t.Run("two processes", func(t *testing.T) {
		address := "redis://" + redistest.Start(t).Addr
		threeThenRefused(t, start(t, "-redis", address), start(t, "-redis", address, "-router", "chi"))
	})
	t.Run("policy file", func(t *testing.T) {
		sample, err := os.ReadFile(filepath.Join(root, "_example", "policy.yaml"))
		require.NoError(t, err)
		path := filepath.Join(t.TempDir(), "policy.yaml")
		require.NoError(t, os.WriteFile(path, sample, 0o600))
		url := start(t, "-policy", path)
		threeThenRefused(t, url)

		require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(sample), "3/2h", "4/2h", 1)), 0o600))
		assert.Eventually(t, func() bool { status, _ := report(t, url, "ann"); return status == 200 }, 10*time.Second, 100*time.Millisecond)
		status, _ := report(t, url, "ann")
		assert.Equal(t, 429, status)
	})
	for _, router := range []string{"stdlib", "chi", "gorilla"} {
		t.Run("every kind of quota on "+router, func(t *testing.T) {
			t.Parallel()
			c := client(t, start(t, "-router", router))
			c.checkBillingMonths()
			c.checkBurst()
			c.checkExports()
			c.checkLogins()
			_, _, page := c.do("GET /debug/ratelimit", "", "")
			assert.Contains(t, page, "code-guesses")
			assert.Regexp(t, `(?s)>ann<.*POST /reports.*3/2h`, page)
		})
	}
	t.Run("overage, a grant and a block", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		cmd, url := startExample(t, binary, "-redis", "redis://"+server.Addr)
		client(t, url).checkSelling(operator(t, server))
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
		assert.Regexp(t, `"bob" has used 80% of monthly\n.*"bob" has used 100% of monthly\n`, cmd.Stderr)
	})
	t.Run("SIGTERM", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		cmd, url := startExample(t, binary, "-redis", "redis://"+server.Addr)
		client(t, url).checkShutdown(cmd, server)
	})
	t.Run("usage takes one round trip", func(t *testing.T) {
		server := redistest.Start(t)
		c := client(t, start(t, "-redis", "redis://"+server.Addr))
		assert.Len(t, c.usage("ann"), 4) // This also loads the script.
		const requests = 30
		began, before := time.Now(), server.ScriptCalls()
		for range requests {
			assert.Zero(t, c.usage("ann")["monthly"].Used)
		}
		// The limiter also looks for overrides once a second, and the first look loads a script.
		calls, looks := server.ScriptCalls()-before, 3+int(time.Since(began).Seconds())
		assert.GreaterOrEqual(t, calls, requests)
		assert.LessOrEqual(t, calls, requests+looks)
		assert.Empty(t, server.Keys())
	})
}
