package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	// A round writes so many counts at once. The next waits as long as this one took, which
	// leaves the store at least half of its time for decisions. Shutdown does not wait.
	countsInRound      = 64
	countsInShutdown   = 512
	shortestPause      = time.Millisecond
	visitsInShardRound = 64

	// While nothing can be written, rounds grow from idlePause to stuckPause apart. That keeps
	// the probes going, and a probe that succeeds starts a round at once. After patience a
	// Guard that may have been thrown away looks only every longestPause.
	idlePause    = 100 * time.Millisecond
	stuckPause   = probeFor / 2
	patience     = time.Hour
	longestPause = time.Minute

	// writeTimeout is the least time that a write has which no request waits for.
	writeTimeout = time.Second
	logEvery     = 10 * time.Second
)

// writer writes the backlogs in rounds. It runs on a timer, and only while there are any.
type writer struct {
	shutdowns atomic.Int32 // calls of Shutdown in progress

	mu      sync.Mutex
	timer   *time.Timer
	due     time.Time // of the next round; zero if none is
	running bool

	// These belong to the round that is running.
	nextShard        int
	progress, logged time.Time
}

// writeWithin sees to it that a round starts within a time.
func (g *Guard) writeWithin(d time.Duration) {
	w := &g.writer
	due := time.Now().Add(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.due.IsZero() && !w.due.After(due) || !g.hasWork() {
		return
	}
	w.due = due
	switch {
	case w.running: // it sets the timer when it ends
	case w.timer == nil:
		w.timer = time.AfterFunc(d, g.round)
	default:
		w.timer.Reset(d)
	}
}

func (g *Guard) hasWork() bool {
	m := &g.memory
	return m.bytes.Load() > 0 || m.unanswered.Load() > 0 || m.overflowed.Load() > 0
}

func (g *Guard) round() {
	w := &g.writer
	w.mu.Lock()
	if w.running {
		w.mu.Unlock()
		return
	}
	w.running = true
	w.due = time.Time{}
	w.mu.Unlock()

	start := time.Now()
	wrote := g.writeSome()
	pause := w.pauseAfter(start, wrote)
	if g.memory.bytes.Load() == 0 || time.Since(w.logged) >= logEvery {
		if g.logDropped() {
			w.logged = time.Now()
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = false
	if !w.due.IsZero() && !wrote {
		pause = min(pause, time.Until(w.due))
	}
	w.due = time.Time{}
	if !g.hasWork() {
		w.progress = time.Time{}
		return
	}
	w.due = time.Now().Add(pause)
	w.timer.Reset(pause)
}

func (w *writer) pauseAfter(start time.Time, wrote bool) time.Duration {
	if wrote || w.progress.IsZero() {
		w.progress = time.Now()
	}
	hurried := w.shutdowns.Load() > 0
	switch stuck := time.Since(w.progress); {
	case wrote && hurried:
		return 0
	case wrote:
		return max(shortestPause, time.Since(start))
	case hurried:
		return idlePause
	case stuck > patience:
		return longestPause
	default:
		return min(max(stuck, idlePause), stuckPause)
	}
}

// writeSome writes the backlogs of some counts, and reports whether any got through.
func (g *Guard) writeSome() (wrote bool) {
	most := countsInRound
	if g.writer.shutdowns.Load() > 0 {
		most = countsInShutdown
	}
	var counts []dueCount
	for range shards {
		if len(counts) >= most {
			break
		}
		g.writer.nextShard = (g.writer.nextShard + 1) % shards
		counts = g.appendDue(counts, &g.memory.shards[g.writer.nextShard], most)
	}

	ctx, cancel := context.WithTimeout(context.Background(), max(g.config.Timeout, writeTimeout))
	defer cancel()
	var wg sync.WaitGroup
	var succeeded atomic.Bool
	for _, count := range counts {
		wg.Go(func() {
			if g.catchUp(ctx, count.id, &count.key) == nil {
				succeeded.Store(true)
			}
		})
	}
	wg.Wait()
	return succeeded.Load()
}

type dueCount struct {
	id  countID
	key store.Key
}

// appendDue appends counts of a shard that have something to write to a server that is
// well. On its way it drops what has expired.
func (g *Guard) appendDue(counts []dueCount, s *shard, most int) []dueCount {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := g.now()
	for _, backlogs := range [...]map[countID]*backlog{s.billed, s.passing} {
		visits := 0
		for id, b := range backlogs {
			visits++
			if visits > visitsInShardRound || len(counts) >= most {
				break
			}
			g.memory.tidy(b, now)
			if b.due() && (!g.failing() || g.breaker.ready(g.server(b.Key.Owner))) {
				counts = append(counts, dueCount{id, b.Key})
			}
		}
	}
	return counts
}

// due reports whether a backlog that has been tidied has anything that can be written now.
func (b *backlog) due() bool {
	if b.writing != nil {
		return false
	}
	for _, o := range b.orders {
		if !o.out {
			return true
		}
	}
	for _, e := range b.entries {
		if !e.is(out) {
			return true
		}
	}
	return false
}

// logDropped logs by how many units the store may differ from what was served, and reports whether it has.
func (g *Guard) logDropped() bool {
	unanswered := g.memory.unanswered.Swap(0)
	if unanswered > 0 {
		g.config.Logger().Warn("ratelimit: replies were lost, so counts may be too high or too low by this many units in all", "dropped", unanswered)
	}
	overflowed := g.memory.overflowed.Swap(0)
	if overflowed > 0 {
		g.config.Logger().Warn("ratelimit: the backlog was full, so this many units will not be written", "dropped", overflowed)
	}
	return unanswered+overflowed > 0
}
