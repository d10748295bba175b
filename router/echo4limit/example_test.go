package echo4limit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/echo4limit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example() {
	failedLogins := ratelimit.Quota{Limit: 2, Window: time.Hour, By: "ip", Statuses: []string{"401"}}
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"POST /login": {failedLogins}},
	}, &ratelimit.Options{Route: echo4limit.Route, User: echo4limit.Value("user")})
	if err != nil {
		log.Fatal(err)
	}
	e := echo.New()
	e.Use(echo4limit.Wrap(limiter.Handler))
	e.POST("/login", func(c echo.Context) error {
		if c.Request().Header.Get("Password") != "right" {
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusNoContent)
	})

	for _, password := range []string{"right", "wrong", "wrong", "right"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil)
		r.Header.Set("Password", password)
		e.ServeHTTP(w, r)
		fmt.Println(password, w.Code)
	}
	// Output:
	// right 204
	// wrong 401
	// wrong 401
	// right 429
}
