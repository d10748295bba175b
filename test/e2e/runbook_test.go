package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestRunbook(t *testing.T) {
	needsLong(t)
	dir, server, addr := t.TempDir(), redistest.Start(t), redistest.FreeAddr(t)
	command(t, root, "go", "build", "-o", dir, "./_example", "./cmd/ratelimit")
	command(t, root, "cp", "_example/policy.yaml", dir)
	command(t, dir, "sh", "-c", `sed 's,3/2h,5/2h,' policy.yaml > previous.yaml
		echo '192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5' > access.log`)
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("REDIS_URL", "redis://"+server.Addr)
	example := exec.CommandContext(t.Context(), filepath.Join(dir, "_example"),
		"-addr", addr, "-redis", "redis://"+server.Addr, "-policy", filepath.Join(dir, "policy.yaml"))
	require.NoError(t, example.Start())
	t.Cleanup(func() { _ = example.Wait() }) // reports the kill
	await := func(user string, want int) {
		require.Eventually(t, func() bool { status, _ := report(t, "http://"+addr+"/reports", user); return status == want }, 10*time.Second, 150*time.Millisecond)
	}

	page, err := os.ReadFile(filepath.Join(root, "docs", "runbook.md"))
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1)
	next := func(want string) {
		assert.Regexp(t, "(?s)"+want, command(t, dir, "sh", "-ec", string(blocks[0][1])))
		blocks = blocks[1:]
	}
	await("ann", 429)
	next(`POST /reports +user per 2h +3 +3 .*factor 2.*Counts cleared`)
	await("ann", 200)
	next(`user=mallory +blocked.*Lifted ip=`)
	require.Eventually(t, func() bool {
		_, retryAfter := report(t, "http://"+addr+"/reports", "mallory")
		return regexp.MustCompile(`^3[56]\d\d$`).MatchString(retryAfter) // the block's hour, and not the quota's two
	}, 10*time.Second, 150*time.Millisecond)
	next(`all=all: exempt.*POST /reports +looser +kept.*is valid.*Lifted all=all`)
	next(`Replayed 1 request.*is valid`)
	server.Kill()
	next(`exit code 3.*outage deny`)
	assert.Empty(t, blocks)
}
