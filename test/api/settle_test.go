package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestSettleAndRefund(t *testing.T) {
	const refund = -1
	for name, test := range map[string]struct {
		estimate int64
		steps    []int64 // costs to settle, or refund
		want     map[string]int64
	}{
		"lower":               {500, []int64{200}, map[string]int64{"": 2, "tokens": 300}},
		"nothing":             {500, []int64{0}, map[string]int64{"": 2, "tokens": 100}},
		"past the limit":      {500, []int64{5000}, map[string]int64{"": 2, "tokens": 5100}},
		"from nothing":        {0, []int64{7}, map[string]int64{"": 2, "tokens": 107}},
		"the first wins":      {500, []int64{200, 900, 0}, map[string]int64{"": 2, "tokens": 300}},
		"refund once":         {500, []int64{refund, refund, 900}, map[string]int64{"": 1, "tokens": 100}},
		"refund after lower":  {500, []int64{200, refund}, map[string]int64{"": 1, "tokens": 100}},
		"refund after higher": {500, []int64{900, refund}, map[string]int64{"": 1, "tokens": 100}},
		"a refusal":           {901, []int64{5, refund}, map[string]int64{"": 1, "tokens": 100}},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s store.Store) {
				l := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(9, time.Hour), tokens}}, metering)
				allow(t, l, spending(100))
				d := allow(t, l, spending(test.estimate))
				ctx, cancel := context.WithCancel(t.Context())
				cancel()
				for _, cost := range test.steps {
					time.Sleep(time.Second)
					if cost == refund {
						require.NoError(t, l.Refund(ctx, d))
					} else {
						require.NoError(t, l.Settle(ctx, d, "tokens", cost))
					}
				}
				require.ErrorContains(t, l.Settle(ctx, d, "gas", 1), `"gas"`)
				require.ErrorContains(t, l.Settle(ctx, d, "tokens", -1), "cost -1")
				assert.Equal(t, test.want, used(t, l, ann))
			})
		})
	}
}

func TestLateRefundGivesNothingExtra(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens}}, metering)
		d := allow(t, l, spending(800))
		time.Sleep(time.Hour)
		allow(t, l, spending(100))
		require.NoError(t, l.Refund(t.Context(), d))
		assert.Equal(t, map[string]int64{"tokens": 100}, used(t, l, ann))
	})
}

func TestStatuses(t *testing.T) {
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		kept    int64
	}{
		"nothing written": {ok, 0},
		"another code":    {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }, 0},
		"the code":        {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }, 1},
		"the class":       {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, 1},
		"after hints": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusUnauthorized)
		}, 1},
		"too late": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "x")
			w.WriteHeader(http.StatusUnauthorized)
		}, 0},
		"a panic": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{
				per(9, time.Hour), {Limit: 9, Window: time.Hour, Name: "failures", Statuses: []string{"401", "5xx"}},
			}})
			func() {
				defer func() { assert.Equal(t, name == "a panic", recover() != nil) }()
				send(l.Handler(test.handler), "GET /", "User", "ann")
			}()
			got := used(t, l, ann)
			assert.Equal(t, []int64{1, test.kept}, []int64{got[""], got["failures"]})
		})
	}
}

func TestSetCost(t *testing.T) {
	var log logbook
	var failures []error
	opts := ratelimit.Options{
		Meters: map[string]func(*http.Request) int64{"tokens": func(*http.Request) int64 { return 100 }},
		Logger: log.logger(), Observe: observer(func(e ratelimit.Event) {
			assert.Equal(t, e.Err != nil, e.Correction)
			if e.Err != nil {
				failures = append(failures, e.Err)
			}
		}),
	}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{AllRoutes: quotas{tokens}}, opts)
	router := http.NewServeMux()
	router.Handle("/{meter}/{cost}", l.Limit("inner", ratelimit.Quota{Limit: 999, Window: time.Hour, Meter: "tokens"})(
		http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			var cost int64
			_, _ = fmt.Sscan(r.PathValue("cost"), &cost)
			ratelimit.SetCost(r.Context(), r.PathValue("meter"), 1)
			ratelimit.SetCost(r.Context(), r.PathValue("meter"), cost)
		})))

	r := request("GET /tokens/30", "User", "ann")
	l.Handler(router).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, map[string]int64{"tokens": 30, "inner": 30}, used(t, l, ann))
	assert.Equal(t, "/{meter}/{cost}", r.Pattern, "middleware further out needs it")

	send(router, "GET /tokens/-1", "User", "ann")
	send(router, "GET /gas/1", "User", "ann")
	assert.EqualValues(t, 230, used(t, l, ann)["inner"])
	require.Len(t, failures, 2)
	require.ErrorContains(t, failures[1], `unknown meter "gas"`)
	assert.Contains(t, log.String(), "cost -1")
	assert.NotPanics(t, func() { ratelimit.SetCost(t.Context(), "tokens", 1) })
}

func TestStreamingAndHijackingStillWork(t *testing.T) {
	watched := tokens
	watched.Statuses = []string{"101", "2xx"}
	opts := metering
	opts.Timeout = patient.Timeout
	l := newLimiter(t, redisstore.New(redistest.Start(t).Client(), nil), ratelimit.Policy{Default: quotas{watched}}, opts)
	heard, settled := make(chan struct{}), make(chan struct{})
	limited := l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		if r.URL.Path == "/events" {
			fmt.Fprintln(w, "data: first")
			w.(http.Flusher).Flush()
		} else if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\ndata: first\n")
		}
		<-heard
		ratelimit.SetCost(r.Context(), "tokens", 40)
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r)
		settled <- struct{}{}
	}))
	defer server.Close()

	for _, path := range []string{"/events", "/socket"} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(r)
		require.NoError(t, err)
		line, err := bufio.NewReader(response.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "data: first\n", line)
		require.NoError(t, response.Body.Close()) // the client hangs up before the settlement
		heard <- struct{}{}
		<-settled
	}
	assert.Equal(t, map[string]int64{"tokens": 80}, used(t, l, ratelimit.Call{IP: "127.0.0.1"}))
}

func TestMiddlewareFurtherOutSeesTheFormAndPathValues(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 5, Window: time.Hour, Statuses: []string{"401"}}}})
	router := http.NewServeMux()
	router.HandleFunc("POST /{tenant}/login/{rest...}", func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		w.WriteHeader(http.StatusUnauthorized)
	})
	r := request("POST /acme/login/a/b", "Content-Type", "application/x-www-form-urlencoded")
	r.Body = io.NopCloser(strings.NewReader("user=ann"))
	l.Handler(router).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, []string{"ann", "ann", "acme", "a/b"},
		[]string{r.FormValue("user"), r.PostFormValue("user"), r.PathValue("tenant"), r.PathValue("rest")})
}

// A goroutine of the handler may still be reading them.
func TestThePathValuesOfARouterFurtherOutAreNotWrittenTo(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(9)})
	inner := http.NewServeMux()
	inner.Handle("/acme/{id}", ok)
	r := request("GET /acme/7")
	r.Pattern = "/{org}/*"
	r.SetPathValue("org", "acme")
	sharing := r.WithContext(t.Context())
	l.Handler(inner).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, []string{"acme", "7"}, []string{r.PathValue("org"), r.PathValue("id")})
	assert.Empty(t, sharing.PathValue("id"))
}

func TestADecisionThatWentThroughJSONCorrectsNothing(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{tokens}}, metering)
	for _, cost := range []int64{1000, 1} {
		text, err := json.Marshal(allow(t, l, spending(cost)))
		require.NoError(t, err)
		var d ratelimit.Decision
		require.NoError(t, json.Unmarshal(text, &d))
		for _, err := range []error{l.Refund(t.Context(), d), l.Settle(t.Context(), d, "tokens", 1), l.Release(t.Context(), d)} {
			assert.Equal(t, d.Allowed, err != nil, "only a refusal needs no receipt")
		}
	}
}

func TestARefundFromOnSettledIsReportedAfterEveryCost(t *testing.T) {
	var l *ratelimit.Limiter
	var d ratelimit.Decision
	var reports []string
	opts := ratelimit.Options{Meters: map[string]func(*http.Request) int64{"in": nil, "out": nil}}
	opts.OnSettled = func(ctx context.Context, s ratelimit.Settlement) {
		reports = append(reports, fmt.Sprint(s.Meter, " ", s.Cost))
		assert.NoError(t, l.Refund(ctx, d))
	}
	l = newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{
		{Limit: 99, Window: time.Hour, Name: "in", Meter: "in", Cost: 5}, {Limit: 99, Window: time.Hour, Name: "out", Meter: "out", Cost: 7},
	}}, opts)
	d = allow(t, l, ann)
	require.NoError(t, l.Run(t.Context(), d, func(context.Context) error { return nil }))
	assert.Equal(t, []string{"in 5", "out 7", "in 0", "out 0"}, reports)
}
