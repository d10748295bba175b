package accesslog

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// variableFacts holds the variables of nginx that a replay reads. It steps over all others.
var variableFacts = map[string]fact{
	"time_local": factTime, "time_iso8601": factTime, "msec": factTime,
	"remote_addr": factClient, "remote_user": factUser,
	"request": factRequest, "request_method": factMethod, "request_uri": factTarget, "uri": factTarget,
	"host": factHost, "http_host": factHost, "server_name": factHost,
	"status": factStatus,

	"http_x_forwarded_for": factForwarded, "proxy_add_x_forwarded_for": factForwarded, "http_forwarded": factForwarded,
	"http_x_real_ip": factForwarded, "http_cf_connecting_ip": factForwarded, "http_true_client_ip": factForwarded,
	"http_fastly_client_ip": factForwarded, "http_cloudfront_viewer_address": factForwarded,
}

var variablePattern = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)

const errUser = doubt("$remote_user would hold several fields; check -format")

// format is a compiled log_format. Each variable runs up to the text that follows it
// in the format. What a line has after the format's end is ignored.
type format struct {
	prefix    string
	variables []variable
	header    string // the name of the forwarding header, if a variable holds one
}

type variable struct {
	name string
	fact fact
	then string // the text that follows it
	// beforePath says that a path follows at once, as in $host$request_uri.
	beforePath bool
}

// compileFormat returns errors that continue a sentence about the flag.
func compileFormat(text string) (*format, error) {
	text = strings.ReplaceAll(strings.TrimSpace(text), `\t`, "\t")
	between := variablePattern.Split(text, -1)
	f := &format{prefix: between[0]}
	for i, match := range variablePattern.FindAllStringSubmatch(text, -1) {
		name := strings.ToLower(match[1] + match[2])
		if err := f.add(variable{name: name, fact: variableFacts[name], then: between[i+1]}); err != nil {
			return nil, err
		}
	}
	switch {
	case len(f.variables) == 0:
		return nil, errors.New("has no variable; write it as nginx's log_format, in single quotes so that the shell keeps each $")
	case !f.has(factTime):
		return nil, errors.New("needs $time_local, $time_iso8601 or $msec")
	case !f.has(factClient) && !f.has(factForwarded) && !f.has(factUser):
		return nil, errors.New("needs $remote_addr, $http_x_forwarded_for or $remote_user")
	case !f.has(factRequest) && !f.has(factTarget):
		return nil, errors.New("needs $request, $request_uri or $uri")
	}
	return f, nil
}

func (f *format) add(v variable) error {
	if v.fact == factForwarded {
		header := strings.TrimPrefix(strings.TrimPrefix(v.name, "http_"), "proxy_add_")
		header = http.CanonicalHeaderKey(strings.ReplaceAll(header, "_", "-"))
		if f.header != "" && f.header != header {
			return fmt.Errorf("has both %s and %s; keep the one that the service reads, and write $_ for the other", f.header, header)
		}
		f.header = header
	}
	if len(f.variables) == 0 || f.variables[len(f.variables)-1].then != "" {
		f.variables = append(f.variables, v)
		return nil
	}
	last := &f.variables[len(f.variables)-1]
	isQuery := last.fact == factTarget && (v.name == "is_args" || v.name == "args" || v.name == "query_string")
	switch {
	case isQuery, v.fact == factNone && last.fact == factNone:
		last.then = v.then
	case v.fact == factTarget:
		last.beforePath = true
		f.variables = append(f.variables, v)
	default:
		return fmt.Errorf("has nothing between $%s and $%s, so they cannot be told apart", last.name, v.name)
	}
	return nil
}

func (f *format) has(want fact) bool {
	return slices.ContainsFunc(f.variables, func(v variable) bool { return v.fact == want })
}

func (f *format) split(text string) (entry, error) {
	e := entry{hasHeader: f.has(factForwarded)}
	text, ok := strings.CutPrefix(text, f.prefix)
	if !ok {
		return e, fmt.Errorf("the line does not fit -format, which starts with %q", f.prefix)
	}
	for _, v := range f.variables {
		var value string
		value, text, ok = v.cut(text)
		if !ok {
			return e, fmt.Errorf("the line does not fit -format: no %q follows $%s", v.then, v.name)
		}
		if v.fact != factNone && e.facts[v.fact] == "" {
			e.facts[v.fact] = v.decode(value)
		}
	}
	if user := e.facts[factUser]; strings.Contains(user, " ") && !isOneUser(strings.Fields(user)) {
		return e, errUser
	}
	return e, nil
}

// cut splits text after the variable's value and the text that follows it.
func (v *variable) cut(text string) (value, rest string, ok bool) {
	if v.beforePath {
		slash := strings.IndexByte(text, '/')
		return text[:max(slash, 0)], text[max(slash, 0):], slash >= 0
	}
	if v.fact == factClient && strings.HasPrefix(v.then, ":") {
		// The port follows the last colon, since an IPv6 address has others.
		end := strings.IndexFunc(text+" ", func(c rune) bool { return !strings.ContainsRune("0123456789abcdefABCDEF.:[]", c) })
		colon := max(strings.LastIndexByte(text[:end], ':'), 0)
		rest, ok = strings.CutPrefix(text[colon:], v.then)
		return text[:colon], rest, ok
	}
	if strings.HasPrefix(v.then, `"`) {
		return cutUnescaped(text, v.then)
	}
	for end := 0; ; end++ {
		end += v.index(text[end:])
		value = text[:end]
		rest, ok = strings.CutPrefix(text[end:], v.then)
		if end == len(text) || !v.goesOn(value, text[end:]) {
			return value, rest, ok
		}
	}
}

// index returns where the text after the variable next stands, or else len(text). The
// format's last variable ends at a space.
func (v *variable) index(text string) int {
	i := strings.Index(text, v.then)
	if v.then == "" {
		i = strings.IndexAny(text, " \t")
	}
	if i < 0 {
		return len(text)
	}
	return i
}

var (
	datePattern = regexp.MustCompile(`^\d{4}[-/]\d\d[-/]\d\d$`)
	zonePattern = regexp.MustCompile(`^ [-+]\d\d:?\d\d\b`)
)

// goesOn reports whether a value that has spaces of its own is not yet whole.
func (v *variable) goesOn(value, rest string) bool {
	if rest[0] != ' ' && rest[0] != '\t' {
		return false
	}
	switch v.fact {
	case factClient, factForwarded:
		return strings.HasSuffix(value, ",")
	case factTime:
		return datePattern.MatchString(value) || zonePattern.MatchString(rest)
	case factRequest:
		return !strings.Contains(value, " ") || strings.HasPrefix(rest, " HTTP/")
	default:
		return false
	}
}

// decode returns a value as the request had it.
func (v *variable) decode(value string) string {
	value = unescape(present(value))
	if v.name == "uri" { // nginx logs it with its escapes undone.
		return strings.ReplaceAll(value, "%", "%25")
	}
	return value
}

// cutUnescaped is like [strings.Cut], but steps over what a backslash escapes.
func cutUnescaped(text, separator string) (before, after string, found bool) {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if text[i] == separator[0] && strings.HasPrefix(text[i:], separator) {
			return text[:i], text[i+len(separator):], true
		}
	}
	return text, "", false
}

// unescape undoes the escapes of Apache and nginx, such as \" and \xC3. It keeps a
// backslash that starts none.
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var plain []byte
	for text != "" {
		c, multibyte, rest, err := strconv.UnquoteChar(text, '"')
		switch {
		case err != nil || text[0] != '\\':
			plain = append(plain, text[0])
			rest = text[1:]
		case multibyte:
			plain = utf8.AppendRune(plain, c)
		default:
			plain = append(plain, byte(c))
		}
		text = rest
	}
	return string(plain)
}
