// Package respond is the limiter's side of an HTTP response. It describes quotas in
// headers, writes refusals, and watches what a handler sends.
//
// Several parties may describe a quota in one response: stacked middleware, and the
// upstream of a gateway. Each header still appears once, and tells of the tightest.
package respond

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"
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

// respell moves the headers that describe quotas to their canonical keys. Code that wants
// "X-RateLimit-Limit" on the wire indexes the map with that, and both keys would be sent.
func respell(h http.Header) {
	for name, values := range h {
		for _, canonical := range [...]string{headerLimit, headerRemaining, headerReset, headerPolicy, headerState} {
			if len(name) == len(canonical) && name != canonical && strings.EqualFold(name, canonical) {
				h[canonical] = append(h[canonical], values...)
				delete(h, name)
			}
		}
	}
}

// Quota is what the headers can say of one quota.
type Quota struct {
	Name             string // only the draft's fields show it
	Limit, Remaining int64
	Cost             int64         // of this request
	Refill           int64         // what a bucket gains in a Window; 0 for other kinds
	Window           time.Duration // or the period's length; 0 for slots and lifetime counts
	Reset            time.Time     // when Remaining next grows; zero if nobody knows, or never
	InFlight, Soft   bool
	Metered          bool // Cost is only this request's estimate
}

// Report is what the headers are to say of one decision.
type Report struct {
	Now        time.Time
	Binding    Quota
	Refused    bool
	RetryAfter time.Duration // negative if waiting cannot help

	// X asks for the X-RateLimit headers.
	X bool
	// Policy asks for the IETF draft's fields. It lists the quotas to show, and Binding is among them.
	Policy []Quota

	// Describe leaves here the headers' values, and the tightness of the quota that they tell of.
	fields fields
	shown  tightness
}

func (r *Report) shows() bool { return r.X || len(r.Policy) > 0 }

// Describe sets the headers of a decision, unless h tells of a tighter quota already.
// enclosing watches the response for a middleware further out, and may be nil.
func Describe(h http.Header, r *Report, enclosing *Watcher) {
	if !r.shows() {
		return
	}
	if r.Refused { // no Watcher follows
		respell(h)
	}
	stacked := len(h) > 0 && (h[headerLimit] != nil || h[headerPolicy] != nil)
	r.shown = r.Binding.tightness()
	replaces := true
	if stacked && !r.Refused {
		if outer, ok := enclosing.tightnessOf(h, r.Now); ok && !r.shown.tighter(outer) {
			r.shown = outer
			replaces = false
		}
	}
	if r.X && (replaces || h[headerLimit] == nil) {
		r.fields = setX(h, &r.Binding)
	}
	if len(r.Policy) > 0 {
		name := addPolicies(h, r)
		if replaces || h[headerState] == nil {
			h.Set(headerState, name+r.stateParameters())
		}
	}
	if stacked || len(r.Policy) > 0 {
		r.fields = fieldsOf(h)
	}
	// A refusal is the response even where http.TimeoutHandler hides the outer headers.
	if stacked || r.Refused {
		for w := enclosing; w != nil; w = w.enclosing {
			w.adopt(h, r.shown)
		}
	}
}

func setX(h http.Header, q *Quota) fields {
	// One string and one slice serve all three values.
	text := strconv.AppendInt(make([]byte, 0, 48), q.Limit, 10)
	limitEnd := len(text)
	text = strconv.AppendInt(text, q.Remaining, 10)
	remainingEnd := len(text)
	all := string(strconv.AppendInt(text, unixSeconds(q.Reset), 10))
	values := []string{all[:limitEnd], all[limitEnd:remainingEnd], all[remainingEnd:]}

	h[headerLimit] = values[0:1:1]
	h[headerRemaining] = values[1:2:2]
	if q.Reset.IsZero() {
		delete(h, headerReset)
		return fields{limit: values[0], remaining: values[1]}
	}
	h[headerReset] = values[2:3:3]
	return fields{limit: values[0], remaining: values[1], reset: values[2]}
}

// seconds rounds up, so that a client never comes back early.
func seconds(d time.Duration) int64 {
	whole := int64(d / time.Second)
	if d%time.Second > 0 {
		whole++
	}
	return whole
}

// unixSeconds rounds up, and gives 0 for the zero time.
func unixSeconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Add(time.Second - 1).Unix()
}

// tightness orders the quotas that compete for the headers.
type tightness struct {
	rank  rank
	room  int64 // for requests like this one
	reset int64 // in Unix seconds
}

// rank says which kind of quota yields to which, whatever room they have.
type rank int

const (
	rankHard rank = iota
	rankSlots
	rankSoft
)

func (q *Quota) tightness() tightness {
	t := tightness{room: q.requests(q.Remaining), reset: unixSeconds(q.Reset)}
	switch {
	case q.Soft:
		t.rank = rankSoft
	case q.InFlight:
		t.rank = rankSlots
	}
	return t
}

// requests returns how many requests like this one fit in so many units.
func (q *Quota) requests(units int64) int64 { return units / max(1, q.Cost) }

func (t tightness) tighter(than tightness) bool {
	return cmp.Or(cmp.Compare(t.rank, than.rank), cmp.Compare(t.room, than.room), cmp.Compare(than.reset, t.reset)) < 0
}

// fields holds one value of each header that describes quotas, or "" for none.
type fields struct {
	limit, remaining, reset string
	policy, state           string
}

func fieldsOf(h http.Header) fields {
	return fields{
		limit:     valueAt(h[headerLimit], 0),
		remaining: valueAt(h[headerRemaining], 0),
		reset:     valueAt(h[headerReset], 0),
		policy:    valueAt(h[headerPolicy], 0),
		state:     valueAt(h[headerState], 0),
	}
}

func valueAt(values []string, i int) string {
	if i >= len(values) {
		return ""
	}
	return values[i]
}

// isOnly reports whether a header has just this value or, for "", none.
func isOnly(values []string, value string) bool {
	if value == "" {
		return len(values) == 0
	}
	return len(values) == 1 && values[0] == value
}

// setOnly makes value the header's only one. With "" the header is removed.
func setOnly(h http.Header, name, value string) {
	switch {
	case value == "":
		delete(h, name)
	case !isOnly(h[name], value):
		h[name] = []string{value}
	}
}

// readX reads the values of X-RateLimit-Remaining and X-RateLimit-Reset.
func readX(remaining, reset string) (tightness, bool) {
	whole, _, _ := strings.Cut(remaining, ".") // some upstreams write 598.0
	room, err := strconv.ParseInt(whole, 10, 64)
	until, _ := strconv.ParseInt(reset, 10, 64) // a quota without one loses a tie
	return tightness{room: room, reset: until}, err == nil && room >= 0
}

// description is the headers that the limiter has set on a response.
type description struct {
	fields
	tightness tightness
	final     bool // they replace even tighter ones
}

// restoreX leaves one set of X-RateLimit headers in h: ours, or tighter ones that
// were added to ours or have replaced them.
func (d *description) restoreX(h http.Header) {
	limits := h[headerLimit]
	remainings := h[headerRemaining]
	resets := h[headerReset]
	if isOnly(limits, d.limit) && isOnly(remainings, d.remaining) && isOnly(resets, d.reset) {
		return
	}
	if len(remainings) > 1 && remainings[0] == d.remaining {
		limits = without(limits, d.limit)
		remainings = remainings[1:]
		resets = without(resets, d.reset)
	}

	best := d.fields
	tightest := d.tightness
	for i, remaining := range remainings {
		reset := valueAt(resets, i)
		if d.final || remaining == d.remaining && reset == d.reset {
			continue
		}
		if theirs, ok := readX(remaining, reset); ok && theirs.tighter(tightest) {
			best = fields{limit: valueAt(limits, i), remaining: remaining, reset: reset}
			tightest = theirs
		}
	}
	setOnly(h, headerLimit, best.limit)
	setOnly(h, headerRemaining, best.remaining)
	setOnly(h, headerReset, best.reset)
}

// without returns values less the first, if that is ours.
func without(values []string, ours string) []string {
	if len(values) > 0 && values[0] == ours {
		return values[1:]
	}
	return values
}
