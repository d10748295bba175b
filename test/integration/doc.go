// Package integration holds only tests: those that need several of the project's
// modules, or libraries that its users should not inherit.
package integration
