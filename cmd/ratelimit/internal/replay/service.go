package replay

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// service stands in for the application: the real middleware, on counts in memory,
// around a handler that answers with the logged status. It serves one request at a time.
type service struct {
	handler http.Handler
	clock   logClock
	request *http.Request
	writer  discardWriter

	client client
	status int
	event  ratelimit.Event
}

// logClock is the time of the request being served, in Unix milliseconds. The
// limiter may read it from a goroutine of its own.
type logClock struct{ atomic.Int64 }

func (c *logClock) Now() time.Time { return time.UnixMilli(c.Load()) }

type discardWriter http.Header

func (w discardWriter) Header() http.Header       { return http.Header(w) }
func (discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardWriter) WriteHeader(int)             {}

func newService(p ratelimit.Policy, ipv6Prefix int) (*service, error) {
	s := &service{request: newRequest(), writer: discardWriter{}}
	opts := policytext.Options(p)
	opts.User = func(*http.Request) (string, error) { return s.client.user, nil }
	opts.IP = func(*http.Request) (string, error) { return s.client.ip, nil }
	opts.Observe = func(_ context.Context, e ratelimit.Event) { s.event = e }
	opts.OnLimited = func(http.ResponseWriter, *http.Request, ratelimit.Decision) {}
	opts.Headers, opts.Logger, opts.IPv6Prefix = ratelimit.HeadersNone, slog.New(slog.DiscardHandler), ipv6Prefix
	opts.Timeout = time.Hour // A busy or suspended machine must not look like an outage.
	limiter, err := ratelimit.New(memstore.New(&memstore.Options{Clock: &s.clock, MaxKeys: math.MaxInt}), p, opts)
	if err != nil {
		return nil, err
	}
	s.handler = limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(s.status) }))
	return s, nil
}

func newRequest() *http.Request { return &http.Request{URL: new(url.URL), Header: http.Header{}} }

// setRequest makes a reused request stand for a logged one.
func setRequest(to *http.Request, r *accesslog.Request) {
	to.Method, to.Host = cmp.Or(r.Method, http.MethodGet), r.Host
	to.URL.Path, to.URL.RawPath = r.Path, r.RawPath
}

// serve decides a request at its logged time.
func (s *service) serve(r *accesslog.Request, c client) (ratelimit.Decision, error) {
	s.clock.Store(r.UnixMilli)
	s.client, s.status = c, finalStatus(r)
	setRequest(s.request, r)
	s.event = ratelimit.Event{Decision: ratelimit.Decision{Allowed: true}} // A request without quotas is not observed.
	clear(s.writer)
	s.handler.ServeHTTP(s.writer, s.request)
	return s.event.Decision, s.event.Err
}

// finalStatus returns the logged status, or 200 if that is none that ends a response.
func finalStatus(r *accesslog.Request) int {
	if r.Status == http.StatusSwitchingProtocols || r.Status >= 200 && r.Status <= 599 {
		return r.Status
	}
	return http.StatusOK
}
