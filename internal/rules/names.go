package rules

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// The namespaces of counts. A count's name, BY:NAMESPACE:TEXT, is part of the
// stored format.
const (
	namedCounts    = "n"
	routeCounts    = "r"
	allRouteCounts = "a"
	trialCounts    = "t" // of an entry that is all dry run
	// A dry run beside an enforced quota of the same list, whose count it would share.
	routeDryRuns    = "d"
	allRouteDryRuns = "e"
	// A soft quota beside its cap: a hard one of the same list, whose count it would share.
	routeCapped    = "s"
	allRouteCapped = "o"
	trialCapped    = "u"

	maxByInName   = 40
	maxTextInName = store.MaxName - maxByInName - len(":n:")
)

// AllRoutes is the Usage.Route of the quotas in Policy.AllRoutes.
const AllRoutes = "*"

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

// Title is the name in the IETF headers of a quota without a Label or a Name.
func Title(route, by string, window time.Duration, period policy.Period) string {
	span := "in-flight"
	if window > 0 {
		span = strconv.FormatFloat(window.Seconds(), 'f', -1, 64) + "s"
	} else if period != 0 {
		span = period.String()
	}
	return cmp.Or(route, "default") + ":" + by + ":" + span
}
