package replay

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// The middleware's bounds on the requests that it holds.
const (
	maxHeldOfCount = 1000
	maxHeld        = 10_000
)

// queues holds requests as the middleware does under Quota.Queue, but on the log's
// clock. The middleware itself would really sleep, so the service runs without Queue,
// and gets a request only once it fits or has to be refused.
type queues struct {
	byCount map[heldCount]*queue
	byWake  wakeOrder
	held    int
}

// heldCount is one caller's count of one quota.
type heldCount struct {
	quota *quotaTally
	owner caller
}

// queue is the requests that wait for one count, in order of arrival.
type queue struct {
	count   heldCount
	wake    int64 // when the first of them will fit
	waiting []*arrival
}

// wakeOrder is a heap, with the queue that wakes first on top.
type wakeOrder []*queue

func (w wakeOrder) Len() int      { return len(w) }
func (w wakeOrder) Swap(i, j int) { w[i], w[j] = w[j], w[i] }
func (w wakeOrder) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(w[i].wake, w[j].wake), cmp.Compare(w[i].waiting[0].number, w[j].waiting[0].number)) < 0
}
func (w *wakeOrder) Push(q any) { *w = append(*w, q.(*queue)) }
func (w *wakeOrder) Pop() any {
	last := (*w)[len(*w)-1]
	*w = (*w)[:len(*w)-1]
	return last
}

// offer serves a request at the time now, or holds it if it will fit in time.
func (r *run) offer(a *arrival, now int64) error {
	if !slices.ContainsFunc(a.quotas, func(m matched) bool { return m.rule.Queue > 0 }) {
		return r.serve(a, now)
	}
	d, err := r.service.peek(a, now)
	if err != nil {
		return policyError{err}
	}
	if r.queues.hold(a, &d, now) {
		return nil
	}
	return r.serve(a, now)
}

// release offers again the requests whose wait is over by the time until.
func (r *run) release(until int64) error {
	qs := &r.queues
	for len(qs.byWake) > 0 && qs.byWake[0].wake <= until {
		q := heap.Pop(&qs.byWake).(*queue)
		delete(qs.byCount, q.count)
		for i, a := range q.waiting {
			// Once one is held again, the rest stay behind it without asking.
			if again := qs.byCount[q.count]; again != nil {
				again.waiting = append(again.waiting, q.waiting[i:]...)
				break
			}
			qs.held--
			if err := r.offer(a, q.wake); err != nil {
				return err
			}
		}
	}
	return nil
}

// finish serves or refuses all that is still held when the log ends.
func (r *run) finish() error { return r.release(math.MaxInt64) }

// hold reports whether it has queued a request, given what the limiter would decide now.
func (qs *queues) hold(a *arrival, d *ratelimit.Decision, now int64) bool {
	if d.Allowed || d.Blocked || d.RetryAfter <= 0 || qs.held >= maxHeld {
		return false
	}
	var binding *matched
	patience := time.Duration(math.MaxInt64)
	for i := range a.quotas {
		m := &a.quotas[i]
		u := m.usageIn(d)
		if u == nil || !u.Exceeded || u.DryRun || u.Soft {
			continue
		}
		patience = min(patience, m.rule.Queue)
		if m.is(&d.Binding) {
			binding = m
		}
	}
	if binding == nil {
		return false
	}

	key := heldCount{binding.tally, a.client.owner(binding.rule.By)}
	q := qs.byCount[key]
	ahead := 0
	if q != nil {
		ahead = len(q.waiting)
	}
	wake := now + (d.RetryAfter + time.Millisecond - 1).Milliseconds()
	soonest := wake + binding.timeFor(ahead, d.Binding.Limit).Milliseconds()
	if ahead >= maxHeldOfCount || soonest > a.request.UnixMilli+patience.Milliseconds() {
		return false
	}
	qs.held++
	if q != nil {
		q.waiting = append(q.waiting, a)
		return true
	}
	q = &queue{count: key, wake: wake, waiting: []*arrival{a}}
	qs.byCount[key] = q
	heap.Push(&qs.byWake, q)
	return true
}

// timeFor returns the least time that so many requests ahead add to a wait, given the
// caller's Usage.Limit.
func (m *matched) timeFor(ahead int, limit int64) time.Duration {
	rule := m.rule
	windows := float64(ahead) * float64(rule.Cost) / float64(max(1, limit))
	if rule.Burst > 0 {
		windows *= float64(rule.Burst) / float64(rule.Limit) // The limit is then the burst.
	} else {
		windows = math.Floor(windows)
	}
	return time.Duration(min(windows*float64(rule.Window), float64(time.Hour)))
}
