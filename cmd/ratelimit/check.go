package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

const checkHelp = `Usage: ratelimit check -policy FILE [flags]

Validates a policy file. A mistake exits with code 1. A warning is for something that
is valid but may not be what was meant, and leaves the exit code 0.

  ratelimit check -policy policy.yaml -keys org,account -meters tokens
`

type checkCommand struct {
	policy       policyFile
	keys, meters nameList
}

// nameList is a flag that lists names, with commas.
type nameList struct {
	names []string
	given bool
}

func (l *nameList) add(text string) error {
	l.given = true
	for name := range strings.SplitSeq(text, ",") {
		if trimmed := strings.TrimSpace(name); trimmed != "" {
			l.names = append(l.names, trimmed)
		}
	}
	return nil
}

func (c *checkCommand) define(flags *flag.FlagSet) {
	c.policy.define(flags)
	flags.Func("keys", "allow only these `names`, with commas, as the service's Options.Keys", c.keys.add)
	flags.Func("meters", "allow only these `names`, with commas, as the service's Options.Meters", c.meters.add)
}

func (c *checkCommand) run(_ context.Context, con *console) error {
	if err := c.policy.require(); err != nil {
		return err
	}
	if err := c.checkNames(); err != nil {
		return err
	}
	p := c.policy.doc.Policy
	lines := []string{fmt.Sprintf("%s is valid: %d limited and %d exempt routes", terminal.Printable(c.policy.path), len(p.Routes), len(p.Exempt))}
	var warnings []string
	for _, doubt := range doubts(&c.policy) {
		warning := strings.TrimSpace(c.policy.doc.Locate(doubt).Error())
		warnings = append(warnings, warning)
		lines = append(lines, "warning: "+terminal.Printable(warning))
	}
	return con.print(struct {
		Routes   int      `json:"routes"`
		Exempt   int      `json:"exempt"`
		Warnings []string `json:"warnings,omitempty"`
	}{len(p.Routes), len(p.Exempt), warnings}, nil, lines)
}

// checkNames checks the policy against -keys and -meters.
func (c *checkCommand) checkNames() error {
	if !c.keys.given && !c.meters.given {
		return nil
	}
	doc := c.policy.doc
	used := policytext.Options(doc.Policy)
	env := c.policy.env()
	env.AnyNames = false
	env.Keys = slices.Collect(maps.Keys(used.Keys))
	env.Meters = slices.Collect(maps.Keys(used.Meters))
	if c.keys.given {
		env.Keys = c.keys.names
	}
	if c.meters.given {
		env.Meters = c.meters.names
	}
	_, err := rules.Compile(doc.Policy, env)
	return doc.Locate(err)
}

// doubts lists what is valid in the policy, but may not be what its author meant.
func doubts(file *policyFile) (found []*rules.Mistake) {
	p := file.doc.Policy
	add := func(place rules.Place, cause string) {
		if cause != "" {
			found = append(found, &rules.Mistake{Place: place, Cause: cause})
		}
	}
	addQuotas := func(place rules.Place, quotas []policy.Quota) {
		for i, q := range quotas {
			place.Quota = i + 1
			add(place, shortBan(q))
			add(place, costAboveLimit(q))
		}
	}

	addQuotas(rules.Place{Section: rules.InDefault}, p.Default)
	addQuotas(rules.Place{Section: rules.InAllRoutes}, p.AllRoutes)
	for _, name := range slices.Sorted(maps.Keys(p.Routes)) {
		place := rules.Place{Section: rules.InRoutes, Route: name}
		add(place, route.Doubt(name, route.Enforced))
		addQuotas(place, p.Routes[name])
	}
	for _, name := range p.Exempt {
		add(rules.Place{Section: rules.InExempt, Route: name}, route.Doubt(name, route.Exempt))
	}
	plans := file.plans()
	for i, o := range p.Overrides {
		place := rules.Place{Section: rules.InOverrides, Quota: i + 1}
		if o.Plan != "" && !slices.Contains(plans, o.Plan) {
			add(place, fmt.Sprintf("Plan %q is listed by no quota, so the caller gets the base limits; the policy has %s", o.Plan, file.plansText()))
		}
		if !o.Until.IsZero() && o.Until.Before(time.Now()) {
			add(place, "Until has passed, so the override does nothing; remove it")
		}
	}
	return found
}

// shortBan explains a Ban that can end while its count is still full, or returns "".
// It says nothing beside Burst or CountDenied, which rule out the Lockout that it suggests.
func shortBan(q policy.Quota) string {
	if q.Ban == 0 || q.Ban >= q.Window || q.Burst != 0 || q.CountDenied {
		return ""
	}
	return fmt.Sprintf("Ban %[1]s is shorter than the window, so a caller may stay out for up to %[2]s; Lockout may be what was meant: lockout: [%[1]s] lets them back after %[1]s",
		terminal.Duration(q.Ban), terminal.Duration(q.Window))
}

// costAboveLimit explains a fixed Cost that some plan can never afford, or returns "".
// A limit of 0 is meant to refuse everything.
func costAboveLimit(q policy.Quota) string {
	if q.Soft || q.Meter != "" {
		return ""
	}
	r := &rules.Rule{Quota: q}
	for _, plan := range slices.Concat([]string{""}, slices.Sorted(maps.Keys(q.Plans))) {
		most := planLimit(r, plan)
		if most <= 0 { // also Closed and Unlimited
			continue
		}
		bound := fmt.Sprint("the limit of ", most)
		if q.Burst > 0 {
			most = r.BurstAt(most)
			bound = fmt.Sprint("the burst of ", most)
		}
		if plan != "" {
			bound += fmt.Sprintf(" on the plan %q", plan)
		}
		if q.Cost > most {
			return fmt.Sprintf("Cost %d is above %s, so no request fits; lower the one, or raise the other", q.Cost, bound)
		}
	}
	return ""
}

const versionHelp = `Usage: ratelimit version [-policy FILE]

Shows the command's version and a policy's digest, which the service's metrics show too.
`

type versionCommand struct{ policy policyFile }

func (c *versionCommand) define(flags *flag.FlagSet) { c.policy.define(flags) }

func (c *versionCommand) run(_ context.Context, con *console) error {
	if err := c.policy.load(); err != nil {
		return err
	}
	version := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	lines := []string{"ratelimit " + version + " " + runtime.Version()}
	var digest string
	if c.policy.doc != nil {
		digest = c.policy.doc.Policy.Digest()
		lines = append(lines, "policy "+digest)
	}
	return con.print(struct {
		Version string `json:"version"`
		Go      string `json:"go"`
		Digest  string `json:"policy_digest,omitempty"`
	}{version, runtime.Version(), digest}, nil, lines)
}
