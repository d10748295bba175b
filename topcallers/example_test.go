package topcallers_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/topcallers"
)

func Example() {
	var options ratelimit.Options
	adminMux := http.NewServeMux()
	top := topcallers.New(nil)
	options.Observe = top.Observe
	adminMux.Handle("GET /debug/ratelimit", top)

	policy := ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(3, time.Hour)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &options)
	if err != nil {
		log.Fatal(err)
	}
	top.Track(limiter)
	for _, user := range []string{"ann", "ann", "bob", "ann", "ann", "ann"} {
		if _, err := limiter.Allow(context.Background(), ratelimit.Call{User: user, Route: "export"}); err != nil {
			log.Fatal(err)
		}
	}
	for _, c := range top.Snapshot().MostRefused {
		fmt.Printf("%s %s: %d of %d refused on %s by %s\n", c.By, c.Key, c.Refused, c.Requests, c.Route, c.Quota)
	}
	// Output: user ann: 2 of 5 refused on export by 3/1h
}
