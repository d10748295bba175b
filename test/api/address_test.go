package api_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func TestIPv4InsideIPv6IsOneCaller(t *testing.T) {
	h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(1)}).Handler(ok)
	from := func(addr string) int { return send(h, "GET /", "Peer", "["+addr+"]:1").Code }
	assert.Equal(t, 200, from("2001:db8::5efe:203.0.113.7"), "an identifier that a client can choose is not read")
	assert.Equal(t, 200, from("64:ff9b::203.0.113.7"))
	assert.Equal(t, 200, from("64:ff9b::203.0.113.8"))
	for _, addr := range []string{"::ffff:203.0.113.7", "2002:cb00:7107:1::1", "2002:cb00:7107:2::1", "2001:db8::5efe:203.0.113.9"} {
		assert.Equal(t, 429, from(addr), addr)
	}
}

func TestACarriedAddressIsNotATrustedProxy(t *testing.T) {
	got, err := ratelimit.BehindProxy("X-Forwarded-For", private...)(request("GET /", "Peer", "[2002:a00:1::1]:1", "X-Forwarded-For", "203.0.113.7"))
	require.NoError(t, err)
	assert.Equal(t, "2002:a00:1::1", got)
}

func TestSubnet(t *testing.T) {
	for peer, want := range map[string]string{
		"203.0.113.7:1": "203.0.113.0/24", "[2001:db8:1:2ff::1]:1": "2001:db8:1:200::/56", "[64:ff9b::203.0.113.7]:1": "203.0.113.0/24", "@": "",
	} {
		got, err := ratelimit.Subnet(nil, 24, 56)(request("GET /", "Peer", peer))
		require.NoError(t, err)
		assert.Equal(t, want, got, peer)
	}

	_, err := ratelimit.Subnet(ratelimit.Header("Ip"), 32, 64)(request("GET /", "Ip", "ann"))
	require.ErrorContains(t, err, "not an IP address")
	failure := errors.New("no session")
	_, err = ratelimit.Subnet(func(*http.Request) (string, error) { return "", failure }, 32, 64)(request("GET /"))
	require.ErrorIs(t, err, failure)

	for _, bits := range [][2]int{{0, 64}, {33, 64}, {32, 0}, {32, 129}, {64, 32}} {
		assert.Panics(t, func() { ratelimit.Subnet(nil, bits[0], bits[1]) }, bits)
	}
}

func TestJoinedSubnetCountsANetworkOnce(t *testing.T) {
	p := ratelimit.Policy{Default: quotas{{Limit: 5, Window: time.Hour, By: "attempt"}}}
	attempt := ratelimit.Join(ratelimit.Header("Account"), ratelimit.Subnet(nil, 32, 64))
	h := newLimiter(t, memstore.New(nil), p, ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{"attempt": attempt}}).Handler(ok)
	assert.Equal(t, 5, testkit.Passing(1, 15, func(i int) bool {
		return send(h, "POST /", "Account", "ann", "Peer", fmt.Sprintf("[2001:db8::%d]:1", i%3)).Code == http.StatusOK
	}))
	assert.Equal(t, 200, send(h, "POST /", "Account", "ann", "Peer", "[2001:db8:0:1::1]:1").Code)
}

// Each row is a form of header from docs/proxies.md.
func TestProvidersHeaders(t *testing.T) {
	const xff, loadBalancer = "X-Forwarded-For", "192.0.2.80"
	bare := func(client netip.AddrPort) string { return client.Addr().String() }
	unbracketed := func(client netip.AddrPort) string { return fmt.Sprintf("%s:%d", client.Addr(), client.Port()) }
	for name, provider := range map[string]struct {
		header string
		value  func(client netip.AddrPort) string
	}{
		"CloudFront":     {"CloudFront-Viewer-Address", unbracketed},
		"a bare address": {"CF-Connecting-IP", bare},
		"a list":         {xff, func(c netip.AddrPort) string { return "198.51.100.1, " + bare(c) }},
		"with ports":     {xff, func(c netip.AddrPort) string { return "198.51.100.1, " + c.String() }},
		"Google Cloud":   {xff, func(c netip.AddrPort) string { return "198.51.100.1," + bare(c) + "," + loadBalancer }},
	} {
		ip := ratelimit.BehindProxy(provider.header, private[0], netip.MustParsePrefix(loadBalancer+"/32"))
		for _, text := range []string{"203.0.113.7:46532", "[2001:db8:1:2:3:4:5:6]:46532", "[2001:db8::3:4:5:6]:443"} {
			client := netip.MustParseAddrPort(text)
			got, err := ip(request("GET /", "Peer", "10.0.0.1:1", provider.header, provider.value(client)))
			require.NoError(t, err)
			assert.Equal(t, bare(client), got, name)
		}
	}
}

func TestBehindReverseProxy(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		serve := func(h http.Handler) *httptest.Server {
			s := httptest.NewUnstartedServer(h)
			s.EnableHTTP2 = http2
			s.StartTLS()
			t.Cleanup(s.Close)
			return s
		}
		ip := ratelimit.BehindProxy("X-Forwarded-For", netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"))
		backend := serve(newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: hourly(1)}, ratelimit.Options{IP: ip}).Handler(ok))
		target, err := url.Parse(backend.URL)
		require.NoError(t, err)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = backend.Client().Transport
		// All connections come from loopback, so each request names the peer that the proxy is to see.
		front := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.RemoteAddr = r.Header.Get("Client")
			proxy.ServeHTTP(w, r)
		}))

		var got []int
		for i, client := range []string{"203.0.113.7:1", "203.0.113.8:1", "203.0.113.7:2", "[2001:db8::1]:1", "[2001:db8::2]:1"} {
			r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, front.URL, nil)
			require.NoError(t, err)
			r.Header.Set("Client", client)
			r.Header.Set("X-Forwarded-For", fmt.Sprintf("198.51.100.%d", i))
			resp, err := front.Client().Do(r)
			require.NoError(t, err)
			_, err = io.Copy(io.Discard, resp.Body)
			require.NoError(t, errors.Join(err, resp.Body.Close()))
			assert.Equal(t, http2, resp.ProtoMajor == 2)
			got = append(got, resp.StatusCode)
		}
		assert.Equal(t, []int{200, 200, 429, 200, 429}, got)
	}
}
