// Command example is a small service behind the limiter.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
	"github.com/ratelimit/ratelimit/topcallers"
)

//go:embed policy.yaml
var builtInPolicy []byte

func main() {
	addr := flag.String("addr", "localhost:8080", "listen on this `address`")
	redisURL := flag.String("redis", "", "Redis `URL`, such as redis://127.0.0.1:6379 (default: an embedded miniredis)")
	router := flag.String("router", "stdlib", "stdlib, chi or gorilla")
	policyPath := flag.String("policy", "", "read the policy from this `file`, and reload it (default: a built-in copy of policy.yaml)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	err := run(ctx, *addr, *redisURL, *router, *policyPath)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr, redisURL, router, policyPath string) error {
	wire, ok := routers[router]
	if !ok {
		return fmt.Errorf("-router %q is not stdlib, chi or gorilla", router)
	}
	policy, err := loadPolicy(policyPath)
	if err != nil {
		return err
	}

	if redisURL == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer embedded.Close()
		embedded.ClockTTL(true)
		redisURL = "redis://" + embedded.Addr()
	}
	redisOptions, err := redis.ParseURL(redisURL)
	if err != nil { // which would repeat a password
		return errors.New("-redis is not a URL like redis://127.0.0.1:6379")
	}
	client := redis.NewClient(redisOptions)
	defer client.Close()

	// The page shows identities, so a real service mounts it where only operators can reach it.
	top := topcallers.New(nil)
	// A real service takes identities and plans from its authentication: a client can forge any header.
	handler, limiter, err := wire(redisstore.New(client, nil), policy, ratelimit.Options{
		User: ratelimit.Header("X-User-ID"),
		Plan: ratelimit.Header("X-Plan"),
		Keys: map[string]ratelimit.KeyFunc{
			"org":     ratelimit.Header("X-Org-ID"),
			"account": account,
			"pair":    ratelimit.Join(account, ratelimit.Subnet(nil, 32, 64)),
		},

		AnchorFor: billingDate,
		OnAlert:   notify,
		Observe:   top.Observe,
	}, top)
	if err != nil {
		return err
	}
	if policyPath != "" {
		go policyfile.Watch(ctx, policyPath, limiter, nil)
	}
	serveErr := serve(ctx, addr, http.MaxBytesHandler(handler, 1<<20))

	// The limiter stops after the server, however that has ended, and before the client is closed.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(serveErr, limiter.Shutdown(ctx))
}

func loadPolicy(path string) (ratelimit.Policy, error) {
	if path == "" {
		return policyfile.Parse(builtInPolicy)
	}
	return policyfile.Load(path)
}

// serve returns once ctx has ended and the requests in progress have had time to finish.
func serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("Try this four times:\n  curl -i -X POST -H 'X-User-ID: ann' http://%s/reports\n", listener.Addr())
	fmt.Printf("Then see who was refused:\n  http://%s/debug/ratelimit\n", listener.Addr())

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return server.Shutdown(ctx)
}
