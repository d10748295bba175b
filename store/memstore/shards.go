package memstore

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/store"
)

const (
	shardBits = 4
	allShards = shardSet(1<<(1<<shardBits) - 1)

	// A sweep can free more counts than one call adds, so none has to run in the background.
	sweepSteps = 2 * store.MaxChanges
	// Shards that get no calls are swept by other calls, this many milliseconds apart.
	sweepEvery = 10

	// Of a full store's records, one in this many is spared for having been used last.
	sparedOneIn = 32
)

// shards holds at most maxKeys records, in tables that each have a lock. All of
// an owner's records are in one table, so most calls take one lock.
type shards struct {
	maxKeys int64
	each    [1 << shardBits]shard

	size      atomic.Int64
	lastSweep atomic.Int64
}

type shard struct {
	mu sync.Mutex
	table
	counted int      // its part of shards.size
	_       [64]byte // keeps neighbours out of each other's cache lines
}

// shardSet has a bit for each shard.
type shardSet uint32

func shardOf(owner *store.Owner) int {
	// Multiplying spreads owners that are small numbers, as those of tests are.
	folded := binary.BigEndian.Uint64(owner[:8]) ^ binary.BigEndian.Uint64(owner[8:])
	return int(folded * 0x9e3779b97f4a7c15 >> (64 - shardBits))
}

func (set shardSet) with(owner *store.Owner) shardSet { return set | 1<<shardOf(owner) }

// tableOf returns an owner's table, which only the holder of its lock may use.
func (s *shards) tableOf(owner *store.Owner) *table { return &s.each[shardOf(owner)].table }

// in yields the set's shards. Their order is fixed, so that locking them cannot deadlock.
func (s *shards) in(set shardSet) iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		for set != 0 && yield(&s.each[bits.TrailingZeros32(uint32(set))]) {
			set &= set - 1
		}
	}
}

func (s *shards) lock(set shardSet) {
	for sh := range s.in(set) {
		sh.mu.Lock()
	}
}

// unlock ends a call: it frees expired records, and evicts any past maxKeys.
func (s *shards) unlock(set shardSet, now int64) {
	s.sweepAndUnlock(set, now)
	if !s.sweepIsDue(now) && s.size.Load() <= s.maxKeys {
		return
	}
	s.lock(allShards)
	for s.size.Load() > s.maxKeys {
		s.evict(now)
	}
	s.sweepAndUnlock(allShards, now)
}

// sweepIsDue reports to one caller that it is time to sweep all shards.
func (s *shards) sweepIsDue(now int64) bool {
	last := s.lastSweep.Load()
	return max(now-last, last-now) >= sweepEvery && s.lastSweep.CompareAndSwap(last, now)
}

func (s *shards) sweepAndUnlock(set shardSet, now int64) {
	for sh := range s.in(set) {
		sh.sweep(now, sweepSteps)
		s.recount(sh)
		sh.mu.Unlock()
	}
}

func (s *shards) recount(sh *shard) {
	if size := sh.size(); size != sh.counted {
		s.size.Add(int64(size - sh.counted))
		sh.counted = size
	}
}

// evict removes the record that will be missed least. All shards are locked.
func (s *shards) evict(now int64) {
	var least queued
	for sh := range s.in(allShards) {
		sh.recent.most = int(s.maxKeys/sparedOneIn) >> shardBits
		one := sh.leastMissed(now)
		if one.record != nil && (least.record == nil || one.rank.before(least.rank)) {
			least = one
		}
	}
	sh := &s.each[shardOf(&least.record.key.Owner)]
	sh.remove(least.record)
	s.recount(sh)
}
