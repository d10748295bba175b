package accesslog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Fields names the members of a JSON line. A dot leads into a nested object, or is
// part of a key. An empty name stands for those that Caddy and Traefik use.
type Fields struct {
	Time, IP, User, Method, Host, Status string
	// Path holds a path, a URL or a whole request line.
	Path string
}

var (
	errJSON      = errors.New("the line is not a whole JSON object")
	errNotAccess = errors.New("the line is from another of Caddy's logs than the access log")
	errStatus    = errors.New("the status is not a number")
)

// field is the places where a line may have one fact, best first.
type field struct {
	indexes []int // in the picker's values
	missing error
}

// jsonParser reads the JSON lines of one log.
type jsonParser struct {
	picker                                     *picker
	time, ip, user, method, host, status, path field
	logger                                     field
}

func newJSONParser(names Fields) *jsonParser {
	p := &jsonParser{picker: newPicker()}
	want := func(fact, given string, usual ...string) field {
		f := field{missing: fmt.Errorf("the line has no %s where Caddy or Traefik puts it; name its field with -%[1]s-field", fact)}
		if given != "" {
			usual, f.missing = []string{given}, fmt.Errorf("the line has no %s in the field %q", fact, given)
		}
		for _, name := range usual {
			f.indexes = append(f.indexes, p.picker.want(name))
		}
		return f
	}
	p.time = want("time", names.Time, "ts", "StartUTC", "StartLocal", "time")
	p.ip = want("ip", names.IP, "request.client_ip", "request.remote_ip", "request.remote_addr", "ClientHost", "ClientAddr")
	p.user = want("user", names.User, "user_id", "ClientUsername")
	p.method = want("method", names.Method, "request.method", "RequestMethod", "method")
	p.host = want("host", names.Host, "request.host", "RequestHost")
	p.status = want("status", names.Status, "DownstreamStatus", "status")
	p.path = want("path", names.Path, "request.uri", "RequestPath", "path")
	p.logger = want("logger", "", "logger")
	return p
}

// text returns the first value that the last line has for a field.
func (p *jsonParser) text(f field) string {
	for _, i := range f.indexes {
		if text := present(valueText(p.picker.values[i])); text != "" {
			return text
		}
	}
	return ""
}

func (p *jsonParser) parse(line string, times *timeParser) (r Request, err error) {
	if !p.picker.pick(line) {
		return r, errJSON
	}
	// Caddy's error and proxy logs repeat requests that its access log has too.
	if logger := p.text(p.logger); strings.HasPrefix(logger, "http.log.error") || strings.HasPrefix(logger, "http.handlers.") {
		return r, errNotAccess
	}
	client, _, _ := strings.Cut(p.text(p.ip), ",") // It may be the whole of X-Forwarded-For.
	r.Client, r.User = strings.Clone(client), strings.Clone(p.text(p.user))
	r.Method, r.Host = strings.Clone(p.text(p.method)), strings.Clone(p.text(p.host))
	at, target := p.text(p.time), p.text(p.path)
	switch {
	case at == "":
		return r, p.time.missing
	case r.Client == "" && r.User == "":
		return r, p.ip.missing
	case target == "":
		return r, p.path.missing
	}
	if r.UnixMilli, err = times.parse(at); err != nil {
		return r, err
	}
	if status, _ := cutWord(p.text(p.status)); status != "" {
		if r.Status, err = strconv.Atoi(strings.TrimSuffix(status, ".0")); err != nil {
			return r, errStatus
		}
	}
	if first, rest := cutWord(target); rest != "" && !strings.Contains(first, "/") {
		return r, r.setRequestLine(target)
	}
	return r, r.setTarget(target)
}
