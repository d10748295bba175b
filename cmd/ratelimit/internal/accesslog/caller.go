package accesslog

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/ipaddr"
)

const forwardedFor = "X-Forwarded-For"

// doubt is the error of a line that does not say clearly who the caller is.
type doubt string

func (d doubt) Error() string { return string(d) }

const (
	errList = doubt("the client is a list of addresses, and a client can type all but those that your proxies add; " +
		"name the proxies with -trusted-proxy")
	errForwarded = doubt("a private address forwards for another client; name your proxies with -trusted-proxy, " +
		"or leave the header out with -format or -ip-field")
	errIgnoredForward = doubt("the line names a forwarded client; name your proxies with -trusted-proxy, and the header's " +
		"place with -format, or leave the header out with -format or -ip-field")
	errStray = doubt("another address follows the status, so the first may be a proxy's; describe the line with -format, " +
		"as in " + nginxMain + ", and name your proxies with -trusted-proxy")
	errNoHeader = doubt("the peer is a trusted proxy, but no forwarding header is known in the line; " +
		"give its place with $http_x_forwarded_for in -format, or with -forwarded-field")
	errNoClient = doubt("the client is neither an address nor a host name; check -format or -ip-field")

	nginxMain = `'$remote_addr - $remote_user [$time_local] "$request" $status $_ "$_" "$_" "$http_x_forwarded_for"'`
)

// callerFinder says which of a line's addresses is the caller's.
type callerFinder struct {
	trusted     []netip.Prefix
	header      string
	behindProxy ratelimit.KeyFunc
	request     http.Request // reused to ask behindProxy
}

func newCallerFinder(header string, trusted []netip.Prefix) *callerFinder {
	return &callerFinder{
		trusted:     trusted,
		header:      header,
		behindProxy: ratelimit.BehindProxy(header, trusted...),
		request:     http.Request{Header: http.Header{}},
	}
}

// find returns the caller's address or host name. That may be "" if the line has a user.
// With errIgnoredForward it returns the peer, as a service that trusts no proxy would.
func (f *callerFinder) find(e *entry) (string, error) {
	client := e.facts[factClient]
	peer := e.facts[factPeer]
	forwarded := e.facts[factForwarded]
	isList := strings.Contains(cmp.Or(client, forwarded), ",")
	switch {
	case client == "" && forwarded == "" && e.facts[factUser] != "":
		return "", nil
	case len(f.trusted) == 0 && isList:
		return "", errList
	case client == "":
		return f.ask("", forwarded)
	case isList:
		return f.ask(peer, client)
	case !isAddress(client) && !isHostName(client):
		return "", errNoClient
	case len(f.trusted) == 0:
		return client, f.checkUntrusted(e)
	case peer != "":
		return f.ask(peer, cmp.Or(forwarded, client))
	case client == unixSocket && forwarded != "":
		return f.ask("", forwarded)
	case !f.trusts(client):
		return client, nil
	case !e.hasHeader:
		return "", errNoHeader
	}
	return f.ask(client, forwarded)
}

// ask has BehindProxy read a forwarding header. Without a peer, the header is believed.
func (f *callerFinder) ask(peer, forwarded string) (string, error) {
	f.request.RemoteAddr = peer
	f.request.Header[f.header] = []string{forwarded}
	addr, err := f.behindProxy(&f.request)
	if err != nil || addr == "" {
		return "", errNoClient
	}
	return addr, nil
}

func (f *callerFinder) trusts(client string) bool {
	if len(f.trusted) == 0 {
		return false
	}
	addr, _ := ipaddr.Parse(client)
	return slices.ContainsFunc(f.trusted, func(p netip.Prefix) bool { return ipaddr.UnmapPrefix(p).Contains(addr) })
}

// checkUntrusted looks for signs that the client is a proxy that nobody has named.
func (f *callerFinder) checkUntrusted(e *entry) error {
	other := cmp.Or(e.facts[factForwarded], e.stray)
	if other == "" {
		return nil
	}
	client, ok := ipaddr.Parse(e.facts[factClient])
	parseHop := ipaddr.HopParser(f.header)
	for hop := range ipaddr.HopsFromRight([]string{other}) {
		if addr, _ := parseHop(hop); ok && addr == client {
			return nil // The server has read the header itself.
		}
	}
	switch {
	case ok && !IsPrivate(client):
		return errIgnoredForward
	case e.stray != "":
		return errStray
	}
	return errForwarded
}

var sharedSpace = netip.MustParsePrefix("100.64.0.0/10") // RFC 6598, which clouds use inside

// IsPrivate reports whether an address cannot be that of a client on the internet.
func IsPrivate(addr netip.Addr) bool {
	return addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() || sharedSpace.Contains(addr)
}

// isAddress is stricter than ipaddr.Parse, which does not look at the port.
func isAddress(text string) bool {
	_, ok := ipaddr.Parse(text)
	return ok && !strings.ContainsAny(text, " \t,")
}

// unixSocket is what nginx logs for a peer that has no address.
const unixSocket = "unix:"

// isHostName reports whether a server that looks its clients up could have written this.
func isHostName(text string) bool {
	hasLetter := false
	for _, c := range text {
		switch {
		case c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z':
			hasLetter = true
		case c >= '0' && c <= '9', c == '.', c == '-', c == '_':
		default:
			return text == unixSocket
		}
	}
	return hasLetter
}
