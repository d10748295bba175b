package accesslog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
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
	// line points to the struct that each line is decoded into. It has only the wanted
	// members, because decoding into maps would take most of a replay's time.
	line   reflect.Value
	places [factCount][]*member // where a line may have each fact, best first
	logger []*member
}

func newJSONParser(given Fields) *jsonParser {
	var names [factCount][]string
	want := func(f fact, name string, usual ...string) {
		names[f] = usual
		if name != "" {
			names[f] = []string{name}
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
	} else {
		want(factPeer, "", "request.remote_ip", "request.remote_addr", "ClientAddr")
		want(factForwarded, given.Forwarded, "request.headers.X-Forwarded-For", "request_X-Forwarded-For")
	}

	p := &jsonParser{given: given, line: reflect.New(structFor(append(slices.Concat(names[:]...), "logger")))}
	p.logger = membersNamed(p.line.Elem(), "logger")
	for f := range names {
		for _, name := range names[f] {
			p.places[f] = append(p.places[f], membersNamed(p.line.Elem(), name)...)
		}
	}
	return p
}

func (p *jsonParser) split(text string) (entry, error) {
	e := entry{hasHeader: p.given.Forwarded != ""}
	p.line.Elem().SetZero()
	err := json.Unmarshal([]byte(text), p.line.Interface())
	if err != nil && !errors.As(err, new(*json.UnmarshalTypeError)) { // What is no object just has no members.
		return e, fmt.Errorf("the line is not a whole JSON object (%w); -format reads nginx's JSON without escape=json", err)
	}
	// Caddy's error and proxy logs repeat requests that its access log has too.
	logger := firstPresent(p.logger)
	if strings.HasPrefix(logger, "http.log.error") || strings.HasPrefix(logger, "http.handlers.") {
		return e, errNotAccess
	}
	for f, places := range p.places {
		e.facts[f] = firstPresent(places)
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

// structFor returns a struct type with a [member] for each of these dotted names,
// whether a dot leads into an object or is part of a key.
func structFor(names []string) reflect.Type {
	inside := map[string][]string{}
	for _, name := range names {
		for i := range len(name) {
			if name[i] == '.' {
				inside[name[:i]] = append(inside[name[:i]], name[i+1:])
			}
		}
	}
	types := map[string]reflect.Type{}
	for key, nested := range inside {
		types[key] = structFor(nested)
	}
	for _, name := range names {
		types[name] = reflect.TypeFor[member]()
	}
	var fields []reflect.StructField
	for i, key := range slices.Sorted(maps.Keys(types)) {
		tag := reflect.StructTag(fmt.Sprintf("json:%q", key))
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: types[key], Tag: tag})
	}
	return reflect.StructOf(fields)
}

// membersNamed finds a dotted name in a struct made by structFor.
func membersNamed(object reflect.Value, name string) []*member {
	var found []*member
	for field, value := range object.Fields() {
		key := field.Tag.Get("json")
		m, isMember := value.Addr().Interface().(*member)
		if isMember && key == name {
			found = append(found, m)
		}
		if rest, ok := strings.CutPrefix(name, key+"."); ok && !isMember {
			found = append(found, membersNamed(value, rest)...)
		}
	}
	return found
}

func firstPresent(members []*member) string {
	for _, m := range members {
		if text := present(string(*m)); text != "" {
			return text
		}
	}
	return ""
}

// member is a string's content, a number as it is written, or an array's strings with
// commas between them, as in a header. For anything else it is "".
type member string

func (m *member) UnmarshalJSON(value []byte) error {
	switch first := value[0]; {
	case first == '"' && !bytes.Contains(value, []byte(`\`)):
		*m = member(value[1 : len(value)-1])
	case first == '"':
		return json.Unmarshal(value, (*string)(m))
	case first == '-' || first >= '0' && first <= '9':
		*m = member(value)
	case first == '[':
		var list []string
		if json.Unmarshal(value, &list) == nil {
			*m = member(strings.Join(list, ", "))
		}
	}
	return nil
}
