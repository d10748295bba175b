package promlimit_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// The rules meet both real exports in test/integration. This test is about their timing.
func TestAlertsFireAtAOneMinuteScrape(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs promtool: %v", err)
	}
	out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", filepath.Join("testdata", "alerts_test.yaml")).CombinedOutput()
	require.NoError(t, err, "%s", out)
}
