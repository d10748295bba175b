package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

const (
	usersInRound  = 80
	arrivalSpread = 1800 * time.Millisecond // a round's users start within this time
)

// record lets new users call all instances before, during and after a fault, and returns their histories.
func (s *site) record(limiters []*ratelimit.Limiter, f fault) []*history {
	names := slices.Sorted(maps.Keys(routes))
	histories := make([]*history, usersInRound)
	var wg sync.WaitGroup
	defer wg.Wait()
	for n := range histories {
		route := names[n%len(names)]
		h := &history{user: fmt.Sprint(now(), " user ", n), route: route, quotas: routes[route]}
		histories[n] = h
		// Quick users race each other, and slow ones outlast the fault.
		pace := []time.Duration{time.Millisecond, 30 * time.Millisecond, 200 * time.Millisecond}[s.random.IntN(3)]
		arrival := time.Duration(s.random.Int64N(int64(arrivalSpread - 6*pace)))
		for i, limiter := range limiters {
			c := &caller{t: s.t, history: h, instance: i, limiter: limiter, random: rand.New(rand.NewPCG(s.random.Uint64(), 0))}
			wg.Go(func() {
				time.Sleep(arrival)
				c.run(pace)
			})
		}
	}
	s.pause(600 * time.Millisecond)
	f.strike(s)
	for _, h := range histories {
		h.lossFrom, h.lossTo = s.lossFrom, s.lossTo
	}
	return histories
}

// tally is what a round has exercised.
type tally struct {
	calls, exact, admittedLocally int
	// worst is the highest peak of a count, as a multiple of its limit.
	worst float64
}

func tallyOf(histories []*history) (sum tally) {
	for _, h := range histories {
		sum.calls += len(h.events)
		if h.healthy() && !slices.ContainsFunc(h.quotas, expires) {
			sum.exact++
		}
		for _, e := range h.events {
			if e.admitted() && e.degraded {
				sum.admittedLocally++
			}
		}
		for i, q := range h.quotas {
			sum.worst = max(sum.worst, float64(h.peak(i, (*event).admitted))/float64(q.Limit))
		}
	}
	return sum
}

// TestLimitsHold checks each user's history: it is linearizable if the store answered
// every call, and otherwise within the bound of an outage.
func TestLimitsHold(t *testing.T) {
	s := startSite(t)
	var limiters []*ratelimit.Limiter
	var witnesses [instances]*witness
	for i, p := range s.proxies {
		witnesses[i] = &witness{Store: s.connect(p), answered: map[store.Owner][]time.Duration{}}
		limiters = append(limiters, newLimiter(t, witnesses[i]))
	}
	var all, last tally
	for _, f := range append(s.shuffled(keepingData), failover, calm) {
		histories := s.record(limiters, f)
		for _, h := range histories {
			for i, w := range witnesses {
				h.heard[i] = w.heardOf(h)
			}
			require.NoError(t, h.check(), "seed %d, %s\n%v", *seed, f.name, h)
		}
		last = tallyOf(histories)
		t.Logf("%-22s %5d calls, %2d users linearizable, %4d admitted locally, at worst %.2f times a limit",
			f.name, last.calls, last.exact, last.admittedLocally, last.worst)
		all.exact += last.exact
		all.admittedLocally += last.admittedLocally
	}
	assert.Positive(t, last.exact, "decisions never became exact again")
	assert.Greater(t, all.exact, usersInRound, "too few histories were healthy to prove anything")
	assert.Positive(t, all.admittedLocally)
	for _, limiter := range limiters {
		shutDown(t, limiter)
	}
}

func shutDown(t *testing.T, limiter *ratelimit.Limiter) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	assert.NoError(t, limiter.Shutdown(ctx))
}
