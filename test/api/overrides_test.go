package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

type overrides = []ratelimit.Override

func TestOverridesChangeLimits(t *testing.T) {
	plans := map[string]int64{"pro": 1000, "team": 500}
	list := quotas{
		{Name: "user", Limit: 10, Window: time.Hour, Plans: plans}, {Name: "org", By: "org", Limit: 100, Window: time.Hour, Plans: plans},
		{Name: "ip", By: "ip", Limit: 3, Window: time.Hour},
	}
	const net, org = "203.0.113.0/24", "org"
	for name, test := range map[string]struct {
		overrides overrides
		want      string
	}{
		"somebody else's":   {overrides{{Key: "bob", Block: true}, {By: org, Key: "ann", Block: true}, {By: "ip", Key: "::/0", Block: true}}, "[10 100 3]"},
		"an ended one":      {overrides{{Key: "ann", Block: true, Until: time.Now().Add(-time.Second)}}, "[10 100 3]"},
		"an exempt user":    {overrides{{Key: "ann", Exempt: true}}, "[]"},
		"an exempt key":     {overrides{{By: org, Key: "acme", Exempt: true}}, "[10 3]"},
		"all exempt":        {overrides{{By: "all", Exempt: true}}, "[]"},
		"block over exempt": {overrides{{By: "all", Exempt: true}, {By: org, Key: "acme", Block: true}}, "blocked"},
		"the longer prefix": {overrides{{By: "ip", Key: net, Block: true}, {By: "ip", Key: "::ffff:203.0.113.7", Exempt: true}}, "[]"},
		"a mapped network":  {overrides{{By: "ip", Key: "::ffff:203.0.113.9/120", Block: true}}, "blocked"},
		"a key's plan":      {overrides{{By: org, Key: "acme", Plan: "pro"}, {By: "all", Plan: "team"}}, "[500 1000 3]"},
		"the user's first":  {overrides{{By: org, Key: "acme", Plan: "pro"}, {Key: "ann", Plan: "team"}}, "[500 500 3]"},
		"a user's factor":   {overrides{{Key: "ann", Factor: 1.1}}, "[11 100 3]"},
		"a network's":       {overrides{{By: "ip", Key: net, Factor: 0.000001}}, "[10 100 1]"},
		"factors come last": {overrides{{By: "all", Factor: 0.07}, {Key: "ann", Plan: "pro"}, {By: org, Key: "acme", Factor: 1e12}}, "[70 70000000000 1]"},
	} {
		for _, ip := range []string{"203.0.113.7", "64:ff9b::203.0.113.7"} {
			if ip != "203.0.113.7" && name == "somebody else's" {
				continue
			}
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: list, Overrides: test.overrides}, metering)
			d := allow(t, l, ratelimit.Call{User: "ann", IP: ip, Keys: keys{org: "acme"}})
			var limits []int64
			for _, u := range d.Quotas {
				limits = append(limits, u.Limit)
			}
			assert.Equal(t, test.want, map[bool]string{true: "blocked", false: fmt.Sprint(limits)}[d.Blocked], "%s, %s", name, ip)
			assert.NotEqual(t, d.Blocked, d.Allowed)
		}
	}
}

func TestABlockRefusesEveryRouteThatIsNotExempt(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Routes: routes{"/a": hourly(9)}, Exempt: []string{"/healthz"}, DryRun: true, Overrides: overrides{
			{By: "ip", Key: "2001:db8::1", Block: true, Until: time.Now().Add(time.Hour)}, {Key: "bob", Block: true}, {By: "org", Key: "x", Block: true},
		}}, ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"org": func(*http.Request) (string, error) { return "x", io.EOF }}})
		h := l.Handler(ok)
		for _, line := range []string{"GET /a", "GET /unlisted"} {
			w := send(h, line, "Peer", "[2001:db8::2]:1", "User", "ann")
			assert.Equal(t, []string{"429", "3600", ""}, []string{fmt.Sprint(w.Code), w.Header().Get("Retry-After"), w.Header().Get("X-RateLimit-Limit")})
			assert.Empty(t, send(h, line, "Peer", "[2001:db8::2]:1", "User", "bob").Header().Get("Retry-After"))
		}
		assert.Equal(t, 200, send(h, "GET /healthz", "User", "bob").Code)
		assert.Equal(t, 200, send(h, "GET /unlisted", "User", "ann").Code, "a key function that fails means no match")
		assert.Empty(t, used(t, l, ann))

		bob := ratelimit.Call{User: "bob", Route: "/a"}
		d, err := l.Peek(t.Context(), bob)
		require.NoError(t, err)
		assert.True(t, d.Blocked && !d.Allowed)
		_, err = l.Wait(t.Context(), bob)
		require.ErrorContains(t, err, "blocked")
		time.Sleep(time.Hour)
		assert.Equal(t, 200, send(h, "GET /a", "Peer", "[2001:db8::2]:1").Code)
	})
}

func TestLimitForWinsOverAPlanButNotAFactor(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(1), Overrides: overrides{{Key: "ann", Plan: "pro"}, {By: "all", Factor: 2}}},
		ratelimit.Options{LimitFor: func(_ context.Context, c ratelimit.Call, _ ratelimit.Quota) (int64, bool) { return 21, c.Plan == "pro" }})
	assert.EqualValues(t, 42, allow(t, l, ratelimit.Call{User: "ann", Plan: "free"}).Binding.Limit)
}

func TestStoredOverrides(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: hourly(1e6), Overrides: overrides{{Key: "ann", Factor: 2}}}
		operator := newLimiter(t, s, p)
		service := newLimiter(t, s, p)
		ctx := t.Context()
		within2s := func(want func(ratelimit.Decision) bool) {
			t.Helper()
			for range 20 {
				allow(t, service, ann)
				time.Sleep(100 * time.Millisecond)
			}
			assert.True(t, want(allow(t, service, ann)))
		}
		until := time.Now().Add(time.Hour).UTC()
		block := ratelimit.Override{By: "user", Key: "ann", Block: true, Until: until, Note: "a=b&c \xff é"}
		network := ratelimit.Override{By: "ip", Key: "2001:DB8::1", Factor: 0.5, Until: until}
		require.NoError(t, errors.Join(operator.SetOverride(ctx, block), operator.SetOverride(ctx, network)))
		assert.True(t, allow(t, operator, ann).Blocked)
		within2s(func(d ratelimit.Decision) bool { return d.Blocked && d.RetryAfter == time.Until(until) })
		listed, err := service.Overrides(ctx)
		require.NoError(t, err)
		assert.Equal(t, overrides{network, block}, listed)

		require.NoError(t, errors.Join(operator.RemoveOverride(ctx, "", "ann"), operator.RemoveOverride(ctx, "ip", "2001:db8::/64")))
		within2s(func(d ratelimit.Decision) bool { return d.Binding.Limit == 2e6 })
		listed, err = service.Overrides(ctx)
		require.NoError(t, err)
		assert.Empty(t, listed)
	})
}

func TestTheCopyOfTheOverridesHoldsThroughAnOutage(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		var log logbook
		p := ratelimit.Policy{Default: hourly(9)}
		l := newLimiter(t, s, p, ratelimit.Options{Logger: log.logger()})
		require.NoError(t, newLimiter(t, s, p).SetOverride(t.Context(), ratelimit.Override{Key: "ann", Block: true, Until: time.Now().Add(time.Hour)}))
		allow(t, l, ann)
		time.Sleep(time.Second)
		s.link.Store(linkHung)
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(time.Second) {
			start := time.Now()
			require.True(t, allow(t, l, ann).Blocked)
			require.Zero(t, time.Since(start))
		}
		assert.Equal(t, 1, log.lines())
		assert.NotContains(t, log.String(), "outage")
	})
}

func TestBadOverrides(t *testing.T) {
	l, soon := newLimiter(t, memstore.New(nil), ratelimit.Policy{}), time.Now().Add(time.Hour)
	for want, o := range map[string]ratelimit.Override{
		"exactly one":          {Key: "ann", Block: true, Plan: "pro"},
		"exactly one of":       {Key: "ann"},
		"the Key is empty":     {Block: true},
		`By "team"`:            {By: "team", Key: "a", Block: true},
		"there is no Key":      {By: "all", Key: "ann", Block: true},
		"is not an IP address": {By: "ip", Key: "203.0.113.0/33", Block: true},
		"Factor -1":            {Key: "ann", Factor: -1},
		"Factor NaN":           {Key: "ann", Factor: math.NaN()},
		"Factor +Inf":          {Key: "ann", Factor: math.Inf(1)},
		"Factor 1e-09":         {Key: "ann", Factor: 1e-9},
		"Extra needs a Quota":  {Key: "ann", Extra: 1},
		"Extra -1":             {Key: "ann", Quota: "q", Extra: -1},
		"remove Quota":         {Key: "ann", Quota: "q", Plan: "pro"},
		"at most 1,024 bytes":  {Key: strings.Repeat("a", 1025), Block: true},
	} {
		require.ErrorContains(t, l.SetPolicy(ratelimit.Policy{Overrides: overrides{o}}), "Override 1: ")
		o.Until = soon
		require.ErrorContains(t, l.SetOverride(t.Context(), o), want)
	}
	require.ErrorContains(t, l.SetOverride(t.Context(), ratelimit.Override{Key: "ann", Block: true}), "Until is not set")
	wordy := ratelimit.Override{Key: strings.Repeat("é", 500), Block: true, Until: soon, Note: strings.Repeat("é", 500)}
	err := l.SetOverride(t.Context(), wordy)
	require.ErrorContains(t, err, "shorten Key or Note")
	require.NotErrorIs(t, err, ratelimit.ErrUnavailable)
	require.ErrorContains(t, l.SetOverride(t.Context(), ratelimit.Override{Key: "ann", Block: true, Until: soon.Add(-2 * time.Hour)}), "not within")
	require.ErrorContains(t, l.SetPolicy(ratelimit.Policy{Overrides: make(overrides, 10_001)}), "10,000")
	assert.ErrorContains(t, l.SetPolicy(ratelimit.Policy{Overrides: overrides{{By: "ip", Key: "10.0.0.1", Block: true}, {By: "ip", Key: "10.0.0.1/32", Block: true}}}),
		"same By and Key as override 1")
}

// limitsOf returns the limits in a decision, or "blocked".
func limitsOf(d ratelimit.Decision) string {
	if d.Blocked {
		return "blocked"
	}
	limits := []int64{}
	for _, u := range d.Quotas {
		limits = append(limits, u.Limit)
	}
	return fmt.Sprint(limits)
}

// storeOverrides sets each override for an hour.
func storeOverrides(t *testing.T, l *ratelimit.Limiter, list ...ratelimit.Override) {
	t.Helper()
	for _, o := range list {
		o.Until = time.Now().Add(time.Hour)
		require.NoError(t, l.SetOverride(t.Context(), o))
	}
}

func TestOverridesCombine(t *testing.T) {
	const net, host = "203.0.113.0/24", "203.0.113.7"
	grant := ratelimit.Override{Key: "ann", Quota: "month", Extra: 5}
	for name, test := range map[string]struct {
		policy, stored overrides
		want           string
	}{
		"an extra comes after a factor": {nil, overrides{grant, {Key: "ann", Factor: 2}}, "[20 205 3]"},
		"by Label and by Name":          {nil, overrides{grant, {Key: "ann", Quota: "m", Extra: 1}}, "[10 106 3]"},
		"everybody's extra":             {nil, overrides{grant, {By: "all", Quota: "month", Extra: 1}}, "[10 106 3]"},
		"up to the highest limit":       {nil, overrides{{Key: "ann", Quota: "month", Extra: 1e12}}, "[10 1000000000000 3]"},
		"an extra to no units":          {nil, overrides{grant, {Key: "ann", Plan: "none"}}, "[10 5 3]"},
		"an extra to no limit":          {nil, overrides{grant, {Key: "ann", Plan: "endless"}}, "[10 3]"},
		"factors multiply":              {nil, overrides{{Key: "ann", Factor: 2}, {Key: "ann", Quota: "month", Factor: 3}}, "[20 600 3]"},
		"exempt from one quota":         {nil, overrides{{Key: "ann", Quota: "month", Exempt: true}}, "[10 3]"},
		"only a user's own counts":      {nil, overrides{{By: "ip", Key: host, Quota: "month", Extra: 5}}, "[10 100 3]"},
		"a factor leaves a block":       {nil, overrides{{Key: "ann", Block: true}, {Key: "ann", Factor: 2}}, "blocked"},
		"a new one takes its place":     {nil, overrides{grant, {Key: "ann", Quota: "month", Extra: 7}}, "[10 107 3]"},
		"a block of this quota":         {nil, overrides{{Key: "ann", Quota: "month", Block: true}}, "blocked"},
		"a block of another":            {nil, overrides{{Key: "ann", Quota: "export", Block: true}}, "[10 100 3]"},

		"the policy's is replaced":   {overrides{{Key: "ann", Block: true}}, overrides{{Key: "ann", Factor: 2}}, "[20 200 3]"},
		"a grant lifts no block":     {overrides{{Key: "ann", Block: true}}, overrides{grant}, "blocked"},
		"the policy's grant stays":   {overrides{grant}, overrides{{Key: "ann", Factor: 2}}, "[20 205 3]"},
		"a grant replaces a grant":   {overrides{grant}, overrides{{Key: "ann", Quota: "month", Extra: 7}}, "[10 107 3]"},
		"two effects in a policy":    {overrides{{Key: "ann", Plan: "pro"}, {Key: "ann", Factor: 2}}, nil, "[20 2000 3]"},
		"a host's grant, in a block": {overrides{{By: "ip", Key: net, Block: true}}, overrides{{By: "ip", Key: host, Quota: "ip", Extra: 1}}, "blocked"},
		"a host's grant and factor":  {overrides{{By: "ip", Key: host, Quota: "ip", Extra: 1}}, overrides{{By: "ip", Key: net, Factor: 2}}, "[10 100 7]"},
		"an exception to a block": {
			overrides{{By: "ip", Key: net, Quota: "ip", Block: true}, {By: "ip", Key: host, Quota: "ip", Exempt: true}}, nil, "[10 100]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Overrides: test.policy, Routes: routes{
				"search": {
					per(10, time.Hour),
					{Name: "m", Label: "month", Limit: 100, Period: ratelimit.Monthly, Plans: map[string]int64{"pro": 1000, "none": 0, "endless": ratelimit.Unlimited}},
					{Label: "ip", By: "ip", Limit: 3, Window: time.Hour},
				},
				"export": {{Label: "export", Limit: 1, Window: time.Hour}},
			}})
			storeOverrides(t, l, test.stored...)
			assert.Equal(t, test.want, limitsOf(allow(t, l, ratelimit.Call{Route: "search", User: "ann", IP: host})))
		})
	}
}

func TestUsageShowsWhatWasGranted(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{
		{Name: "month", Limit: 100, Period: ratelimit.Monthly},
		{Name: "hour", Limit: 10, Window: time.Hour},
	}})
	storeOverrides(t, l,
		ratelimit.Override{Key: "ann", Factor: 2},
		ratelimit.Override{Key: "ann", Quota: "month", Extra: 5},
		ratelimit.Override{By: "all", Quota: "month", Extra: 1},
	)

	d := allow(t, l, ratelimit.Call{Route: "search", User: "ann"})
	assert.Equal(t, "[206 20]", limitsOf(d))
	assert.EqualValues(t, 6, d.Quotas[0].Extra)
	assert.Zero(t, d.Quotas[1].Extra)
	assert.EqualValues(t, 1, allow(t, l, ratelimit.Call{Route: "search", User: "bob"}).Quotas[0].Extra)
}

func TestEndOverrideRemovesOnePlace(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, struct{ store.Store }{s}, ratelimit.Policy{Default: quotas{{Label: "hour", Limit: 10, Window: time.Hour}}})
		storeOverrides(t, l,
			ratelimit.Override{Key: "ann", Block: true},
			ratelimit.Override{Key: "ann", Factor: 2},
			ratelimit.Override{Key: "ann", Quota: "hour", Factor: 3},
			ratelimit.Override{Key: "ann", Quota: "hour", Extra: 1},
		)
		assert.Equal(t, "blocked", limitsOf(allow(t, l, ann)))
		require.NoError(t, l.EndOverride(t.Context(), ratelimit.Override{By: "user", Key: "ann", Block: true}))
		assert.Equal(t, "[61]", limitsOf(allow(t, l, ann)))
		require.NoError(t, l.EndOverride(t.Context(), ratelimit.Override{Key: "ann", Factor: 99}))
		assert.Equal(t, "[31]", limitsOf(allow(t, l, ann)))
		require.ErrorContains(t, l.EndOverride(t.Context(), ratelimit.Override{Key: "ann"}), "exactly one")
		require.NoError(t, l.RemoveOverride(t.Context(), "user", "ann"))
		assert.Equal(t, "[10]", limitsOf(allow(t, l, ann)))
	})
}

func TestAQuotaThatCanNeverMatchIsRefused(t *testing.T) {
	labelled := quotas{{Label: "month", Limit: 9, Period: ratelimit.Monthly}, {Name: "site", By: "all", Limit: 9, Window: time.Hour}}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: labelled})
	for want, o := range map[string]ratelimit.Override{
		`one of ["month" "site"]`: {Key: "ann", Quota: "Month", Extra: 1},
		`counts by "all"`:         {Key: "ann", Quota: "site", Extra: 1},
	} {
		require.ErrorContains(t, l.SetPolicy(ratelimit.Policy{Default: labelled, Overrides: overrides{o}}), want)
		o.Until = time.Now().Add(time.Hour)
		require.ErrorContains(t, l.SetOverride(t.Context(), o), want)
	}

	grant := ratelimit.Override{Key: "ann", Quota: "export", Extra: 1}
	export := ratelimit.Quota{Label: "export", Limit: 1, Window: time.Hour}
	l.Limit("export", export)
	storeOverrides(t, l, grant)
	later := newLimiter(t, memstore.New(nil), ratelimit.Policy{Overrides: overrides{grant}})
	later.Limit("export", export)
	assert.Equal(t, "[2]", limitsOf(allow(t, later, ratelimit.Call{Route: "export", User: "ann"})))
}

func TestANewOrIdleInstanceGoesByTheStoredOverrides(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		p := ratelimit.Policy{Default: quotas{{Limit: 5, Window: time.Hour, Ban: time.Hour}}}
		busy, idle := newLimiter(t, s, p), newLimiter(t, s, p)
		storeOverrides(t, busy, ratelimit.Override{Key: "eve", Block: true})
		assert.True(t, allow(t, idle, ratelimit.Call{User: "eve"}).Blocked)

		time.Sleep(time.Second)
		storeOverrides(t, busy, ratelimit.Override{Key: "ann", Factor: 100})
		require.Equal(t, 25, admitted(t, busy, ann, 25))
		time.Sleep(2 * time.Second)
		assert.True(t, allow(t, idle, ann).Allowed)
	})
}

func TestOnlyInstancesWithTheSameCountsCountEachOther(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: hourly(9)})
		higher := newLimiter(t, s, ratelimit.Policy{Default: hourly(99)})
		other := newLimiter(t, s, ratelimit.Policy{Default: quotas{per(9, time.Minute)}})
		operator := newLimiter(t, s, ratelimit.Policy{Default: hourly(9)})
		_, err := operator.Peek(t.Context(), ann)
		require.NoError(t, err)
		storeOverrides(t, operator, ratelimit.Override{Key: "eve", Block: true})
		for _, each := range []*ratelimit.Limiter{l, higher, other} {
			allow(t, each, ann)
		}
		time.Sleep(time.Second)
		assert.Equal(t, 2, l.Health().Instances)
		assert.Equal(t, 1, other.Health().Instances)
	})
}

func TestLostOverridesArePutBackOnlyByABusyInstance(t *testing.T) {
	for name, test := range map[string]struct {
		pause   time.Duration
		blocked bool
		log     string
	}{
		"busy": {0, true, "is put back"},
		"idle": {time.Minute, false, "set them again"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := redistest.Mini(t)
				s := redisstore.New(client, nil)
				p := ratelimit.Policy{Default: hourly(999)}
				var log logbook
				l := newLimiter(t, s, p, ratelimit.Options{Logger: log.logger()})
				storeOverrides(t, l, ratelimit.Override{Key: "ann", Block: true}, ratelimit.Override{Key: "bob", Block: true})
				require.True(t, allow(t, l, ann).Blocked)

				time.Sleep(test.pause)
				server.FlushAll()
				require.NoError(t, newLimiter(t, s, p).RemoveOverride(t.Context(), "user", "bob"))
				for range 20 {
					require.Equal(t, test.blocked, allow(t, l, ann).Blocked)
					time.Sleep(100 * time.Millisecond)
				}
				fresh := newLimiter(t, s, p)
				assert.Equal(t, test.blocked, allow(t, fresh, ann).Blocked)
				assert.False(t, allow(t, fresh, ratelimit.Call{User: "bob"}).Blocked)
				assert.Equal(t, 1, log.lines())
				assert.Contains(t, log.String(), test.log)
			})
		})
	}
}

func TestAPolicyInDryRunCountsAsItWillWhenEnforced(t *testing.T) {
	onRemote(t, func(t *testing.T, s *remote) {
		p := ratelimit.Policy{Routes: routes{"/a": hourly(1)}, Default: hourly(9), DryRun: true, Outage: ratelimit.OutageDeny}
		l := newLimiter(t, s, p, ratelimit.Options{Logger: new(logbook).logger()})
		h := l.Handler(l.Limit("inner", per(1, time.Hour))(ok))
		assert.Equal(t, []int{200, 200}, codes(h, "GET /a", "GET /a"))
		assert.Empty(t, send(h, "GET /a").Header())
		assert.Equal(t, map[string]int64{"/a": 1, "inner": 1}, used(t, l, ratelimit.Call{IP: "192.0.2.1"}))
		s.link.Store(linkRefused)
		assert.Equal(t, []int{200}, codes(h, "GET /a"))
		s.link.Store(linkUp)
		p.DryRun = false
		require.NoError(t, l.SetPolicy(p))
		assert.Equal(t, []int{429}, codes(l.Handler(ok), "GET /a"))
	})
}

func TestADryRunBesideAnEnforcedQuotaCountsByRoute(t *testing.T) {
	both := quotas{per(9, time.Hour), {Limit: 1, Window: time.Hour, DryRun: true}}
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: both, AllRoutes: both})
	var wouldRefuse []bool
	for _, route := range []string{"a", "b", "a"} {
		d := allow(t, l, ratelimit.Call{User: "ann", Route: route, AllRoutes: true})
		wouldRefuse = append(wouldRefuse, d.Quotas[1].Exceeded, d.Quotas[3].Exceeded)
	}
	assert.Equal(t, []bool{false, false, false, true, true, true}, wouldRefuse)
	assert.Equal(t, map[string]int64{"a": 3, "b": 2, "*": 4}, used(t, l, ann))
}

func TestPolicyAndDigest(t *testing.T) {
	policy := func() ratelimit.Policy {
		return ratelimit.Policy{
			Routes: routes{"/a": {{Limit: 1, Window: time.Hour, Plans: map[string]int64{"pro": 2}, Statuses: []string{"401"}}}},
			Exempt: []string{"/x", "/y"}, Overrides: overrides{{Key: "ann", Block: true, Until: time.Unix(1e9, 0)}},
		}
	}
	l := newLimiter(t, memstore.New(nil), policy())
	got := l.Policy()
	got.Routes["/a"][0].Plans["pro"] = 3
	got.Exempt[0] = "/z"
	got.Overrides[0].Key = "bob"
	assert.Equal(t, policy(), l.Policy())

	same := policy()
	same.Exempt = []string{"/y", "/x"}
	same.Default = quotas{}
	same.Overrides[0].Until = time.Unix(1e9, 0).UTC()
	same.Routes["/a"][0].By = "user"
	assert.Equal(t, policy().Digest(), same.Digest())

	// Every field counts.
	seen := map[string]bool{policy().Digest(): true}
	for _, part := range []func(*ratelimit.Policy) reflect.Value{
		func(p *ratelimit.Policy) reflect.Value { return reflect.ValueOf(p).Elem() },
		func(p *ratelimit.Policy) reflect.Value { return reflect.ValueOf(p.Routes["/a"]).Index(0) },
		func(p *ratelimit.Policy) reflect.Value { return reflect.ValueOf(p.Overrides).Index(0) },
	} {
		for i := 0; ; i++ {
			p := policy()
			if i == part(&p).NumField() {
				break
			}
			switch field := part(&p).Field(i); {
			case field.CanInt():
				field.SetInt(field.Int() + 2)
			case field.CanFloat():
				field.SetFloat(2)
			case field.Kind() == reflect.String:
				field.SetString("other")
			case field.Kind() == reflect.Bool:
				field.SetBool(!field.Bool())
			case field.Kind() == reflect.Slice && field.IsZero():
				field.Set(reflect.MakeSlice(field.Type(), 1, 1))
			default:
				field.SetZero()
			}
			assert.False(t, seen[p.Digest()], "field %d", i)
			seen[p.Digest()] = true
		}
	}
}

func TestAPolicyInDryRunChargesNothingForWhatItWouldRefuse(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{DryRun: true, Default: quotas{
			{Limit: 2, Window: time.Hour, Name: "hour"}, {Limit: 1000, Period: ratelimit.Monthly, Name: "month", Meter: "tokens"}, {Limit: 9, InFlight: true},
		}}, metering)
		for i := range 5 {
			d, err := l.Wait(t.Context(), ann)
			require.NoError(t, err)
			assert.True(t, d.Allowed && d.RetryAfter == 0 && d.Quotas[0].DryRun && d.Quotas[0].Exceeded == (i >= 2))
			time.Sleep(time.Minute) // past the lease
			require.NoError(t, l.Run(t.Context(), d, func(ctx context.Context) error { ratelimit.SetCost(ctx, "tokens", 10); return nil }))
		}
		assert.Equal(t, map[string]int64{"hour": 2, "month": 20}, used(t, l, ann))
		d, err := l.Peek(t.Context(), ann)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
	})
}

func TestAnEventSaysWhoIsBlocked(t *testing.T) {
	var blockedBy [][]string
	opts := metering
	opts.Observe = observer(func(e ratelimit.Event) { blockedBy = append(blockedBy, e.BlockedBy) })
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(9), Overrides: overrides{
		{Key: "ann", Block: true, Until: date(t, "9999-12-31T00:00:00Z")}, {By: "org", Key: "acme", Factor: 2},
	}}, opts)
	allow(t, l, ratelimit.Call{User: "bob", Keys: keys{"org": "acme"}})
	d := allow(t, l, ratelimit.Call{User: "ann", Keys: keys{"org": "acme"}})
	assert.Equal(t, [][]string{nil, {"user"}}, blockedBy)
	assert.Greater(t, d.RetryAfter+time.Second, 50*365*24*time.Hour, "rounding the wait up overflows")
}
