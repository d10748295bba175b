package api_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestMain(m *testing.M) { testkit.RunWithoutLeaks(m) }

type (
	quotas = []ratelimit.Quota
	routes = map[string][]ratelimit.Quota
	keys   = map[string]string
)

var (
	per    = ratelimit.Per
	hourly = func(limit int64) quotas { return quotas{per(limit, time.Hour)} }
	ok     = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	ann    = ratelimit.Call{User: "ann"}
)

// eachStore runs a test on a fake clock, on both stores.
func eachStore(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("memstore", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, memstore.New(nil)) })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			_, client := redistest.Mini(t)
			test(t, redisstore.New(client, nil))
		})
	})
}

// everyStore runs a test that does not go by the clock on real Redis too.
func everyStore(t *testing.T, test func(*testing.T, store.Store)) {
	eachStore(t, test)
	t.Run("redis", func(t *testing.T) { test(t, realRedis{redisstore.New(redistest.Start(t).Client(), nil)}) })
}

type realRedis struct{ store.Store }

// newLimiter reads the user from a header of that name, unless opts says otherwise.
func newLimiter(t testing.TB, s store.Store, p ratelimit.Policy, opts ...ratelimit.Options) *ratelimit.Limiter {
	t.Helper()
	o := append(opts, ratelimit.Options{})[0]
	if o.User == nil {
		o.User = ratelimit.Header("User")
	}
	if _, slow := s.(realRedis); slow {
		o.Timeout = patient.Timeout
	}
	l, err := ratelimit.New(s, p, &o)
	require.NoError(t, err)
	return l
}

// request makes "METHOD /path" with header names and values in turn. The name
// Peer sets the remote address.
func request(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequestWithContext(context.Background(), method, target, nil)
	for i := 0; i < len(headers); i += 2 {
		if headers[i] == "Peer" {
			r.RemoteAddr = headers[i+1]
		} else {
			r.Header.Add(headers[i], headers[i+1])
		}
	}
	return r
}

func send(h http.Handler, line string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, request(line, headers...))
	return w
}

// codes sends each request, and returns the statuses.
func codes(h http.Handler, lines ...string) []int {
	var got []int
	for _, line := range lines {
		got = append(got, send(h, line).Code)
	}
	return got
}

func allow(t testing.TB, l *ratelimit.Limiter, c ratelimit.Call) ratelimit.Decision {
	t.Helper()
	d, err := l.Allow(context.Background(), c)
	require.NoError(t, err)
	return d
}

// spend admits a call by ann, and makes its cost in tokens final.
func spend(t testing.TB, l *ratelimit.Limiter, cost int64) ratelimit.Decision {
	t.Helper()
	d := allow(t, l, spending(cost))
	require.True(t, d.Allowed)
	require.NoError(t, l.Settle(context.Background(), d, "tokens", cost))
	return d
}

// used returns the use of each of a caller's counts, by name or else by route.
func used(t testing.TB, l *ratelimit.Limiter, c ratelimit.Call) map[string]int64 {
	t.Helper()
	all, err := l.PeekAll(context.Background(), c)
	require.NoError(t, err)
	got := map[string]int64{}
	for _, u := range all {
		if u.Name != "" {
			u.Route = u.Name
		}
		got[u.Route] += u.Used
	}
	return got
}

// logbook collects log lines.
type logbook struct{ testkit.Log }

func (b *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }
func (b *logbook) lines() int           { return strings.Count(b.String(), "\n") }

// patient keeps a stalled test machine from passing for an outage.
var patient = ratelimit.Options{Timeout: 10 * time.Second}

func observer(observe func(ratelimit.Event)) func(context.Context, ratelimit.Event) {
	if observe == nil {
		return nil
	}
	return func(_ context.Context, e ratelimit.Event) { observe(e) }
}

// remote is a memstore behind a link that can fail.
type remote struct {
	store.Store
	link    atomic.Int32
	sharded bool                        // each owner has a server of its own
	only    atomic.Pointer[store.Owner] // the one whose link can fail, if set
	last    atomic.Pointer[store.Owner] // of the last charge seen

	takes, adjusts atomic.Int64
	peeks          atomic.Int64 // among the takes
}

// The states of a remote's link.
const (
	linkUp       = iota
	linkRefused  // calls fail at once, and are not applied
	linkHung     // calls time out, and are not applied
	linkLosesAll // calls are applied, and their replies lost
)

func newRemote() *remote { return &remote{Store: memstore.New(nil)} }

func overLink[T any](ctx context.Context, r *remote, owner store.Owner, call func() (T, error)) (none T, _ error) {
	if only := r.only.Load(); only != nil && *only != owner {
		return call()
	}
	switch r.link.Load() {
	case linkRefused:
		return none, fmt.Errorf("connection refused: %w", store.ErrNotApplied)
	case linkHung:
		<-ctx.Done()
		return none, fmt.Errorf("%w: %w", store.ErrNotApplied, ctx.Err())
	case linkLosesAll:
		_, _ = call()
		return none, io.EOF
	}
	return call()
}

func (r *remote) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	r.takes.Add(1)
	if mode == store.Peek {
		r.peeks.Add(1)
	}
	r.last.Store(new(charges[len(charges)-1].Key.Owner))
	return overLink(ctx, r, charges[0].Key.Owner, func() ([]store.Answer, error) { return r.Store.Take(ctx, mode, charges) })
}

func (r *remote) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	r.adjusts.Add(1)
	return overLink(ctx, r, changes[0].Key.Owner, func() ([]store.Answer, error) { return r.Store.Adjust(ctx, changes) })
}

func (r *remote) Look(ctx context.Context, known store.View, m store.Member) (store.View, error) {
	return overLink(ctx, r, store.Owner{}, func() (store.View, error) { return r.Store.Look(ctx, known, m) })
}

func (r *remote) Place(owner store.Owner) store.Place {
	if !r.sharded {
		return store.Place{}
	}
	return store.Place{Server: string(owner[:]), Group: owner}
}

// onRemote runs a test on a fake clock, and then lets background work end.
func onRemote(t *testing.T, test func(*testing.T, *remote)) {
	synctest.Test(t, func(t *testing.T) {
		s := newRemote()
		test(t, s)
		s.link.Store(linkUp)
		time.Sleep(time.Minute)
	})
}

// admitted makes n calls, and returns how many were allowed.
func admitted(t testing.TB, l *ratelimit.Limiter, c ratelimit.Call, n int) (passed int) {
	t.Helper()
	for range n {
		if allow(t, l, c).Allowed {
			passed++
		}
	}
	return passed
}

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func date(t testing.TB, rfc3339 string) time.Time {
	at, err := time.Parse(time.RFC3339, rfc3339)
	require.NoError(t, err)
	return at
}
