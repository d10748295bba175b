package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

// quota is a rule as the command prints it.
type quota struct {
	Entry          string           `json:"entry"`
	Name           string           `json:"name"`
	By             string           `json:"by"`
	Limit          int64            `json:"limit"`
	WindowSeconds  float64          `json:"window_seconds"`
	Plans          map[string]int64 `json:"plans,omitempty"`
	Cost           int64            `json:"cost"`
	Meter          string           `json:"meter,omitempty"`
	Statuses       []string         `json:"statuses,omitempty"`
	CountDenied    bool             `json:"count_denied"`
	DryRun         bool             `json:"dry_run"`
	Outage         string           `json:"outage"`
	Label          string           `json:"label,omitempty"`
	Period         string           `json:"period,omitempty"`
	Zone           string           `json:"zone,omitempty"`
	InFlight       bool             `json:"in_flight,omitempty"`
	LeaseSeconds   float64          `json:"lease_seconds,omitempty"`
	BanSeconds     float64          `json:"ban_seconds,omitempty"`
	Soft           bool             `json:"soft,omitempty"`
	Alerts         []int            `json:"alerts,omitempty"`
	LockoutSeconds []float64        `json:"lockout_seconds,omitempty"`
	ClearOn        []string         `json:"clear_on,omitempty"`
	Burst          int64            `json:"burst,omitempty"`
	QueueSeconds   float64          `json:"queue_seconds,omitempty"`

	rule *rules.Rule
}

var outageNames = map[policy.Outage]string{policy.OutageLocal: "local", policy.OutageAllow: "allow", policy.OutageDeny: "deny"}

// describe returns one of m.Rules, with the limit that a plan has under it.
func describe(m *rules.Match, r *rules.Rule, plan string) *quota {
	entry := map[rules.Section]string{rules.InDefault: "default", rules.InAllRoutes: "all_routes"}[r.Place.Section]
	q := &quota{
		Entry: cmp.Or(entry, m.RouteOf(r)), Name: r.Name, By: r.By, Limit: planLimit(r, plan), WindowSeconds: r.Window.Seconds(),
		Plans: r.Plans, Cost: r.Cost, Meter: r.Meter, Statuses: r.Given.Statuses,
		CountDenied: r.CountDenied, DryRun: r.DryRun || m.Set.Policy.DryRun, Outage: outageNames[m.Outage(r)],
		Label: r.Label, Period: periodName(r.Period), Zone: r.Zone, InFlight: r.InFlight,
		LeaseSeconds: r.Lease.Seconds(), BanSeconds: r.Ban.Seconds(), QueueSeconds: r.Queue.Seconds(),
		Soft: r.Soft, Alerts: r.Alerts, ClearOn: r.ClearOn, rule: r,
	}
	if q.Limit != policy.Unlimited {
		q.Burst = r.BurstAt(q.Limit)
	}
	for _, step := range r.Lockout {
		q.LockoutSeconds = append(q.LockoutSeconds, step.Seconds())
	}
	return q
}

func planLimit(r *rules.Rule, plan string) int64 {
	if limit, ok := r.Plans[plan]; ok {
		return limit
	}
	return r.Limit
}

// enforcedEntry returns the entry that lists a rule, unless it has none or that entry is all dry run.
func enforcedEntry(set *rules.Set, r *rules.Rule) (string, bool) {
	enforced := slices.ContainsFunc(set.Policy.Routes[r.Place.Route], func(q policy.Quota) bool { return !q.DryRun })
	return route.Tidy(r.Place.Route), enforced && r.Place.Section == rules.InRoutes
}

func inDefault(r *rules.Rule) bool { return r != nil && r.Place.Section == rules.InDefault }

func periodName(p policy.Period) string {
	if p == 0 {
		return ""
	}
	return p.String()
}

// span names a window, or the period that stands in its place.
func span(window time.Duration, period policy.Period) string {
	switch period {
	case 0:
		return terminal.Duration(window)
	case policy.Lifetime:
		return period.String()
	}
	return "calendar " + period.String()
}

func (q *quota) rate() string {
	if q.InFlight {
		return limitText(q.Limit) + " in flight"
	}
	return limitText(q.Limit) + "/" + span(q.rule.Window, q.rule.Period)
}

func (q *quota) details() string {
	var parts []string
	add := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	add(q.Label != "", "label "+q.Label)
	add(q.Name != "", "name "+q.Name)
	for _, plan := range slices.Sorted(maps.Keys(q.Plans)) {
		add(true, "plan "+plan+" "+limitText(q.Plans[plan]))
	}
	add(q.Burst > 0, fmt.Sprint("burst ", q.Burst))
	add(q.Soft, "soft")
	add(len(q.Alerts) > 0, "alerts "+spaced(q.Alerts, func(percent int) string { return strconv.Itoa(percent) + "%" }))
	add(q.Zone != "", "zone "+q.Zone)
	add(q.InFlight, "lease "+terminal.Duration(q.rule.Lease))
	add(q.Cost != 1, fmt.Sprint("cost ", q.Cost))
	add(q.Meter != "", "meter "+q.Meter)
	add(len(q.Statuses) > 0, "statuses "+strings.Join(q.rule.Statuses, " "))
	add(q.BanSeconds > 0, "ban "+terminal.Duration(q.rule.Ban))
	add(len(q.rule.Lockout) > 0, "lockout "+spaced(q.rule.Lockout, terminal.Duration))
	add(len(q.ClearOn) > 0, "clear on "+strings.Join(q.ClearOn, " "))
	add(q.QueueSeconds > 0, "queue "+terminal.Duration(q.rule.Queue))
	add(q.CountDenied, "counts refusals")
	add(q.DryRun, "dry run")
	add(q.Outage != "local", "outage "+q.Outage)
	return strings.Join(parts, ", ")
}

func spaced[T any](list []T, text func(T) string) string {
	var texts []string
	for _, item := range list {
		texts = append(texts, text(item))
	}
	return strings.Join(texts, " ")
}

// String describes the quota in one line. A nil quota is "none".
func (q *quota) String() string {
	if q == nil {
		return "none"
	}
	return strings.TrimSuffix(q.rate()+" by "+q.By+", "+q.details(), ", ")
}

func limitText(limit int64) string {
	if limit == policy.Unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(limit, 10)
}
