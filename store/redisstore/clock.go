package redisstore

import (
	"sync"
	"time"
)

const (
	// Two clocks drift apart by less than one part in this many.
	maxDrift = 10_000
	// A link's quickest round trip is remembered this long, unless a quicker one comes.
	latencyLasts = 10 * time.Second
)

// A reading ties Redis's clock to ours: when a call was sent, Redis's time was no
// later than what the call went on to read. So a deadline that is worked out from
// it is never early, and is late by less than that round trip.
type reading struct {
	sent  time.Time // zero if there is no reading
	redis time.Time
}

func newReading(sent time.Time, unixMilli int64) reading {
	return reading{sent: sent, redis: time.UnixMilli(unixMilli + 1)} // the script rounds down
}

func (r reading) known() bool { return !r.sent.IsZero() }

// at returns the latest that Redis's time can be at one of our instants.
func (r reading) at(t time.Time) time.Time { return r.redis.Add(t.Sub(r.sent)) }

// link is what round trips have shown of one server: its clock, and how far away it is.
type link struct {
	mu        sync.Mutex
	clock     reading
	latency   time.Duration
	latencyAt time.Time
}

// observe takes the reading of a call that was answered at received.
func (l *link) observe(r reading, received time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The tighter reading is that of the quicker trip, or of a clock that has gone back.
	drift := r.sent.Sub(l.clock.sent) / maxDrift
	tighter := !r.redis.After(l.clock.at(r.sent).Add(drift))
	jumpedAhead := r.redis.After(l.clock.at(received).Add(time.Millisecond))
	if !l.clock.known() || tighter || jumpedAhead {
		l.clock = r
	}
	took := received.Sub(r.sent)
	if took <= l.latency || received.Sub(l.latencyAt) > latencyLasts {
		l.latency = took
		l.latencyAt = received
	}
}

// state returns the best reading, and the quickest recent round trip.
func (l *link) state() (clock reading, latency time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clock, l.latency
}
