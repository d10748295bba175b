package accesslog

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// maxText bounds the bytes that are kept of one request.
const maxText = 64 << 10

var (
	errNotHTTP  = errors.New("the request is not valid HTTP, so it would not reach the limiter")
	errLongText = errors.New("the request's path and names are longer than 64 KiB")
	errStatus   = errors.New("the status is not a number of three digits")
)

// Request is what a line of a log says about a request. What the log leaves out is zero.
type Request struct {
	UnixMilli int64
	// Client is an IP address, perhaps with a port, or a host name.
	Client, User string
	Method, Host string
	// Path and RawPath are as in [url.URL].
	Path, RawPath string
	Status        int
}

func (r *Request) textSize() int {
	return len(r.Client) + len(r.User) + len(r.Method) + len(r.Host) + len(r.Path) + len(r.RawPath)
}

// clone copies the text of r, so that the line that it came from can be freed.
func (r *Request) clone() Request {
	c := *r
	for _, text := range [...]*string{&c.Client, &c.User, &c.Method, &c.Host, &c.Path, &c.RawPath} {
		*text = strings.Clone(*text)
	}
	return c
}

// A fact is one thing that a line can say.
type fact int

const (
	factNone      fact = iota
	factTime           // as text, or since 1970
	factClient         // whom the server took for the client
	factPeer           // the other end of the connection, if the line has it besides
	factForwarded      // a forwarding header
	factUser
	factRequest // a request line
	factMethod
	factTarget // a path or a URL
	factHost
	factStatus
	factCount
)

// entry is a line split into its facts, which are not yet checked. Absent ones are "".
type entry struct {
	facts [factCount]string
	// hasHeader says that the line has a place for a forwarding header, even an empty one.
	hasHeader bool
	// stray is an address in a place whose meaning is not known.
	stray string
}

// request checks and converts every fact but the client.
func (e *entry) request(times *timeParser) (Request, error) {
	r := Request{User: e.facts[factUser], Method: e.facts[factMethod], Host: e.facts[factHost]}
	var err error
	r.UnixMilli, err = times.parse(e.facts[factTime])
	if err != nil {
		return r, err
	}
	r.Status, err = parseStatus(e.facts[factStatus])
	if err != nil {
		return r, err
	}
	target := e.facts[factTarget]
	if line := e.facts[factRequest]; line != "" {
		r.Method, target = splitRequestLine(line)
		if r.Method == "" {
			return r, errNotHTTP
		}
	}
	if strings.ContainsFunc(r.Method, notInMethod) {
		return r, errNotHTTP
	}
	if err := r.setTarget(target); err != nil {
		return r, err
	}
	if r.textSize()+len(e.facts[factClient]) > maxText {
		return r, errLongText
	}
	return r, nil
}

// parseStatus returns 0 for what servers write if there was no response.
func parseStatus(text string) (int, error) {
	switch text {
	case "", "0", "-1":
		return 0, nil
	}
	status, err := strconv.Atoi(text)
	if err != nil || len(text) != 3 || status < 0 {
		return 0, errStatus
	}
	return status, nil
}

// splitRequestLine reads a line like "GET /x HTTP/1.1", whose protocol may be missing.
func splitRequestLine(line string) (method, target string) {
	method, target, _ = strings.Cut(line, " ")
	if i := strings.LastIndex(target, " HTTP/"); i >= 0 {
		target = target[:i]
	}
	return method, strings.TrimSpace(target)
}

func notInMethod(c rune) bool {
	return (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_'
}

// setTarget reads a request's target as net/http does. It drops the query, which no
// route matches on.
func (r *Request) setTarget(target string) error {
	target, _, _ = strings.Cut(target, "?")
	if r.Method == http.MethodConnect && !strings.HasPrefix(target, "/") {
		target = "http://" + target
	}
	u, err := url.ParseRequestURI(target)
	if err != nil || u.Opaque != "" {
		return errNotHTTP
	}
	r.Path = u.Path
	r.RawPath = u.RawPath
	if u.Host != "" {
		r.Host = u.Host
	}
	return nil
}

// present returns "" for what stands for an absent value: a dash, or Apache's two quotes.
func present(text string) string {
	if text == "-" || text == `""` {
		return ""
	}
	return text
}
