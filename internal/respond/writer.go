package respond

import (
	"bufio"
	"io"
	"iter"
	"net"
	"net/http"
	"time"
)

// Writer returns the ResponseWriter for the handler. It is an [http.Flusher], an
// [http.Hijacker], an [io.ReaderFrom] and an [http.Pusher] exactly if the watched one is.
func (wa *Watcher) Writer() http.ResponseWriter {
	w := writer{wa}
	switch abilitiesOf(wa.w) {
	case flushes:
		return withF{w}
	case hijacks:
		return withH{w}
	case flushes | hijacks:
		return withFH{withF{w}}
	case readsFrom:
		return withR{w}
	case flushes | readsFrom:
		return withFR{withF{w}}
	case hijacks | readsFrom:
		return withHR{withH{w}}
	case flushes | hijacks | readsFrom:
		return withFHR{withFH{withF{w}}}
	case pushes:
		return withP{w}
	case flushes | pushes:
		return withFP{withF{w}}
	case hijacks | pushes:
		return withHP{withH{w}}
	case flushes | hijacks | pushes:
		return withFHP{withFH{withF{w}}}
	case readsFrom | pushes:
		return withRP{withR{w}}
	case flushes | readsFrom | pushes:
		return withFRP{withFR{withF{w}}}
	case hijacks | readsFrom | pushes:
		return withHRP{withHR{withH{w}}}
	case flushes | hijacks | readsFrom | pushes:
		return withFHRP{withFHR{withFH{withF{w}}}}
	}
	return w
}

type abilities int

const (
	flushes abilities = 1 << iota
	hijacks
	readsFrom
	pushes
)

func abilitiesOf(w http.ResponseWriter) (can abilities) {
	if _, ok := w.(http.Flusher); ok {
		can |= flushes
	}
	if _, ok := w.(http.Hijacker); ok {
		can |= hijacks
	}
	if _, ok := w.(io.ReaderFrom); ok {
		can |= readsFrom
	}
	if _, ok := w.(http.Pusher); ok {
		can |= pushes
	}
	return can
}

// writers yields w and those that it wraps, as an [http.ResponseController] finds them.
func writers(w http.ResponseWriter) iter.Seq[http.ResponseWriter] {
	return func(yield func(http.ResponseWriter) bool) {
		for yield(w) {
			wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
			if !ok {
				return
			}
			w = wrapper.Unwrap()
		}
	}
}

// find returns the first of [writers] that is a T.
func find[T any](outer http.ResponseWriter) (found T, ok bool) {
	for w := range writers(outer) {
		if found, ok := w.(T); ok {
			return found, true
		}
	}
	return found, false
}

// writer has the methods that do no harm where the watched writer lacks them.
type writer struct{ *Watcher }

func (w writer) Header() http.Header {
	// After a hijack, ReverseProxy adds the upstream's headers, reads them all again and writes them itself.
	if w.hijacked.Load() {
		w.restoreHeaders()
	}
	return w.w.Header()
}

func (w writer) WriteHeader(status int) {
	if Final(status) {
		w.begin(status)
	}
	w.w.WriteHeader(status)
}

func (w writer) Write(b []byte) (int, error) {
	w.begin(http.StatusOK)
	return w.w.Write(b)
}

func (w writer) WriteString(s string) (int, error) {
	w.begin(http.StatusOK)
	return io.WriteString(w.w, s)
}

// FlushError is what an [http.ResponseController] tries first, so it also sees a flush
// that the watched writer leaves to one that it wraps.
func (w writer) FlushError() error {
	_, flusher := find[http.Flusher](w.w)
	_, errorFlusher := find[interface{ FlushError() error }](w.w)
	if flusher || errorFlusher {
		w.begin(http.StatusOK)
	}
	return http.NewResponseController(w.w).Flush()
}

func (w writer) SetReadDeadline(t time.Time) error {
	return http.NewResponseController(w.w).SetReadDeadline(t)
}

func (w writer) SetWriteDeadline(t time.Time) error {
	return http.NewResponseController(w.w).SetWriteDeadline(t)
}

func (w writer) EnableFullDuplex() error { return http.NewResponseController(w.w).EnableFullDuplex() }

// CloseNotify is for routers such as gin, which take it for granted.
func (w writer) CloseNotify() <-chan bool {
	if notifier, ok := find[interface{ CloseNotify() <-chan bool }](w.w); ok {
		return notifier.CloseNotify()
	}
	return nil
}

// Unwrap returns the watched writer. If that leaves hijacking to one that it wraps, a
// controller would hijack unseen, so one more step lies on its way.
func (w writer) Unwrap() http.ResponseWriter {
	_, direct := w.w.(http.Hijacker)
	_, reachable := find[http.Hijacker](w.w)
	if reachable && !direct {
		return hiddenHijacker{withH{w}}
	}
	return w.w
}

type hiddenHijacker struct{ withH }

func (h hiddenHijacker) Unwrap() http.ResponseWriter { return h.w }

func (w writer) flush() {
	w.begin(http.StatusOK)
	w.w.(http.Flusher).Flush()
}

func (w writer) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.w).Hijack()
	if err == nil {
		w.begin(http.StatusSwitchingProtocols)
		w.hijacked.Store(true)
	}
	return conn, rw, err
}

// readFrom sends the first bytes through Write, since a copy of no bytes does not
// begin the response. The rest can still go by sendfile.
func (w writer) readFrom(r io.Reader) (int64, error) {
	const sniffed = 512 // as much as net/http copies in the same way
	var first int64
	if !w.begun.Load() {
		n, err := io.CopyBuffer(w, io.LimitReader(r, sniffed), make([]byte, sniffed))
		if err != nil || n < sniffed {
			return n, err
		}
		first = n
	}
	rest, err := w.w.(io.ReaderFrom).ReadFrom(r)
	return first + rest, err
}

func (w writer) push(target string, o *http.PushOptions) error {
	return w.w.(http.Pusher).Push(target, o)
}

// There is one type for each set of abilities: Flush, Hijack, ReadFrom and Push. Each is
// a single pointer, so it becomes an interface without an allocation.
type (
	withF    struct{ writer }
	withH    struct{ writer }
	withFH   struct{ withF }
	withR    struct{ writer }
	withFR   struct{ withF }
	withHR   struct{ withH }
	withFHR  struct{ withFH }
	withP    struct{ writer }
	withFP   struct{ withF }
	withHP   struct{ withH }
	withFHP  struct{ withFH }
	withRP   struct{ withR }
	withFRP  struct{ withFR }
	withHRP  struct{ withHR }
	withFHRP struct{ withFHR }
)

func (w withF) Flush() { w.flush() }

func (w withH) Hijack() (net.Conn, *bufio.ReadWriter, error)  { return w.hijack() }
func (w withFH) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

func (w withR) ReadFrom(r io.Reader) (int64, error)   { return w.readFrom(r) }
func (w withFR) ReadFrom(r io.Reader) (int64, error)  { return w.readFrom(r) }
func (w withHR) ReadFrom(r io.Reader) (int64, error)  { return w.readFrom(r) }
func (w withFHR) ReadFrom(r io.Reader) (int64, error) { return w.readFrom(r) }

func (w withP) Push(target string, o *http.PushOptions) error    { return w.push(target, o) }
func (w withFP) Push(target string, o *http.PushOptions) error   { return w.push(target, o) }
func (w withHP) Push(target string, o *http.PushOptions) error   { return w.push(target, o) }
func (w withFHP) Push(target string, o *http.PushOptions) error  { return w.push(target, o) }
func (w withRP) Push(target string, o *http.PushOptions) error   { return w.push(target, o) }
func (w withFRP) Push(target string, o *http.PushOptions) error  { return w.push(target, o) }
func (w withHRP) Push(target string, o *http.PushOptions) error  { return w.push(target, o) }
func (w withFHRP) Push(target string, o *http.PushOptions) error { return w.push(target, o) }
