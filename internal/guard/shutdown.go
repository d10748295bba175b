package guard

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const shutdownPoll = 5 * time.Millisecond

// calls counts the decisions and writes that are on their way. It has two counters, so
// that Shutdown can wait for the earlier calls while later ones go on.
type calls struct {
	turns    atomic.Uint32
	counters [2]atomic.Int64
}

// begin counts a call, and returns the counter to take it off again.
func (c *calls) begin() *atomic.Int64 {
	counter := &c.counters[c.turns.Load()%2]
	counter.Add(1)
	return counter
}

// earlier returns the counter of the calls so far, which gets no more.
func (c *calls) earlier() *atomic.Int64 { return &c.counters[(c.turns.Add(1)-1)%2] }

// Begin makes Shutdown wait until 1 is taken off the counter that it returns.
func (g *Guard) Begin() *atomic.Int64 { return g.calls.begin() }

// Shutdown stops the work that is running, writes the backlogs as fast as the store takes
// them, and leaves the fleet. If ctx ends first, it may be called again.
func (g *Guard) Shutdown(ctx context.Context) error {
	g.writer.shutdowns.Add(1)
	defer g.writer.shutdowns.Add(-1)
	defer g.logDropped()
	g.writeWithin(0)
	g.stopWork()

	// A decision that was on its way may start more work.
	for range g.calls.counters {
		if err := g.await(ctx, g.calls.earlier().Load); err != nil {
			return err
		}
	}
	g.stopWork()
	if err := g.await(ctx, g.waiting); err != nil {
		return err
	}
	_ = g.leave(ctx) // the entry also ends by itself
	return nil
}

// waiting reads its counters in the order in which work moves, so that none is missed on its way.
func (g *Guard) waiting() int64 { return g.finishing.Load() + g.memory.unwritten.Load() }

// await waits until nothing is left, and meanwhile probes failing servers without a pause.
func (g *Guard) await(ctx context.Context, left func() int64) error {
	for left() > 0 {
		g.breaker.probeNow()
		select {
		case <-time.After(shutdownPoll):
		case <-ctx.Done():
			return fmt.Errorf("%d charges and corrections were not written: %w", max(1, g.waiting()), ctx.Err())
		}
	}
	return nil
}
