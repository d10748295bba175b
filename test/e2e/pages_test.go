package e2e

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// repository has the pages and the Examples.
var repository = os.DirFS(root)

// glob returns the files that match the patterns, each of which must match some.
func glob(t *testing.T, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, err := fs.Glob(repository, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, matches, pattern)
		names = append(names, matches...)
	}
	return names
}

func readFile(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	require.NoError(t, err)
	return string(text)
}

func TestExamplesStandAlone(t *testing.T) {
	positions := token.NewFileSet()
	for _, name := range glob(t, "example*_test.go") {
		file, err := parser.ParseFile(positions, name, readFile(t, name), parser.ParseComments)
		require.NoError(t, err)
		for _, spec := range file.Imports {
			assert.Regexp(t, `^"([a-z0-9/]+|github.com/ratelimit/ratelimit(/store/memstore|/policyfile)?)"$`, spec.Path.Value)
		}
		// Without an importer the checker passes over what packages export, but still finds other files' names.
		config := types.Config{Error: func(err error) { assert.NotContains(t, err.Error(), "undefined: ") }}
		checked, _ := config.Check("example", positions, []*ast.File{file}, nil)
		for _, name := range checked.Scope().Names() {
			assert.Regexp(t, "^(Example|Test)", name, "a reader who pastes an Example would lack this helper")
		}
		for _, example := range doc.Examples(file) {
			assert.NotEmpty(t, example.Output, "Example%s has no output to check", example.Name)
		}
	}
}

// example is a function of an example file, with its white space squeezed.
type example struct{ code, output string }

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// allExamples returns those of every package and module that the pages draw on.
func allExamples(t *testing.T) (examples []example) {
	function := regexp.MustCompile(`(?ms)^func .*?^}`)
	for _, name := range glob(t, "example*_test.go", "*/example*_test.go", "*/*/example*_test.go", "promlimit/*_test.go") {
		for _, source := range function.FindAllString(readFile(t, name), -1) {
			code, output, _ := strings.Cut(strings.TrimSuffix(source, "}"), "// Output:")
			output = strings.ReplaceAll(output, "\t//", "")
			examples = append(examples, example{squeeze(code), squeeze(output)})
		}
	}
	return examples
}

// A page's go block is part of one example, and a text block after it is that example's output.
func TestThePagesShowTheExamples(t *testing.T) {
	examples := allExamples(t)
	fenced := regexp.MustCompile("(?s)```(go|text)\n(.*?)```")
	for _, page := range glob(t, "docs/*.md") {
		var code string
		for _, block := range fenced.FindAllStringSubmatch(readFile(t, page), -1) {
			text := squeeze(block[2])
			switch {
			case block[1] == "go":
				code = text
				found := slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.code, code) })
				assert.True(t, found, "%s has code that is in no example:\n%s", page, block[2])
			case code != "":
				found := slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.code, code) && e.output == text })
				assert.True(t, found, "%s has output that the code before it does not print:\n%s", page, block[2])
			}
		}
	}
}

func TestTheLoginPageShowsTheTestedPolicy(t *testing.T) {
	block := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(readFile(t, "docs/login.md"))
	require.NotNil(t, block)
	assert.Contains(t, readFile(t, "_example/policy.yaml"), block[1])
	assert.Contains(t, readFile(t, "example_recipes_test.go"), block[1])
}

// anchors returns the fragments that GitHub gives to a page's headings.
func anchors(page string) (list []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		list = append(list, strings.ReplaceAll(words, " ", "-"))
	}
	return list
}

func TestThePagesLinkToWhatExists(t *testing.T) {
	relativeLink := regexp.MustCompile(`\]\(([^):\s]+)\)`)
	for _, page := range glob(t, "*.md", "docs/*.md") {
		for _, link := range relativeLink.FindAllStringSubmatch(readFile(t, page), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			_, err := fs.Stat(repository, target)
			if assert.NoError(t, err, page) && anchor != "" {
				assert.Contains(t, anchors(readFile(t, target)), anchor, "%s links to %s", page, link[1])
			}
		}
	}
}
