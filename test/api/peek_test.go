package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

func TestPeeksAndResetsKeepToNamedIdentities(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Routes: routes{"job": {
			{Limit: 1, Window: time.Hour, Name: "own"}, {Limit: 9, Window: time.Hour, By: "org", Name: "org"},
			{Limit: 9, Window: time.Hour, By: "ip", Name: "ip"}, {Limit: 9, Window: time.Hour, By: "all", Name: "all"},
		}}}, metering)
		everybody := ratelimit.Call{Route: "job", User: "ann", IP: "192.0.2.1", Keys: keys{"org": "acme", "all": "all"}}
		annsJob := ratelimit.Call{Route: "job", User: "ann"}

		d, err := l.Peek(t.Context(), everybody)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
		assert.Len(t, d.Quotas, 4)
		assert.Empty(t, used(t, l, everybody))

		allow(t, l, everybody)
		d, err = l.Peek(t.Context(), annsJob)
		require.NoError(t, err)
		own := ratelimit.Usage{Name: "own", Route: "job", By: "user", Limit: 1, Used: 1, Window: time.Hour, ResetAfter: time.Hour, Exceeded: true}
		assert.Equal(t, ratelimit.Decision{Route: "job", RetryAfter: time.Hour, Binding: own, Quotas: []ratelimit.Usage{own}}, d)

		require.NoError(t, l.Reset(t.Context(), annsJob))
		assert.Equal(t, map[string]int64{"org": 1, "ip": 1, "all": 1}, used(t, l, everybody))
		require.NoError(t, l.Reset(t.Context(), ratelimit.Call{Route: "job", Keys: keys{"all": "all"}}))
		require.NoError(t, l.ResetAll(t.Context(), ratelimit.Call{IP: "::ffff:192.0.2.1"}))
		assert.Equal(t, map[string]int64{"org": 1}, used(t, l, everybody))

		nobody := ratelimit.Call{Route: "job", Keys: keys{"org": ""}}
		_, peekErr := l.Peek(t.Context(), nobody)
		_, peekAllErr := l.PeekAll(t.Context(), nobody)
		for _, err := range []error{peekErr, peekAllErr, l.Reset(t.Context(), nobody), l.ResetAll(t.Context(), nobody)} {
			assert.ErrorContains(t, err, "names nobody")
		}
	})
}

func TestPeekShowsTheFallbackCountOfACallerWithoutTheKey(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Hour, By: "org"}}}, metering)
		allow(t, l, ann)
		d, err := l.Peek(t.Context(), ann)
		require.NoError(t, err)
		assert.False(t, d.Allowed)
	})
}

func TestPeekAllAndResetAllCoverEveryKindOfCount(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		shared := quotas{{Limit: 9, Window: time.Hour, Name: "shared"}}
		l := newLimiter(t, s, ratelimit.Policy{
			Routes: routes{"/a": shared, "/b": shared, "/c": hourly(9), "/unused": hourly(9)}, Default: hourly(9), AllRoutes: hourly(99),
		}, ratelimit.Options{Route: ratelimit.Header("Route")})
		h := l.Handler(l.Limit("inner", per(99, time.Hour))(ok))
		for _, route := range []string{"GET /a", "GET /b", "GET /c", "GET /d/{id}", "POST /d/{id}", ""} {
			send(h, "GET /", "Route", route, "User", "ann")
			send(h, "GET /", "Route", route, "User", "bob")
		}
		want := map[string]int64{"shared": 2, "/c": 1, "GET /d/{id}": 1, "POST /d/{id}": 1, "": 1, "*": 6, "inner": 6}
		assert.Equal(t, want, used(t, l, ann))

		require.NoError(t, l.ResetAll(t.Context(), ann))
		assert.Empty(t, used(t, l, ann))
		assert.Equal(t, want, used(t, l, ratelimit.Call{User: "bob"}))
	})
}

func TestAGroupIsNotAnAnonymousCaller(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		org := ratelimit.Quota{Limit: 5, Window: time.Hour, By: "org", Plans: map[string]int64{"anonymous": ratelimit.Unlimited}}
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{org}}, metering)
		allow(t, l, ratelimit.Call{User: "ann", Keys: keys{"org": "acme"}})
		assert.Equal(t, map[string]int64{"": 1}, used(t, l, ratelimit.Call{Keys: keys{"org": "acme"}}))
	})
}
