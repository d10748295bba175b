package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// StartTwemproxy runs twemproxy in front of the shards, and returns its address.
// Without the program, which is named nutcracker, the test is skipped.
func StartTwemproxy(t TB, shards ...*Server) string {
	t.Helper()
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		t.Skipf("needs twemproxy: %v", err)
	}
	addr := FreeAddr(t)
	dir := t.TempDir()
	var text strings.Builder
	fmt.Fprintf(&text, "main:\n  listen: %s\n  redis: true\n  hash: murmur\n  hash_tag: \"{}\"\n  servers:\n", addr)
	for i, shard := range shards {
		fmt.Fprintf(&text, "    - %s:1 shard%d\n", shard.Addr, i)
	}
	config := filepath.Join(dir, "nutcracker.yml")
	log := filepath.Join(dir, "nutcracker.log")
	check(t, os.WriteFile(config, []byte(text.String()), 0o600))
	statsHost, statsPort, _ := net.SplitHostPort(FreeAddr(t))
	cmd := exec.CommandContext(context.Background(), program, "-c", config, "-o", log, "-a", statsHost, "-s", statsPort)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // reports the kill
	})
	awaitListener(t, addr, log)
	return addr
}
