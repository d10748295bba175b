package ratelimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/memstore"
)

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
