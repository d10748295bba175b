//go:build race

package e2e

import "time"

// The race detector slows a crowd of callers past the default Timeout.
const loadTimeout = 10 * time.Second
