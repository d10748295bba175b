package redisstore

import (
	"cmp"
	"encoding/base64"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// formatVersion names the layout of keys here, and that of values in the Lua files.
const formatVersion = "v1"

// kindWords stand in a key where a sliding count has only its window. A release
// passes over keys with a word that it does not know.
var kindWords = []string{
	store.Daily: "day", store.Weekly: "week", store.Monthly: "month", store.Lifetime: "lifetime",
	store.InFlight: "slots", store.Bucket: "bucket",
}

// A part is one of the Redis keys of a count. It is also how that key is spelled.
type part string

const (
	countPart     part = ""
	progressPart  part = "progress:"
	ledgerPart    part = "ledger:"
	banPart       part = "ban:"
	sharedBanPart part = "bans:" // the same key for every kind and window
)

// partsOf yields the keys that a record with these flags has, in the script's order.
func partsOf(f flags) iter.Seq[part] {
	return func(yield func(part) bool) {
		_ = yield(countPart) &&
			(f&hasProgress == 0 || yield(progressPart)) &&
			(f&hasLedger == 0 || yield(ledgerPart)) &&
			(f&hasBan == 0 || yield(banPart) && yield(sharedBanPart))
	}
}

// layout spells a count's key as PREFIX:v1:{OWNER}:WINDOW:NAME, with the owner in unpadded
// base64url. Its other parts have a word before WINDOW.
type layout struct {
	prefix string // all that comes before the owner
}

func newLayout(prefix string) layout {
	// A brace in the prefix would take the hash tag away from the owner.
	prefix = strings.NewReplacer("{", "%7B", "}", "%7D").Replace(cmp.Or(prefix, "rate_limit"))
	return layout{prefix: prefix + ":" + formatVersion + ":{"}
}

func (l layout) appendStem(b []byte, owner store.Owner) []byte {
	b = append(b, l.prefix...)
	b = base64.RawURLEncoding.AppendEncode(b, owner[:])
	return append(b, "}:"...)
}

// stem is how all of an owner's keys start. It hashes to their slot.
func (l layout) stem(owner store.Owner) string {
	return string(l.appendStem(make([]byte, 0, 64), owner))
}

func (l layout) appendKey(b []byte, k store.Key, p part) []byte {
	b = l.appendStem(b, k.Owner)
	b = append(b, p...)
	if p == sharedBanPart {
		return append(b, k.Name...)
	}
	if k.Kind != store.Sliding {
		b = append(b, kindWords[k.Kind]...)
		b = append(b, ':')
	}
	if hasWindow(k.Kind) {
		b = strconv.AppendInt(b, k.Window.Milliseconds(), 10)
		b = append(b, ':')
	}
	return append(b, k.Name...)
}

func hasWindow(kind store.Kind) bool { return kind == store.Sliding || kind == store.Bucket }

func (l layout) key(k store.Key, p part) string { return string(l.appendKey(nil, k, p)) }

// glob is the SCAN pattern for an owner's keys.
func (l layout) glob(owner store.Owner) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(l.stem(owner)) + "*"
}

// parse returns the count whose own key or whose ban's key this is.
func (l layout) parse(owner store.Owner, key string) (store.Key, bool) {
	k := store.Key{Owner: owner}
	rest := strings.TrimPrefix(key, l.stem(owner))
	rest = strings.TrimPrefix(rest, string(banPart))

	word, afterWord, _ := strings.Cut(rest, ":")
	if kind := slices.Index(kindWords, word); kind > 0 {
		k.Kind = store.Kind(kind)
		rest = afterWord
	}
	if hasWindow(k.Kind) {
		window, name, _ := strings.Cut(rest, ":")
		ms, err := strconv.ParseInt(window, 10, 64)
		if err != nil || ms <= 0 {
			return k, false
		}
		k.Window = time.Duration(ms) * time.Millisecond
		rest = name
	}
	k.Name = rest
	return k, key == l.key(k, countPart) || key == l.key(k, banPart)
}

// overridesKey holds the summary of the overrides.
func (l layout) overridesKey() string { return l.stem(store.Owner{}) + "overrides" }

// bucketKey holds one bucket of overrides.
func (l layout) bucketKey(bucket int) string { return l.overridesKey() + ":" + strconv.Itoa(bucket) }
