package ratelimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /reports", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "queued") })

	// With more than one instance, use redisstore.New(client, nil).
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"POST /reports": {ratelimit.Per(3, 2*time.Hour)}},
	}, &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Route: ratelimit.MuxRoute(mux)})
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(mux)

	for range 4 {
		show(handler, "POST /reports", "X-User-ID", "ann")
	}
	// Output:
	// 200, 2 of 3 left
	// 200, 1 of 3 left
	// 200, 0 of 3 left
	// 429, 0 of 3 left
}

// Free, pro and anonymous callers. An upgrade applies at once and keeps usage.
func Example_plans() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 10, Window: time.Second, Plans: map[string]int64{"pro": 100, "anonymous": ratelimit.Unlimited}},
		{Limit: 1000, Window: 24 * time.Hour, Plans: map[string]int64{"pro": ratelimit.Unlimited, "anonymous": ratelimit.Unlimited}},
		{Limit: ratelimit.Unlimited, Window: time.Hour, Plans: map[string]int64{"anonymous": 60}},
	}}
	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Plan: ratelimit.Header("X-Plan")}

	handler := mustLimiter(policy, options).Handler(ok)
	show(handler, "GET /", "X-User-ID", "ann", "X-Plan", "free")
	show(handler, "GET /", "X-User-ID", "ann", "X-Plan", "pro")
	show(handler, "GET /")
	// Output:
	// 200, 9 of 10 left
	// 200, 98 of 100 left
	// 200, 59 of 60 left
}

// An organisation's quota on top of each user's, all or nothing.
func Example_organisation() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 2, Window: time.Hour},
		{Limit: 3, Window: time.Hour, By: "org"},
	}}
	options := &ratelimit.Options{
		User: ratelimit.Header("X-User-ID"),
		Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("X-Org-ID")},
	}

	handler := mustLimiter(policy, options).Handler(ok)
	for _, user := range []string{"ann", "ann", "ann", "bob", "bob"} {
		show(handler, "GET /", "X-User-ID", user, "X-Org-ID", "acme")
	}
	// Output:
	// 200, 1 of 2 left
	// 200, 0 of 2 left
	// 429, 0 of 2 left
	// 200, 0 of 3 left
	// 429, 0 of 3 left
}

// Five failed logins in 15 minutes for each account, named in a header.
func Example_failedLogins() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /login": {
		{Limit: 5, Window: 15 * time.Minute, By: "account", Statuses: []string{"401"}, Outage: ratelimit.OutageDeny},
	}}}
	options := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"account": ratelimit.Header("X-Account")}}

	handler := mustLimiter(policy, options).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	login := func(password string) int {
		return send(handler, "POST /login", "X-Account", "ann", "X-Password", password).Code
	}
	fmt.Println(passing(1, 10, func(int) bool { return login("right") == http.StatusOK }), "logins")
	fmt.Println(passing(100, 100, func(int) bool { return login("guess") == http.StatusUnauthorized }), "of 100 parallel guesses checked")
	// Output:
	// 10 logins
	// 5 of 100 parallel guesses checked
}

// Five failed logins in 15 minutes for each account, named in the JSON body.
func ExampleLimiter_Check() {
	limiter := mustLimiter(ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"login": {
		{Limit: 5, Window: 15 * time.Minute, By: "account", Outage: ratelimit.OutageDeny},
	}}}, &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"account": nil}})

	login := func(w http.ResponseWriter, r *http.Request) {
		var form struct{ Account, Password string }
		if json.NewDecoder(r.Body).Decode(&form) != nil {
			http.Error(w, "bad JSON", http.StatusBadRequest)
			return
		}
		d, ok := limiter.Check(w, r, ratelimit.Call{Route: "login", Keys: map[string]string{"account": form.Account}})
		if !ok {
			return
		}
		if form.Password != "right" {
			http.Error(w, "wrong password", http.StatusUnauthorized)
			return
		}
		if err := limiter.Refund(r.Context(), d); err != nil {
			log.Print(err)
		}
	}

	try := func(password string) int { return post(login, `{"account": "ann", "password": "`+password+`"}`) }
	fmt.Println(passing(1, 10, func(int) bool { return try("right") == http.StatusOK }), "logins")
	fmt.Println(passing(100, 100, func(int) bool { return try("guess") == http.StatusUnauthorized }), "of 100 parallel guesses checked")
	// Output:
	// 10 logins
	// 5 of 100 parallel guesses checked
}

// Token budgets: reserve an estimate, and settle the real cost after streaming.
func ExampleSetCost() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /chat": {
		{Limit: 60, Window: time.Minute, Name: "requests"},
		{Limit: 100_000, Window: time.Minute, Name: "input", Meter: "input"},
		{Limit: 20_000, Window: time.Minute, Name: "output", Meter: "output", Cost: 4096},
	}}}
	options := &ratelimit.Options{
		User: ratelimit.Header("X-User-ID"),
		Meters: map[string]func(*http.Request) int64{
			"input":  func(r *http.Request) int64 { return max(r.ContentLength, 0) / 4 },
			"output": nil, // reserves the quota's Cost
		},
	}
	chat := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: hello\n\n")
		_ = http.NewResponseController(w).Flush()
		ratelimit.SetCost(r.Context(), "input", 812)
		ratelimit.SetCost(r.Context(), "output", 95)
	}

	limiter := mustLimiter(policy, options)
	send(limiter.Handler(http.HandlerFunc(chat)), "POST /chat", "X-User-ID", "ann")
	showUsage(limiter, ratelimit.Call{User: "ann"})
	// Output:
	// "POST /chat" "input": 812 of 100000
	// "POST /chat" "output": 95 of 20000
	// "POST /chat" "requests": 1 of 60
}

// A search costs five points of a quota that other routes share.
func Example_points() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"GET /search": {{Name: "points", Limit: 100, Window: time.Hour, Cost: 5}},
		"/items/":     {{Name: "points", Limit: 100, Window: time.Hour}},
	}}

	handler := mustLimiter(policy, nil).Handler(ok)
	show(handler, "GET /search")
	show(handler, "GET /items/7")
	// Output:
	// 200, 95 of 100 left
	// 200, 94 of 100 left
}

// A stricter limit runs dry beside the enforced one, and keeps its usage when switched on.
func Example_dryRun() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 100, Window: time.Hour},
		{Limit: 1, Window: time.Hour, Name: "stricter", DryRun: true},
	}}
	options := &ratelimit.Options{Observe: func(_ context.Context, e ratelimit.Event) {
		for _, u := range e.Decision.Quotas {
			if u.DryRun && u.Exceeded {
				fmt.Println(u.Name, "would refuse")
			}
		}
	}}

	limiter := mustLimiter(policy, options)
	handler := limiter.Handler(ok)
	show(handler, "GET /")
	show(handler, "GET /")
	policy.Default[1].DryRun = false
	if err := limiter.SetPolicy(policy); err != nil {
		log.Fatal(err)
	}
	show(handler, "GET /")
	// Output:
	// 200, 99 of 100 left
	// stricter would refuse
	// 200, 98 of 100 left
	// 429, 0 of 1 left
}

// Support resets one user, and users read their own quota for free.
func ExampleLimiter_ResetAll() {
	ctx := context.Background()
	limiter := mustLimiter(ratelimit.Policy{
		Routes:    map[string][]ratelimit.Quota{"/reports": {ratelimit.Per(3, time.Hour)}},
		AllRoutes: []ratelimit.Quota{ratelimit.Per(50, time.Hour), {Limit: 500, Window: time.Hour, By: "org", Name: "org"}},
		Exempt:    []string{"GET /my-quota"},
	}, &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("X-Org-ID")}})

	myQuota := func(w http.ResponseWriter, r *http.Request) {
		d, err := limiter.Peek(r.Context(), ratelimit.Call{User: r.Header.Get("X-User-ID"), Route: "/reports"})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, d.Binding.Remaining, "reports left")
	}

	for _, user := range []string{"ann", "bob"} {
		send(limiter.Handler(ok), "GET /reports", "X-User-ID", user, "X-Org-ID", "acme")
	}
	fmt.Print(send(limiter.Handler(http.HandlerFunc(myQuota)), "GET /my-quota", "X-User-ID", "ann").Body)
	showUsage(limiter, ratelimit.Call{User: "ann"})

	if err := limiter.ResetAll(ctx, ratelimit.Call{User: "ann"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("after the reset:")
	showUsage(limiter, ratelimit.Call{User: "ann", Keys: map[string]string{"org": "acme"}})
	showUsage(limiter, ratelimit.Call{User: "bob"})
	// Output:
	// 2 reports left
	// "*" "": 1 of 50
	// "/reports" "": 1 of 3
	// after the reset:
	// "*" "org": 2 of 500
	// "*" "": 1 of 50
	// "/reports" "": 1 of 3
}

// A plain function that a user may call 3 times in 2 hours.
func ExampleLimiter_Allow() {
	limiter := mustLimiter(ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"send-sms": {ratelimit.Per(3, 2*time.Hour)}}}, nil)

	sendSMS := func(ctx context.Context, user string) error {
		d, err := limiter.Allow(ctx, ratelimit.Call{User: user, Route: "send-sms"})
		if err != nil {
			return err
		}
		if !d.Allowed {
			return fmt.Errorf("try again in %v", d.RetryAfter.Round(time.Minute))
		}
		return nil // after sending it
	}

	for range 4 {
		fmt.Println(sendSMS(context.Background(), "ann"))
	}
	// Output:
	// <nil>
	// <nil>
	// <nil>
	// try again in 2h0m0s
}

// Workers pace their calls to a third party.
func ExampleLimiter_Wait() {
	ctx, start := context.Background(), time.Now()
	limiter := mustLimiter(ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"geocoder": {{Limit: 2, Window: 100 * time.Millisecond, By: "all"}},
	}}, nil)

	for range 5 {
		if _, err := limiter.Wait(ctx, ratelimit.Call{Route: "geocoder"}); err != nil {
			log.Fatal(err)
		}
		// Call the third party here.
	}
	fmt.Println("took two windows:", time.Since(start) >= 199*time.Millisecond)
	// Output:
	// took two windows: true
}

// One limit for a whole service, and a lockout for whoever keeps trying.
func Example_wholeService() {
	policy := ratelimit.Policy{
		AllRoutes: []ratelimit.Quota{{Limit: 100, Window: time.Minute, By: "all"}},
		Routes:    map[string][]ratelimit.Quota{"POST /redeem": {{Limit: 3, Window: time.Second, CountDenied: true}}},
	}

	handler := mustLimiter(policy, &ratelimit.Options{User: ratelimit.Header("X-User-ID")}).Handler(ok)
	fmt.Println(passing(1, 60, func(int) bool {
		time.Sleep(20 * time.Millisecond)
		return send(handler, "POST /redeem", "X-User-ID", "eve").Code == http.StatusOK
	}), "redemptions in more than a window")
	fmt.Println(passing(8, 200, func(i int) bool {
		return send(handler, "GET /", "X-User-ID", fmt.Sprint(i)).Code == http.StatusOK
	}), "requests of others")
	// Output:
	// 3 redemptions in more than a window
	// 97 requests of others
}
