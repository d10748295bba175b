package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var (
	long = flag.Bool("long", false, "also make the chaos run")
	seed = flag.Uint64("seed", 1, "chooses the order of the faults, their victims and the calls")
)

const (
	timeout       = 250 * time.Millisecond
	usersInRound  = 80
	arrivalSpread = 1800 * time.Millisecond // a round's users start within this time
)

// site is four instances, each behind a proxy of its own, and a master with a replica and a sentinel.
type site struct {
	t                         *testing.T
	random                    *rand.Rand
	master, replica, sentinel *redistest.Server
	proxies                   [instances]*proxy
	limiters                  [instances]*ratelimit.Limiter
	auditor                   *ratelimit.Limiter // has no proxy, and only peeks

	users            int
	lossFrom, lossTo time.Duration
}

func startSite(t *testing.T) *site {
	s := &site{t: t, random: rand.New(rand.NewPCG(*seed, 0))}
	s.master = redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no") // enough to survive a kill
	s.replica = redistest.StartReplica(t, s.master)
	s.sentinel = redistest.StartSentinel(t, s.master, s.replica)
	s.sentinel.Do("sentinel", "set", "main", "down-after-milliseconds", 60_000) // only failOver causes a failover

	histories := new(sync.Map)
	connect := func(opts redis.FailoverOptions, timeout time.Duration) *ratelimit.Limiter {
		opts.MasterName, opts.SentinelAddrs = "main", []string{s.sentinel.Addr}
		client := redistest.Closing(t, redis.NewFailoverClient(&opts))
		return newLimiter(t, &witness{redisstore.New(client, nil), histories}, timeout)
	}
	for i := range instances {
		s.proxies[i] = startProxy(t, s.random.Uint64())
		s.limiters[i] = connect(redis.FailoverOptions{Dialer: s.proxies[i].dial}, timeout)
	}
	s.auditor = connect(redis.FailoverOptions{}, 10*time.Second)
	return s
}

// pause lasts from a half to the whole of d.
func (s *site) pause(d time.Duration) { time.Sleep(d/2 + time.Duration(s.random.Int64N(int64(d/2)))) }

// harm damages the traffic of n instances for up to d.
func (s *site) harm(n int, damaged damage, d time.Duration) {
	for _, i := range s.random.Perm(instances)[:n] {
		s.proxies[i].set(damaged)
	}
	s.pause(d)
	for _, p := range s.proxies {
		p.set(damage{})
	}
}

func (s *site) some() int { return 1 + s.random.IntN(instances-1) }

// faults each leave the site in working order.
var faults = map[string]func(*site){
	"none":                   func(*site) {},
	"short delays":           func(s *site) { s.harm(instances, damage{delay: timeout / 20}, 2*time.Second) },
	"long delays":            func(s *site) { s.harm(s.some(), damage{delay: timeout}, time.Second) },
	"lost requests":          func(s *site) { s.harm(s.some(), damage{dropRequests: true}, time.Second) },
	"lost replies":           func(s *site) { s.harm(s.some(), damage{dropReplies: true}, time.Second) },
	"connections break":      func(s *site) { s.harm(instances, damage{cutOneIn: 20}, 2*time.Second) },
	"some instances cut off": func(s *site) { s.harm(s.some(), damage{refuse: true}, time.Second) },
	"all instances cut off":  func(s *site) { s.harm(instances, damage{refuse: true}, time.Second) },
	"flapping": func(s *site) {
		for range 3 {
			s.harm(instances, damage{refuse: true}, 400*time.Millisecond)
			s.pause(400 * time.Millisecond)
		}
	},
	"freeze":  func(s *site) { s.master.Freeze(); s.pause(1200 * time.Millisecond); s.master.Thaw() },
	"restart": func(s *site) { s.master.Kill(); s.pause(time.Second); s.master.Start() },
}

// failOver kills the master for good. All that it did before lossFrom has reached the replica.
func (s *site) failOver() {
	offset := func(server *redistest.Server, field string) int {
		n, err := strconv.Atoi(server.Info("replication", field))
		require.NoError(s.t, err)
		return n
	}
	s.sentinel.Do("sentinel", "set", "main", "down-after-milliseconds", 500)
	s.lossFrom = now()
	written := offset(s.master, "master_repl_offset")
	redistest.Await(s.t, func() error {
		if s.replica.Info("replication", "master_link_status") != "up" || offset(s.replica, "slave_repl_offset") < written {
			return errors.New("the replica is behind")
		}
		return nil
	})
	s.master.Kill()
	s.lossTo = now()
	redistest.Await(s.t, func() error { return s.replica.Admin.Set(s.t.Context(), "promoted", 1, time.Second).Err() })
}

// peek returns the usage that the store holds for a user.
func (s *site) peek(h *history) (stored units, err error) {
	d, err := s.auditor.Peek(context.WithValue(s.t.Context(), subjectKey{}, h), ratelimit.Call{Route: h.route, User: h.user})
	for i, u := range d.Quotas {
		stored[i] = u.Used
	}
	return stored, err
}

// round lets new users call all instances before, during and after a fault, and returns their histories.
func (s *site) round(fault func(*site)) []*history {
	names := slices.Sorted(maps.Keys(routes))
	histories := make([]*history, usersInRound)
	for i := range histories {
		s.users++
		route := names[i%len(names)]
		histories[i] = &history{user: fmt.Sprint("user ", s.users), route: route, quotas: routes[route]}
		redistest.Await(s.t, func() error { _, err := s.peek(histories[i]); return err })
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, h := range histories {
		// Quick users race each other, and slow ones outlast the fault.
		pace := []time.Duration{time.Millisecond, 30 * time.Millisecond, 200 * time.Millisecond}[s.random.IntN(3)]
		arrival := time.Duration(s.random.Int64N(int64(arrivalSpread - 6*pace)))
		for i, limiter := range s.limiters {
			c := &caller{t: s.t, history: h, instance: i, limiter: limiter, random: rand.New(rand.NewPCG(s.random.Uint64(), 0))}
			wg.Go(func() { time.Sleep(arrival); c.run(pace) })
		}
	}
	s.pause(600 * time.Millisecond)
	fault(s)
	for _, h := range histories {
		h.lossFrom, h.lossTo = s.lossFrom, s.lossTo
	}
	return histories
}

// audit waits for the write-back until the deadline, and checks what the store then holds.
func (s *site) audit(h *history, deadline time.Time) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		stored, err := s.peek(h)
		if err == nil {
			err = h.checkStored(stored)
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// tally is what a round has exercised.
type tally struct {
	calls, exact, admittedLocally int
	// worst is the highest peak of a count, as a multiple of its limit.
	worst float64
}

func tallyOf(histories []*history) (sum tally) {
	for _, h := range histories {
		if sum.calls += len(h.events); h.healthy() && !slices.ContainsFunc(h.quotas, expires) {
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

func TestChaos(t *testing.T) {
	if !*long {
		t.Skip("slow: run with -long")
	}
	logging.Disable()
	s, exact, admittedLocally := startSite(t), 0, 0
	play := func(name string, fault func(*site)) {
		histories := s.round(fault)
		time.Sleep(2 * timeout) // lets delayed requests arrive
		deadline := time.Now().Add(10 * time.Second)
		for _, h := range histories {
			if err := errors.Join(h.check(), s.audit(h, deadline)); err != nil {
				t.Fatalf("seed %d, %s: %v\n%v", *seed, name, err, h)
			}
		}
		sum := tallyOf(histories)
		t.Logf("%-22s %5d calls, %2d users linearizable, %4d admitted locally, at worst %.2f times a limit",
			name, sum.calls, sum.exact, sum.admittedLocally, sum.worst)
		exact, admittedLocally = exact+sum.exact, admittedLocally+sum.admittedLocally
	}

	names := slices.Sorted(maps.Keys(faults))
	for _, i := range s.random.Perm(len(names)) {
		play(names[i], faults[names[i]])
	}
	play("failover", (*site).failOver)
	before := exact
	play("after the failover", faults["none"])
	assert.Greater(t, exact, before, "decisions never became exact again")
	assert.Greater(t, exact, usersInRound, "too few histories were healthy to prove anything")
	assert.Positive(t, admittedLocally)
}
