package integration_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/httprate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example_fromHttprate() {
	user := func(r *http.Request) (string, error) { return r.Header.Get("X-User"), nil }

	before := httprate.LimitBy(2, time.Hour, user)

	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{}, &ratelimit.Options{User: user})
	if err != nil {
		log.Fatal(err)
	}
	after := limiter.Limit("api", ratelimit.Per(2, time.Hour))

	call := func(middleware func(http.Handler) http.Handler) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-User", "ann")
		middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		return fmt.Sprintf("%d, %s left", w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	for range 3 {
		fmt.Printf("before: %s; after: %s\n", call(before), call(after))
	}
	// Output:
	// before: 200, 1 left; after: 200, 1 left
	// before: 200, 0 left; after: 200, 0 left
	// before: 429, 0 left; after: 429, 0 left
}
