package redisstore_test

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// keyOf7 returns a key of caller 7, given the words between its owner and its name.
func keyOf7(words string) string {
	return "rate_limit:v1:{AAAAAAAAAAcAAAAAAAAAAA}:" + words + ":user:r:POST /reports"
}

// plant stores a value that is given as hex digits.
func (c *clocked) plant(key, digits string) {
	c.t.Helper()
	value, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	require.NoError(c.t, err)
	c.Do("set", key, value)
}

// holds checks a value against hex digits, in which dots stand for random ones.
func (c *clocked) holds(key, digits string) {
	c.t.Helper()
	value := c.Admin.Get(c.t.Context(), key).Val()
	assert.Regexp(c.t, "^"+strings.ReplaceAll(digits, " ", "")+"$", hex.EncodeToString([]byte(value)), key)
}

// Every release must read what the others store: never change the bytes in this file.
// The clock starts at 2027-01-15 08:00 UTC, which is 0x01a3185c5000.

func TestStoredLog(t *testing.T) {
	c := newClocked(t)
	ch := costing(2, charge(7, 10, 2*time.Hour))
	c.fill(ch, 2, time.Second)
	c.holds(keyOf7("7200000"),
		"524c ............ 00 0002 000000000000 000000000000 01a3185c53e8  01a3185c57d0 000000000004  01a3185c53e8 000000000002")

	// One free slot, a floor, and totals that wrap.
	c.plant(keyOf7("7200000"), "524c 010203040506 01 0002 01a3185c5000 ffffffffffff 01a3185c53e8"+
		"000000000000 000000000000  01a3185c57d0 000000000008  01a3185c53e8 000000000002")
	assert.Equal(t, store.Answer{Used: 9, Total: 8, Exceeded: true, Wait: 7199 * time.Second, ResetAfter: 7199 * time.Second}, take(t, c, ch)[0])
}

func TestStoredLogAfterARefund(t *testing.T) {
	c := newClocked(t)
	ch := costing(2, charge(7, 10, 2*time.Hour))
	receipts := c.longLog(ch, 2)
	adjust(t, c, settlement(ch, 2, receipts[1]))
	c.holds(keyOf7("7200000"),
		"524c ............ 01 0001 000000000000 000000000000 01a3185c5001  ............ ............  01a3185c5001 000000000002")
	assert.EqualValues(t, 2, usedOf(t, c, ch))
}

func TestStoredSumsSlotsAndBans(t *testing.T) {
	c := newClocked(t)
	charges := []store.Charge{
		ofKind(store.Daily, 7, 3), ofKind(store.Weekly, 7, 3), withBan(ofKind(store.Monthly, 7, 3)), ofKind(store.InFlight, 7, 3),
	}
	for i := range charges {
		charges[i].Cost = 2
	}
	charges[3].Slot = 0x0102030405060708
	adjust(t, c, confirmation(charges[2], take(t, c, charges...)[2].Receipt))

	values := map[string]string{
		"day":       "5243 ab51185c5000 01a31bcb3800 000000000002",
		"week":      "5243 ab51185c5000 01a32617f000 000000000002",
		"month":     "5243 ab51185c5000 01a36e30f800 000000000002",
		"ban:month": "5242 01a318933e80 01a36e30f800 01a36e30f800  01a36e30f800 000000000002",
		"slots":     "5253 0002 01a3185d3a60 01a3185d3a60  0102030405060708 0002 01a3185d3a60",
	}
	for words, digits := range values {
		c.holds(keyOf7(words), digits)
	}
	c.holds(keyOf7("bans"), "524e  030000000000 01a318933e80")

	// The first release wrote random epochs, and no other keys.
	c.Do("flushall")
	for words, digits := range values {
		c.plant(keyOf7(words), strings.Replace(digits, "ab51185c5000", "010203040506", 1))
	}
	const left = 16 * time.Hour
	for i, a := range take(t, c, charges...) {
		assert.True(t, a.Exceeded)
		assert.EqualValues(t, 2, a.Used)
		assert.Equal(t, []time.Duration{left, left + 48*time.Hour, left + 384*time.Hour, time.Second}[i], a.Wait)
		assert.Equal(t, []time.Duration{0, 0, time.Hour, 0}[i], a.Ban)
	}
}

func TestStoredBucketsProgressAlertsAndLockouts(t *testing.T) {
	c := newClocked(t)
	bucket := ofKind(store.Bucket, 7, 10)
	credits := inProgress(ofKind(store.Lifetime, 7, 10))
	daily := ofKind(store.Daily, 7, 2)
	daily.Alerts = []int{50}
	login := charge(7, 1, time.Hour)
	login.Ban = &store.Ban{Steps: []time.Duration{time.Hour}, Lockout: true}
	take(t, c, bucket, credits, daily, login)
	take(t, c, login)

	c.holds(keyOf7("bucket:60000"), "5254 ............ 01a3185c5000 000000000a ............ 000000000001 000000000001 0000000000")
	c.holds(keyOf7("lifetime"), "5243 ab51185c5000 ffffffffffff 000000000001")
	c.holds(keyOf7("progress:lifetime"), "5247 ab51185c5000 000000000001  01a3185cc530 000000000001")
	c.holds(keyOf7("ledger:day"), "5241 01a3185c5000 01a31bcb3800 000000000000 000000000000  0032 000000000001")
	c.holds(keyOf7("3600000"), "524c ............ 00 0000 ffffffffffff 000000000000 01a318933e80")
	c.holds(keyOf7("ban:3600000"), "5242 01a318933e80 01a318933e80 000000000000  000000000000 000000000001")

	require.NoError(t, c.Reset(t.Context(), []store.Key{daily.Key, ofKind(store.Weekly, 7, 1).Key}))
	c.holds(keyOf7("day"), "5243 ab57185c5000 01a31bcb3800 000000000000")
	c.holds(keyOf7("week"), "5243 ab57185c5000 000000000000 000000000000")
}

// The first release leaves no mark when it resets a count, and does not note when one opened.
func TestSumOfTheFirstReleaseKeepsItsEndAndIsNotRestored(t *testing.T) {
	c := newClocked(t)
	c.plant(keyOf7("day"), "5243 010203040506 01a31bcb3800 000000000002")
	ch := ofKind(store.Daily, 7, 10)
	ch.Anchor = c.now.Add(-time.Second)
	ch.Anchored = true
	a := take(t, c, ch)[0]
	adjust(t, c, store.Change{Op: store.Restore, Quota: ch.Quota, Units: 5, Epoch: 9, End: time.UnixMilli(a.End)})
	c.holds(keyOf7("day"), "5243 010203040506 01a31bcb3800 000000000003")
}

// One of the first release's random epochs in 4,096 looks signed, with any flags and any opening.
func TestSumOfTheFirstReleaseWithASignatureKeepsItsUseAndEnd(t *testing.T) {
	const day = 24 * time.Hour
	c := newClocked(t)
	plain := ofKind(store.Monthly, 7, 100)
	own := plain
	own.Anchor = c.now.Add(-10 * day).UTC()
	own.Anchored = true
	moved := own
	moved.Anchor = own.Anchor.Add(day)
	end := own.Anchor.AddDate(0, 1, 0).UnixMilli()

	for flags := range int64(8) {
		for _, age := range []time.Duration{-2 * day, 0, 9 * day, 11 * day, 40 * day, 50 * day, 95 * day} {
			charges := []store.Charge{own, plain}
			if age >= 50*day { // No count of ours is so old, so it keeps its end whatever the anchor.
				charges = append(charges, moved)
			}
			epoch := 0xab5<<36 | flags<<33 | c.now.Add(-age).UnixMilli()%(1<<33)
			for i, ch := range charges {
				c.plant(keyOf7("month"), fmt.Sprintf("5243 %012x %012x 000000000028", epoch, end))
				first := take(t, c, ch)[0]
				ch.Epoch = first.Epoch
				second := take(t, c, ch)[0]
				refunded := adjust(t, c, settlement(ch, 1, first.Receipt))[0]
				assert.Equal(t, []int64{41, 42, 41, end, end}, []int64{first.Used, second.Used, refunded.Used, first.End, refunded.End},
					"flags %d, opened %v ago, charge %d", flags, age, i)
				peeked, err := c.Take(t.Context(), store.Peek, []store.Charge{ch})
				require.NoError(t, err)
				assert.Equal(t, first.Epoch, peeked[0].Epoch)
			}
		}
	}
}

func TestMarkOutlivesAChargeByTheFirstRelease(t *testing.T) {
	c := newClocked(t)
	ch := ofKind(store.Daily, 7, 10)
	c.plant(keyOf7("day"), "5243 ab57185c5000 01a31bcb3800 000000000001")
	a := adjust(t, c, store.Change{Op: store.Restore, Quota: ch.Quota, Units: 5, Epoch: 9, End: c.now.Add(time.Hour)})[0]
	assert.EqualValues(t, 1, a.Used)
}

// The first release charges a mark as if it were a count, and its receipts hold the whole epoch.
func TestMarkThatTheFirstReleaseHasChargedKeepsItsEpoch(t *testing.T) {
	c := newClocked(t)
	ch := ofKind(store.Daily, 7, 100)
	before := take(t, c, costing(5, ch))[0].Receipt
	require.NoError(t, c.Reset(t.Context(), []store.Key{ch.Key}))
	c.holds(keyOf7("day"), "5243 ab57185c5000 01a31bcb3800 000000000000")
	c.plant(keyOf7("day"), "5243 ab57185c5000 01a31bcb3800 000000000008")

	adjust(t, c, settlement(ch, 5, before))
	take(t, c, ch)
	c.holds(keyOf7("day"), "5243 ab57185c5000 01a31bcb3800 000000000009")
}

func TestRestoreOnlyRaisesTheUseOnceTheLedgerIsLost(t *testing.T) {
	c := newClocked(t)
	ch := ofKind(store.Daily, 7, 100)
	restore := func(units int64) int64 {
		return adjust(t, c, store.Change{Op: store.Restore, Quota: ch.Quota, Units: units, Epoch: 9, End: c.now.Add(time.Hour)})[0].Used
	}
	take(t, c, costing(5, ch))
	assert.EqualValues(t, 25, restore(20))
	require.Equal(t, 1, c.Evict("*ledger*"))
	assert.EqualValues(t, 25, restore(20))
	assert.EqualValues(t, 30, restore(30))
}

func TestBanIsLiftedByTheFirstReleasesReset(t *testing.T) {
	c := newClocked(t)
	ch := withBan(charge(7, 1, time.Minute))
	take(t, c, ch)
	require.Equal(t, time.Hour, take(t, c, ch)[0].Ban)
	c.Do("del", keyOf7("60000"), keyOf7("ban:60000"))
	assert.False(t, take(t, c, ch)[0].Exceeded)
}

func TestKeysExpireWhenTheyStopMattering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mini, client := redistest.Mini(t)
		s := redisstore.New(client, nil)
		daily := inProgress(ofKind(store.Daily, 7, 1))
		daily.Alerts = []int{100}
		charges := append(allKinds(7, 1), ofKind(store.Bucket, 7, 1), ofKind(store.Lifetime, 7, 1), daily)
		long, refunded := charge(7, 100, 3*time.Minute), charge(7, 5, 4*time.Minute)

		settled := take(t, s, charges...)[6].Receipt
		adjust(t, s, store.Change{Op: store.Settle, Quota: daily.Quota, Receipt: settled, Finished: 1})
		take(t, s, refunded)
		for range 40 {
			time.Sleep(25 * time.Millisecond)
			take(t, s, long)
		}
		take(t, s, charges...)
		adjust(t, s, settlement(refunded, 1, take(t, s, refunded)[0].Receipt))
		take(t, s, inProgress(long))

		ttls := map[string]time.Duration{}
		for _, key := range mini.Keys() {
			ttls[key] = mini.TTL(key)
			if ttls[key] > 0 {
				ttls[key] = client.PTTL(t.Context(), key).Val() + time.Second // as of the start
			}
		}
		assert.Equal(t, map[string]time.Duration{
			keyOf7("60000"): time.Minute, keyOf7("180000"): 3*time.Minute + time.Second, keyOf7("240000"): 4 * time.Minute,
			keyOf7("month"): 31 * 24 * time.Hour, keyOf7("slots"): time.Minute, keyOf7("bucket:60000"): time.Minute,
			keyOf7("7200000"): 2 * time.Hour, keyOf7("ban:7200000"): 2 * time.Hour, keyOf7("bans"): time.Hour + time.Second,
			keyOf7("day"): 24 * time.Hour, keyOf7("ledger:day"): 24 * time.Hour, keyOf7("progress:180000"): 31 * time.Second,
			keyOf7("lifetime"): 0,
		}, ttls)
	})
}

func TestMemory(t *testing.T) {
	c := newClocked(t)
	size := func(name string, bound int64, fill func() int64) {
		c.Do("flushall")
		got := fill()
		t.Logf("%s: %d bytes", name, got)
		assert.Positive(t, got, name)
		assert.LessOrEqual(t, got, bound, name)
	}
	size("3 requests", 300, func() int64 { return c.fill(charge(1, 3, 2*time.Hour), 3, time.Second) })
	size("3 requests under a limit of a million", 300, func() int64 { return c.fill(charge(1, 1e6, time.Minute), 3, time.Second) })
	size("a cost of 50,000", 300, func() int64 { return c.fill(costing(50_000, charge(1, 100_000, time.Minute)), 1, 0) })
	size("1,000 requests, turning over", 16<<10, func() int64 { return c.fill(charge(1, 1000, time.Hour), 1300, 3600*time.Millisecond) })
	size("a limit raised over a full log", 20<<10, func() int64 {
		c.fill(charge(1, 1000, time.Hour), 1000, time.Millisecond)
		return c.fill(charge(1, store.MaxUnits, time.Hour), 1000, 4*time.Second)
	})
	size("200 counted refusals", 300, func() int64 {
		ch := charge(1, 3, time.Hour)
		ch.CountDenied = true
		return c.fill(ch, 200, time.Second)
	})
	size("a month", 199, func() int64 { return c.fill(costing(1e10, ofKind(store.Monthly, 1, store.MaxUnits)), 100, time.Minute) })
	size("a bucket", 199, func() int64 {
		return c.fill(costing(1e10, ofKind(store.Bucket, 1, store.MaxUnits)), 100, time.Millisecond)
	})
	size("a month with 200 charges in progress", 800, func() int64 { return c.fill(inProgress(ofKind(store.Monthly, 1, 1000)), 200, 300*time.Millisecond) })
}

func TestConfirmationsTakeBoundedMemory(t *testing.T) {
	c := newClocked(t)
	ch := withBan(charge(7, store.MaxUnits, time.Hour))
	for range 100 {
		adjust(t, c, confirmation(ch, c.longLog(ch, 1)[0]))
	}
	assert.LessOrEqual(t, c.Admin.StrLen(t.Context(), keyOf7("ban:3600000")).Val(), int64(20+2*12))
	ch.Limit = 101
	assert.Equal(t, time.Hour, adjust(t, c, confirmation(ch, c.longLog(ch, 1)[0]))[0].Ban)
}

func TestLowerSettlementWritesOnlyATotal(t *testing.T) {
	c := newClocked(t)
	ch := costing(10, charge(1, 1000, time.Hour))
	for _, entries := range []int{1, 3, 26} {
		receipt := c.longLog(ch, entries)[entries-1]
		before := usedOf(t, c, ch)
		c.Do("config", "resetstat")
		adjust(t, c, settlement(ch, 4, receipt))
		assert.Equal(t, before-4, usedOf(t, c, ch))
		assert.Empty(t, c.Info("commandstats", "cmdstat_set")+c.Info("commandstats", "cmdstat_pexpire"))
	}
}

func TestPromptRefundWritesLittle(t *testing.T) {
	c := newClocked(t, "--appendonly", "yes", "--appendfsync", "no")
	written := func() int {
		size, err := strconv.Atoi(c.Info("persistence", "aof_current_size"))
		require.NoError(t, err)
		return size
	}
	ch := charge(1, 1000, time.Hour)
	c.longLog(ch, 900)

	before := written()
	for range 50 {
		adjust(t, c, settlement(ch, 1, c.longLog(ch, 1)[0]))
	}
	each := (written() - before) / 50
	t.Logf("%d bytes for a charge and its refund", each)
	assert.Less(t, each, 1500)
	assert.EqualValues(t, 900, usedOf(t, c, ch))
}

func TestCorruptValueFailsOnlyItsOwnRequests(t *testing.T) {
	server := redistest.Start(t)
	s := redisstore.New(server.Client(), nil)
	for key, victim := range map[string]store.Charge{
		keyOf7("3600000"):      charge(7, 1, time.Hour),
		keyOf7("month"):        ofKind(store.Monthly, 7, 1),
		keyOf7("slots"):        ofKind(store.InFlight, 7, 1),
		keyOf7("bucket:60000"): ofKind(store.Bucket, 7, 1),
		keyOf7("ban:7200000"):  withBan(charge(7, 1, 2*time.Hour)),
	} {
		receipt := take(t, s, victim)[0].Receipt
		take(t, s, victim)
		good := server.Admin.Get(t.Context(), key).Val()
		require.NotEmpty(t, good)
		commands := map[string][]any{
			"a list":       {"rpush", key, "x"},
			"a number":     {"set", key, 5},
			"long text":    {"set", key, strings.Repeat("text", 1<<10)},
			"cut short":    {"set", key, good[:len(good)-1]},
			"too long":     {"set", key, good + "x"},
			"another kind": {"set", key, "RX" + good[2:]},
		}
		if key == keyOf7("3600000") {
			commands["a bad total"] = []any{"set", key, good[:len(good)-6] + "\xff\x00\x00\x00\x00\x00"}
			commands["a bad header"] = []any{"set", key, good[:2] + strings.Repeat("\xff", len(good)-2)}
		}
		for what, command := range commands {
			server.Do("flushall")
			server.Do(command...)
			before := server.Admin.Dump(t.Context(), key).Val()
			together(10, func(i int) {
				own := charge(uint64(100+i), 1, time.Hour)
				_, err := try(t, s, own, victim)
				assert.ErrorIs(t, err, store.ErrCorrupt, what)
				assert.ErrorContains(t, err, key, what)
				answers, err := try(t, s, own)
				assert.True(t, err == nil && !answers[0].Exceeded, "%s: %v", what, err)
			})

			withoutBan := store.Quota{Key: victim.Key, Limit: 1}
			answers, err := s.Adjust(t.Context(), []store.Change{
				settlement(victim, 1, receipt), addition(charge(8, 5, time.Hour), 1), {Op: store.Add, Quota: withoutBan, Units: 1},
			})
			require.NoError(t, err)
			require.ErrorIs(t, answers[0].Err, store.ErrCorrupt, what)
			assert.EqualValues(t, 1, answers[1].Used)
			require.ErrorIs(t, answers[2].Err, store.ErrCorrupt, what)
			assert.Equal(t, before, server.Admin.Dump(t.Context(), key).Val(), what)

			require.NoError(t, s.Reset(t.Context(), []store.Key{victim.Key}))
			assert.False(t, take(t, s, victim)[0].Exceeded, what)
		}
	}
}

func TestUnreadableSideKeysCountAsNone(t *testing.T) {
	c := newClocked(t)
	ch := withBan(inProgress(ofKind(store.Daily, 7, 10)))
	ch.Alerts = []int{10}
	take(t, c, ch)
	for _, words := range []string{"progress:day", "ledger:day", "bans"} {
		c.Do("del", keyOf7(words))
		c.Do("rpush", keyOf7(words), "x")
	}
	a := take(t, c, ch)[0]
	assert.Equal(t, []int64{2, 1, 1}, []int64{a.Used, a.InProgress, int64(a.Alerts)})
}

func TestUnreadableProgressIsReplacedByAnyRecord(t *testing.T) {
	c := newClocked(t)
	ch := inProgress(ofKind(store.Daily, 7, 10))
	receipt := take(t, c, ch)[0].Receipt
	spoil := func() {
		c.Do("del", keyOf7("progress:day"))
		c.Do("rpush", keyOf7("progress:day"), "x")
	}

	spoil()
	assert.Zero(t, adjust(t, c, store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Finished: 1})[0].InProgress)
	spoil()
	assert.Zero(t, adjust(t, c, addition(ch, 1))[0].InProgress)
	spoil()
	assert.EqualValues(t, 1, take(t, c, ch)[0].InProgress)
	assert.EqualValues(t, 2, take(t, c, ch)[0].InProgress)
	assert.Positive(t, c.Admin.PTTL(t.Context(), keyOf7("progress:day")).Val())
}

func TestProgressThatCannotBeWrittenFailsItsCall(t *testing.T) {
	c := newClocked(t)
	ch := inProgress(ofKind(store.Daily, 7, 10))
	receipt := take(t, c, ch)[0].Receipt
	c.Do("config", "set", "maxmemory", 1)
	_, err := c.Adjust(t.Context(), []store.Change{{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Finished: 1}})
	assert.ErrorContains(t, err, "OOM")
}

func TestSettlementLeavesNoKeyWithoutATTL(t *testing.T) {
	c := newClocked(t)
	ch := inProgress(ofKind(store.Daily, 7, 10))
	receipt := take(t, c, ch)[0].Receipt
	require.Equal(t, 1, c.Evict("*progress*"))
	adjust(t, c, store.Change{Op: store.Settle, Quota: ch.Quota, Receipt: receipt, Finished: 1})
	assert.Zero(t, c.Admin.Exists(t.Context(), keyOf7("progress:day")).Val())
}
