package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// buildExample returns a function that starts the example, and gives its URL for POST /reports.
func buildExample(t *testing.T) func(t *testing.T, args ...string) (url string) {
	binary := filepath.Join(t.TempDir(), "example")
	command(t, root, "go", "build", "-o", binary, "./_example")
	return func(t *testing.T, args ...string) (url string) {
		cmd := exec.CommandContext(t.Context(), binary, append(args, "-addr", "127.0.0.1:0")...)
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Wait() // reports the cancellation
			assert.True(t, cmd.ProcessState.Success(), "it did not shut down cleanly")
		})
		for lines := bufio.NewScanner(out); url == "" && lines.Scan(); {
			url = regexp.MustCompile(`http://\S+`).FindString(lines.Text())
		}
		return url
	}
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
	Name                   string
	Limit, Used, Remaining int64
	ResetSeconds           int64 `json:"reset_seconds"`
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
		reset := time.Duration(c.usage(user)["monthly"].ResetSeconds) * time.Second
		assert.Equal(c.t, day, time.Now().Add(reset).UTC().Day(), user)
	}
}

func (c exampleClient) checkBurst() {
	began := time.Now()
	allowed := together(30, func(int) bool { return c.status("GET /users/1", "cy", "") == 200 })
	assert.GreaterOrEqual(c.t, allowed, 10)
	assert.LessOrEqual(c.t, allowed, 10*(1+int(time.Since(began).Seconds())))
}

func (c exampleClient) checkExports() {
	assert.Equal(c.t, 2, together(3, func(int) bool { return c.status("POST /exports", "dee", "") == 200 }))
	assert.Eventually(c.t, func() bool { return c.usage("dee")["exports"].Remaining == 2 }, 5*time.Second, 10*time.Millisecond)
}

func (c exampleClient) checkLogins() {
	assert.Equal(c.t, 200, c.status("POST /login", "", "password=secret"))
	for range 5 {
		assert.Equal(c.t, 401, c.status("POST /login", "", "password=guess"))
	}
	status, header, _ := c.do("POST /login", "", "password=secret")
	assert.Equal(c.t, 429, status)
	assert.Regexp(c.t, `^(3600|359\d)$`, header.Get("Retry-After"))
}

func TestExample(t *testing.T) {
	start := buildExample(t)
	withPolicyFile := func(t *testing.T, args ...string) exampleClient {
		url := start(t, append(args, "-policy", filepath.Join(root, "_example", "policy.yaml"))...)
		return exampleClient{t, strings.TrimSuffix(url, "/reports")}
	}

	for _, router := range []string{"stdlib", "chi", "gorilla"} {
		t.Run(router, func(t *testing.T) { threeThenRefused(t, start(t, "-router", router)) })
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
			c := withPolicyFile(t, "-router", router)
			c.checkBillingMonths()
			c.checkBurst()
			c.checkExports()
			c.checkLogins()
			_, _, page := c.do("GET /debug/ratelimit", "", "")
			assert.Regexp(t, `(?s)Most refused.*127\.0\.0\.1</code> <mark>banned.*failed-logins: 5/15m.*<code>ann<.*POST /reports.*3/2h.*Heaviest`, page)
		})
	}
	t.Run("usage takes one round trip", func(t *testing.T) {
		server := redistest.Start(t)
		c := withPolicyFile(t, "-redis", "redis://"+server.Addr)
		assert.Len(t, c.usage("ann"), 3) // This also loads the script.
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
