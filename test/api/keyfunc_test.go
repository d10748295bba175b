package api_test

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var private = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}

func TestBehindProxy(t *testing.T) {
	const (
		xff    = "X-Forwarded-For"
		proxy  = "10.0.0.1:443"
		client = "203.0.113.7"
	)
	for _, test := range []struct {
		header, peer string
		lines        []string
		want         string
	}{
		{xff, proxy, []string{"198.51.100.1, 203.0.113.7"}, client},
		{xff, proxy, []string{"198.51.100.2", "203.0.113.7"}, client},
		{xff, proxy, []string{`"junk,203.0.113.7:99 , 10.1.1.1,`, "fd00::1"}, client},
		{xff, "[::ffff:10.0.0.1]:1", []string{"::FFFF:cb00:7107"}, client},
		{xff, "10.0.0.1", []string{"[2001:DB8:0::1%eth0]:80"}, "2001:db8::1"},
		{xff, "@", []string{client}, client},
		{xff, "@", nil, ""},
		{xff, "192.0.2.1:5", []string{client}, "192.0.2.1"},
		{xff, proxy, nil, "10.0.0.1"},
		{xff, proxy, []string{"10.3.3.3, 10.2.2.2"}, "10.3.3.3"},
		{xff, proxy, []string{"198.51.100.1, unknown, 10.2.2.2"}, "10.2.2.2"},
		{"x-real-ip", proxy, []string{client}, client},
		{"Forwarded", proxy, []string{`for="198.51.100.1, proto=https;For="[2001:db8::1]:80";by=10.0.0.1`}, "2001:db8::1"},
		{"Forwarded", proxy, []string{`for=203.0.113.7;host="a\",for=198.51.100.1;x=", for=10.2.2.2`}, client},
	} {
		r := request("GET /", "Peer", test.peer)
		r.Header[http.CanonicalHeaderKey(test.header)] = test.lines
		got, err := ratelimit.BehindProxy(test.header, private...)(r)
		require.NoError(t, err)
		assert.Equal(t, test.want, got, "%+v", test)
	}
	assert.Panics(t, func() { ratelimit.BehindProxy(xff, netip.Prefix{}) })
}

// Whatever a client sends, the address that the proxy appends decides.
func FuzzBehindProxy(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.1", `"`, `\`, `for="[::1`, "10.0.0.1,,", "[::ffff:1.2.3.4%z]:9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, forged string) {
		for header, appended := range map[string]string{"X-Forwarded-For": ", 203.0.113.7", "Forwarded": `, for="203.0.113.7:1"`} {
			ip := ratelimit.BehindProxy(header, private...)
			got, err := ip(request("GET /", "Peer", "10.0.0.1:1", header, forged+appended))
			require.NoError(t, err)
			require.Equal(t, "203.0.113.7", got)

			got, err = ip(request("GET /", "Peer", forged, header, forged))
			require.NoError(t, err)
			if got != "" {
				require.Equal(t, got, netip.MustParseAddr(got).Unmap().WithZone("").String())
			}
		}
	})
}

func TestIdentities(t *testing.T) {
	var log logbook
	h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Routes: routes{
		"/": hourly(1), "/org": {{Limit: 1, Window: time.Hour, By: "org"}}, "/ip": {{Limit: 1, Window: time.Hour, By: "ip"}},
	}}, ratelimit.Options{Logger: log.logger(), Keys: map[string]ratelimit.KeyFunc{"org": ratelimit.Header("Org")}}).Handler(ok)
	for i, step := range []struct {
		want int
		args []string
	}{
		{200, []string{"/", "Peer", "192.0.2.1:1"}},
		{200, []string{"/", "Peer", "192.0.2.2:1"}},
		{200, []string{"/", "User", "192.0.2.1"}},
		{429, []string{"/", "Peer", "[::ffff:192.0.2.1]:2", "X-Forwarded-For", "203.0.113.7"}},
		{429, []string{"/", "Peer", "192.0.2.1", "Forwarded", "for=203.0.113.8"}},
		{200, []string{"/", "Peer", "[2001:db8:0:1::1]:1"}},
		{429, []string{"/", "Peer", "[2001:db8:0:1:ffff::2]:1"}},
		{200, []string{"/", "Peer", "[2001:db8:0:2::1]:1"}},
		{200, []string{"/org", "User", "ann", "Org", "42"}},
		{429, []string{"/org", "User", "bob", "Org", "42"}},
		{200, []string{"/org", "User", "42"}},
		{429, []string{"/org", "User", "42"}},
		{200, []string{"/org", "User", "43"}},
		{200, []string{"/org"}},
		{200, []string{"/ip", "User", "ann"}},
		{429, []string{"/ip", "User", "bob"}},
	} {
		assert.Equal(t, step.want, send(h, "GET "+step.args[0], step.args[1:]...).Code, "step %d", i)
	}
	assert.Equal(t, 1, log.lines())
	assert.Contains(t, log.String(), "BehindProxy")
	assert.Equal(t, 500, send(h, "GET /", "Peer", "@").Code, "a caller with no identity at all")
}

func TestIPv6Prefix(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(1)}, ratelimit.Options{IPv6Prefix: 48})
	assert.True(t, allow(t, l, ratelimit.Call{IP: "2001:db8:1:1::"}).Allowed)
	assert.False(t, allow(t, l, ratelimit.Call{IP: "2001:db8:1:2::"}).Allowed)
	assert.True(t, allow(t, l, ratelimit.Call{IP: "2001:db8:2::"}).Allowed)
}

func TestContextValue(t *testing.T) {
	type key struct{}
	type name string
	read := func(value any) (string, error) {
		return ratelimit.ContextValue(key{})(request("GET /").WithContext(context.WithValue(t.Context(), key{}, value)))
	}
	for value, want := range map[any]string{
		"a": "a", name("b"): "b", -1: "-1", uint8(2): "2", time.Second: "1s", nil: "", (*time.Time)(nil): "",
	} {
		got, err := read(value)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := read(1.5)
	assert.ErrorContains(t, err, "float64")
}

func TestJoin(t *testing.T) {
	join := func(a, b string) string {
		key, err := ratelimit.Join(ratelimit.Header("A"), ratelimit.Header("b"))(request("GET /", "A", a, "B", b))
		require.NoError(t, err)
		return key
	}
	assert.Equal(t, "4:acme3:ann", join("acme", "ann"))
	assert.NotEqual(t, join("a1:b", "c"), join("a", "b1:c"))
	assert.Empty(t, join("a", ""))
}

// A release must find what earlier ones stored: never change these keys.
func TestStoredKeysOfFormat1(t *testing.T) {
	mini, client := redistest.Mini(t)
	const long = "GET /organizations/{organization}/projects/{project}/environments/{environment}/secrets"
	l := newLimiter(t, redisstore.New(client, nil), ratelimit.Policy{
		Routes:    routes{long: {{Limit: 1, Window: time.Hour, DryRun: true}}},
		Default:   quotas{per(9, time.Hour), {Limit: 9, Window: time.Hour, By: "org id", Name: "daily"}, {Limit: 9, Window: time.Hour, By: "ip"}},
		AllRoutes: quotas{{Limit: 9, Window: time.Minute, By: "all"}},
	}, ratelimit.Options{Route: ratelimit.Header("Route"), Keys: map[string]ratelimit.KeyFunc{"org id": ratelimit.Header("Org")}, Timeout: time.Minute})
	send(l.Handler(ok), "GET /", "Route", long, "User", "ann", "Org", "acme", "Peer", "[2001:db8::1]:1")
	assert.ElementsMatch(t, []string{
		"rate_limit:v1:{TNipVKyyjDu3nt0xZ7Q7Bg}:3600000:user:t:GET /organizations/{organization}/projects/{project}/environme#uRmN1m8wzItYZdUXh6glyA",
		"rate_limit:v1:{TNipVKyyjDu3nt0xZ7Q7Bg}:3600000:user:r:GET /organizations/{organization}/projects/{project}/environme#uRmN1m8wzItYZdUXh6glyA",
		"rate_limit:v1:{tK7wa_WIU77jnSqXwacc_w}:3600000:org+id:n:daily",
		"rate_limit:v1:{2A6BCMS_LIWMpe77C0G7SA}:3600000:ip:r:GET /organizations/{organization}/projects/{project}/environme#uRmN1m8wzItYZdUXh6glyA",
		"rate_limit:v1:{V9ISZZBiwB9cw0PQV5dN9Q}:60000:all:a:",
	}, slices.DeleteFunc(mini.Keys(), func(key string) bool { return strings.Contains(key, ":fleet:") }))
}
