package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// When a provider answers 429, all instances stop calling it for as long as it asks.
func Example_pauseAfter429() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"geocode":  {{Label: "geocoder", Limit: 10, Window: time.Second, By: "all"}},
		"send-sms": {{Label: "sms", Limit: 10, Window: time.Second, By: "all"}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	pause := func(ctx context.Context, retryAfter string) error {
		wait := 30 * time.Second // if the provider does not say
		if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
			wait = time.Duration(seconds) * time.Second
		} else if date, err := http.ParseTime(retryAfter); err == nil {
			wait = time.Until(date)
		}
		until := time.Now().Add(min(max(wait, time.Second), time.Hour))
		return limiter.SetOverride(ctx, ratelimit.Override{By: "all", Quota: "geocoder", Block: true, Until: until})
	}

	ctx := context.Background()
	start := time.Now()
	if err := pause(ctx, "1"); err != nil { // The provider has answered 429, with Retry-After: 1.
		log.Fatal(err)
	}
	for _, route := range []string{"send-sms", "geocode"} {
		d, err := limiter.Allow(ctx, ratelimit.Call{Route: route})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(route, "is paused:", d.Blocked)
	}
	if _, err := limiter.Wait(ctx, ratelimit.Call{Route: "geocode"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("Wait slept through the pause:", time.Since(start) > 900*time.Millisecond)
	// Output:
	// send-sms is paused: false
	// geocode is paused: true
	// Wait slept through the pause: true
}

// A gateway limits a service in any language, which reports each request's cost in a header.
func Example_gateway() {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Cost", "400")
		fmt.Fprint(w, "hello, ", r.Header.Get("X-User-ID"))
	}))
	defer service.Close()
	target := &url.URL{Scheme: "http", Host: service.Listener.Addr().String()}
	users := map[string]string{"Bearer key-1": "ann"}

	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"/v1/": {{Limit: 800, Period: ratelimit.Monthly, Meter: "units", Cost: 100}},
	}}
	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Meters: map[string]func(*http.Request) int64{"units": nil}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Panic(err)
	}
	limited := limiter.Handler(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.SetXForwarded()
			r.Out.Header.Set("X-User-ID", r.In.Header.Get("X-User-ID")) // even if Connection names it
		},
		ModifyResponse: func(response *http.Response) error {
			if cost, err := strconv.ParseInt(response.Header.Get("X-Cost"), 10, 64); err == nil {
				ratelimit.SetCost(response.Request.Context(), "units", cost)
			}
			return nil
		},
	})
	gateway := func(w http.ResponseWriter, r *http.Request) {
		user, known := users[r.Header.Get("Authorization")]
		if !known {
			http.Error(w, "unknown key", http.StatusUnauthorized)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Set("X-User-ID", user) // in place of any that the client has sent
		limited.ServeHTTP(w, r)
	}

	for range 3 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/v1/greeting", nil)
		r.Header.Set("Authorization", "Bearer key-1")
		r.Header.Set("X-User-ID", "bob")
		gateway(w, r)
		fmt.Printf("%d %q\n", w.Code, w.Body)
	}
	// Output:
	// 200 "hello, ann"
	// 200 "hello, ann"
	// 429 "Too Many Requests\n"
}
