package route

import (
	"net/url"
	"path"
	"strings"
)

// MaxLength bounds a pattern or plain name, in bytes.
const MaxLength = 1024

// segment is one part of a pattern's path.
type segment struct {
	kind segmentKind
	text string // of a literal; "" stands for the end of a path with a trailing slash
}

type segmentKind int

const (
	literal segmentKind = iota
	wildcard
	remainder
)

// Plain reports whether route has no slash, and so cannot be a pattern or template.
func Plain(route string) bool { return !strings.Contains(route, "/") }

// IsName reports whether route is a plain name, which matches only itself. It may have
// slashes, as "openai/gpt-4o" has, if a word stands before the first. A pattern has a
// method, a host or nothing there.
func IsName(route string) bool {
	first, _, hasSlash := strings.Cut(route, "/")
	return !hasSlash || isWord(first)
}

// isWord reports whether the text before a slash is neither a host nor has a method.
func isWord(text string) bool {
	for i := range len(text) {
		switch text[i] {
		case ' ', '\t', '.', ':', '[', '^':
			return false
		}
	}
	return text != "" && !strings.EqualFold(text, "localhost")
}

// Canonical spells a pattern with single spaces.
func Canonical(pattern string) string { return strings.Join(strings.Fields(pattern), " ") }

// Tidy is Canonical for a route as a person typed it, maybe with a lower-case method.
func Tidy(route string) string {
	route = Canonical(route)
	if method, rest, ok := strings.Cut(route, " "); ok && Plain(method) && !Plain(rest) {
		return strings.ToUpper(method) + " " + rest
	}
	return route
}

// cut splits a pattern or template into its parts. It must contain a slash.
func cut(pattern string) (method, host, path string) {
	slash := strings.IndexByte(pattern, '/')
	path = pattern[slash:]
	for i := range slash {
		if isBlank(pattern[i]) {
			start := i + 1
			for isBlank(pattern[start]) {
				start++
			}
			return pattern[:i], pattern[start:slash], path
		}
	}
	return "", pattern[:slash], path
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// join is the reverse of cut.
func join(method, host, path string) string { return strings.TrimSpace(method + " " + host + path) }

func segments(path string) []segment {
	var segs []segment
	for text := range strings.SplitSeq(path[1:], "/") {
		switch {
		case text == "" || strings.HasSuffix(text, "...}"):
			segs = append(segs, segment{kind: remainder})
		case text == "{$}":
			segs = append(segs, segment{})
		case strings.HasPrefix(text, "{"):
			segs = append(segs, segment{kind: wildcard})
		default:
			segs = append(segs, segment{text: unescape(text)})
		}
	}
	return segs
}

// unescape leaves a bad escape as it is, as ServeMux does.
func unescape(text string) string {
	if strings.IndexByte(text, '%') < 0 {
		return text
	}
	// PathUnescape may keep its argument. The copy lets every search stay on the stack.
	if plain, err := url.PathUnescape(strings.Clone(text)); err == nil {
		return plain
	}
	return text
}

// clean is path.Clean for a rooted path whose trailing slash matters.
func clean(p string) string {
	p = rooted(p)
	if !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return p
	}
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}

// rooted adds the leading slash that the targets "*" and "" lack.
func rooted(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "/" + path
}

// hostname returns a host without its port and brackets. It accepts any text as
// a port, because ServeMux and gorilla do.
func hostname(host string) string {
	end := ":"
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		host = inner
		end = "]"
	}
	name, _, _ := strings.Cut(host, end)
	return name
}
