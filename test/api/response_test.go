package api_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// served runs a limited handler on a real server. done receives when the limiter
// has finished with a request.
type served struct {
	*httptest.Server
	done chan struct{}
}

func serveOver(t *testing.T, http2 bool, h http.Handler) served {
	s := served{done: make(chan struct{}, 100)}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { s.done <- struct{}{} }()
		h.ServeHTTP(w, r)
	}))
	s.Config.ErrorLog, s.EnableHTTP2 = log.New(io.Discard, "", 0), http2
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func eachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP/1.1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP/2", func(t *testing.T) { test(t, true) })
}

// get returns the response's status and headers, and whether its body was whole.
func (s served) get(ctx context.Context, headers ...string) (status int, h http.Header, err error) {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, strings.NewReader("body"))
	r.Header.Set("User", "ann")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	defer func() { <-s.done }()
	response, err := s.Client().Do(r)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, response.Header, err
}

func proxyTo(t *testing.T, upstream http.HandlerFunc) *httputil.ReverseProxy {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	target, err := url.Parse(server.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = server.Client().Transport, log.New(io.Discard, "", 0)
	return proxy
}

func TestACutStreamIsChargedTheCostThatWasSet(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		proxy := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "data: some\n\n")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		quota := tokens
		quota.Cost = 10
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{quota}}, metering)
		_, _, err := serveOver(t, http2, l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ratelimit.SetCost(r.Context(), "tokens", 900)
			proxy.ServeHTTP(w, r)
		}))).get(t.Context())
		require.Error(t, err, "the panic should have gone on, and cut the response")
		assert.EqualValues(t, 900, used(t, l, ann)["tokens"])
	})
}

func TestHangingUpEarnsNoRefund(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 2, Window: time.Hour, Statuses: []string{"2xx"}}}})
		hangUps, worked := make(chan context.CancelFunc, 6), atomic.Int64{}
		s := serveOver(t, http2, l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			worked.Add(1)
			(<-hangUps)()
			<-r.Context().Done()
			w.WriteHeader(http.StatusInternalServerError)
		})))
		for range 6 {
			ctx, hangUp := context.WithCancel(t.Context())
			hangUps <- hangUp
			_, _, _ = s.get(ctx)
		}
		assert.EqualValues(t, 2, worked.Load())
	})
}

// countedAs returns which of some statuses the handler's request was counted as:
// all of them if it had none.
func countedAs(t *testing.T, serve func(limited func(http.Handler) http.Handler)) []string {
	var list quotas
	for _, status := range []string{"101", "200", "401", "500", "503"} {
		list = append(list, ratelimit.Quota{Limit: 9, Window: time.Hour, Name: status, Statuses: []string{status}})
	}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: list}, ratelimit.Options{Logger: new(logbook).logger()})
	serve(l.Handler)
	return slices.Sorted(maps.Keys(used(t, l, ann)))
}

var noStatus = []string{"101", "200", "401", "500", "503"}

func TestTheStatusThatCounts(t *testing.T) {
	type exchange struct {
		http.ResponseWriter
		ctx    context.Context
		hangUp func()
	}
	for name, test := range map[string]struct {
		handler func(exchange)
		want    []string
	}{
		"nothing written":          {func(exchange) {}, []string{"200"}},
		"nothing by the deadline":  {func(x exchange) { <-x.ctx.Done() }, []string{"503"}},
		"written after a deadline": {func(x exchange) { <-x.ctx.Done(); x.WriteHeader(http.StatusInternalServerError) }, []string{"500"}},
		"written before a hang-up": {func(x exchange) { x.WriteHeader(http.StatusUnauthorized); x.hangUp() }, []string{"401"}},
		"written after a hang-up":  {func(x exchange) { x.hangUp(); x.WriteHeader(http.StatusUnauthorized) }, noStatus},
		"written before a panic":   {func(x exchange) { x.WriteHeader(http.StatusUnauthorized); panic("boom") }, []string{"401"}},
		"a panic":                  {func(exchange) { panic("boom") }, noStatus},
		"set, over one written":    {func(x exchange) { ratelimit.SetStatus(x.ctx, 401); x.WriteHeader(http.StatusOK) }, []string{"401"}},
		"set, and a hang-up":       {func(x exchange) { x.hangUp(); ratelimit.SetStatus(x.ctx, 500) }, []string{"500"}},
		"set, and a panic":         {func(x exchange) { ratelimit.SetStatus(x.ctx, 401); panic("boom") }, []string{"401"}},
		"set twice":                {func(x exchange) { ratelimit.SetStatus(x.ctx, 500); ratelimit.SetStatus(x.ctx, 401) }, []string{"401"}},
		"unknown":                  {func(x exchange) { ratelimit.SetNoStatus(x.ctx) }, noStatus},
		"set, and unknown":         {func(x exchange) { ratelimit.SetStatus(x.ctx, 401); ratelimit.SetNoStatus(x.ctx) }, []string{"401"}},
		"set to no status":         {func(x exchange) { ratelimit.SetStatus(x.ctx, 4010); ratelimit.SetStatus(x.ctx, -1) }, []string{"200"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, hangUp := context.WithTimeout(t.Context(), time.Second)
			defer hangUp()
			assert.Equal(t, test.want, countedAs(t, func(limited func(http.Handler) http.Handler) {
				defer func() { assert.Equal(t, strings.Contains(name, "panic"), recover() != nil, name) }()
				limited(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { test.handler(exchange{w, r.Context(), hangUp}) })).
					ServeHTTP(httptest.NewRecorder(), request("GET /", "User", "ann").WithContext(ctx))
			}), name)
		})
	}
}

func TestTheStatusThatCountsIsTheOneSent(t *testing.T) {
	hijack := func(w http.ResponseWriter) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
			_ = conn.Close()
		}
	}
	copying := func(size int) func(http.ResponseWriter) {
		return func(w http.ResponseWriter) {
			n, err := io.Copy(w, io.LimitReader(strings.NewReader(strings.Repeat("x", size)), 1e6))
			assert.True(t, err == nil && n == int64(size))
		}
	}
	for name, first := range map[string]func(http.ResponseWriter){
		"an empty copy": copying(0), "a short copy": copying(1), "a long copy": copying(5000), "a hijack": hijack,
		"an empty write": func(w http.ResponseWriter) { _, _ = w.Write(nil) },
		"a flush":        func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() },
		"early hints":    func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) },
	} {
		for _, mode := range []string{"HTTP/1.1", "HTTP/2", "behind a wrapper", "behind one that pushes"} {
			var sent int
			got := countedAs(t, func(limited func(http.Handler) http.Handler) {
				h := limited(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { first(w); w.WriteHeader(http.StatusUnauthorized) }))
				sent, _, _ = serveOver(t, mode == "HTTP/2", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					switch mode {
					case "behind a wrapper":
						w = unwrapOnly{w}
					case "behind one that pushes":
						w = unwrapAndPush{unwrapOnly{w}}
					}
					h.ServeHTTP(w, r)
				})).get(t.Context())
			})
			assert.Equal(t, []string{fmt.Sprint(sent)}, got, "%s, %s", name, mode)
		}
	}
}

func TestAStatusThatIsNeverSeenIsWarnedOfOnce(t *testing.T) {
	var log logbook
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 2, Window: time.Hour, Statuses: []string{"401"}}}},
		ratelimit.Options{Logger: log.logger()})
	telling := l.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ratelimit.SetStatus(r.Context(), 401) }))
	send(telling, "GET /")
	assert.Empty(t, log.String())
	assert.Equal(t, []int{200, 200}, codes(l.Handler(ok), "GET /", "GET /"))
	assert.Equal(t, 1, log.lines())
	assert.Contains(t, log.String(), "SetStatus")
	assert.Equal(t, []int{200, 429}, codes(telling, "GET /", "GET /"))
}

func TestRefundIsNilOnlyWhenDone(t *testing.T) {
	for link, test := range map[int32]struct {
		doneAtLast bool
		used       int64
	}{linkRefused: {true, 100}, linkHung: {true, 100}, linkLosesAll: {false, 100}} {
		onRemote(t, func(t *testing.T, s *remote) {
			l := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens}}, metering)
			allow(t, l, spending(100))
			d := allow(t, l, spending(500))
			s.link.Store(link)
			require.ErrorIs(t, l.Refund(t.Context(), d), ratelimit.ErrUnavailable)
			require.ErrorIs(t, l.Refund(t.Context(), d), ratelimit.ErrUnavailable)
			s.link.Store(linkUp)
			assert.Equal(t, test.doneAtLast, l.Refund(t.Context(), d) == nil, "link %d", link)
			assert.Equal(t, test.used, used(t, l, ann)["tokens"], "link %d", link)
		})
	}
}

func TestARememberedRefusalEndsWithItsWait(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 100, Window: time.Minute, Meter: "tokens"}}}, metering)
		require.NoError(t, l.Settle(t.Context(), allow(t, l, spending(0)), "tokens", 50))
		time.Sleep(29900 * time.Millisecond)
		require.NoError(t, l.Settle(t.Context(), allow(t, l, spending(0)), "tokens", 100))
		time.Sleep(29900 * time.Millisecond)
		assert.Equal(t, 200*time.Millisecond, allow(t, l, spending(0)).RetryAfter)
		time.Sleep(300 * time.Millisecond)
		assert.True(t, allow(t, l, spending(0)).Allowed)
	})
}

func TestEstimatesOutOfRange(t *testing.T) {
	for estimate, want := range map[int64]int{-1: 200, math.MinInt64: 200, 1e12: 429, 1e12 + 1: 429, math.MaxInt64: 429} {
		eachStore(t, func(t *testing.T, s store.Store) {
			asked := 0
			l := newLimiter(t, s, ratelimit.Policy{Default: quotas{
				{Limit: 1e12 - 1, Window: time.Hour, Meter: "bytes", Cost: 7}, {Limit: 1e12, Window: time.Minute, Meter: "bytes", Cost: 7},
			}}, ratelimit.Options{Meters: map[string]func(*http.Request) int64{"bytes": func(*http.Request) int64 { asked++; return estimate }}})
			w := send(l.Handler(ok), "POST /", "User", "ann")
			assert.Equal(t, []int{want, 1}, []int{w.Code, asked}, estimate)
			assert.Empty(t, w.Header().Get("Retry-After"))
			assert.Equal(t, want == 200, used(t, l, ann)[""] == 14)
		})
	}
}

func TestRefusalsAreNotCacheable(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		l := newLimiter(t, s, ratelimit.Policy{Default: hourly(1), Outage: ratelimit.OutageDeny}, ratelimit.Options{Logger: new(logbook).logger()})
		cached := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "max-age=60")
			w.Header().Set("CDN-Cache-Control", "max-age=600")
			l.Handler(ok).ServeHTTP(w, r)
		})
		check := func(user string, status int, want ...string) {
			w := send(cached, "GET /", "User", user)
			assert.Equal(t, status, w.Code)
			assert.Equal(t, want, append(w.Header().Values("Cache-Control"), w.Header().Values("CDN-Cache-Control")...))
		}
		check("ann", 200, "max-age=60", "max-age=600")
		check("ann", 429, "no-store")
		s.link.Store(linkRefused)
		check("bob", 503, "no-store")
	})
}

func TestFinalHeadersAppearOnceBehindAGateway(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		proxy := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Hints") != "" {
				w.WriteHeader(http.StatusEarlyHints)
			}
			_, _ = io.Copy(io.Discard, r.Body) // sends 100 Continue if that is expected
			for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "RateLimit", "RateLimit-Policy"} {
				w.Header().Set(name, "5000")
			}
		})
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(99)},
			ratelimit.Options{FinalHeaders: true, Headers: ratelimit.HeadersX | ratelimit.HeadersDraft10})
		s := serveOver(t, http2, l.Handler(l.Limit("inner", per(9, time.Hour))(proxy)))
		for i, extra := range [][]string{nil, {"Expect", "100-continue"}, {"Hints", "yes"}} {
			status, h, err := s.get(t.Context(), extra...)
			require.NoError(t, err)
			assert.Equal(t, 200, status)
			assert.Equal(t, []string{"9"}, h.Values("X-RateLimit-Limit"))
			assert.Equal(t, []string{fmt.Sprint(8 - i)}, h.Values("X-RateLimit-Remaining"))
			assert.Len(t, h.Values("X-RateLimit-Reset"), 1)
			assert.Len(t, items(t, h, "RateLimit-Policy"), 2)
			assert.Contains(t, items(t, h, "RateLimit")[0], "inner")
		}
	})
}

func TestFinalHeadersAppearOnceOnAnUpgrade(t *testing.T) {
	proxy := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-RateLimit-Limit: 5000\r\n\r\n")
			_ = conn.Close()
		}
	})
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(9)}, ratelimit.Options{FinalHeaders: true})
	status, h, _ := serveOver(t, false, l.Handler(proxy)).get(t.Context(), "Connection", "Upgrade", "Upgrade", "websocket")
	assert.Equal(t, http.StatusSwitchingProtocols, status)
	assert.Equal(t, []string{"9"}, h.Values("X-RateLimit-Limit"))
}

func TestFinalHeadersOfAHandlerThatWritesNothing(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 9, InFlight: true}}}, ratelimit.Options{FinalHeaders: true})
	w := send(l.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		clear(w.Header())
		w.Header().Set("X-RateLimit-Reset", "1")
	})), "GET /")
	assert.Equal(t, http.Header{"X-Ratelimit-Limit": {"9"}, "X-Ratelimit-Remaining": {"8"}}, w.Header())
}

func TestDraftFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := metering
		opts.Headers, opts.OnLimited = ratelimit.HeadersDraft10, ratelimit.ProblemJSON
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{
			"/shut": {{Limit: ratelimit.Closed, Window: time.Second, Plans: map[string]int64{"pro": 5}}},
			"/same": {{Limit: 9, Window: time.Hour, Name: "api"}, {Limit: 1, Window: time.Minute, Name: "api"}},
			"/kinds": {
				tokens, {Limit: 50, Window: time.Hour, Cost: 5, Label: "points"}, {Limit: 2, InFlight: true}, {Limit: 70, Period: ratelimit.Monthly},
			},
		}}, opts)
		fields := func(h http.Handler, line string) [2]string {
			header := send(h, line).Header()
			items(t, header, "RateLimit-Policy")
			return [2]string{header.Get("RateLimit-Policy"), header.Get("RateLimit")}
		}
		h := l.Handler(ok)
		assert.Equal(t, [2]string{`"/shut:user:1s";q=0;w=1`, `"/shut:user:1s";r=0`}, fields(h, "GET /shut"))
		assert.Equal(t, [2]string{`"api";q=9;w=3600, "api#2";q=1;w=60`, `"api#2";r=0;t=60`}, fields(h, "GET /same"))
		assert.Contains(t, send(h, "GET /same").Body.String(), `"violated-policies":["api#2"]`)
		assert.Equal(t, [2]string{
			`"tokens";q=1000;w=3600, "points";q=10;w=3600, ` +
				`"/kinds:user:in-flight";q=2;qu="concurrent-requests", "/kinds:user:month";q=70;w=2678400`,
			`"points";r=9;t=3600`,
		}, fields(h, "GET /kinds"))

		outer := l.Limit("outer", ratelimit.Quota{Limit: 9, Window: time.Hour, Label: "x"})
		inner := l.Limit("inner", ratelimit.Quota{Limit: 5, Window: time.Hour, Label: "x"})
		assert.Equal(t, [2]string{`"x";q=9;w=3600, "x#2";q=5;w=3600`, `"x#2";r=4;t=3600`}, fields(outer(inner(ok)), "GET /"))
	})
}

func TestLimitCopiesNothingThatGrows(t *testing.T) {
	l, n := newLimiter(t, memstore.New(nil), ratelimit.Policy{}), 0
	bytesFor := func(routes int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range routes {
			n++
			l.Limit(fmt.Sprint("route", n), ratelimit.Quota{Limit: 1, Window: time.Hour, Name: fmt.Sprint(n)})
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	first := bytesFor(2000)
	bytesFor(4000)
	assert.Less(t, bytesFor(2000), 2*first)
}

// unwrapOnly leaves flushing and hijacking to the writer that it wraps.
type unwrapOnly struct{ http.ResponseWriter }

func (w unwrapOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestAFlushPastAWrapperBeginsTheResponse(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Hour, Statuses: []string{"2xx"}}}})
		h := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			assert.NoError(t, http.NewResponseController(w).Flush())
			w.WriteHeader(http.StatusInternalServerError)
		}))
		s := serveOver(t, http2, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(unwrapOnly{w}, r) }))
		for _, want := range []int{200, 429} {
			status, _, err := s.get(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, status)
		}
	})
}

type unwrapAndPush struct{ unwrapOnly }

func (unwrapAndPush) Push(string, *http.PushOptions) error { return nil }

func TestFinalHeadersOfARefusalBehindATimeoutHandler(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(99)}, ratelimit.Options{FinalHeaders: true})
	h := l.Handler(http.TimeoutHandler(l.Limit("inner", per(1, time.Hour))(ok), time.Minute, ""))
	send(h, "GET /")
	w := send(h, "GET /")
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.Equal(t, "0", w.Header().Get("X-RateLimit-Remaining"))
}

func TestAKeptDecisionRefundsItsOwnChargeAfterLaterRequests(t *testing.T) {
	var kept []ratelimit.Decision
	policy := ratelimit.Policy{Default: quotas{{Name: "all", Limit: 10, Window: time.Hour}}}
	l := newLimiter(t, memstore.New(nil), policy, ratelimit.Options{
		User:    ratelimit.Header("User"),
		Observe: observer(func(e ratelimit.Event) { kept = append(kept, e.Decision) }),
	})
	h := l.Handler(answering(http.StatusOK))
	send(h, "GET /", "User", "ann")
	send(h, "GET /", "User", "bob")

	require.NoError(t, l.Refund(t.Context(), kept[0]))
	assert.EqualValues(t, 0, used(t, l, ratelimit.Call{User: "ann"})["all"])
	assert.EqualValues(t, 1, used(t, l, ratelimit.Call{User: "bob"})["all"])
}
