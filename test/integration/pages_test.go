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

var (
	example   = regexp.MustCompile(`(?s)\nfunc Example\w*\(\) \{(\n.*?\n)\t// Output:(\n.*?\n)\}\n`)
	codeBlock = regexp.MustCompile("(?s)```go\n.*?```(\n\n```text\n.*?```)?")
)

// Each Go block of a page is the body of an Example, followed by its output.
func TestPagesShowTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join("..", path))
		require.NoError(t, err)
		return string(text)
	}
	for page, files := range map[string][]string{
		"docs/adapters.md": {
			"router/ginlimit/example_test.go", "router/echolimit/example_test.go", "router/grpclimit/example_test.go",
			"integration/example_connect_test.go",
		},
		"docs/migrating.md": {"integration/example_httprate_test.go", "integration/example_ulule_test.go"},
	} {
		var want []string
		for _, file := range files {
			for _, parts := range example.FindAllStringSubmatch(read(file), -1) {
				code, output := strings.ReplaceAll(parts[1], "\n\t", "\n"), strings.ReplaceAll(parts[2], "\n\t// ", "\n")
				want = append(want, "```go"+code+"```\n\n```text"+output+"```")
			}
		}
		require.NotEmpty(t, want)
		assert.Equal(t, want, codeBlock.FindAllString(read(page), -1), page)
	}
}
