package accesslog

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Fields names the members of a JSON line. A dot leads into a nested object, or is
// part of a key. An empty name stands for those that Caddy and Traefik use.
type Fields struct {
	Time, IP, User, Method, Host, Status string
	// Path holds a path, a URL or a whole request line.
	Path string
	// Forwarded holds the header X-Forwarded-For.
	Forwarded string
}

var (
	errNotAccess = errors.New("the line is from another of Caddy's logs than the access log")
	errJSONArray = errors.New("the text is a JSON array; give one object a line, as jq -c '.[]' does")
)

// jsonParser splits JSON lines.
type jsonParser struct {
	given Fields
	names [factCount][]string // where a line may have each fact, best first
	line  object              // reused
}

func newJSONParser(given Fields) *jsonParser {
	p := &jsonParser{given: given}
	want := func(f fact, name string, usual ...string) {
		p.names[f] = usual
		if name != "" {
			p.names[f] = []string{name}
		}
	}
	want(factTime, given.Time, "ts", "StartUTC", "StartLocal", "time")
	want(factClient, given.IP, "request.client_ip", "request.remote_ip", "request.remote_addr", "ClientHost", "ClientAddr")
	want(factUser, given.User, "user_id", "ClientUsername")
	want(factMethod, given.Method, "request.method", "RequestMethod", "method")
	want(factHost, given.Host, "request.host", "RequestHost")
	want(factStatus, given.Status, "DownstreamStatus", "status")
	want(factTarget, given.Path, "request.uri", "RequestPath", "path")
	if given.IP != "" {
		want(factForwarded, given.Forwarded)
		return p
	}
	want(factPeer, "", "request.remote_ip", "request.remote_addr", "ClientAddr")
	want(factForwarded, given.Forwarded, "request.headers.X-Forwarded-For", "request_X-Forwarded-For")
	return p
}

func (p *jsonParser) split(text string) (entry, error) {
	e := entry{hasHeader: p.given.Forwarded != ""}
	clear(p.line.members)
	clear(p.line.nested)
	if err := json.Unmarshal([]byte(text), &p.line.members); err != nil {
		return e, fmt.Errorf("the line is not a whole JSON object (%w); -format reads nginx's JSON without escape=json", err)
	}
	// Caddy's error and proxy logs repeat requests that its access log has too.
	logger := p.line.text("logger")
	if strings.HasPrefix(logger, "http.log.error") || strings.HasPrefix(logger, "http.handlers.") {
		return e, errNotAccess
	}
	for f, names := range p.names {
		for _, name := range names {
			if e.facts[f] == "" {
				e.facts[f] = present(p.line.text(name))
			}
		}
	}
	switch {
	case e.facts[factTime] == "":
		return e, missingField("time", p.given.Time)
	case e.facts[factClient] == "" && e.facts[factForwarded] == "" && e.facts[factUser] == "":
		return e, missingField("ip", p.given.IP)
	case e.facts[factTarget] == "":
		return e, missingField("path", p.given.Path)
	}
	status, _, _ := strings.Cut(e.facts[factStatus], " ") // as in "200 OK"
	e.facts[factStatus] = strings.TrimSuffix(status, ".0")
	if first, _, ok := strings.Cut(e.facts[factTarget], " "); ok && !strings.Contains(first, "/") {
		e.facts[factRequest] = e.facts[factTarget]
	}
	return e, nil
}

func missingField(what, given string) error {
	if given != "" {
		return fmt.Errorf("the line has no %s in the field %q", what, given)
	}
	return fmt.Errorf("the line has no %s where Caddy or Traefik puts it; name its field with -%[1]s-field", what)
}

// object is a JSON object whose members are decoded when they are asked for.
type object struct {
	members map[string]json.RawMessage
	nested  map[string]*object
}

// text returns the member with a dotted name as text, or "" if there is none.
func (o *object) text(name string) string {
	if value, ok := o.members[name]; ok {
		return valueText(value)
	}
	for i := range len(name) {
		if name[i] != '.' || o.members[name[:i]] == nil {
			continue
		}
		if text := o.child(name[:i]).text(name[i+1:]); text != "" {
			return text
		}
	}
	return ""
}

func (o *object) child(key string) *object {
	if o.nested == nil {
		o.nested = map[string]*object{}
	}
	if o.nested[key] == nil {
		o.nested[key] = new(object)
		_ = json.Unmarshal(o.members[key], &o.nested[key].members) // What is no object has no members.
	}
	return o.nested[key]
}

// valueText returns a string's content, a number as it is written, or an array's
// strings with commas between them, as in a header. For anything else it returns "".
func valueText(value json.RawMessage) string {
	var text string
	var list []string
	var number json.Number
	switch {
	case value[0] == '"' && json.Unmarshal(value, &text) == nil:
		return text
	case value[0] == '[' && json.Unmarshal(value, &list) == nil:
		return strings.Join(list, ", ")
	case json.Unmarshal(value, &number) == nil:
		return number.String()
	}
	return ""
}
