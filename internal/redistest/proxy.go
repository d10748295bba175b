package redistest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards TCP to a server, with faults. Its methods are safe for concurrent use.
type Proxy struct {
	Addr string

	delay     atomic.Int64 // a time.Duration
	loseReply atomic.Bool

	mu       sync.Mutex
	target   string
	links    map[*link]bool
	released chan struct{} // closed unless replies are being held
}

// link is one client's connection.
type link struct {
	hangUp    context.CancelFunc
	forgotten atomic.Bool // it is closed when the client next writes
	silent    atomic.Bool // nothing passes either way
	doomed    atomic.Bool // it is closed in place of the next reply
}

// StartProxy forwards to target, holding each reply back by delay.
func StartProxy(t TB, target string, delay time.Duration) *Proxy {
	l := listen(t)
	p := &Proxy{Addr: l.Addr().String(), target: target, links: map[*link]bool{}, released: make(chan struct{})}
	close(p.released)
	p.SetDelay(delay)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(ctx, client) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		cancel()
		wg.Wait()
	})
	return p
}

// SetDelay holds each reply from now on back by delay.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// HoldReplies lets commands through, and keeps their replies until release is called.
func (p *Proxy) HoldReplies() (release func()) {
	released := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = released
	return sync.OnceFunc(func() { close(released) })
}

// LoseNextReply lets the next script run, and cuts its connection in place of the reply.
func (p *Proxy) LoseNextReply() { p.loseReply.Store(true) }

// Cut closes the open connections, with whatever is on its way.
func (p *Proxy) Cut() { p.eachLink(func(l *link) { l.hangUp() }) }

// Forget drops the open connections without telling their clients, as a load
// balancer drops idle ones. Each is closed when its client next writes.
func (p *Proxy) Forget() { p.eachLink(func(l *link) { l.forgotten.Store(true) }) }

// Silence makes the open connections lose everything for good, as they do when
// a host dies. New ones work.
func (p *Proxy) Silence() { p.eachLink(func(l *link) { l.silent.Store(true) }) }

// Retarget cuts the open connections and sends new ones to another server, as a
// hosted service's endpoint does in a failover.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	p.target = target
	p.mu.Unlock()
	p.Cut()
}

func (p *Proxy) eachLink(visit func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		visit(l)
	}
}

type chunk struct {
	data []byte
	due  time.Time
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })

	l := &link{hangUp: hangUp}
	p.mu.Lock()
	p.links[l] = true
	target := p.target
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()

	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		defer hangUp()
		read(client, func(data []byte) { p.forward(l, server, data) })
	})
	replies := make(chan chunk, 1024)
	wg.Go(func() {
		defer close(replies)
		read(server, func(data []byte) {
			replies <- chunk{bytes.Clone(data), time.Now().Add(time.Duration(p.delay.Load()))}
		})
	})
	for c := range replies {
		if l.doomed.Load() {
			hangUp()
			continue
		}
		p.await(ctx, c.due)
		if !l.silent.Load() {
			_, _ = client.Write(c.data)
		}
	}
	hangUp()
}

func (p *Proxy) forward(l *link, server net.Conn, data []byte) {
	if l.forgotten.Load() {
		l.hangUp()
		return
	}
	if l.silent.Load() {
		return
	}
	if bytes.Contains(data, []byte("eval")) && p.loseReply.CompareAndSwap(true, false) {
		l.doomed.Store(true)
	}
	_, _ = server.Write(data) // a broken connection ends the reads too
}

// await returns once a reply is due and no longer held.
func (p *Proxy) await(ctx context.Context, due time.Time) {
	time.Sleep(time.Until(due))
	p.mu.Lock()
	released := p.released
	p.mu.Unlock()
	select {
	case <-released:
	case <-ctx.Done():
	}
}

func read(conn net.Conn, each func([]byte)) {
	buf := make([]byte, 32<<10)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		each(buf[:n])
	}
}
