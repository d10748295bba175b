package route

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An entry that no request or call would match protects nothing, and nobody notices.
// So it is an error, even where ServeMux would accept it.

// CheckName returns an error unless name can be the name of a route.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > MaxLength:
		return fmt.Errorf("the name is longer than %d bytes", MaxLength)
	case !IsName(name):
		return errors.New("this is a pattern, not a plain name; choose a name, or list the pattern in the policy")
	case strings.Contains(name, "*"):
		return errors.New(`* is not a wildcard: for every route use Default, AllRoutes or "/", and otherwise give each name an entry`)
	case strings.ContainsFunc(name, unicode.IsSpace):
		return errors.New(`a plain name has no space, and a pattern has a path, as in "GET /reports"`)
	case visible(name) != name:
		if _, err := new(Table).Add(visible(name), Enforced); err != nil {
			return fmt.Errorf("the name holds an invisible character, and without it: %w", err)
		}
		return fmt.Errorf("the name holds an invisible character: write %q", visible(name))
	case isStandard(name):
		return fmt.Errorf("a method alone is a plain name, which matches no URL: for every such request write %q", name+" /")
	}
	return nil
}

// checkPattern returns an error for a pattern that would never match as its author meant.
func checkPattern(pattern string) error {
	if len(pattern) > MaxLength {
		return fmt.Errorf("the pattern is longer than %d bytes", MaxLength)
	}
	if visible(pattern) != pattern {
		return errors.New("the pattern holds an invisible character (percent-encode one that is meant)")
	}
	method, host, path := cut(pattern)
	if err := checkMethod(method, host); err != nil {
		return err
	}
	if err := checkHost(host); err != nil {
		return err
	}
	return checkPath(path)
}

func checkMethod(method, host string) error {
	upper := strings.ToUpper(method)
	switch {
	case isSeveralMethods(upper) || strings.Contains(host, " "):
		return errors.New("a pattern has one method; give each an entry of its own, or leave it out for all methods")
	case method != upper:
		return lowerCaseError{upper}
	case intendedMethod(method) != method:
		return fmt.Errorf("%q is not an HTTP method", method)
	case isMethod(host):
		return errors.New("a space is missing after the method")
	}
	return nil
}

// lowerCaseError reports a method that is not in upper case.
type lowerCaseError struct{ upper string }

func (lowerCaseError) Error() string { return "methods are upper case" }

func isSeveralMethods(method string) bool {
	return method == "ANY" || method == "ALL" || strings.ContainsAny(method, "*|,")
}

// isMethod reports whether text, which stands where a host belongs, is a method.
func isMethod(text string) bool { return isStandard(strings.ToUpper(text)) || registered(text) }

var validHost = regexp.MustCompile(`^(?:[\w-]+(?:\.[\w-]+)*\.?|\[[[:xdigit:]:.]+\])?$`)

func checkHost(host string) error {
	switch {
	case strings.Contains(host, ":") && !strings.HasSuffix(host, "]"):
		return errors.New("a pattern's host has no scheme or port")
	case strings.Contains(host, "*") || strings.HasPrefix(host, "."):
		return errors.New("a host has no wildcard; write an entry for each host, or leave the host out for all")
	case !validHost.MatchString(host):
		return fmt.Errorf("no request has the host %q; write one name in ASCII (xn-- for other letters), or start the path with a slash", host)
	case isWord(host):
		return errors.New("a path starts with a slash, and a host has a dot")
	}
	return nil
}

// foreignWildcard matches a segment that holds a wildcard of another router, or a regular
// expression. It leaves alone those that real URLs have, such as Products(1) and $metadata.
var foreignWildcard = regexp.MustCompile(`[*<\\|]|\[[^\]]|^[:(]|^\+$|\.\+|^\.\.\.$|^%[sdv]$|^\$(?:\{|\d$|\w*(?i:id)$)`)

func checkPath(path string) error {
	parts := splitTemplate(path)
	switch {
	case strings.Contains(path, ",/") || strings.HasSuffix(path, ","):
		return errors.New("a pattern has one path, so each needs an entry of its own")
	case slices.ContainsFunc(parts, templatePart.hasRegexp):
		return errors.New("a wildcard has no regular expression")
	case strings.Contains(path, "*"):
		return errors.New("* is not a wildcard ({name} is one segment, a trailing slash is everything below, %2A is a star)")
	case strings.Contains(path, "/:"):
		return errors.New(":name is not a wildcard ({name} is one segment, %3A is a colon)")
	case strings.ContainsAny(path, "?# "):
		return errors.New("a pattern is one method and one path, without a query")
	case strings.HasSuffix(path, "$"):
		return errors.New("a pattern is no regular expression, so it has no final $ (%24 is a dollar sign)")
	case clean(path) != path:
		return errors.New("the path is not clean")
	}
	for _, part := range parts {
		if foreignWildcard.MatchString(part.text) {
			return fmt.Errorf("%q is not a wildcard ({name} is one segment, a trailing slash is everything below; percent-encode text that is meant as it stands)", part.text)
		}
	}
	return nil
}

// visible returns text without its invisible characters. It keeps a joiner that follows
// a character outside ASCII, since Persian and Indic words and emoji are spelled with those.
func visible(text string) string {
	var kept strings.Builder
	mayJoin := false
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		isJoiner := unicode.Is(unicode.Join_Control, r)
		if unicode.IsPrint(r) || isJoiner && mayJoin {
			kept.WriteString(text[:size])
		}
		mayJoin = unicode.IsPrint(r) && r > unicode.MaxASCII
		text = text[size:]
	}
	return kept.String()
}

// registeredAt matches the source position in a ServeMux panic, which would point
// into this file.
var registeredAt = regexp.MustCompile(` \(registered at [^\n]*?:\d+\)`)

// register adds pattern to mux, and returns as an error the panic with which
// ServeMux reports bad syntax or a conflict.
func register(mux *http.ServeMux, pattern string) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = errors.New(Canonical(registeredAt.ReplaceAllString(fmt.Sprint(p), "")))
		}
	}()
	method, host, path := cut(pattern)
	mux.Handle(join(method, strings.ToLower(host), path), http.NotFoundHandler())
	return nil
}

// Doubt says how an entry that can match may yet be a slip, or returns "". Only the
// application knows, so this is for a person who checks a policy, and is never logged.
func Doubt(entry string, kind Kind) string {
	if IsName(entry) {
		if kind == Exempt || !Plain(entry) {
			return fmt.Sprintf("a plain name matches only a Limit or a Call.Route of that name; for a path write %q", "/"+entry)
		}
		return ""
	}
	method, _, _ := cut(entry)
	if method != "" && !registered(method) && method != "PURGE" {
		return fmt.Sprintf("%q is not a registered HTTP method, so check its spelling", method)
	}
	return ""
}
