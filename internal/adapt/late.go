package adapt

import (
	"context"
	"sync"
	"time"
)

// Unwritten stands for the 200 that a framework sends when nobody has set a status. The
// limiter then goes by its own rules for a handler that wrote nothing.
const Unwritten = -1

// lateWait is how long a status is waited for. Middleware further out may swallow an
// error and write nothing, and no framework tells of a request's end.
const lateWait = time.Second

// Late carries a status that a framework writes after the limiter's middleware has
// returned, such as the answer to a handler's error. It is safe for concurrent use.
type Late struct {
	mu       sync.Mutex
	expected bool
	fallback int // the status if none comes in time
	waiters  []func(status int)
	timer    *time.Timer
}

type lateKey struct{}

// Expect says that the handler has returned without the answer that is yet to be written.
func (l *Late) Expect() { l.ExpectOr(0) }

// ExpectOr is Expect for a response that has this status unless another is written.
func (l *Late) ExpectOr(fallback int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected = true
	l.fallback = fallback
}

// Await reports whether the request's adapter expects a late status. If so, finish is
// called once: with that status, or if none comes in time with the fallback, which may be 0.
func Await(ctx context.Context, finish func(status int)) bool {
	l, ok := ctx.Value(lateKey{}).(*Late)
	if !ok {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.expected {
		return false
	}
	l.waiters = append(l.waiters, finish)
	if l.timer == nil {
		fallback := l.fallback
		l.timer = time.AfterFunc(lateWait, func() { l.Answer(fallback) })
	}
	return true
}

// Awaited reports whether a limiter waits for the status.
func (l *Late) Awaited() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiters) > 0
}

// Answer gives the status to those who wait. Only the first call counts.
func (l *Late) Answer(status int) {
	l.mu.Lock()
	waiters := l.waiters
	l.waiters = nil
	l.expected = false
	if l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()

	for _, finish := range waiters {
		finish(status)
	}
}
