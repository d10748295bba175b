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
	command(t, dir, "sh", "-c", `sed 's,3/2h,5/2h,' policy.yaml > previous.yaml`)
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
	next(`POST /reports +user per 2h +3 +3 .*factor 2.*Counts cleared.*Kept the calendar count of monthly`)
	await("ann", 200)
	next(`now holds 7000.*To undo.*extra 5000 on monthly until.* 7000 .*includes a grant of 5000; the period ends`)
	next(`user=mallory +blocked.*Lifted ip=`)
	require.Eventually(t, func() bool {
		_, retryAfter := report(t, "http://"+addr+"/reports", "mallory")
		return regexp.MustCompile(`^3[56]\d\d$`).MatchString(retryAfter) // the block's hour, and not the quota's two
	}, 10*time.Second, 150*time.Millisecond)
	next(`all=all: exempt.*POST /reports +looser +kept.*is valid.*Lifted all=all`)
	server.Kill()
	next(`exit code 3.*outage deny`)
	assert.Empty(t, blocks)
}
