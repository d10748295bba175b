package chaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

const (
	instances = 4
	maxQuotas = 3
	// longWindow outlasts the run, so a count with it never loses a charge to time.
	longWindow = time.Hour
)

// units has a number for each quota of a route.
type units [maxQuotas]int64

// event is a decision or a correction, as its caller saw it.
type event struct {
	instance   int
	start, end time.Duration
	// change is a decision's cost, or what a correction adds or takes off.
	change units
	// corrects is the admission that a correction is for. It is nil in a decision.
	corrects *event

	allowed, banned bool
	used            units
	// owner is whose counts the store was asked about, or nil.
	owner *store.Owner
	// remembered says that the instance decided without asking the store.
	remembered bool
	// startsNoBan says that the instance's look at the overrides was late, so that it asked for no ban.
	startsNoBan bool
	// degraded says that the store did not answer.
	degraded bool
}

func (e *event) String() string {
	what := fmt.Sprintf("cost %v allowed=%t banned=%t used %v", e.change, e.allowed, e.banned, e.used)
	if e.corrects != nil {
		what = fmt.Sprintf("corrects that of %v by %v", e.corrects.start, e.change)
	}
	return fmt.Sprintf("%v to %v, instance %d: %s remembered=%t degraded=%t",
		e.start, e.end, e.instance, what, e.remembered, e.degraded)
}

func (e *event) admitted() bool { return e.corrects == nil && e.allowed }

// history is all that happened to one user's counts. Each instance makes the
// user's calls one after another.
type history struct {
	user, route string
	quotas      []ratelimit.Quota

	mu     sync.Mutex
	events []*event
	// heard has the times at which each instance had a late reply, or one to a change.
	heard [instances][]time.Duration
	// A failover may have lost what the store did between these times.
	lossFrom, lossTo time.Duration
}

func (h *history) add(e *event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

func (h *history) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s on %q", h.user, h.route)
	for _, e := range h.events {
		fmt.Fprint(&b, "\n", e)
	}
	return b.String()
}

// mayHaveHeard reports whether an instance may have had news of the counts between one of its
// events and the next. It then has a new share, of a usage that the history does not show.
func (h *history) mayHaveHeard(previous, e *event) bool {
	const noting = 50 * time.Millisecond // from a reply until the instance has acted on it
	return previous != nil && slices.ContainsFunc(h.heard[e.instance], func(at time.Duration) bool {
		return at+noting >= previous.start && at <= e.end
	})
}

// mayBeLost reports whether a failover may have undone the event.
func (h *history) mayBeLost(e *event) bool { return e.end > h.lossFrom && e.start < h.lossTo }

// healthy reports whether the store answered every call, and has forgotten none.
func (h *history) healthy() bool {
	return !slices.ContainsFunc(h.events, func(e *event) bool { return e.degraded || h.mayBeLost(e) })
}

func expires(q ratelimit.Quota) bool { return q.Window > 0 && q.Window < longWindow }
