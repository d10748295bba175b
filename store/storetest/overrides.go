package storetest

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

var overridesContract = []namedTest{
	{"Overrides/Places", overridesPlaces},
	{"Overrides/UnchangedPages", overridesUnchangedPages},
	{"Overrides/Expire", overridesExpire},
	{"Overrides/Size", overridesSize},
	{"Overrides/Concurrent", overridesConcurrent},
	{"Overrides/Fleet", overridesFleet},
}

// override returns a user's override with the given effect.
func (s *session) override(user string, o policy.Override, lasts time.Duration) store.Override {
	o.Key = user
	o.Until = s.store.Now().Add(lasts).UTC()
	return store.Override{Override: o, ID: "user=" + user, Ends: o.Until}
}

func (s *session) setOverride(user string, o policy.Override, lasts time.Duration) store.Override {
	s.Helper()
	stored := s.override(user, o, lasts)
	require.NoError(s, s.store.SetOverride(s.Context(), stored))
	return stored
}

func (s *session) look(known store.View, m store.Member) store.View {
	s.Helper()
	view, err := s.store.Look(s.Context(), known, m)
	require.NoError(s, err)
	assert.Empty(s, view.Lost)
	return view
}

// overridesOf looks, and returns the overrides that have not ended and whose Key starts with user.
func (s *session) overridesOf(user string, view *store.View) []policy.Override {
	s.Helper()
	*view = s.look(*view, store.Member{})
	var list []policy.Override
	for _, page := range view.Pages {
		if page == nil {
			continue
		}
		for _, o := range page.Overrides {
			if strings.HasPrefix(o.Key, user) && o.Ends.After(s.store.Now()) {
				list = append(list, o.Override)
			}
		}
	}
	return list
}

func overridesPlaces(s *session) {
	const odd, century = "}{ =;\x00\xff\r\n*", 100 * 365 * 24 * time.Hour
	user := rand.Text() + odd
	var view store.View
	require.Empty(s, s.overridesOf(user, &view))

	var want []policy.Override
	for _, o := range []policy.Override{
		{Block: true, Note: odd}, {Exempt: true}, {Plan: odd}, {Factor: 2},
		{Block: true, Quota: odd}, {Exempt: true, Quota: odd}, {Factor: 0.5, Quota: odd},
		{Extra: store.MaxUnits, Quota: odd}, {Extra: 1, Quota: "other"},
	} {
		want = append(want, s.setOverride(user, o, century).Override)
		require.ElementsMatch(s, want, s.overridesOf(user, &view))
	}

	factor := s.setOverride(user, policy.Override{Factor: 3}, time.Hour)
	want[3] = factor.Override
	assert.ElementsMatch(s, want, s.overridesOf(user, &view))
	for range 2 {
		require.NoError(s, s.store.RemoveOverrides(s.Context(), factor.Place()))
		assert.ElementsMatch(s, slices.Concat(want[:3], want[4:]), s.overridesOf(user, &view))
	}

	other := s.setOverride(user+"2", policy.Override{Block: true}, time.Hour)
	require.NoError(s, s.store.RemoveOverrides(s.Context(), store.OverrideKey{ID: factor.ID}))
	assert.Equal(s, []policy.Override{other.Override}, s.overridesOf(user, &view))
}

func overridesUnchangedPages(s *session) {
	user := rand.Text()
	for i := range 20 {
		s.setOverride(user+strconv.Itoa(i), policy.Override{Block: true}, time.Hour)
	}
	before := s.look(store.View{}, store.Member{})
	assert.True(s, slices.Equal(before.Pages, s.look(before, store.Member{}).Pages))

	s.setOverride(user, policy.Override{Block: true}, time.Hour)
	fresh := 0
	for i, page := range s.look(before, store.Member{}).Pages {
		if page != before.Pages[i] {
			fresh++
		}
	}
	assert.Equal(s, 1, fresh)
}

func overridesExpire(s *session) {
	user := rand.Text()
	long := s.setOverride(user, policy.Override{Factor: 2}, time.Hour)
	s.setOverride(user, policy.Override{Block: true}, tick)
	view := s.look(store.View{}, store.Member{})
	s.sleep(tick)
	assert.Equal(s, []policy.Override{long.Override}, s.overridesOf(user, &view))
	assert.Equal(s, []policy.Override{long.Override}, s.overridesOf(user, new(store.View)))
}

func overridesSize(s *session) {
	user := rand.Text()
	fits := s.setOverride(user, policy.Override{Block: true, Note: strings.Repeat("n", store.MaxOverrideSize-200)}, time.Hour)
	tooLarge := s.override(user, policy.Override{Block: true, Note: strings.Repeat("é", store.MaxOverrideSize/6)}, time.Hour)
	require.ErrorIs(s, s.store.SetOverride(s.Context(), tooLarge), store.ErrOverrideTooLarge)
	assert.Equal(s, []policy.Override{fits.Override}, s.overridesOf(user, new(store.View)))
}

func overridesConcurrent(s *session) {
	user := rand.Text()
	var wg sync.WaitGroup
	for i := range 30 {
		o := s.override(user+strconv.Itoa(i%5), policy.Override{Extra: 1, Quota: strconv.Itoa(i)}, time.Hour)
		wg.Go(func() { assert.NoError(s, s.store.SetOverride(s.Context(), o)) })
	}
	wg.Wait()
	assert.Len(s, s.overridesOf(user, new(store.View)), 30)
}

func overridesFleet(s *session) {
	fleet := rand.Text()
	first := store.Member{Fleet: fleet, ID: 1, Stay: time.Hour, Renew: true}
	second := store.Member{Fleet: fleet, ID: 2, Stay: time.Hour, Renew: true}
	watcher := store.Member{Fleet: fleet, ID: 3}
	views := map[uint64]store.View{}
	sees := func(m store.Member, instances int, joined bool) {
		s.Helper()
		views[m.ID] = s.look(views[m.ID], m)
		assert.Equal(s, instances, views[m.ID].Instances)
		assert.Equal(s, joined, views[m.ID].Joined)
	}
	sees(watcher, 0, false)
	sees(first, 1, true)
	sees(second, 2, true)
	sees(first, 2, false)
	sees(watcher, 2, false)
	sees(store.Member{Fleet: fleet + "-other", ID: 4, Stay: time.Hour, Renew: true}, 1, true)

	require.NoError(s, s.store.Leave(s.Context(), second))
	sees(watcher, 1, false)

	second.Stay = tick
	sees(second, 2, true)
	s.sleep(tick + 10*time.Millisecond)
	first.Renew = false
	sees(first, 1, false)
}
