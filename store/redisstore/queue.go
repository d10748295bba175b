package redisstore

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// maxBatches bounds the batches in progress on one server, and so their goroutines and connections.
	maxBatches = 32

	// On a near server three batches keep one waiting in Redis while the callers of the
	// last are answered. More would only be smaller, and a round trip costs as much as five decisions.
	nearBatches = 3
	// On a link that is slower than nearLink, waiting for a batch costs callers more than
	// that. Each further latencyPerBatch lets one more leave at once, up to eagerBatches.
	nearLink        = 200 * time.Microsecond
	latencyPerBatch = 50 * time.Microsecond
	eagerBatches    = 16
	// Each batch beyond those waits twice as long after the previous one, from firstGap up
	// to lastGap. So a server that hangs collects them slowly.
	firstGap = time.Millisecond
	lastGap  = 256 * firstGap

	// A batch takes half of the queue, within these bounds. If it took all, the
	// callers would all wait at once, and Redis and this process would take turns.
	minBatchJobs = 24
	maxBatchJobs = 512

	// A batch that has no connection this long after another came free gives its jobs back.
	slowConnect = 10 * time.Millisecond

	// For this long after a client has refused another connection, batches go one at a time.
	exhaustedFor = time.Second

	// replyWithin is how long a reply is waited for, whether or not its callers have gone.
	replyWithin = 30 * time.Second
	// A pool with no connection to spare cannot wait so long on one that may be dead.
	replyWithinSmallPool = 5 * time.Second
)

// An attempt is a request, and what earlier attempts have learned.
type attempt struct {
	request request
	alone   bool    // it may not share a script call
	clock   reading // from its own last reply, since each shard behind a proxy has its own clock
}

// An outcome is how an attempt has ended.
type outcome struct {
	result
	clock reading // set if Redis's time was past the attempt's deadline
}

// A job is an attempt in the queue or in a batch.
type job struct {
	attempt
	ctx   context.Context
	state atomic.Int32
	done  chan outcome // never blocks
}

// A job is either written or abandoned, whichever comes first.
const (
	jobWaiting int32 = iota
	jobWritten
	jobAbandoned
)

// markWritten reports whether the job may be written.
func (j *job) markWritten() bool {
	return j.state.CompareAndSwap(jobWaiting, jobWritten) || j.state.Load() == jobWritten
}

func (j *job) abandoned() bool { return j.state.Load() == jobAbandoned }

// awaitLate is the Wait of a job whose caller has gone.
func (j *job) awaitLate() ([]store.Answer, error) {
	select {
	case o := <-j.done:
		return o.answers, o.err
	case <-time.After(replyWithin): // the client may have no ReadTimeout
		return nil, errNoReply
	}
}

// A queue groups the jobs for one server: those that arrive while batches are in progress
// are sent together in the next. Batches run on goroutines that end with the queue, so
// that a reply is read even if its caller has gone.
type queue struct {
	client   redis.UniversalClient
	layout   layout
	endpoint *endpoint
	link     link
	// These are the same unless the client has a pool of its own for pipelines.
	singles, pipelines *connections

	limit    int // of batches in progress
	busy     int // what load may use of that; the rest is for finding a hung server working again
	patience time.Duration
	spare    sync.Pool // of jobs

	mu                   sync.Mutex
	waiting              []*job
	inProgress           []*batch
	batchedJobs          int    // in those batches
	lastSent, lastPassed uint64 // the highest numbers of a batch that has started, and of one that holds nobody up
	lastSentAt           time.Time
	silentSince          time.Time // when the first batch since the last reply started
	heardAt              time.Time // of that reply
	exhaustedAt          time.Time
	watching             bool // a call of recheck is due
}

func newQueue(client redis.UniversalClient, l layout, e *endpoint) *queue {
	pool := describePool(client)
	q := &queue{client: client, layout: l, endpoint: e, patience: replyWithin}
	q.singles = &connections{pool: pool}
	q.pipelines = q.singles
	if _, plain := client.(*redis.Client); !plain {
		q.pipelines = &connections{pool: pool}
	}
	q.limit = min(cmp.Or(pool.size, maxBatches), maxBatches)
	q.busy = q.limit - q.limit/4
	if q.busy == q.limit {
		q.patience = replyWithinSmallPool
	}
	return q
}

// do sends an attempt, and waits for its outcome or for the end of ctx.
func (q *queue) do(ctx context.Context, a *attempt) outcome {
	j, _ := q.spare.Get().(*job)
	if j == nil {
		j = &job{done: make(chan outcome, 1)}
	}
	j.attempt = *a
	j.ctx = ctx
	j.state.Store(jobWaiting)
	q.submit(j)

	var o outcome
	select {
	case o = <-j.done:
	case <-ctx.Done():
		select {
		case o = <-j.done: // both came while this goroutine waited for a CPU
		default:
			o.err = abandon(j)
			return o
		}
	}
	q.spare.Put(j)
	return o
}

// abandon returns the error for a job whose context has ended.
func abandon(j *job) error {
	if j.state.CompareAndSwap(jobWaiting, jobAbandoned) {
		return explain(notApplied{j.ctx.Err()})
	}
	return &store.Late{Wait: j.awaitLate}
}

func (q *queue) submit(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Behind a hung server nothing else empties the queue.
	for len(q.waiting) > 0 && q.waiting[0].abandoned() {
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
	}
	if q.waiting == nil && len(q.inProgress) > 0 {
		q.waiting = make([]*job, 0, minBatchJobs)
	}
	q.waiting = append(q.waiting, j)
	if q.due() {
		go q.work(q.dequeue())
	}
}

// work sends batches for as long as one is due.
func (q *queue) work(b *batch) {
	growStack(0)
	for b != nil {
		b.send()
		next := q.finish(b)
		b.answer()
		b = next
	}
}

// growStack gives a new goroutine the stack that go-redis will need, in one step and while
// there is nothing to copy. Left alone it would be doubled, and copied, several times a call.
//
//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}

// room returns how many batches may be in progress.
func (q *queue) room() int {
	if !q.exhaustedAt.IsZero() && time.Since(q.exhaustedAt) < exhaustedFor {
		return 1
	}
	return q.limit
}

// ahead returns how many batches a new one would follow. One that a later batch has
// overtaken may be hung, so it does not count, and no job waits for it.
func (q *queue) ahead() int { return int(q.lastSent - q.lastPassed) }

// eager returns how many batches may be ahead of one that leaves however small it is.
func (q *queue) eager() int {
	_, latency := q.link.state()
	return min(int((latency-nearLink)/latencyPerBatch), eagerBatches)
}

func (q *queue) worthSending() bool { return 2*len(q.waiting) >= q.batchedJobs }

// due reports whether the queue should not wait for a batch in progress to end.
func (q *queue) due() bool {
	ahead := q.ahead()
	if len(q.inProgress) >= q.room() {
		return false
	}
	if ahead == 0 {
		return true
	}
	gap := time.Since(q.lastSentAt)
	if gap >= lastGap {
		return true
	}
	if len(q.inProgress) >= q.busy {
		return false
	}
	if ahead < nearBatches && q.worthSending() {
		return true
	}
	// While batches have no connection, a further one would only wait behind them.
	if n := q.unconnected(); n >= nearBatches || n > 0 && q.singles.pool.hidden {
		return false
	}
	eager := q.eager()
	if ahead < eager {
		return true
	}
	return gap >= firstGap<<max(0, ahead-max(eager, nearBatches))
}

func (q *queue) unconnected() (n int) {
	for _, b := range q.inProgress {
		if !b.connected.Load() {
			n++
		}
	}
	return n
}

// dequeue starts a batch, or returns nil if nobody is waiting.
func (q *queue) dequeue() *batch {
	if len(q.waiting) == 0 {
		return nil
	}
	n := min(max(len(q.waiting)/2, minBatchJobs), maxBatchJobs)
	if q.room() < nearBatches {
		n = maxBatchJobs // no other connection would take the rest
	}
	n = min(n, len(q.waiting))
	b := &batch{queue: q, jobs: q.waiting[:n:n], number: q.lastSent + 1, start: time.Now()}
	q.waiting = q.waiting[n:]
	if len(q.waiting) == 0 {
		q.waiting = nil
	}

	if q.silentSince.IsZero() {
		q.silentSince = b.start
	}
	_, latency := q.link.state()
	silence := b.start.Sub(q.silentSince)
	b.doubtful = silence > 2*(lastGap+latency) || silence >= lastGap && len(q.inProgress) >= q.busy

	q.inProgress = append(q.inProgress, b)
	q.batchedJobs += n
	q.lastSent = b.number
	q.lastSentAt = b.start
	return b
}

// finish notes that a batch's round trip has ended, and returns the next batch if one is due.
func (q *queue) finish(sent *batch) *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inProgress = slices.DeleteFunc(q.inProgress, func(b *batch) bool { return b == sent })
	q.batchedJobs -= len(sent.jobs)
	q.lastPassed = max(q.lastPassed, sent.number)
	withdrew := false
	if sent.heard {
		q.silentSince = time.Time{}
		q.heardAt = time.Now()
		withdrew = q.withdrawSlow()
	}
	if sent.exhausted {
		q.exhaustedAt = time.Now()
	}
	if len(q.inProgress) >= q.room() {
		return nil
	}
	// A short queue can wait for a later batch to end.
	if !withdrew && q.ahead() >= max(q.eager(), 1) && !q.worthSending() && q.room() >= nearBatches {
		return nil
	}
	return q.dequeue()
}

// withdrawSlow keeps jobs from waiting for a new connection, which can take longer than they
// have, once an open one has come free. It puts them back at the head of the queue, and
// reports whether there were any.
func (q *queue) withdrawSlow() (withdrew bool) {
	for _, b := range slices.Backward(q.inProgress) {
		if b.connected.Load() || len(b.jobs) == 0 || b.start.After(q.heardAt) {
			continue
		}
		// In a pool of unknown size it may only be waiting its turn, unless it has been overtaken.
		if q.singles.pool.hidden && b.number > q.lastPassed {
			continue
		}
		if time.Since(b.start) < slowConnect {
			if !q.watching {
				q.watching = true
				time.AfterFunc(slowConnect, q.recheck)
			}
			continue
		}
		if jobs := b.withdraw(); jobs != nil {
			q.waiting = slices.Concat(jobs, q.waiting)
			q.batchedJobs -= len(jobs)
			q.lastPassed = max(q.lastPassed, b.number)
			withdrew = true
		}
	}
	return withdrew
}

// recheck looks at the batches that were too young to be called slow.
func (q *queue) recheck() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watching = false
	// If a batch has taken the free connection, it will look when it ends.
	taken := slices.ContainsFunc(q.inProgress, func(b *batch) bool {
		return b.connected.Load() && !b.start.Before(q.heardAt)
	})
	if !taken && len(q.inProgress) < q.room() && q.withdrawSlow() {
		go q.work(q.dequeue())
	}
}
