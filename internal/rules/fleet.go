package rules

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// Fleet returns a digest of the counts that the Set names, whatever their limits.
// Instances with equal digests share their counts, and so count each other.
func (s *Set) Fleet() string {
	var counts []string
	for _, r := range s.everyRule() {
		if r.Kind != Never {
			key := r.id()
			counts = append(counts, fmt.Sprintf("%d %d %q", key.Kind, key.Window, key.Name))
		}
	}
	slices.Sort(counts)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(counts), "\n")))
	return base64.RawURLEncoding.EncodeToString(sum[:12])
}

// everyRule returns the rules of the policy, and those given to Limit.
func (s *Set) everyRule() []*Rule {
	lists := append([][]*Rule{s.allRoutes, s.defaults}, s.entries...)
	for _, name := range s.limits.names() {
		lists = append(lists, s.limits.get(name))
	}
	return slices.Concat(lists...)
}
