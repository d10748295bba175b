package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// Reset implements [store.Store]. It deletes a count's keys, except that a calendar count
// is replaced by its mark, and keeps its ledger so that no alert fires twice.
func (s *Store) Reset(ctx context.Context, keys []store.Key) error {
	byOwner := map[store.Owner][]store.Key{}
	for _, key := range keys {
		byOwner[key.Owner] = append(byOwner[key.Owner], key)
	}
	for owner, keys := range byOwner {
		if err := s.resetOwner(ctx, owner, keys); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) resetOwner(ctx context.Context, owner store.Owner, keys []store.Key) error {
	var names []string
	var marks []store.Change
	for _, key := range keys {
		if key.Kind.Calendar() {
			marks = append(marks, store.Change{Op: opReset, Quota: store.Quota{Key: key}})
		} else {
			names = append(names, s.layout.key(key, countPart))
		}
		for _, p := range []part{progressPart, banPart, sharedBanPart} {
			names = append(names, s.layout.key(key, p))
		}
	}

	// The counts go first, or a full one could start a new ban.
	for some := range slices.Chunk(marks, maxCallWeight) {
		if err := s.mark(ctx, some); err != nil {
			return err
		}
	}
	return s.del(ctx, owner, names)
}

func (s *Store) mark(ctx context.Context, marks []store.Change) error {
	answers, err := s.Adjust(ctx, marks)
	if errors.Is(err, store.ErrSplit) && len(marks) > 1 {
		half := len(marks) / 2
		return errors.Join(s.mark(ctx, marks[:half]), s.mark(ctx, marks[half:]))
	}
	for _, a := range answers {
		err = errors.Join(err, a.Err)
	}
	return err
}
