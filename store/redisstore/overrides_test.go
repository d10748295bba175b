package redisstore_test

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

const (
	overridesKey = "rate_limit:v1:{AAAAAAAAAAAAAAAAAAAAAA}:overrides"
	// storedUntil is overridesUntil as a record has it.
	storedUntil = "until=2100-01-01T00%3A00%3A00Z"
)

var overridesUntil = time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)

// overridesRig is a store on a real server, with the view of one instance.
type overridesRig struct {
	*testing.T
	server *redistest.Server
	client *redis.Client
	store  *redisstore.Store
	view   store.View
}

func newOverridesRig(t *testing.T) *overridesRig {
	r := &overridesRig{T: t, server: redistest.Start(t)}
	r.client = r.server.Client()
	r.store = redisstore.New(r.client, nil)
	return r
}

func userOverride(user string, o policy.Override) store.Override {
	o.Key = user
	o.Until = overridesUntil
	return store.Override{Override: o, ID: "user=" + user, Ends: overridesUntil}
}

func bucketKeyOf(user string) string {
	return overridesKey + ":" + strconv.Itoa(int(crc32.ChecksumIEEE([]byte("user="+user))%256))
}

func (r *overridesRig) set(user string, o policy.Override) store.OverrideKey {
	r.Helper()
	stored := userOverride(user, o)
	require.NoError(r, r.store.SetOverride(r.Context(), stored))
	return stored.Place()
}

func (r *overridesRig) remove(key store.OverrideKey) {
	r.Helper()
	require.NoError(r, r.store.RemoveOverrides(r.Context(), key))
}

func (r *overridesRig) lookFrom(known store.View) store.View {
	r.Helper()
	view, err := r.store.Look(r.Context(), known, store.Member{})
	require.NoError(r, err)
	return view
}

// look brings the view up to date, and describes its overrides.
func (r *overridesRig) look() []string {
	r.Helper()
	r.view = r.lookFrom(r.view)
	var all []store.Override
	for _, page := range r.view.Pages {
		if page != nil {
			all = append(all, page.Overrides...)
		}
	}
	return describeOverrides(all)
}

func describeOverrides(list []store.Override) (described []string) {
	for _, o := range list {
		described = append(described, o.Key+" "+string(o.Place().Effect)+o.Note)
	}
	return described
}

// records returns the ID and the value of each record in a bucket, in order.
func (r *overridesRig) records(key string) (list []string) {
	bytes := []byte(r.client.Get(r.Context(), key).Val())
	require.Equal(r, "RP", string(bytes[:2]))
	for bytes = bytes[2:]; len(bytes) > 0; {
		idEnd := 10 + binary.BigEndian.Uint16(bytes[6:])
		end := idEnd + binary.BigEndian.Uint16(bytes[8:])
		list = append(list, string(bytes[10:idEnd])+" "+string(bytes[idEnd:end]))
		bytes = bytes[end:]
	}
	return list
}

// writeAsRelease makes a user's bucket hold one record or none, and changes the summary, but no other key.
func (r *overridesRig) writeAsRelease(user, value, version string) {
	const ends = "\x03\xbb\x2c\xc3\xd8\x00" // overridesUntil
	r.server.Do("set", overridesKey, "RO"+version+"\x00\x01"+ends+ends, "px", 60_000)
	if value == "" {
		r.server.Do("del", bucketKeyOf(user))
		return
	}
	id := "user=" + user
	sizes := string([]byte{0, byte(len(id)), 0, byte(len(value))})
	r.server.Do("set", bucketKeyOf(user), "RP"+ends+sizes+id+value, "px", 60_000)
}

func TestOverridesAreStoredForTheReleaseToRead(t *testing.T) {
	r := newOverridesRig(t)
	const (
		extra  = ";user=ann key=ann&quota=month&quota.extra=5&" + storedUntil
		scoped = ";user=ann key=ann&quota=month&quota.block=1&" + storedUntil
		factor = "user=ann factor=2&key=ann&" + storedUntil
		plan   = "user=ann key=ann&plan=pro&" + storedUntil
		block  = "user=ann block=1&key=ann&" + storedUntil
	)
	r.set("ann", policy.Override{Extra: 5, Quota: "month"})
	assert.Equal(t, []string{extra}, r.records(bucketKeyOf("ann")))
	r.set("ann", policy.Override{Factor: 2})
	assert.Equal(t, []string{extra, factor}, r.records(bucketKeyOf("ann")))
	blocked := r.set("ann", policy.Override{Block: true})
	r.set("ann", policy.Override{Plan: "pro"})
	r.set("ann", policy.Override{Block: true, Quota: "month"})
	assert.Equal(t, []string{extra, scoped, ";" + factor, ";" + plan, block}, r.records(bucketKeyOf("ann")))
	r.remove(blocked)
	assert.Equal(t, []string{extra, scoped, ";" + factor, plan}, r.records(bucketKeyOf("ann")))
	assert.Regexp(t, `^RO`, r.client.Get(t.Context(), overridesKey).Val())
	assert.EqualValues(t, 22, r.client.StrLen(t.Context(), overridesKey).Val())
}

func TestALookSeesWhatTheReleaseSetsAndRemoves(t *testing.T) {
	r := newOverridesRig(t)
	assert.Empty(t, r.look())
	r.writeAsRelease("ann", "block=1&by=user&key=ann&"+storedUntil, "first!")
	assert.Equal(t, []string{"ann block"}, r.look())

	r.writeAsRelease("bob", "factor=2.5&key=bob&"+storedUntil, "second")
	r.set("eve", policy.Override{Exempt: true}) // must not hide the change before it
	assert.ElementsMatch(t, []string{"ann block", "bob factor", "eve exempt"}, r.look())

	r.writeAsRelease("ann", "", "third!")
	r.writeAsRelease("joe", "future=1&key=joe&"+storedUntil, "fourth")
	assert.ElementsMatch(t, []string{"bob factor", "eve exempt"}, r.look())
	assert.Empty(t, r.view.Lost)
}

func TestALookTellsALossFromARemoval(t *testing.T) {
	for name, lose := range map[string][]any{
		"restart":  {"flushall"},
		"eviction": {"del", bucketKeyOf("ann"), bucketKeyOf("bob"), bucketKeyOf("eve")},
		"both":     {"del", bucketKeyOf("ann"), bucketKeyOf("bob"), bucketKeyOf("eve"), overridesKey},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOverridesRig(t)
			r.set("ann", policy.Override{Block: true})
			r.set("ann", policy.Override{Factor: 2})
			exempt := r.set("ann", policy.Override{Exempt: true})
			r.set("bob", policy.Override{Block: true})
			late := r.set("eve", policy.Override{Block: true})
			r.look()
			known := r.view

			r.server.Do(lose...)
			assert.Len(t, r.lookFrom(known).Lost, 5)
			r.set("ann", policy.Override{Factor: 3, Note: " (newer)"})
			r.remove(exempt)
			r.remove(store.OverrideKey{ID: "user=bob"})
			lost := r.lookFrom(known).Lost
			assert.ElementsMatch(t, []string{"ann block", "eve block"}, describeOverrides(lost))

			for range 2 { // The second instance is slower.
				require.NoError(t, r.store.RestoreOverrides(t.Context(), known, lost))
				r.remove(late)
			}
			require.NoError(t, r.store.RestoreOverrides(t.Context(), known, lost))
			assert.ElementsMatch(t, []string{"ann block", "ann factor (newer)"}, r.look())
			assert.Empty(t, r.view.Lost)
			for _, key := range r.server.Keys() {
				assert.Positive(t, r.client.PTTL(t.Context(), key).Val(), key)
			}
		})
	}
}

func TestAnEvictedSummaryIsMadeAgain(t *testing.T) {
	r := newOverridesRig(t)
	r.set("ann", policy.Override{Block: true})
	r.server.Do("del", overridesKey, overridesKey+":journal")
	assert.Equal(t, []string{"ann block"}, r.look())
	assert.EqualValues(t, 22, r.client.StrLen(t.Context(), overridesKey).Val())
}

func TestALookFromBeforeTheJournalReadsEverything(t *testing.T) {
	r := newOverridesRig(t)
	removed := r.set("ann", policy.Override{Block: true})
	r.look()
	r.remove(removed)
	r.set("bob", policy.Override{Block: true})
	for range 2100 {
		r.set("eve", policy.Override{Block: true})
	}
	assert.ElementsMatch(t, []string{"bob block", "eve block"}, r.look())
	assert.Empty(t, r.view.Lost)
	assert.Less(t, r.client.StrLen(t.Context(), overridesKey+":journal").Val(), int64(30_000))
}

func TestALookOutlivesTheJournalOnMiniredis(t *testing.T) {
	mini, client := redistest.Mini(t)
	r := &overridesRig{T: t, client: client, store: redisstore.New(client, nil)}
	r.set("ann", policy.Override{Block: true})
	require.Equal(t, []string{"ann block"}, r.look())
	mini.FlushAll()
	assert.Empty(t, r.look())
}

func TestOverridesAreBoundedByThoseThatHaveNotEnded(t *testing.T) {
	r := newOverridesRig(t)
	now := time.Now()
	r.store = redisstore.New(r.server.Steered(t, func() time.Time { return now }), nil)
	set := func(user string, lasts time.Duration) error {
		o := userOverride(user, policy.Override{Block: true})
		o.Ends = time.Now().Add(lasts)
		return r.store.SetOverride(t.Context(), o)
	}
	require.NoError(t, set("short", time.Minute))
	// Putting many back is the quick way to store them.
	var many []store.Override
	for i := range store.MaxOverrides - 1 {
		o := userOverride(strconv.Itoa(i), policy.Override{Block: true})
		o.Stamp = overridesUntil.UnixMilli()
		many = append(many, o)
	}
	require.NoError(t, r.store.RestoreOverrides(t.Context(), r.lookFrom(store.View{}), many))
	require.ErrorIs(t, set("a", time.Hour), store.ErrTooManyOverrides)
	require.NoError(t, set("1", 2*time.Hour), "a replacement needs no room")

	now = now.Add(time.Minute)
	require.NoError(t, set("a", time.Hour))
	require.ErrorIs(t, set("short", time.Hour), store.ErrTooManyOverrides)
	r.remove(store.OverrideKey{ID: "user=short"})
	require.ErrorIs(t, set("b", time.Hour), store.ErrTooManyOverrides)
	r.remove(store.OverrideKey{ID: "user=2"})
	require.NoError(t, set("b", time.Hour))
	assert.Len(t, r.look(), store.MaxOverrides)

	require.NoError(t, set("b", time.Hour))
	r.server.Do("config", "resetstat")
	r.look()
	sent, err := strconv.Atoi(r.server.Info("stats", "total_net_output_bytes"))
	require.NoError(t, err)
	assert.Less(t, sent, 10_000, "only the changed bucket is read again")
}

func TestALookRunsNoScriptWhileNothingChanges(t *testing.T) {
	r := newOverridesRig(t)
	member := store.Member{Fleet: "f", ID: 1, Stay: time.Minute}
	for range 2 { // without overrides, and with one
		view, err := r.store.Look(t.Context(), store.View{}, member)
		require.NoError(t, err)
		r.server.Do("config", "resetstat")
		view, err = r.store.Look(t.Context(), view, member)
		require.NoError(t, err)
		assert.Equal(t, 1, view.Instances)
		assert.Zero(t, r.server.ScriptCalls())
		r.set("ann", policy.Override{Block: true})
	}
}

func TestALookWorksOnAFullServer(t *testing.T) {
	r := newOverridesRig(t)
	r.writeAsRelease("ann", "block=1&key=ann&"+storedUntil, "first!")
	r.server.Do("config", "set", "maxmemory", 1)
	for range 2 {
		var err error
		r.view, err = r.store.Look(t.Context(), r.view, store.Member{Fleet: "f", ID: 1, Stay: time.Minute, Renew: true})
		require.NoError(t, err)
	}
	assert.Equal(t, []string{"ann block"}, r.look())
	assert.ErrorContains(t, r.store.SetOverride(t.Context(), userOverride("bob", policy.Override{Block: true})), "OOM")
}

func TestCorruptOverridesNameTheirKey(t *testing.T) {
	r := newOverridesRig(t)
	block := policy.Override{Block: true}
	for _, key := range []string{overridesKey, bucketKeyOf("ann")} {
		for _, command := range [][]any{{"rpush", key, "x"}, {"set", key, "text"}, {"set", key, "RP cut short"}} {
			r.set("ann", block)
			r.server.Do("del", key)
			r.server.Do(command...)
			_, err := r.store.Look(t.Context(), store.View{}, store.Member{})
			require.ErrorIs(t, err, store.ErrCorrupt, "%v", command)
			require.ErrorContains(t, err, strconv.Quote(key))
			require.ErrorContains(t, r.store.SetOverride(t.Context(), userOverride("ann", block)), strconv.Quote(key))
			r.server.Do("del", key)
		}
	}
}

func TestOverridesPassOverClosedConnections(t *testing.T) {
	r := newOverridesRig(t)
	// As with TLS, go-redis cannot see that a wrapped connection has been closed.
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return struct{ net.Conn }{conn}, err
	}
	r.store = redisstore.New(redistest.Closing(t, redis.NewClient(&redis.Options{Addr: r.server.Addr, Dialer: dial, MaxRetries: -1})), nil)
	for i, user := range []string{"ann", "bob", "eve"} {
		r.set(user, policy.Override{Block: true})
		r.server.Do("client", "kill", "type", "normal")
		assert.Len(t, r.look(), i+1)
		r.server.Do("client", "kill", "type", "normal")
	}
}

func TestOverridesReturnByTheirDeadline(t *testing.T) {
	r := newOverridesRig(t)
	r.look()
	r.server.Do("client", "pause", 60_000)
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error {
			return r.store.SetOverride(ctx, userOverride("ann", policy.Override{Block: true}))
		},
		func(ctx context.Context) error { return r.store.Leave(ctx, store.Member{}) },
		func(ctx context.Context) error {
			_, err := r.store.Look(ctx, r.view, store.Member{})
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		assert.ErrorIs(t, call(ctx), context.DeadlineExceeded)
		cancel()
	}
}
