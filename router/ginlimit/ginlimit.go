// Package ginlimit installs a limiter in gin, where it sees gin's routes, the
// values of its authentication, and the status that it sends.
//
// In a handler, give c.Request.Context() to [ratelimit.SetCost], [ratelimit.SetStatus]
// and [ratelimit.FromContext]. c itself works only under gin's ContextWithFallback.
package ginlimit

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/adapt"
	"github.com/ratelimit/ratelimit/internal/respond"
)

// Wrap turns [ratelimit.Limiter.Handler], or what [ratelimit.Limiter.Limit]
// returns, into gin middleware. A refusal aborts the chain.
//
// Quota.Statuses goes by the status that gin sends, whichever middleware has set it. If a
// handler leaves only c.Errors and nobody answers them, there is no status and the charge
// stays. If middleware further out sends nothing for a second, the status that the handler
// has set counts, unless that is below 400 beside c.Errors.
func Wrap(mw func(http.Handler) http.Handler) gin.HandlerFunc {
	limited := adapt.Apply(mw)
	return func(c *gin.Context) {
		original := c.Request
		defer func() { respond.CopyBack(original, c.Request) }()
		ch := &chain{gin: c}
		c.Request = ch.passage.Enter(ch, original) // so that a form read by a key function outlasts a refusal
		limited.ServeHTTP(c.Writer, c.Request)
		if !ch.admitted {
			c.Abort()
		}
		if ch.passage.Late.Awaited() {
			ch.late.insertBeneath(c)
		}
	}
}

// Route is an Options.Route that gives gin's own template in ServeMux syntax:
// /users/:id is "GET /users/{id}", /files/*path is "GET /files/{path...}" and
// /users/ is "GET /users/{$}". A segment that holds a parameter becomes one wildcard.
// A request that gin has no route for gives "". Route works only under [Wrap].
func Route(r *http.Request) (string, error) {
	ch, ok := adapt.ChainOf(r).(*chain)
	if !ok {
		return "", errNoWrap
	}
	if ch.gin.FullPath() == "" {
		return "", nil
	}
	return adapt.GinRoute(r.Method, ch.gin.FullPath(), func(name string) bool {
		_, found := ch.gin.Params.Get(name)
		return found
	}), nil
}

// Value reads what the application's authentication gave to c.Set, which may be
// of the types that [ratelimit.ContextValue] accepts. It works only under [Wrap], but
// is absent from a gRPC call to the same Limiter.
func Value(key string) ratelimit.KeyFunc {
	read := ratelimit.ContextValue(adapt.Key(key))
	return func(r *http.Request) (string, error) {
		if adapt.ChainOf(r) == nil && !adapt.IsRPC(r) {
			return "", errNoWrap
		}
		return read(r)
	}
}

var errNoWrap = errors.New("ginlimit: the request has not come through ginlimit.Wrap")

// chain is one request's way through one Wrap.
type chain struct {
	passage  adapt.Passage
	gin      *gin.Context
	writer   writer
	late     lateWriter
	admitted bool
}

func (ch *chain) Get(key string) any {
	value, _ := ch.gin.Get(key)
	return value
}

func (ch *chain) Next(w http.ResponseWriter, r *http.Request) {
	c := ch.gin
	c.Request = r
	ch.admitted = true
	if _, unwatched := w.(gin.ResponseWriter); unwatched {
		c.Next()
		return
	}

	outer := c.Writer
	ch.writer = writer{ResponseWriter: outer, limiter: w}
	c.Writer = &ch.writer
	defer func() {
		if c.Writer == &ch.writer { // otherwise middleware has left its own there
			c.Writer = outer
		}
	}()
	c.Next()

	if ch.writer.reported || outer.Written() {
		ch.writer.report()
		return
	}
	ch.expectLate(ch.writer.status())
}

// expectLate is for a status that gin has not sent yet, and that middleware further out may replace.
func (ch *chain) expectLate(status int) {
	late := &ch.passage.Late
	ch.late = lateWriter{late: late}
	failed := len(ch.gin.Errors) > 0
	proposed := ch.writer.proposed != 0
	switch {
	case failed && !proposed:
		ch.late.leftover = status
		late.Expect()
	case failed && status < http.StatusBadRequest: // as when c.JSON cannot encode its value
		late.Expect()
	case !proposed && status == http.StatusOK:
		ch.late.silent = true
		late.ExpectOr(adapt.Unwritten)
	default:
		late.ExpectOr(status)
	}
}
