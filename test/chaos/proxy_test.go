package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// damage is what a proxy does to its traffic. The zero value forwards it unharmed.
type damage struct {
	delay        time.Duration // each piece of data is held for up to this long
	holdRequests time.Duration // each request is held this long, while those of other connections pass it
	dropRequests bool
	dropReplies  bool
	cutOneIn     int  // one piece in so many closes its connection instead
	refuse       bool // open connections are closed, and new ones refused
}

// proxy carries one instance's connections to all servers, over loopback.
type proxy struct {
	listener net.Listener
	damage   atomic.Pointer[damage]
	wg       sync.WaitGroup

	mu     sync.Mutex
	random *rand.Rand
	conns  map[net.Conn]bool // true once it has lost data
}

func startProxy(t *testing.T, seed uint64) *proxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{listener: listener, random: rand.New(rand.NewPCG(seed, 0)), conns: map[net.Conn]bool{}}
	p.set(damage{})
	t.Cleanup(func() {
		p.set(damage{refuse: true})
		_ = listener.Close()
		p.wg.Wait()
	})
	return p
}

// set replaces the damage. It closes the connections that have lost data, as TCP would in the end.
func (p *proxy) set(d damage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.damage.Store(&d)
	for conn, broken := range p.conns {
		if broken || d.refuse {
			_ = conn.Close()
		}
	}
}

// dial is a client's Dialer. It holds the lock, so that it accepts its own connection.
func (p *proxy) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.damage.Load().refuse {
		return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("no route to host")}
	}
	ctx = context.WithoutCancel(ctx) // a cancelled dial could leave its connection for the next one to accept
	server, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, p.listener.Addr().String())
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	client, err := p.listener.Accept()
	if err != nil {
		return nil, errors.Join(err, server.Close(), conn.Close())
	}
	p.conns[client], p.conns[server] = false, false
	p.wg.Go(func() { p.forward(client, server, true) })
	p.wg.Go(func() { p.forward(server, client, false) })
	return conn, nil
}

func (p *proxy) forward(from, to net.Conn, requests bool) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, from)
		_, _ = from.Close(), to.Close()
	}()
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		p.mu.Lock()
		d := p.damage.Load()
		broken := p.conns[from] || requests && d.dropRequests || !requests && d.dropReplies
		p.conns[from] = broken
		cut, delay := d.cutOneIn > 0 && p.random.IntN(d.cutOneIn) == 0, time.Duration(p.random.Int64N(int64(d.delay)+1))
		p.mu.Unlock()
		if cut {
			return
		}
		if requests {
			delay += d.holdRequests
		}
		if !broken {
			time.Sleep(delay)
			_, _ = to.Write(buf[:n]) // a broken connection ends the reads too
		}
	}
}
