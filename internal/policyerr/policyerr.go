// Package policyerr is the error for one mistake in a policy. It says where the
// mistake is, so that a policy file can add the line.
package policyerr

import "fmt"

// Section is a field of a policy.
type Section string

// The sections.
const (
	Routes    Section = "Routes"
	Default   Section = "Default"
	AllRoutes Section = "AllRoutes"
	Exempt    Section = "Exempt"
	Outage    Section = "Outage"
	Limit     Section = "Limit" // stands for the quotas given to Limiter.Limit
)

// Place is where in a policy something is.
type Place struct {
	Section Section
	Route   string // as written, in Routes, Exempt and Limit
	Quota   int    // counted from 1; 0 for the entry as a whole
}

func (p Place) String() string {
	text := string(p.Section)
	if p.Section == Routes || p.Section == Exempt || p.Section == Limit {
		text = fmt.Sprintf("%s %.200q", text, p.Route)
	}
	if p.Quota > 0 {
		text = fmt.Sprintf("%s, quota %d", text, p.Quota)
	}
	return text
}

// Error is a mistake at a Place.
type Error struct {
	Place
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("ratelimit: %v: %s", e.Place, e.Cause) }
