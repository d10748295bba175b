package memstore

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/internal/overridetext"
)

const overridePages = 256

// overrideSet holds a Store's overrides and fleets. Its zero value is empty.
type overrideSet struct {
	mu sync.Mutex
	// pages is handed out in views, so a change replaces it and the page concerned.
	pages  []*store.Page
	count  int // of the overrides in pages, ended or not
	fleets map[string]fleet
}

// fleet holds the time until which each member counts.
type fleet map[uint64]time.Time

// SetOverride implements [store.Overrides].
func (s *Store) SetOverride(_ context.Context, o store.Override) error {
	now := s.Now()
	if err := overridetext.Check(o, now); err != nil {
		return fmt.Errorf("memstore: %w", err)
	}
	o.Until = o.Until.UTC()

	set := &s.overrides
	set.mu.Lock()
	defer set.mu.Unlock()
	set.remove(o.Place(), now)
	if set.count == store.MaxOverrides {
		for page := range set.pages {
			set.drop(page, func(o store.Override) bool { return !o.Ends.After(now) })
		}
	}
	if set.count == store.MaxOverrides {
		return fmt.Errorf("memstore: %w", store.ErrTooManyOverrides)
	}
	page := pageOf(o.ID)
	set.replace(page, append(slices.Clip(set.read(page)), o))
	return nil
}

// RemoveOverrides implements [store.Overrides].
func (s *Store) RemoveOverrides(_ context.Context, key store.OverrideKey) error {
	s.overrides.mu.Lock()
	defer s.overrides.mu.Unlock()
	s.overrides.remove(key, s.Now())
	return nil
}

// RestoreOverrides implements [store.Overrides]. A Store loses no override, so it has none to put back.
func (*Store) RestoreOverrides(context.Context, store.View, []store.Override) error { return nil }

func pageOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % overridePages) }

// remove drops what the key covers, and whatever has ended on its page.
func (s *overrideSet) remove(key store.OverrideKey, now time.Time) {
	s.drop(pageOf(key.ID), func(o store.Override) bool { return key.Covers(o.Place()) || !o.Ends.After(now) })
}

func (s *overrideSet) drop(page int, unwanted func(store.Override) bool) {
	if list := s.read(page); slices.ContainsFunc(list, unwanted) {
		s.replace(page, slices.DeleteFunc(slices.Clone(list), unwanted))
	}
}

func (s *overrideSet) read(page int) []store.Override {
	if s.pages == nil || s.pages[page] == nil {
		return nil
	}
	return s.pages[page].Overrides
}

func (s *overrideSet) replace(page int, list []store.Override) {
	s.count += len(list) - len(s.read(page))
	pages := make([]*store.Page, overridePages)
	copy(pages, s.pages)
	pages[page] = &store.Page{Overrides: list}
	s.pages = pages
}

// Look implements [store.Overrides].
func (s *Store) Look(_ context.Context, _ store.View, m store.Member) (store.View, error) {
	now := s.Now()
	set := &s.overrides
	set.mu.Lock()
	defer set.mu.Unlock()
	for name, members := range set.fleets {
		maps.DeleteFunc(members, func(_ uint64, ends time.Time) bool { return !ends.After(now) })
		if len(members) == 0 {
			delete(set.fleets, name)
		}
	}
	view := store.View{Pages: set.pages}
	if m.Stay > 0 {
		view.Joined = set.enter(m, now)
	}
	view.Instances = len(set.fleets[m.Fleet])
	return view, nil
}

// enter writes a member's entry if that is asked for or missing, and reports whether it was missing.
func (s *overrideSet) enter(m store.Member, now time.Time) (joined bool) {
	if s.fleets == nil {
		s.fleets = map[string]fleet{}
	}
	if s.fleets[m.Fleet] == nil {
		s.fleets[m.Fleet] = fleet{}
	}
	members := s.fleets[m.Fleet]
	_, present := members[m.ID]
	joined = !present && len(members) < store.MaxInstances
	if joined || present && m.Renew {
		members[m.ID] = now.Add(m.Stay)
	}
	return joined
}

// Leave implements [store.Overrides].
func (s *Store) Leave(_ context.Context, m store.Member) error {
	s.overrides.mu.Lock()
	defer s.overrides.mu.Unlock()
	delete(s.overrides.fleets[m.Fleet], m.ID)
	return nil
}
