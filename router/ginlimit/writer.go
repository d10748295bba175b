package ginlimit

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"reflect"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/internal/adapt"
)

// writer shows the limiter a response as gin commits it. In gin, WriteHeader
// only proposes a status that a later call may replace.
type writer struct {
	gin.ResponseWriter
	limiter  http.ResponseWriter // wraps the ResponseWriter
	proposed int                 // the last status, or 0
	reported bool
}

func (w *writer) Header() http.Header { return w.limiter.Header() }

func (w *writer) WriteHeader(code int) {
	if code > 0 { // gin gives -1 to keep the status
		w.proposed = code
	}
	w.ResponseWriter.WriteHeader(code)
}

// status returns the response's status so far. Status alone is not enough, since
// middleware that buffers a response may keep the proposed one from gin.
func (w *writer) status() int {
	if w.proposed == 0 || w.Written() {
		return w.Status()
	}
	return w.proposed
}

// report tells the limiter gin's status, once. It sends nothing to the client.
func (w *writer) report() {
	if !w.reported {
		w.reported = true
		w.limiter.WriteHeader(w.status())
	}
}

func (w *writer) WriteHeaderNow() {
	w.report()
	w.ResponseWriter.WriteHeaderNow()
}

func (w *writer) Write(b []byte) (int, error) {
	w.report()
	return w.limiter.Write(b)
}

func (w *writer) WriteString(s string) (int, error) {
	w.report()
	return io.WriteString(w.limiter, s)
}

func (w *writer) Flush() {
	w.report()
	_ = http.NewResponseController(w.limiter).Flush() // gin's Flush has no error to return.
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.limiter).Hijack()
	w.reported = w.reported || err == nil
	return conn, rw, err
}

// Unwrap lets an [http.ResponseController] set deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.limiter }

// lateWriter tells the limiter the status that gin sends after Wrap has returned.
type lateWriter struct {
	adapt.Relay
	late *adapt.Late

	silent   bool // the handler has left neither a status nor an error
	leftover int  // the status that gin sends if nobody answers the handler's error
}

// insertBeneath puts w between gin's own writer and the server's. c.Writer would not
// do: middleware may put an earlier one back, and gin sends its last status past it.
// gin does not export that place. If it is not found, the limiter's wait for a status runs out.
func (w *lateWriter) insertBeneath(c *gin.Context) {
	own := reflect.ValueOf(c).Elem().FieldByName("writermem")
	if own.Kind() != reflect.Struct {
		return
	}
	field := own.FieldByName("ResponseWriter")
	if !field.IsValid() || field.Type() != reflect.TypeFor[http.ResponseWriter]() || field.IsNil() {
		return
	}
	place := (*http.ResponseWriter)(field.Addr().UnsafePointer())
	w.Insert(place, w) // gin replaces it for the Context's next request
}

func (w *lateWriter) WriteHeader(code int) {
	switch {
	case code == w.leftover: // It is an answer only if a body follows.
	case code == http.StatusOK && w.silent:
		w.late.Answer(adapt.Unwritten)
	default:
		w.late.Answer(code)
	}
	w.Relay.WriteHeader(code)
}

func (w *lateWriter) Write(b []byte) (int, error) {
	w.late.Answer(w.leftover)
	return w.Relay.Write(b)
}

// CloseNotify is for gin, which takes it for granted.
func (w *lateWriter) CloseNotify() <-chan bool {
	return w.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}
