package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
)

const userHeader = "X-User-Id"

var okHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

// caller sends requests one at a time. A user keeps to one route, and so has one count everywhere.
type caller interface {
	send(user int) (status int)
}

// userNames is one string, which gives the garbage collector nothing to trace.
var userNames = sync.OnceValue(func() string {
	var names []byte
	for i := range 200_000 {
		names = fmt.Appendf(names, "user-%06d", i)
	}
	return string(names)
})

func userName(user int) string {
	const size = len("user-000000")
	return userNames()[user*size:][:size]
}

// directCaller calls a handler without allocating, so that the figures are the
// middleware's and not an HTTP server's.
type directCaller struct {
	handler  http.Handler
	requests []*http.Request // by route
	user     []string        // the header value that they share
	response discard
}

func newDirectCaller(h http.Handler, routes int) *directCaller {
	c := &directCaller{handler: h, user: make([]string, 1), response: discard{header: http.Header{}}}
	for route := range routes {
		r := httptest.NewRequest(http.MethodGet, fmt.Sprintf("/items%d/7", route), nil)
		r.Header[userHeader] = c.user
		c.requests = append(c.requests, r)
	}
	return c
}

func (c *directCaller) send(user int) int {
	c.user[0] = userName(user)
	clear(c.response.header)
	c.handler.ServeHTTP(&c.response, c.requests[user%len(c.requests)])
	return c.response.status
}

// discard is a ResponseWriter that keeps only the status.
type discard struct {
	header http.Header
	status int
}

func (d *discard) Header() http.Header         { return d.header }
func (d *discard) Write(b []byte) (int, error) { return len(b), nil }
func (d *discard) WriteHeader(status int)      { d.status = status }

// httpCaller sends HTTP/1.1 on a connection of its own. An http.Client would take
// as much of the machine as the server under test.
type httpCaller struct {
	conn    net.Conn
	replies *bufio.Reader
	routes  int
}

func newHTTPCaller(addr string, routes int) *httpCaller {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
	must(err)
	run.Cleanup(func() { _ = conn.Close() })
	return &httpCaller{conn: conn, replies: bufio.NewReader(conn), routes: routes}
}

func (c *httpCaller) send(user int) int {
	_, err := fmt.Fprintf(c.conn, "GET /items%d/7 HTTP/1.1\r\nHost: bench\r\n%s: %s\r\n\r\n", user%c.routes, userHeader, userName(user))
	must(err)
	response, err := http.ReadResponse(c.replies, nil)
	must(err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	must(err)
	return response.StatusCode
}
