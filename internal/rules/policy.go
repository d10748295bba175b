// Package rules checks a policy, compiles it, and looks up the rules of a request.
// It serves the limiter, the policy file and the command.
package rules

// The built-in values of Quota.By.
const (
	ByUser = "user"
	ByIP   = "ip"
	ByAll  = "all"
)

// Builtin reports whether by is an identity that needs no key function.
func Builtin(by string) bool { return by == ByUser || by == ByIP || by == ByAll }
