// Package policyfile reads a [ratelimit.Policy] from YAML or JSON, and reloads it.
//
//	default: 100/min
//	exempt: [GET /healthz]
//	routes:
//	  POST /reports: 3/2h
//	  /api/:
//	    - 10/s
//	    - {rate: 1000/day, plans: {pro: unlimited}}
//
// The keys are the fields of Policy, Quota and Override in snake case. A rate is a
// Limit with its Window, or with the Period for "/month", and in_flight holds the
// Limit. Anchors, aliases and merge keys work, and top-level keys that start with
// "x-" are passed over, so that they can hold anchors. A file has at most 1 MiB and 10,000 routes, and at most 500,000 values
// once its aliases are expanded.
package policyfile

import (
	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/rules"
)

// Parse reads a policy, and checks all but the names that only Options can
// declare, in by and meter. Its error gives the line and cause of each mistake.
func Parse(data []byte) (ratelimit.Policy, error) {
	return policyOf(policytext.Parse("", data, rules.Standalone()))
}

// Load is like [Parse] for a file, whose path it adds to errors.
func Load(path string) (ratelimit.Policy, error) {
	return policyOf(policytext.Load(path, rules.Standalone()))
}

func policyOf(d *policytext.Document, err error) (ratelimit.Policy, error) {
	if err != nil {
		return ratelimit.Policy{}, err
	}
	return d.Policy, nil
}
