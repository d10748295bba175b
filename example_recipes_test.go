package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// The free plan stops at its allowance. The paid one runs over, up to a cap. Both get notices.
func Example_overage() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Name: "monthly", Period: ratelimit.Monthly, Limit: 100, Plans: map[string]int64{"pro": 1000},
			Soft: true, Alerts: []int{80, 100}},
		{Name: "cap", Period: ratelimit.Monthly, Limit: 100, Plans: map[string]int64{"pro": 1500}},
	}}
	options := &ratelimit.Options{OnAlert: func(_ context.Context, a ratelimit.Alert) {
		fmt.Printf("%s is at %d%%\n", a.Call.User, a.Percent) // Queue a mail.
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	for _, call := range []ratelimit.Call{{User: "ann", Plan: "free", Route: "search"}, {User: "bob", Plan: "pro", Route: "search"}} {
		var monthly ratelimit.Usage
		for range 2000 {
			d, err := limiter.Allow(context.Background(), call)
			if err != nil {
				log.Fatal(err)
			}
			monthly = d.Quotas[0]
		}
		fmt.Printf("%s: %d served, %d over\n", call.User, monthly.Used, max(0, monthly.Used-monthly.Limit))
	}
	// Output:
	// ann is at 80%
	// ann is at 100%
	// ann: 100 served, 0 over
	// bob is at 80%
	// bob is at 100%
	// bob: 1500 served, 500 over
}

// Plans and billing dates come from a database that can be slow or fail.
func Example_customersFromADatabase() {
	type customer struct {
		plan       string
		subscribed time.Time
	}
	var queries int
	var hung bool
	queryCustomer := func(ctx context.Context, _ string) (customer, error) {
		queries++
		if hung {
			<-ctx.Done()
			return customer{}, ctx.Err()
		}
		return customer{"pro", time.Date(2025, time.January, 15, 0, 0, 0, 0, time.UTC)}, nil
	}

	type entry struct {
		customer customer
		asked    time.Time
	}
	var cache sync.Map // an entry for each authenticated customer
	maxAge := time.Minute
	lookUp := func(ctx context.Context, id string) (customer, error) {
		value, _ := cache.Load(id)
		old, cached := value.(entry)
		if cached && time.Since(old.asked) < maxAge {
			return old.customer, nil
		}
		// One request asks again. The others use the old copy meanwhile.
		if cached && !cache.CompareAndSwap(id, old, entry{old.customer, time.Now()}) {
			return old.customer, nil
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 200*time.Millisecond)
		defer cancel()
		fresh, err := queryCustomer(ctx, id)
		switch {
		case err == nil:
			cache.Store(id, entry{fresh, time.Now()})
		case cached:
			return old.customer, nil
		}
		return fresh, err
	}

	type customerKey struct{}
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Name: "monthly", Period: ratelimit.Monthly, Limit: 100, Plans: map[string]int64{"pro": 1000}},
	}}
	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID")}
	options.Plan = func(r *http.Request) (string, error) {
		c, _ := r.Context().Value(customerKey{}).(customer)
		return c.plan, nil
	}
	options.AnchorFor = func(ctx context.Context, _ ratelimit.Call, _ ratelimit.Quota) (time.Time, bool) {
		c, ok := ctx.Value(customerKey{}).(customer)
		return c.subscribed, ok
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	limited := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	handler := func(w http.ResponseWriter, r *http.Request) {
		c, err := lookUp(r.Context(), r.Header.Get("X-User-ID"))
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		limited.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), customerKey{}, c)))
	}

	get := func(user string) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-User-ID", user)
		handler(w, r)
		fmt.Printf("%s: %d, remaining %q, queries %d\n", user, w.Code, w.Header().Get("X-RateLimit-Remaining"), queries)
	}
	get("ann")
	get("ann")
	hung = true
	maxAge = 0
	get("ann")
	get("bob")
	d, err := limiter.Peek(context.Background(), ratelimit.Call{User: "ann", Plan: "pro", Route: "search"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ann's month ends on day", d.Binding.PeriodEnd.Day())
	// Output:
	// ann: 200, remaining "999", queries 1
	// ann: 200, remaining "998", queries 1
	// ann: 200, remaining "997", queries 2
	// bob: 503, remaining "", queries 3
	// ann's month ends on day 15
}

// A grant raises the allowance and its cap until the customer's period ends.
func Example_grant() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Name: "monthly", Period: ratelimit.Monthly, Limit: 1000, Soft: true},
		{Name: "cap", Period: ratelimit.Monthly, Limit: 1500},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	ann := ratelimit.Call{User: "ann", Route: "search"}

	for range 2 { // The second grant replaces the first.
		d, err := limiter.Peek(ctx, ann)
		if err != nil {
			log.Fatal(err)
		}
		for _, u := range d.Quotas {
			grant := ratelimit.Override{Key: "ann", Quota: u.Name, Extra: 5000, Until: u.PeriodEnd}
			if err := limiter.SetOverride(ctx, grant); err != nil {
				log.Fatal(err)
			}
		}
	}

	d, err := limiter.Allow(ctx, ann)
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range d.Quotas {
		fmt.Printf("%s: %d, of which %d granted\n", u.Name, u.Limit, u.Extra)
	}
	// Output:
	// monthly: 6000, of which 5000 granted
	// cap: 6500, of which 5000 granted
}

// Prepaid credits are spent only once the month's allowance is.
func Example_credits() {
	bought := map[string]int64{"ann": 30} // the sum of each customer's purchases, from your database

	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"allowance": {{Name: "monthly", Period: ratelimit.Monthly, Limit: 100}},
		"credits":   {{Name: "credits", Period: ratelimit.Lifetime, Limit: ratelimit.Closed, Outage: ratelimit.OutageDeny}},
	}}
	options := &ratelimit.Options{LimitFor: func(_ context.Context, c ratelimit.Call, q ratelimit.Quota) (int64, bool) {
		return bought[c.User], q.Name == "credits"
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	spend := func(ctx context.Context, user string) (ratelimit.Decision, error) {
		d, err := limiter.Allow(ctx, ratelimit.Call{User: user, Route: "allowance"})
		fitsSoon := d.RetryAfter > 0 && d.RetryAfter <= 5*time.Second
		if err != nil || d.Allowed || fitsSoon {
			return d, err
		}
		return limiter.Allow(ctx, ratelimit.Call{User: user, Route: "credits"})
	}

	atOnce := func(calls int) {
		var mu sync.Mutex
		paidBy := map[string]int{}
		var callers sync.WaitGroup
		for range calls {
			callers.Go(func() {
				d, err := spend(context.Background(), "ann")
				if err != nil {
					log.Fatal(err)
				}
				mu.Lock()
				defer mu.Unlock()
				if d.Allowed {
					paidBy[d.Route]++
				}
			})
		}
		callers.Wait()
		fmt.Println(paidBy)
	}
	atOnce(200)
	bought["ann"] += 50
	atOnce(200)
	// Output:
	// map[allowance:100 credits:30]
	// map[credits:50]
}

// Moving a customer's anchor to the present starts a new cycle, with one fresh allowance.
func Example_newBillingCycle() {
	subscribed := time.Now().AddDate(0, 0, -10)
	policy := ratelimit.Policy{Default: []ratelimit.Quota{{Name: "monthly", Period: ratelimit.Monthly, Limit: 100}}}
	options := &ratelimit.Options{AnchorFor: func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) {
		return subscribed, true
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	call := func(when string) {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "search"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(when, d.Binding.Used, "used")
		time.Sleep(5 * time.Millisecond) // Anchors are compared to the millisecond.
	}

	call("old cycle:")
	call("old cycle:")
	before := subscribed
	subscribed = time.Now()
	call("new cycle:")
	subscribed = before
	call("from a stale cache:")
	// Output:
	// old cycle: 1 used
	// old cycle: 2 used
	// new cycle: 1 used
	// from a stale cache: 2 used
}

// This month's usage is brought over from another system.
func ExampleLimiter_SetUsed() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Name: "monthly", Period: ratelimit.Monthly, Limit: 100, Plans: map[string]int64{"pro": 1000}, Soft: true},
		{Name: "cap", Period: ratelimit.Monthly, Limit: 100, Plans: map[string]int64{"pro": 1500}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	for range 2 { // An import that fails half-way can be run again.
		for _, quota := range []string{"monthly", "cap"} {
			if err := limiter.SetUsed(ctx, ratelimit.Call{User: "ann", Plan: "pro"}, quota, 700); err != nil {
				log.Fatal(err)
			}
		}
	}

	d, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Plan: "pro", Route: "search"})
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range d.Quotas {
		fmt.Printf("%s: %d of %d\n", u.Name, u.Used, u.Limit)
	}
	// Output:
	// monthly: 701 of 1000
	// cap: 701 of 1500
}

// The seller's own ledger has a row for each request, at its final cost.
func Example_ledger() {
	type requestID struct{}
	type row struct {
		user  string
		units int64
	}
	ledger := map[int]row{} // a table whose primary key is the request's ID
	upsert := func(_ context.Context, id int, user string, units int64) { ledger[id] = row{user, units} }

	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Name: "monthly", Period: ratelimit.Monthly, Limit: 1000, Soft: true, Meter: "tokens", Cost: 500, Statuses: []string{"2xx"}},
	}}
	options := &ratelimit.Options{Meters: map[string]func(*http.Request) int64{"tokens": nil}}
	options.OnSettled = func(ctx context.Context, s ratelimit.Settlement) {
		id := ctx.Value(requestID{}).(int)
		upsert(context.WithoutCancel(ctx), id, s.Call.User, s.Cost)
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	ann := ratelimit.Call{User: "ann", Route: "chat"}
	for id, outcome := range []string{"served", "failed", "served", "refunded"} {
		ctx := context.WithValue(context.Background(), requestID{}, id)
		d, err := limiter.Allow(ctx, ann)
		if err != nil {
			log.Fatal(err)
		}
		err = limiter.Run(ctx, d, func(ctx context.Context) error {
			ratelimit.SetCost(ctx, "tokens", 600)
			if outcome == "failed" {
				ratelimit.SetStatus(ctx, http.StatusBadGateway)
			}
			return nil
		})
		if err == nil && outcome == "refunded" {
			err = limiter.Refund(ctx, d)
		}
		if err != nil {
			log.Fatal(err)
		}
	}

	var total int64
	for _, r := range ledger {
		total += r.units
	}
	d, err := limiter.Peek(context.Background(), ann)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the ledger has %d, and the limiter %d; overage %d\n", total, d.Binding.Used, max(0, total-1000))
	// Output:
	// the ledger has 1200, and the limiter 1200; overage 200
}

// Guesses are limited by account and by address, and a guesser does not lock the owner out.
func Example_login() {
	policy, err := policyfile.Parse([]byte(`
routes:
  POST /login:
    - {label: guesses, by: pair, rate: 5/hour, statuses: [401], clear_on: [2xx], lockout: [1m, 10m, 1h], outage: deny}
    - {label: address-guesses, by: ip, rate: 100/hour, statuses: [401], lockout: [10m, 1h], outage: deny}
    - {label: account-guesses, by: account, rate: 50/hour, statuses: [401], outage: deny}
  POST /login/code:
    - {label: code-guesses, rate: 5/day, statuses: [401], lockout: [10m, 1h, 24h], outage: deny}
  POST /login/send-code:
    - {label: codes-sent, rate: 5/hour, outage: deny}
`))
	if err != nil {
		log.Fatal(err)
	}

	var account ratelimit.KeyFunc = func(r *http.Request) (string, error) {
		return strings.ToLower(strings.TrimSpace(r.PostFormValue("account"))), nil
	}
	options := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{
		"account": account,
		"pair":    ratelimit.Join(account, ratelimit.Subnet(nil, 32, 64)),
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		name, _ := account(r)
		if name != "ann" || r.PostFormValue("password") != "right" {
			http.Error(w, "wrong account or password", http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, "welcome")
	})
	handler := http.MaxBytesHandler(limiter.Handler(mux), 1<<20)

	try := func(who, address string, passwords ...string) {
		fmt.Print(who, ":")
		for _, password := range passwords {
			form := url.Values{"account": {"Ann"}, "password": {password}}
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(form.Encode()))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			r.RemoteAddr = address + ":4000"
			handler.ServeHTTP(w, r)
			fmt.Print(" ", w.Code)
		}
		fmt.Println()
	}
	try("guesser", "203.0.113.7", "a", "b", "c", "d", "e", "right")
	try("owner", "198.51.100.1", "a", "b", "c", "d", "right", "e", "f")
	// Output:
	// guesser: 401 401 401 401 401 429
	// owner: 401 401 401 401 200 401 401
}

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
