package integration_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var long = flag.Bool("long", false, "also run the slow suites")

// Users get no replace directives, so each module is built with the version of the
// root that it requires, from the repository's history. Only what is committed is tested.
func TestNestedModulesInstall(t *testing.T) {
	if !*long {
		t.Skip("slow: run with -long")
	}
	const root = "github.com/ratelimit/ratelimit"
	repo, head := t.TempDir(), command(t, "..", "git", "rev-parse", "HEAD")
	command(t, repo, "git", "init", "-q", "--bare")
	command(t, repo, "git", "fetch", "-q", "--tags", command(t, "..", "git", "rev-parse", "--show-toplevel"), "HEAD:refs/heads/tested")
	cache := filepath.Join(command(t, ".", "go", "env", "GOMODCACHE"), "cache", "download")
	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + root,
		"GIT_ALLOW_PROTOCOL": "file", "GOPRIVATE": root, "GONOPROXY": root, "GOSUMDB": "off", "GOWORK": "off",
		"GOPROXY":    "file://" + cache + "," + command(t, ".", "go", "env", "GOPROXY"),
		"GOMODCACHE": t.TempDir(), "GOFLAGS": "-modcacherw -buildvcs=false -trimpath",
	} {
		t.Setenv(name, value)
	}
	for _, dir := range []string{"promlimit", "otellimit", "router/ginlimit", "router/echolimit", "router/echo4limit", "router/grpclimit"} {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			// Each gets a program of its own, so that no other module can raise the root's version.
			app, module := t.TempDir(), root+"/"+dir
			source := fmt.Appendf(nil, "package main\n\nimport _ %q\n\nfunc main() {}\n", module)
			require.NoError(t, os.WriteFile(filepath.Join(app, "main.go"), source, 0o600))
			command(t, app, "go", "mod", "init", "example.com/app")
			command(t, app, "go", "get", module+"@"+head)
			command(t, app, "go", "run", ".")
		})
	}
}

func command(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, out)
	return strings.TrimSpace(string(out))
}
