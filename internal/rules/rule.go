package rules

import (
	"cmp"
	"strconv"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// The built-in values of Quota.By.
const (
	ByUser = "user"
	ByIP   = "ip"
	ByAll  = "all"
)

// Builtin reports whether by is an identity that needs no key function.
func Builtin(by string) bool { return by == ByUser || by == ByIP || by == ByAll }

// Kind says how a quota's count empties.
type Kind int

// The kinds of quota.
const (
	Never    Kind = iota // it is Unlimited for everybody, and has no count
	Sliding              // each charge leaves the count after the quota's Window, or a bucket refills over it
	Calendar             // the count empties when the quota's Period ends
	InFlight             // each charge leaves the count when its work ends
)

// Rule is a Quota with its defaults filled in and its names worked out. It never changes.
type Rule struct {
	policy.Quota
	Kind  Kind
	Given policy.Quota // as it was written; the application's callbacks get it, so it shares no memory with Quota
	Place Place

	// Charge is what the rule asks of a store, less what depends on the caller.
	// Its Key lacks the owner and, in Default, the route; see [Match.Key].
	Charge store.Charge

	route string // for Usage.Route
	title string // "" if it depends on the route
	// perRoute marks an unnamed Default quota, which has a count for each route.
	perRoute bool
	// capped marks a soft quota that has left its count's usual name to a hard one.
	capped bool
	// trialCount is set in an entry that is all dry run. It replaces the name of
	// the count where a quota left in force has the same one.
	trialCount string
}

func newRule(q policy.Quota, place Place, route string) *Rule {
	r := &Rule{Quota: q.WithDefaults(), Given: q, Place: place, route: route}
	if q.Limit == policy.Closed {
		r.Limit = 0
	}
	r.Charge = newCharge(r.Quota)
	switch {
	case q.Window != 0:
		r.Kind = Sliding
	case q.Period != 0:
		r.Kind = Calendar
	case q.InFlight:
		r.Kind = InFlight
	}

	r.perRoute = q.Name == "" && place.Section == InDefault
	r.nameCount(routeCounts, allRouteCounts)
	r.title = cmp.Or(q.Label, q.Name)
	if r.title == "" && !r.perRoute {
		r.title = Title(route, r.By, r.Window, r.Period)
	}
	return r
}

// nameCount names the rule's count, given the namespaces for quotas without a Name.
func (r *Rule) nameCount(ofRoutes, ofAllRoutes string) {
	switch {
	case r.Name != "":
		r.Charge.Key.Name = countName(r.By, namedCounts, r.Name)
	case r.Place.Section == InAllRoutes:
		r.Charge.Key.Name = countName(r.By, ofAllRoutes, "")
	default:
		r.Charge.Key.Name = countName(r.By, ofRoutes, r.route)
	}
}

// id tells the rule's count from those of other rules.
func (r *Rule) id() store.Key { return r.Charge.Key }

// key returns id under another name.
func (r *Rule) key(name string) store.Key {
	key := r.id()
	key.Name = name
	return key
}

// Title returns the rule's name in the IETF headers, given its Usage.Route.
func (r *Rule) Title(route string) string {
	if r.title != "" {
		return r.title
	}
	return Title(route, r.By, r.Window, r.Period)
}

// MaxLimit returns the highest limit that the rule can have.
func (r *Rule) MaxLimit() int64 {
	if r.Kind == InFlight {
		return store.MaxSlots
	}
	return store.MaxUnits
}

// Counts reports whether a response with this status keeps its charge.
func (r *Rule) Counts(status int) bool {
	return len(r.Statuses) == 0 || covers(r.Statuses, strconv.Itoa(status))
}

// Clears reports whether a response with this status empties the count.
func (r *Rule) Clears(status int) bool { return covers(r.ClearOn, strconv.Itoa(status)) }
