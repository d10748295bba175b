package ipaddr

import (
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// HopsFromRight yields the entries in the lines of a forwarding header, last first.
func HopsFromRight(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range slices.Backward(lines) {
			for hop := range fieldsFromRight(line, ',') {
				if !yield(hop) {
					return
				}
			}
		}
	}
}

// HopParser returns the function that reads one entry of a forwarding header. The
// header's name must be in canonical form.
func HopParser(header string) func(hop string) (netip.Addr, bool) {
	switch header {
	case "Forwarded":
		return parseForwarded
	case "Cloudfront-Viewer-Address":
		return parseWithPort
	}
	return parseWithOptionalPort
}

// parseForwarded reads the "for" parameter of an RFC 7239 element.
func parseForwarded(element string) (netip.Addr, bool) {
	for pair := range fieldsFromRight(element, ';') {
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			return parseWithOptionalPort(strings.Trim(value, `"`))
		}
	}
	return netip.Addr{}, false
}

// parseWithPort is for a header that always has a port, and no brackets around an
// IPv6 address. The port goes first, because 2001:db8::1:443 is an address too.
func parseWithPort(hop string) (netip.Addr, bool) {
	if addr, ok := Parse(withoutPort(hop)); ok {
		return addr, true
	}
	return Parse(hop)
}

// parseWithOptionalPort takes the last number of an IPv6 address without brackets
// for a port only if it cannot be part of the address.
func parseWithOptionalPort(hop string) (netip.Addr, bool) {
	if addr, ok := Parse(hop); ok {
		return addr, true
	}
	return Parse(withoutPort(hop))
}

// withoutPort removes a final colon and port number, if there is one.
func withoutPort(hop string) string {
	colon := strings.LastIndexByte(hop, ':')
	if colon < 0 || len(hop)-colon > len(":65535") {
		return hop
	}
	if _, err := strconv.ParseUint(hop[colon+1:], 10, 16); err != nil {
		return hop
	}
	return hop[:colon]
}

// fieldsFromRight yields the non-empty fields between separators that are outside
// quotes. It starts from the right, so that a quote which a client left open cannot
// hide what the proxies added.
func fieldsFromRight(text string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		end := len(text)
		quoted := false
		for i := end - 1; i >= -1; i-- {
			switch {
			case i < 0 || text[i] == separator && !quoted:
				if field := strings.TrimSpace(text[i+1 : end]); field != "" && !yield(field) {
					return
				}
				end = i
			case text[i] == '"' && (!quoted || i == 0 || text[i-1] != '\\'):
				quoted = !quoted
			}
		}
	}
}
