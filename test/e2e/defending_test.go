package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func TestAFleetDefends(t *testing.T) {
	eachBackend(t, func(t *testing.T, b *backend) {
		t.Run("a bucket admits Burst plus the refill", func(t *testing.T) { bucketKeepsItsBound(t, b) })
		t.Run("a bucket holds through an outage", func(t *testing.T) { bucketHoldsThroughAnOutage(t, b) })
		t.Run("guesses stay within the limit", func(t *testing.T) { guessesStayWithinTheLimit(t, b) })
	})
}

// admission is the span in which the store admitted a call.
type admission struct{ asked, answered time.Time }

// flood calls from all instances without a break, until enough have passed.
func (f *trio) flood(c ratelimit.Call, enough int) (admitted []admission) {
	var mu sync.Mutex
	giveUp := time.Now().Add(20 * time.Second)
	f.spread(12, func(l *ratelimit.Limiter, _ int) bool {
		for done := false; !done && time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
			asked := time.Now()
			d := f.decide(l, c)
			mu.Lock()
			if d.Allowed {
				admitted = append(admitted, admission{asked, time.Now()})
			}
			done = len(admitted) >= enough
			mu.Unlock()
		}
		return true
	})
	require.GreaterOrEqual(f.t, len(admitted), enough)
	return admitted
}

func bucketKeepsItsBound(t *testing.T, b *backend) {
	const burst, every = 20, 5 * time.Millisecond
	f := newTrio(t, b, map[string][]ratelimit.Quota{
		"crawl": {{Limit: 1, Window: every, Burst: burst, Outage: strictly}},
	}, ratelimit.Options{})
	ann := ratelimit.Call{Route: "crawl", User: "ann"}

	admitted := f.flood(ann, 40)
	time.Sleep(2 * burst * every) // twice what fills it
	admitted = append(admitted, f.flood(ann, 40)...)

	// The admissions are in the order of their answers.
	for _, first := range admitted {
		within := 0
		for _, last := range admitted {
			if last.asked.Before(first.asked) {
				continue
			}
			within++
			span := last.answered.Sub(first.asked) + time.Millisecond // the store's clock is in whole ones
			require.LessOrEqual(t, within, burst+int(span/every), "in %v", span)
		}
	}
}

func bucketHoldsThroughAnOutage(t *testing.T, b *backend) {
	needsLong(t)
	f := newTrio(t, b, map[string][]ratelimit.Quota{"crawl": {{Limit: 1, Window: time.Hour, Burst: 60}}}, ratelimit.Options{})
	bob := ratelimit.Call{Route: "crawl", User: "bob"}
	admitted := f.admit(27, bob)
	for _, l := range f.instances { // so that each has seen nearly all
		require.True(t, f.decide(l, bob).Allowed)
		admitted++
	}

	b.during(func() { admitted += f.admit(120, bob) })
	assert.InDelta(t, 60, admitted, 3, "a share is rounded, and an instance has missed up to two calls")
	f.holds(bob, int64(admitted))
}

func guessesStayWithinTheLimit(t *testing.T, b *backend) {
	steps := []time.Duration{150 * time.Millisecond, 300 * time.Millisecond, time.Hour}
	f := newTrio(t, b, map[string][]ratelimit.Quota{"POST /login": {
		{Limit: 5, Window: 24 * time.Hour, Statuses: []string{"401"}, ClearOn: []string{"2xx"}, Lockout: steps, Outage: strictly},
		{Limit: 100, Window: time.Hour, Statuses: []string{"401"}, By: "ip", Outage: strictly},
	}}, ratelimit.Options{})
	var mu sync.Mutex
	var checked []time.Time
	wrong := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(5 * time.Millisecond) // for the hash, so that guesses overlap
		mu.Lock()
		defer mu.Unlock()
		checked = append(checked, time.Now())
		w.WriteHeader(http.StatusUnauthorized)
	})

	giveUp := time.Now().Add(20 * time.Second)
	lockedOut := f.spread(12, func(l *ratelimit.Limiter, i int) bool {
		for ; time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil)
			r.Header.Set("User", "cy")
			r.RemoteAddr = fmt.Sprintf("203.0.113.%d:4000", i)
			l.Handler(wrong).ServeHTTP(w, r)
			if wait, _ := strconv.Atoi(w.Header().Get("Retry-After")); wait > 60 {
				return assert.InDelta(t, 3600, wait, 30)
			}
		}
		return false
	})

	assert.Equal(t, 12, lockedOut)
	require.Len(t, checked, 15)
	assert.GreaterOrEqual(t, checked[5].Sub(checked[4]), steps[0]-time.Millisecond)
	assert.GreaterOrEqual(t, checked[10].Sub(checked[9]), steps[1]-time.Millisecond)
}

// loginSite serves the example's policy, which is that of docs/login.md, with nothing but its login quotas.
type loginSite struct{ handler http.Handler }

func newLoginSite(t *testing.T) loginSite {
	policy, err := policyfile.Load(filepath.Join(root, "_example", "policy.yaml"))
	require.NoError(t, err)
	policy.AllRoutes = nil
	account := ratelimit.Header("Account")
	l, err := ratelimit.New(memstore.New(nil), policy, &ratelimit.Options{User: account, Keys: map[string]ratelimit.KeyFunc{
		"org": nil, "account": account, "pair": ratelimit.Join(account, ratelimit.Subnet(nil, 32, 64)),
	}})
	require.NoError(t, err)
	return loginSite{l.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusUnauthorized
		if r.Header.Get("Secret") == "right" {
			status = http.StatusOK
		}
		w.WriteHeader(status)
	}))}
}

// checks reports whether an attempt reaches the handler.
func (s loginSite) checks(path, account string, host int, secret string) bool {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil)
	r.Header.Set("Account", account)
	r.Header.Set("Secret", secret)
	r.RemoteAddr = fmt.Sprintf("10.0.%d.%d:4000", host/256, host%256)
	s.handler.ServeHTTP(w, r)
	return w.Code != http.StatusTooManyRequests
}

// The figures are those that docs/login.md gives.
func TestTheLoginPolicy(t *testing.T) {
	// attack tries once a step, and returns the minutes in which it got through.
	attack := func(t *testing.T, tries int, step time.Duration, try func(s loginSite, i int) bool) (minutes []int) {
		synctest.Test(t, func(t *testing.T) {
			s := newLoginSite(t)
			for i := range tries {
				if try(s, i) {
					minutes = append(minutes, int(time.Duration(i)*step/time.Minute))
				}
				time.Sleep(step)
			}
		})
		return minutes
	}

	t.Run("one address gets 15 guesses in the first hour, and does not lock the owner out", func(t *testing.T) {
		minutes := attack(t, 1500, 5*time.Second, func(s loginSite, _ int) bool {
			assert.True(t, s.checks("/login", "ann", 1, "right"))
			return s.checks("/login", "ann", 2, "guess")
		})
		assert.Len(t, minutes, 20)
		assert.Equal(t, 15, slices.IndexFunc(minutes, func(m int) bool { return m >= 60 }))
	})
	t.Run("many addresses get 50", func(t *testing.T) {
		assert.Len(t, attack(t, 300, time.Second, func(s loginSite, i int) bool { return s.checks("/login", "ann", i, "guess") }), 50)
	})
	t.Run("an account of one's own does not clear the address", func(t *testing.T) {
		assert.Len(t, attack(t, 300, time.Second, func(s loginSite, i int) bool {
			s.checks("/login", "mallory", 2, "right")
			return s.checks("/login", fmt.Sprint("victim ", i), 2, "guess")
		}), 100)
	})
	t.Run("neither a new code nor a new address gives more guesses", func(t *testing.T) {
		assert.Len(t, attack(t, 24*60, time.Minute, func(s loginSite, i int) bool {
			s.checks("/login/send-code", "ann", i, "right")
			return s.checks("/login/code", "ann", i, "guess")
		}), 15)
	})
}
