package respond

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// Status is how a handler has ended. The zero Status says that nobody knows.
type Status struct {
	Code int
	// Assumed marks the 200 of a handler that wrote nothing. A framework further out
	// may yet answer with an error.
	Assumed bool
}

// Final reports whether a status is the response's own, not an informational one before it.
func Final(code int) bool {
	return code >= http.StatusOK || code == http.StatusSwitchingProtocols
}

// Watcher sees a handler's response begin. It notes the status, and puts the limiter's
// headers back if the handler has wiped them or added others, as a reverse proxy does.
//
// It allocates nothing of its own, and is safe for concurrent use after Start.
type Watcher struct {
	ctx       context.Context // the request's
	w         http.ResponseWriter
	enclosing *Watcher

	begun    atomic.Bool
	hijacked atomic.Bool
	status   atomic.Int64 // the final one, unless the client had hung up by then

	mu      sync.Mutex
	ours    description
	decided int64 // in Unix nanoseconds, which keeps a request in a smaller size class
}

// Start watches the response whose headers [Describe] has set from r. With final they
// replace even those of a tighter quota.
func (wa *Watcher) Start(ctx context.Context, w http.ResponseWriter, r *Report, final bool, enclosing *Watcher) {
	wa.ctx = ctx
	wa.w = w
	wa.enclosing = enclosing
	wa.decided = r.Now.UnixNano()
	if r.shows() {
		wa.ours = description{fields: r.fields, tightness: r.shown, final: final}
	}
}

// HasHeaders reports whether there are headers to look after.
func (wa *Watcher) HasHeaders() bool {
	wa.mu.Lock()
	defer wa.mu.Unlock()
	return wa.ours.fields != fields{}
}

// tightnessOf returns how tight the quota is that h describes. wa may be nil. If it has
// set those headers, it knows more than they say.
func (wa *Watcher) tightnessOf(h http.Header, now time.Time) (tightness, bool) {
	shown := fieldsOf(h)
	if wa != nil {
		wa.mu.Lock()
		defer wa.mu.Unlock()
		if shown == wa.ours.fields {
			return wa.ours.tightness, true
		}
	}
	if shown.remaining != "" {
		return readX(shown.remaining, shown.reset)
	}
	return readState(shown.state, now)
}

// adopt takes what a decision further in has made of the headers for its own.
func (wa *Watcher) adopt(h http.Header, shown tightness) {
	wa.mu.Lock()
	defer wa.mu.Unlock()
	wa.ours.fields = fieldsOf(h)
	wa.ours.tightness = shown
}

func (wa *Watcher) restoreHeaders() {
	h := wa.w.Header()
	wa.mu.Lock()
	defer wa.mu.Unlock()
	if wa.ours.fields == (fields{}) {
		return
	}
	respell(h)
	if wa.ours.limit != "" {
		wa.ours.restoreX(h)
	}
	if wa.ours.policy != "" {
		wa.ours.restoreDraft(h, time.Unix(0, wa.decided))
	}
}

// begin is called before the final status goes out.
func (wa *Watcher) begin(status int) {
	if wa.begun.Load() || wa.begun.Swap(true) {
		return
	}
	wa.restoreHeaders()
	if !wa.hungUp() {
		wa.status.Store(int64(status))
	}
}

func (wa *Watcher) hungUp() bool { return errors.Is(wa.ctx.Err(), context.Canceled) }

// End is called when the handler has ended, and returns the status that its client
// gets. returned is false after a panic.
func (wa *Watcher) End(returned bool) Status {
	if !wa.begun.Load() {
		wa.restoreHeaders()
	}
	written := int(wa.status.Load())
	grpcStatus, isGRPC := grpcStatusOf(wa.w.Header())
	switch {
	case written != 0 && wa.discarded():
		return Status{Code: http.StatusServiceUnavailable}
	case isGRPC && wa.hungUp(): // The code comes last, so the hang-up may have caused it.
		return Status{}
	case isGRPC && (written == 0 || written == http.StatusOK):
		return Status{Code: grpcStatus}
	case written != 0:
		return Status{Code: written}
	case !returned || wa.hungUp():
		return Status{}
	case pastDeadline(wa.ctx):
		return Status{Code: http.StatusServiceUnavailable}
	}
	return Status{Code: http.StatusOK, Assumed: true}
}

// pastDeadline goes by the clock, since a handler that has passed the deadline on to a
// socket can fail by it a moment before ctx does.
func pastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// Unanswered reports whether a status that is written from now on is the one that the client gets.
// A gRPC code is an answer, whatever status it is sent with.
func (wa *Watcher) Unanswered() bool {
	if wa.begun.Load() || wa.hungUp() || wa.timedOut() {
		return false
	}
	_, isGRPC := grpcStatusOf(wa.w.Header())
	return !isGRPC
}

// timedOut reports whether the writer is that of an [http.TimeoutHandler] whose time is
// up. That writer fails only from a moment later, so its context is the surer sign.
func (wa *Watcher) timedOut() bool {
	return Expired(wa.ctx) && Expired(TimeoutOf(wa.ctx, wa.w))
}

// Expired reports whether ctx, which may be nil, has ended by its deadline.
func Expired(ctx context.Context) bool {
	return ctx != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
}

// TimeoutOf returns the context of the [http.TimeoutHandler] that a request's writer belongs to,
// or nil. The request's own may have a shorter deadline, which discards nothing.
func TimeoutOf(ctx context.Context, outer http.ResponseWriter) context.Context {
	for w := range writers(outer) {
		if reflect.TypeOf(w).String() != "*http.timeoutWriter" {
			continue
		}
		field := reflect.ValueOf(w).Elem().FieldByName("req")
		if !field.IsValid() || field.Type() != reflect.TypeFor[*http.Request]() {
			return ctx // net/http has changed, and mostly there is only the one deadline
		}
		return (*http.Request)(field.UnsafePointer()).Context()
	}
	return nil
}

// discarded reports whether an [http.TimeoutHandler] further out has answered 503 in
// place of what the handler wrote. A deadline alone discards nothing.
func (wa *Watcher) discarded() bool {
	if !errors.Is(wa.ctx.Err(), context.DeadlineExceeded) || wa.hijacked.Load() {
		return false
	}
	if wa.timedOut() {
		return true
	}
	// gin only notes a status until the first write, so a write would commit it.
	if w, ok := wa.w.(interface{ Written() bool }); ok && !w.Written() {
		return false
	}
	_, err := wa.w.Write(nil) // for a TimeoutHandler behind a wrapper without Unwrap
	return errors.Is(err, http.ErrHandlerTimeout)
}
