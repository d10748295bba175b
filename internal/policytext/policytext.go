// Package policytext reads the text of a policy file, and knows the line of each
// part. It serves package policyfile and the command.
package policytext

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rules"
)

const maxBytes = 1 << 20

// Document is a policy file without mistakes.
type Document struct {
	Policy ratelimit.Policy
	Set    *rules.Set

	path  string
	lines map[part]int
}

// Read returns a file's bytes. It stops one past the limit, which is enough for Parse to refuse them.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxBytes+1))
}

// Load reads and parses a file.
func Load(path string, env rules.Env) (*Document, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, env)
}

// Parse checks a policy against env. Its error gives the path, which may be "",
// and the line and cause of each mistake.
func Parse(path string, data []byte, env rules.Env) (*Document, error) {
	f := &file{path: path, lines: map[part]int{}}
	d := &Document{path: path, lines: f.lines}
	if root := f.document(data); root != nil {
		d.Policy = f.policy(root)
	}
	if len(f.errs) > 0 {
		return nil, errors.Join(f.errs...)
	}
	var err error
	if d.Set, err = rules.Compile(d.Policy, env); err != nil {
		return nil, d.Locate(err)
	}
	return d, nil
}

// Locate adds their lines to the mistakes that were found in the document's policy.
func (d *Document) Locate(err error) error {
	f := &file{path: d.path, lines: d.lines}
	f.locate(err)
	return errors.Join(f.errs...)
}

func (f *file) locate(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			f.locate(err)
		}
	} else if mistake, ok := errors.AsType[*rules.Mistake](err); ok {
		// A cause that is about one field starts with the field's name.
		rest := strings.TrimLeftFunc(mistake.Cause, unicode.IsLetter)
		field := fieldOf(mistake.Place, strings.TrimSuffix(mistake.Cause, rest))
		f.fail(cmp.Or(f.lines[field], f.lines[part{Place: mistake.Place}], 1), "%v: %s", mistake.Place, mistake.Cause)
	} else if err != nil {
		f.fail(1, "%v", err)
	}
}

// document returns the top of the file's only document, or nil after a mistake.
func (f *file) document(data []byte) *yaml.Node {
	if len(data) > maxBytes {
		f.fail(1, "the file is larger than 1 MiB")
		return nil
	}
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	err := decoder.Decode(&first)
	if err == nil {
		err = decoder.Decode(&second)
	}
	if !errors.Is(err, io.EOF) {
		if root := jsonDocument(data); root != nil {
			return root
		}
	}
	syntax, located := errors.AsType[*yaml.LoadError](err)
	switch {
	case located:
		f.fail(max(1, syntax.Mark.Line), "not valid YAML: %s%s", syntax.Message, syntaxHint(syntax))
	case err == nil:
		f.fail(second.Line, "a second document starts here; a policy file has one")
	case !errors.Is(err, io.EOF):
		f.fail(1, "not valid YAML: %v", err)
	case len(first.Content) == 0 || isNull(first.Content[0]):
		f.fail(1, "the file is empty; for a policy without limits write {}")
	default:
		return first.Content[0]
	}
	return nil
}

func syntaxHint(err *yaml.LoadError) string {
	if err.ContextMsg == "while parsing a flow sequence" {
		return ` (inside [ ], put quotes around a route with {braces})`
	}
	return ""
}
