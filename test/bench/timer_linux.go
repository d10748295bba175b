package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// timer sleeps to within a few dozen microseconds. On Linux an idle Go program wakes for its
// own timers up to a millisecond late, but at once for a file that has become readable.
type timer struct {
	fd   int
	file *os.File
}

func newTimer() *timer {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	must(err)
	return &timer{fd: fd, file: os.NewFile(uintptr(fd), "timer")}
}

func (t *timer) sleepUntil(at time.Time) {
	wait := time.Until(at)
	if wait <= 0 {
		return
	}
	must(unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	must(err)
}

func (t *timer) close() { must(t.file.Close()) }
