// Package memstore keeps counts in one process, and gives the same answers as
// redisstore. It suits a single instance, and tests.
package memstore

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const defaultMaxKeys = 100_000

// Options configures a Store.
type Options struct {
	// MaxKeys bounds the number of counts; 0 or less means 100,000. Past it the count that
	// ends soonest is forgotten, or of several the least used, and its caller starts
	// from zero. For this a ban or a calendar count is taken to end an hour later
	// than it does, and held slots a year later. The thirty-second part that was used last stays.
	MaxKeys int
	// Clock tells the Store the time, for example that of a log being replayed; nil
	// means the monotonic clock. If it steps back, what has expired stays expired.
	Clock store.Clock
}

// Store is a [store.Store] in memory. A count takes about 300 bytes, and a sliding
// one 16 more for each of at most 1,100 entries. The Store starts no goroutine:
// later calls free expired counts. No call waits or fails, so contexts are ignored.
type Store struct {
	clock     store.Clock
	start     time.Time
	shards    shards
	overrides overrideSet
}

var _ store.Store = (*Store)(nil)

// New returns an empty Store. A nil opts means the defaults.
func New(opts *Options) *Store {
	if opts == nil {
		opts = &Options{}
	}
	s := &Store{clock: opts.Clock, start: time.Now()}
	s.shards.maxKeys = defaultMaxKeys
	if opts.MaxKeys > 0 {
		s.shards.maxKeys = int64(opts.MaxKeys)
	}
	return s
}

// Place implements [store.Store]. All owners are in the zero Place.
func (*Store) Place(store.Owner) store.Place { return store.Place{} }

// Now implements [store.Store]. Without [Options.Clock] it never steps back.
func (s *Store) Now() time.Time {
	if s.clock != nil {
		return s.clock.Now()
	}
	return s.start.Add(time.Since(s.start))
}

// lock locks the shards, and then reads the clock, so that a count's charges are
// made in order of time. It returns Unix milliseconds.
func (s *Store) lock(set shardSet) (now int64) {
	s.shards.lock(set)
	return s.Now().UnixMilli()
}

func (s *Store) open(key *store.Key, now int64) *record {
	return s.shards.tableOf(&key.Owner).open(key, now)
}

func (s *Store) close(r *record, now int64) { s.shards.tableOf(&r.key.Owner).close(r, now) }

// Take implements [store.Store].
func (s *Store) Take(_ context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	answers := make([]store.Answer, len(charges))
	var set shardSet
	for i := range charges {
		set = set.with(&charges[i].Key.Owner)
	}
	now := s.lock(set)
	defer s.shards.unlock(set, now)

	records := make([]*record, 0, store.MaxCharges)
	for i := range charges {
		r := s.open(&charges[i].Key, now)
		records = append(records, r)
		if r.gone(&charges[i]) {
			answers[i].Gone = true
			mode = store.Peek
		}
	}
	if mode == store.Peek {
		peek(records, charges, answers, now)
	} else {
		decide(records, charges, answers, mode == store.Decide, now)
	}
	for _, r := range records {
		s.close(r, now)
	}
	return answers, nil
}

func peek(records []*record, charges []store.Charge, answers []store.Answer, now int64) {
	for i := range records {
		r := records[i].draft()
		ch := &charges[i]
		a := &answers[i]
		r.follow(&ch.Quota, now)
		r.judge(a, ch, now)
		a.Wait = r.wait(ch, a.Crowded, now)
		r.describe(a, &ch.Quota, now)
	}
}

func decide(records []*record, charges []store.Charge, answers []store.Answer, allowed bool, now int64) {
	for i, r := range records {
		ch := &charges[i]
		a := &answers[i]
		r.follow(&ch.Quota, now)
		r.judge(a, ch, now)
		if a.Exceeded && !ch.DryRun {
			allowed = false
		}
	}
	for i, r := range records {
		ch := &charges[i]
		a := &answers[i]
		if allowed && !a.Exceeded {
			a.Receipt = r.admit(ch, now)
		} else {
			r.refuse(a, ch, now)
			a.Wait = r.wait(ch, a.Crowded, now)
		}
		r.describe(a, &ch.Quota, now)
		r.fireAlerts(a, &ch.Quota)
	}
}

// Adjust implements [store.Store].
func (s *Store) Adjust(_ context.Context, changes []store.Change) ([]store.Answer, error) {
	answers := make([]store.Answer, len(changes))
	var set shardSet
	for i := range changes {
		set = set.with(&changes[i].Key.Owner)
	}
	now := s.lock(set)
	defer s.shards.unlock(set, now)

	for i := range changes {
		ch := &changes[i]
		a := &answers[i]
		r := s.open(&ch.Key, now)
		r.change(a, ch, now)
		r.describe(a, &ch.Quota, now)
		r.fireAlerts(a, &ch.Quota)
		s.close(r, now)
	}
	return answers, nil
}

// Reset implements [store.Store].
func (s *Store) Reset(_ context.Context, keys []store.Key) error {
	for _, key := range keys {
		set := shardSet(0).with(&key.Owner)
		now := s.lock(set)
		r := s.open(&key, now)
		r.reset(now)
		s.close(r, now)
		s.shards.unlock(set, now)
	}
	return nil
}

// List implements [store.Store]. It returns a single page, and meanwhile holds up
// the decisions of a sixteenth of the owners.
func (s *Store) List(_ context.Context, owner store.Owner, _ string) (keys []store.Key, next string, err error) {
	set := shardSet(0).with(&owner)
	now := s.lock(set)
	defer s.shards.unlock(set, now)
	return s.shards.tableOf(&owner).keys(owner), "", nil
}
