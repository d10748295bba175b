// Package api holds the tests of what package ratelimit promises its users. They use only
// its exported names, and most run on a fake clock, on memstore and on miniredis.
package api
