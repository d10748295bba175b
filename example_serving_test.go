package ratelimit_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// All URLs of a route share its count, so the third user that a caller asks for is refused.
func ExampleMuxRoute() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{id}", func(http.ResponseWriter, *http.Request) {})

	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"GET /users/{id}": {ratelimit.Per(2, time.Minute)},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{Route: ratelimit.MuxRoute(mux)})
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(mux)

	for _, path := range []string{"/users/1", "/users/2", "/users/3"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /users/1 200
	// /users/2 200
	// /users/3 429
}

// A limit by address protects authentication, and the policy applies to the user that it finds.
func ExampleLimiter_Limit() {
	type userKey struct{}
	authenticate := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer key-1" {
				http.Error(w, "unknown key", http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, "ann")))
		})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
	policy := ratelimit.Policy{AllRoutes: []ratelimit.Quota{ratelimit.Per(100, time.Minute)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{User: ratelimit.ContextValue(userKey{})})
	if err != nil {
		log.Fatal(err)
	}

	byAddress := limiter.Limit("before-auth", ratelimit.Quota{Limit: 300, Window: time.Minute, By: "ip"})
	handler := byAddress(authenticate(limiter.Handler(mux)))

	for _, key := range []string{"Bearer guess", "Bearer key-1"} {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Authorization", key)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, "under a limit of", w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// 401 under a limit of 300
	// 200 under a limit of 100
}

// A key for each tenant on each network.
func ExampleJoin() {
	key := ratelimit.Join(ratelimit.Header("X-Tenant"), ratelimit.Subnet(nil, 32, 64))

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Tenant", "acme")
	r.RemoteAddr = "[2001:db8::7]:4000"
	fmt.Println(key(r))
	// Output:
	// 4:acme13:2001:db8::/64 <nil>
}

// Both styles of headers describe two quotas.
func ExampleHeaders() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{
		{Limit: 10, Window: time.Minute, Label: "minute"},
		{Limit: 50, InFlight: true, Label: "parallel"},
	}}
	options := &ratelimit.Options{Headers: ratelimit.HeadersX | ratelimit.HeadersDraft10}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	w := httptest.NewRecorder()
	limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "RateLimit-Policy", "RateLimit"} {
		fmt.Printf("%s: %s\n", name, w.Header().Get(name))
	}
	// Output:
	// X-RateLimit-Limit: 10
	// X-RateLimit-Remaining: 9
	// RateLimit-Policy: "minute";q=10;w=60, "parallel";q=50;qu="concurrent-requests"
	// RateLimit: "minute";r=9;t=60
}

// A refusal has a JSON body that names the quota.
func ExampleProblemJSON() {
	policy := ratelimit.Policy{Default: []ratelimit.Quota{{Limit: 1, Window: time.Hour, Label: "hourly"}}}
	options := &ratelimit.Options{OnLimited: ratelimit.ProblemJSON}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	var w *httptest.ResponseRecorder
	for range 2 {
		w = httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	}
	for _, name := range []string{"Content-Type", "Cache-Control", "Retry-After"} {
		fmt.Printf("%s: %s\n", name, w.Header().Get(name))
	}
	var body bytes.Buffer
	if err := json.Indent(&body, w.Body.Bytes(), "", "  "); err != nil {
		log.Fatal(err)
	}
	fmt.Print(&body)
	// Output:
	// Content-Type: application/problem+json
	// Cache-Control: no-store
	// Retry-After: 3600
	// {
	//   "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
	//   "title": "Quota exceeded",
	//   "status": 429,
	//   "detail": "Try again in 3600 s.",
	//   "violated-policies": [
	//     "hourly"
	//   ]
	// }
}

// A gateway sends its own headers, even where the upstream's tell of a tighter quota.
func ExampleOptions_finalHeaders() {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "5")
		w.Header().Set("X-RateLimit-Remaining", "4")
	}))
	defer upstream.Close()
	target := &url.URL{Scheme: "http", Host: upstream.Listener.Addr().String()}

	policy := ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(100, time.Minute)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{FinalHeaders: true})
	if err != nil {
		log.Panic(err)
	}
	gateway := limiter.Handler(httputil.NewSingleHostReverseProxy(target))

	w := httptest.NewRecorder()
	gateway.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println("X-RateLimit-Limit:", w.Header().Values("X-RateLimit-Limit"))
	// Output:
	// X-RateLimit-Limit: [100]
}

// A handler reads the decision that admitted its request.
func ExampleFromContext() {
	options := &ratelimit.Options{InContext: true}
	search := func(w http.ResponseWriter, r *http.Request) {
		if d, ok := ratelimit.FromContext(r.Context()); ok {
			fmt.Fprintln(w, "You have", d.Binding.Remaining, "searches left.")
		}
	}
	policy := ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(10, time.Hour)}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	w := httptest.NewRecorder()
	limiter.Handler(http.HandlerFunc(search)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/search", nil))
	fmt.Print(w.Body)
	// Output:
	// You have 9 searches left.
}

// Each account may have five failed logins in 15 minutes. Successful ones cost nothing.
func Example_failedLogins() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /login": {
		{Limit: 5, Window: 15 * time.Minute, By: "account", Statuses: []string{"401"}, Outage: ratelimit.OutageDeny},
	}}}
	options := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"account": ratelimit.Header("X-Account")}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	var checked atomic.Int64
	handler := limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		checked.Add(1)
		if r.Header.Get("X-Password") != "right" {
			http.Error(w, "wrong password", http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, "welcome")
	}))
	login := func(password string) {
		r := httptest.NewRequest(http.MethodPost, "/login", nil)
		r.Header.Set("X-Account", "ann")
		r.Header.Set("X-Password", password)
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}

	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() { login("right") })
	}
	clients.Wait()
	fmt.Println(checked.Swap(0), "of 10 parallel right passwords are checked")
	for range 100 {
		clients.Go(func() { login("guess") })
	}
	clients.Wait()
	fmt.Println(checked.Load(), "of 100 parallel guesses are checked")
	// Output:
	// 10 of 10 parallel right passwords are checked
	// 5 of 100 parallel guesses are checked
}

// A login form answers a wrong password with 200, yet the attempt counts as a 401.
func ExampleSetStatus() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"POST /login": {{Limit: 2, Window: time.Hour, By: "ip", Statuses: []string{"401"}}},
	}}
	wrongPassword := func(w http.ResponseWriter, r *http.Request) {
		ratelimit.SetStatus(r.Context(), http.StatusUnauthorized)
		fmt.Fprintln(w, "<p>Wrong password. Try again.</p>")
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	handler := limiter.Handler(http.HandlerFunc(wrongPassword))

	for n := range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Printf("attempt %d: %d\n", n+1, w.Code)
	}
	// Output:
	// attempt 1: 200
	// attempt 2: 200
	// attempt 3: 429
}

// The account is in the request's body, so the handler asks for the decision itself.
func ExampleLimiter_Check() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"login": {
		{Limit: 5, Window: 15 * time.Minute, By: "account", Statuses: []string{"401"}, Outage: ratelimit.OutageDeny},
	}}}
	options := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"account": nil}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	login := func(w http.ResponseWriter, r *http.Request) {
		var form struct{ Account, Password string }
		if json.NewDecoder(r.Body).Decode(&form) != nil {
			http.Error(w, "bad JSON", http.StatusBadRequest)
			return
		}
		d, ok := limiter.Check(w, r, ratelimit.Call{Route: "login", Keys: map[string]string{"account": form.Account}})
		if !ok {
			return // Check has answered.
		}
		err := limiter.Run(r.Context(), d, func(ctx context.Context) error {
			if form.Password != "right" {
				ratelimit.SetStatus(ctx, http.StatusUnauthorized)
				return errors.New("wrong password")
			}
			return nil
		})
		if err != nil {
			http.Error(w, "login failed", http.StatusUnauthorized)
		}
	}

	for _, password := range []string{"right", "guess"} {
		var codes []int
		for range 6 {
			w, body := httptest.NewRecorder(), `{"account": "ann", "password": "`+password+`"}`
			login(w, httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(body)))
			codes = append(codes, w.Code)
		}
		fmt.Println(password, codes)
	}
	// Output:
	// right [200 200 200 200 200 200]
	// guess [401 401 401 401 401 429]
}

// A request reserves an estimate of its tokens, and the handler gives the real cost.
func ExampleSetCost() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /chat": {
		{Limit: 100_000, Window: time.Minute, Name: "input", Meter: "input"},
		{Limit: 20_000, Window: time.Minute, Name: "output", Meter: "output", Cost: 4096},
	}}}
	options := &ratelimit.Options{
		User: ratelimit.Header("X-User-ID"),
		Meters: map[string]func(*http.Request) int64{
			"input":  func(r *http.Request) int64 { return max(r.ContentLength, 0) / 4 },
			"output": nil, // The estimate is the quota's Cost.
		},
	}
	chat := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello")
		ratelimit.SetCost(r.Context(), "input", 812)
		ratelimit.SetCost(r.Context(), "output", 95)
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	r := httptest.NewRequest(http.MethodPost, "/chat", nil)
	r.Header.Set("X-User-ID", "ann")
	limiter.Handler(http.HandlerFunc(chat)).ServeHTTP(httptest.NewRecorder(), r)
	d, err := limiter.Peek(context.Background(), ratelimit.Call{User: "ann", Route: "POST /chat"})
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range d.Quotas {
		fmt.Printf("%s: %d of %d used\n", u.Name, u.Used, u.Limit)
	}
	// Output:
	// input: 812 of 100000 used
	// output: 95 of 20000 used
}

// Two open reservations leave no room for a third, but only until one is settled.
func Example_chargesInProgress() {
	ctx := context.Background()
	policy := ratelimit.Policy{Default: []ratelimit.Quota{{Limit: 10_000, Period: ratelimit.Monthly, Meter: "tokens", Cost: 4096}}}
	options := &ratelimit.Options{Meters: map[string]func(*http.Request) int64{"tokens": nil}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}
	reserve := func() ratelimit.Decision {
		d, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Route: "chat"})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("allowed:", d.Allowed, "retry after:", d.RetryAfter)
		return d
	}

	first := reserve()
	reserve()
	reserve()
	if err := limiter.Settle(ctx, first, "tokens", 100); err != nil {
		log.Print(err)
	}
	reserve()
	// Output:
	// allowed: true retry after: 0s
	// allowed: true retry after: 0s
	// allowed: false retry after: 1s
	// allowed: true retry after: 0s
}

// A job settles its real cost, and is refunded later. OnSettled hears of both.
func ExampleLimiter_Settle() {
	ctx := context.Background()
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"print": {{Limit: 500, Period: ratelimit.Monthly, Meter: "pages"}},
	}}
	options := &ratelimit.Options{
		Meters: map[string]func(*http.Request) int64{"pages": nil},
		OnSettled: func(_ context.Context, s ratelimit.Settlement) {
			fmt.Printf("%s: %d %s, estimated at %d\n", s.Call.User, s.Cost, s.Meter, s.Estimate)
		},
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Fatal(err)
	}

	d, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Route: "print", Costs: map[string]int64{"pages": 40}})
	if err != nil || !d.Allowed {
		log.Fatal("not admitted: ", err)
	}
	if err := limiter.Settle(ctx, d, "pages", 32); err != nil {
		log.Print(err)
	}
	// The printer has jammed, so the job is free.
	if err := limiter.Refund(ctx, d); err != nil {
		log.Print(err)
	}
	// Output:
	// ann: 32 pages, estimated at 40
	// ann: 0 pages, estimated at 40
}

// A gateway relays a language model's stream, and charges the tokens that were
// streamed, even if the stream is cut.
func Example_llmGateway() {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prompt, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, `data: {"text": "Once upon", "tokens": 300}`+"\n\n")
		if string(prompt) == "cut" {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, `data: {"text": " a time", "tokens": 600}`+"\n\n")
	}))
	defer model.Close()

	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"POST /chat": {
		{Limit: 4, InFlight: true, Label: "streams"},
		{Limit: 20_000, Window: time.Minute, Meter: "tokens", Cost: 4096, Label: "tokens-minute"},
		{Limit: 5_000_000, Period: ratelimit.Monthly, Meter: "tokens", Cost: 4096, Label: "tokens-month"},
	}}}
	options := &ratelimit.Options{
		User:   ratelimit.Header("X-User-ID"),
		Meters: map[string]func(*http.Request) int64{"tokens": nil},
		OnSettled: func(_ context.Context, s ratelimit.Settlement) {
			fmt.Printf("%s reserved %d tokens and is charged %d\n", s.Call.User, s.Estimate, s.Cost)
		},
	}
	chat := func(w http.ResponseWriter, r *http.Request) {
		ratelimit.SetCost(r.Context(), "tokens", 0) // A call that streams nothing is free.
		request, err := http.NewRequestWithContext(r.Context(), http.MethodPost, model.URL, r.Body)
		if err != nil {
			http.Error(w, "bad model URL", http.StatusInternalServerError)
			return
		}
		response, err := model.Client().Do(request)
		if err != nil {
			http.Error(w, "the model is not available", http.StatusBadGateway)
			return
		}
		defer response.Body.Close()

		w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
		w.WriteHeader(response.StatusCode)
		var total int64
		lines := bufio.NewScanner(response.Body)
		for lines.Scan() {
			var event struct{ Tokens int64 }
			if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok && json.Unmarshal(data, &event) == nil {
				total += event.Tokens
				ratelimit.SetCost(r.Context(), "tokens", total)
			}
			fmt.Fprintln(w, lines.Text())
			_ = http.NewResponseController(w).Flush() // It fails only if the client has gone.
		}
		if lines.Err() != nil {
			panic(http.ErrAbortHandler) // This cuts the client's stream too.
		}
	}
	limiter, err := ratelimit.New(memstore.New(nil), policy, options)
	if err != nil {
		log.Panic(err)
	}
	gateway := httptest.NewServer(limiter.Handler(http.HandlerFunc(chat)))
	defer gateway.Close()

	for _, prompt := range []string{"a story", "cut"} {
		request, err := http.NewRequest(http.MethodPost, gateway.URL+"/chat", strings.NewReader(prompt))
		if err != nil {
			log.Panic(err)
		}
		request.Header.Set("X-User-ID", "ann")
		response, err := gateway.Client().Do(request)
		if err != nil {
			log.Panic(err)
		}
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		fmt.Println("the stream was complete:", err == nil)
	}
	// Output:
	// ann reserved 4096 tokens and is charged 900
	// the stream was complete: true
	// ann reserved 4096 tokens and is charged 300
	// the stream was complete: false
}

// A user may call a plain function three times in two hours.
func ExampleLimiter_Allow() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"send-sms": {ratelimit.Per(3, 2*time.Hour)}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	for range 4 {
		d, err := limiter.Allow(context.Background(), ratelimit.Call{User: "ann", Route: "send-sms"})
		if err != nil {
			log.Fatal(err)
		}
		if d.Allowed {
			fmt.Println("sent")
		} else {
			fmt.Println("try again in", d.RetryAfter.Round(time.Minute))
		}
	}
	// Output:
	// sent
	// sent
	// sent
	// try again in 2h0m0s
}

// A job holds an in-flight slot for as long as it runs.
func ExampleLimiter_Run() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"backup": {{Limit: 1, InFlight: true}}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}
	backup := func(ctx context.Context, work func(context.Context) error) error {
		d, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Route: "backup"})
		if err != nil {
			return err
		}
		return limiter.Run(ctx, d, work)
	}

	nothing := func(context.Context) error { return nil }
	err = backup(context.Background(), func(ctx context.Context) error {
		fmt.Println("during the first:", backup(ctx, nothing))
		return nil
	})
	fmt.Println("the first:", err)
	fmt.Println("after the first:", backup(context.Background(), nothing))
	// Output:
	// during the first: ratelimit: refused
	// the first: <nil>
	// after the first: <nil>
}

// A slot that is not passed to Run is given back by hand.
func ExampleLimiter_Release() {
	ctx, call := context.Background(), ratelimit.Call{User: "ann", Route: "upload"}
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
		"upload": {{Limit: 3, InFlight: true, Lease: 10 * time.Minute}},
	}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	d, err := limiter.Allow(ctx, call)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("free slots:", d.Binding.Remaining)
	if err := limiter.Release(ctx, d); err != nil {
		log.Print(err)
	}
	d, err = limiter.Peek(ctx, call)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("free slots:", d.Binding.Remaining)
	// Output:
	// free slots: 2
	// free slots: 3
}

// Wait sleeps until there is room, unless the context would end first.
func ExampleLimiter_Wait() {
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"send-digest": {ratelimit.Per(1, time.Hour)}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for range 2 {
		d, err := limiter.Wait(ctx, ratelimit.Call{User: "ann", Route: "send-digest"})
		switch {
		case err == nil:
			fmt.Println("sent")
		case errors.Is(err, context.DeadlineExceeded):
			fmt.Println("gave up at once, as the wait is", d.RetryAfter.Round(time.Minute))
		default:
			log.Print(err)
		}
	}
	// Output:
	// sent
	// gave up at once, as the wait is 1h0m0s
}

// Workers share the limit of someone else's API, and leave headroom for delays on the way there.
func ExampleLimiter_Wait_thirdParty() {
	// The provider allows 10 calls a second, and a call takes up to 200 ms to reach it.
	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{"geocoder": {
		{Limit: 10, Window: time.Second + 200*time.Millisecond, By: "all", Outage: ratelimit.OutageDeny},
	}}}
	limiter, err := ratelimit.New(memstore.New(nil), policy, nil)
	if err != nil {
		log.Fatal(err)
	}

	start := time.Now()
	var workers sync.WaitGroup
	var calls atomic.Int64
	for range 15 {
		workers.Go(func() {
			if _, err := limiter.Wait(context.Background(), ratelimit.Call{Route: "geocoder"}); err != nil {
				log.Print(err)
				return
			}
			calls.Add(1) // Call the provider here.
		})
	}
	workers.Wait()
	fmt.Println(calls.Load(), "calls, spread over more than a second:", time.Since(start) > time.Second)
	// Output:
	// 15 calls, spread over more than a second: true
}
