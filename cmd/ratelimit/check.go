package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
)

func (in *invocation) check(context.Context) error {
	p := in.doc.Policy
	if in.keys != nil || in.meters != nil {
		env, used := rules.Standalone(), policytext.Options(p)
		env.AnyNames, env.IPv6Prefix, env.Keys, env.Meters = false, in.ipv6Prefix, in.keys, in.meters
		if in.keys == nil {
			env.Keys = slices.Collect(maps.Keys(used.Keys))
		}
		if in.meters == nil {
			env.Meters = slices.Collect(maps.Keys(used.Meters))
		}
		if _, err := rules.Compile(p, env); err != nil {
			return in.doc.Locate(err)
		}
	}

	var mistakes []*rules.Mistake
	for _, name := range p.Exempt {
		if doubt := route.Doubt(name, route.Exempt); doubt != "" {
			mistakes = append(mistakes, &rules.Mistake{Place: rules.Place{Section: rules.InExempt, Route: name}, Cause: doubt})
		}
	}
	for i, o := range p.Overrides {
		if !o.Until.IsZero() && o.Until.Before(time.Now()) {
			place := rules.Place{Section: rules.InOverrides, Quota: i + 1}
			mistakes = append(mistakes, &rules.Mistake{Place: place, Cause: "Until has passed, so the override does nothing; remove it"})
		}
	}
	var warnings []string
	for _, mistake := range mistakes {
		warnings = append(warnings, strings.TrimSpace(in.doc.Locate(mistake).Error()))
	}

	if in.json {
		return in.printJSON(struct {
			Routes   int      `json:"routes"`
			Exempt   int      `json:"exempt"`
			Warnings []string `json:"warnings,omitempty"`
		}{len(p.Routes), len(p.Exempt), warnings})
	}
	lines := []string{fmt.Sprintf("%s is valid: %d limited and %d exempt routes", terminal.Printable(in.path), len(p.Routes), len(p.Exempt))}
	for _, warning := range warnings {
		lines = append(lines, "warning: "+terminal.Printable(warning))
	}
	return in.printTable(nil, lines)
}
