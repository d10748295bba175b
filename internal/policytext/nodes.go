package policytext

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/internal/rules"
)

const (
	maxValues     = 500_000
	maxErrors     = 20
	maxMergeDepth = 32
)

// file is one reading of a policy file. Its readers note a mistake and go on, so
// that one run reports them all.
type file struct {
	path    string
	isJSON  bool // by the look of its start
	lines   map[part]int
	key     string // whose value is being read
	values  int    // read so far, an alias's each time it is used
	entries int    // of routes and exempt, so far
	errs    []error

	merging []*yaml.Node // the mappings whose merge keys are being read
}

// part is a place in a policy, or one field there.
type part struct {
	rules.Place
	field string
}

// fieldOf gives the same part for a field's name in Go and its key in a file.
func fieldOf(place rules.Place, name string) part {
	return part{place, strings.ToLower(strings.ReplaceAll(name, "_", ""))}
}

func (f *file) exhausted() bool { return f.values > maxValues || len(f.errs) > maxErrors }

func (f *file) fail(line int, format string, args ...any) {
	switch {
	case len(f.errs) < maxErrors:
		f.errs = append(f.errs, errorAt(f.path, line, fmt.Sprintf(format, args...)))
	case len(f.errs) == maxErrors:
		f.errs = append(f.errs, errorAt(f.path, line, "too many mistakes to list"))
	}
}

func errorAt(path string, line int, cause string) error {
	if path == "" {
		return fmt.Errorf("line %d: %s", line, cause)
	}
	return fmt.Errorf("%s:%d: %s", path, line, cause)
}

func kindOf(n *yaml.Node) yaml.Kind { return cmp.Or(n.Alias, n).Kind }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// follow resolves an alias. It returns nil for a missing value, and once the
// file has expanded too far.
func (f *file) follow(n *yaml.Node) *yaml.Node {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	// A long value counts as many, since it is copied and checked at each use.
	within := f.values <= maxValues
	f.values += 1 + len(n.Value)/64
	switch {
	case f.values > maxValues:
		if within {
			f.fail(line, "aliases expand the file to more than 500,000 values")
		}
	case len(f.errs) > maxErrors:
	case isNull(n):
		f.fail(line, "a value is missing")
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		f.fail(line, "the tag %.40q has no meaning here", n.Tag)
	default:
		return n
	}
	return nil
}

func (f *file) text(n *yaml.Node) (string, bool) {
	v := f.follow(n)
	if v == nil {
		return "", false
	}
	if v.Kind != yaml.ScalarNode {
		f.fail(n.Line, "a single value belongs here, not a list or mapping")
		return "", false
	}
	// YAML makes what is no comment to it a part of the text beside it, which spoils all but a note.
	bare := v.Style == 0 && f.key != "note"
	if bare && f.isJSON && jsonComment.MatchString(v.Value) {
		f.fail(n.Line, "JSON has no comments")
		return "", false
	}
	if bare && oddComment.MatchString(v.Value) {
		f.fail(n.Line, "the space before # is not a plain one, so no comment starts there")
		return "", false
	}
	return strings.TrimSpace(v.Value), true
}

// reader reads the value of one key.
type reader func(*yaml.Node)

// into returns a reader that parses a single value into target.
func into[T any](f *file, target *T, parse func(string) (T, error)) reader {
	return func(n *yaml.Node) {
		text, ok := f.text(n)
		if !ok {
			return
		}
		value, err := parse(text)
		if err != nil {
			subject := strings.TrimSpace(fmt.Sprintf("%s %.60q", f.key, text))
			f.fail(n.Line, "%s: %v", subject, err)
		}
		*target = value
	}
}

// intoList returns a reader that parses each item of a list into target.
func intoList[T any](f *file, target *[]T, parse func(string) (T, error)) reader {
	return func(n *yaml.Node) {
		for _, item := range f.items(n) {
			if f.exhausted() {
				return
			}
			var value T
			into(f, &value, parse)(item)
			*target = append(*target, value)
		}
	}
}

// items returns a list's items. A single value is a list of one.
func (f *file) items(n *yaml.Node) []*yaml.Node {
	v := f.follow(n)
	switch {
	case v == nil:
		return nil
	case v.Kind == yaml.SequenceNode:
		return v.Content
	}
	return []*yaml.Node{n}
}

// pair is one key of a mapping, and its value.
type pair struct {
	key   string
	line  int
	value *yaml.Node
}

// pairs returns a mapping's keys, which tidy has spelled and are distinct. After its own
// come those that it merges with "<<". As YAML has it, the first of a name wins.
func (f *file) pairs(n *yaml.Node, tidy func(string) string) []pair {
	mapping := f.follow(n)
	switch {
	case mapping == nil:
		return nil
	case mapping.Kind != yaml.MappingNode:
		f.fail(n.Line, `a mapping belongs here, of lines like "key: value"`)
		return nil
	case slices.Contains(f.merging, mapping) || len(f.merging) > maxMergeDepth:
		f.fail(n.Line, "this mapping merges itself, or merges are more than %d deep", maxMergeDepth)
		return nil
	}

	var pairs, merged []pair
	seen := map[string]int{}
	for nodes := range slices.Chunk(mapping.Content, 2) {
		key := nodes[0]
		value := nodes[1]
		text, ok := f.text(key)
		if !ok {
			return pairs
		}
		name := tidy(text)
		quoted := key.Style != 0
		switch {
		case !quoted && oddIndent.MatchString(key.Value):
			// YAML would give the key to the mapping further out, which may well know it.
			f.fail(key.Line, "the key starts with a space that is not a plain one")
		case seen[name] != 0:
			f.fail(key.Line, "%.200q is repeated from line %d", name, seen[name])
		case !quoted && name == "<<":
			merged = f.merge(mapping, value, tidy)
		default:
			pairs = append(pairs, pair{name, key.Line, value})
		}
		seen[name] = key.Line
	}
	for _, p := range merged {
		if seen[p.key] == 0 {
			seen[p.key] = p.line
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// merge returns the pairs of the mappings that a merge key of mapping names.
func (f *file) merge(mapping, sources *yaml.Node, tidy func(string) string) []pair {
	f.merging = append(f.merging, mapping)
	var pairs []pair
	for _, source := range f.items(sources) {
		if f.exhausted() {
			break
		}
		pairs = append(pairs, f.pairs(source, tidy)...)
	}
	f.merging = f.merging[:len(f.merging)-1]
	return pairs
}

// fields reads a mapping whose keys are fixed, and returns the lines of those it has.
func (f *file) fields(n *yaml.Node, place rules.Place, readers map[string]reader) map[string]int {
	has := map[string]int{}
	f.lines[part{Place: place}] = n.Line
	for _, p := range f.pairs(n, strings.ToLower) {
		read := readers[p.key]
		switch {
		case read != nil:
			has[p.key] = p.line
			f.lines[fieldOf(place, p.key)] = p.line
			f.key = p.key
			read(p.value)
		case place == rules.Place{} && strings.HasPrefix(p.key, "x-"): // a home for anchors
		default:
			f.fail(p.line, "unknown key %.60q; the keys here are %s", p.key, strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
		}
	}
	return has
}
