package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestRoutesHaveSeparateCountsAndWindows(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Routes: routes{"/users": {per(100, 30*time.Second)}, "/purchases": {per(1, time.Second)}}})
		h := l.Handler(ok)
		assert.Equal(t, 200, send(h, "GET /users", "User", "ann").Code)
		time.Sleep(3 * time.Second)
		assert.Equal(t, 200, send(h, "GET /purchases", "User", "ann").Code)
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"/users": 1}, used(t, l, ann))
	})
}

func TestLimitBeneathHandlerChargesEachCountOnce(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{AllRoutes: hourly(10), Exempt: []string{"/healthz"}})
		assert.Empty(t, send(l.Handler(ok), "GET /healthz", "User", "ann").Header())
		send(l.Handler(l.Limit("export", per(3, time.Hour))(ok)), "GET /", "User", "ann")
		assert.Equal(t, map[string]int64{"*": 1, "export": 1}, used(t, l, ann))
	})
}

func TestLimit(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"listed": hourly(1)}})
	export, listed := l.Limit("export", per(1, time.Hour)), l.Limit("listed")(ok)
	assert.Equal(t, []int{200, 429}, codes(listed, "GET /", "GET /"))
	assert.Equal(t, []int{200}, codes(export(ok), "GET /"))
	assert.Equal(t, []int{429}, codes(l.Limit("export", per(1, time.Hour))(ok), "GET /other"))
	assert.EqualValues(t, 1, allow(t, l, ratelimit.Call{User: "ann", Route: "export"}).Binding.Limit)

	require.ErrorContains(t, l.SetPolicy(ratelimit.Policy{}), `Limit "listed"`)
	require.NoError(t, l.SetPolicy(ratelimit.Policy{Routes: routes{"export": hourly(2)}, Exempt: []string{"listed"}}))
	assert.Equal(t, []int{200, 429}, codes(export(ok), "GET /", "GET /"))
	assert.Equal(t, []int{200}, codes(listed, "GET /"))

	assert.Panics(t, func() { l.Limit("GET /x", per(1, time.Hour)) })
	assert.Panics(t, func() { l.Limit("bad", per(0, time.Hour)) })
	assert.Panics(t, func() { l.Limit("unlisted") })
	assert.Panics(t, func() { l.Limit("export", per(9, time.Hour)) })
}

func TestSkippedPreflightsCostNothing(t *testing.T) {
	h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"/x": {per(2, time.Minute)}}}, ratelimit.Options{
		Skip: func(r *http.Request) bool {
			return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
		},
	}).Handler(ok)
	for _, want := range []int{200, 200, 429} {
		assert.Equal(t, 200, send(h, "OPTIONS /x", "Access-Control-Request-Method", "POST").Code)
		assert.Equal(t, want, send(h, "POST /x").Code)
	}
}

func TestHandlerChargesARequestOnce(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var settled, observed int
		opts := metering
		opts.OnSettled = func(context.Context, ratelimit.Settlement) { settled++ }
		opts.Observe = observer(func(ratelimit.Event) { observed++ })
		l := newLimiter(t, s, ratelimit.Policy{
			AllRoutes: quotas{per(9, time.Hour), tokens, {Limit: 1, InFlight: true}},
			Routes:    routes{"/new": hourly(5)},
		}, opts)
		var again http.Handler
		again = l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/old" {
				again.ServeHTTP(w, request("GET /new", "User", "ann").WithContext(r.Context()))
			}
		}))

		assert.Equal(t, 200, send(l.Handler(l.Handler(ok)), "GET /", "User", "ann").Code)
		assert.Equal(t, 200, send(l.Handler(http.TimeoutHandler(l.Handler(ok), time.Minute, "")), "GET /", "User", "ann").Code)
		assert.Equal(t, 2, observed)
		assert.Equal(t, "4", send(again, "GET /old", "User", "ann").Header().Get("X-RateLimit-Remaining"))
		assert.Equal(t, map[string]int64{"*": 3, "tokens": 3, "/new": 1}, used(t, l, ann))
		assert.Equal(t, 3, settled)
	})
}

func TestWhatChargesAgainInsideHandler(t *testing.T) {
	shared := ratelimit.Quota{Limit: 99, Window: time.Hour, Name: "api"}
	s := memstore.New(nil)
	l := newLimiter(t, s, ratelimit.Policy{Default: quotas{shared}})
	other := newLimiter(t, s, ratelimit.Policy{Default: quotas{shared}})
	limit := l.Limit("inner", shared)
	var kept *http.Request
	checking := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.Check(w, r, ratelimit.Call{Route: "inner"})
		kept = r
	})
	send(limit(l.Handler(other.Handler(limit(checking)))), "GET /", "User", "ann")
	assert.EqualValues(t, 5, used(t, l, ann)["api"])

	l.Handler(ok).ServeHTTP(httptest.NewRecorder(), kept)
	assert.EqualValues(t, 6, used(t, l, ann)["api"], "a Handler that has ended encloses nothing")
}

func TestMiddlewareFurtherOutSeesWhatANestedRouterFound(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(9)})
	inner := http.NewServeMux()
	inner.HandleFunc("/v1/items/{id}", func(_ http.ResponseWriter, r *http.Request) { r.FormValue("q") })
	outer := http.NewServeMux()
	outer.Handle("/v1/", l.Handler(inner))
	for _, h := range []http.Handler{l.Handler(inner), outer} {
		r := request("GET /v1/items/7?q=x")
		h.ServeHTTP(httptest.NewRecorder(), r)
		assert.Equal(t, []string{"/v1/items/{id}", "7", "x"}, []string{r.Pattern, r.PathValue("id"), r.Form.Get("q")})
		assert.Equal(t, context.Background(), r.Context())
	}
}

func TestBlanksInAMuxPatternEscapeNoEntry(t *testing.T) {
	for _, pattern := range []string{"GET\texample.com/x", "GET \t example.com/x", "GET  example.com/x", " example.com/x"} {
		mux := http.NewServeMux()
		mux.Handle(pattern, ok)
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"GET example.com/x": hourly(1)}},
			ratelimit.Options{Route: ratelimit.MuxRoute(mux)})
		assert.Equal(t, []int{200, 429, 429}, codes(l.Handler(mux), "GET /x", "GET /x", "HEAD /x"), "%q", pattern)
	}
}

func TestAResponseThatTimeoutHandlerDiscardsIsNotBilled(t *testing.T) {
	type opaque struct{ http.ResponseWriter }
	late := func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(2 * time.Second)
		w.WriteHeader(http.StatusOK)
	}
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		hidden  bool
		billed  int64
	}{
		"in time":             {handler: answering(200), billed: 1},
		"late":                {handler: late},
		"late, and a wrapper": {handler: late, hidden: true},
		"at the deadline": {handler: func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			fmt.Fprint(w, "done")
		}},
		"begun in time": {handler: func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "begun")
			time.Sleep(2 * time.Second)
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 9, Window: time.Hour, Name: "api", Statuses: []string{"2xx"}}}})
			send(http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if test.hidden {
					w = opaque{w}
				}
				l.Handler(test.handler).ServeHTTP(w, r)
			}), time.Second, ""), "GET /", "User", "ann")
			time.Sleep(3 * time.Second)
			assert.Equal(t, test.billed, used(t, l, ann)["api"], name)
		})
	}
}

func TestWorkAfterCheckThatTimeoutHandlerDiscardsIsNotBilled(t *testing.T) {
	for took, billed := range map[time.Duration]int64{time.Millisecond: 1, 2 * time.Second: 0} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 10, Period: ratelimit.Monthly, Statuses: []string{"2xx"}}}})
			call := ratelimit.Call{Route: "report", User: "ann"}
			send(http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				d, _ := l.Check(w, r, call)
				assert.NoError(t, l.Run(r.Context(), d, func(context.Context) error {
					time.Sleep(took)
					return nil
				}))
			}), time.Second, ""), "GET /")
			time.Sleep(time.Minute)
			assert.Equal(t, 10-billed, int64(admitted(t, l, call, 10)), "after %v", took)
		})
	}
}

func TestAShorterDeadlineInsideTimeoutHandlerDiscardsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Hour, Statuses: []string{"401"}}}})
		slowLogin := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		h := http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			slowLogin.ServeHTTP(w, r.WithContext(ctx))
		}), time.Minute, "")
		assert.Equal(t, []int{401, 429}, codes(h, "POST /login", "POST /login"))
	})
}

func TestAGatewaySendsTheTighterHeadersOnce(t *testing.T) {
	proxy := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Hints") != "" {
			w.WriteHeader(http.StatusEarlyHints)
		}
		_, _ = io.Copy(io.Discard, r.Body) // sends 100 Continue if that is expected
		if left := r.Header.Get("Left"); left != "" {
			w.Header().Set("X-RateLimit-Limit", "5000")
			w.Header().Set("X-RateLimit-Remaining", left)
			w.Header().Set("RateLimit-Policy", `"up";q=5000;w=60`)
			w.Header().Set("RateLimit", `"up";r=`+strings.TrimSuffix(left, ".0"))
		}
	})
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(99)}, ratelimit.Options{Headers: ratelimit.HeadersX | ratelimit.HeadersDraft10})
	s := serveOver(t, false, l.Handler(proxy))
	for _, extra := range [][]string{nil, {"Expect", "100-continue"}, {"Hints", "yes"}} {
		for left, limit := range map[string]string{"": "99", "4000": "99", "soon": "99", "3": "5000", "3.0": "5000"} {
			_, h, err := s.get(t.Context(), append(extra, "Left", left)...)
			require.NoError(t, err)
			assert.Equal(t, []string{limit}, h.Values("X-RateLimit-Limit"), "%v %s", extra, left)
			assert.Len(t, h.Values("X-RateLimit-Remaining"), 1)
			assert.Equal(t, limit == "99", len(h.Values("X-RateLimit-Reset")) == 1)
			assert.Contains(t, items(t, h, "RateLimit-Policy")[0], " q="+limit+" ")
			assert.Equal(t, limit == "5000", items(t, h, "RateLimit")[0] == "up r=3")
		}
	}
}

func TestHeadersInAnotherSpellingAppearOnce(t *testing.T) {
	for _, name := range []string{"X-RateLimit-Remaining", "x-ratelimit-remaining"} {
		for theirs, want := range map[string]string{"4000": "1", "0": "0"} {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(2)}, ratelimit.Options{})
			h := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header()[name] = []string{theirs} }))
			s := serveOver(t, false, h)
			_, header, err := s.get(t.Context())
			require.NoError(t, err)
			assert.Equal(t, []string{want}, header.Values(name))

			s = serveOver(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header()[name] = []string{"4000"}
				h.ServeHTTP(w, r)
			}))
			for range 2 { // admitted, then refused
				_, header, err = s.get(t.Context())
				require.NoError(t, err)
				assert.Equal(t, []string{"0"}, header.Values(name))
			}
		}
	}
}

func TestAHeldStreamIsReadAsItArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Second, Queue: time.Minute}}}, ratelimit.Options{})
		h := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(w, r.Body, int64(len("early, late")))
		}))
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))

		body, client := io.Pipe()
		defer func() { _ = client.Close() }()
		w := httptest.NewRecorder()
		served := make(chan struct{})
		go func() {
			defer close(served)
			h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
		}()
		_, _ = io.WriteString(client, "early, ")
		time.Sleep(2 * time.Second)
		_, _ = io.WriteString(client, "late")
		select {
		case <-served:
			assert.Equal(t, "early, late", w.Body.String())
		case <-time.After(time.Minute):
			t.Error("the handler waits for more than it has asked for")
		}
		time.Sleep(time.Minute)
	})
}

// Past its limit, a MaxBytesReader writes to the response's headers.
func TestOnlyTheHandlerReadsAHeldBodyPastMaxBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Second, Queue: time.Minute}}}, ratelimit.Options{})
		var body *strings.Reader
		h := http.MaxBytesHandler(l.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			synctest.Wait()
			assert.GreaterOrEqual(t, body.Len(), len("too long"))
			got, err := io.ReadAll(r.Body)
			assert.Equal(t, "this is ", string(got))
			assert.ErrorAs(t, err, new(*http.MaxBytesError))
		})), int64(len("this is ")))
		for range 2 {
			body = strings.NewReader("this is too long")
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
			assert.Equal(t, http.StatusOK, w.Code)
		}
		time.Sleep(time.Minute)
	})
}

func TestABlockUntil9999HasALongRetryAfter(t *testing.T) {
	block := ratelimit.Override{Key: "ann", Block: true, Until: date(t, "9999-12-31T00:00:00Z")}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Overrides: []ratelimit.Override{block}}, ratelimit.Options{OnLimited: ratelimit.ProblemJSON})
	w := send(l.Handler(ok), "GET /", "User", "ann")
	assert.Equal(t, "2147483647", w.Header().Get("Retry-After"))
	assert.Contains(t, w.Body.String(), "2147483647 s")
}

func TestClientThatHangsUpIsDecidedAsUsual(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var log logbook
		h := newLimiter(t, s, ratelimit.Policy{Default: hourly(1)}, ratelimit.Options{Logger: log.logger()}).Handler(ok)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, want := range []int{200, 429} {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, request("GET /").WithContext(ctx))
			assert.Equal(t, want, w.Code)
		}
		assert.Empty(t, log.String())
	})
}

func TestErrorsReachOnlyTheApplication(t *testing.T) {
	var log logbook
	bad := errors.New("no such token s3cret")
	p := ratelimit.Policy{Default: hourly(1)}
	opts := ratelimit.Options{Logger: log.logger(), User: func(*http.Request) (string, error) { return "", bad }}
	unreached := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })

	w := send(newLimiter(t, memstore.New(nil), p, opts).Handler(unreached), "GET /")
	assert.Equal(t, 500, w.Code)
	assert.Contains(t, log.String(), "key function User failed")
	assert.NotContains(t, w.Body.String()+log.String(), "s3cret")

	opts.OnError = func(w http.ResponseWriter, _ *http.Request, err error) {
		assert.ErrorIs(t, err, bad)
		w.WriteHeader(http.StatusUnauthorized)
	}
	assert.Equal(t, 401, send(newLimiter(t, memstore.New(nil), p, opts).Handler(unreached), "GET /").Code)
}

func TestKeyFunctionsRunOnceAndOnlyWhenNeeded(t *testing.T) {
	var ran []string
	key := func(name string) ratelimit.KeyFunc {
		return func(*http.Request) (string, error) { ran = append(ran, name); return "192.0.2.1", nil }
	}
	h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{
		"/all":  {{Limit: 9, Window: time.Hour, By: "all"}},
		"/user": {per(9, time.Hour), per(9, time.Minute)},
		"/org":  {{Limit: 9, Window: time.Hour, By: "org", Plans: map[string]int64{"pro": 1}}, {Limit: 9, Window: time.Minute, By: "org"}},
	}}, ratelimit.Options{User: key("user"), IP: key("ip"), Plan: key("plan"), Keys: map[string]ratelimit.KeyFunc{"org": key("org")}}).Handler(ok)
	for path, want := range map[string][]string{"/none": nil, "/all": nil, "/user": {"user"}, "/org": {"plan", "org"}} {
		ran = nil
		send(h, "GET "+path)
		assert.Equal(t, want, ran, path)
	}
}

func TestCheck(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{"pay": {{Limit: 1, Window: time.Hour, By: "card"}, per(9, time.Hour)}}},
		ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"card": nil}, Logger: new(logbook).logger()})
	check := func(c ratelimit.Call) int {
		w := httptest.NewRecorder()
		_, goOn := l.Check(w, request("GET /", "User", "ann"), c)
		assert.Equal(t, goOn, w.Code == http.StatusOK)
		return w.Code
	}
	pay := ratelimit.Call{Route: "pay", Keys: keys{"card": "1"}}
	assert.Equal(t, []int{200, 429, 500, 500}, []int{check(pay), check(pay), check(ratelimit.Call{}), check(ratelimit.Call{Route: "typo"})})
	assert.Equal(t, map[string]int64{"pay": 1}, used(t, l, ann))
}

func TestHugeInputIsCheapAndMakesNoLongKey(t *testing.T) {
	mini, client := redistest.Mini(t)
	huge := strings.Repeat("a", 1<<20)
	p := ratelimit.Policy{Routes: routes{"/a/{x}/b": hourly(9), "/{x}/": hourly(9)}, Default: hourly(9)}
	opts := ratelimit.Options{IP: ratelimit.BehindProxy("X-Forwarded-For", private...), Route: ratelimit.Header("Route"), Timeout: time.Minute}
	h := newLimiter(t, redisstore.New(client, nil), p, opts).Handler(ok)
	send(h, "GET /") // loads the script

	for name, r := range map[string]*http.Request{
		"user":     request("GET /", "User", huge),
		"path":     request("GET /a/" + huge + "/b"),
		"segments": request("GET " + strings.Repeat("/a/./b/..", 1<<20/9)),
		"method":   request(huge + " /"),
		"route":    request("GET /", "Route", "GET /"+huge),
		"hops":     request("GET /", "Peer", "10.0.0.1:1", "X-Forwarded-For", strings.Repeat("10.0.0.2,", 1<<20/9)),
		"hop":      request("GET /", "Peer", "10.0.0.1:1", "X-Forwarded-For", huge),
	} {
		var before, after runtime.MemStats
		w := httptest.NewRecorder()
		runtime.ReadMemStats(&before)
		h.ServeHTTP(w, r)
		runtime.ReadMemStats(&after)
		assert.Equal(t, 200, w.Code, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20), name)
	}
	for _, key := range mini.Keys() {
		assert.Less(t, len(key), 160)
	}
}
