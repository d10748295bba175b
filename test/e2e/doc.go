// Package e2e tests the whole product on real servers and processes: faults,
// Cluster, Sentinel, the example and the README. The slow tests need -long.
package e2e
