package topcallers

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/ipaddr"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// shownBytes is how much of an identity a row keeps.
const shownBytes = 128

// request is a decision as it concerns one identity.
type request struct {
	who                      identity
	target                   target
	refused, blocked, banned bool
	// wait is how long a block or ban will last, and negative if it has no end.
	wait time.Duration
}

// requestsOf appends a request for each quota or block of a decision, with those that
// refused it first. It appends at least one, and several may have the same identity.
func requestsOf(list []request, e *ratelimit.Event, ipv6Prefix int) []request {
	d := &e.Decision
	counted := func(u *ratelimit.Usage, refused bool) request {
		return request{
			who:     identify(&e.Call, u.By, ipv6Prefix),
			target:  targetOf(d, u),
			refused: refused,
			banned:  refused && u.Banned,
			wait:    u.ResetAfter,
		}
	}
	if d.Binding.By != "" {
		list = append(list, counted(&d.Binding, !d.Allowed))
	}
	for _, refusing := range [...]bool{true, false} {
		for i := range d.Quotas {
			u := &d.Quotas[i]
			refused := !d.Allowed && u.Exceeded && !u.DryRun && !u.Soft
			if refused == refusing && *u != d.Binding {
				list = append(list, counted(u, refused))
			}
		}
	}
	for _, by := range e.BlockedBy {
		who := identity{by: rules.ByAll}
		if by != rules.ByAll {
			who = identify(&e.Call, by, ipv6Prefix)
		}
		list = append(list, request{who: who, target: target{route: d.Route}, refused: true, blocked: true, wait: d.RetryAfter})
	}
	if len(list) > 0 {
		return list
	}

	// No quota was asked, so the request counts for each identity that is known.
	add := func(by string) {
		list = append(list, request{who: identify(&e.Call, by, ipv6Prefix), target: target{route: d.Route}, refused: !d.Allowed})
	}
	if e.Call.User != "" {
		add(rules.ByUser)
	}
	for name := range e.Call.Keys {
		add(name)
	}
	if e.Call.IP != "" || len(list) == 0 {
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
	switch {
	case id.network.IsSingleIP():
		return id.network.Addr().String()
	case id.network.IsValid():
		return id.network.String()
	case len(id.value) > shownBytes:
		return strings.ToValidUTF8(id.value[:shownBytes], "") + "…"
	}
	return strings.Clone(id.value)
}

// target is a route, and the quota on it that counted a caller, if one did.
type target struct {
	route, name string
	limit       int64
	window      time.Duration
	period      ratelimit.Period

	inFlight, bucket, soft, allRoutes bool
}

func targetOf(d *ratelimit.Decision, u *ratelimit.Usage) target {
	return target{
		route: d.Route, name: cmp.Or(u.Label, u.Name), limit: u.Limit, window: u.Window, period: u.Period,
		inFlight: u.InFlight, bucket: u.Bucket, soft: u.Soft, allRoutes: u.Route == rules.AllRoutes,
	}
}

var withoutZeros = strings.NewReplacer("h0m0s", "h", "m0s", "m")

// quota describes the quota, as in "3/2h" or "exports: 2 in flight".
func (t *target) quota() string {
	text := strconv.FormatInt(t.limit, 10)
	if t.limit == ratelimit.Unlimited {
		text = "unlimited"
	}
	switch {
	case t.bucket:
		text = "burst of " + text
	case t.window > 0:
		text += "/" + withoutZeros.Replace(t.window.String())
	case t.period != 0:
		text += "/" + t.period.String()
	case t.inFlight:
		text += " in flight"
	default:
		return t.name
	}
	if t.soft {
		text += ", soft"
	}
	if t.name != "" {
		return t.name + ": " + text
	}
	if t.allRoutes {
		return "all_routes: " + text
	}
	return text
}
