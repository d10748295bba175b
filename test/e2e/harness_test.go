package e2e

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var long = flag.Bool("long", false, "also run the slow suites")

func needsLong(t *testing.T) {
	if !*long {
		t.Skip("slow: run with -long")
	}
}

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m, goRedisRetries...)
}

const (
	timeout = 250 * time.Millisecond // the default
	slack   = 400 * time.Millisecond // for a noisy machine
	limit   = 3
)

const password = "hunter2"

// appUser configures a server's user "app" with just the rights that docs/redis.md lists.
func appUser(more ...string) []string {
	rights := strings.Fields("~rate_limit:* +eval +evalsha +time +getrange +set +setrange +pexpire +del +scan")
	return slices.Concat([]string{"--user", "app", "on", ">" + password}, rights, more)
}

// service is a limiter and its log. The route "own" has a quota for each user,
// and "shared" adds one for the organisation.
type service struct {
	*ratelimit.Limiter
	t *testing.T

	mu    sync.Mutex
	log   bytes.Buffer
	users atomic.Int64
}

func newService(t *testing.T, client redis.UniversalClient, timeout time.Duration) *service {
	s := &service{t: t}
	var err error
	s.Limiter, err = ratelimit.New(redisstore.New(client, nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"own":    {ratelimit.Per(limit, time.Hour)},
			"shared": {ratelimit.Per(limit, time.Hour), {Limit: 100, Window: time.Hour, By: "org"}},
			"strict": {{Limit: limit, Window: time.Hour, Outage: ratelimit.OutageDeny}},
		},
		Default: []ratelimit.Quota{ratelimit.Per(100, time.Hour)},
	}, &ratelimit.Options{
		User: ratelimit.Header("User"), Keys: map[string]ratelimit.KeyFunc{"org": nil},
		Logger: slog.New(slog.NewTextHandler(s, nil)), Timeout: timeout,
	})
	require.NoError(t, err)
	return s
}

func (s *service) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *service) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func own(user string) ratelimit.Call { return ratelimit.Call{Route: "own", User: user} }

func (s *service) allow(c ratelimit.Call) ratelimit.Decision {
	d, err := s.Allow(s.t.Context(), c)
	assert.NoError(s.t, err)
	return d
}

func (s *service) stranger() ratelimit.Call { return own(fmt.Sprint("stranger ", s.users.Add(1))) }

func (s *service) used(c ratelimit.Call) (total int64) {
	all, err := s.PeekAll(s.t.Context(), c)
	require.NoError(s.t, err)
	for _, u := range all {
		total += u.Used
	}
	return total
}

// exhaust uses a caller's quota up, and has the next call refused.
func (s *service) exhaust(c ratelimit.Call, degraded bool) {
	s.t.Helper()
	for i := range limit + 1 {
		d := s.allow(c)
		assert.Equal(s.t, i < limit, d.Allowed, "call %d", i)
		assert.Equal(s.t, degraded, d.Degraded, "call %d", i)
	}
}

// recovers checks that the caller's decisions are exact again within 2 s.
func (s *service) recovers(c ratelimit.Call) {
	s.t.Helper()
	start := time.Now()
	c.Route = "probe"
	redistest.Await(s.t, func() error {
		if s.allow(c).Degraded {
			return errors.New("still degraded: " + s.logged())
		}
		return nil
	})
	s.t.Logf("exact again after %v", time.Since(start).Round(time.Millisecond))
	assert.Less(s.t, time.Since(start), 2*time.Second)
}

func (s *service) loggedOneOutage() {
	s.t.Helper()
	assert.Eventually(s.t, func() bool { return strings.Contains(s.logged(), "outage ended") }, 3*time.Second, 10*time.Millisecond)
	assert.Equal(s.t, 2, strings.Count(s.logged(), "\n"), s.logged())
}

func (s *service) get(route, user string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(s.t.Context(), http.MethodGet, "/", nil)
	s.Check(w, r, ratelimit.Call{Route: route, User: user})
	return w
}

// together runs n calls at once, and returns how many said yes.
func together(n int, call func(i int) bool) int {
	var yes atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if call(i) {
				yes.Add(1)
			}
		})
	}
	wg.Wait()
	return int(yes.Load())
}

// goRedisRetries sleep for up to a second after their client is closed.
var goRedisRetries = []goleak.Option{
	goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
}
