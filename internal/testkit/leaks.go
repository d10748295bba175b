package testkit

import (
	"log"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// lastWork bounds what a limiter still does once its test has ended: one more look at the
// overrides, probes of a failing server for 10 s, and go-redis's pauses between the attempts
// of each, which it takes even if its client is closed.
const lastWork = 30 * time.Second

// RunWithoutLeaks runs a package's tests, and fails if a goroutine of theirs does not end.
// It is for TestMain.
func RunWithoutLeaks(m *testing.M) {
	if m.Run() != 0 {
		return // the test binary exits with that code
	}
	deadline := time.Now().Add(lastWork)
	for leaks := goleak.Find(); leaks != nil; leaks = goleak.Find() {
		if time.Now().After(deadline) {
			log.Fatal(leaks)
		}
	}
}
