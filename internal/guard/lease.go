package guard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// ErrLeaseEnded is wrapped by the error for work whose slot may have gone to another.
var ErrLeaseEnded = errors.New("the slot's lease has ended")

// Lease keeps the slots and the progress of running work. It is safe for concurrent use.
type Lease struct {
	guard *Guard
	stop  func()
	every time.Duration
	held  []held

	mu    sync.Mutex
	timer *time.Timer // nil once the work has ended, or if nothing needs renewing
	// renewing is closed when the last renewal has ended, which a release must not overtake.
	renewing chan struct{}
}

// held is one charge of a Lease. It shares nothing with the Charge but the entry.
type held struct {
	terms terms
	entry *entry
}

// leases is the work that is running.
type leases struct {
	mu      sync.Mutex
	running map[*Lease]struct{}
}

// Hold renews the slots and the progress of an admission until [Lease.End]. If Shutdown
// comes first, it calls stop on another goroutine.
func (g *Guard) Hold(charges []*Charge, stop func()) (*Lease, error) {
	l := &Lease{guard: g, stop: stop, every: forever}
	now := g.now()
	var age time.Duration
	for _, c := range charges {
		length := store.ProgressLease
		switch {
		case !c.charged() || c.Cost == 0:
			continue
		case c.Key.Kind == store.InFlight:
			length = c.Lease
			if now-c.at >= length && !c.DryRun {
				return nil, fmt.Errorf("%w: it was %v, and the decision is %v old", ErrLeaseEnded, length, (now - c.at).Round(time.Millisecond))
			}
		case !c.InProgress:
			continue
		}
		age = max(age, now-c.at)
		l.every = min(l.every, length/3)
		l.held = append(l.held, g.hold(c))
	}

	if len(l.held) > 0 {
		l.mu.Lock()
		l.timer = time.AfterFunc(l.every-age, l.renew)
		l.mu.Unlock()
	}
	g.leases.add(l)
	return l, nil
}

// Track is for an admission whose work may never be run. It renews nothing, but until its
// slots' leases are over, Shutdown calls stop. It returns nil if there are no slots.
func (g *Guard) Track(charges []*Charge, stop func()) *Lease {
	var longest time.Duration
	for _, c := range charges {
		longest = max(longest, c.Lease)
	}
	if longest == 0 {
		return nil
	}
	l := &Lease{guard: g, stop: stop}
	g.leases.add(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(longest, l.End)
	return l
}

func (all *leases) add(l *Lease) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running == nil {
		all.running = map[*Lease]struct{}{}
	}
	all.running[l] = struct{}{}
}

func (g *Guard) hold(c *Charge) held {
	s := g.memory.shard(c.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	h := held{terms: c.terms()}
	h.entry = g.entryOf(c, &h.terms)
	return h
}

// End stops the renewals, and waits for the reply or the deadline of one that is on its
// way. It does nothing on nil, or a second time.
func (l *Lease) End() {
	if l == nil {
		return
	}
	l.mu.Lock()
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	renewing := l.renewing
	l.mu.Unlock()
	if renewing != nil {
		<-renewing
	}

	all := &l.guard.leases
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.running, l)
}

func (l *Lease) renew() {
	l.mu.Lock()
	if l.timer == nil {
		l.mu.Unlock()
		return
	}
	renewing := make(chan struct{})
	defer close(renewing)
	l.renewing = renewing
	l.timer.Reset(l.every)
	l.mu.Unlock()

	g := l.guard
	var writes []write
	for i := range l.held {
		writes = g.appendRenewal(writes, &l.held[i])
	}
	_ = g.send(g.detach(context.Background()), writes) // what fails is sent when the store is back
}

func (g *Guard) appendRenewal(writes []write, h *held) []write {
	t := &h.terms
	e := h.entry
	s := g.memory.shard(t.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := g.now()
	switch {
	case t.Key.Kind == store.InFlight && e.want > 0:
		e.end = now + t.lease
		e.set(closed|unanswered, false) // a slot that was reset or dropped is taken again
	case e.is(inProgress):
		e.progressEnd = now + store.ProgressLease
	default:
		return writes
	}
	e.set(renewal, true)
	if e.is(listed) {
		return writes
	}
	return e.appendWrite(writes, s, write{terms: t}, now)
}

// stopWork starts to end all work that is running.
func (g *Guard) stopWork() {
	all := &g.leases
	all.mu.Lock()
	defer all.mu.Unlock()
	for l := range all.running {
		g.finishing.Add(1)
		go func() {
			defer g.finishing.Add(-1)
			l.stop()
		}()
	}
	clear(all.running)
}
