// Package memstore keeps counts in one process, and gives the same answers as
// redisstore. It suits a single instance, and tests.
package memstore

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const defaultMaxKeys = 100_000

// Options configures a Store.
type Options struct {
	// MaxKeys bounds the number of counts; 0 or less means 100,000. Past it the
	// least recently used count is forgotten, and its caller starts from zero.
	MaxKeys int
}

// Store is a [store.Store] in memory. A count takes about 300 bytes, plus 16
// for each of at most 1,100 entries. The Store starts no goroutine: later calls
// free expired counts. No call waits, so contexts are ignored.
type Store struct {
	start time.Time

	mu    sync.Mutex
	table table
}

// New returns an empty Store. A nil opts means the defaults.
func New(opts *Options) *Store {
	s := &Store{start: time.Now()}
	s.table.counts = map[store.Key]*count{}
	s.table.maxKeys = defaultMaxKeys
	if opts != nil && opts.MaxKeys > 0 {
		s.table.maxKeys = opts.MaxKeys
	}
	return s
}

// now is Unix milliseconds on the monotonic clock, so it never steps back.
func (s *Store) now() int64 { return s.start.Add(time.Since(s.start)).UnixMilli() }

// open returns the key's count. A new one joins the table when it is charged.
func (s *Store) open(key store.Key, now int64) *count {
	c := s.table.get(key)
	if c == nil {
		return &count{key: key, log: log{window: key.Window.Milliseconds()}}
	}
	c.expire(now)
	return c
}

func (s *Store) add(c *count, now, units, limit int64) store.Receipt {
	if units == 0 {
		return store.Receipt{}
	}
	if len(c.entries) == 0 {
		c.log = log{window: c.window, epoch: rand.Uint64()}
	}
	if c.recent == nil {
		c.due = now + c.window
		s.table.insert(c)
	}
	return c.add(now, units, limit)
}

// Take implements [store.Store].
func (s *Store) Take(_ context.Context, req store.TakeRequest) (store.TakeResult, error) {
	res := store.TakeResult{Allowed: req.Mode != store.Refuse, Counts: make([]store.Count, len(req.Charges))}
	counts := make([]*count, 0, store.MaxCharges)

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for i, ch := range req.Charges {
		counts = append(counts, s.open(ch.Key, now))
		if ch.Limit == 0 || counts[i].used()+ch.Cost > ch.Limit {
			res.Counts[i].Exceeded = true
			res.Allowed = res.Allowed && ch.DryRun
		}
	}
	for i, ch := range req.Charges {
		c, out := counts[i], &res.Counts[i]
		if req.Mode == store.Decide && res.Allowed && !out.Exceeded {
			out.Receipt = s.add(c, now, ch.Cost, ch.Limit)
		} else {
			if req.Mode != store.Peek && ch.CountDenied {
				s.countDenied(c, now, ch)
			}
			out.Wait = c.wait(now, ch.Cost, ch.Limit)
		}
		out.Used, out.ResetAfter = c.used(), c.resetAfter(now, ch.Limit)
		c.compact()
	}
	s.table.tidy(now)
	return res, nil
}

func (s *Store) countDenied(c *count, now int64, ch store.Charge) {
	units := min(ch.Cost, ch.Limit)
	s.add(c, now, units, ch.Limit)
	if over := min(units, c.used()-ch.Limit); over > 0 {
		c.shed(over)
	}
}

// Adjust implements [store.Store].
func (s *Store) Adjust(_ context.Context, req store.AdjustRequest) (store.AdjustResult, error) {
	res := store.AdjustResult{Receipts: make([]store.Receipt, len(req.Changes))}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for i, ch := range req.Changes {
		if c := s.open(ch.Key, now); ch.Delta < 0 {
			c.refund(ch.Receipt, -ch.Delta)
		} else {
			res.Receipts[i] = s.add(c, now, ch.Delta, ch.Limit)
			c.compact()
		}
	}
	s.table.tidy(now)
	return res, nil
}

// Reset implements [store.Store].
func (s *Store) Reset(_ context.Context, req store.ResetRequest) (store.ResetResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range req.Keys {
		if c := s.table.counts[key]; c != nil {
			s.table.remove(c)
		}
	}
	return store.ResetResult{}, nil
}

// List implements [store.Store]. It returns a single page.
func (s *Store) List(_ context.Context, req store.ListRequest) (store.ListResult, error) {
	var res store.ListResult

	s.mu.Lock()
	defer s.mu.Unlock()
	seen := 0
	for key := range s.table.counts {
		if key.Owner == req.Owner {
			res.Keys = append(res.Keys, key)
		}
		// Let decisions through. A map may be changed between the steps of a range.
		if seen++; seen%1000 == 0 {
			s.mu.Unlock()
			s.mu.Lock()
		}
	}
	return res, nil
}
