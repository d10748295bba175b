package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// parseFlags reads flags on either side of the other words, and returns those.
func parseFlags(flags *flag.FlagSet, args []string) (words []string, _ error) {
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		if flags.NArg() == 0 {
			return words, nil
		}
		words = append(words, flags.Arg(0))
		args = flags.Args()[1:]
	}
}

func parsed[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(text)
		return err
	}
}

// once refuses an empty or a second value. Either would silently change whom or what
// a command reaches, as an unset shell variable does.
func once(target *string) func(string) error {
	return func(text string) error {
		if text == "" || *target != "" {
			return errors.New("give it once, and not empty")
		}
		*target = text
		return nil
	}
}

// policyFile is the flags that say what a service's policy is.
type policyFile struct {
	path       string
	ipv6Prefix int
	doc        *policytext.Document // set by load; nil without -policy
}

func (p *policyFile) define(flags *flag.FlagSet) {
	flags.StringVar(&p.path, "policy", "", "the policy `file`")
	p.defineIPv6Prefix(flags)
}

func (p *policyFile) defineIPv6Prefix(flags *flag.FlagSet) {
	flags.IntVar(&p.ipv6Prefix, "ipv6-prefix", 64, "the service's IPv6Prefix, in `bits`")
}

// require is load for a command that cannot do without the file.
func (p *policyFile) require() error {
	if p.path == "" {
		return usageError("give the policy file with -policy")
	}
	return p.load()
}

func (p *policyFile) load() error {
	p.ipv6Prefix = cmp.Or(p.ipv6Prefix, 64)
	if p.ipv6Prefix < 1 || p.ipv6Prefix > 128 {
		return usageError("-ipv6-prefix is 1 to 128")
	}
	if p.path == "" {
		return nil
	}
	doc, err := policytext.Load(p.path, p.env())
	if err != nil {
		return errors.New(withoutURLs(err.Error()))
	}
	p.doc = doc
	return nil
}

func (p *policyFile) env() rules.Env {
	env := rules.Standalone()
	env.IPv6Prefix = p.ipv6Prefix
	return env
}

// plans returns those that any quota lists, sorted.
func (p *policyFile) plans() []string {
	plans := map[string]int64{}
	for _, q := range policytext.Quotas(p.doc.Policy) {
		maps.Copy(plans, q.Plans)
	}
	return slices.Sorted(maps.Keys(plans))
}

func (p *policyFile) plansText() string {
	if plans := p.plans(); len(plans) > 0 {
		return "the plans " + strings.Join(plans, ", ")
	}
	return "no plans"
}

// planNotes reports a -plan that the policy does not list, and a missing -plan if that matters.
func (p *policyFile) planNotes(plan string, matters bool) []string {
	plans := p.plans()
	switch {
	case plan != "" && !slices.Contains(plans, plan):
		return []string{fmt.Sprintf("No quota lists the plan %q, so it gets the base limits. The policy has %s.", plan, p.plansText())}
	case plan == "" && len(plans) > 0 && matters:
		return []string{fmt.Sprintf("No -plan was given, so the caller's own limits may differ. The policy has %s.", p.plansText())}
	}
	return nil
}

// identity is a caller, a group or a network.
type identity struct{ by, key string }

func (id identity) String() string {
	if id.by == rules.ByAll {
		return "all=all"
	}
	return id.by + "=" + id.key
}

// args returns the flags that name the identity.
func (id identity) args() []string {
	var args []string
	if strings.Contains(id.key, "\x00") {
		args = append(args, "-escaped")
		id.key = url.PathEscape(id.key)
	}
	if id.by == rules.ByUser || id.by == rules.ByIP {
		return append(args, "-"+id.by, id.key)
	}
	return append(args, "-key", id.String())
}

// callOf returns a Call that names the identities.
func callOf(ids ...identity) ratelimit.Call {
	call := ratelimit.Call{Keys: map[string]string{}}
	for _, id := range ids {
		switch id.by {
		case rules.ByUser:
			call.User = id.key
		case rules.ByIP:
			call.IP = id.key
		default:
			call.Keys[id.by] = id.key
		}
	}
	return call
}

// callerFlags is the flags that name identities. A value is taken byte for byte, since
// one that was trimmed or normalised would be somebody else's.
type callerFlags struct {
	values  map[string]string // by the kind of identity
	escaped bool
}

func (c *callerFlags) define(flags *flag.FlagSet) {
	c.values = map[string]string{}
	flags.Func("user", "a user's `name`", func(text string) error { return c.add(rules.ByUser, text) })
	flags.Func("ip", "an IP `address`; an override can also be for a network", func(text string) error { return c.add(rules.ByIP, text) })
	flags.Func("key", "another identity, as `name=value`; all=all is everybody", c.addKey)
	flags.BoolVar(&c.escaped, "escaped", false, "the identities are percent-encoded, since no shell can pass a NUL byte")
}

func (c *callerFlags) addKey(text string) error {
	if text == rules.ByAll {
		text = "all=all"
	}
	by, value, _ := strings.Cut(text, "=")
	if by == "" || value == "" {
		return errors.New("write name=value")
	}
	return c.add(by, value)
}

func (c *callerFlags) add(by, value string) error {
	if value == "" || c.values[by] != "" {
		return errors.New("give each kind of identity once, and not empty")
	}
	c.values[by] = value
	return nil
}

// identities returns those that the flags name, in the order in which their overrides' plans win.
func (c *callerFlags) identities() ([]identity, error) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(c.values)), rules.Builtin)
	var ids []identity
	for _, by := range slices.Concat([]string{rules.ByUser}, keys, []string{rules.ByIP, rules.ByAll}) {
		value := c.values[by]
		if c.escaped {
			plain, err := url.PathUnescape(value)
			if err != nil {
				return nil, usageError("-escaped: %v", err)
			}
			value = plain
		}
		if value != "" {
			ids = append(ids, identity{by, value})
		}
	}
	return ids, nil
}

// routeFlag is a route as a person typed it.
type routeFlag string

func (r *routeFlag) String() string { return string(*r) }

func (r *routeFlag) Set(text string) error {
	return once((*string)(r))(route.Tidy(text))
}

// query reads a URL as the request that a server would get, and a template or name as a router's answer.
func (r *routeFlag) query() (route.Query, error) {
	name := r.String()
	method, target, hasMethod := strings.Cut(name, " ")
	path, _, _ := strings.Cut(target, "?")
	switch {
	case name == "", hasMethod == route.IsName(name): // a path has a method, and a name has none
		return route.Query{}, usageError(`give -route a method and a path, as in "POST /api/x", or a plain name`)
	case !hasMethod || strings.Contains(path, "{"):
		return route.Query{Route: name}, nil
	}
	if !strings.HasPrefix(target, "/") && target != "*" && !strings.Contains(path, "://") {
		target = "http://" + target
	}
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return route.Query{}, usageError("-route: its URL is not valid; percent-encode spaces and a bare %%")
	}
	return route.Query{Request: &http.Request{Method: method, URL: u, Host: u.Host}}, nil
}
