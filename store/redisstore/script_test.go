package redisstore_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata" // so that the tests need no zones from the system

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func ofKind(kind store.Kind, caller uint64, limit int64) store.Charge {
	ch := charge(caller, limit, 0)
	ch.Key.Kind = kind
	if kind == store.InFlight {
		ch.Slot = rand.Uint64() | 1
		ch.Lease = time.Minute
	}
	if kind == store.Bucket {
		ch.Key.Window = time.Minute
		ch.Burst = limit
	}
	return ch
}

func costing(cost int64, ch store.Charge) store.Charge {
	ch.Cost = cost
	return ch
}

func withBan(ch store.Charge) store.Charge {
	ch.Ban = &store.Ban{Steps: []time.Duration{time.Hour}}
	return ch
}

func inProgress(ch store.Charge) store.Charge {
	ch.Metered = true
	ch.InProgress = true
	return ch
}

// allKinds returns a sliding, a calendar, an in-flight and a banning charge.
func allKinds(caller uint64, limit int64) []store.Charge {
	return []store.Charge{
		charge(caller, limit, time.Minute), ofKind(store.Monthly, caller, limit),
		ofKind(store.InFlight, caller, limit), withBan(charge(caller, limit, 2*time.Hour)),
	}
}

func addition(ch store.Charge, units int64) store.Change {
	return store.Change{Op: store.Add, Quota: ch.Quota, Units: units}
}

func settlement(ch store.Charge, units int64, receipt store.Receipt) store.Change {
	return store.Change{Op: store.Settle, Quota: ch.Quota, Units: units, Receipt: receipt}
}

func confirmation(ch store.Charge, receipt store.Receipt) store.Change {
	return store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Confirmed: ch.Cost, Cost: ch.Cost}
}

func adjust(t *testing.T, s store.Store, changes ...store.Change) []store.Answer {
	t.Helper()
	answers, err := s.Adjust(t.Context(), changes)
	require.NoError(t, err)
	for _, a := range answers {
		require.NoError(t, a.Err)
	}
	return answers
}

// clocked is a store on a real server, with a clock that the test moves.
type clocked struct {
	store.Store
	*redistest.Server
	t   *testing.T
	now time.Time
}

func newClocked(t *testing.T, args ...string) *clocked {
	c := &clocked{Server: redistest.Start(t, args...), t: t, now: time.UnixMilli(1_800_000_000_000)}
	c.Store = redisstore.New(c.Steered(t, func() time.Time { return c.now }), nil)
	return c
}

// fill makes n requests, pause apart, and returns the most memory seen.
func (c *clocked) fill(ch store.Charge, n int, pause time.Duration) (peak int64) {
	for i := range n {
		c.now = c.now.Add(pause)
		take(c.t, c, ch)
		if i%20 == 0 || i == n-1 {
			peak = max(peak, c.KeyBytes())
		}
	}
	return peak
}

// longLog makes n charges a millisecond apart, and returns their receipts.
func (c *clocked) longLog(ch store.Charge, n int) (receipts []store.Receipt) {
	for range n {
		c.now = c.now.Add(time.Millisecond)
		receipts = append(receipts, take(c.t, c, ch)[0].Receipt)
	}
	return receipts
}

func TestRedisClockSaysWhichPeriodItIs(t *testing.T) {
	const day = 24 * time.Hour
	c := newClocked(t)
	for i, wrong := range []time.Duration{0, 2 * day, -day, 365 * day, -365 * day} {
		c.now = time.Now().Add(wrong).Truncate(time.Millisecond)
		_, end := store.Daily.Period(time.Time{}, c.now)
		sliding := charge(uint64(i), 5, time.Hour)
		answers := take(t, c, sliding, ofKind(store.Daily, uint64(i), 5))
		assert.EqualValues(t, 1, answers[0].Used, "the first attempt wrote something")
		assert.Equal(t, end.UnixMilli(), answers[1].End)

		c.now = c.now.Add(-1000 * day)
		answers = adjust(t, c, addition(sliding, 2), addition(ofKind(store.Weekly, uint64(i), 5), 3))
		assert.EqualValues(t, 3, answers[0].Used)
		assert.EqualValues(t, 3, answers[1].Used)
	}
}

func TestDaysOnWhichTheClocksChange(t *testing.T) {
	c := newClocked(t)
	for i, tc := range []struct {
		zone, start string
		length      time.Duration
	}{
		{"Europe/Berlin", "2026-03-29T00:00:00+01:00", 23 * time.Hour},
		{"Europe/Berlin", "2026-10-25T00:00:00+02:00", 25 * time.Hour},
		{"America/Santiago", "2026-09-06T01:00:00-03:00", 23 * time.Hour},
	} {
		zone, err := time.LoadLocation(tc.zone)
		require.NoError(t, err)
		start, err := time.Parse(time.RFC3339, tc.start)
		require.NoError(t, err)
		ch := ofKind(store.Daily, uint64(i), 1)
		ch.Anchor = time.Date(2001, 1, 1, 0, 0, 0, 0, zone)

		c.now = start.Add(-time.Millisecond)
		assert.Equal(t, time.Millisecond, take(t, c, ch)[0].ResetAfter)
		c.now = start
		assert.False(t, take(t, c, ch)[0].Exceeded)
		assert.Equal(t, tc.length, take(t, c, ch)[0].Wait)
	}
}

func TestClockSteppingBackAdmitsNothingExtra(t *testing.T) {
	c := newClocked(t)
	log, bucket, start := charge(1, 3, time.Minute), ofKind(store.Bucket, 1, 3), c.now
	take(t, c, costing(2, log), costing(2, bucket))

	c.now = start.Add(-time.Hour)
	take(t, c, log, bucket)
	assert.Equal(t, time.Hour+time.Minute, take(t, c, log)[0].Wait)
	assert.Equal(t, time.Hour+20*time.Second, take(t, c, bucket)[0].Wait)
	c.now = start.Add(20*time.Second - time.Millisecond)
	assert.True(t, take(t, c, bucket)[0].Exceeded)
	c.now = start.Add(time.Minute - time.Millisecond)
	assert.EqualValues(t, 3, take(t, c, log)[0].Used)
	c.now = start.Add(time.Minute)
	assert.EqualValues(t, 1, take(t, c, log)[0].Used)
}

func TestPlainQuotaTakesOneReadAndOneWrite(t *testing.T) {
	c := newClocked(t)
	anchored := ofKind(store.Daily, 1, 9)
	anchored.Anchor = c.now.Add(-time.Hour)
	anchored.Anchored = true
	for _, ch := range []store.Charge{charge(1, 9, time.Hour), ofKind(store.Monthly, 1, 9), anchored, ofKind(store.Bucket, 1, 9)} {
		ch.Epoch = take(t, c, ch)[0].Epoch
		c.Do("config", "resetstat")
		take(t, c, ch)
		assert.Contains(t, c.Info("commandstats", "cmdstat_getrange"), "calls=1,")
		assert.Contains(t, c.Info("commandstats", "cmdstat_set"), "calls=1,")
		assert.Empty(t, c.Info("commandstats", "cmdstat_setrange")+c.Info("commandstats", "cmdstat_pexpire"))
	}
	assert.Len(t, c.Keys(), 4)
}

func TestFullRedisChargesNoKind(t *testing.T) {
	server := redistest.Start(t)
	s := redisstore.New(server.Client(), nil)
	charges := append(allKinds(1, 5), inProgress(ofKind(store.Bucket, 1, 5)))
	take(t, s, charges...)
	server.Do("config", "set", "maxmemory", 1)
	_, err := try(t, s, charges...)
	require.ErrorContains(t, err, "OOM")
	server.Do("config", "set", "maxmemory", 0)
	for _, ch := range charges {
		assert.EqualValues(t, 1, usedOf(t, s, ch))
	}
}

// Users test on miniredis, whose Lua makes an array as long as a table's largest small integer key.
func TestBanIsCheapOnMiniredis(t *testing.T) {
	_, client := redistest.Mini(t)
	s := redisstore.New(client, nil)
	ch := withBan(charge(1, 1, time.Hour))
	take(t, s, ch)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assert.Equal(t, time.Hour, take(t, s, ch)[0].Ban)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20<<20))
}

// slowStore returns a store whose concurrent requests share script calls.
func slowStore(t *testing.T, server *redistest.Server) store.Store {
	s := storeAt(t, &redis.Options{Addr: redistest.StartProxy(t, server.Addr, 2*time.Millisecond).Addr})
	take(t, s, charge(998, 1, time.Hour), charge(999, 1, time.Hour))
	return s
}

func TestCallersWhoAskTheSameEachGetTheirOwnAnswer(t *testing.T) {
	server := redistest.Start(t)
	s := slowStore(t, server)
	bucket := ofKind(store.Bucket, 1, 1)
	bucket.Key.Window = time.Hour
	bucket.Burst = 1000
	charges := []store.Charge{costing(2, charge(1, 301, time.Hour)), inProgress(ofKind(store.Lifetime, 1, 1000)), bucket}

	var mu sync.Mutex
	var seen []int64
	before := server.ScriptCalls()
	together(400, func(int) {
		a := take(t, s, charges...)
		assert.Equal(t, []int64{2 * a[1].Used, 2 * a[1].Used, a[1].Used, a[1].Used}, []int64{a[0].Used, a[0].Total, a[1].InProgress, a[2].Used})
		if a[0].Exceeded {
			assert.EqualValues(t, 300, a[0].Used)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, a[1].Used)
	})
	assert.Less(t, server.ScriptCalls()-before, 200)
	slices.Sort(seen)
	require.Len(t, slices.Compact(seen), 150)
	assert.EqualValues(t, 150, seen[149])
}

func TestDecisionsAndChangesOfOneCountShareCalls(t *testing.T) {
	server := redistest.Start(t)
	s := slowStore(t, server)
	const callers, rounds = 48, 9
	for _, counts := range []int{1, 6, callers} {
		server.Do("flushall")
		of := func(caller int) store.Charge {
			return inProgress(costing(10, charge(uint64(caller%counts), 1_000_000, time.Hour)))
		}
		before := server.ScriptCalls()
		together(callers, func(i int) {
			for round := range rounds {
				settle := settlement(of(i), []int64{3, 0, 10}[(i+round)%3], take(t, s, of(i))[0].Receipt)
				settle.Finished = 10
				adjust(t, s, addition(of(i), 1), settle)
			}
		})
		assert.Less(t, server.ScriptCalls()-before, 2*callers*rounds)
		for i := range counts {
			a := take(t, s, costing(0, of(i)))[0]
			assert.EqualValues(t, callers/counts*rounds/3*(7+10+3), a.Used, "%d counts", counts)
			assert.Zero(t, a.InProgress)
		}
	}
}

func TestCostlyChangesAreSpreadOverScriptCalls(t *testing.T) {
	c := newClocked(t)
	ch := charge(1, 1000, time.Hour)
	var changes []store.Change
	for _, receipt := range c.longLog(ch, 900)[:30] {
		changes = append(changes, settlement(ch, 1, receipt))
	}
	before := c.ScriptCalls()
	assert.EqualValues(t, 900-30, adjust(t, c, changes...)[29].Used)
	assert.Equal(t, 15, c.ScriptCalls()-before)
}

// migratingStores returns stores on a Cluster in which the slot of caller 7 has begun to
// migrate, and a function that moves one of its keys.
func migratingStores(t *testing.T, prepare func(store.Store)) (stores []store.Store, moveOne func()) {
	cluster := redistest.StartCluster(t, 2)
	for range 3 {
		stores = append(stores, redisstore.New(cluster.Client(), nil))
	}
	prepare(stores[0])
	from, to := cluster.Masters[0], cluster.Masters[1]
	if len(from.Keys()) == 0 {
		from, to = to, from
	}
	slot := from.Admin.ClusterKeySlot(t.Context(), keyOf7("day")).Val()
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())
	return stores, func() {
		for _, key := range from.Admin.ClusterGetKeysInSlot(t.Context(), int(slot), 1).Val() {
			from.Do("migrate", "127.0.0.1", to.Port, key, 0, 5000)
		}
	}
}

func TestCountsWithSideKeysStayExactWhileTheirSlotMigrates(t *testing.T) {
	banning := withBan(charge(7, 50, time.Minute))
	lockout := charge(7, 50, time.Hour)
	lockout.Key.Name = "login"
	lockout.Ban = &store.Ban{Steps: []time.Duration{time.Minute, time.Hour}, Lockout: true}
	metered := inProgress(ofKind(store.Lifetime, 7, 50))
	metered.Alerts = []int{50, 100}
	stores, moveOne := migratingStores(t, func(s store.Store) {
		take(t, s, banning, lockout, costing(0, metered))
	})

	var admitted [3]atomic.Int64
	var alerts atomic.Uint32
	together(12, func(i int) {
		s := stores[i%len(stores)]
		for round := range 10 {
			if i == 0 && round%3 == 2 {
				moveOne()
			}
			for n, ch := range []store.Charge{banning, lockout, metered} {
				a := take(t, s, ch)[0]
				alerts.Add(a.Alerts)
				if !a.Exceeded {
					admitted[n].Add(1)
				}
				if a.Receipt.Until != 0 {
					finish := store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: a.Receipt, Finished: 1}
					alerts.Add(adjust(t, s, finish)[0].Alerts)
				}
			}
		}
	})
	assert.Equal(t, []int64{49, 49, 50}, []int64{admitted[0].Load(), admitted[1].Load(), admitted[2].Load()})

	assert.InDelta(t, time.Hour, take(t, stores[0], banning)[0].Ban, float64(time.Minute))
	assert.InDelta(t, time.Minute, take(t, stores[0], lockout)[0].Ban, float64(30*time.Second))
	last := take(t, stores[0], metered)[0]
	assert.Zero(t, last.InProgress)
	assert.EqualValues(t, 1+2, alerts.Load()+last.Alerts, "each alert fires once")

	require.NoError(t, stores[0].Reset(t.Context(), []store.Key{banning.Key, metered.Key, ofKind(store.Daily, 7, 1).Key}))
	assert.False(t, take(t, stores[1], banning)[0].Exceeded)
	assert.Zero(t, usedOf(t, stores[1], metered))
}

func TestSurchargeAndItsSettlementReadTheCountOnce(t *testing.T) {
	c := newClocked(t)
	for _, ch := range []store.Charge{inProgress(costing(10, charge(1, 100, time.Minute))), inProgress(costing(10, ofKind(store.Daily, 1, 100)))} {
		finish := func(receipt store.Receipt) (added, settled store.Answer) {
			answers := adjust(t, c, addition(ch, 5), store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Finished: 10})
			return answers[0], answers[1]
		}
		void := take(t, c, ch)[0].Receipt
		c.now = c.now.Add(time.Millisecond)
		adjust(t, c, store.Change{Op: store.Clear, Quota: ch.Quota})
		receipt := take(t, c, ch)[0].Receipt
		_, settled := finish(void)
		assert.EqualValues(t, 10, settled.InProgress, "a void receipt ends no progress")

		c.Do("config", "resetstat")
		added, settled := finish(receipt)
		assert.Contains(t, c.Info("commandstats", "cmdstat_getrange"), "calls=2,", "the count and its progress")
		assert.Equal(t, []int64{20, 10}, []int64{added.Used, added.InProgress})
		assert.NotZero(t, added.Receipt)
		added.InProgress = 0
		added.Receipt = store.Receipt{}
		assert.Equal(t, added, settled)
	}
}
