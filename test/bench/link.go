package main

import (
	"bytes"
	"context"
	"net"
	"syscall"
	"time"
)

// link adds a fixed time to each round trip of the connections that it dials. As on a
// network, a write does not wait for the one before it to arrive.
type link struct {
	delay   time.Duration
	packets chan packet
	closed  chan struct{}
}

type packet struct {
	to   net.Conn
	data []byte
	due  time.Time
}

func newLink(delay time.Duration) *link {
	l := &link{delay: delay, packets: make(chan packet, 1<<14), closed: make(chan struct{})}
	go l.deliver()
	run.Cleanup(func() { close(l.closed) })
	return l
}

func (l *link) deliver() {
	t := newTimer()
	defer t.close()
	for {
		select {
		case p := <-l.packets:
			t.sleepUntil(p.due)
			_, _ = p.to.Write(p.data) // the reader sees the failure
		case <-l.closed:
			return
		}
	}
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &delayedConn{socket: conn.(socket), link: l}, nil
}

// socket lets a client check a pooled connection, as it would without the link.
type socket interface {
	net.Conn
	syscall.Conn
}

type delayedConn struct {
	socket
	link *link
}

func (c *delayedConn) Write(data []byte) (int, error) {
	c.link.packets <- packet{to: c.socket, data: bytes.Clone(data), due: time.Now().Add(c.link.delay)}
	return len(data), nil
}
