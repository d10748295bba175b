package route

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
)

// templatePart is one segment of a chi or gorilla template.
type templatePart struct {
	text     string
	variable string // what the first braces hold, if any
}

func (p templatePart) hasRegexp() bool { return strings.Contains(p.variable, ":") }

// splitTemplate splits at the slashes that are outside braces.
func splitTemplate(template string) []templatePart {
	var parts []templatePart
	var variable string
	var depth, start, open int
	for i := range len(template) {
		switch c := template[i]; {
		case c == '{':
			depth++
			if depth == 1 {
				open = i + 1
			}
		case c == '}' && depth > 0:
			depth--
			if depth == 0 && variable == "" {
				variable = template[open:i]
			}
		case c == '/' && depth == 0:
			parts = append(parts, templatePart{template[start:i], variable})
			start = i + 1
			variable = ""
		}
	}
	return append(parts, templatePart{template[start:], variable})
}

// Template turns the path of a chi or gorilla template into ServeMux syntax. A
// segment that holds any variable becomes one wildcard, named for the first. A
// last variable whose expression accepts a slash becomes {name...}.
func Template(template string) string {
	if !strings.Contains(template, "{") {
		return template
	}
	parts := splitTemplate(template)
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.text
		if part.variable == "" {
			continue
		}
		name, expr, _ := strings.Cut(part.variable, ":")
		name = WildcardName(strings.TrimSpace(name))
		if i == len(parts)-1 && acceptsSlash(expr) {
			name += "..."
		}
		texts[i] = "{" + name + "}"
	}
	return strings.Join(texts, "/")
}

// WildcardName turns another router's name for a variable into one that ServeMux accepts.
func WildcardName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '_'
	}, cmp.Or(name, "_"))
}

func acceptsSlash(expr string) bool {
	accepts, _ := regexp.MatchString("^(?:"+expr+")$", "a/b") // a bad expression accepts nothing
	return accepts
}
