package respond

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"sync"
)

// maxReadAhead bounds what is kept of each held request's body.
const maxReadAhead = 16 << 10

// WatchForHangUp lets the context of a request that is being held end when its client
// goes. Over HTTP/1, net/http notices that only once the body has been read. So a body
// of up to 16 KiB is read in the background, and r gets one that gives the same bytes.
func WatchForHangUp(r *http.Request) {
	_, watched := r.Body.(*readAhead)
	unsent := r.Header.Get("Expect") != "" // reading would ask the client for it
	if watched || unsent || r.ProtoMajor != 1 || r.Body == nil || r.ContentLength == 0 || r.ContentLength > maxReadAhead {
		return
	}
	body := &readAhead{ReadCloser: r.Body, done: make(chan struct{})}
	r.Body = body
	go body.fill(io.LimitReader(body.ReadCloser, readAheadLimit(body.ReadCloser)))
}

// readAheadLimit keeps within an [http.MaxBytesReader]. A read past its limit writes to the
// response's headers, and doing that beside the handler can end the process.
func readAheadLimit(body io.Reader) int64 {
	if reflect.TypeOf(body).String() != "*http.maxBytesReader" {
		return maxReadAhead + 1
	}
	left := reflect.ValueOf(body).Elem().FieldByName("n")
	if !left.CanInt() { // net/http has changed
		return 0
	}
	return min(left.Int(), maxReadAhead+1)
}

// readAhead is a body that is read in the background until its reader comes. That gets
// each byte once it has arrived, since a client may wait for an answer before it sends more.
type readAhead struct {
	io.ReadCloser
	done chan struct{} // closed once the background has stopped reading, and err is set
	err  error

	mu     sync.Mutex
	start  bytes.Buffer
	wanted bool // Read has been called
}

func (b *readAhead) fill(from io.Reader) {
	defer close(b.done)
	chunk := make([]byte, bytes.MinRead)
	for {
		n, err := from.Read(chunk)
		wanted := b.put(chunk[:n])
		if err != io.EOF { // which may be only the end of what is read ahead
			b.err = err
		}
		if wanted || err != nil {
			return
		}
	}
}

func (b *readAhead) put(p []byte) (wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.start.Write(p)
	return b.wanted
}

func (b *readAhead) take(p []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wanted = true
	return copy(p, b.start.Next(len(p)))
}

func (b *readAhead) Read(p []byte) (int, error) {
	if n := b.take(p); n > 0 || len(p) == 0 {
		return n, nil
	}
	<-b.done
	if n := b.take(p); n > 0 {
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
