package rules_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

var (
	failures  = []string{"401"}
	successes = []string{"2xx"}
	steps     = []time.Duration{time.Minute, time.Hour}
)

func compileDefault(q policy.Quota) error {
	_, err := rules.Compile(policy.Policy{Default: []policy.Quota{q}}, rules.Standalone())
	return err
}

func TestCombinationsWithAMeaning(t *testing.T) {
	const h = time.Hour
	for _, q := range []policy.Quota{
		{Limit: policy.Unlimited, Period: policy.Monthly, Soft: true},
		{Limit: 5, Window: h, Soft: true, Meter: "tokens", Statuses: successes, DryRun: true},
		{Limit: 5, Period: policy.Daily, Alerts: []int{1000, 1, 1}},
		{Limit: policy.Closed, Period: policy.Lifetime, Alerts: []int{80}, Queue: time.Minute},
		{Limit: 5, Window: h, Lockout: slices.Repeat(steps, 8), Statuses: failures, ClearOn: successes, By: "account"},
		{Limit: 5, Period: policy.Daily, Statuses: []string{"4xx"}, ClearOn: []string{"409"}},
		{Limit: 5, Window: h, Burst: 1, Ban: time.Minute, Meter: "tokens", Statuses: failures, DryRun: true, Queue: time.Second},
		{Limit: 5, InFlight: true, Queue: time.Second},
		{Limit: 5, Window: h, Ban: time.Minute},
	} {
		assert.NoError(t, compileDefault(q), "%+v", q)
	}
}

func TestCombinationsWithoutAMeaning(t *testing.T) {
	const h = time.Hour
	var percentages []int
	for i := range 33 {
		percentages = append(percentages, i+1)
	}
	for want, q := range map[string]policy.Quota{
		"Soft has no meaning with InFlight":     {Limit: 5, InFlight: true, Soft: true},
		"Soft has no meaning with Burst":        {Limit: 5, Window: h, Soft: true, Burst: 9},
		"needs a Window or a Period":            {Limit: policy.Unlimited, Soft: true},
		"Ban has no meaning with Soft":          {Limit: 5, Window: h, Soft: true, Ban: h},
		"Lockout has no meaning with Soft":      {Limit: 5, Window: h, Soft: true, Lockout: steps},
		"CountDenied has no meaning with Soft":  {Limit: 5, Window: h, Soft: true, CountDenied: true},
		"Queue has no meaning with Soft":        {Limit: 5, Window: h, Soft: true, Queue: time.Second},
		"Alerts needs a Period":                 {Limit: 5, Window: h, Alerts: []int{80}},
		"Alerts 0 is not":                       {Limit: 5, Period: policy.Daily, Alerts: []int{0}},
		"Alerts 1001 is not":                    {Limit: 5, Period: policy.Daily, Alerts: []int{1001}},
		"Alerts has 33":                         {Limit: 5, Period: policy.Daily, Alerts: percentages},
		"Zone has no meaning with Lifetime":     {Limit: 5, Period: policy.Lifetime, Zone: "UTC"},
		"Ban has no meaning with Lifetime":      {Limit: 5, Period: policy.Lifetime, Ban: h},
		"ClearOn would give back":               {Limit: 5, Period: policy.Lifetime, Statuses: failures, ClearOn: successes},
		"Period 5 is not":                       {Limit: 5, Period: policy.Lifetime + 1},
		"Lockout needs a Window":                {Limit: 5, Period: policy.Daily, Lockout: steps},
		"Lockout has no meaning with Burst":     {Limit: 5, Window: h, Lockout: steps, Burst: 9},
		"Lockout takes the place of Ban":        {Limit: 5, Window: h, Lockout: steps, Ban: h},
		"Lockout empties the count":             {Limit: 5, Window: h, Lockout: steps, CountDenied: true},
		`Lockout with By "all"`:                 {Limit: 5, Window: h, Lockout: steps, By: "all"},
		"Lockout has 17 steps":                  {Limit: 5, Window: h, Lockout: slices.Repeat(steps[:1], 17)},
		"Lockout 0s is not":                     {Limit: 5, Window: h, Lockout: []time.Duration{h, 0}},
		"ClearOn needs Statuses":                {Limit: 5, Window: h, ClearOn: successes},
		`ClearOn with By "ip"`:                  {Limit: 5, Window: h, Statuses: failures, ClearOn: successes, By: "ip"},
		`ClearOn with By "all"`:                 {Limit: 5, Window: h, Statuses: failures, ClearOn: successes, By: "all"},
		`ClearOn "ok" is not`:                   {Limit: 5, Window: h, Statuses: []string{""}, ClearOn: []string{"ok"}},
		`ClearOn covers "401"`:                  {Limit: 5, Window: h, Statuses: failures, ClearOn: []string{"4xx"}},
		"Burst -1 is not":                       {Limit: 5, Window: h, Burst: -1},
		"Burst needs a Window":                  {Limit: 5, Period: policy.Daily, Burst: 9},
		"CountDenied has no meaning with Burst": {Limit: 5, Window: h, Burst: 9, CountDenied: true},
		"Limit must be a number":                {Limit: policy.Closed, Window: h, Burst: 9, Plans: map[string]int64{"pro": 5}},
		"Queue 1m1s is not":                     {Limit: 5, Window: h, Queue: 61 * time.Second},
		"Queue -1s is not":                      {Limit: 5, Window: h, Queue: -time.Second},
	} {
		assert.ErrorContains(t, compileDefault(q), want)
	}
}

func TestQuotasThatShareACountAgreeOnItsShape(t *testing.T) {
	sliding := policy.Quota{Name: "n", Limit: 5, Window: time.Hour, Statuses: failures}
	monthly := policy.Quota{Name: "n", Limit: 5, Period: policy.Monthly}
	bucket := policy.Quota{Name: "n", Limit: 5, Window: time.Hour, Burst: 9}
	share := func(first policy.Quota, edit func(*policy.Quota)) error {
		second := first
		edit(&second)
		_, err := rules.Compile(policy.Policy{Routes: map[string][]policy.Quota{"a": {first}, "b": {second}}}, rules.Standalone())
		return err
	}
	assert.ErrorContains(t, share(monthly, func(q *policy.Quota) { q.Soft = true }), "Soft is true, but false")
	assert.ErrorContains(t, share(monthly, func(q *policy.Quota) { q.Alerts = []int{80} }), "Alerts is [80], but []")
	assert.ErrorContains(t, share(sliding, func(q *policy.Quota) { q.Lockout = steps }), "Lockout is [1m0s 1h0m0s], but []")
	assert.ErrorContains(t, share(sliding, func(q *policy.Quota) { q.ClearOn = successes }), `ClearOn is ["2xx"], but []`)
	assert.ErrorContains(t, share(bucket, func(q *policy.Quota) { q.Burst = 0 }), "Burst is 0, but 9")
	assert.ErrorContains(t, share(bucket, func(q *policy.Quota) { q.Limit = 6 }), "refills at one rate")
	assert.NoError(t, share(bucket, func(q *policy.Quota) { q.Queue = time.Second }))
}
