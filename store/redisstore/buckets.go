package redisstore

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/internal/overridetext"
)

// This file reads and writes the records in a bucket of overrides; lua/overrides.lua has their layout.
//
// Limiters that know only one override for an identity share these buckets. They obey the
// last record for it that they can read, and replace or remove the one with its bare ID.
// So an identity's block comes last, or else its newest override without a Quota. That
// record has the bare ID, and the IDs of the others start with sideMark.

const (
	overrideBuckets  = 256
	recordHeaderSize = 10
	sideMark         = ";" // which starts no ID, since URL encoding escapes it
	// clockTolerance is how far two clocks may be apart and still be said to agree.
	clockTolerance = 500 * time.Millisecond
)

// overrideRecord is one override in a bucket.
type overrideRecord struct {
	ends     int64 // by Redis's clock
	id, text string
}

type bucketRecords []overrideRecord

func bucketOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % overrideBuckets) }

func (r overrideRecord) identity() string { return strings.TrimPrefix(r.id, sideMark) }

// decode returns the override without its Ends. If it cannot be read, its key has only the ID.
func (r overrideRecord) decode() (store.Override, bool) {
	o, ok := overridetext.Decode(r.text)
	if !ok {
		return store.Override{ID: r.identity()}, false
	}
	return store.Override{Override: o, ID: r.identity(), Stamp: r.ends}, true
}

// decodeBucket returns the records that have not ended.
func decodeBucket(bytes string, now int64) (b bucketRecords, ok bool) {
	for len(bytes) >= recordHeaderSize {
		sizes := []byte(bytes[6:recordHeaderSize])
		idEnd := recordHeaderSize + int(binary.BigEndian.Uint16(sizes))
		textEnd := idEnd + int(binary.BigEndian.Uint16(sizes[2:]))
		if textEnd > len(bytes) {
			break
		}
		if ends := uint48(bytes); ends > now {
			b = append(b, overrideRecord{ends: ends, id: bytes[recordHeaderSize:idEnd], text: bytes[idEnd:textEnd]})
		}
		bytes = bytes[textEnd:]
	}
	return b, bytes == ""
}

// encode returns the records as bytes, and the latest of their ends.
func (b bucketRecords) encode() (bytes []byte, latest int64) {
	for _, r := range b {
		bytes = appendUint(bytes, 6, r.ends)
		bytes = appendUint(bytes, 2, int64(len(r.id)))
		bytes = appendUint(bytes, 2, int64(len(r.text)))
		bytes = append(bytes, r.id...)
		bytes = append(bytes, r.text...)
		latest = max(latest, r.ends)
	}
	return bytes, latest
}

// page returns the overrides that can be read, given the same instant on both clocks.
// Of two with one key the later holds.
func (b bucketRecords) page(redisNow int64, now time.Time) *store.Page {
	list := make([]store.Override, 0, len(b))
	seen := make(map[store.OverrideKey]bool, len(b))
	for _, r := range slices.Backward(b) {
		r.id = strings.Clone(r.id) // or one page could keep the whole reply in memory
		r.text = strings.Clone(r.text)
		o, ok := r.decode()
		if !ok || seen[o.Place()] {
			continue
		}
		seen[o.Place()] = true
		// Until is exact if this clock agrees with the writer's. Redis's time is near enough if not.
		o.Ends = now.Add(time.Duration(r.ends-redisNow) * time.Millisecond)
		if o.Ends.Sub(o.Until).Abs() <= clockTolerance {
			o.Ends = o.Until
		}
		list = append(list, o)
	}
	if len(list) == 0 {
		return nil
	}
	return &store.Page{Overrides: list}
}

// coveredBy reports whether the record is in a place that the key covers.
func (r overrideRecord) coveredBy(key store.OverrideKey) bool {
	if r.identity() != key.ID {
		return false
	}
	o, _ := r.decode()
	return key.Covers(o.Place())
}

func (b bucketRecords) has(key store.OverrideKey) bool {
	return slices.ContainsFunc(b, func(r overrideRecord) bool { return r.coveredBy(key) })
}

// without returns the bucket less what the key covers. It uses b's memory.
func (b bucketRecords) without(key store.OverrideKey) bucketRecords {
	b = slices.DeleteFunc(b, func(r overrideRecord) bool { return r.coveredBy(key) })
	b.arrange(key.ID)
	return b
}

// with returns the bucket with an override in place of any that has its key. It uses b's memory.
func (b bucketRecords) with(o store.Override, ends int64) bucketRecords {
	b = append(b.without(o.Place()), overrideRecord{ends: ends, id: o.ID, text: overridetext.Encode(o.Override)})
	b.arrange(o.ID)
	return b
}

// The ranks of an identity's records, in the order in which they are stored.
const (
	rankHidden = iota // from a limiter that knows no Quota
	rankGeneral
	rankBlock
)

func (r overrideRecord) rank() int {
	o, ok := r.decode()
	switch {
	case !ok || o.Quota != "":
		return rankHidden
	case o.Block:
		return rankBlock
	}
	return rankGeneral
}

// arrange orders and marks an identity's records as the top of this file says.
func (b bucketRecords) arrange(id string) {
	var places []int
	var own bucketRecords
	for i, r := range b {
		if r.identity() == id {
			r.id = sideMark + id
			places = append(places, i)
			own = append(own, r)
		}
	}
	slices.SortStableFunc(own, func(a, b overrideRecord) int { return cmp.Compare(a.rank(), b.rank()) })
	if last := len(own) - 1; last >= 0 && own[last].rank() != rankHidden {
		own[last].id = id
	}
	for i, place := range places {
		b[place] = own[i]
	}
}
