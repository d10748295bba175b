package integration_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example_fromUlule() {
	before := ulule.New(memory.NewStore(), ulule.Rate{Limit: 2, Period: time.Hour})

	after, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"send-sms": {ratelimit.Per(2, time.Hour)}},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}

	ctx, ann := context.Background(), ratelimit.Call{Route: "send-sms", User: "ann"}
	for range 3 {
		old, oldErr := before.Get(ctx, "ann")
		d, err := after.Allow(ctx, ann)
		if err := errors.Join(oldErr, err); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("before: %t, %d left; after: %t, %d left\n", !old.Reached, old.Remaining, d.Allowed, d.Binding.Remaining)
	}

	_, oldResetErr := before.Reset(ctx, "ann")
	resetErr := after.Reset(ctx, ann)
	old, oldErr := before.Peek(ctx, "ann")
	d, err := after.Peek(ctx, ann)
	if err := errors.Join(oldResetErr, resetErr, oldErr, err); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("reset before: %d left; after: %d left\n", old.Remaining, d.Binding.Remaining)
	// Output:
	// before: true, 1 left; after: true, 1 left
	// before: true, 0 left; after: true, 0 left
	// before: false, 0 left; after: false, 0 left
	// reset before: 2 left; after: 2 left
}
