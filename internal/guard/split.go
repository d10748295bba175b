package guard

import (
	"slices"

	"github.com/ratelimit/ratelimit/store"
)

// onCount is a charge or a write.
type onCount interface{ key() *store.Key }

func (c *Charge) key() *store.Key { return &c.Key }
func (w *write) key() *store.Key  { return &w.Key }

// onePlace reports whether the store can reach all the counts in one step.
func onePlace[T onCount](g *Guard, items []T) bool {
	first := items[0].key().Owner
	return !slices.ContainsFunc(items[1:], func(item T) bool {
		owner := item.key().Owner
		return owner != first && g.store.Place(owner) != g.store.Place(first)
	})
}

// byPlace returns the steps in which the store can reach the counts.
func byPlace[T onCount](g *Guard, items []T) [][]T {
	return group(items, func(item T) store.Place { return g.store.Place(item.key().Owner) })
}

// split returns smaller steps for one that has failed with [store.ErrSplit].
func split[T onCount](g *Guard, step []T) [][]T {
	if steps := byPlace(g, step); len(steps) > 1 {
		return steps
	}
	return group(step, func(item T) store.Key { return *item.key() })
}

// group sorts items by a key, in order of first appearance.
func group[T any, K comparable](items []T, keyOf func(T) K) (groups [][]T) {
	var keys []K
	for _, item := range items {
		key := keyOf(item)
		at := slices.Index(keys, key)
		if at < 0 {
			at = len(keys)
			keys = append(keys, key)
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], item)
	}
	return groups
}
