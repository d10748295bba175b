package ratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/respond"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// answer sets the headers, and writes the response unless the request may go on.
func (l *Limiter) answer(w http.ResponseWriter, r *http.Request, o *outcome, report *respond.Report) (goOn bool) {
	if o.err != nil {
		l.fail(w, r, o.err)
		return false
	}
	respond.Describe(w.Header(), report, visitOf(r.Context()).watcher())
	if o.Allowed {
		return true
	}
	respond.Refuse(w.Header(), o.RetryAfter)
	if l.opts.OnLimited != nil {
		l.opts.OnLimited(w, r, o.Decision)
	} else {
		respond.Plain(w, http.StatusTooManyRequests)
	}
	return false
}

// fail answers a request that could not be decided.
func (l *Limiter) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusInternalServerError
	wait := time.Duration(-1)
	if errors.Is(err, ErrUnavailable) {
		status = http.StatusServiceUnavailable
		wait = time.Second
	}
	respond.Refuse(w.Header(), wait)
	if l.opts.OnError != nil {
		l.opts.OnError(w, r, err)
		return
	}
	l.logFailure(r.Context(), requestFailed, err)
	respond.Plain(w, status)
}

// ProblemJSON is a ready Options.OnLimited. It answers 429 with an RFC 9457
// problem of the type quota-exceeded, which lists the quotas that refused.
func ProblemJSON(w http.ResponseWriter, _ *http.Request, d Decision) {
	var names, violated []string
	taken := func(name string) bool { return slices.Contains(names, name) }
	for _, u := range d.Quotas {
		if u.DryRun || u.Soft {
			continue
		}
		title := cmp.Or(u.Label, u.Name, rules.Title(u.Route, u.By, u.Window, u.Period))
		name := respond.Distinct(title, taken)
		names = append(names, name)
		if u.Exceeded {
			violated = append(violated, name)
		}
	}
	respond.Problem(w, violated, d.RetryAfter, d.Blocked)
}

// report says what the headers are to show of a decision.
func (l *Limiter) report(o *outcome) respond.Report {
	if o.err != nil || o.binding == nil {
		return respond.Report{}
	}
	now := l.clock.Now()
	r := respond.Report{
		Now:        now,
		Binding:    o.binding.headerQuota(&o.Binding, now),
		Refused:    !o.Allowed,
		RetryAfter: o.RetryAfter,
		X:          l.opts.Headers&HeadersX != 0,
	}
	if l.opts.Headers&HeadersDraft10 == 0 {
		return r
	}
	for i := range o.charges {
		ch := &o.charges[i]
		if !ch.mayBind() || !ch.known() {
			continue
		}
		u := ch.usage(false)
		q := ch.headerQuota(&u, now)
		if ch.Answer.End != 0 {
			start, end := periodEnding(&ch.Quota, ch.Answer.End)
			q.Window = end.Sub(start)
		}
		q.Name = ch.rule.Title(ch.route)
		r.Policy = append(r.Policy, q)
		if ch == o.binding {
			r.Binding = q
		}
	}
	return r
}

// headerQuota returns what the headers can say of a charge's usage, less a period's length.
func (ch *charge) headerQuota(u *Usage, now time.Time) respond.Quota {
	q := respond.Quota{Limit: u.Limit, Remaining: u.Remaining, Cost: ch.Cost, Window: u.Window, InFlight: u.InFlight, Soft: u.Soft}
	q.Metered = ch.rule.Meter != ""
	if u.Bucket {
		q.Refill = ch.Limit
	}
	if u.InFlight || u.Period == Lifetime {
		return q
	}
	q.Reset = now.Add(u.ResetAfter)
	// The store's answer takes a moment to arrive, which must not move a period's end into the next second.
	if end := time.UnixMilli(ch.Answer.End); !u.Banned && q.Reset.Sub(end).Abs() < time.Second {
		q.Reset = end
	}
	return q
}
