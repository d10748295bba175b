package policytext

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

func asIs(text string) (string, error) { return text, nil }

func parseBy(text string) (string, error) {
	if lower := strings.ToLower(text); rules.Builtin(lower) {
		return lower, nil
	}
	return text, nil
}

func parseCost(text string) (int64, error) {
	cost, err := ParseNumber(text)
	if err == nil && cost == 0 {
		return 0, errors.New("a cost is at least 1; to make a route free, list it in exempt")
	}
	return cost, err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("write true or false")
}

func parseOutage(text string) (policy.Outage, error) {
	switch strings.ToLower(text) {
	case "local":
		return policy.OutageLocal, nil
	case "allow":
		return policy.OutageAllow, nil
	case "deny":
		return policy.OutageDeny, nil
	}
	return 0, errors.New("an outage policy is local, allow or deny")
}

func parsePeriod(text string) (policy.Period, error) {
	switch strings.ToLower(text) {
	case "day", "daily":
		return policy.Daily, nil
	case "week", "weekly":
		return policy.Weekly, nil
	case "month", "monthly":
		return policy.Monthly, nil
	case "lifetime":
		return policy.Lifetime, nil
	}
	return 0, errors.New("a period is day, week or month, or lifetime")
}

// parseStatus leaves it to package rules to say what a status is.
func parseStatus(text string) (string, error) { return strings.ToLower(text), nil }

func parsePercent(text string) (int, error) {
	percent, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(text, "%")))
	if err != nil {
		return 0, errors.New("write a list of whole percentages, like [80, 100]")
	}
	return percent, nil
}

func parseBurst(text string) (int64, error) {
	burst, err := ParseNumber(text)
	if err == nil && burst == 0 {
		return 0, errors.New("a bucket holds at least 1; for a sliding window, remove burst")
	}
	return burst, err
}

// ParseExtra reads the units that an override adds to a limit.
func ParseExtra(text string) (int64, error) {
	extra, err := ParseNumber(text)
	if err == nil && extra == 0 {
		return 0, errors.New("a grant is at least 1")
	}
	return extra, err
}

func parseInFlight(text string) (int64, error) {
	limit, err := parseLimit(text)
	if err != nil {
		return 0, errors.New("write how many may be in progress at once, like 2")
	}
	return limit, nil
}

var factorPattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)

// ParseFactor reads an override's factor.
func ParseFactor(text string) (float64, error) {
	factor, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || !factorPattern.MatchString(text):
		return 0, errors.New("write a number, like 2 or 0.5")
	case factor == 0:
		return 0, errors.New("a factor is above 0; to admit nothing, block the caller")
	}
	return factor, nil
}
