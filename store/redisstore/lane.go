package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// With three round trips out, Redis has a batch waiting while the callers of
	// the last one are answered. More would only make the batches smaller, unless
	// the link is slow.
	eagerFlights = 3
	// Each further flight needs the last one to have been out twice as long,
	// from slowLink to hungLink. So a slow link gets several, while a hung server
	// collects them slowly and leaves some for the probe that finds it back.
	slowLink   = time.Millisecond
	hungLink   = 256 * slowLink
	maxFlights = 32

	// A flight takes half of the queue, within these bounds. If it took all, the
	// callers would move in one herd, and Redis and this process would take turns.
	minFlightJobs = 24
	maxFlightJobs = 512
)

// job is one store call on its way through a lane.
type job struct {
	take    store.TakeRequest
	changes []store.Change // in place of take

	slotted bool // may share a script call only with jobs of the same owner
	alone   bool // may not share one

	// Jobs that ask the same in one call are a list. The first knows its length and end.
	twin, last *job
	times      int

	ctx  context.Context
	done chan answer // never blocks
}

func (j *job) size() int { return len(j.take.Charges) + len(j.changes) }

func (j *job) key(i int) *store.Key {
	if j.changes != nil {
		return &j.changes[i].Key
	}
	return &j.take.Charges[i].Key
}

// lane batches the jobs for one server. Jobs that arrive while its flights are
// out leave together on the next. Flights run on their own goroutines, which end
// with the queue, because by default a context does not bound go-redis's reads.
type lane struct {
	client   redis.UniversalClient
	layout   layout
	punctual bool      // a deadline does bound this client
	answered sync.Pool // of jobs to use again

	mu       sync.Mutex
	queue    []*job
	flights  int
	lastLeft time.Time
}

func (l *lane) do(ctx context.Context, want job) answer {
	j, _ := l.answered.Get().(*job)
	if j == nil {
		j = &job{done: make(chan answer, 1)}
	}
	want.ctx, want.done = ctx, j.done
	*j = want
	l.submit(j)

	var a answer
	select {
	case a = <-j.done:
	case <-ctx.Done():
		select {
		case a = <-j.done: // both came while this goroutine waited for a CPU
		default:
			return answer{err: ctx.Err()} // a flight may still hold the job
		}
	}
	l.answered.Put(j)
	return a
}

func (l *lane) submit(j *job) {
	l.mu.Lock()
	if l.punctual && l.flights == 0 {
		if _, bounded := j.ctx.Deadline(); bounded {
			// Waking another thread would take as long as a round trip on loopback.
			l.flights++
			l.mu.Unlock()
			l.carry([]*job{j})
			if jobs := l.board(); jobs != nil {
				go l.fly(jobs)
			}
			return
		}
	}
	defer l.mu.Unlock()
	// Behind a hung server nothing else would empty the queue.
	for len(l.queue) > 0 && l.queue[0].ctx.Err() != nil {
		l.queue[0], l.queue = nil, l.queue[1:]
	}
	l.queue = append(l.queue, j)
	if extra := l.flights - eagerFlights; extra < 0 ||
		l.flights < maxFlights && time.Since(l.lastLeft) >= min(slowLink<<extra, hungLink) {
		l.flights++
		l.lastLeft = time.Now()
		go func() { l.fly(l.board()) }()
	}
}

func (l *lane) fly(jobs []*job) {
	for ; jobs != nil; jobs = l.board() {
		l.carry(jobs)
	}
}

func (l *lane) carry(jobs []*job) {
	ctx, cancel := flightContext(jobs)
	defer cancel()
	send(ctx, l.client, l.layout, plan(jobs))
}

// board takes a flight's next jobs, leaving out those whose callers have gone.
// If there are none it ends the flight.
func (l *lane) board() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs := l.queue[:0]
	for seats := min(max(len(l.queue)/2, minFlightJobs), maxFlightJobs); len(l.queue) > 0 && len(jobs) < seats; l.queue = l.queue[1:] {
		if j := l.queue[0]; j.ctx.Err() == nil {
			jobs = append(jobs, j)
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
