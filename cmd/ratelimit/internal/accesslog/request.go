// Package accesslog reads web servers' access logs, and gives their requests in
// order of time. It knows the Common and Combined formats and JSON lines.
package accesslog

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
)

// maxText bounds the bytes that are kept of one request.
const maxText = 64 << 10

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

var (
	errNotHTTP  = errors.New("the request is not valid HTTP, so it would not reach the limiter")
	errLongText = errors.New("the request's path and names are longer than 64 KiB")
)

// TextSize returns the bytes in the strings of r.
func (r *Request) TextSize() int {
	return len(r.Client) + len(r.User) + len(r.Method) + len(r.Host) + len(r.Path) + len(r.RawPath)
}

// setRequestLine reads a line like "GET /x HTTP/1.1", whose protocol may be missing.
func (r *Request) setRequestLine(line string) error {
	method, target, _ := strings.Cut(line, " ")
	if method == "" || strings.ContainsFunc(method, notInMethod) {
		return errNotHTTP
	}
	if i := strings.LastIndex(target, " HTTP/"); i >= 0 {
		target = target[:i]
	}
	r.Method = strings.Clone(method)
	return r.setTarget(strings.TrimSpace(target))
}

func notInMethod(c rune) bool {
	return (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_'
}

// setTarget reads a request's target as net/http does. It drops the query, which no
// route matches on, and copies the rest so that the line can be freed.
func (r *Request) setTarget(target string) error {
	target, _, _ = strings.Cut(target, "?")
	if r.Method == http.MethodConnect && !strings.HasPrefix(target, "/") {
		target = "http://" + target
	}
	u, err := url.ParseRequestURI(strings.Clone(target))
	if err != nil || u.Opaque != "" {
		return errNotHTTP
	}
	if r.Path, r.RawPath = u.Path, u.RawPath; u.Host != "" {
		r.Host = u.Host
	}
	if r.TextSize() > maxText {
		return errLongText
	}
	return nil
}

// present returns "" for the dash that stands for an absent value.
func present(text string) string {
	if text == "-" {
		return ""
	}
	return text
}
