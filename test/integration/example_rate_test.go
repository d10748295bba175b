package integration_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func Example_fromXTimeRate() {
	before := rate.NewLimiter(rate.Every(time.Hour), 2)

	after, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"crawl": {{Limit: 1, Window: time.Hour, Burst: 2, By: "all"}},
	}}, nil)
	if err != nil {
		log.Fatal(err)
	}

	var d ratelimit.Decision
	for range 3 {
		d, err = after.Allow(context.Background(), ratelimit.Call{Route: "crawl"})
		if err != nil {
			log.Fatal(err)
		}
		allowed := before.Allow()
		fmt.Printf("before: %t, %d left; after: %t, %d left\n", allowed, int(before.Tokens()), d.Allowed, d.Binding.Remaining)
	}
	fmt.Printf("before: wait %v; after: wait %v\n", before.Reserve().Delay().Round(time.Minute), d.RetryAfter.Round(time.Minute))
	// Output:
	// before: true, 1 left; after: true, 1 left
	// before: true, 0 left; after: true, 0 left
	// before: false, 0 left; after: false, 0 left
	// before: wait 1h0m0s; after: wait 1h0m0s
}

func Example_fromRedisRate() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()

	before := redis_rate.NewLimiter(client)
	limit := redis_rate.PerHour(2)

	after, err := ratelimit.New(redisstore.New(client, nil), ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"send-sms": {{Limit: 2, Window: time.Hour, Burst: 2}},
	}}, nil)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	for range 3 {
		old, oldErr := before.Allow(ctx, "ann", limit)
		d, err := after.Allow(ctx, ratelimit.Call{Route: "send-sms", User: "ann"})
		if err := errors.Join(oldErr, err); err != nil {
			log.Panic(err)
		}
		fmt.Printf("before: %t, wait %v; after: %t, wait %v\n",
			old.Allowed > 0, old.RetryAfter.Round(time.Minute), d.Allowed, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// before: true, wait 0s; after: true, wait 0s
	// before: true, wait 0s; after: true, wait 0s
	// before: false, wait 30m0s; after: false, wait 30m0s
}
