package ipaddr

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
)

// Proxies finds the client behind proxies that report it in a header.
type Proxies struct {
	header   string
	trusted  []netip.Prefix
	parseHop func(string) (netip.Addr, bool)
}

// NewProxies needs valid prefixes.
func NewProxies(header string, trusted []netip.Prefix) *Proxies {
	header = http.CanonicalHeaderKey(header)
	p := &Proxies{header: header, parseHop: HopParser(header)}
	for _, prefix := range trusted {
		p.trusted = append(p.trusted, UnmapPrefix(prefix))
	}
	return p
}

// Client goes from the TCP peer through the header, from the right, and returns the first
// address that is not trusted, or else the last that it could read. That may be the zero Addr.
func (p *Proxies) Client(r *http.Request) netip.Addr {
	addr, hasPeer := Parse(r.RemoteAddr)
	if hasPeer && !p.trusts(addr) {
		return addr
	}
	if !hasPeer && !overUnixSocket(r) {
		return netip.Addr{}
	}
	for hop := range HopsFromRight(r.Header[p.header]) {
		next, ok := p.parseHop(hop)
		if !ok {
			break
		}
		addr = next
		if !p.trusts(addr) {
			break
		}
	}
	return addr
}

func (p *Proxies) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p.trusted, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

func overUnixSocket(r *http.Request) bool {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix || r.RemoteAddr == "@" || r.RemoteAddr == ""
}

// ForwardingHeader returns the name of a header in which a proxy may have reported the client, or "".
func ForwardingHeader(h http.Header) string {
	for _, name := range [...]string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip"} {
		if len(h[name]) > 0 {
			return name
		}
	}
	return ""
}
