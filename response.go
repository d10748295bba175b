package ratelimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

// respond sets the headers, and writes the response unless the request may go on.
func (l *Limiter) respond(w http.ResponseWriter, r *http.Request, o *outcome) (goOn bool) {
	if o.err != nil {
		l.fail(w, r, o.err)
		return false
	}
	h := w.Header()
	stacked := hasQuotaHeaders(h)
	if !o.Allowed {
		forbidCaching(h)
	}
	l.opts.Headers.set(h, o, l.clock)
	if stacked || !o.Allowed { // http.TimeoutHandler hides the outer headers
		for wk := workOf(r.Context()); wk != nil; wk = wk.outer {
			wk.updateHeaders(h)
		}
	}
	if o.Allowed {
		return true
	}
	if l.opts.OnLimited != nil {
		l.opts.OnLimited(w, r, o.Decision)
	} else {
		plainError(w, http.StatusTooManyRequests)
	}
	return false
}

// forbidCaching keeps a cache from serving one caller's refusal to others. The
// headers that CDNs obey before Cache-Control may have been set further out.
func forbidCaching(h http.Header) {
	for name := range h {
		if name == "Surrogate-Control" || name == "Edge-Control" || name == "X-Accel-Expires" || strings.HasSuffix(name, "-Cache-Control") {
			delete(h, name)
		}
	}
	h["Cache-Control"] = []string{"no-store"}
}

func (l *Limiter) fail(w http.ResponseWriter, r *http.Request, err error) {
	forbidCaching(w.Header())
	status := http.StatusInternalServerError
	if errors.Is(err, ErrUnavailable) {
		status = http.StatusServiceUnavailable
		w.Header().Set(headerRetryAfter, "1")
	}
	if l.opts.OnError != nil {
		l.opts.OnError(w, r, err)
		return
	}
	l.logFailure(r.Context(), err)
	plainError(w, status)
}

func plainError(w http.ResponseWriter, status int) { http.Error(w, http.StatusText(status), status) }

// ProblemJSON is a ready Options.OnLimited. It answers 429 with an RFC 9457
// problem of the type quota-exceeded, which lists the quotas that refused.
func ProblemJSON(w http.ResponseWriter, _ *http.Request, d Decision) {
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
		Detail:   "The request is more than the quota allows, so waiting will not help.",
		Violated: []string{},
	}
	if d.RetryAfter >= 0 {
		problem.Detail = fmt.Sprintf("Try again in %d s.", retrySeconds(d.RetryAfter))
	}
	if d.Blocked && d.RetryAfter < 0 {
		problem.Detail = "The caller is blocked, so waiting will not help."
	}
	var names []string
	for _, u := range d.Quotas {
		if u.DryRun {
			continue
		}
		title := cmp.Or(u.Label, u.Name, rules.Title(u.Route, u.By, u.Window, policy.Period(u.Period)))
		names = append(names, distinct(title, func(name string) bool { return slices.Contains(names, name) }))
		if u.Exceeded {
			problem.Violated = append(problem.Violated, names[len(names)-1])
		}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	forbidCaching(w.Header())
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // fails only if the client has gone
}
