//go:build !race

package e2e

const loadTimeout = timeout
