// Package standin takes the place of the application, for tools that have only
// its policy.
package standin

import (
	"maps"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// Options declares every key and meter that the policy names.
func Options(p ratelimit.Policy) *ratelimit.Options {
	opts := &ratelimit.Options{Keys: map[string]ratelimit.KeyFunc{}, Meters: map[string]func(*http.Request) int64{}}
	for _, quotas := range append(slices.Collect(maps.Values(p.Routes)), p.Default, p.AllRoutes) {
		for _, q := range quotas {
			opts.Keys[q.By], opts.Meters[q.Meter] = nil, nil
		}
	}
	for _, builtin := range []string{"", "user", "ip", "all"} {
		delete(opts.Keys, builtin)
	}
	delete(opts.Meters, "")
	return opts
}
