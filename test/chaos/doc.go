// Package chaos holds only tests. Four limiters share a real Redis while it and
// the network fail, and the recorded history is checked against the documented
// promise. It is a module of its own, so that users do not inherit its checker.
//
//	go test -v -long -seed 7
//
// A seed fixes the faults and each caller's plan, but not their timing.
package chaos
