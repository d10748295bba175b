package redisstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// A check has this long for each read, or until its callers' deadline if that is later.
const checkWithin = time.Second

// longExpired is the deadline of a call that is only to read Redis's clock.
const longExpired = 1

// A batch is the jobs of one round trip.
type batch struct {
	queue    *queue
	jobs     []*job
	number   uint64
	start    time.Time
	doubtful bool // the server has been silent for a while

	connected atomic.Bool // go-redis has begun to write it
	heard     bool        // the server has answered
	exhausted bool        // the client has reached its MaxActiveConns

	mu        sync.Mutex
	withdrawn bool // it has handed its jobs back, and must not touch them again
	calls     []*call
	deadline  time.Time // the last of the jobs'
	conns     *connections
	depth     int  // of its connection in conns
	stale     bool // that connection may have been closed
}

// A call is one run of the script, for one or more jobs. It is also the script's
// input, which go-redis marshals only once it has a connection. That tells a call
// that was never written from one whose reply was lost.
type call struct {
	batch    *batch
	jobs     []*job
	requests []*request
	crowds   []crowd
	weight   int

	cmd        unrepeated
	input      []byte
	readsClock bool      // that is all it does, since its deadlines have passed
	sent       time.Time // zero until it is written
	emptied    bool      // it was written without its input, and so did nothing
}

// send makes the round trip, and leaves each call's reply or error in its command.
// It takes another round trip if the connection is in doubt, and another if Redis has lost the script.
func (b *batch) send() {
	parent, stem := b.prepare()
	if parent == nil {
		return
	}
	// With a job's values the round trip shows in a request's trace. No caller's deadline may cut it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), replyWithin)
	defer cancel()

	if stem != "" {
		err := b.check(ctx, stem)
		b.replan() // callers may have gone meanwhile
		if err != nil {
			b.encode(ctx)
			b.fail(b.calls, err)
			return
		}
	}
	if !b.encode(ctx) {
		return
	}
	b.process(ctx, b.calls)

	var again []*call
	for _, c := range b.calls {
		if isMissingScript(c.cmd.Err()) && !c.emptied {
			c.cmd = newEval(ctx, withSource(c.cmd.Args(), countsScript))
			c.sent = time.Time{}
			again = append(again, c)
		}
	}
	if again != nil {
		b.process(ctx, again)
	}
}

// prepare plans the calls, and returns the context of a job if there is anything to
// send. If the connection is to be checked first, it also returns a key to do that with.
func (b *batch) prepare() (ctx context.Context, stem string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.plan()
	if len(b.calls) == 0 {
		return nil, ""
	}
	first := b.calls[0].jobs[0]
	if b.doubtful || b.conns.idle(b.start) && b.hasTimeToCheck() {
		stem = b.queue.layout.stem(first.request.owner())
	}
	return first.ctx, stem
}

func (b *batch) replan() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.plan()
}

// plan shares the jobs out over as few calls as the server and their weight allow.
func (b *batch) plan() {
	b.calls = nil
	oneServer := b.queue.endpoint.oneServer()
	for n, j := range b.jobs {
		if j.abandoned() {
			continue
		}
		weight := j.request.weight()
		at := slices.IndexFunc(b.calls, func(c *call) bool {
			first := c.jobs[0]
			return c.weight+weight <= maxCallWeight && !j.alone && !first.alone &&
				(oneServer || j.request.owner() == first.request.owner())
		})
		if at < 0 {
			c := &call{batch: b}
			if oneServer {
				c.jobs = make([]*job, 0, min(len(b.jobs)-n, maxCallWeight))
			}
			at = len(b.calls)
			b.calls = append(b.calls, c)
		}
		c := b.calls[at]
		c.jobs = append(c.jobs, j)
		c.weight += weight
		if deadline := b.deadlineOf(j); deadline.After(b.deadline) {
			b.deadline = deadline
		}
	}
	b.conns = b.queue.singles
	if len(b.calls) > 1 {
		b.conns = b.queue.pipelines
	}
}

// deadlineOf returns when a job expires: at the latest, when its reply is no longer waited for.
func (b *batch) deadlineOf(j *job) time.Time {
	last := b.start.Add(replyWithin)
	if deadline, ok := j.ctx.Deadline(); ok && deadline.Before(last) {
		return deadline
	}
	return last
}

// hasTimeToCheck reports whether the callers can afford another round trip.
// The first call needs no check, since it only reads the clock.
func (b *batch) hasTimeToCheck() bool {
	clock, latency := b.queue.link.state()
	return clock.known() && 3*latency < time.Until(b.deadline)
}

// check tries the connection that the batch will get with a harmless read. Unlike a script,
// that can be given up early, so a hung server ties up no further connection for long.
func (b *batch) check(ctx context.Context, stem string) error {
	client := patient(b.queue.client, max(checkWithin, time.Until(b.deadline)))
	err := process(ctx, client, b.conns != b.queue.singles, newCheck(ctx, stem))
	b.heard = err == nil || isReply(err)
	if b.heard {
		b.conns.checked()
		return nil
	}
	return err
}

// encode gives each call its command, and reports whether there is any.
func (b *batch) encode(ctx context.Context) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.withdrawn {
		return false
	}
	clock, _ := b.queue.link.state()
	now := b.start
	if clock.known() {
		now = clock.at(now)
	}
	for _, c := range b.calls {
		c.readsClock = !clock.known()
		c.requests = make([]*request, len(c.jobs))
		for i, j := range c.jobs {
			j.request.deadline = b.deadlineInRedis(j, clock)
			c.requests[i] = &j.request
		}
		c.crowds = crowds(c.requests)
		args := append(make([]any, 0, c.weight+firstKeyAt+2), evalsha, countsDigest)
		args = b.queue.layout.encode(args, c.requests, c.crowds, now.UnixMilli())
		input := firstKeyAt + args[firstKeyAt-1].(int)
		c.input = args[input].([]byte)
		args[input] = c
		if c.readsClock {
			args = withSource(args, countsScript) // a server that is new to us may well lack it
		}
		c.cmd = newEval(ctx, args)
	}
	return len(b.calls) > 0
}

// These are boxed once, and not for each call.
var evalsha, countsDigest any = "evalsha", countsScript.sha

// deadlineInRedis returns a job's deadline in Unix milliseconds on Redis's clock.
func (b *batch) deadlineInRedis(j *job, clock reading) int64 {
	if !clock.known() {
		return longExpired
	}
	deadline := b.deadlineOf(j)
	last := clock.at(deadline).UnixMilli()
	if j.clock.known() {
		last = max(last, j.clock.at(deadline).UnixMilli())
	}
	return last
}

// process sends calls in one round trip.
func (b *batch) process(ctx context.Context, calls []*call) {
	client := patient(b.queue.client, b.queue.patience)
	var err error
	if len(calls) == 1 {
		err = client.Process(ctx, calls[0].cmd)
	} else {
		err = b.pipeline(ctx, client, calls)
	}
	b.heard = err == nil || isReply(err)
	if b.connected.Load() {
		b.conns.release(b.depth, b.heard)
		b.depth = noDepth
	}
	if err != nil {
		b.fail(calls, err)
	}
}

// pipeline sends several calls. If they might have been one, it finds that out on the way.
func (b *batch) pipeline(ctx context.Context, client redis.UniversalClient, calls []*call) error {
	cmds := make([]redis.Cmder, len(calls))
	for i, c := range calls {
		cmds[i] = c.cmd
	}
	e := b.queue.endpoint
	if !e.probeIsDue() {
		return process(ctx, client, true, cmds...)
	}
	p := e.newProbe(ctx)
	err := process(ctx, client, true, append(cmds, p.commands()...)...)
	if err == nil || isReply(err) {
		e.learnFrom(p)
	}
	return err
}

// fail gives the error to the calls that have neither a reply nor an error, as a pipeline may leave them.
func (b *batch) fail(calls []*call, err error) {
	b.exhausted = errors.Is(err, redis.ErrPoolExhausted)
	for _, c := range calls {
		if c.cmd.StringCmd != nil && c.cmd.Err() == nil && c.cmd.Val() == "" {
			c.cmd.SetErr(err)
		}
	}
}

// withdraw returns the jobs for another batch to send, unless this one has a connection.
// It goes on connecting, so that the pool grows all the same.
func (b *batch) withdraw() []*job {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.connected.Load() {
		return nil
	}
	jobs := b.jobs
	b.jobs = nil
	b.withdrawn = true
	return jobs
}

// MarshalBinary decides whether the call takes effect. It does not if a caller has gone, who was
// told that it never would, or if the connection is in doubt. An error here would cost the connection.
func (c *call) MarshalBinary() ([]byte, error) {
	b := c.batch
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.connected.Swap(true) {
		b.depth, b.stale = b.conns.acquire()
		b.stale = b.stale && b.hasTimeToCheck()
	}
	if c.sent.IsZero() {
		c.sent = time.Now()
		c.emptied = b.withdrawn || !c.readsClock && (b.stale || !c.markWritten())
	}
	if c.emptied {
		return nil, nil
	}
	return c.input, nil
}

func (c *call) markWritten() bool {
	return !slices.ContainsFunc(c.jobs, func(j *job) bool { return !j.markWritten() })
}

// String is for the client's hooks, which may print a command's arguments.
func (c *call) String() string { return strconv.QuoteToASCII(string(c.input)) }

// answer gives each job its outcome. The batch has left the queue, so nothing withdraws it now.
func (b *batch) answer() {
	if b.withdrawn {
		return
	}
	for _, c := range b.calls {
		results, clock, err := c.decode()
		for i, j := range c.jobs {
			var o outcome
			if !c.readsClock && clock.redis.UnixMilli() > j.request.deadline {
				o.clock = clock
			}
			switch {
			case err == nil:
				o.result = results[i]
			case j.request.mode == store.Peek:
				o.err = notApplied{err}
			default:
				o.err = err
			}
			j.done <- o
		}
	}
}

// decode returns the result of each job, or the error of them all.
func (c *call) decode() ([]result, reading, error) {
	reply, err := c.cmd.Result()
	if c.emptied && (err == nil || isReply(err)) {
		return nil, reading{}, errSendAgain
	}
	if err != nil {
		return nil, reading{}, c.classify(err)
	}
	q := c.batch.queue
	now, results, err := q.layout.decode(reply, c.requests, c.crowds)
	if err != nil {
		return nil, reading{}, explain(err)
	}
	sent := c.sent
	if sent.IsZero() {
		sent = c.batch.start // one of the client's hooks has answered
	}
	clock := newReading(sent, now)
	q.link.observe(clock, time.Now())
	return results, clock, nil
}

// classify turns the error of a call into one that another attempt avoids, or into
// one that gives the cause and says whether nothing was written.
func (c *call) classify(err error) error {
	b := c.batch
	harmless := c.sent.IsZero() || c.emptied || c.readsClock
	switch {
	case isClosed(err) && harmless:
		// A first call that was never written has failed in the handshake, and so on a new connection.
		if (!c.readsClock || !c.sent.IsZero()) && b.conns.foundClosed() {
			return errSendAgain
		}
		return explain(notApplied{hungUp{err}})
	case isCrossSlot(err) && c.mixesOwners():
		return errCrossSlot
	case redis.HasErrorPrefix(err, "TRYAGAIN") && len(c.jobs) > 1:
		return errSendAlone
	case redis.HasErrorPrefix(err, "TRYAGAIN"):
		return errMigrating
	// A key expired under the script while its slot was migrating. With more
	// keys than one, an earlier write may have been made.
	case isReply(err) && strings.Contains(err.Error(), "non local key") && c.cmd.Args()[firstKeyAt-1] == 1 && len(c.jobs) == 1 && c.requests[0].records() == 1:
		return errMigrating
	case harmless, wroteNothing(err), len(b.calls) == 1 && failedOperation(err) == "write":
		return explain(notApplied{err})
	case errors.Is(err, context.DeadlineExceeded):
		return errNoReply
	}
	return explain(err)
}

func (c *call) mixesOwners() bool {
	owner := c.requests[0].owner()
	return slices.ContainsFunc(c.requests, func(r *request) bool { return !r.hasOnly(owner) })
}
