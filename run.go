package ratelimit

import (
	"context"
	"errors"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/respond"
)

// Run does for any function what the middleware does for a handler. While work
// runs, d's in-flight slots are renewed. When it ends, even by a panic, they are
// given back, and what it gave [SetCost] and [SetStatus] is applied. Run returns
// work's error; a failure to tell the store goes to Options.Observe and the log.
//
// Without SetStatus, nil is status 200 and an error is 500, unless the error has a
// method RateLimitStatus() int to say otherwise. But if work panics, or fails
// after ctx has ended, the charge stays.
//
// Run does not call work if d is a refusal, for which it returns [ErrRefused]. Nor
// does it if d was already run, released or refunded. If a slot's lease has ended, Run
// refunds d and fails.
func (l *Limiter) Run(ctx context.Context, d Decision, work func(context.Context) error) error {
	rc := receiptOf(&d)
	switch {
	case !d.Allowed:
		return ErrRefused
	case rc == nil:
		return errors.New("ratelimit: Run needs a Decision from Allow, Wait or Check; one from Peek has charged nothing")
	}
	if err := rc.begin(); errors.Is(err, errLeaseEnded) {
		return errors.Join(err, rc.refund(ctx))
	} else if err != nil {
		return err
	}
	wk, status := newWork(&d, rc), noStatus
	wk.byRun = true
	defer func() { l.finish(ctx, wk, Call{Route: d.Route}, respond.Status{Code: status}) }()

	err := work(wk.context(ctx))
	if err == nil {
		status = http.StatusOK
	} else if !ended(ctx) {
		status = statusOf(err)
	}
	return err
}

func statusOf(err error) int {
	type statusError interface {
		error
		RateLimitStatus() int
	}
	if e, ok := errors.AsType[statusError](err); ok && respond.Final(e.RateLimitStatus()) {
		return e.RateLimitStatus()
	}
	return http.StatusInternalServerError
}

// finish ends work, and reports a failure to correct its charge.
func (l *Limiter) finish(ctx context.Context, wk *work, call Call, status respond.Status) {
	c := l.newCaller(call, nil)
	err := wk.finish(ctx, status)
	if err == nil {
		return
	}
	if l.opts.Observe != nil {
		l.opts.Observe(ctx, Event{Call: call, Decision: Decision{Route: wk.decision.Route}, Err: err, Elapsed: l.clock.Now().Sub(c.start), Correction: true})
	}
	l.logFailure(ctx, err)
}
