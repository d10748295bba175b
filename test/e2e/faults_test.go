package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestServerStopsAnswering(t *testing.T) {
	t.Parallel()
	type server = *redistest.Server
	for name, fault := range map[string]struct {
		begin, end func(server)
		options    redis.Options
	}{
		"frozen":                        {begin: server.Freeze, end: server.Thaw},
		"frozen, with context timeouts": {begin: server.Freeze, end: server.Thaw, options: redis.Options{ContextTimeoutEnabled: true}},
		"frozen, without any timeout":   {begin: server.Freeze, end: server.Thaw, options: redis.Options{ContextTimeoutEnabled: true, ReadTimeout: -2}},
		"killed":                        {begin: server.Kill, end: server.Start},
		"never up":                      {end: server.Start},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redisServer := redistest.Prepare(t)
			fault.options.Addr = redisServer.Addr
			s := newService(t, redistest.Closing(t, redis.NewClient(&fault.options)), 0)
			if fault.begin != nil {
				redisServer.Start()
				s.exhaust(own("blocked"), false)
				fault.begin(redisServer)
			}

			start := time.Now()
			assert.True(t, s.allow(s.stranger()).Degraded)
			assert.Less(t, time.Since(start), timeout+slack)
			s.exhaust(own("ann"), true)
			start = time.Now()
			for range 100 {
				s.allow(s.stranger())
			}
			assert.Less(t, time.Since(start), timeout, "decisions still wait")

			time.Sleep(time.Second)
			if *long {
				time.Sleep(pastReadTimeout)
			}
			assert.Equal(t, fault.begin == nil, s.allow(own("blocked")).Allowed)
			fault.end(redisServer)
			s.recovers(s.stranger())
			s.awaitWritten()
			s.exhaust(own("bob"), false)

			// After PoolSize failed dials go-redis repeats their error for up to a second, even if an earlier dial succeeds.
			during, after, _ := strings.Cut(s.logged(), "outage ended")
			if strings.Contains(after, "connection refused") {
				assert.Equal(t, 1, strings.Count(during, "\n"), s.logged())
				return
			}
			s.loggedOneOutage()
		})
	}
}

func TestLostReplyChargesAndRefundsOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	// A second connection that is made late would send an empty script, whose reply might be the one to be lost.
	s := newService(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxy.Addr, PoolSize: 1})), 5*time.Second)
	direct := newService(t, server.Client(), 5*time.Second)
	call := ratelimit.Call{User: "ann"}
	require.NoError(t, s.Refund(t.Context(), s.allow(call))) // loads the scripts

	// Charges of one batch may share an entry, where a repeated refund would show.
	decisions := make([]ratelimit.Decision, 20)
	together(len(decisions), func(i int) bool { decisions[i] = s.allow(call); return true })
	proxy.LoseNextReply()
	require.ErrorIs(t, s.Refund(t.Context(), decisions[10]), ratelimit.ErrUnavailable)
	require.ErrorIs(t, s.Refund(t.Context(), decisions[10]), ratelimit.ErrUnavailable, "nobody knows that it is done")
	assert.EqualValues(t, 19, direct.used(call))

	proxy.LoseNextReply()
	assert.True(t, s.allow(call).Degraded)
	assert.EqualValues(t, 20, direct.used(call))
}

func TestOneLostReplyDegradesOnlyItsOwnRoundTrip(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	s := newService(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxy.Addr})), 5*time.Second)
	var degraded atomic.Int64
	together(64, func(caller int) bool {
		for i := range 100 {
			if caller == 0 && i%20 == 10 {
				proxy.LoseNextReply()
			}
			if s.allow(s.stranger()).Degraded {
				degraded.Add(1)
			}
		}
		return true
	})
	assert.Positive(t, degraded.Load())
	assert.LessOrEqual(t, degraded.Load(), int64(5*64))
}

func TestHungConnectionsStrandNobody(t *testing.T) {
	t.Parallel()
	frozen, healthy := redistest.Start(t), redistest.Start(t)
	var target atomic.Pointer[redistest.Server]
	target.Store(frozen)
	client := redis.NewClient(&redis.Options{Addr: frozen.Addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.Load().Addr)
	}})
	s := newService(t, redistest.Closing(t, client), 0)
	frozen.Freeze()
	together(12, func(i int) bool {
		time.Sleep(time.Duration(i*i) * time.Millisecond)
		return s.allow(s.stranger()).Degraded
	})
	target.Store(healthy)
	s.recovers(s.stranger())
	for range 20 {
		assert.False(t, s.allow(s.stranger()).Degraded)
	}
	s.loggedOneOutage()
}

func TestRestartAndPromotionLeaveNoError(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	s := newService(t, master.Client(), 5*time.Second)
	s.allow(own("ann"))
	master.Kill()
	master.Start()
	s.exhaust(own("ann"), false)
	assert.Empty(t, s.logged())

	replica := redistest.StartReplica(t, master)
	replica.Do("replicaof", "no", "one")
	replica.Do("script", "flush")
	d := newService(t, replica.Client(), 5*time.Second).allow(own("ann"))
	assert.False(t, d.Allowed || d.Degraded)
}

func TestServerRefusesToWork(t *testing.T) {
	t.Parallel()
	type server = *redistest.Server
	do := func(args ...any) func(server) { return func(s server) { s.Do(args...) } }
	for name, fault := range map[string]struct {
		cause      string
		begin, end func(server)
	}{
		"out of memory": {"OOM", do("config", "set", "maxmemory", 1), do("config", "set", "maxmemory", 0)},
		"a replica": {
			"READONLY", func(s server) { s.Do("replicaof", "127.0.0.1", redistest.Prepare(t).Port) }, do("replicaof", "no", "one"),
		},
		"loading": {"LOADING", func(s server) {
			s.Do("eval", "for i = 1, 3000 do redis.call('set', i, string.rep('x', 20000)) end return 1", 0) // Redis answers after each 2 MB
			s.Do("save")
			s.Kill()
			s.Start()
		}, func(s server) { redistest.Await(t, func() error { return s.Admin.Get(t.Context(), "1").Err() }) }},
		"a long script": {"BUSY", func(s server) {
			go s.Client().Eval(t.Context(), "while true do end", nil)
			redistest.Await(t, func() error {
				if s.Admin.Ping(t.Context()).Err() == nil {
					return errors.New("not busy")
				}
				return nil
			})
		}, do("script", "kill")},
		"a wrong password": {"WRONGPASS", func(s server) {
			s.Do("acl", "setuser", "app", "resetpass", ">other")
			s.Do("client", "kill", "user", "app")
		}, do("acl", "setuser", "app", ">"+password)},
		"no right to TIME":     {"NOPERM", do("acl", "setuser", "app", "-time"), do("acl", "setuser", "app", "+time")},
		"no right to GETRANGE": {"NOPERM", do("acl", "setuser", "app", "-getrange"), do("acl", "setuser", "app", "+getrange")},
		"no right to the keys": {"NOPERM", do("acl", "setuser", "app", "resetkeys"), do("acl", "setuser", "app", "~rate_limit:*")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redisServer := redistest.Start(t, append(appUser(), "--lua-time-limit", "20", "--key-load-delay", "500", "--rdbcompression", "no")...)
			client := redis.NewClient(&redis.Options{Addr: redisServer.Addr, Username: "app", Password: password})
			s := newService(t, redistest.Closing(t, client), time.Second)
			busy := ratelimit.Call{User: "busy"}
			for range 40 {
				assert.False(t, s.allow(busy).Degraded)
				time.Sleep(time.Millisecond)
			}
			charged := s.allow(own("cy"))

			fault.begin(redisServer)
			require.ErrorIs(t, s.Refund(t.Context(), charged), ratelimit.ErrUnavailable)
			assert.True(t, s.allow(busy).Degraded)
			s.exhaust(own("ann"), true)
			w := s.get("strict", "ann")
			assert.Equal(t, "Service Unavailable\n", w.Body.String())
			time.Sleep(500 * time.Millisecond)
			assert.Contains(t, s.logged(), fault.cause)
			assert.NotContains(t, s.logged(), "outage ended")
			assert.NotContains(t, s.logged(), password)

			fault.end(redisServer)
			s.recovers(s.stranger())
			s.awaitWritten()
			wrong := 0.0
			for user, served := range map[string]int64{"ann": limit, "busy": 41, "cy": 0} {
				wrong += math.Abs(float64(s.used(own(user)) - served))
			}
			assert.Zero(t, wrong)
			s.loggedOneOutage()
			require.NoError(t, s.ResetAll(t.Context(), busy))
		})
	}
}

func TestCorruptValueIsNoOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newService(t, server.Client(), 5*time.Second)
	s.allow(own("ann"))
	server.Do("set", countKeys(server)[0], "foreign")
	assert.Equal(t, 50, together(100, func(i int) bool {
		if i%2 == 0 {
			assert.Equal(t, http.StatusInternalServerError, s.get("own", "ann").Code)
			return false
		}
		d := s.allow(s.stranger())
		return d.Allowed && !d.Degraded
	}))
	assert.Contains(t, s.logged(), "stored value is not a count")
	assert.NotContains(t, s.logged(), "outage")
	require.NoError(t, s.ResetAll(t.Context(), own("ann")))
	s.exhaust(own("ann"), false)
}

func TestFiveThousandCallersAreNoOutage(t *testing.T) {
	const callers = 5000
	patience := loadTimeout
	if !*long {
		patience += 2 * time.Second // go test ./... compiles and runs other packages meanwhile
	}
	admitted := 0
	hasNoOutage(t, func() string {
		s := newService(t, redistest.Start(t).Client(), patience)
		admitted = stampede(t, s, callers)
		return s.logged()
	})
	assert.Equal(t, 10*100, admitted)
}

// stampede sends requests of ten users all at once, of which a third hang up. It returns how many passed.
func stampede(t *testing.T, s *service, callers int) int {
	handler := s.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	var ready sync.WaitGroup
	ready.Add(callers)
	return together(callers, func(i int) bool {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		r.Header.Set("User", fmt.Sprint(i%10))
		ready.Done()
		ready.Wait()
		if i%3 == 0 {
			time.AfterFunc(time.Duration(i)*time.Microsecond, hangUp)
		}
		handler.ServeHTTP(w, r)
		return w.Code == http.StatusOK
	})
}
