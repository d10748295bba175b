// Command released is built against the last release. It shares a Redis with today's
// code, and answers each line "VERB USER NUMBER" with a line.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func main() {
	policy, err := policyfile.Load(os.Args[2])
	check(err)
	l, err := ratelimit.New(redisstore.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}), nil), policy, &ratelimit.Options{
		Timeout: 10 * time.Second,
		Meters:  map[string]func(*http.Request) int64{"tokens": nil},
	})
	check(err)
	var admitted []ratelimit.Decision
	for ctx := context.Background(); ; {
		var verb, user string
		var n int64
		if _, err := fmt.Scan(&verb, &user, &n); err != nil {
			return
		}
		call := ratelimit.Call{Route: "own", User: user, Costs: map[string]int64{"tokens": n}}
		until := time.Now().Add(time.Hour)
		answer := "done"
		switch verb {
		case "allow":
			_, err := l.Overrides(ctx) // the release decides without waiting for them
			check(err)
			d, err := l.Allow(ctx, call)
			check(err)
			if d.Allowed {
				admitted = append(admitted, d)
			}
			answer = summary(d)
		case "refund":
			check(l.Refund(ctx, admitted[n]))
		case "reset":
			check(l.ResetAll(ctx, call))
		case "block":
			check(l.SetOverride(ctx, ratelimit.Override{Key: user, Block: true, Until: until}))
		case "scale":
			check(l.SetOverride(ctx, ratelimit.Override{Key: user, Factor: float64(n), Until: until}))
		case "lift":
			check(l.RemoveOverride(ctx, "user", user))
		case "digest":
			answer = policy.Digest()
		}
		fmt.Println(answer)
	}
}

// summary has a twin in the test.
func summary(d ratelimit.Decision) string {
	text := fmt.Sprintf("allowed=%t blocked=%t banned=%t", d.Allowed, d.Blocked, d.Binding.Banned)
	for _, u := range d.Quotas {
		text += fmt.Sprintf(" %d/%d", u.Used, u.Limit)
	}
	return text
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
