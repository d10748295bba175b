package integration_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var codeBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

// Each Go block of a page is a run of lines from an Example.
func TestPagesShowTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	var examples string
	for _, pattern := range []string{"example*_test.go", "../../example*_test.go", "../api/example*_test.go", "../../router/*/example_test.go"} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, file := range files {
			examples += read(file)
		}
	}
	for _, page := range []string{"../../docs/adapters.md", "../../docs/migrating.md"} {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		blocks := codeBlock.FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			code := strings.Join(strings.Fields(block[1]), " ")
			assert.True(t, strings.Contains(examples, code), "%s: no Example has\n%s", page, block[1])
		}
	}
}
