package ratelimit

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// The built-in values of Quota.By.
const (
	byUser = "user"
	byIP   = "ip"
	byAll  = "all"
)

const anonymousPlan = "anonymous"

func builtinBy(by string) bool { return by == byUser || by == byIP || by == byAll }

// identity is whose a count is.
type identity struct {
	kind  string // a Quota.By; "" if the caller has no such identity
	owner store.Owner
}

// newIdentity digests a value with its kind, so that user 42 is not org 42. The
// digest is part of the stored format.
func newIdentity(kind, value string) identity {
	text := binary.BigEndian.AppendUint32(make([]byte, 0, 128), uint32(len(kind)))
	sum := sha256.Sum256(append(append(text, kind...), value...))
	return identity{kind: kind, owner: store.Owner(sum[:])}
}

// caller is a Call whose blanks are filled from a request, each when it is first
// needed. It serves one decision.
type caller struct {
	Call
	limiter    *Limiter
	request    *http.Request // nil outside HTTP
	onlooker   bool          // looks at a group's count, and so is not an anonymous caller
	middleware bool          // for Handler and Limit

	askedUser, askedIP, askedPlan bool
	ownMaps                       bool // Keys and Costs are no longer the application's
	user, ip                      identity
	keys                          map[string]identity
}

// keyError is the failure of a key function. Its text, unlike the name, may hold an identity.
type keyError struct {
	name string
	err  error
}

func (e *keyError) Error() string {
	return fmt.Sprintf("ratelimit: key function %s: %v", e.name, e.err)
}
func (e *keyError) Unwrap() error { return e.err }

// fill sets a blank field from its key function, at most once.
func (c *caller) fill(field *string, asked *bool, name string, f KeyFunc) error {
	if *field != "" || *asked || f == nil || c.request == nil {
		return nil
	}
	value, err := f(c.request)
	if err != nil {
		return &keyError{name, err}
	}
	*field, *asked = value, true
	return nil
}

func (c *caller) ownTheMaps() {
	if !c.ownMaps {
		c.Keys, c.Costs, c.ownMaps = maps.Clone(c.Keys), maps.Clone(c.Costs), true
	}
}

// check rejects the names and numbers in a Call that can only be mistakes.
func (c *caller) check() error {
	opts := &c.limiter.opts
	for name, value := range c.Keys {
		if _, ok := opts.Keys[name]; !ok && (name != byAll || value != byAll) {
			return fmt.Errorf(`ratelimit: unknown key %.200q: Call.Keys takes names in Options.Keys, and "all": "all"`, name)
		}
	}
	for meter, cost := range c.Costs {
		if err := opts.checkCost(meter, cost); err != nil {
			return err
		}
	}
	return nil
}

func (o *Options) checkCost(meter string, cost int64) error {
	if _, ok := o.Meters[meter]; !ok {
		return fmt.Errorf("ratelimit: unknown meter %.200q: it is not in Options.Meters", meter)
	}
	if !validCost(cost) {
		return fmt.Errorf("ratelimit: meter %.200q: cost %d is not 0 to 10^12", meter, cost)
	}
	return nil
}

// exactly returns the caller's identity of one kind, without any fallback.
func (c *caller) exactly(by string) (identity, error) {
	switch by {
	case byAll:
		return newIdentity(byAll, ""), nil
	case byUser:
		err := c.fill(&c.User, &c.askedUser, "User", c.limiter.opts.User)
		if c.User != "" && c.user.kind == "" {
			c.user = newIdentity(byUser, c.User)
		}
		return c.user, err
	case byIP:
		return c.address()
	default:
		return c.key(by)
	}
}

func (c *caller) address() (identity, error) {
	if err := c.fill(&c.IP, &c.askedIP, "IP", c.limiter.ip); err != nil || c.IP == "" || c.ip.kind != "" {
		return c.ip, err
	}
	addr, ok := parseAddr(c.IP)
	if !ok {
		return identity{}, errors.New("ratelimit: the caller's IP is not an IP address")
	}
	if addr.Is6() {
		prefix, _ := addr.Prefix(c.limiter.opts.IPv6Prefix) // New checked the length
		addr = prefix.Addr()
	}
	c.ip = newIdentity(byIP, string(addr.AsSlice()))
	return c.ip, nil
}

func (c *caller) key(name string) (identity, error) {
	id, asked := c.keys[name]
	if asked {
		return id, nil
	}
	value := c.Keys[name]
	if err := c.fill(&value, &asked, name, c.limiter.opts.Keys[name]); err != nil {
		return identity{}, err
	}
	if value != "" {
		id = newIdentity(name, value)
	}
	if value != c.Keys[name] {
		c.ownTheMaps()
		put(&c.Keys, name, value)
	}
	put(&c.keys, name, id)
	return id, nil
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// identity returns whose count a quota charges. A missing key falls back to the
// user and then the address, so that it neither frees a caller nor pools strangers.
func (c *caller) identity(by string) (identity, error) {
	id, err := c.exactly(by)
	switch {
	case err != nil || id.kind != "" || by == byIP:
		return id, err
	case by == byUser:
		return c.exactly(byIP)
	default:
		return c.identity(byUser)
	}
}

// named returns the identities that the Call spells out.
func (c *caller) named() ([]identity, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	var ids []identity
	for _, by := range append([]string{byUser, byIP}, slices.Sorted(maps.Keys(c.Keys))...) {
		id, err := c.exactly(by)
		if err != nil {
			return nil, err
		}
		if id.kind != "" {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil, errors.New("ratelimit: the Call names nobody: set User, IP or Keys")
	}
	return ids, nil
}

func (c *caller) fillPlan() error {
	if err := c.fill(&c.Plan, &c.askedPlan, "Plan", c.limiter.opts.Plan); err != nil || c.Plan != "" {
		return err
	}
	err := c.fill(&c.User, &c.askedUser, "User", c.limiter.opts.User)
	if c.User == "" && err == nil && !c.onlooker {
		c.Plan = anonymousPlan
	}
	return err
}

// limit returns the caller's limit under a rule.
func (c *caller) limit(ctx context.Context, r *rule) (int64, error) {
	limitFor := c.limiter.opts.LimitFor
	if len(r.Plans) == 0 && limitFor == nil {
		return r.Limit, nil
	}
	if err := c.fillPlan(); err != nil {
		return 0, err
	}
	if limitFor != nil {
		if _, err := c.exactly(byUser); err != nil {
			return 0, err
		}
		if _, err := c.identity(r.By); err != nil {
			return 0, err
		}
		if limit, ok := limitFor(ctx, c.Call, r.given); ok && !validLimit(limit) {
			return 0, fmt.Errorf("ratelimit: %v: LimitFor gave %d, not 0 to 10^12 or Unlimited", r.place, limit)
		} else if ok {
			return limit, nil
		}
	}
	if limit, ok := r.Plans[c.Plan]; ok {
		return limit, nil
	}
	return r.Limit, nil
}

// cost returns the units that the request takes under a rule.
func (c *caller) cost(r *rule) (int64, error) {
	if r.Meter == "" {
		return r.Cost, nil
	}
	if cost, ok := c.Costs[r.Meter]; ok {
		return cost, nil
	}
	estimate := c.limiter.opts.Meters[r.Meter]
	if estimate == nil || c.request == nil {
		return r.Cost, nil
	}
	cost := estimate(c.request)
	c.ownTheMaps()
	put(&c.Costs, r.Meter, cost)
	return cost, c.limiter.opts.checkCost(r.Meter, cost)
}
