package rules

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// The checks of what a quota can have beside its limit and its kind. Each text starts
// with the name of the field at fault, by which a policy file finds the line.

const (
	maxAlertPercent = 1000
	maxQueue        = time.Minute
)

func (r *Rule) checkFeatures(f *findings) {
	if r.Soft {
		r.checkSoft(f)
	}
	if len(r.Alerts) > 0 {
		r.checkAlerts(f)
	}
	if r.Period == policy.Lifetime {
		r.checkLifetime(f)
	}
	if len(r.Lockout) > 0 {
		r.checkLockout(f)
	}
	if len(r.ClearOn) > 0 {
		r.checkClearOn(f)
	}
	if r.Burst != 0 {
		r.checkBurst(f)
	}
	f.check(r.Queue >= 0 && r.Queue <= maxQueue, "Queue %v is not from 0 to a minute; for longer waits use Limiter.Wait", r.Queue)
}

func (r *Rule) checkSoft(f *findings) {
	f.check(!r.InFlight, "Soft has no meaning with InFlight, whose count keeps no overage; remove Soft, or use DryRun to watch without refusing")
	f.check(r.Burst == 0, "Soft has no meaning with Burst, since a bucket keeps no overage; remove one of them")
	f.check(r.Kind != Never, "Soft counts even what is Unlimited, so it needs a Window or a Period; set one")

	const meaningless = "%s has no meaning with Soft, which refuses nobody; remove it, or move it to a hard quota beside this one"
	f.check(r.Ban == 0, meaningless, "Ban")
	f.check(len(r.Lockout) == 0, meaningless, "Lockout")
	f.check(!r.CountDenied, meaningless, "CountDenied")
	f.check(r.Queue == 0, meaningless, "Queue")
}

func (r *Rule) checkAlerts(f *findings) {
	f.check(r.Period != 0, "Alerts needs a Period, since each fires once a period; set one, or remove Alerts")
	if len(r.Alerts) > store.MaxAlerts {
		f.add("Alerts has %d percentages; keep at most %d", len(r.Alerts), store.MaxAlerts)
		return
	}
	for _, percent := range r.Alerts {
		f.check(percent >= 1 && percent <= maxAlertPercent, "Alerts %d is not a percentage from 1 to 1000; write 80 for 80%%", percent)
	}
}

func (r *Rule) checkLifetime(f *findings) {
	f.check(r.Given.Zone == "", "Zone has no meaning with Lifetime, which never ends; remove it")
	f.check(r.Ban == 0, "Ban has no meaning with Lifetime, which refuses until its limit is raised; remove it, or move it to a quota with a Window")
	f.check(len(r.ClearOn) == 0, "ClearOn would give back every credit that a Lifetime quota has spent; remove it, or use a Window")
}

func (r *Rule) checkLockout(f *findings) {
	f.check(r.Window != 0, "Lockout needs a Window, after which its steps start again; set one, or remove Lockout")
	f.check(r.Burst == 0, "Lockout has no meaning with Burst; remove Burst, or use Ban")
	f.check(r.Ban == 0, "Lockout takes the place of Ban; keep one of them")
	f.check(!r.CountDenied, "Lockout empties the count that CountDenied would keep full; keep one of them")
	f.check(r.By != ByAll, `Lockout with By "all" would let one caller lock everybody out; remove Lockout, or count by user or ip`)
	if len(r.Lockout) > store.MaxSteps {
		f.add("Lockout has %d steps; keep at most %d, since the last one repeats", len(r.Lockout), store.MaxSteps)
		return
	}
	for _, step := range r.Lockout {
		f.check(wholeMillis(step, time.Millisecond, store.MaxWindow), "Lockout %v is not whole milliseconds from 1ms to 366 days", step)
	}
}

func (r *Rule) checkClearOn(f *findings) {
	f.check(len(r.Statuses) > 0, `ClearOn needs Statuses, which say what is counted; set them, as in "401", or remove ClearOn`)
	f.check(r.By != ByIP && r.By != ByAll,
		"ClearOn with By %q would let an attacker clear the count with an account of their own; remove ClearOn, or count by the account", r.By)
	for _, status := range r.ClearOn {
		f.check(statusPattern.MatchString(status), `ClearOn %.200q is not a code like "200" or a class like "2xx"`, status)
	}
	for _, status := range r.Statuses {
		cleared := statusPattern.MatchString(status) && covers(r.ClearOn, status)
		f.check(!cleared, "ClearOn covers %q of Statuses, which could then never count; take it out of one of them", status)
	}
}

// covers reports whether a list of codes and classes holds status, or its class.
func covers(list []string, status string) bool {
	return slices.Contains(list, status) || slices.Contains(list, status[:1]+"xx")
}

func (r *Rule) checkBurst(f *findings) {
	f.check(ValidCost(r.Burst), "Burst %d is not 1 to 10^12", r.Burst)
	f.check(r.Window != 0, "Burst needs a Window, in which the bucket refills by Limit; set one, or remove Burst")
	f.check(!r.CountDenied, "CountDenied has no meaning with Burst, since an empty bucket has nothing to take; remove it, or use Ban")
	f.check(r.Given.Limit != policy.Unlimited && r.Given.Limit != policy.Closed,
		"Burst is scaled by a caller's limit over Limit, so Limit must be a number; write the one that goes with this Burst, and the others in Plans")
}

// sharedID is equal for the rules that must agree because of their Name. It does not
// tell a bucket from a sliding count, or a forgotten Burst would split a count unnoticed.
func (r *Rule) sharedID() store.Key {
	id := r.id()
	if r.Window != 0 {
		id.Kind = store.Sliding
	}
	return id
}
