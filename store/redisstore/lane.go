package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// Two round trips overlap Redis's work with ours. More would only make the
	// batches smaller, unless the link is slow.
	eagerFlights = 2
	// Each further flight needs the last one to have been out twice as long,
	// from slowLink to hungLink. So a slow link gets several, while a hung server
	// collects them slowly and leaves some for the probe that finds it back.
	slowLink   = 2000 * time.Microsecond
	hungLink   = 128 * slowLink
	maxFlights = 32

	maxFlightCharges = 8 * maxCallCharges
)

// job is one store call on its way through a lane.
type job struct {
	script  *script
	take    store.TakeRequest // for takeScript
	changes []store.Change    // for adjustScript
	keys    []jobKey
	fewKeys [1]jobKey // backs keys, usually

	slotted bool // may share a script call only with jobs of the same owner
	alone   bool // may not share one

	ctx   context.Context
	done  chan struct{} // closed once reply or err is set
	reply string
	err   error
}

type jobKey struct {
	text  string
	owner store.Owner

	index  int  // in the script call's KEYS
	shared bool // with another job of the call
}

// lane batches the jobs for one server. Jobs that arrive while its flights are
// out leave together on the next. Flights run on their own goroutines, which
// end with the queue, because a context does not interrupt go-redis's reads.
type lane struct {
	client redis.UniversalClient

	mu       sync.Mutex
	queue    []*job
	flights  int
	lastLeft time.Time
}

func (l *lane) do(ctx context.Context, j *job) (string, error) {
	j.ctx, j.done = ctx, make(chan struct{})

	l.mu.Lock()
	// Behind a hung server nothing else would empty the queue.
	for len(l.queue) > 0 && l.queue[0].ctx.Err() != nil {
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	l.queue = append(l.queue, j)
	launch := l.mayLaunch()
	if launch {
		l.flights++
		l.lastLeft = time.Now()
	}
	l.mu.Unlock()
	if launch {
		go l.fly()
	}

	select {
	case <-j.done:
	case <-ctx.Done():
		select {
		case <-j.done: // both came while this goroutine waited for a CPU
		default:
			return "", ctx.Err()
		}
	}
	return j.reply, j.err
}

func (l *lane) mayLaunch() bool {
	extra := l.flights - eagerFlights
	return extra < 0 || l.flights < maxFlights && time.Since(l.lastLeft) >= min(slowLink<<extra, hungLink)
}

func (l *lane) fly() {
	for jobs := l.board(); jobs != nil; jobs = l.board() {
		ctx, cancel := flightContext(jobs)
		send(ctx, l.client, plan(jobs))
		cancel()
	}
}

// board takes the next flight's jobs, leaving out those whose callers have
// gone. If there are none it ends the flight.
func (l *lane) board() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs := l.queue[:0]
	for charges := 0; len(l.queue) > 0 && charges < maxFlightCharges; l.queue = l.queue[1:] {
		if j := l.queue[0]; j.ctx.Err() == nil {
			jobs, charges = append(jobs, j), charges+len(j.keys)
		}
	}
	if len(l.queue) == 0 {
		l.queue = nil
	}
	if len(jobs) == 0 {
		l.flights--
		return nil
	}
	l.lastLeft = time.Now()
	return jobs
}

// flightContext lasts as long as any of the jobs' callers may wait.
func flightContext(jobs []*job) (context.Context, context.CancelFunc) {
	if len(jobs) == 1 {
		return jobs[0].ctx, func() {}
	}
	var last time.Time
	for _, j := range jobs {
		deadline, ok := j.ctx.Deadline()
		if !ok {
			return context.Background(), func() {}
		}
		if deadline.After(last) {
			last = deadline
		}
	}
	return context.WithDeadline(context.Background(), last)
}
