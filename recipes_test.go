package ratelimit_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func exampleFiles(t *testing.T) (*token.FileSet, []*ast.File) {
	names, err := filepath.Glob("example*_test.go")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(positions, name, nil, parser.ParseComments)
		require.NoError(t, err)
		files = append(files, file)
	}
	return positions, files
}

func TestExamplesStandAlone(t *testing.T) {
	positions, files := exampleFiles(t)
	for _, file := range files {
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

// A page's go block is part of one example, and a text block after it is that example's output.
func TestThePagesShowTheExamples(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	type example struct{ code, output string }
	var examples []example
	positions, files := exampleFiles(t)
	for _, file := range files {
		source, err := os.ReadFile(positions.File(file.Pos()).Name())
		require.NoError(t, err)
		for _, function := range regexp.MustCompile(`(?ms)^func .*?^}`).FindAllString(string(source), -1) {
			code, output, _ := strings.Cut(function, "// Output:")
			examples = append(examples, example{squeeze(code), squeeze(strings.ReplaceAll(strings.TrimSuffix(output, "}"), "\t//", ""))})
		}
	}
	policyFile, err := os.ReadFile("_example/policy.yaml")
	require.NoError(t, err)

	for _, name := range []string{"routers", "policies", "responses", "costs", "jobs", "overrides", "recipes", "testing", "sell", "login"} {
		page, err := os.ReadFile("docs/" + name + ".md")
		require.NoError(t, err)
		blocks := regexp.MustCompile("(?s)```(go|text|yaml)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
		require.NotEmpty(t, blocks, name)
		var code string
		for _, block := range blocks {
			switch language, text := block[1], squeeze(block[2]); language {
			case "go":
				code = text
				found := slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.code, code) })
				assert.True(t, found, "%s.md has code that is in no example:\n%s", name, block[2])
			case "text":
				found := slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.code, code) && e.output == text })
				assert.True(t, found, "%s.md has output that the code before it does not print:\n%s", name, block[2])
			case "yaml":
				assert.Contains(t, string(policyFile), block[2], "%s.md differs from _example/policy.yaml", name)
				if name == "login" {
					found := slices.ContainsFunc(examples, func(e example) bool { return strings.Contains(e.code, text) })
					assert.True(t, found, "the policy of login.md is in no example")
				}
			}
		}
	}
}
