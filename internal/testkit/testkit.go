// Package testkit has what the tests of several packages need, other than servers.
package testkit

import (
	"bytes"
	"sync"
	"sync/atomic"
)

// Passing makes n attempts on so many goroutines, and returns how many passed.
func Passing(goroutines, n int, attempt func(i int) bool) int {
	var next, passed atomic.Int64
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				if attempt(int(i)) {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load())
}

// Log collects what a logger writes, and can be read meanwhile.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// Write adds to the log.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns all that has been written.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
