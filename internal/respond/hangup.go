package respond

import (
	"bytes"
	"io"
	"net/http"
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
	go func() {
		defer close(body.done)
		_, body.err = body.start.ReadFrom(io.LimitReader(body.ReadCloser, maxReadAhead+1))
	}()
}

// readAhead is a body whose start is read in the background.
type readAhead struct {
	io.ReadCloser
	done  chan struct{} // closed once start and err are set
	start bytes.Buffer
	err   error
}

func (b *readAhead) Read(p []byte) (int, error) {
	<-b.done
	switch {
	case b.start.Len() > 0:
		return b.start.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
