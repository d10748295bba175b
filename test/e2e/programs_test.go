package e2e

import (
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

const root = "../.."

func command(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, out)
	return strings.TrimSpace(string(out))
}

func report(t *testing.T, url, user string) (status int, retryAfter string) {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
	require.NoError(t, err)
	r.Header.Set("X-User-ID", user)
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	return response.StatusCode, response.Header.Get("Retry-After")
}

// threeThenRefused takes the instances in turn.
func threeThenRefused(t *testing.T, urls ...string) {
	t.Helper()
	for i, want := range []int{200, 200, 200, 429} {
		status, retryAfter := report(t, urls[i%len(urls)], "ann")
		assert.Equal(t, want, status)
		assert.Equal(t, want == 429, strings.HasPrefix(retryAfter, "719") || retryAfter == "7200", retryAfter)
	}
}

// The module comes from a git repository of the working tree, and all others
// from the module cache.
func TestOutsideModuleRunsTheREADMESnippet(t *testing.T) {
	needsLong(t) // it compiles every dependency again
	const module = "github.com/ratelimit/ratelimit"
	server, addr, repo, app := redistest.Start(t), redistest.FreeAddr(t), t.TempDir(), t.TempDir()
	tree, err := filepath.Abs(root)
	require.NoError(t, err)
	cache := filepath.Join(command(t, root, "go", "env", "GOMODCACHE"), "cache", "download")
	command(t, root, "go", "mod", "download")
	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
		"GIT_ALLOW_PROTOCOL": "file", "GOPRIVATE": module, "GONOPROXY": module, "GOPROXY": "file://" + cache, "GOSUMDB": "off",
		"GOMODCACHE": t.TempDir(), "GOFLAGS": "-modcacherw -buildvcs=false -trimpath",
	} {
		t.Setenv(name, value)
	}
	command(t, repo, "git", "init", "-q")
	command(t, repo, "git", "--work-tree", tree, "add", "-A")
	command(t, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "-qm", "test")

	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	snippet := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(readme)
	require.NotNil(t, snippet)
	source := strings.NewReplacer("localhost:6379", server.Addr, "localhost:8080", addr).Replace(string(snippet[1]))
	require.NoError(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(source), 0o600))
	command(t, app, "go", "mod", "init", "example.com/app")
	command(t, app, "go", "get", module+"@"+command(t, repo, "git", "rev-parse", "HEAD"))
	command(t, app, "go", "build", "-mod=mod", "-o", "app")

	cmd := exec.CommandContext(t.Context(), filepath.Join(app, "app"))
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // reports the kill
	url := "http://" + addr + "/reports"
	require.Eventually(t, func() bool { status, _ := report(t, url, "bob"); return status == 200 }, 10*time.Second, 20*time.Millisecond)
	threeThenRefused(t, url)
	assert.Len(t, countKeys(server), 2)
}
