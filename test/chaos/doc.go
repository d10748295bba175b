// Package chaos holds only tests. Four limiters share a real Redis while it and the network
// fail. One run compares Redis with what the handlers served, and another checks each
// user's history against the limits. It is a module of its own, so that users do not
// inherit its checker.
//
//	go test -v -long -seed 7
//
// A seed fixes the faults and each caller's plan, but not their timing.
package chaos
