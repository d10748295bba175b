package policytext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// document returns the top of the file's only document, or nil after a mistake.
func (f *file) document(data []byte) *yaml.Node {
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(asYAML(data)))
	err := decoder.Decode(&first)
	if err == nil {
		err = decoder.Decode(&second)
	}
	syntax, located := errors.AsType[*yaml.LoadError](err)
	switch {
	case located:
		f.fail(max(1, syntax.Mark.Line), "not valid YAML: %s%s", syntax.Message, syntaxHint(syntax, data))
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

// jsonString matches a string, and the colon that makes it a key.
var jsonString = regexp.MustCompile(`("(?:[^"\\\n]|\\.)*")(\s*:)?`)

// asYAML returns data, respelled line for line if it is JSON. The YAML parser lacks
// JSON's escape for an emoji, and takes long keys only if they are marked with "?".
func asYAML(data []byte) []byte {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(text) || !json.Valid(text) {
		return data
	}
	return jsonString.ReplaceAllFunc(bytes.ReplaceAll(text, []byte("\t"), []byte(" ")), func(match []byte) []byte {
		parts := jsonString.FindSubmatch(match)
		var value string
		_ = json.Unmarshal(parts[1], &value) // the text is valid
		if len(parts[2]) == 0 {
			return strconv.AppendQuote(nil, value)
		}
		return fmt.Appendf(nil, "? %q%s", value, parts[2])
	})
}

func syntaxHint(err *yaml.LoadError, data []byte) string {
	lines := bytes.Split(data, []byte("\n"))
	i := err.Mark.Line - 1
	switch {
	case i >= 0 && i < len(lines) && tabIndent.Match(lines[i]):
		return " (this line is indented with a tab character; use spaces)"
	case err.ContextMsg == "while parsing a flow sequence":
		return " (inside [ ], put quotes around a route with {braces})"
	}
	return ""
}

// oddSpace matches the spaces that text copied from a web page or a chat holds. To YAML they are letters.
const oddSpace = `([\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}])`

var (
	tabIndent  = regexp.MustCompile(`^[ -]*\t`)
	oddIndent  = regexp.MustCompile(`^` + oddSpace)
	oddComment = regexp.MustCompile(oddSpace + `#`)
	// oddSeparator matches an odd space where YAML needs a plain one.
	oddSeparator = regexp.MustCompile(`(?m)^(?:[ -]*|[^#\n]*[:,{\[])` + oddSpace)

	jsonStart   = regexp.MustCompile(`^\x{feff}?\s*(\{|//|/\*)`)
	jsonComment = regexp.MustCompile(`(?:^|[\s,{}\[\]"])(//|/\*)`)
)

// hiddenCause looks in a file that was refused for a cause that the parser's own
// message would not name. It returns "" if there is none.
func hiddenCause(data []byte) (line int, cause string) {
	text := jsonString.ReplaceAll(data, []byte(`""$2`))
	lineAt := func(offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
	if at := jsonComment.FindSubmatchIndex(text); at != nil && jsonStart.Match(text) {
		return lineAt(at[2]), "JSON has no comments; remove this one, or write the file as YAML, where a comment starts with #"
	}
	if at := oddSeparator.FindSubmatchIndex(text); at != nil {
		space, _ := utf8.DecodeRune(text[at[2]:])
		name := "an unusual space"
		if space == '\u00a0' || space == '\u202f' {
			name = "a no-break space"
		}
		return lineAt(at[2]), fmt.Sprintf("this line has %s (%U), which YAML takes for a letter; type a plain space in its place", name, space)
	}
	return 0, ""
}
