package accesslog

import (
	"encoding/json"
	"strings"
)

// picker takes a few values out of a JSON object, by names such as "request.uri".
// It steps over the other values without checking them, because decoding whole
// lines with encoding/json would take most of a replay's time.
type picker struct {
	indexes map[string]int  // of each name, in values
	parents map[string]bool // the names of the objects that hold a wanted value
	values  []string        // as written in the last line
	name    []byte          // of the member being read
}

func newPicker() *picker { return &picker{indexes: map[string]int{}, parents: map[string]bool{}} }

// want adds a name, and returns the index of its value.
func (p *picker) want(name string) int {
	if _, ok := p.indexes[name]; !ok {
		p.indexes[name], p.values = len(p.values), append(p.values, "")
	}
	for i := range len(name) {
		if name[i] == '.' {
			p.parents[name[:i]] = true
		}
	}
	return p.indexes[name]
}

// pick reads a line, and reports whether it is one whole object.
func (p *picker) pick(line string) bool {
	clear(p.values)
	p.name = p.name[:0]
	rest, ok := p.object(line)
	return ok && rest == ""
}

// object reads the object at the start of text, and returns what follows it.
func (p *picker) object(text string) (rest string, ok bool) {
	parent := len(p.name)
	for text = skipSpace(text[1:]); strings.HasPrefix(text, `"`); text = skipSpace(text[1:]) {
		key, after := cutValue(text)
		if text, ok = strings.CutPrefix(skipSpace(after), ":"); !ok {
			return "", false
		}
		p.name = append(p.name[:parent], valueText(key)...)
		if text = skipSpace(text); strings.HasPrefix(text, "{") && p.parents[string(p.name)] {
			p.name = append(p.name, '.')
			if text, ok = p.object(text); !ok {
				return "", false
			}
		} else if i, wanted := p.indexes[string(p.name)]; wanted {
			p.values[i], text = cutValue(text)
		} else {
			_, text = cutValue(text)
		}
		if text = skipSpace(text); !strings.HasPrefix(text, ",") {
			break
		}
	}
	return strings.CutPrefix(text, "}")
}

func skipSpace(text string) string {
	for text != "" && text[0] <= ' ' {
		text = text[1:]
	}
	return text
}

// cutValue splits text after its first value. Both parts are empty if that has no end.
func cutValue(text string) (value, rest string) {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if depth == 0 && i < len(text) {
				return text[:i+1], text[i+1:]
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return text[:i], text[i:]
			}
		case ',', ' ', '\t':
			if depth == 0 {
				return text[:i], text[i:]
			}
		}
	}
	return "", ""
}

// valueText returns a string's content, a number as it is written, or the text of
// an array's first element. It returns "" for null and for an object.
func valueText(value string) string {
	if strings.HasPrefix(value, "[") {
		value, _ = cutValue(skipSpace(value[1:]))
	}
	switch {
	case value == "", value == "null", value[0] == '{', value[0] == '[':
		return ""
	case value[0] != '"':
		return value
	case !strings.Contains(value, `\`):
		return value[1 : len(value)-1]
	}
	var text string
	if err := json.Unmarshal([]byte(value), &text); err != nil {
		return unescape(value[1 : len(value)-1]) // nginx writes \x22 in JSON too, unless it has escape=json.
	}
	return text
}
