package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// report is the result of a replay, as -json prints it.
type report struct {
	Requests           int64              `json:"requests"`
	Refused            int64              `json:"refused"`
	CallersRefused     int64              `json:"callers_refused"`
	Blocked            int64              `json:"blocked"`
	DryRunRefused      int64              `json:"dry_run_refused"`
	ServedLate         int64              `json:"served_late"`
	LongestWaitSeconds float64            `json:"longest_wait_seconds"`
	Skipped            int64              `json:"skipped"`
	Late               int64              `json:"late"` // always 0: no line is skipped for its place in a log
	FirstSkipped       *accesslog.BadLine `json:"first_skipped"`
	From               time.Time          `json:"from"`
	To                 time.Time          `json:"to"`
	Quotas             []quotaReport      `json:"quotas"`
	Callers            []callerReport     `json:"callers"`
	Notes              []string           `json:"notes"`
}

type quotaReport struct {
	Entry          string      `json:"entry"`
	Name           string      `json:"name"`
	Label          string      `json:"label"`
	By             string      `json:"by"`
	Limit          int64       `json:"limit"`
	WindowSeconds  float64     `json:"window_seconds"`
	Period         string      `json:"period,omitempty"`
	InFlight       bool        `json:"in_flight"`
	Burst          int64       `json:"burst,omitempty"`
	Soft           bool        `json:"soft,omitempty"`
	DryRun         bool        `json:"dry_run"`
	Requests       int64       `json:"requests"`
	Refused        int64       `json:"refused"`
	Banned         int64       `json:"banned"` // or locked out
	Overage        int64       `json:"overage,omitempty"`
	CallersRefused int64       `json:"callers_refused"`
	PeakDemand     *peakDemand `json:"peak_demand"`

	window   time.Duration
	locksOut bool
}

type callerReport struct {
	caller
	Refused       int64     `json:"refused"`
	DryRunRefused int64     `json:"dry_run_refused"`
	First         time.Time `json:"first"`
	Last          time.Time `json:"last"`
}

// report describes the run, with the top callers who were most affected.
func (r *run) report(top int) *report {
	rep := &report{
		Requests: r.requests, Refused: r.refused, Blocked: r.blocked, DryRunRefused: r.dryRunRefused,
		ServedLate: r.servedLate, LongestWaitSeconds: float64(r.longestWait) / 1e3,
		Skipped: r.read.Skipped, FirstSkipped: r.read.FirstSkipped,
		From: instant(r.first), To: instant(r.last),
		Quotas: []quotaReport{}, Callers: []callerReport{}, Notes: r.notes(),
	}
	for _, q := range slices.SortedFunc(maps.Values(r.quotas), compareQuotas) {
		rep.Quotas = append(rep.Quotas, q.report())
	}
	for c, t := range r.callers {
		rep.CallersRefused += oneIf(t.refused > 0)
		rep.Callers = append(rep.Callers, callerReport{c, t.refused, t.dryRunRefused, instant(t.first), instant(t.last)})
	}
	slices.SortFunc(rep.Callers, func(a, b callerReport) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.DryRunRefused, a.DryRunRefused),
			cmp.Compare(a.By, b.By), cmp.Compare(a.Name, b.Name))
	})
	rep.Callers = rep.Callers[:min(top, len(rep.Callers))]
	return rep
}

func instant(unixMilli int64) time.Time { return time.UnixMilli(unixMilli).UTC() }

// compareQuotas puts the quotas that refused most first, and otherwise goes by their place in the policy.
func compareQuotas(a, b *quotaTally) int {
	x, y := a.rule.Place, b.rule.Place
	return cmp.Or(cmp.Compare(b.refused, a.refused), cmp.Compare(y.Section, x.Section), cmp.Compare(x.Route, y.Route),
		cmp.Compare(x.Quota, y.Quota), cmp.Compare(b.requests, a.requests))
}

func (q *quotaTally) report() quotaReport {
	rule := q.rule
	rep := quotaReport{
		Entry: rule.Place.Route, Name: rule.Name, Label: rule.Label, By: rule.By, Limit: rule.Limit,
		WindowSeconds: rule.Window.Seconds(), window: rule.Window, InFlight: rule.InFlight, DryRun: rule.DryRun,
		Requests: q.requests, Refused: q.refused, Banned: q.banned, CallersRefused: int64(len(q.callersRefused)),
		Burst: rule.Burst, Soft: rule.Soft, Overage: q.overage, locksOut: len(rule.Lockout) > 0,
		PeakDemand: q.demand.describe(),
	}
	switch {
	case q.shared:
		rep.Entry = "(shared)"
	case rule.Place.Section == rules.InDefault:
		rep.Entry = "default"
	case rule.Place.Section == rules.InAllRoutes:
		rep.Entry = "all_routes"
	}
	if rule.Kind == rules.Calendar {
		rep.Period = rule.Period.String()
	}
	return rep
}
