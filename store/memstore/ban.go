package memstore

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// ban is a count's last ban, and what decides when the next one starts and how long it lasts.
type ban struct {
	until int64
	// No ban starts before pausedUntil, which is the later of the ban's end and
	// the count's. An admission ends the pause.
	pausedUntil int64

	// steps is how many lock-outs there have been. They are forgotten at stepsUntil.
	steps      int
	stepsUntil int64

	// private says that a count with the same Owner and Name has been reset, and so must not inherit the ban.
	private bool
}

// end returns when nothing in the ban matters any more.
func (b *ban) end() int64 { return max(b.until, b.pausedUntil, b.stepsUntil) }

func isSibling(siblings []store.Key, key *store.Key) bool {
	return slices.ContainsFunc(siblings, func(s store.Key) bool { return s.Kind == key.Kind && s.Window == key.Window })
}

// banLeft returns how much longer the quota's caller stays out. The ban may be that of
// a count which an edit of the policy has replaced.
func (r *record) banLeft(q *store.Quota, now int64) time.Duration {
	if q.Ban == nil {
		return 0
	}
	until := now
	for other := range r.namesakes() {
		if other.ban == nil {
			continue
		}
		if other == r || !other.ban.private && !isSibling(q.Ban.Siblings, &other.key) {
			until = max(until, other.ban.until)
		}
	}
	return millis(until - now)
}

func (r *record) lockedOut(q *store.Quota, now int64) bool {
	return q.Ban != nil && q.Ban.Lockout && r.banLeft(q, now) > 0
}

// hitLimit starts the quota's next ban, unless one is running or bans are paused.
func (r *record) hitLimit(q *store.Quota, now int64) {
	paused := r.ban != nil && r.ban.pausedUntil > now
	if paused || r.banLeft(q, now) > 0 {
		return
	}
	step := min(r.stepsTaken(now), len(q.Ban.Steps)-1)
	r.startBan(q, now+q.Ban.Steps[step].Milliseconds(), now)
}

// lock starts a ban that was decided without the store, unless one is running.
func (r *record) lock(q *store.Quota, began int64, length time.Duration, now int64) {
	if q.Ban == nil || r.banLeft(q, now) > 0 {
		return
	}
	r.startBan(q, began+length.Milliseconds(), now)
	if q.Ban.Lockout { // The steps before it may be forgotten by now, but its length shows them.
		r.ban.steps = max(r.ban.steps, slices.Index(q.Ban.Steps, length)+1)
	}
}

func (r *record) stepsTaken(now int64) int {
	if r.ban == nil || r.ban.stepsUntil <= now {
		return 0
	}
	return r.ban.steps
}

func (r *record) startBan(q *store.Quota, until, now int64) {
	next := &ban{until: until, pausedUntil: max(until, r.count.emptyAt()), stepsUntil: longAgo}
	if q.Ban.Lockout {
		next.steps = r.stepsTaken(now) + 1
		next.stepsUntil = until + q.Key.Window.Milliseconds()
		next.pausedUntil = until
		r.emptyThrough(until-1, now)
	}
	r.ban = next
}

// movePause makes a pause last until the count, as it is now, has emptied.
func (r *record) movePause(q *store.Quota, now int64) {
	if q.Ban != nil && r.ban != nil && r.ban.pausedUntil > now {
		r.ban.pausedUntil = max(r.ban.until, r.count.emptyAt())
	}
}

func (r *record) endPause(q *store.Quota) {
	if q.Ban != nil && r.ban != nil {
		r.ban.pausedUntil = longAgo
	}
}

// liftBans lifts the count's own ban, and those that it has inherited.
func (r *record) liftBans() {
	for other := range r.namesakes() {
		if other.ban != nil {
			other.ban.private = true
		}
	}
	r.ban = nil
}
