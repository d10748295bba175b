// Package policytext reads the text of a policy file, and knows the line of each
// part. It serves package policyfile and the command.
package policytext

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

const maxBytes = 1 << 20

// Document is a policy file without mistakes.
type Document struct {
	Policy policy.Policy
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
	if len(data) > maxBytes {
		return nil, errorAt(path, 1, "the file is larger than 1 MiB")
	}
	d, err := parse(path, data, env)
	if err == nil {
		return d, nil
	}
	// The other mistakes would only be consequences of this one.
	if line, cause := hiddenCause(data); cause != "" {
		return nil, errorAt(path, line, cause)
	}
	return nil, err
}

func parse(path string, data []byte, env rules.Env) (*Document, error) {
	f := &file{path: path, isJSON: jsonStart.Match(data), lines: map[part]int{}}
	d := &Document{path: path, lines: f.lines}
	if root := f.document(data); root != nil {
		d.Policy = f.policy(root)
	}
	if len(f.errs) > 0 {
		return nil, errors.Join(f.errs...)
	}
	set, err := rules.Compile(d.Policy, env)
	if err != nil {
		return nil, d.Locate(err)
	}
	d.Set = set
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
