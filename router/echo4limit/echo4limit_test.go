package echo4limit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/echo4limit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// newLimiter returns a limiter that admits one request to any route, counted by these statuses.
func newLimiter(t *testing.T, opts ratelimit.Options, statuses ...string) *ratelimit.Limiter {
	opts.Route = echo4limit.Route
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

// around returns middleware that is one function.
func around(f func(c echo.Context, next echo.HandlerFunc) error) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error { return f(c, next) }
	}
}

func nothing(echo.Context) error { return nil }

// read returns what a key function gives, once it is installed, for a request to e.
func read(t *testing.T, e *echo.Echo, install func(...echo.MiddlewareFunc), f ratelimit.KeyFunc, path string) (value string, err error) {
	value = "not called"
	install(echo4limit.Wrap(func(http.Handler) http.Handler {
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { value, err = f(r) })
	}))
	get(t.Context(), e, path)
	return value, err
}

func TestRoute(t *testing.T) {
	for _, c := range []struct{ template, path, want string }{
		{"/", "/", "GET /{$}"},
		{"", "/", "GET /{$}"},
		{"users/", "/users/", "GET /users/{$}"},
		{"/users/:id", "/users/7", "GET /users/{id}"},
		{"/orgs/:org-id/users/:id/", "/orgs/a/users/7/", "GET /orgs/{org_id}/users/{id}/{$}"},
		{"/avatar_:name", "/avatar_ann", "GET /{name}"},
		{"/*", "/a/b", "GET /"},
		{"/files/*", "/files/a/b", "GET /files/"},
		{"/files*", "/files/a/b", "GET /files/"},
		{`/users\:batch`, "/users:batch", "GET /users:batch"},
		{`/jobs/:id\:cancel`, "/jobs/7:cancel", "GET /jobs/{id}"},
		{"/100%", "/100%25", "GET /100%25"},
		{"/users", "/group/7", "GET /group/{id}"},
		{"/users", "/group", ""},
		{"/users", "/unknown", ""},
		{"/users", "/post-only", ""},
	} {
		e := echo.New()
		e.GET(c.template, nothing)
		e.POST("/post-only", nothing)
		e.Group("/group", around(func(c echo.Context, next echo.HandlerFunc) error { return next(c) })).Any("/:id", nothing)
		got, err := read(t, e, e.Use, echo4limit.Route, c.path)
		require.NoError(t, err)
		assert.Equal(t, c.want, got, "%s for %s", c.template, c.path)
	}
}

func TestValue(t *testing.T) {
	for value, want := range map[any]string{"ann": "ann", 42: "42", time.Second: "1s", nil: "", 1.5: ""} {
		e := echo.New()
		e.Use(around(func(c echo.Context, next echo.HandlerFunc) error { c.Set("user", value); return next(c) }))
		got, err := read(t, e, e.Use, echo4limit.Value("user"), "/")
		assert.Equal(t, want, got)
		assert.Equal(t, value == 1.5, err != nil, "%v: %v", value, err)
	}
}

func TestMisplacedKeyFunctions(t *testing.T) {
	for _, f := range []ratelimit.KeyFunc{echo4limit.Route, echo4limit.Value("user")} {
		_, err := f(httptest.NewRequest(http.MethodGet, "/", nil))
		assert.ErrorContains(t, err, "echo4limit.Wrap")
	}
}

func TestStatusThatCounts(t *testing.T) {
	var hangUp context.CancelFunc
	errPassword := errors.New("wrong password")
	setStatus := func(code int, err error) echo.HandlerFunc {
		return func(c echo.Context) error { ratelimit.SetStatus(c.Request().Context(), code); return err }
	}
	for name, c := range map[string]struct {
		handler      echo.HandlerFunc
		sent, errors int
		counted      bool
	}{
		"success":       {func(c echo.Context) error { return c.String(200, "ok") }, 200, 0, false},
		"JSON":          {func(c echo.Context) error { return c.JSON(401, "no") }, 401, 0, true},
		"echo's error":  {func(echo.Context) error { return echo.ErrUnauthorized }, 401, 1, true},
		"own error":     {func(echo.Context) error { return errPassword }, 401, 1, true},
		"other error":   {func(echo.Context) error { return io.EOF }, 500, 1, false},
		"bad JSON":      {func(c echo.Context) error { return c.JSON(401, hangUp) }, 500, 1, false},
		"late error":    {func(c echo.Context) error { _ = c.NoContent(204); return echo.ErrUnauthorized }, 204, 1, false},
		"SetStatus 401": {setStatus(401, echo.ErrNotFound), 404, 1, true},
		"SetStatus 200": {setStatus(200, echo.ErrUnauthorized), 401, 1, false},
		"panic":         {func(echo.Context) error { panic("oops") }, 500, 1, true},
		"hang-up":       {func(echo.Context) error { hangUp(); return context.Canceled }, 500, 1, true},
		"unwrapped": {func(c echo.Context) error {
			c.Response().Writer.WriteHeader(401)
			return nil
		}, 401, 0, true},
	} {
		for _, stacked := range []bool{false, true} {
			l := newLimiter(t, ratelimit.Options{}, "401")
			e := echo.New()
			calls := 0
			handled := 0
			e.HTTPErrorHandler = func(err error, c echo.Context) {
				handled++
				if errors.Is(err, errPassword) {
					err = echo.ErrUnauthorized
				}
				e.DefaultHTTPErrorHandler(err, c)
			}
			e.Use(around(func(c echo.Context, next echo.HandlerFunc) (err error) {
				defer func() {
					if recover() != nil {
						err = echo.ErrInternalServerError
					}
				}()
				return next(c)
			}), echo4limit.Wrap(l.Handler))
			if stacked {
				e.Use(echo4limit.Wrap(l.Limit("inner", ratelimit.Quota{Limit: 9, Window: time.Hour, Statuses: []string{"5xx"}})))
			}
			e.GET("/", func(ec echo.Context) error { calls++; return c.handler(ec) })

			var ctx context.Context
			ctx, hangUp = context.WithCancel(t.Context())
			assert.Equal(t, c.sent, get(ctx, e, "/").Code, name)
			assert.Equal(t, c.errors, handled, "%s: calls of the error handler", name)
			hangUp()
			assert.Equal(t, c.counted, get(t.Context(), e, "/").Code == 429, name)
			assert.Equal(t, c.counted, calls == 1, "%s: a refusal stops the chain", name)
		}
	}
}

func TestOtherMiddlewareSeesTheSameInAnyOrder(t *testing.T) {
	for position := range 3 {
		var responses []http.ResponseWriter
		var errs []error
		var hooks int
		other := around(func(c echo.Context, next echo.HandlerFunc) error {
			responses = append(responses, c.Response())
			c.Response().Before(func() { hooks++ })
			errs = append(errs, next(c))
			return echo.ErrUnauthorized
		})
		e := echo.New()
		limit := echo4limit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler)
		e.Use(slices.Insert([]echo.MiddlewareFunc{other, other}, position, limit)...)
		e.GET("/", func(echo.Context) error { return io.EOF })

		assert.Equal(t, 401, get(t.Context(), e, "/").Code)
		assert.Equal(t, []error{io.EOF, echo.ErrUnauthorized}, errs)
		assert.Same(t, responses[0], responses[1])
		assert.Equal(t, 2, hooks)
		assert.Equal(t, 429, get(t.Context(), e, "/").Code, "the status that was sent counts")
	}
}

func TestAStatusThatGzipHoldsBackCounts(t *testing.T) {
	for _, status := range []int{401, 404} {
		e := echo.New()
		e.Use(middleware.Gzip(), echo4limit.Wrap(newLimiter(t, ratelimit.Options{}, "401").Handler))
		e.GET("/", func(c echo.Context) error { return c.NoContent(status) })
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept-Encoding", "gzip")
		e.ServeHTTP(httptest.NewRecorder(), r)
		assert.Equal(t, status == 401, get(t.Context(), e, "/").Code == 429)
	}
}

func TestAnErrorThatIsNeverAnsweredKeepsItsChargeButNotItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, ratelimit.Options{})
		failures := ratelimit.Quota{Limit: 2, Window: time.Hour, Statuses: []string{"401"}}
		swallow := around(func(c echo.Context, next echo.HandlerFunc) error {
			_ = next(c)
			return nil
		})
		e := echo.New()
		e.Use(swallow, echo4limit.Wrap(l.Limit("login", failures, ratelimit.Quota{Limit: 1, InFlight: true})))
		e.GET("/", func(echo.Context) error { return io.EOF })
		for _, want := range []int{200, 200, 429} {
			assert.Equal(t, want, get(t.Context(), e, "/").Code)
			time.Sleep(2 * time.Second)
		}
	})
}

func TestFinalHeaders(t *testing.T) {
	e := echo.New()
	e.Use(echo4limit.Wrap(newLimiter(t, ratelimit.Options{FinalHeaders: true}).Handler))
	e.GET("/", func(c echo.Context) error {
		c.Response().Header().Add("X-RateLimit-Limit", "5000")
		return echo.ErrBadGateway
	})
	resp := get(t.Context(), e, "/").Result()
	defer resp.Body.Close()
	assert.Equal(t, []string{"1"}, resp.Header.Values("X-RateLimit-Limit"))
}

func TestUploadIsLeftForTheServerToRemove(t *testing.T) {
	e := echo.New()
	e.Use(echo4limit.Wrap(newLimiter(t, ratelimit.Options{}).Handler))
	e.POST("/", func(c echo.Context) error { _, err := c.MultipartForm(); return err })
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
	r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	e.ServeHTTP(httptest.NewRecorder(), r)
	assert.NotNil(t, r.MultipartForm)
}

func TestARefusedUploadThatAKeyFunctionHasReadIsLeftForTheServerToRemove(t *testing.T) {
	user := func(r *http.Request) (string, error) { return r.PostFormValue("a"), nil }
	e := echo.New()
	e.Use(echo4limit.Wrap(newLimiter(t, ratelimit.Options{User: user}).Handler))
	e.POST("/", nothing)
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
	e := echo.New()
	received := make(chan struct{})
	ended := make(chan struct{}, 4)
	e.Use(around(func(c echo.Context, next echo.HandlerFunc) error {
		defer func() { ended <- struct{}{} }()
		return next(c)
	}), echo4limit.Wrap(newLimiter(t, ratelimit.Options{}, "101").Handler))
	e.GET("/stream", func(c echo.Context) error {
		assert.NoError(t, http.NewResponseController(c.Response()).SetWriteDeadline(time.Now().Add(time.Minute)))
		c.Response().Flush()
		<-received
		return nil
	})
	e.GET("/socket", func(c echo.Context) error {
		conn, _, err := c.Response().Hijack()
		if err != nil {
			return err
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
		return conn.Close()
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
		&ratelimit.Options{Route: echo4limit.Route})
	require.NoError(t, err)
	e := echo.New()
	e.Use(echo4limit.Wrap(l.Handler))
	e.GET("/healthz", nothing)
	e.Any("/*", nothing)
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodHead, "/healthz", nil))
		assert.Equal(t, want, w.Code)
		assert.Equal(t, http.StatusOK, get(t.Context(), e, "/healthz").Code)
	}
}
