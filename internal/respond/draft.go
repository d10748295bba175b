package respond

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The fields of draft-ietf-httpapi-ratelimit-headers.

// maxInteger is the greatest that RFC 9651 allows.
const maxInteger = 999_999_999_999_999

// addPolicies adds a decision's quotas to RateLimit-Policy, and returns the quoted
// name that it has given the binding one.
func addPolicies(h http.Header, r *Report) (binding string) {
	// Each item has a separator before it and after it, so that a search finds only whole ones.
	const separator = ", "
	outer := separator
	if existing := h.Get(headerPolicy); existing != "" {
		outer += existing + separator
	}
	list := outer
	for _, q := range r.Policy {
		if q.Soft && !r.Binding.Soft {
			continue
		}
		parameters := q.policyParameters()
		// A middleware further out may have listed this very quota.
		listed := func(name string) bool {
			return strings.Contains(outer, separator+quote(name)+parameters+separator)
		}
		name := Distinct(q.Name, func(name string) bool {
			return strings.Contains(list, separator+quote(name)+";") && !listed(name)
		})
		if !listed(name) {
			list += quote(name) + parameters + separator
		}
		if q == r.Binding {
			binding = quote(name)
		}
	}
	h.Set(headerPolicy, list[len(separator):len(list)-len(separator)])
	return binding
}

// policyParameters returns what follows a quota's name in RateLimit-Policy.
func (q *Quota) policyParameters() string {
	switch {
	case q.InFlight:
		return fmt.Sprintf(`;q=%d;qu="concurrent-requests"`, q.inDraft(q.Limit))
	case q.Window == 0:
		return fmt.Sprintf(";q=%d", q.inDraft(q.Limit))
	}

	// The draft's window is whole seconds, so it may have to span several of ours:
	// 10 in 100 ms is 100 in a second, and 10 in 1.5 s is 20 in 3 s.
	ms := q.Window.Milliseconds()
	windows := 1000 / gcd(ms, 1000)
	span := windows * ms / 1000
	requests := windows * q.inDraft(q.Limit)
	if q.Refill > 0 {
		// A bucket's span is long enough to fill it, so that r never passes q.
		refill := windows * q.Refill
		spans := max(1, (q.Limit+refill-1)/refill)
		spans = min(spans, maxInteger/span)
		span *= spans
		requests = q.inDraft(spans * refill)
	}
	return fmt.Sprintf(";q=%d;w=%d", min(requests, maxInteger), span)
}

// inDraft returns the number that the draft's fields show for so many units. The draft
// counts requests, so a fixed cost is divided out. A meter has no fixed cost, and dividing by
// an estimate would state another policy in each response. It keeps its units, since the
// draft leaves it to the server how many a request takes.
func (q *Quota) inDraft(units int64) int64 {
	if q.Metered {
		return units
	}
	return q.requests(units)
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// stateParameters returns what follows the binding quota's name in RateLimit.
func (r *Report) stateParameters() string {
	q := &r.Binding
	parameters := ";r=" + strconv.FormatInt(q.inDraft(q.Remaining), 10)
	if !q.Reset.After(r.Now) || r.RetryAfter < 0 { // t would tell a client that waiting helps
		return parameters
	}
	reset := q.Reset.Sub(r.Now)
	if r.RetryAfter > 0 {
		reset = min(reset, r.RetryAfter) // the draft has Retry-After no sooner than t
	}
	return parameters + ";t=" + strconv.FormatInt(seconds(reset), 10)
}

// Distinct returns name, or the first of name#2, name#3 and so on that is not taken.
func Distinct(name string, taken func(string) bool) string {
	candidate := name
	for n := 2; taken(candidate); n++ {
		candidate = name + "#" + strconv.Itoa(n)
	}
	return candidate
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

var quoted = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// readState returns the tightest item of a RateLimit field.
func readState(field string, now time.Time) (tightest tightness, found bool) {
	for item := range strings.SplitSeq(quoted.ReplaceAllString(field, ""), ",") {
		room, ok := parameter(item, "r")
		if !ok {
			continue
		}
		t := tightness{room: room}
		if wait, ok := parameter(item, "t"); ok {
			t.reset = now.Unix() + wait
		}
		if !found || t.tighter(tightest) {
			tightest = t
			found = true
		}
	}
	return tightest, found
}

// parameter reads a number from an item whose strings have been removed.
func parameter(item, name string) (int64, bool) {
	for text := range strings.SplitSeq(item, ";") {
		if value, ok := strings.CutPrefix(strings.TrimSpace(text), name+"="); ok {
			n, err := strconv.ParseInt(value, 10, 64)
			return n, err == nil && n >= 0 && n <= maxInteger
		}
	}
	return 0, false
}

// restoreDraft is restoreX for the draft's two fields, which go together.
func (d *description) restoreDraft(h http.Header, now time.Time) {
	policy := d.policy
	state := d.state
	if others := without(h[headerState], d.state); len(others) > 0 && !d.final {
		theirState := strings.Join(others, ", ")
		if theirs, ok := readState(theirState, now); ok && theirs.tighter(d.tightness) {
			policies := h[headerPolicy]
			if len(others) < len(h[headerState]) { // they were added to ours
				policies = without(policies, d.policy)
			}
			policy = strings.Join(policies, ", ")
			state = theirState
		}
	}
	setOnly(h, headerPolicy, policy)
	setOnly(h, headerState, state)
}
