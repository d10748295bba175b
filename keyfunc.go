package ratelimit

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
)

// KeyFunc reads one fact about a request, such as its user. "" means that the
// fact is absent. An error goes to Options.OnError, and the request is not served.
type KeyFunc func(*http.Request) (string, error)

// Header reads a header's first value. A client can write anything there, so
// use it only for a header that a trusted gateway sets.
func Header(name string) KeyFunc {
	name = http.CanonicalHeaderKey(name)
	return func(r *http.Request) (string, error) {
		if values := r.Header[name]; len(values) > 0 {
			return values[0], nil
		}
		if name == "Host" { // net/http moves this header out of the map.
			return r.Host, nil
		}
		return "", nil
	}
}

// ContextValue reads what the application's authentication put in the request's
// context: a string, a [fmt.Stringer] or an integer. Any other type is an error.
func ContextValue(key any) KeyFunc {
	return func(r *http.Request) (string, error) {
		value := r.Context().Value(key)
		v := reflect.ValueOf(value)
		if value == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return "", nil
		}
		stringer, isStringer := value.(fmt.Stringer)
		switch {
		case v.Kind() == reflect.String: // This comes first, because a secret's String method may hide its value.
			return v.String(), nil
		case isStringer:
			return stringer.String(), nil
		case v.CanInt():
			return strconv.FormatInt(v.Int(), 10), nil
		case v.CanUint():
			return strconv.FormatUint(v.Uint(), 10), nil
		}
		return "", fmt.Errorf("the context value is a %T, not a string, fmt.Stringer or integer", value)
	}
}

// Join makes one key of several, such as a tenant and a user. Different parts
// never give the same key, and the key is absent if any part is. It is each part
// after its length and a colon, as in "4:acme3:ann". To join an address, use [Subnet].
func Join(parts ...KeyFunc) KeyFunc {
	parts = slices.Clone(parts)
	return func(r *http.Request) (string, error) {
		var key strings.Builder
		for _, part := range parts {
			value, err := part(r)
			if value == "" || err != nil {
				return "", err
			}
			key.WriteString(strconv.Itoa(len(value)) + ":")
			key.WriteString(value)
		}
		return key.String(), nil
	}
}

// MuxRoute is an Options.Route that asks mux, and any ServeMux mounted directly
// in it. It gives the request's method and the pattern's path, as in
// "GET /users/{id}", or "" for a request that mux does not know.
func MuxRoute(mux *http.ServeMux) KeyFunc {
	return func(r *http.Request) (string, error) {
		var pattern string
		for m := mux; m != nil; {
			h, found := m.Handler(r)
			if found == "" {
				break
			}
			pattern = found
			m, _ = h.(*http.ServeMux)
		}
		if pattern == "" || isConnectRedirect(r, pattern) {
			return "", nil
		}
		// Spaces or tabs follow a method, and a path may hold them too.
		end := strings.IndexAny(pattern, " \t/")
		if pattern[end] == '/' {
			return r.Method + " " + pattern, nil
		}
		rest := strings.TrimLeft(pattern[end:], " \t")
		if pattern[:end] == r.Method && pattern[end:len(pattern)-len(rest)] == " " {
			return pattern, nil
		}
		return r.Method + " " + rest, nil
	}
}

// isConnectRedirect reports whether pattern is really the target of a redirect, which
// ServeMux gives for CONNECT only. A client could choose it, and so invent routes.
func isConnectRedirect(r *http.Request, pattern string) bool {
	return r.Method == http.MethodConnect && !strings.HasSuffix(r.URL.Path, "/") && pattern == path.Clean("/"+r.URL.Path)+"/"
}

// BehindProxy is an Options.IP for a service behind proxies that report the
// client in header: X-Forwarded-For, Forwarded, X-Real-IP, CF-Connecting-IP,
// CloudFront-Viewer-Address or the like. An address may have a port.
//
// The header is read only if the TCP peer is in trusted or is a Unix socket. It
// is read from the right, and the first address outside trusted is the caller,
// so nothing that a client prepends matters. An entry that is not an address ends
// the reading at the proxy that wrote it. If a load balancer appends its own public
// address, as Google Cloud's does, trusted must include that address.
//
// BehindProxy panics on an empty header or an invalid prefix.
func BehindProxy(header string, trusted ...netip.Prefix) KeyFunc {
	if header == "" {
		panic("ratelimit: BehindProxy: the header name is empty")
	}
	for i, p := range trusted {
		if !p.IsValid() {
			panic(fmt.Sprintf("ratelimit: BehindProxy: prefix %d is invalid", i+1))
		}
	}
	proxies := ipaddr.NewProxies(header, trusted)
	return func(r *http.Request) (string, error) {
		if addr := proxies.Client(r); addr.IsValid() {
			return addr.String(), nil
		}
		return "", nil
	}
}

// Subnet gives the network of the address that ip reads, as in "203.0.113.0/24" or
// "2001:db8::/64". Use it in [Join] and Options.Keys, where a bare address would give
// an IPv6 client a new count for each address of its network. A nil ip reads the TCP
// peer. An IPv6 address that stands for an IPv4 address, as under NAT64, 6to4 or
// Teredo, goes by v4Bits.
//
// The key is absent if the address is, and text that is no address is an error.
// Subnet panics unless v4Bits is from 1 to 32 and v6Bits is from 1 to 128.
func Subnet(ip KeyFunc, v4Bits, v6Bits int) KeyFunc {
	if v4Bits < 1 || v4Bits > 32 {
		panic(fmt.Sprintf("ratelimit: Subnet: v4Bits %d is not from 1 to 32", v4Bits))
	}
	if v6Bits < 1 || v6Bits > 128 {
		panic(fmt.Sprintf("ratelimit: Subnet: v6Bits %d is not from 1 to 128", v6Bits))
	}
	if ip == nil {
		ip = tcpPeer
	}
	return func(r *http.Request) (string, error) {
		text, err := ip(r)
		if text == "" || err != nil {
			return "", err
		}
		addr, ok := ipaddr.Parse(text)
		if !ok {
			return "", errors.New("the key given to Subnet is not an IP address")
		}
		return ipaddr.Network(addr, v4Bits, v6Bits).String(), nil
	}
}

// peerIP is the default Options.IP. Behind a proxy it would count all clients as
// one, so it warns once if there are signs of that.
func peerIP(logger func() *slog.Logger) KeyFunc {
	var warned atomic.Bool
	return func(r *http.Request) (string, error) {
		if header := ipaddr.ForwardingHeader(r.Header); header != "" && !warned.Load() && !warned.Swap(true) {
			logger().Warn("ratelimit: a forwarding header is ignored, so callers behind a proxy share its count; "+
				"set Options.IP to BehindProxy", "header", header)
		}
		return tcpPeer(r)
	}
}

// tcpPeer reads the address of the connection's other end. A Unix socket has none.
func tcpPeer(r *http.Request) (string, error) {
	if addr, ok := ipaddr.Parse(r.RemoteAddr); ok {
		return addr.String(), nil
	}
	return "", nil
}
