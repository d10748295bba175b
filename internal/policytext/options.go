package policytext

import (
	"maps"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// Quotas returns all quotas of a policy, in no particular order.
func Quotas(p ratelimit.Policy) []ratelimit.Quota {
	return slices.Concat(append(slices.Collect(maps.Values(p.Routes)), p.Default, p.AllRoutes)...)
}

// Options declares every key and meter that a policy names, as its service would,
// and any further keys. None of them has a function.
func Options(p ratelimit.Policy, keys ...string) *ratelimit.Options {
	opts := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{}, Meters: map[string]func(*http.Request) int64{}}
	for _, by := range keys {
		opts.Keys[by] = nil
	}
	for _, q := range Quotas(p) {
		opts.Keys[q.By] = nil
		opts.Meters[q.Meter] = nil
	}
	for _, o := range p.Overrides {
		opts.Keys[o.By] = nil
	}
	maps.DeleteFunc(opts.Keys, func(by string, _ ratelimit.KeyFunc) bool { return by == "" || rules.Builtin(by) })
	delete(opts.Meters, "")
	return opts
}
