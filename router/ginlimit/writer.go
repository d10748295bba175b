package ginlimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/internal/adapt"
)

// writer shows the limiter a response as gin commits it. In gin, WriteHeader
// only proposes a status that a later call may replace.
type writer struct {
	gin.ResponseWriter
	limiter            http.ResponseWriter // wraps the ResponseWriter
	proposed, reported bool
}

func (w *writer) Header() http.Header { return w.limiter.Header() }

func (w *writer) WriteHeader(code int) {
	w.proposed = true
	w.ResponseWriter.WriteHeader(code)
}

// report tells the limiter gin's status, once. It sends nothing to the client.
func (w *writer) report() {
	if !w.reported {
		w.reported = true
		w.limiter.WriteHeader(w.Status())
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

// lateWriter tells the limiter the status with which middleware further out answers c.Errors.
type lateWriter struct {
	gin.ResponseWriter
	late *adapt.Late
}

func (w *lateWriter) WriteHeader(code int) {
	w.ResponseWriter.WriteHeader(code)
	if code >= http.StatusOK {
		w.late.Answer(w.Status())
	}
}

func (w *lateWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
