// Package adapt holds what the adapters under router share with each other and with
// the limiter. It imports no framework.
//
// An adapter decides nothing itself. A [Passage] takes a framework's request through the
// limiter's net/http middleware, [Late] brings back a status that the framework writes
// afterwards, and [RPC] asks for a decision that is not answered in HTTP.
package adapt

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"reflect"
)

// Chain is one request in a framework's chain of middleware.
type Chain interface {
	// Get returns what middleware has stored under a key, or nil.
	Get(key string) any
	// Next runs the rest of the chain with what the limiter has passed on.
	Next(w http.ResponseWriter, r *http.Request)
}

// Passage is one request's way through one adapter. It is also the request's context,
// which is how key functions reach the framework's.
type Passage struct {
	context.Context
	Late  Late
	chain Chain
}

// Key is the context key of what [Chain.Get] returns.
type Key string

type chainKey struct{}

// Value implements [context.Context].
func (p *Passage) Value(key any) any {
	switch key := key.(type) {
	case chainKey:
		return p.chain
	case lateKey:
		return &p.Late
	case Key:
		return p.chain.Get(string(key))
	}
	return p.Context.Value(key)
}

// Enter returns a copy of r for a handler from [Apply].
func (p *Passage) Enter(chain Chain, r *http.Request) *http.Request {
	p.Context = r.Context()
	p.chain = chain
	return r.WithContext(p)
}

// Apply puts net/http middleware in front of the chain of any request from [Passage.Enter].
func Apply(mw func(http.Handler) http.Handler) http.Handler {
	return mw(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ChainOf(r).Next(w, r) }))
}

// ChainOf returns nil for a request that has come through no adapter.
func ChainOf(r *http.Request) Chain {
	chain, _ := r.Context().Value(chainKey{}).(Chain)
	return chain
}

// Relay passes a response on to a writer that can be exchanged. So a refusal can go
// through a framework's own writer, while an admitted response is watched beneath it.
type Relay struct{ http.ResponseWriter }

// Insert puts w, which writes to the Relay, in the place of a framework's writer. The
// function that it returns takes w out, unless middleware has since put its own there.
func (r *Relay) Insert(place *http.ResponseWriter, w http.ResponseWriter) (remove func()) {
	r.ResponseWriter = *place
	*place = w
	return func() {
		if Same(*place, w) {
			*place = r.ResponseWriter
		}
	}
}

// Same is ==, which not every writer allows.
func Same(a, b http.ResponseWriter) bool { return reflect.ValueOf(a).Comparable() && a == b }

// Unwrap is for an [http.ResponseController].
func (r *Relay) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// Flush implements [http.Flusher].
func (r *Relay) Flush() { _ = r.FlushError() }

// FlushError is for an [http.ResponseController].
func (r *Relay) FlushError() error { return http.NewResponseController(r.ResponseWriter).Flush() }

// Hijack implements [http.Hijacker].
func (r *Relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(r.ResponseWriter).Hijack()
}

// ReadFrom implements [io.ReaderFrom].
func (r *Relay) ReadFrom(src io.Reader) (int64, error) { return io.Copy(r.ResponseWriter, src) }

// Push implements [http.Pusher].
func (r *Relay) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := r.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}
