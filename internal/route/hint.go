package route

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// withHint adds to an error about pattern what to write instead. It knows the usual
// mistakes: a mistyped method, a whole URL, a missing slash, and another router's
// wildcards. It offers only a pattern that loads, so that a hint can be pasted.
func withHint(err error, pattern string) error {
	if len(pattern) > MaxLength {
		return err
	}
	better := suggest(pattern)
	if better == pattern || checkPattern(better) != nil || register(http.NewServeMux(), better) != nil {
		return err
	}
	if lower, ok := errors.AsType[lowerCaseError](err); ok && strings.HasPrefix(better, lower.upper+" ") {
		return fmt.Errorf("%w: write %q, as in %q", err, lower.upper, better)
	}
	return fmt.Errorf("%w: write %q", err, better)
}

var (
	scheme = regexp.MustCompile(`https?://`)
	query  = regexp.MustCompile(`\?\w+=.*`)
)

// suggest returns the pattern that the author of a faulty one probably meant.
func suggest(pattern string) string {
	text := scheme.ReplaceAllString(visible(pattern), "")
	if Plain(text) {
		text += "/"
	}
	method, host, path := cut(text)
	host = strings.TrimPrefix(host, "^")
	switch {
	case method == "" && isMethod(host):
		method = host
		host = ""
	case isWord(host):
		path = "/" + host + path
		host = ""
	case !strings.HasPrefix(host, "["):
		host = hostname(host)
	}
	return join(intendedMethod(strings.ToUpper(method)), host, suggestPath(path))
}

// lookAlikeMethods are one letter from a standard method, but are words that applications use as methods.
var lookAlikeMethods = []string{"WATCH", "BATCH", "MATCH", "SET", "READ", "TRACK", "MGET", "MPUT", "MDELETE"}

// intendedMethod returns the standard method of which method is a misspelling. It
// leaves any other as it is, since an application may have methods of its own.
func intendedMethod(method string) string {
	if method == "" || registered(method) || slices.Contains(lookAlikeMethods, method) {
		return method
	}
	for _, standard := range standardMethods {
		if oneSlipApart(method, standard) || method == standard[:3] {
			return standard
		}
	}
	return method
}

// oneSlipApart reports whether a and b differ by at most one letter that is added,
// dropped, changed, or swapped with its neighbor.
func oneSlipApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a = a[1:]
		b = b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a = a[:len(a)-1]
		b = b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return swapped || len(a) <= 1 && len(b) <= 1
}

var (
	// restWildcard matches a last segment that stands for everything below: *, **, *rest,
	// .*, (.*), <path:name> or [...name].
	restWildcard = regexp.MustCompile(`^(?:\*+\w*|\(?\.[*+]\)?|<path:\w+>|\[\.\.\.\w+\])$`)
	// wildcardLabel finds the name in :id, <id>, <int:id>, [id] and {id:[0-9]+}.
	wildcardLabel = regexp.MustCompile(`^(?:[:\[{$]|<(?:\w+:)?)([A-Za-z_]\w*)`)
)

// suggestPath rewrites a path's wildcards in ServeMux's syntax.
func suggestPath(path string) string {
	path = strings.TrimSuffix(query.ReplaceAllString(path, ""), "$")
	parts := splitTemplate(path)
	var segments []string
	for i, part := range parts {
		last := i == len(parts)-1
		_, expr, _ := strings.Cut(part.variable, ":")
		switch {
		case last && (restWildcard.MatchString(part.text) || acceptsSlash(expr)):
			segments = append(segments, "")
		case part.hasRegexp() || foreignWildcard.MatchString(part.text):
			segments = append(segments, wildcardFor(part.text, segments))
		default:
			segments = append(segments, part.text)
		}
	}
	return clean(strings.Join(segments, "/"))
}

// wildcardFor returns the wildcard for a segment, under a name that is not yet taken.
func wildcardFor(segment string, taken []string) string {
	name := "name"
	if label := wildcardLabel.FindStringSubmatch(segment); label != nil {
		name = label[1]
	}
	if slices.Contains(taken, "{"+name+"}") {
		name += strconv.Itoa(len(taken))
	}
	return "{" + name + "}"
}
