package ratelimit

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/outage"
	"github.com/ratelimit/ratelimit/internal/policyerr"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/store"
)

// rule is a Quota, checked and with its defaults filled in. It never changes.
type rule struct {
	Quota
	given Quota // a copy for LimitFor, which could alter its map
	place policyerr.Place

	route string // for Usage.Route
	count string // the store's name for the count
	// perRoute marks an unnamed Default quota, whose count lacks its route.
	perRoute bool
	// trialCount is set in an entry that is all dry run. It replaces count where
	// a quota left in force has the same one.
	trialCount string
}

// The namespaces of counts. A count's name, BY:NAMESPACE:TEXT, is part of the
// stored format.
const (
	namedCounts    = "n"
	routeCounts    = "r"
	allRouteCounts = "a"
	trialCounts    = "t"

	maxByInName   = 40
	maxTextInName = store.MaxName - maxByInName - len(":n:")
)

// allRoutes is the Usage.Route of the quotas in Policy.AllRoutes.
const allRoutes = "*"

func countName(by, namespace, text string) string {
	return shorten(url.QueryEscape(by), maxByInName) + ":" + namespace + ":" + shorten(text, maxTextInName)
}

// shorten returns text if it has fewer than size bytes, and otherwise exactly
// size: its start and a digest.
func shorten(text string, size int) string {
	if len(text) < size {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	digest := "#" + base64.RawURLEncoding.EncodeToString(sum[:16])
	return text[:size-len(digest)] + digest
}

// countID is a count, less whose it is.
type countID struct {
	name   string
	window time.Duration
}

func (r *rule) id() countID { return countID{r.count, r.Window} }

func cloneQuota(q Quota) Quota {
	q.Plans, q.Statuses = maps.Clone(q.Plans), slices.Clone(q.Statuses)
	return q
}

func newRule(q Quota, place policyerr.Place, routeName string, trial bool) *rule {
	r := &rule{Quota: cloneQuota(q), given: cloneQuota(q), place: place, route: routeName}
	r.By, r.Cost = cmp.Or(q.By, byUser), cmp.Or(q.Cost, 1)
	slices.Sort(r.Statuses)
	r.Statuses = slices.Compact(r.Statuses)
	switch {
	case q.Name != "":
		r.count = countName(r.By, namedCounts, q.Name)
	case place.Section == policyerr.AllRoutes:
		r.count = countName(r.By, allRouteCounts, "")
	default:
		r.count = countName(r.By, routeCounts, routeName)
		r.perRoute = place.Section == policyerr.Default
		if trial {
			r.trialCount = countName(r.By, trialCounts, routeName)
		}
	}
	return r
}

var statusPattern = regexp.MustCompile(`^[1-5](xx|\d\d)$`)

// mistakes lists what is wrong with the quota taken alone.
func (r *rule) mistakes(opts *Options) []string {
	var found []string
	check := func(ok bool, format string, args ...any) {
		if !ok {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	check(r.Limit != 0 && validLimit(r.Limit), "Limit %d is not 1 to 10^12, or Unlimited", r.Limit)
	// A quota that is never counted needs no window.
	never := r.Limit == Unlimited && r.Window == 0 && len(r.Plans) == 0 && opts.LimitFor == nil
	check(never || r.Window > 0 && r.Window <= store.MaxWindow && r.Window%time.Millisecond == 0,
		"Window %v is not whole milliseconds from 1ms to 366 days", r.Window)
	check(len(r.Name) <= route.MaxLength, "Name %.40q is longer than %d bytes", r.Name, route.MaxLength)
	_, known := opts.Keys[r.By]
	check(known || builtinBy(r.By), `By %.200q is not "user", "ip", "all" or a name in Options.Keys`, r.By)
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		check(validLimit(r.Plans[plan]), "Plans[%.200q] %d is not 0 to 10^12, or Unlimited", plan, r.Plans[plan])
	}
	check(validCost(r.Cost), "Cost %d is not 0 to 10^12", r.Cost)
	_, known = opts.Meters[r.Meter]
	check(known || r.Meter == "", "Meter %.200q is not a name in Options.Meters", r.Meter)
	for _, status := range r.Statuses {
		check(statusPattern.MatchString(status), `Statuses %.200q is not a code like "401" or a class like "5xx"`, status)
	}
	check(!r.CountDenied || r.By == byUser || r.By == byIP,
		"CountDenied needs By user or ip, not %.200q: one caller could keep all the others out", r.By)
	check(r.Outage.valid(), "Outage %d is not OutageLocal, OutageAllow or OutageDeny", r.Outage)
	return found
}

// disagreements lists the fields that must be equal on a shared count, and are not.
func (r *rule) disagreements(other *rule) []string {
	var found []string
	for _, f := range []struct{ name, ours, theirs string }{
		{"Meter", strconv.Quote(r.Meter), strconv.Quote(other.Meter)},
		{"Statuses", fmt.Sprintf("%q", r.Statuses), fmt.Sprintf("%q", other.Statuses)},
		{"CountDenied", strconv.FormatBool(r.CountDenied), strconv.FormatBool(other.CountDenied)},
		{"DryRun", strconv.FormatBool(r.DryRun), strconv.FormatBool(other.DryRun)},
	} {
		if f.ours != f.theirs {
			found = append(found, fmt.Sprintf("%s is %s, but %s in %v, which shares the count %.200q",
				f.name, f.ours, f.theirs, other.place, r.Name))
		}
	}
	return found
}

func validCost(cost int64) bool   { return cost >= 0 && cost <= store.MaxUnits }
func validLimit(limit int64) bool { return limit == Unlimited || validCost(limit) }

func (o Outage) valid() bool { return o >= 0 && o <= OutageDeny }

func (o Outage) policy() outage.Policy {
	switch o {
	case OutageAllow:
		return outage.Allow
	case OutageDeny:
		return outage.Deny
	default:
		return outage.Local
	}
}

func (r *rule) metered() bool { return r.Meter != "" }
func (r *rule) watched() bool { return len(r.Statuses) > 0 }

// counts reports whether a response with this status keeps its charge.
func (r *rule) counts(status int) bool {
	code := strconv.Itoa(status)
	return len(r.Statuses) == 0 || slices.Contains(r.Statuses, code) || slices.Contains(r.Statuses, code[:1]+"xx")
}
