package redisstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/internal/overridetext"
)

// This file is the Go side of lua/overrides.lua and lua/journal.lua. A change reads
// buckets, edits them here, and swaps them in unless another change has come between.

var overridesScript = newScript("read", "fleet", "journal", "overrides")

// The statuses of the script.
const (
	overridesCorrupt        = 'C'
	overridesFull           = 'F'
	overridesNeedAllBuckets = 'A'
	overridesOvertaken      = 'O'
)

const (
	allBuckets      = -1
	bucketsRestored = 16 // in one swap

	journalEntrySize = 14
	// Events that stand in a journal entry in place of a bucket.
	journalBegun    = 256
	journalUnlisted = 258
)

func (l layout) journalKey() string { return l.overridesKey() + ":journal" }

// overrideKeys returns the script's keys for one bucket, or for allBuckets.
func (l layout) overrideKeys(bucket int) []string {
	keys := []string{l.overridesKey(), l.journalKey()}
	if bucket != allBuckets {
		return append(keys, l.bucketKey(bucket))
	}
	for bucket := range overrideBuckets {
		keys = append(keys, l.bucketKey(bucket))
	}
	return keys
}

// SetOverride implements [store.Overrides].
func (s *Store) SetOverride(ctx context.Context, o store.Override) error {
	if err := overridetext.Check(o, s.Now()); err != nil {
		return fmt.Errorf("redisstore: %w", err)
	}
	return s.editBucket(ctx, o.Place(), func(b bucketRecords, now int64) (bucketRecords, int64) {
		lasts := o.Ends.Sub(s.Now()) + time.Millisecond - 1
		ends := now + max(lasts.Milliseconds(), 1)
		return b.with(o, ends), ends
	})
}

// RemoveOverrides implements [store.Overrides]. The removal is noted even if there is
// nothing to remove, since an instance may be about to put the override back.
func (s *Store) RemoveOverrides(ctx context.Context, key store.OverrideKey) error {
	return s.editBucket(ctx, key, func(b bucketRecords, _ int64) (bucketRecords, int64) {
		return b.without(key), 0
	})
}

// editBucket changes the overrides that a key covers. Given Redis's time, edit returns
// the new records and the end of the one that it has set, if any.
func (s *Store) editBucket(ctx context.Context, key store.OverrideKey, edit func(bucketRecords, int64) (bucketRecords, int64)) error {
	bucket := bucketOf(key.ID)
	return s.untilSwapped(ctx, func() (string, error) {
		read, err := s.readBuckets(ctx, bucket, cursor{}, []byte{byte(bucket)})
		if err != nil {
			return "", err
		}
		before := len(read.buckets[bucket])
		records, ends := edit(read.buckets[bucket], read.now)
		growth := len(records) - before
		bytes, latest := records.encode()
		return s.runOverrides(ctx, bucket, "swap", read.version, hashKey(key), growth, ends, store.MaxOverrides, bucket, bytes, latest)
	})
}

// RestoreOverrides implements [store.Overrides]. It takes the buckets a few at a time and
// in random order. So a call that runs out of time has still made progress, and instances
// that notice a loss together share the work.
func (s *Store) RestoreOverrides(ctx context.Context, known store.View, lost []store.Override) error {
	byBucket := map[byte][]*store.Override{}
	for i := range lost {
		bucket := byte(bucketOf(lost[i].ID))
		byBucket[bucket] = append(byBucket[bucket], &lost[i])
	}
	buckets := slices.Collect(maps.Keys(byBucket))
	rand.Shuffle(len(buckets), func(i, j int) { buckets[i], buckets[j] = buckets[j], buckets[i] })
	for some := range slices.Chunk(buckets, bucketsRestored) {
		err := s.untilSwapped(ctx, func() (string, error) {
			read, err := s.readBuckets(ctx, allBuckets, decodeCursor(known.Cursor), some)
			if err != nil {
				return "", err
			}
			return s.restoreBuckets(ctx, read, byBucket)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreBuckets swaps in those of the buckets just read that still lack something.
func (s *Store) restoreBuckets(ctx context.Context, read *overridesRead, lost map[byte][]*store.Override) (string, error) {
	var swaps []any
	for bucket, records := range read.buckets {
		before := len(records)
		for _, o := range lost[byte(bucket)] {
			if !records.has(o.Place()) && read.hasLost(o) {
				records = records.with(*o, o.Stamp)
			}
		}
		if len(records) > before {
			bytes, latest := records.encode()
			swaps = append(swaps, bucket, bytes, latest)
		}
	}
	if swaps == nil {
		return "", nil
	}
	args := append([]any{read.version, 0, "", 0, store.MaxOverrides}, swaps...)
	return s.runOverrides(ctx, allBuckets, "swap", args...)
}

// untilSwapped repeats an attempt, which returns a swap's reply, while other changes overtake it.
func (s *Store) untilSwapped(ctx context.Context, attempt func() (string, error)) error {
	var reply string
	err := s.runAdmin(ctx, store.Owner{}, func() (err error) {
		for ctx.Err() == nil {
			reply, err = attempt()
			if err != nil || reply != string(overridesOvertaken) {
				return err
			}
		}
		return ctx.Err()
	})
	if err == nil && reply == string(overridesFull) {
		return fmt.Errorf("redisstore: %w", store.ErrTooManyOverrides)
	}
	return err
}

// runOverrides runs an operation on one bucket or allBuckets, and returns the reply with its status.
func (s *Store) runOverrides(ctx context.Context, bucket int, operation string, args ...any) (string, error) {
	reply, err := s.evalOverrides(ctx, s.layout.overrideKeys(bucket), operation, args...)
	if err == nil && reply[0] == overridesNeedAllBuckets {
		return s.evalOverrides(ctx, s.layout.overrideKeys(allBuckets), operation, args...)
	}
	return reply, err
}

// evalOverrides makes one call of the script. Without an error, the reply has at least its status.
func (s *Store) evalOverrides(ctx context.Context, keys []string, operation string, args ...any) (string, error) {
	random := 1<<32 + rand.Int64N(1<<46) // the script counts up from it, in six bytes
	eval := s.evalRepeatable
	if operation == "swap" {
		eval = s.eval
	}
	reply, err := eval(ctx, overridesScript, keys, append([]any{operation, random}, args...)...)
	switch {
	case err != nil:
		return "", err
	case reply == "":
		return "", errBadReply
	case reply[0] == overridesCorrupt:
		return "", corrupt(reply[1:])
	}
	return reply, nil
}

func (s *Store) readBuckets(ctx context.Context, bucket int, known cursor, wanted []byte) (*overridesRead, error) {
	reply, err := s.runOverrides(ctx, bucket, "read", known.Version, wanted)
	if err != nil {
		return nil, err
	}
	return s.layout.decodeRead(reply[1:], known)
}

// overridesRead is the script's reply to a read or a look.
type overridesRead struct {
	now, version, journalBirth int64
	buckets                    map[int]bucketRecords

	// edited holds the hashes of the keys that have been set or removed since the known
	// version. It is nil if the journal cannot vouch for that.
	edited map[int64]bool
}

func (l layout) decodeRead(reply string, known cursor) (*overridesRead, error) {
	const headerSize, bucketHeaderSize = 23, 5
	if len(reply) < headerSize {
		return nil, errBadReply
	}
	read := &overridesRead{
		now:          uint48(reply),
		version:      uint48(reply[6:]),
		journalBirth: uint48(reply[12:]),
		buckets:      map[int]bucketRecords{},
	}
	continuous := reply[18] == 1
	entries, rest, ok := cutSized(reply[19:])
	if !ok {
		return nil, errBadReply
	}
	if continuous || read.journalBirth != known.JournalBirth {
		read.edited = editedKeys(entries, continuous)
	}
	for len(rest) >= bucketHeaderSize {
		bucket := int(rest[0])
		var bytes string
		bytes, rest, ok = cutSized(rest[1:])
		if !ok {
			return nil, errBadReply
		}
		read.buckets[bucket], ok = decodeBucket(bytes, read.now)
		if !ok {
			return nil, corrupt(l.bucketKey(bucket))
		}
	}
	return read, nil
}

// cutSized splits off the bytes whose size is in the first four.
func cutSized(b string) (bytes, rest string, ok bool) {
	end := 4 + int(binary.BigEndian.Uint32([]byte(b[:4])))
	if end > len(b) {
		return "", "", false
	}
	return b[4:end], b[end:], true
}

// editedKeys returns the hashes in journal entries, or nil if changes are missing from them.
// Entries that do not continue from the known version are those of a journal made after a loss.
func editedKeys(entries string, continuous bool) map[int64]bool {
	edited := map[int64]bool{}
	for at := 0; at+journalEntrySize <= len(entries); at += journalEntrySize {
		what := binary.BigEndian.Uint16([]byte(entries[at+6 : at+8]))
		trimmed := at == 0 && !continuous && what != journalBegun
		if trimmed || what == journalUnlisted {
			return nil
		}
		if hash := uint48(entries[at+8:]); hash != 0 {
			edited[hash] = true
		}
	}
	return edited
}

// hasLost reports whether an override that the known version had must have been lost, if it is gone.
func (r *overridesRead) hasLost(o *store.Override) bool {
	if r.edited == nil || o.Stamp <= r.now {
		return false
	}
	return len(r.edited) == 0 || !r.edited[hashKey(o.Place())] && !r.edited[hashKey(store.OverrideKey{ID: o.ID})]
}

// hashKey is part of the stored format.
func hashKey(key store.OverrideKey) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s:%s", len(key.ID), key.ID, key.Effect, key.Quota))
	return uint48(string(sum[:6]))
}
