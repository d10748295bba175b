package guard

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// tripAt failures in a row stop decisions from waiting on a server.
	tripAt = 3

	probeEvery = 200 * time.Millisecond
	// probeFor is how long probes go on after the last call that wanted the
	// server. Then they stop, so that an idle limiter does nothing, and the next
	// call tries the server itself.
	probeFor = 10 * time.Second

	// An outage that starts within flapping of the last one's end is logged as
	// over only after calm without a failure, so that a flaky link is one outage.
	flapping = 5 * time.Second
	calm     = time.Second
)

// breaker tracks the servers that are failing, and logs their outages.
type breaker struct {
	logger func() *slog.Logger
	probe  func(store.Owner) error
	server func(store.Owner) string
	// recovered is told that a failing server has taken a write.
	recovered func()

	failing atomic.Int32  // len(outages), to keep the lock off the healthy path
	serial  atomic.Uint64 // counts failures
	mu      sync.Mutex
	outages map[string]*outage
	lastEnd time.Time
}

// outage is one server's, from its first failure to a write that succeeds.
// Reads prove nothing: they succeed on a replica and at maxmemory.
type outage struct {
	cause     error
	owner     store.Owner // of a count that failed, to aim probes at
	failures  int         // in a row
	serial    uint64      // of the last one
	probing   bool
	nextProbe *time.Timer
	silent    bool // it is another outage under a new name
	calm      time.Duration

	began, lastFailed, lastWanted time.Time
}

// tripped returns why the server is not to be waited on, or nil.
func (b *breaker) tripped(server string) error {
	if b.failing.Load() == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.outages[server]
	if o == nil || !o.probing {
		return nil
	}
	o.lastWanted = time.Now()
	if o.failures < tripAt {
		return nil
	}
	return o.cause
}

// ready reports whether the server has answered since it last failed. If not, it
// keeps the probes going, so that this is found out even without decisions.
func (b *breaker) ready(server string) bool {
	if b.failing.Load() == 0 {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.outages[server]
	if o == nil || o.failures == 0 {
		return true
	}
	b.want(server, o)
	return false
}

// failed notes the failure of a call. began is b.serial from before the call:
// calls that were out together and fail with an error, as when their connection
// is cut, are one failure. Timeouts all count, so that few callers have to wait.
func (b *breaker) failed(server string, owner store.Owner, began uint64, timedOut bool, cause error) {
	now := time.Now()
	b.mu.Lock()
	o, known := b.outages[server]
	if !known {
		// A cluster stops naming a master once it has marked it as failed.
		o = &outage{began: now, silent: server == "" && len(b.outages) > 0}
		if now.Sub(b.lastEnd) < flapping {
			o.calm = calm
		}
		b.outages[server] = o
		b.failing.Add(1)
	}
	o.cause = cause
	o.owner = owner
	o.lastFailed = now
	b.want(server, o)
	if timedOut || began >= o.serial {
		o.serial = b.serial.Add(1)
		// If only one connection has hung, a probe now ends the trip in a round trip.
		o.failures++
		if o.failures == tripAt && o.nextProbe.Stop() {
			o.nextProbe.Reset(0)
		}
	}
	b.mu.Unlock()
	if !known && !o.silent {
		b.log(server).Error("ratelimit: outage started; the outage policy decides", "cause", cause.Error())
	}
}

// wrote notes that a write has succeeded on a server. That also ends the outage of
// a server that nobody asks for any more, if its counts have moved to this one.
func (b *breaker) wrote(server string) {
	if b.failing.Load() == 0 {
		return
	}
	now := time.Now()
	ended := map[string]*outage{}
	b.mu.Lock()
	for name, o := range b.outages {
		if name != server && (o.probing || b.server(o.owner) != server) {
			continue
		}
		o.failures = 0
		if now.Sub(o.lastFailed) >= o.calm {
			delete(b.outages, name)
			b.lastEnd = now
			ended[name] = o
			b.failing.Add(-1)
		}
	}
	b.mu.Unlock()
	b.recovered()
	for name, o := range ended {
		if !o.silent {
			b.log(name).Info("ratelimit: outage ended; decisions are exact again", "lasted", now.Sub(o.began).Round(time.Millisecond))
		}
	}
}

// want keeps a server's probes going, or starts them again. b.mu is held.
func (b *breaker) want(server string, o *outage) {
	o.lastWanted = time.Now()
	if !o.probing {
		o.probing = true
		b.probeLater(server, o)
	}
}

// keepProbing wants every server that is failing.
func (b *breaker) keepProbing() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for server, o := range b.outages {
		b.want(server, o)
	}
}

// probeNow brings forward the next probe of every server that is failing.
func (b *breaker) probeNow() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for server, o := range b.outages {
		b.want(server, o)
		if o.nextProbe.Stop() {
			o.nextProbe.Reset(0)
		}
	}
}

// probeLater uses a timer, so that no goroutine waits between probes.
func (b *breaker) probeLater(server string, o *outage) {
	owner := o.owner
	o.nextProbe = time.AfterFunc(probeEvery, func() {
		b.mu.Lock()
		o.probing = b.outages[server] == o && time.Since(o.lastWanted) < probeFor
		wanted := o.probing
		b.mu.Unlock()
		if !wanted {
			return
		}
		err := b.probe(owner)
		if err == nil {
			b.wrote(server)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if err != nil {
			o.cause = err
			o.lastFailed = time.Now()
			o.failures++
		}
		if b.outages[server] == o {
			b.probeLater(server, o)
		}
	})
}

func (b *breaker) log(server string) *slog.Logger {
	if server == "" {
		return b.logger()
	}
	return b.logger().With("server", server)
}
