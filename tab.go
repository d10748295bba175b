package ratelimit

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/felixge/httpsnoop"
)

// SetCost gives the real cost of a request to a meter, from the request's
// context in a handler. The middleware settles the last cost set when the handler
// returns; see [Limiter.Settle]. A bad meter or cost leaves the estimate charged,
// and goes to Options.Observe and the log.
//
// SetCost does nothing if the middleware charged no quota with a Meter.
func SetCost(ctx context.Context, meter string, cost int64) {
	innermost, _ := ctx.Value(tabKey{}).(*tab)
	known := false
	for t := innermost; t != nil; t = t.outer {
		if _, ok := t.opts.Meters[meter]; ok {
			known = true
			t.set(meter, cost)
		}
	}
	if innermost != nil && !known {
		innermost.set(meter, cost) // to be reported
	}
}

type tabKey struct{}

// tab gathers what a handler does that changes its request's charge.
type tab struct {
	opts  *Options
	outer *tab // of a middleware further out

	mu     sync.Mutex
	costs  map[string]int64
	status int // 0 until the response has begun
}

func (t *tab) set(meter string, cost int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	put(&t.costs, meter, cost)
}

func (t *tab) respond(status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Informational responses come before the real one.
	if t.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		t.status = status
	}
}

// watch returns a writer with exactly w's optional interfaces that notes the status.
func (t *tab) watch(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) { t.respond(status); next(status) }
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { t.respond(http.StatusOK); return next(b) }
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) { t.respond(http.StatusOK); return next(r) }
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { t.respond(http.StatusOK); next() }
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, rw, err := next()
				if err == nil {
					t.respond(http.StatusSwitchingProtocols)
				}
				return conn, rw, err
			}
		},
	})
}

// close corrects the charge, in one store call, once the handler has returned.
func (t *tab) close(ctx context.Context, rc *receipt) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var errs []error
	for meter, cost := range t.costs {
		if err := t.opts.checkCost(meter, cost); err != nil {
			errs = append(errs, err)
			delete(t.costs, meter)
		}
	}
	return errors.Join(append(errs, rc.correct(ctx, func(r *rule) correction {
		cost, set := t.costs[r.Meter]
		return correction{refund: !r.counts(cmp.Or(t.status, http.StatusOK)), settle: set, cost: cost}
	}))...)
}
