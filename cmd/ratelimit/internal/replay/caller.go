package replay

import (
	"crypto/sha256"
	"net/netip"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// caller is a user, an address or everybody: whoever owns a count.
type caller struct {
	By   string `json:"by"`
	Name string `json:"caller"`
}

func (c caller) String() string {
	if c.By == rules.ByAll {
		return "everybody"
	}
	return c.By + " " + c.Name
}

// client is who sent a request.
type client struct {
	user      string
	ip        string // for the limiter
	network   string // for the report: the part of the address that is counted
	isPrivate bool
	isNamed   bool // the log has a host name, or nothing, in place of the address
}

func newClient(r *accesslog.Request, ipv6Prefix int) client {
	c := client{user: r.User, ip: r.Client, network: r.Client}
	addr, ok := ipaddr.Parse(r.Client)
	if !ok {
		// The limiter needs an address, so each name gets a private one of its own.
		sum := sha256.Sum256([]byte(r.Client))
		sum[0] = 0xfd
		c.ip = netip.AddrFrom16([16]byte(sum[:])).String()
		c.isNamed = true
		return c
	}
	c.isPrivate = accesslog.IsPrivate(addr)
	network := ipaddr.Network(addr, 32, ipv6Prefix)
	if network.IsSingleIP() {
		c.network = network.Addr().String()
	} else {
		c.network = network.String()
	}
	return c
}

// owner returns whose count a quota charges. A log has no keys, so as in the
// limiter they fall back to the user, and a missing user to the address.
func (c client) owner(by string) caller {
	switch {
	case by == rules.ByAll:
		return caller{rules.ByAll, rules.ByAll}
	case by == rules.ByIP || c.user == "":
		return caller{rules.ByIP, c.network}
	}
	return caller{rules.ByUser, c.user}
}
