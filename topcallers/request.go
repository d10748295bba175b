package topcallers

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net/netip"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

// request is a decision as it concerns one identity.
type request struct {
	who                      identity
	target                   target
	refused, blocked, banned bool
}

// requestsOf appends a request for each quota of a decision, with the binding one
// first. It appends at least one, and several may have the same identity.
func requestsOf(list []request, e *ratelimit.Event, ipv6Prefix int) []request {
	d, call := &e.Decision, &e.Call
	if d.Binding.By != "" {
		who := identify(call, d.Binding.By, ipv6Prefix)
		list = append(list, request{who: who, target: targetOf(d, &d.Binding), refused: !d.Allowed, banned: d.Binding.Banned})
	}
	for i := range d.Quotas {
		if u := &d.Quotas[i]; u.By != d.Binding.By {
			list = append(list, request{who: identify(call, u.By, ipv6Prefix), target: targetOf(d, u)})
		}
	}
	if len(list) > 0 {
		return list
	}

	// No quota was asked. A Decision does not say which identity is blocked, so the
	// request counts for each one that is known.
	add := func(by string) {
		who := identify(call, by, ipv6Prefix)
		list = append(list, request{who: who, target: target{route: d.Route}, refused: !d.Allowed, blocked: d.Blocked})
	}
	if call.User != "" {
		add(rules.ByUser)
	}
	for name := range call.Keys {
		add(name)
	}
	if call.IP != "" || len(list) == 0 {
		add(rules.ByIP)
	}
	return list
}

// identity is a user, a key's value, a network, or everybody.
type identity struct {
	by, value string
	network   netip.Prefix
}

// identify returns whom a quota with this By counts, falling back as the limiter
// does. Under "all" it prefers the caller's own identity, which tells an operator more.
func identify(call *ratelimit.Call, by string, ipv6Prefix int) identity {
	if !rules.Builtin(by) && call.Keys[by] != "" {
		return identity{by: by, value: call.Keys[by]}
	}
	if by != rules.ByIP && call.User != "" {
		return identity{by: rules.ByUser, value: call.User}
	}
	if call.IP != "" {
		if addr, ok := ipaddr.Parse(call.IP); ok {
			return identity{by: rules.ByIP, network: ipaddr.Network(addr, 32, ipv6Prefix)}
		}
	}
	return identity{by: rules.ByAll}
}

// hash stands for the whole identity, of which only the start is kept. The seed is
// secret, so a client cannot choose an identity that collides with another.
func (id *identity) hash(seed maphash.Seed) uint64 { return maphash.Comparable(seed, *id) }

// key returns the identity's text, in memory of its own and of bounded size.
func (id *identity) key() string {
	const longest = 128
	switch {
	case id.network.IsSingleIP():
		return id.network.Addr().String()
	case id.network.IsValid():
		return id.network.String()
	case len(id.value) > longest:
		return strings.ToValidUTF8(id.value[:longest], "") + "…"
	}
	return strings.Clone(id.value)
}

// target is a route, and the quota on it that counted a caller, if one did.
type target struct {
	route, name         string
	limit               int64
	window              time.Duration
	period              ratelimit.Period
	inFlight, allRoutes bool
}

func targetOf(d *ratelimit.Decision, u *ratelimit.Usage) target {
	return target{
		route: d.Route, name: cmp.Or(u.Label, u.Name), limit: u.Limit,
		window: u.Window, period: u.Period, inFlight: u.InFlight, allRoutes: u.Route == rules.AllRoutes,
	}
}

var withoutZeros = strings.NewReplacer("h0m0s", "h", "m0s", "m")

// quota describes the quota, as in "3/2h" or "exports: 2 in flight".
func (t *target) quota() (text string) {
	switch {
	case t.window > 0:
		text = fmt.Sprintf("%d/%s", t.limit, withoutZeros.Replace(t.window.String()))
	case t.period != 0:
		text = fmt.Sprintf("%d/%v", t.limit, policy.Period(t.period))
	case t.inFlight:
		text = fmt.Sprintf("%d in flight", t.limit)
	default:
		return t.name
	}
	if t.name != "" {
		return t.name + ": " + text
	}
	if t.allRoutes {
		return "all_routes: " + text
	}
	return text
}
