package main

import (
	"fmt"
	"os"
	"slices"
	"sync"
)

// run stands in for a test, so that the servers end with the program.
var run resources

type resources struct {
	mu       sync.Mutex
	cleanups []func()
}

func (*resources) Helper()                           {}
func (*resources) Fatalf(format string, args ...any) { fatalf(format, args...) }
func (*resources) Skipf(format string, args ...any)  { fatalf(format, args...) }

func (r *resources) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

func (r *resources) TempDir() string {
	dir, err := os.MkdirTemp("", "ratelimit-bench")
	must(err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r *resources) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	r.cleanups = nil
}

var failing sync.Mutex // never unlocked, so that only the first failure is reported

func fatalf(format string, args ...any) {
	failing.Lock()
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	run.release()
	os.Exit(1)
}

func must(err error) {
	if err != nil {
		fatalf("%v", err)
	}
}
