package ipaddr

import (
	"net/netip"
	"slices"
)

// Network returns the network by which an address is counted. An IPv6 address that
// stands for an IPv4 address is counted as that one. The numbers of bits must be
// valid for their families.
func Network(addr netip.Addr, v4Bits, v6Bits int) netip.Prefix {
	addr = carried(addr.Unmap().WithZone(""))
	if addr.Is4() {
		return netip.PrefixFrom(addr, v4Bits).Masked()
	}
	return netip.PrefixFrom(addr, v6Bits).Masked()
}

// These prefixes are reserved for addresses that carry an IPv4 address.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")    // RFC 6052
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")  // RFC 8215
	sixToFour  = netip.MustParsePrefix("2002::/16")       // RFC 3056
	teredo     = netip.MustParsePrefix("2001::/32")       // RFC 4380
	compatible = netip.MustParsePrefix("::/96")           // RFC 4291
	translated = netip.MustParsePrefix("::ffff:0:0:0/96") // RFC 2765
)

// carried returns the IPv4 address that addr stands for, or else addr.
//
// It goes by reserved prefixes only, where replies are routed to the carried address,
// so that a client must hold that address. An ISATAP identifier (::5efe:a.b.c.d) is
// not read: any host can put one in its own /64, to gain counts or use up a stranger's.
func carried(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	b := addr.As16()
	switch {
	case nat64.Contains(addr), translated.Contains(addr), compatible.Contains(addr) && b[12] != 0: // :: and ::1 carry nothing.
		return netip.AddrFrom4([4]byte(b[12:]))
	case localNAT64.Contains(addr):
		return behindLocalNAT64(b)
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6]))
	case teredo.Contains(addr): // The client's public address comes last, with its bits inverted.
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]})
	}
	return addr
}

// behindLocalNAT64 finds the IPv4 address under the local-use prefix, of which an
// operator may use a /48, /56, /64 or /96. RFC 6052 puts the address straight after
// that prefix, skips byte 8, and fills the rest with zeros. So the layout is taken to
// be the shortest that has only zeros after an address outside 0.0.0.0/8.
func behindLocalNAT64(b [16]byte) netip.Addr {
	packed := slices.Delete(b[:], 8, 9)
	for _, prefixBytes := range [...]int{6, 7, 8} {
		v4 := packed[prefixBytes : prefixBytes+4]
		suffix := packed[prefixBytes+4:]
		if v4[0] != 0 && slices.Max(suffix) == 0 {
			return netip.AddrFrom4([4]byte(v4))
		}
	}
	return netip.AddrFrom4([4]byte(packed[len(packed)-4:]))
}
