// Package route finds the policy entries that apply to a request or a route.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode"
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

// Plain reports whether route is a plain name, not a pattern or template.
func Plain(route string) bool { return !strings.Contains(route, "/") }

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

// Standard reports whether method is one that HTTP defines.
func Standard(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		http.MethodOptions, http.MethodConnect, http.MethodTrace:
		return true
	}
	return false
}

// Host returns a pattern's host, or "".
func Host(pattern string) (host string) {
	if !Plain(pattern) {
		_, host, _ = cut(pattern)
	}
	return host
}

// cut splits a pattern or template, which has a slash.
func cut(pattern string) (method, host, path string) {
	slash := strings.IndexByte(pattern, '/')
	host, path = pattern[:slash], pattern[slash:]
	if space := strings.IndexAny(host, " \t"); space >= 0 {
		method, host = host[:space], strings.TrimLeft(host[space:], " \t")
	}
	return method, host, path
}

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
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// CheckName returns an error unless name is a plain name.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > MaxLength:
		return fmt.Errorf("the name is longer than %d bytes", MaxLength)
	case name == "*":
		return errors.New(`* is not a wildcard: for every route use Default, AllRoutes or "/"`)
	case !Plain(name):
		return errors.New("a plain name has no slash")
	case strings.ContainsFunc(name, unicode.IsSpace):
		return errors.New(`a plain name has no space, and a pattern has a path, as in "GET /reports"`)
	}
	return nil
}

// checkPattern catches what ServeMux accepts but would never match as meant.
func checkPattern(pattern string) error {
	if len(pattern) > MaxLength {
		return fmt.Errorf("the pattern is longer than %d bytes", MaxLength)
	}
	method, host, path := cut(pattern)
	before, _, star := strings.Cut(path, "*")
	switch {
	case method != strings.ToUpper(method):
		return fmt.Errorf("methods are upper case: write %q", strings.ToUpper(method))
	case method == "ANY" || method == "ALL" || strings.ContainsAny(method, "*|"):
		return errors.New("a pattern has one method; leave it out for all methods")
	case Standard(strings.ToUpper(host)):
		return fmt.Errorf("a space is missing: write %q", strings.ToUpper(host)+" "+path)
	case strings.Contains(path, ",/"):
		return errors.New("a pattern has one path")
	case strings.Contains(host, ":") && !strings.HasSuffix(host, "]"):
		return errors.New("a pattern's host has no scheme or port")
	case hasRegexp(path):
		return fmt.Errorf("a wildcard has no regular expression: write %q", Template(path))
	case star && len(before) == len(path)-1:
		return fmt.Errorf("* is not a wildcard: for everything below a path write %q", strings.TrimSuffix(before, "/")+"/")
	case star:
		return errors.New("* is not a wildcard: write {name} for one segment, or %2A for a star")
	case strings.Contains(path, "/:"):
		return errors.New(":name is not a wildcard: write {name}, or %3A for a colon")
	case strings.ContainsAny(path, "?# \t"):
		return errors.New("a pattern is one method and one path, without a query")
	case clean(path) != path:
		return fmt.Errorf("the path is not clean: write %q", clean(path))
	}
	return nil
}

func hasRegexp(path string) bool {
	for _, part := range splitTemplate(path) {
		if _, _, ok := strings.Cut(part.variable, ":"); ok {
			return true
		}
	}
	return false
}
