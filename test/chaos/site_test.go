package chaos

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var (
	long = flag.Bool("long", false, "also make the chaos runs")
	seed = flag.Uint64("seed", 1, "chooses the order of the faults, their victims and the calls")
)

// timeout is the default of Options.Timeout.
const timeout = 250 * time.Millisecond

// site is a master with a replica and a sentinel, and a proxy for each instance.
type site struct {
	t                         *testing.T
	random                    *rand.Rand
	master, replica, sentinel *redistest.Server
	dir                       string // of the master's files
	proxies                   [instances]*proxy

	// The failover may have lost what the master did between these times.
	lossFrom, lossTo time.Duration
}

func startSite(t *testing.T) *site {
	if !*long {
		t.Skip("slow: run with -long")
	}
	logging.Disable()
	s := &site{t: t, random: rand.New(rand.NewPCG(*seed, 0))}
	s.master = redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0") // enough to survive a kill
	s.dir = s.master.Admin.ConfigGet(t.Context(), "dir").Val()["dir"]
	require.NotEmpty(t, s.dir)
	s.replica = redistest.StartReplica(t, s.master)
	s.sentinel = redistest.StartSentinel(t, s.master, s.replica)
	s.sentinel.Do("sentinel", "set", "main", "down-after-milliseconds", 60_000) // only failOver causes a failover
	for i := range instances {
		s.proxies[i] = startProxy(t, s.random.Uint64())
	}
	return s
}

// connect returns a store that reaches the master through a proxy, or directly if that is nil.
func (s *site) connect(through *proxy) *redisstore.Store {
	opts := redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{s.sentinel.Addr}}
	if through != nil {
		opts.Dialer = through.dial
	}
	return redisstore.New(redistest.Closing(s.t, redis.NewFailoverClient(&opts)), nil)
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

// cost is the worst that a fault may do to the counts.
type cost int

const (
	nothing     cost = iota
	lostReplies      // they may be off by what the log says
	lostData         // they may also be lower by any amount
)

// fault leaves the site in working order.
type fault struct {
	name   string
	cost   cost
	strike func(*site)
}

var calm = fault{"none", nothing, func(*site) {}}

// keepingData is the faults after which the master has all that it ever applied.
var keepingData = []fault{
	calm,
	{"short delays", nothing, func(s *site) { s.harm(instances, damage{delay: timeout / 20}, 2*time.Second) }},
	{"late replies", nothing, func(s *site) { s.harm(instances, damage{delay: timeout}, time.Second) }},
	{"late requests", nothing, func(s *site) { s.harm(instances, damage{holdRequests: 6 * timeout}, timeout) }},
	{"stall", nothing, func(s *site) { s.stall(1200 * time.Millisecond) }},
	{"short stalls", nothing, func(s *site) {
		for range 3 {
			s.stall(500 * time.Millisecond)
			s.pause(300 * time.Millisecond)
		}
	}},
	{"lost requests", lostReplies, func(s *site) { s.harm(s.some(), damage{dropRequests: true}, time.Second) }},
	{"lost replies", lostReplies, func(s *site) { s.harm(s.some(), damage{dropReplies: true}, time.Second) }},
	{"connections break", lostReplies, func(s *site) { s.harm(instances, damage{cutOneIn: 20}, 2*time.Second) }},
	{"some instances cut off", lostReplies, func(s *site) { s.harm(s.some(), damage{refuse: true}, time.Second) }},
	{"flapping", lostReplies, func(s *site) {
		for range 3 {
			s.harm(instances, damage{refuse: true}, 400*time.Millisecond)
			s.pause(400 * time.Millisecond)
		}
	}},
	{"restart", lostReplies, func(s *site) { s.restart(func() {}) }},
}

var losingData = []fault{
	{"empty restart", lostData, func(s *site) { s.restart(s.wipe) }},
	{"eviction", lostData, (*site).evict},
}

var failover = fault{"failover", lostData, (*site).failOver}

// shuffled returns the faults in an order that the seed chooses.
func (s *site) shuffled(faults []fault) (order []fault) {
	for _, i := range s.random.Perm(len(faults)) {
		order = append(order, faults[i])
	}
	return order
}

func (s *site) stall(d time.Duration) {
	s.master.Freeze()
	s.pause(d)
	s.master.Thaw()
}

func (s *site) restart(meanwhile func()) {
	s.master.Kill()
	meanwhile()
	s.pause(time.Second)
	s.master.Start()
}

// wipe deletes what the master has saved.
func (s *site) wipe() {
	for _, pattern := range []string{"appendonly*", "*.rdb"} {
		saved, err := filepath.Glob(filepath.Join(s.dir, pattern))
		require.NoError(s.t, err)
		for _, path := range saved {
			require.NoError(s.t, os.RemoveAll(path))
		}
	}
}

// evict makes the master drop every key that has a TTL.
func (s *site) evict() {
	s.master.Do("config", "set", "maxmemory-policy", "volatile-lru")
	s.master.Do("config", "set", "maxmemory", 1)
	s.pause(100 * time.Millisecond)
	s.master.Do("config", "set", "maxmemory", 0)
	require.NotEqual(s.t, "0", s.master.Info("stats", "evicted_keys"))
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
