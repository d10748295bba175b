package rules

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// Env is what a policy can rely on outside itself.
type Env struct {
	Keys, Meters []string // the names in Options.Keys and Options.Meters
	AnyNames     bool     // accept all names
	LimitFor     bool     // Options.LimitFor is set
	IPv6Prefix   int
}

// Standalone is the Env of a tool that has only the policy. It accepts whatever
// some application could provide.
func Standalone() Env {
	return Env{AnyNames: true, IPv6Prefix: 64}
}

func (e Env) knowsBy(by string) bool { return e.AnyNames || Builtin(by) || slices.Contains(e.Keys, by) }

// findings collects the texts of mistakes.
type findings []string

func (f *findings) add(format string, args ...any) {
	*f = append(*f, fmt.Sprintf(format, args...))
}

func (f *findings) check(ok bool, format string, args ...any) {
	if !ok {
		f.add(format, args...)
	}
}

var statusPattern = regexp.MustCompile(`^[1-5](xx|\d\d)$`)

// mistakes lists what is wrong with the quota taken alone.
func (r *Rule) mistakes(env Env) (f findings) {
	f.check(r.Given.Limit != 0 && ValidLimit(r.Limit), "Limit %d is not 1 to 10^12, Unlimited or Closed", r.Limit)
	r.checkKind(&f, env)
	f.check(len(r.Name) <= route.MaxLength, "Name %.40q is longer than %d bytes", r.Name, route.MaxLength)
	f.check(len(r.Label) <= route.MaxLength, "Label %.40q is longer than %d bytes", r.Label, route.MaxLength)
	f.check(env.knowsBy(r.By), `By %.200q is not "user", "ip", "all" or a name in Options.Keys`, r.By)
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		f.check(ValidLimit(r.Plans[plan]), "Plans[%.200q] %d is not 0 to 10^12, or Unlimited", plan, r.Plans[plan])
	}
	r.checkFeatures(&f)
	f.check(ValidCost(r.Cost), "Cost %d is not 0 to 10^12", r.Cost)
	f.check(r.Meter == "" || env.AnyNames || slices.Contains(env.Meters, r.Meter), "Meter %.200q is not a name in Options.Meters", r.Meter)
	for _, status := range r.Statuses {
		f.check(statusPattern.MatchString(status), `Statuses %.200q is not a code like "401" or a class like "5xx"`, status)
	}
	f.check(!r.CountDenied || r.By == ByUser || r.By == ByIP,
		"CountDenied needs By user or ip, not %.200q: one caller could keep all the others out", r.By)
	f.check(validOutage(r.Outage), "Outage %d is not OutageLocal, OutageAllow or OutageDeny", r.Outage)
	if r.Ban != 0 {
		f.check(wholeMillis(r.Ban, time.Millisecond, store.MaxWindow), "Ban %v is not whole milliseconds from 1ms to 366 days", r.Ban)
		f.check(r.By != ByAll, `Ban with By "all" would let one caller lock everybody out; remove Ban, or count by user or ip`)
	}
	return f
}

// checkKind checks the fields that say how the count empties, and their combinations with others.
func (r *Rule) checkKind(f *findings, env Env) {
	f.check(r.Window == 0 || r.Period == 0, "Window and Period are both set; keep one, or write two quotas")
	f.check(!r.InFlight || r.Window == 0 && r.Period == 0, "InFlight is set beside a Window or Period; keep one, or write two quotas")
	f.check(r.Given.Zone == "" || r.Period != 0, "Zone %.200q needs a Period; set one, or remove Zone", r.Zone)
	f.check(r.Given.Lease == 0 || r.InFlight, "Lease needs InFlight; set that, or remove Lease")
	switch r.Kind {
	case Never: // a quota that is never counted needs no window
		f.check(r.Limit == policy.Unlimited && len(r.Plans) == 0 && !env.LimitFor,
			"Window 0s is not whole milliseconds from 1ms to 366 days; set one of Window, Period and InFlight")
	case Sliding:
		f.check(wholeMillis(r.Window, time.Millisecond, store.MaxWindow), "Window %v is not whole milliseconds from 1ms to 366 days", r.Window)
	case Calendar:
		f.check(r.Period >= policy.Daily && r.Period <= policy.Lifetime, "Period %d is not Daily, Weekly, Monthly or Lifetime", r.Period)
		f.check(!r.CountDenied, "CountDenied has no meaning with a Period, which ends whatever callers do; remove it, or use Ban")
	case InFlight:
		f.check(wholeMillis(r.Lease, time.Second, 24*time.Hour), "Lease %v is not whole milliseconds from 1s to 24h", r.Lease)
		f.check(r.Limit <= store.MaxSlots, "Limit %d is above 1,000, the most for InFlight; lower it", r.Limit)
		for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
			f.check(r.Plans[plan] <= store.MaxSlots, "Plans[%.200q] %d is above 1,000, the most for InFlight; lower it, or use Unlimited", plan, r.Plans[plan])
		}
		const meaningless = "%s has no meaning with InFlight, whose slots all come back; remove it, or move it to a quota with a Window"
		f.check(r.Meter == "", meaningless, "Meter")
		f.check(len(r.Statuses) == 0, meaningless, "Statuses")
		f.check(!r.CountDenied, meaningless, "CountDenied")
		f.check(r.Ban == 0, meaningless, "Ban")
	}
}

func wholeMillis(d, least, most time.Duration) bool {
	return d >= least && d <= most && d%time.Millisecond == 0
}

// disagreements lists the fields that must be equal on a shared count, and are not.
func (r *Rule) disagreements(other *Rule) (found findings) {
	for _, f := range []struct{ name, ours, theirs string }{
		{"Meter", strconv.Quote(r.Meter), strconv.Quote(other.Meter)},
		{"Statuses", fmt.Sprintf("%q", r.Statuses), fmt.Sprintf("%q", other.Statuses)},
		{"CountDenied", strconv.FormatBool(r.CountDenied), strconv.FormatBool(other.CountDenied)},
		{"DryRun", strconv.FormatBool(r.DryRun), strconv.FormatBool(other.DryRun)},
		{"Zone", strconv.Quote(r.Zone), strconv.Quote(other.Zone)},
		{"Ban", r.Ban.String(), other.Ban.String()},
		{"Soft", strconv.FormatBool(r.Soft), strconv.FormatBool(other.Soft)},
		{"Alerts", fmt.Sprint(r.Alerts), fmt.Sprint(other.Alerts)},
		{"Lockout", fmt.Sprint(r.Lockout), fmt.Sprint(other.Lockout)},
		{"ClearOn", fmt.Sprintf("%q", r.ClearOn), fmt.Sprintf("%q", other.ClearOn)},
		{"Burst", fmt.Sprint(r.Burst), fmt.Sprint(other.Burst)},
	} {
		found.check(f.ours == f.theirs, "%s is %s, but %s in %v, which shares the count %.200q; make them agree",
			f.name, f.ours, f.theirs, other.Place, r.Name)
	}
	if r.Burst != 0 && other.Burst != 0 {
		found.check(r.Limit == other.Limit && maps.Equal(r.Plans, other.Plans),
			"Limit or Plans differ from those in %v, which shares the bucket %.200q; a bucket refills at one rate, so make them agree", other.Place, r.Name)
	}
	return found
}

// ValidCost reports whether a request can take so many units.
func ValidCost(cost int64) bool { return cost >= 0 && cost <= store.MaxUnits }

// ValidLimit reports whether a caller can have this limit.
func ValidLimit(limit int64) bool { return limit == policy.Unlimited || ValidCost(limit) }

func validOutage(o policy.Outage) bool { return o >= 0 && o <= policy.OutageDeny }
