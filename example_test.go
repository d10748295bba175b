package ratelimit_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// Each user may ask for three reports in two hours.
func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /reports", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "queued") })

	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"POST /reports": {ratelimit.Per(3, 2*time.Hour)},
	}}
	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Route: ratelimit.MuxRoute(mux)}

	// With more than one instance, use redisstore.New(client, nil) as the store.
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(mux)

	for range 4 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/reports", nil)
		r.Header.Set("X-User-ID", "ann")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, "remaining:", w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 remaining: 2
	// 200 remaining: 1
	// 200 remaining: 0
	// 429 remaining: 0
}

// Free, pro and anonymous callers have different limits. An upgrade applies at once and keeps usage.
func Example_plans() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 10, Window: time.Minute, Plans: map[string]int64{"pro": 100, "anonymous": 3}},
		{Limit: 1000, Period: ratelimit.Daily, Plans: map[string]int64{"pro": ratelimit.Unlimited}},
	}}
	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Plan: ratelimit.Header("X-Plan")}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, caller := range []struct{ user, plan string }{{"ann", "free"}, {"ann", "pro"}, {}} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-User-ID", caller.user)
		r.Header.Set("X-Plan", caller.plan)
		handler.ServeHTTP(w, r)
		fmt.Printf("user %q, plan %q: %s of %s left\n", caller.user, caller.plan,
			w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// user "ann", plan "free": 9 of 10 left
	// user "ann", plan "pro": 98 of 100 left
	// user "", plan "": 2 of 3 left
}

// Only the plans that are listed may use a route whose limit is Closed.
func Example_closed() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"export": {{Limit: ratelimit.Closed, Window: time.Hour, Plans: map[string]int64{"pro": 20}}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for _, plan := range []string{"pro", "free", "trial"} {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Plan: plan, Route: "export"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(plan, "allowed:", d.Allowed)
	}
	// Output:
	// pro allowed: true
	// free allowed: false
	// trial allowed: false
}

// An organisation has a quota on top of each user's. Both are charged, or neither.
func Example_organisation() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 2, Window: time.Hour},
		{Limit: 3, Window: time.Hour, By: "org"},
	}}
	options := &ratelimit.Options{
		User: ratelimit.Header("X-User-ID"),
		Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("X-Org-ID")},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, user := range []string{"ann", "ann", "ann", "bob", "bob"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-User-ID", user)
		r.Header.Set("X-Org-ID", "acme")
		handler.ServeHTTP(w, r)
		fmt.Println(user, "of acme:", w.Code)
	}
	// Output:
	// ann of acme: 200
	// ann of acme: 200
	// ann of acme: 429
	// bob of acme: 200
	// bob of acme: 429
}

// A search costs five points of a count that other routes share.
func Example_points() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"GET /search": {{Name: "points", Limit: 100, Window: time.Hour, Cost: 5}},
		"/items/":     {{Name: "points", Limit: 100, Window: time.Hour}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, path := range []string{"/search", "/items/7"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, "leaves", w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// /search leaves 95
	// /items/7 leaves 94
}

// The whole service takes 100 requests a minute, however many users there are.
func Example_wholeService() {
	policy := ratelimit.Policy{AllRoutes: []ratelimit.Quota{{Limit: 100, Window: time.Minute, By: "all"}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{User: ratelimit.Header("X-User-ID")})
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	answers := map[int]int{}
	for user := range 150 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-User-ID", strconv.Itoa(user))
		handler.ServeHTTP(w, r)
		answers[w.Code]++
	}
	fmt.Println(answers[http.StatusOK], "users served,", answers[http.StatusTooManyRequests], "refused")
	// Output:
	// 100 users served, 50 refused
}

// A token bucket lets five requests through at once, and then one a minute.
func Example_bucket() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{{Limit: 60, Window: time.Hour, Burst: 5}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for passed := 0; ; passed++ {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		if !d.Allowed {
			fmt.Println(passed, "pass, and the next in", d.RetryAfter.Round(time.Minute))
			break
		}
	}
	// Output:
	// 5 pass, and the next in 1m0s
}

// Requests that come too fast are held until they fit, and so pass 100 ms apart.
func Example_queue() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 10, Window: time.Second, Burst: 1, Queue: 2 * time.Second},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	start := time.Now()
	var codes []int
	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		codes = append(codes, w.Code)
	}
	fmt.Println(codes, "and two were held:", time.Since(start) > 190*time.Millisecond)
	// Output:
	// [200 200 200] and two were held: true
}

// A daily quota starts again at midnight in New York.
func ExamplePeriod() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 1000, Period: ratelimit.Daily, Zone: "America/New_York"},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	newYork, err := time.LoadLocation("America/New_York")
	if err != nil {
		log.Fatal(err)
	}

	d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "search"})
	if err != nil {
		log.Fatal(err)
	}
	end := time.Now().Add(d.Binding.ResetAfter).Round(time.Minute)
	fmt.Println(d.Binding.Remaining, "left until", end.In(newYork).Format("15:04"), "in New York")
	// Output:
	// 999 left until 00:00 in New York
}

// Each customer's month starts on their billing date.
func ExampleOptions_anchorFor() {
	subscribed := map[string]time.Time{"ann": time.Date(2024, time.March, 15, 9, 30, 0, 0, time.UTC)}

	policy := ratelimit.Policy{Default: []ratelimit.Quota{{Limit: 100_000, Period: ratelimit.Monthly}}}
	options := &ratelimit.Options{
		AnchorFor: func(_ context.Context, c ratelimit.Call, _ ratelimit.Quota) (time.Time, bool) {
			anchor, ok := subscribed[c.User]
			return anchor, ok
		},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	for _, user := range []string{"ann", "bob"} {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: user, Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		end := time.Now().Add(d.Binding.ResetAfter).Round(time.Minute).UTC()
		fmt.Println(user, "starts again on day", end.Day(), "at", end.Format("15:04"))
	}
	// Output:
	// ann starts again on day 15 at 09:30
	// bob starts again on day 1 at 00:00
}

// A user may have two exports in progress.
func Example_inFlight() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"POST /exports": {{Limit: 2, InFlight: true}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	started, finish := make(chan bool, 3), make(chan bool)
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		started <- true
		<-finish
	}))
	export := func() int {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/exports", nil))
		return w.Code
	}

	var running sync.WaitGroup
	for range 2 {
		running.Go(func() { export() })
		<-started
	}
	fmt.Println("while two run:", export())
	close(finish)
	running.Wait()
	fmt.Println("after they end:", export())
	// Output:
	// while two run: 429
	// after they end: 200
}

// Whoever goes past 100 requests a minute stays out for ten minutes.
func Example_ban() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 100, Window: time.Minute, Ban: 10 * time.Minute},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for n := 1; n <= 101; n++ {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "eve", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		if d.Binding.Banned {
			fmt.Println("request", n, "starts a ban of", d.RetryAfter.Round(time.Minute))
		}
	}
	// Output:
	// request 101 starts a ban of 10m0s
}

// An address stays out for an hour after five failed logins.
func Example_banAfterFailures() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /login": {
		{Limit: 5, Window: 15 * time.Minute, By: "ip", Statuses: []string{"401"}, Ban: time.Hour},
	}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "wrong password", http.StatusUnauthorized)
	}))

	var codes []int
	for range 6 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		codes = append(codes, w.Code)
	}
	d, err := limiter.Peek(context.Background(), ratelimit.Call{IP: "192.0.2.1", Route: "POST /login"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(codes, "and out for", d.RetryAfter.Round(time.Minute))
	// Output:
	// [401 401 401 401 401 429] and out for 1h0m0s
}

// Refused attempts count too, so a caller stays out until they slow down.
func Example_countDenied() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"redeem": {{Limit: 3, Window: time.Second, CountDenied: true}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	passed := 0
	for range 60 {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "eve", Route: "redeem"})
		if err != nil {
			log.Fatal(err)
		}
		if d.Allowed {
			passed++
		}
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Println(passed, "of 60 attempts pass, in more than a window")
	// Output:
	// 3 of 60 attempts pass, in more than a window
}

// A policy lists exceptions for single callers and for networks.
func ExampleOverride() {
	policy := ratelimit.Policy{
		Default: []ratelimit.Quota{{Limit: 100, Window: time.Minute, Plans: map[string]int64{"pro": 1000}}},
		Overrides: []ratelimit.Override{
			{By: "user", Key: "ann", Factor: 2.5, Note: "data migration"},
			{By: "user", Key: "bob", Plan: "pro"},
			{By: "user", Key: "monitor", Exempt: true},
			{By: "ip", Key: "203.0.113.0/24", Block: true},
		},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for _, call := range []ratelimit.Call{{User: "ann"}, {User: "bob"}, {User: "monitor"}, {IP: "203.0.113.9"}} {
		call.Route = "search"
		d, err := limiter.Allow(context.Background(), call)
		if err != nil {
			log.Fatal(err)
		}
		switch who := cmp.Or(call.User, call.IP); {
		case d.Blocked:
			fmt.Println(who, "is blocked")
		case len(d.Quotas) == 0:
			fmt.Println(who, "has no limit")
		default:
			fmt.Println(who, "has a limit of", d.Binding.Limit)
		}
	}
	// Output:
	// ann has a limit of 250
	// bob has a limit of 1000
	// monitor has no limit
	// 203.0.113.9 is blocked
}

// An override in the store blocks a user on every instance, until it ends or is removed.
func ExampleLimiter_SetOverride() {
	ctx := context.Background()
	policy := ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(100, time.Minute)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	try := func() {
		d, err := limiter.Allow(ctx, ratelimit.Call{User: "eve", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("allowed:", d.Allowed, "retry after:", d.RetryAfter.Round(time.Minute))
	}

	block := ratelimit.Override{By: "user", Key: "eve", Block: true, Until: time.Now().Add(time.Hour), Note: "scraping"}
	if err := limiter.SetOverride(ctx, block); err != nil {
		log.Fatal(err)
	}
	try()
	if err := limiter.RemoveOverride(ctx, "user", "eve"); err != nil {
		log.Fatal(err)
	}
	try()
	// Output:
	// allowed: false retry after: 1h0m0s
	// allowed: true retry after: 0s
}

// A first policy runs dry: it counts and reports, and refuses nobody.
func ExamplePolicy_dryRun() {
	policy := ratelimit.Policy{DryRun: true, Default: []ratelimit.Quota{ratelimit.Per(2, time.Hour)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for range 3 {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("allowed:", d.Allowed, "over the limit:", d.Quotas[0].Exceeded)
	}
	// Output:
	// allowed: true over the limit: false
	// allowed: true over the limit: false
	// allowed: true over the limit: true
}

// A stricter limit runs dry beside the enforced one.
func Example_dryRun() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 100, Window: time.Hour},
		{Limit: 1, Window: time.Hour, Label: "stricter", DryRun: true},
	}}
	options := &ratelimit.Options{Observe: func(_ context.Context, e ratelimit.Event) {
		for _, u := range e.Decision.Quotas {
			if u.DryRun && u.Exceeded {
				fmt.Println(u.Label, "would refuse")
			}
		}
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	search := func() {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("allowed: %t, %d of %d left\n", d.Allowed, d.Binding.Remaining, d.Binding.Limit)
	}

	search()
	search()
	if err := limiter.SetPolicy(ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(1, time.Hour)}}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the limit is lowered")
	search()
	// Output:
	// allowed: true, 99 of 100 left
	// stricter would refuse
	// allowed: true, 98 of 100 left
	// the limit is lowered
	// allowed: false, 0 of 1 left
}

// GET /usage shows customers their quotas, in one round trip and without charging them.
func ExampleLimiter_Peek() {
	policy := ratelimit.Policy{
		AllRoutes: []ratelimit.Quota{
			{Limit: 10, Window: time.Second, Label: "burst"},
			{Limit: 100_000, Period: ratelimit.Monthly, Label: "monthly"},
		},
		Routes: map[string][]ratelimit.Quota{"POST /exports": {{Limit: 2, InFlight: true, Label: "exports"}}},
		Exempt: []string{"GET /usage"},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{User: ratelimit.Header("X-User-ID")})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		d, err := limiter.Peek(r.Context(), ratelimit.Call{
			User: r.Header.Get("X-User-ID"), Plan: r.Header.Get("X-Plan"), IP: r.RemoteAddr,
			Route: "POST /exports", AllRoutes: true,
		})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		for _, u := range d.Quotas {
			fmt.Fprintf(w, "%s: %d of %d used\n", u.Label, u.Used, u.Limit)
		}
	})
	handler := limiter.Handler(mux)

	var w *httptest.ResponseRecorder
	for _, path := range []string{"/search", "/usage"} {
		r := httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("X-User-ID", "ann")
		w = httptest.NewRecorder()
		handler.ServeHTTP(w, r)
	}
	fmt.Print(w.Body)
	// Output:
	// exports: 0 of 2 used
	// burst: 1 of 10 used
	// monthly: 1 of 100000 used
}

// Support clears one user's counts, and leaves the organisation's.
func ExampleLimiter_ResetAll() {
	ctx := context.Background()
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"report": {
		{Limit: 3, Window: time.Hour},
		{Limit: 500, Window: time.Hour, By: "org"},
	}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"org": nil}})
	if err != nil {
		log.Fatal(err)
	}
	acme := map[string]string{"org": "acme"}
	if _, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Keys: acme, Route: "report"}); err != nil {
		log.Fatal(err)
	}

	list := func(when string) {
		all, err := limiter.PeekAll(ctx, ratelimit.Call{User: "ann", Keys: map[string]string{"org": "acme"}})
		if err != nil {
			log.Fatal(err)
		}
		for _, u := range all {
			fmt.Printf("%s: %s by %s, %d of %d\n", when, u.Route, u.By, u.Used, u.Limit)
		}
	}
	list("before")
	if err := limiter.ResetAll(ctx, ratelimit.Call{User: "ann"}); err != nil {
		log.Fatal(err)
	}
	list("after")
	// Output:
	// before: report by org, 1 of 500
	// before: report by user, 1 of 3
	// after: report by org, 1 of 500
}
