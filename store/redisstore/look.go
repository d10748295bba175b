package redisstore

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// bucketsProbed is how many buckets a look checks, in turn. Redis can evict one and
	// keep the summary, which every look reads.
	bucketsProbed = 8

	stampSize       = 8 // a magic number and a version or birth, which start a summary and a journal
	fleetHeaderSize = 16
)

// cursor is a view's Cursor. Its fields are exported for package binary.
type cursor struct {
	Version      int64 // of the summary; 0 if there is none
	JournalBirth int64
	FleetBirth   int64 // when this instance last wrote its entry
	ClockOffset  int64 // milliseconds by which Redis's clock is ahead
	NextProbe    uint8
}

// unknownVersion is in no summary, so that a first look reads every bucket.
const unknownVersion = -1

func decodeCursor(text string) cursor {
	var c cursor
	if _, err := binary.Decode([]byte(text), binary.BigEndian, &c); err != nil {
		// Instances that probe different buckets notice an eviction sooner.
		return cursor{Version: unknownVersion, NextProbe: uint8(rand.N(overrideBuckets))}
	}
	return c
}

func (c cursor) encode() string {
	bytes, _ := binary.Append(nil, binary.BigEndian, c) // fails only for a type without a fixed size
	return string(bytes)
}

func (l layout) fleetKey(name string) string { return l.stem(store.Owner{}) + "fleet:" + name }

// fleetHeader is the start of a fleet's value. It is zero if there is none.
type fleetHeader struct {
	birth, earliestEnd int64
	instances          int
}

func decodeFleetHeader(header string) fleetHeader {
	if len(header) < fleetHeaderSize || !strings.HasPrefix(header, "RF") {
		return fleetHeader{}
	}
	return fleetHeader{
		birth:       uint48(header[2:]),
		instances:   int(binary.BigEndian.Uint16([]byte(header[8:10]))),
		earliestEnd: uint48(header[10:]),
	}
}

// look is one call of Look.
type look struct {
	*Store
	member store.Member
	cursor cursor
	view   store.View
}

// Look implements [store.Overrides]. A first look is one script call. While nothing has
// changed or is to be written, a later one is a pipeline of 2 to 11 short GETRANGEs.
func (s *Store) Look(ctx context.Context, known store.View, m store.Member) (store.View, error) {
	l := look{Store: s, member: m, cursor: decodeCursor(known.Cursor), view: store.View{Pages: known.Pages}}
	if err := s.runAdmin(ctx, store.Owner{}, func() error { return l.take(ctx) }); err != nil {
		return store.View{}, err
	}
	l.view.Cursor = l.cursor.encode()
	return l.view, nil
}

func (l *look) take(ctx context.Context) error {
	if l.cursor.Version == unknownVersion {
		return l.readChanges(ctx, nil, l.member.Stay > 0)
	}
	found, err := l.probe(ctx)
	if err != nil {
		return err
	}
	lostEntry := found.fleet.instances == 0 || found.fleet.birth != l.cursor.FleetBirth
	entering := l.member.Stay > 0 && (l.member.Renew || lostEntry)
	if found.changed || len(found.missing) > 0 {
		return l.readChanges(ctx, found.missing, entering)
	}
	l.view.Instances = found.fleet.instances
	someEnded := found.fleet.instances > 0 && found.fleet.earliestEnd <= l.redisNow()
	if !entering && !someEnded {
		return nil
	}
	reply, err := l.evalOverrides(ctx, []string{l.layout.fleetKey(l.member.Fleet)}, "enter", l.enterArgs(entering)...)
	if isReply(err) { // The overrides are known, even if Redis is full.
		return nil
	}
	if err != nil {
		return err
	}
	rest, err := l.noteFleet(reply, entering)
	if err == nil {
		l.noteTime(uint48(rest))
	}
	return err
}

func (l *look) redisNow() int64 { return l.Now().UnixMilli() + l.cursor.ClockOffset }

func (l *look) noteTime(redisNow int64) { l.cursor.ClockOffset = redisNow - l.Now().UnixMilli() }

// probed is what plain reads have found.
type probed struct {
	changed bool   // the summary or the journal
	missing []byte // buckets
	fleet   fleetHeader
}

func (l *look) probe(ctx context.Context) (probed, error) {
	buckets := l.nextBuckets()
	var summary, journal, fleet *redis.StringCmd
	starts := make([]*redis.StringCmd, len(buckets))
	err := pastClosedConnections(func() error {
		pipe := l.client.Pipeline()
		summary = queueRead(ctx, pipe, l.layout.overridesKey(), stampSize)
		fleet = queueRead(ctx, pipe, l.layout.fleetKey(l.member.Fleet), fleetHeaderSize)
		if l.cursor.JournalBirth != 0 {
			journal = queueRead(ctx, pipe, l.layout.journalKey(), stampSize)
		}
		for i, bucket := range buckets {
			starts[i] = queueRead(ctx, pipe, l.layout.bucketKey(int(bucket)), 2)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
	if redis.HasErrorPrefix(err, "WRONGTYPE") { // The script names the key, or replaces it.
		return probed{changed: true, missing: buckets}, nil
	}
	if err != nil {
		return probed{}, err
	}
	found := probed{fleet: decodeFleetHeader(fleet.Val())}
	found.changed = summary.Val() != stampOf("RO", l.cursor.Version)
	if journal != nil && journal.Val() != stampOf("RJ", l.cursor.JournalBirth) {
		found.changed = true
	}
	for i, bucket := range buckets {
		if starts[i].Val() == "" {
			found.missing = append(found.missing, bucket)
		}
	}
	return found, nil
}

// stampOf returns how a summary or a journal starts, or "" for one that does not exist.
func stampOf(magic string, number int64) string {
	if number == 0 {
		return ""
	}
	return string(appendUint([]byte(magic), 6, number))
}

// nextBuckets returns the buckets whose turn it is to be probed, of those that should exist.
func (l *look) nextBuckets() []byte {
	now := l.redisNow()
	live := func(o store.Override) bool { return o.Stamp > now }
	var buckets []byte
	for range l.view.Pages {
		bucket := l.cursor.NextProbe
		l.cursor.NextProbe++ // wraps round
		if page := l.view.Pages[bucket]; page != nil && slices.ContainsFunc(page.Overrides, live) {
			buckets = append(buckets, bucket)
		}
		if len(buckets) == bucketsProbed {
			break
		}
	}
	return buckets
}

// readChanges reads the buckets that have changed or are missing, and the fleet.
func (l *look) readChanges(ctx context.Context, missing []byte, entering bool) error {
	keys := append(l.layout.overrideKeys(allBuckets), l.layout.fleetKey(l.member.Fleet))
	args := append([]any{l.cursor.Version, missing}, l.enterArgs(entering)...)
	reply, err := l.evalOverrides(ctx, keys, "look", args...)
	if err != nil {
		return err
	}
	rest, err := l.noteFleet(reply, entering)
	if err != nil {
		return err
	}
	read, err := l.layout.decodeRead(rest, l.cursor)
	if err != nil {
		return err
	}
	l.noteTime(read.now)
	l.cursor.Version = read.version
	l.cursor.JournalBirth = read.journalBirth

	now := l.Now()
	pages := make([]*store.Page, overrideBuckets)
	copy(pages, l.view.Pages)
	for bucket, records := range read.buckets {
		page := records.page(read.now, now)
		for _, o := range goneFrom(pages[bucket], page) {
			if read.hasLost(&o) {
				l.view.Lost = append(l.view.Lost, o)
			}
		}
		pages[bucket] = page
	}
	l.view.Pages = pages
	return nil
}

// goneFrom returns the overrides of an old page whose places are empty in the new one. Either may be nil.
func goneFrom(old, page *store.Page) []store.Override {
	if old == nil {
		return nil
	}
	taken := map[store.OverrideKey]bool{}
	if page != nil {
		for _, o := range page.Overrides {
			taken[o.Place()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(old.Overrides), func(o store.Override) bool { return taken[o.Place()] })
}

// enterArgs asks the script to write the member's entry, or else only to count the fleet.
func (l *look) enterArgs(entering bool) []any {
	if !entering {
		return []any{"", 0, store.MaxInstances}
	}
	return memberArgs(l.member)
}

func memberArgs(m store.Member) []any {
	return []any{binary.BigEndian.AppendUint64(nil, m.ID), m.Stay.Milliseconds(), store.MaxInstances}
}

// noteFleet reads the fleet's part of a reply. It returns the rest, which starts with Redis's time.
func (l *look) noteFleet(reply string, entered bool) (rest string, err error) {
	const size = 2 + fleetHeaderSize // after the status, and whether the member is new
	if len(reply) < size+6 {
		return "", errBadReply
	}
	header := decodeFleetHeader(reply[2:])
	l.view.Instances = header.instances
	l.view.Joined = reply[1] == 'J'
	if entered {
		l.cursor.FleetBirth = header.birth
	}
	return reply[size:], nil
}

// Leave implements [store.Overrides].
func (s *Store) Leave(ctx context.Context, m store.Member) error {
	m.Stay = 0
	return s.runAdmin(ctx, store.Owner{}, func() error {
		_, err := s.evalOverrides(ctx, []string{s.layout.fleetKey(m.Fleet)}, "enter", memberArgs(m)...)
		return err
	})
}
