package policyfile_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// lines hands each log line to the test.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		at := func(name string) string { return filepath.Join(dir, name) }
		write := func(name, text string) {
			require.NoError(t, os.MkdirAll(filepath.Dir(at(name)), 0o700))
			require.NoError(t, os.WriteFile(at(name), []byte(text), 0o600))
		}
		// Kubernetes mounts a ConfigMap as a link through a link that it swaps.
		configMap := func(version, text string) {
			write(version+"/policy.yaml", text)
			require.NoError(t, os.Symlink(version, at("..tmp")))
			require.NoError(t, os.Rename(at("..tmp"), at("..data")))
		}
		configMap("v1", "default: 10/h")
		require.NoError(t, os.Symlink("..data/policy.yaml", at("policy.yaml")))

		l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{}, nil)
		require.NoError(t, err)
		log := make(lines, 100)
		go policyfile.Watch(t.Context(), at("policy.yaml"), l, slog.New(slog.NewTextHandler(log, nil)))
		var calls int64
		expect := func(after time.Duration, limit int64, logged string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			d, err := l.Allow(t.Context(), ratelimit.Call{User: "ann"})
			require.NoError(t, err)
			calls++
			assert.Equal(t, []int64{limit, calls}, []int64{d.Binding.Limit, d.Binding.Used})
			if logged != "" && assert.NotEmpty(t, log) {
				assert.Contains(t, <-log, logged)
			}
			assert.Empty(t, log)
		}
		expect(time.Second, 10, "")

		configMap("v2", "default: 20/h")
		expect(time.Second, 20, "reloaded")

		write("policy.yaml~", "default: 30/h")
		require.NoError(t, os.Remove(at("policy.yaml")))
		expect(300*time.Millisecond, 20, "")
		require.NoError(t, os.Rename(at("policy.yaml~"), at("policy.yaml")))
		expect(time.Second, 30, "reloaded")

		write("policy.yaml", "outage: local\n") // half written, and valid
		expect(700*time.Millisecond, 30, "")
		write("policy.yaml", "outage: local\ndefault: 40/h\n")
		expect(time.Second, 40, "reloaded")

		write("policy.yaml", "default: 50")
		expect(time.Minute, 40, "policy.yaml:1")
		write("policy.yaml", "default:\n  - 50/h\n  - {rate: 1/h, by: team}")
		expect(time.Minute, 40, "policy.yaml:3")
		require.NoError(t, os.Remove(at("policy.yaml")))
		expect(time.Minute, 40, "no such file")
		write("policy.yaml", "default: 60/h")
		expect(time.Second, 60, "reloaded")
	})
}
