package ginlimit_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/ginlimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// newLimiter returns a limiter that admits one request to any route, counted by these statuses.
func newLimiter(t *testing.T, opts ratelimit.Options, statuses ...string) *ratelimit.Limiter {
	opts.Route = ginlimit.Route
	quota := ratelimit.Quota{Limit: 1, Window: time.Hour, Statuses: statuses}
	l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Default: []ratelimit.Quota{quota}}, &opts)
	require.NoError(t, err)
	return l
}

func get(ctx context.Context, h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
	return w
}

// read returns what a key function gives for a request to an engine.
func read(t *testing.T, e *gin.Engine, f ratelimit.KeyFunc, template, path string) (value string, err error) {
	value = "not called"
	e.Use(ginlimit.Wrap(func(http.Handler) http.Handler {
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { value, err = f(r) })
	}))
	e.Group("/").GET(template, func(*gin.Context) {})
	e.POST("/post-only", func(*gin.Context) {})
	get(t.Context(), e, path)
	return value, err
}

func TestRoute(t *testing.T) {
	for _, c := range []struct{ template, path, want string }{
		{"/", "/", "GET /{$}"},
		{"/users/", "/users/", "GET /users/{$}"},
		{"/users/:id", "/users/7", "GET /users/{id}"},
		{"/orgs/:org-id/users/:id/", "/orgs/a/users/7/", "GET /orgs/{org_id}/users/{id}/{$}"},
		{"/avatar_:name", "/avatar_ann", "GET /{name}"},
		{"/files/*path", "/files/a/b", "GET /files/{path...}"},
		{"/{id}", "/%7Bid%7D", "GET /%7Bid%7D"},
		{"/users", "/unknown", ""},
		{"/users", "/post-only", ""},
	} {
		e := gin.New()
		e.HandleMethodNotAllowed = true
		got, err := read(t, e, ginlimit.Route, c.template, c.path)
		require.NoError(t, err)
		assert.Equal(t, c.want, got, c.template)
	}
}

func TestValue(t *testing.T) {
	for value, want := range map[any]string{"ann": "ann", 42: "42", time.Second: "1s", nil: "", 1.5: ""} {
		e := gin.New()
		e.Use(func(c *gin.Context) { c.Set("user", value) })
		got, err := read(t, e, ginlimit.Value("user"), "/", "/")
		assert.Equal(t, want, got)
		assert.Equal(t, value == 1.5, err != nil, "%v: %v", value, err)
	}
}

func TestKeyFunctionsNeedWrap(t *testing.T) {
	for _, f := range []ratelimit.KeyFunc{ginlimit.Route, ginlimit.Value("user")} {
		_, err := f(httptest.NewRequest(http.MethodGet, "/", nil))
		assert.ErrorContains(t, err, "ginlimit.Wrap")
	}
}

func TestStatusThatCounts(t *testing.T) {
	var hangUp context.CancelFunc
	for name, c := range map[string]struct {
		handler gin.HandlerFunc
		sent    int
		counted bool
	}{
		"nothing":           {func(*gin.Context) {}, 200, false},
		"JSON":              {func(c *gin.Context) { c.JSON(401, "no") }, 401, true},
		"string":            {func(c *gin.Context) { c.Status(401); _, _ = c.Writer.WriteString("no") }, 401, true},
		"abort":             {func(c *gin.Context) { c.AbortWithStatus(401) }, 401, true},
		"only set":          {func(c *gin.Context) { c.Status(401) }, 401, true},
		"replaced by 401":   {func(c *gin.Context) { c.Status(200); c.String(401, "no") }, 401, true},
		"replaced by 204":   {func(c *gin.Context) { c.Status(401); c.Status(204) }, 204, false},
		"set too late":      {func(c *gin.Context) { c.Writer.Flush(); c.Status(401) }, 200, false},
		"SetStatus 401":     {func(c *gin.Context) { ratelimit.SetStatus(c.Request.Context(), 401); c.String(200, "") }, 200, true},
		"SetStatus 200":     {func(c *gin.Context) { ratelimit.SetStatus(c.Request.Context(), 200); c.Status(401) }, 401, false},
		"panic":             {func(c *gin.Context) { c.Status(200); panic("oops") }, 500, true},
		"hang-up":           {func(c *gin.Context) { hangUp(); c.String(200, "ok") }, 200, true},
		"hang-up, too late": {func(c *gin.Context) { c.String(200, "ok"); hangUp() }, 200, false},
		"answered outside":  {func(c *gin.Context) { _ = c.Error(errors.New("wrong password")) }, 401, true},
	} {
		for _, stacked := range []bool{false, true} {
			l := newLimiter(t, ratelimit.Options{}, "401")
			e, calls := gin.New(), 0
			e.Use(gin.RecoveryWithWriter(io.Discard), func(c *gin.Context) {
				c.Next()
				if len(c.Errors) > 0 {
					c.JSON(401, "no")
				}
			}, ginlimit.Wrap(l.Handler))
			if stacked {
				e.Use(ginlimit.Wrap(l.Limit("inner", ratelimit.Quota{Limit: 9, Window: time.Hour, Statuses: []string{"5xx"}})))
			}
			e.GET("/", func(*gin.Context) { calls++ }, c.handler)

			var ctx context.Context
			ctx, hangUp = context.WithCancel(t.Context())
			assert.Equal(t, c.sent, get(ctx, e, "/").Code, name)
			hangUp()
			assert.Equal(t, c.counted, get(t.Context(), e, "/").Code == 429, name)
			assert.Equal(t, c.counted, calls == 1, "%s: a refusal stops the chain", name)
		}
	}
}

func TestAStatusSetBeforeWrapIsNoAnswer(t *testing.T) {
	e := gin.New()
	e.Use(func(c *gin.Context) { c.Status(201) }, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))
	e.GET("/", func(c *gin.Context) { _ = c.Error(errors.New("wrong password")) })
	get(t.Context(), e, "/")
	assert.Equal(t, 429, get(t.Context(), e, "/").Code)
}

func TestFinalHeadersOfAProxiedUpgrade(t *testing.T) {
	e, limits := gin.New(), make(chan []string, 1)
	e.Use(ginlimit.Wrap(newLimiter(t, ratelimit.Options{FinalHeaders: true}).Handler))
	e.GET("/", func(c *gin.Context) { // as httputil.ReverseProxy does
		conn, _, err := c.Writer.Hijack()
		c.Writer.Header().Add("X-RateLimit-Limit", "5000")
		limits <- c.Writer.Header().Values("X-RateLimit-Limit")
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			conn.Close()
		}
	})
	server := httptest.NewServer(e)
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, []string{"1"}, <-limits)
}

func TestTheAnswerToErrorsCountsInAnyOrder(t *testing.T) {
	for _, status := range []int{401, 404} {
		for position := range 2 {
			answer := func(c *gin.Context) {
				c.Next()
				if len(c.Errors) > 0 {
					c.JSON(status, "no")
				}
			}
			e := gin.New()
			e.Use(slices.Insert(gin.HandlersChain{answer}, position, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))...)
			e.GET("/", func(c *gin.Context) { _ = c.Error(io.EOF) })
			assert.Equal(t, status, get(t.Context(), e, "/").Code)
			assert.Equal(t, status == 401, get(t.Context(), e, "/").Code == 429)
		}
	}
}

func TestAnAnswerThatReplacesTheHandlersCounts(t *testing.T) {
	type own struct{ gin.ResponseWriter }
	restoring := func(c *gin.Context) {
		earlier := c.Writer
		c.Writer = own{earlier}
		c.Next()
		c.Writer = earlier
	}
	for name, handler := range map[string]gin.HandlerFunc{
		"nothing":             func(*gin.Context) {},
		"a success":           func(c *gin.Context) { c.Status(204) },
		"an error":            func(c *gin.Context) { _ = c.Error(io.EOF) },
		"an error's status":   func(c *gin.Context) { c.Status(400); _ = c.Error(io.EOF) },
		"a failure to render": func(c *gin.Context) { c.JSON(200, math.NaN()) },
	} {
		for _, sent := range []int{200, 401, 500} {
			for _, between := range []gin.HandlersChain{nil, {restoring}} {
				synctest.Test(t, func(t *testing.T) {
					e := gin.New()
					e.Use(func(c *gin.Context) { c.Next(); c.String(sent, "answer") })
					e.Use(between...)
					e.Use(ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))
					e.GET("/", handler)
					assert.Equal(t, sent, get(t.Context(), e, "/").Code)
					assert.Equal(t, sent == 401, get(t.Context(), e, "/").Code == 429, "%s, then %d", name, sent)
					time.Sleep(time.Minute)
				})
			}
		}
	}
}

// holding keeps the status to itself, as middleware does that buffers a response.
type holding struct {
	gin.ResponseWriter
	status int
}

func (w *holding) WriteHeader(status int)      { w.status = status }
func (w *holding) Write(b []byte) (int, error) { return len(b), nil }

func TestAStatusThatMiddlewareHoldsBackIsKeptAndCounts(t *testing.T) {
	e := gin.New()
	e.Use(func(c *gin.Context) {
		held := &holding{ResponseWriter: c.Writer}
		c.Writer = held
		c.Next()
		c.Writer = held.ResponseWriter
		c.Status(held.status)
	}, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))
	e.GET("/", func(c *gin.Context) { c.JSON(401, "no") })
	assert.Equal(t, 401, get(t.Context(), e, "/").Code)
	assert.Equal(t, 429, get(t.Context(), e, "/").Code)
}

func TestOnlyASuccessThatIsSentClears(t *testing.T) {
	unencodable := func(c *gin.Context) { c.JSON(200, math.NaN()) }
	noContent := func(c *gin.Context) { c.Status(204) }
	nothing := func(*gin.Context) {}
	grpcError := func(c *gin.Context) { c.Header("Grpc-Status", "16"); c.Status(200) }
	for name, c := range map[string]struct {
		handler, afterwards gin.HandlerFunc
		used                int64
	}{
		"a success":           {noContent, nothing, 0},
		"an assumed 200":      {nothing, nothing, 1},
		"a replaced success":  {noContent, func(c *gin.Context) { c.Status(500) }, 1},
		"an unanswered error": {func(c *gin.Context) { _ = c.Error(io.EOF) }, nothing, 2},
		"a slow answer":       {unencodable, func(c *gin.Context) { time.Sleep(2 * time.Second); c.Status(500) }, 2},
		"a gRPC error":        {grpcError, nothing, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			quota := ratelimit.Quota{Limit: 5, Window: time.Hour, Statuses: []string{"401"}, ClearOn: []string{"2xx"}}
			ann := func(*http.Request) (string, error) { return "ann", nil }
			l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{}, &ratelimit.Options{User: ann})
			require.NoError(t, err)
			limit := ginlimit.Wrap(l.Limit("login", quota))
			e := gin.New()
			e.GET("/wrong", limit, func(c *gin.Context) { c.Status(401) })
			e.GET("/", func(g *gin.Context) { g.Next(); c.afterwards(g) }, limit, c.handler)
			get(t.Context(), e, "/wrong")
			get(t.Context(), e, "/")
			time.Sleep(time.Minute)
			d, err := l.Peek(t.Context(), ratelimit.Call{User: "ann", Route: "login"})
			require.NoError(t, err)
			assert.Equal(t, c.used, d.Quotas[0].Used, name)
			time.Sleep(time.Minute)
		})
	}
}

func TestASuccessThatFailsToRenderCountsAsWhatIsSent(t *testing.T) {
	answer := func(c *gin.Context) {
		c.Next()
		if len(c.Errors) > 0 {
			c.Status(500)
		}
	}
	for sent, outer := range map[int]gin.HandlerFunc{500: answer, 200: func(*gin.Context) {}} {
		for _, counted := range []int{200, 500} {
			synctest.Test(t, func(t *testing.T) {
				e := gin.New()
				e.Use(outer, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, strconv.Itoa(counted)).Handler))
				e.GET("/", func(c *gin.Context) { c.JSON(200, math.NaN()) })
				assert.Equal(t, sent, get(t.Context(), e, "/").Code)
				time.Sleep(time.Minute)
				assert.Equal(t, sent == counted, get(t.Context(), e, "/").Code == 429, "%d sent, %d counted", sent, counted)
				time.Sleep(time.Minute)
			})
		}
	}
}

func TestMiddlewareFurtherOutSeesWhatThatFurtherInHasLeft(t *testing.T) {
	type own struct{ gin.ResponseWriter }
	e := gin.New()
	e.Use(func(c *gin.Context) {
		r := c.Request
		c.Next()
		assert.IsType(t, own{}, c.Writer)
		assert.Equal(t, "x", r.Form.Get("q"))
	}, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler), func(c *gin.Context) { c.Writer = own{c.Writer} })
	e.GET("/", func(c *gin.Context) { c.String(200, c.Request.FormValue("q")) })
	assert.Equal(t, "x", get(t.Context(), e, "/?q=x").Body.String())
}

func TestFinalHeaders(t *testing.T) {
	e := gin.New()
	e.Use(ginlimit.Wrap(newLimiter(t, ratelimit.Options{FinalHeaders: true}).Handler))
	e.GET("/", func(c *gin.Context) {
		c.Status(201)
		c.Header("X-RateLimit-Limit", "5000")
		c.Writer.WriteHeaderNow()
	})
	resp := get(t.Context(), e, "/").Result()
	defer resp.Body.Close()
	assert.Equal(t, []string{"1"}, resp.Header.Values("X-RateLimit-Limit"))
}

func TestUploadIsLeftForTheServerToRemove(t *testing.T) {
	e := gin.New()
	e.Use(ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))
	e.POST("/", func(c *gin.Context) { _, _ = c.MultipartForm() })
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
	r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	e.ServeHTTP(httptest.NewRecorder(), r)
	assert.NotNil(t, r.MultipartForm)
}

func TestARefusedUploadThatAKeyFunctionHasReadIsLeftForTheServerToRemove(t *testing.T) {
	user := func(r *http.Request) (string, error) { return r.PostFormValue("a"), nil }
	e := gin.New()
	e.Use(ginlimit.Wrap(newLimiter(t, ratelimit.Options{User: user}).Handler))
	e.POST("/", func(*gin.Context) {})
	for _, want := range []int{200, 429} {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
		r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		w := httptest.NewRecorder()
		e.ServeHTTP(w, r)
		assert.Equal(t, want, w.Code)
		assert.NotNil(t, r.MultipartForm, want)
	}
}

func TestStreamingAndHijacking(t *testing.T) {
	e := gin.New()
	received := make(chan struct{})
	ended := make(chan struct{}, 4)
	e.Use(func(c *gin.Context) { c.Next(); ended <- struct{}{} }, ginlimit.Wrap(newLimiter(t, ratelimit.Options{}, "101").Handler))
	e.GET("/stream", func(c *gin.Context) {
		assert.NoError(t, http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(time.Minute)))
		c.Stream(func(io.Writer) bool { c.SSEvent("tick", 1); return false })
		<-received
	})
	e.GET("/socket", func(c *gin.Context) {
		if conn, _, err := c.Writer.Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			conn.Close()
		}
	})
	server := httptest.NewServer(e)
	defer server.Close()
	status := func(path string) int {
		resp, err := server.Client().Get(server.URL + path)
		require.NoError(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}

	assert.Equal(t, 204, status("/socket"))
	<-ended
	assert.Equal(t, 429, status("/socket"), "a hijack counts as 101")
	assert.Equal(t, 200, status("/stream"), "the response begins while the handler runs")
	close(received)
}

func TestHEADEarnsNoExemptionFromACatchAll(t *testing.T) {
	l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(1, time.Hour)}, Exempt: []string{"GET /healthz"}},
		&ratelimit.Options{Route: ginlimit.Route})
	require.NoError(t, err)
	e := gin.New()
	e.Use(ginlimit.Wrap(l.Handler))
	e.GET("/healthz", func(*gin.Context) {})
	e.HEAD("/*path", func(*gin.Context) {})
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodHead, "/healthz", nil))
		assert.Equal(t, want, w.Code)
		assert.Equal(t, http.StatusOK, get(t.Context(), e, "/healthz").Code)
	}
}
