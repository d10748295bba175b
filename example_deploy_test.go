package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func ExampleLimiter_Shutdown_server() {
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{}, nil)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: limiter.Handler(http.NotFoundHandler())}

	// On SIGTERM:
	draining, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	drainErr := server.Shutdown(draining)
	writing, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err = errors.Join(drainErr, limiter.Shutdown(writing))

	fmt.Println(err, limiter.Health().Unwritten)
	// Output: <nil> 0
}

func ExampleBehindProxy_loadBalancer() {
	proxies := netip.MustParsePrefix("10.0.0.0/8")
	options := &ratelimit.Options{IP: ratelimit.BehindProxy("X-Forwarded-For", proxies)}

	// The client has typed the first address, and two proxies have added the others.
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:4711"
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 203.0.113.7, 10.0.0.2")
	fmt.Println(options.IP(r))
	// Output: 203.0.113.7 <nil>
}
