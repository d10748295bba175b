package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

func reply(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) }
}

// export stands in for slow work. It holds an in-flight slot until it returns.
func export(w http.ResponseWriter, r *http.Request) {
	select {
	case <-time.After(2 * time.Second):
		fmt.Fprintln(w, "export done")
	case <-r.Context().Done():
	}
}

// account reads the account that a login names, spelled as the database would find it.
func account(r *http.Request) (string, error) {
	return strings.ToLower(strings.TrimSpace(r.PostFormValue("account"))), nil
}

// checkField stands in for checking a password or a one-time code. It needs no code
// for the limiter, which counts the 401s that it writes.
func checkField(field, right string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue(field) != right {
			http.Error(w, fmt.Sprintf("wrong %s; try %s=%s", field, field, right), http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, "welcome")
	}
}

// billingDate stands in for a look-up in a cache of customers. The months of
// everybody else start on the 1st.
func billingDate(_ context.Context, c ratelimit.Call, _ ratelimit.Quota) (time.Time, bool) {
	return time.Date(2025, time.January, 15, 0, 0, 0, 0, time.UTC), c.User == "ann"
}

// notify stands in for queueing a mail to the customer.
func notify(_ context.Context, a ratelimit.Alert) {
	log.Printf("%q has used %d%% of %s", cmp.Or(a.Call.User, a.Call.IP), a.Percent, a.Usage.Label)
}
