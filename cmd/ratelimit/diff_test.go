package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDiff(t *testing.T) {
	before := writePolicy(t, "default: 9/h\nroutes: {a: 5/h, b: 5/h, GET /c: 5/h, /d: 9/h}")
	after := writePolicy(t, "default: 9/h\nroutes: {a: 4/h, b: 5/min}")
	assert.Contains(t, command(t, 0, "", "diff", before, after), `/d changed from zero 9/1h by user 9/1h by user
b looser from zero 5/1h by user 5/1m by user
GET /c looser depends 5/1h by user 9/1h by user
a tighter kept 5/1h by user 4/1h by user
Counts that start from zero: 2.`)
	assert.Equal(t, "No differences.", command(t, 0, "", "diff", before, before))
}

func TestDiffKnowsWhichWayEachFieldGoes(t *testing.T) {
	opposite := map[string]string{"tighter": "looser", "looser": "tighter", "mixed": "mixed", "changed": "changed"}
	for _, test := range []struct{ before, after, want string }{
		{"rate: 9/month", "rate: 9/month, soft: true", "looser kept"},
		{"rate: 9/month, soft: true", "rate: 5/month, soft: true", "changed kept"},
		{"rate: unlimited/month", "rate: unlimited/month, soft: true", "changed from zero"},
		{"rate: 9/month", "rate: 9/month, alerts: 80", "changed kept"},
		{"rate: 9/month", "limit: 9, period: lifetime", "tighter from zero"},
		{"rate: 9/month", "limit: 99, period: lifetime", "mixed from zero"},
		{"limit: 9, period: lifetime", "limit: 10, period: lifetime", "looser kept"},
		{"rate: 9/s", "rate: 9/s, queue: 1s", "looser kept"},
		{"rate: 9/s", "rate: 9/s, burst: 20", "looser from zero"},
		{"rate: 9/s", "rate: 9/s, burst: 1", "mixed from zero"},
		{"rate: 9/s, burst: 20", "rate: 9/s, burst: 10", "tighter kept"},
		{"rate: 9/s, burst: 20", "rate: 10/s, burst: 10", "mixed kept"},
		{"rate: 5/day, ban: 1m", "rate: 5/day, lockout: 1m", "looser kept"},
		{"rate: 5/min", "rate: 5/min, lockout: [1m, 1h]", "tighter kept"},
		{"rate: 5/day, lockout: [1m]", "rate: 5/day, lockout: [1m, 1h]", "tighter kept"},
		{"rate: 5/day, statuses: 401", "rate: 5/day, statuses: 401, clear_on: 2xx", "looser kept"},
	} {
		before := writePolicy(t, "routes: {a: {"+test.before+"}}")
		after := writePolicy(t, "routes: {a: {"+test.after+"}}")
		assert.Contains(t, command(t, 0, "", "diff", before, after), "\na "+test.want, test)
		assert.Contains(t, command(t, 0, "", "diff", after, before), "\na "+opposite[strings.Fields(test.want)[0]], test)
	}
}

func TestDiffTellsAnIdentitysOverridesApart(t *testing.T) {
	const quota = "default: {rate: 9/month, label: m}\n"
	before := writePolicy(t, quota+"overrides: [{key: ann, factor: 2}, {key: ann, quota: m, extra: 5}]")
	after := writePolicy(t, quota+"overrides: [{key: ann, block: true}, {key: ann, factor: 2}, {key: ann, quota: m, extra: 7}]")
	assert.Equal(t, `ROUTE EFFECT COUNT OLD NEW
(override user=ann) tighter - none blocked for good
(override user=ann) looser - extra 5 on m for good extra 7 on m for good
Counts that start from zero: 0.`, command(t, 0, "", "diff", before, after))
}
