package adapt

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/internal/route"
)

// EchoRoute returns the route of a request that echo has given to this path.
func EchoRoute(method, path string) string {
	return join(method, echoTemplate(path), strings.Contains(path, "*"))
}

// GinRoute is EchoRoute for gin. That drops the backslash of an escaped colon, so only
// isParameter can tell one from a parameter.
func GinRoute(method, path string, isParameter func(name string) bool) string {
	segments := strings.Split(path, "/")
	for i, text := range segments {
		segments[i] = ginSegment(text, isParameter)
	}
	if last := len(segments) - 1; segments[last] == "" {
		segments[last] = "{$}"
	}
	return join(method, strings.Join(segments, "/"), strings.Contains(path, "*"))
}

func join(method, template string, catchAll bool) string {
	// In a policy GET covers HEAD, but a framework may give HEAD to a catch-all. The tab
	// keeps that from earning the exemption of the GET route that the URL names.
	if method == http.MethodHead && catchAll {
		return method + "\t" + template
	}
	return method + " " + template
}

func ginSegment(text string, isParameter func(string) bool) string {
	if i := strings.LastIndexAny(text, ":*"); i >= 0 {
		name := text[i+1:]
		if text[i] == '*' {
			return "{" + route.WildcardName(name) + "...}"
		}
		if isParameter(name) {
			return "{" + route.WildcardName(name) + "}"
		}
	}
	return literal(strings.ReplaceAll(text, `\:`, ":"))
}

// escapedColon stands for echo's `\:`, which is literal and ends a parameter's name.
const escapedColon = "\x00"

func echoTemplate(path string) string {
	var out strings.Builder
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		out.WriteByte('/')
		text, parameter, hasParameter := strings.Cut(strings.ReplaceAll(segment, `\:`, escapedColon), ":")
		text, _, hasStar := strings.Cut(text, "*")
		text = literal(strings.ReplaceAll(text, escapedColon, ":"))
		switch {
		case hasStar && text == "":
			return out.String()
		case hasStar:
			return out.String() + text + "/"
		case hasParameter:
			name, _, _ := strings.Cut(parameter, escapedColon)
			out.WriteString("{" + route.WildcardName(name) + "}")
		default:
			out.WriteString(text)
		}
	}
	if strings.HasSuffix(path, "/") {
		out.WriteString("{$}")
	}
	return out.String()
}

// literal escapes a segment if it has characters that mean something in a pattern.
func literal(text string) string {
	if strings.ContainsAny(text, "{}% \t") {
		return url.PathEscape(text)
	}
	return text
}
