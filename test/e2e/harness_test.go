package e2e

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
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
	// The parallel tests mostly wait, so more can run than there are CPUs. Those that need
	// the CPUs are not parallel. A -parallel on the command line still wins.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	testkit.RunWithoutLeaks(m)
}

const (
	timeout = 250 * time.Millisecond // the default
	slack   = 400 * time.Millisecond // for a noisy machine
	patient = 10 * time.Second       // a Timeout that a busy machine does not reach
	limit   = 3
)

const password = "hunter2"

// appUser configures a server's user "app" with just the rights that docs/redis.md lists.
func appUser(more ...string) []string {
	rights := strings.Fields("~rate_limit:* +eval +evalsha +time +getrange +set +setrange +pexpire +del +scan")
	return slices.Concat([]string{"--user", "app", "on", ">" + password}, rights, more)
}

// service is one instance's limiter, and its log.
type service struct {
	*ratelimit.Limiter
	t *testing.T

	mu    sync.Mutex
	log   bytes.Buffer
	users atomic.Int64
}

// startService adds to the options only a log, the user, the key "org" and the meter "tokens".
func startService(t *testing.T, counts store.Store, policy ratelimit.Policy, opts ratelimit.Options) *service {
	s := &service{t: t}
	opts.Logger = slog.New(slog.NewTextHandler(s, nil))
	opts.User = ratelimit.Header("User")
	opts.Keys = map[string]ratelimit.KeyFunc{"org": nil}
	opts.Meters = map[string]func(*http.Request) int64{"tokens": nil}
	var err error
	s.Limiter, err = ratelimit.New(counts, policy, &opts)
	require.NoError(t, err)
	return s
}

// newService returns a service whose route "own" has a quota for each user.
// The route "shared" adds one for the organisation.
func newService(t *testing.T, client redis.UniversalClient, timeout time.Duration) *service {
	return startService(t, redisstore.New(client, nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"own":    {ratelimit.Per(limit, time.Hour)},
			"shared": {ratelimit.Per(limit, time.Hour), {Limit: 100, Window: time.Hour, By: "org"}},
			"strict": {{Limit: limit, Window: time.Hour, Outage: ratelimit.OutageDeny}},
		},
		Default: []ratelimit.Quota{ratelimit.Per(100, time.Hour)},
	}, ratelimit.Options{Timeout: timeout})
}

// newInstance returns a service whose route "own" has these quotas.
func newInstance(t *testing.T, client redis.UniversalClient, opts ratelimit.Options, quotas ...ratelimit.Quota) *service {
	routes := map[string][]ratelimit.Quota{"own": quotas, "probe": {ratelimit.Per(1e9, time.Second)}}
	return startService(t, redisstore.New(client, nil), ratelimit.Policy{Routes: routes}, opts)
}

// onDefaults returns an instance on default options that the store has answered.
func onDefaults(t *testing.T, client redis.UniversalClient, quotas ...ratelimit.Quota) *service {
	s := newInstance(t, client, ratelimit.Options{}, quotas...)
	s.awaitExact()
	return s
}

// newAuditor returns an instance for reading what the store holds.
func newAuditor(t *testing.T, client redis.UniversalClient, quotas ...ratelimit.Quota) *service {
	return newInstance(t, client, ratelimit.Options{Timeout: patient}, quotas...)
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

func inOrg(user string, tokens int64) ratelimit.Call {
	return ratelimit.Call{Route: "own", User: user, Keys: map[string]string{"org": "acme"}, Costs: map[string]int64{"tokens": tokens}}
}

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

// admits makes n calls one after another, and returns how many passed.
func (s *service) admits(n int, c ratelimit.Call) (admitted int) {
	for range n {
		if s.allow(c).Allowed {
			admitted++
		}
	}
	return admitted
}

// usage returns what the store holds for each of a call's quotas.
func (s *service) usage(c ratelimit.Call) (used []int64) {
	s.t.Helper()
	d, err := s.Peek(s.t.Context(), c)
	require.NoError(s.t, err)
	for _, u := range d.Quotas {
		used = append(used, u.Used)
	}
	return used
}

// settlesAt checks that the store comes to hold this usage, and keeps to it.
func (s *service) settlesAt(c ratelimit.Call, want ...int64) {
	s.t.Helper()
	s.comesTo(c, want...)
	time.Sleep(300 * time.Millisecond)
	assert.Equal(s.t, want, s.usage(c))
}

// comesTo waits until the store holds this usage, for less time than a lease lasts by default.
func (s *service) comesTo(c ratelimit.Call, want ...int64) {
	s.t.Helper()
	end := time.Now().Add(patient)
	for !slices.Equal(want, s.usage(c)) {
		if time.Now().After(end) {
			require.Equal(s.t, want, s.usage(c), "of %s", c.User)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitExact waits until the store makes the decisions again.
func (s *service) awaitExact() {
	s.t.Helper()
	redistest.Await(s.t, func() error {
		if s.allow(ratelimit.Call{Route: "probe", User: "probe"}).Degraded {
			return errors.New("still degraded: " + s.logged())
		}
		return nil
	})
}

// awaitWritten waits until the store has heard all that the service has to tell.
func (s *service) awaitWritten() {
	s.t.Helper()
	redistest.Await(s.t, func() error {
		if health := s.Health(); health.Degraded || health.Unwritten > 0 {
			return fmt.Errorf("%+v: %s", health, s.logged())
		}
		return nil
	})
}

// awaitLogged waits until the log has the text.
func (s *service) awaitLogged(text string) {
	s.t.Helper()
	redistest.Await(s.t, func() error {
		if log := s.logged(); !strings.Contains(log, text) {
			return fmt.Errorf("no %q in the log: %s", text, log)
		}
		return nil
	})
}

// dropped returns by how many units the log says that the store may be wrong.
func (s *service) dropped() (units int) {
	for _, match := range regexp.MustCompile(`dropped=(\d+)`).FindAllStringSubmatch(s.logged(), -1) {
		n, err := strconv.Atoi(match[1])
		require.NoError(s.t, err)
		units += n
	}
	return units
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
	s.awaitLogged("outage ended")
	assert.Equal(s.t, 2, strings.Count(s.logged(), "\n"), s.logged())
}

// hasNoOutage runs a load that needs much of the Timeout, so a busy machine gets further
// tries. The load returns what shows an outage, such as its log, or else "".
func hasNoOutage(t *testing.T, load func() string) {
	t.Helper()
	outage := "not tried"
	for try := 0; try < 5 && outage != ""; try++ {
		outage = load()
	}
	assert.Empty(t, outage)
}

func (s *service) get(route, user string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(s.t.Context(), http.MethodGet, "/", nil)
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
