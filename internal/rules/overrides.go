package rules

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
)

// Overrides is an index of overrides, whose look-ups take the same time however
// many identities there are. It is safe for concurrent use. A nil index is empty.
type Overrides struct {
	mu         sync.RWMutex
	byTarget   map[target][]*CheckedOverride
	identities map[string]int // how many overrides have each value of By
	lengths    [2][129]int    // how many IPv4 and IPv6 networks have each length
}

// NewOverrides indexes a list. It returns nil for an empty one.
func NewOverrides(list []*CheckedOverride) *Overrides {
	if len(list) == 0 {
		return nil
	}
	x := &Overrides{byTarget: make(map[target][]*CheckedOverride, len(list)), identities: map[string]int{}}
	x.Replace(nil, list)
	return x
}

// Replace takes some overrides out of the index and puts others in, in one step.
// It reports whether any are left.
func (x *Overrides) Replace(out, in []*CheckedOverride) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, o := range out {
		x.byTarget[o.target] = slices.DeleteFunc(x.byTarget[o.target], func(other *CheckedOverride) bool { return other == o })
		if len(x.byTarget[o.target]) == 0 {
			delete(x.byTarget, o.target)
		}
		x.count(o.target, -1)
	}
	for _, o := range in {
		x.byTarget[o.target] = append(x.byTarget[o.target], o)
		x.count(o.target, 1)
	}
	return len(x.byTarget) > 0
}

func (x *Overrides) count(t target, n int) {
	x.identities[t.by] += n
	if x.identities[t.by] == 0 {
		delete(x.identities, t.by)
	}
	if t.network.IsValid() {
		x.lengths[family(t.network.Addr())][t.network.Bits()] += n
	}
}

func family(addr netip.Addr) int {
	if addr.Is4() {
		return 0
	}
	return 1
}

// Has reports whether any override is by this kind of identity.
func (x *Overrides) Has(by string) bool {
	if x == nil {
		return false
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.identities[by] > 0
}

func (x *Overrides) hasNetworks(addr netip.Addr, length int) bool {
	return x != nil && x.lengths[family(addr)][length] > 0
}

// FindOverrides returns the overrides in force for one of a caller's identities.
//
// The search goes from the longest network to the shortest, and for each from the store
// to the policy. The first place that has overrides without a Quota supplies all such,
// and shorter networks then do not apply. An override with a Quota hides only a later
// one with the same effect and Quota, so that a grant lifts no block.
func FindOverrides(stored, policy *Overrides, by, value string, now time.Time) []*CheckedOverride {
	for _, x := range [...]*Overrides{stored, policy} {
		if x != nil {
			x.mu.RLock()
			defer x.mu.RUnlock()
		}
	}
	s := overrideSearch{now: now}
	if by != ByIP {
		s.visit(stored, target{by: by, key: value})
		s.visit(policy, target{by: by, key: value})
		return s.found
	}
	given, ok := ipaddr.Parse(value)
	if !ok {
		return nil
	}
	// An IPv4 address that is carried in an IPv6 one says more than the network that carries it.
	carried := ipaddr.Network(given, 32, 128).Addr()
	s.visitNetworks(stored, policy, carried)
	if carried != given {
		s.visitNetworks(stored, policy, given)
	}
	return s.found
}

// overrideSearch gathers the overrides of one identity.
type overrideSearch struct {
	now     time.Time
	found   []*CheckedOverride
	general bool // one without a Quota has been found
}

func (s *overrideSearch) visitNetworks(stored, policy *Overrides, addr netip.Addr) {
	for length := addr.BitLen(); length >= 0 && !s.general; length-- {
		if stored.hasNetworks(addr, length) || policy.hasNetworks(addr, length) {
			t := target{by: ByIP, network: netip.PrefixFrom(addr, length).Masked()}
			s.visit(stored, t)
			s.visit(policy, t)
		}
	}
}

func (s *overrideSearch) visit(x *Overrides, t target) {
	if x == nil {
		return
	}
	earlier := s.found
	for _, o := range x.byTarget[t] {
		ended := !o.Ends.IsZero() && !s.now.Before(o.Ends)
		if ended || slices.ContainsFunc(earlier, o.hiddenBy) {
			continue
		}
		s.found = append(s.found, o)
		s.general = s.general || o.Quota == ""
	}
}

// hiddenBy reports whether an override that was found earlier takes o's place.
// An exemption from a quota is also an exception to a wider block of that quota.
func (o *CheckedOverride) hiddenBy(earlier *CheckedOverride) bool {
	if earlier.Quota != o.Quota {
		return false
	}
	return o.Quota == "" || earlier.Place().Effect == o.Place().Effect || earlier.Exempt && o.Block
}
