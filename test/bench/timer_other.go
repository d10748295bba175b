//go:build !linux

package main

import "time"

// timer is as exact as Go's timers are on this system.
type timer struct{}

func newTimer() *timer { return &timer{} }

func (*timer) sleepUntil(at time.Time) { time.Sleep(time.Until(at)) }

func (*timer) close() {}
