package respond

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Refuse sets the headers of any answer that turns a request away. wait is negative
// if waiting cannot help.
func Refuse(h http.Header, wait time.Duration) {
	forbidCaching(h)
	if wait >= 0 {
		h[headerRetryAfter] = []string{strconv.FormatInt(retrySeconds(wait), 10)}
	}
}

// retrySeconds is at least 1, since some clients retry at once on 0. It is at most 68
// years, since a greater number overflows in others, to the same effect.
func retrySeconds(wait time.Duration) int64 { return min(max(1, seconds(wait)), math.MaxInt32) }

// forbidCaching keeps a cache from serving one caller's refusal to others. The
// headers that CDNs obey before Cache-Control may have been set further out.
func forbidCaching(h http.Header) {
	for name := range h {
		switch {
		case name == "Surrogate-Control", name == "Edge-Control", name == "X-Accel-Expires", strings.HasSuffix(name, "-Cache-Control"):
			delete(h, name)
		}
	}
	h["Cache-Control"] = []string{"no-store"}
}

// Plain answers with a status and its name.
func Plain(w http.ResponseWriter, status int) { http.Error(w, http.StatusText(status), status) }

// Problem answers 429 with an RFC 9457 problem, which lists the names of the quotas that refused.
func Problem(w http.ResponseWriter, violated []string, wait time.Duration, blocked bool) {
	problem := struct {
		Type     string   `json:"type"`
		Title    string   `json:"title"`
		Status   int      `json:"status"`
		Detail   string   `json:"detail"`
		Violated []string `json:"violated-policies"`
	}{
		Type:     "https://iana.org/assignments/http-problem-types#quota-exceeded",
		Title:    "Quota exceeded",
		Status:   http.StatusTooManyRequests,
		Violated: append([]string{}, violated...), // never null
	}
	switch {
	case wait >= 0:
		problem.Detail = fmt.Sprintf("Try again in %d s.", retrySeconds(wait))
	case blocked:
		problem.Detail = "The caller is blocked, so waiting will not help."
	default:
		problem.Detail = "The request is more than the quota allows, so waiting will not help."
	}
	forbidCaching(w.Header())
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // fails only if the client has gone
}
