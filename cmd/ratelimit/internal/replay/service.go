package replay

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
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
	limiter *ratelimit.Limiter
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
	opts.Headers = ratelimit.HeadersNone
	opts.Logger = slog.New(slog.DiscardHandler)
	opts.IPv6Prefix = ipv6Prefix
	opts.Timeout = time.Hour // A busy or suspended machine must not look like an outage.
	limiter, err := ratelimit.New(memstore.New(&memstore.Options{Clock: &s.clock, MaxKeys: math.MaxInt}), withoutQueues(p), opts)
	if err != nil {
		return nil, err
	}
	s.limiter = limiter
	s.handler = limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(s.status) }))
	return s, nil
}

// withoutQueues returns a policy under which the middleware never sleeps. See [queues].
func withoutQueues(p ratelimit.Policy) ratelimit.Policy {
	p = p.Clone()
	for _, quotas := range append(slices.Collect(maps.Values(p.Routes)), p.Default, p.AllRoutes) {
		for i := range quotas {
			quotas[i].Queue = 0
		}
	}
	return p
}

func newRequest() *http.Request { return &http.Request{URL: new(url.URL), Header: http.Header{}} }

// setRequest makes a reused request stand for a logged one.
func setRequest(to *http.Request, r *accesslog.Request) {
	to.Method = cmp.Or(r.Method, http.MethodGet)
	to.Host = r.Host
	to.URL.Path = r.Path
	to.URL.RawPath = r.RawPath
}

// peek returns what serve would decide, and changes nothing.
func (s *service) peek(a *arrival, now int64) (ratelimit.Decision, error) {
	s.clock.Store(now)
	call := ratelimit.Call{User: a.client.user, IP: a.client.ip, Route: a.route, AllRoutes: true, Keys: everybody}
	return s.limiter.Peek(context.Background(), call)
}

// everybody makes a peek include the counts that all callers share.
var everybody = map[string]string{"all": "all"}

// serve decides a request at the time now.
func (s *service) serve(a *arrival, now int64) (ratelimit.Decision, error) {
	s.clock.Store(now)
	s.client = a.client
	s.status = finalStatus(&a.request)
	setRequest(s.request, &a.request)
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
