package memstore

import (
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// bucket is a token bucket, kept as the tokens that it lacks.
//
// Its tokens are numbered as they are charged, from a random number each time that it
// was full. A receipt holds the number of the charge's last token, and its time.
type bucket struct {
	window int64 // milliseconds
	limit  int64 // tokens refilled in a window

	at        int64 // up to when it has been refilled
	debt      tokens
	confirmed tokens

	first, last uint64 // the number before the first token charged, and that of the last
	takenOff    uint64
}

// tokens is an exact amount: whole tokens, and parts of which a token has one
// for each millisecond of the window. So every millisecond refills whole parts.
type tokens struct{ whole, parts int64 }

func (t tokens) roundedUp() int64 { return t.whole + min(t.parts, 1) }

func (t tokens) less(u tokens) bool {
	return t.whole < u.whole || t.whole == u.whole && t.parts < u.parts
}

func newBucket(key store.Key) count { return &bucket{window: key.Window.Milliseconds(), limit: 1} }

func (b *bucket) expire(now int64) {
	if b.used() > 0 && now > b.at {
		refill := b.refill(now - b.at)
		b.debt = b.minus(b.debt, refill)
		b.confirmed = b.minus(b.confirmed, refill)
		b.at = now
	}
	if b.used() == 0 {
		*b = bucket{window: b.window, limit: 1}
	}
}

// follow changes the rate from now on. A Limit of 0 keeps it, or the debt would never end.
func (b *bucket) follow(q *store.Quota, _ int64) {
	if q.Limit > 0 {
		b.limit = q.Limit
	}
}

func (b *bucket) draft() count { return new(*b) }

func (b *bucket) used() int64 { return b.debt.roundedUp() }

func (b *bucket) emptyAt() int64 {
	if b.used() == 0 {
		return longAgo
	}
	return b.at + b.timeToRefill(b.debt)
}

func (b *bucket) untilFreed(units, now int64) time.Duration {
	excess := b.minus(b.debt, tokens{whole: b.used() - units})
	return millis(b.at + b.timeToRefill(excess) - now)
}

func (b *bucket) describe(a *store.Answer, q *store.Quota, now int64) {
	if b.used() > 0 {
		a.Total = int64((b.last - b.first - b.takenOff) & totalMask)
	}
	a.ResetAfter = untilRoomGrows(b, q, now)
}

func (b *bucket) add(_ *store.Quota, a addition, now int64) store.Receipt {
	owed := b.minus(tokens{whole: a.units}, b.refill(now-a.at))
	if owed == (tokens{}) {
		return store.Receipt{}
	}
	if b.used() == 0 {
		b.at = now
		b.first = rand.Uint64()>>1 | 1
		b.last = b.first
	}
	b.debt = b.plus(b.debt, owed)
	b.last += uint64(a.units)
	if a.at < now {
		// Not all of the units are in the debt. A receipt that comes before
		// every token can get back only those that are.
		return store.Receipt{ID: b.first, At: uint64(a.at)}
	}
	return store.Receipt{ID: b.last, At: uint64(now)}
}

func (b *bucket) countsUntil(r store.Receipt) int64 {
	if b.used() == 0 || r.ID-b.first > b.last-b.first {
		return longAgo
	}
	return forever
}

// takeOff gives back only tokens that the refill cannot have replaced yet, since
// those would be spent twice. The refill pays for the oldest charges first, so there
// are two such amounts: the units less the whole refill since, and the debt less
// everything that was charged since.
func (b *bucket) takeOff(r store.Receipt, units, now int64) {
	asked := tokens{whole: units}
	back := b.minus(asked, b.refill(now-int64(r.At)))
	older := b.minus(b.debt, tokens{whole: int64(b.last - r.ID)})
	if back.less(older) {
		back = older
	}
	if asked.less(back) {
		back = asked
	}
	b.debt = b.minus(b.debt, back)
	b.takenOff += uint64(units)
}

func (b *bucket) confirm(_ *store.Quota, _ store.Receipt, units, _ int64) int64 {
	b.confirmed = b.plus(b.confirmed, tokens{whole: units})
	return b.confirmed.roundedUp()
}

func (b *bucket) clear(int64) { *b = bucket{window: b.window, limit: b.limit} }

// plus returns t + u, held at maxUsed.
func (b *bucket) plus(t, u tokens) tokens {
	parts := t.parts + u.parts
	whole := t.whole + u.whole + parts/b.window
	if whole >= maxUsed {
		return tokens{whole: maxUsed}
	}
	return tokens{whole: whole, parts: parts % b.window}
}

// minus returns t - u, held at 0.
func (b *bucket) minus(t, u tokens) tokens {
	switch {
	case t.less(u):
		return tokens{}
	case t.parts < u.parts:
		return tokens{whole: t.whole - u.whole - 1, parts: t.parts + b.window - u.parts}
	}
	return tokens{whole: t.whole - u.whole, parts: t.parts - u.parts}
}

// refill returns the tokens that some milliseconds bring, held at maxUsed.
func (b *bucket) refill(elapsed int64) tokens {
	whole, parts := divide(max(elapsed, 0), b.limit, 0, b.window, maxUsed)
	return tokens{whole: whole, parts: parts}
}

// timeToRefill returns the milliseconds that bring t, rounded up and held at [store.MaxWait].
func (b *bucket) timeToRefill(t tokens) int64 {
	elapsed, _ := divide(t.whole, b.window, t.parts+b.limit-1, b.limit, store.MaxWait.Milliseconds())
	return elapsed
}

// divide returns the quotient and remainder of (a*b + c) / d, or most and 0 if that
// is less. The product may need more than 64 bits.
func divide(a, b, c, d, most int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	if high+carry >= uint64(d) {
		return most, 0
	}
	quo, rem := bits.Div64(high+carry, low, uint64(d))
	if quo >= uint64(most) {
		return most, 0
	}
	return int64(quo), int64(rem)
}
