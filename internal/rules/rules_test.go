package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// The keys are part of the stored format: never change them.
func TestTheKeysOfEachKindOfCount(t *testing.T) {
	list := []policy.Quota{
		{Limit: 1, Window: time.Second}, {Limit: 1, Window: time.Second, DryRun: true},
		{Limit: 1, Period: policy.Monthly, By: "org"}, {Limit: 1, InFlight: true, By: "ip"},
	}
	set, err := rules.Compile(policy.Policy{Default: append(list, policy.Quota{Limit: 1, Period: policy.Daily, Name: "n"}), AllRoutes: list[:2]}, rules.Standalone())
	require.NoError(t, err)
	m, known := set.ForCall("sms", true)
	require.True(t, known)
	var keys []store.Key
	for _, r := range m.Rules {
		keys = append(keys, m.Key(r))
		found, route := set.Catalog().Find(m.Key(r), nil)
		assert.Same(t, r, found)
		assert.True(t, route == m.RouteOf(r) || r.Name != "", route)
	}
	assert.Equal(t, []store.Key{
		{Window: time.Second, Name: "user:r:sms"}, {Window: time.Second, Name: "user:d:sms"},
		{Kind: store.Monthly, Name: "org:r:sms"}, {Kind: store.InFlight, Name: "ip:r:sms"}, {Kind: store.Daily, Name: "user:n:n"},
		{Window: time.Second, Name: "user:a:"}, {Window: time.Second, Name: "user:e:"},
	}, keys)
	named, all := set.Catalog().Keys()
	assert.ElementsMatch(t, keys[4:], named)
	assert.False(t, all)
}

func TestAStoredOverrideKeepsTheNetworkThatItWasSetFor(t *testing.T) {
	now := time.Now()
	env := rules.Standalone()
	env.IPv6Prefix = 56
	checked, err := rules.CheckOverride(policy.Override{By: "ip", Key: "2001:DB8::1", Factor: 1.5, Until: now.Add(time.Hour)}, env)
	require.NoError(t, err)
	assert.Equal(t, "ip=2001:db8::/56", checked.ID, "the ID is part of the stored format")

	read, err := rules.CheckStored(checked.Override)
	require.NoError(t, err)
	list := []*rules.CheckedOverride{read}
	index := rules.NewOverrides(list)
	assert.Equal(t, list, rules.FindOverrides(index, nil, "ip", "2001:db8:0:ff::9", now))
	assert.Empty(t, rules.FindOverrides(index, nil, "ip", "2001:db8:0:ff::9", now.Add(time.Hour)))
}

func TestTheLongestNetworkWinsAndThenTheStore(t *testing.T) {
	index := func(source string, networks ...string) *rules.Overrides {
		var list []*rules.CheckedOverride
		for _, network := range networks {
			o, err := rules.CheckOverride(policy.Override{By: "ip", Key: network, Block: true, Note: source}, rules.Standalone())
			require.NoError(t, err)
			list = append(list, o)
		}
		return rules.NewOverrides(list)
	}
	stored, policy := index("stored", "10.0.0.0/8", "10.1.1.0/24", "2002::/16"), index("policy", "10.1.0.0/16", "10.1.1.0/24")
	for addr, want := range map[string]string{
		"10.2.0.1": "stored 10.0.0.0/8", "10.1.0.1": "policy 10.1.0.0/16", "10.1.1.1": "stored 10.1.1.0/24",
		"2002:a01:1::1": "policy 10.1.0.0/16", "2002:cb00:7107::1": "stored 2002::/16",
	} {
		found := rules.FindOverrides(stored, policy, "ip", addr, time.Now())
		require.Len(t, found, 1, addr)
		assert.Equal(t, want, fmt.Sprint(found[0].Note, " ", found[0].Key))
	}
}

func TestALimitThatIsRefusedLeavesNothingBehind(t *testing.T) {
	set, err := rules.Compile(policy.Policy{}, rules.Standalone())
	require.NoError(t, err)
	shared := policy.Quota{Limit: 1, Window: time.Second, Name: "n"}
	require.Error(t, set.AddLimit("a", []policy.Quota{shared, {}}))
	_, known := set.ForCall("a", false)
	assert.False(t, known)
	shared.DryRun = true
	assert.NoError(t, set.AddLimit("b", []policy.Quota{shared}))
}
