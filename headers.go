package ratelimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Headers chooses the headers that describe quotas in a response. A 429 has
// Retry-After whatever is chosen, unless waiting cannot help. Under stacked
// middleware each header appears once, and describes the tightest quota.
type Headers int

const (
	// HeadersX sends X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset
	// (Unix seconds, rounded up) for the binding quota.
	HeadersX Headers = 1 << iota
	// HeadersDraft10 sends RateLimit-Policy for every enforced quota and RateLimit
	// for the binding one, as in draft-ietf-httpapi-ratelimit-headers-10. It can
	// be combined with HeadersX.
	HeadersDraft10
	// HeadersNone sends neither.
	HeadersNone
)

// In net/http's canonical spelling, so that they index a Header directly.
const (
	headerLimit      = "X-Ratelimit-Limit"
	headerRemaining  = "X-Ratelimit-Remaining"
	headerReset      = "X-Ratelimit-Reset"
	headerPolicy     = "Ratelimit-Policy"
	headerState      = "Ratelimit"
	headerRetryAfter = "Retry-After"
)

func (which Headers) set(h http.Header, d *Decision) {
	if d.Binding.Window == 0 {
		return
	}
	if which&HeadersX != 0 {
		setX(h, d)
	}
	if which&HeadersDraft10 != 0 {
		setDraft10(h, d)
	}
	if !d.Allowed && d.RetryAfter >= 0 {
		h[headerRetryAfter] = []string{strconv.FormatInt(max(1, seconds(d.RetryAfter)), 10)}
	}
}

// seconds rounds up, so that a client never comes back early.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// outbinds reports whether d is tighter than what a middleware further out has set.
func outbinds(d *Decision, reset int64, outerRemaining, outerReset string) bool {
	if !d.Allowed || outerRemaining == "" {
		return true
	}
	remaining, err := strconv.ParseInt(outerRemaining, 10, 64)
	until, _ := strconv.ParseInt(outerReset, 10, 64) // without it, ours is the later
	return err != nil || tighter(d.Binding.Remaining, reset, remaining, until)
}

func setX(h http.Header, d *Decision) {
	reset := time.Now().Add(d.Binding.ResetAfter + time.Second - 1).Unix()
	if len(h[headerRemaining]) > 0 && !outbinds(d, reset, h.Get(headerRemaining), h.Get(headerReset)) {
		return
	}
	values := []string{
		strconv.FormatInt(d.Binding.Limit, 10), strconv.FormatInt(d.Binding.Remaining, 10), strconv.FormatInt(reset, 10),
	}
	h[headerLimit], h[headerRemaining], h[headerReset] = values[0:1:1], values[1:2:2], values[2:3:3]
}

func setDraft10(h http.Header, d *Decision) {
	policies := h.Get(headerPolicy)
	for _, u := range d.Quotas {
		item := fmt.Sprintf("%s;q=%d;w=%d", quote(u.policyName()), u.Limit, seconds(u.Window))
		if !u.DryRun && !strings.Contains(policies+",", item+",") {
			policies = strings.TrimPrefix(policies+", "+item, ", ")
		}
	}
	h.Set(headerPolicy, policies)

	reset := seconds(d.Binding.ResetAfter)
	outer := h.Get(headerState)
	_, outer, _ = strings.Cut(outer[strings.LastIndexByte(outer, '"')+1:], ";r=")
	if remaining, until, _ := strings.Cut(outer, ";t="); outbinds(d, reset, remaining, until) {
		h.Set(headerState, fmt.Sprintf("%s;r=%d;t=%d", quote(d.Binding.policyName()), d.Binding.Remaining, reset))
	}
}

// policyName is a quota's Name, or else one made of what identifies its count.
func (u Usage) policyName() string {
	if u.Name != "" {
		return u.Name
	}
	return fmt.Sprintf("%s:%s:%ss", cmp.Or(u.Route, "default"), u.By, strconv.FormatFloat(u.Window.Seconds(), 'f', -1, 64))
}

// quote returns an RFC 9651 string. That holds only printable ASCII, so other
// bytes are percent-encoded.
func quote(name string) string {
	var ascii strings.Builder
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' {
			fmt.Fprintf(&ascii, "%%%02X", c)
		} else {
			ascii.WriteByte(c)
		}
	}
	return strconv.Quote(ascii.String())
}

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
		problem.Detail = fmt.Sprintf("Try again in %d s.", max(1, seconds(d.RetryAfter)))
	}
	for _, u := range d.Quotas {
		if u.Exceeded && !u.DryRun {
			problem.Violated = append(problem.Violated, u.policyName())
		}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // fails only if the client has gone
}
