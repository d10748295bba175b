package policyfile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Reading the path again and again follows renames and swapped symlinks on every
// file system, which change notifications do not.
const (
	pollEvery = 200 * time.Millisecond
	// The start of a good file is often a good file too, so a change counts only
	// once it has stood for this many polls.
	settledAfter = 4
)

// Watch applies the file at path to l, now and whenever it changes, and returns
// when ctx ends. Usage is kept. A change takes effect within a second, once the
// file has stood still for 0.8 s; a writer that may pause longer should write
// another file and rename it.
//
// A bad or missing file is logged once, and the old policy stays. A nil logger
// means [slog.Default].
func Watch(ctx context.Context, path string, l *ratelimit.Limiter, logger *slog.Logger) {
	logger = cmp.Or(logger, slog.Default()).With("path", path)
	type reading struct{ content, failure string }
	var seen reading
	var handled *reading
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for stood := 0; ; stood++ {
		data, err := read(path)
		now := reading{content: string(data)}
		if err != nil {
			now.failure = err.Error()
		}
		if now != seen {
			seen, stood = now, 0
		}
		if stood == settledAfter && (handled == nil || *handled != now) {
			if err == nil {
				err = apply(path, data, l)
			}
			if err != nil {
				logger.ErrorContext(ctx, "ratelimit: policy file refused; the old policy stays", "cause", err.Error())
			} else if handled != nil {
				logger.InfoContext(ctx, "ratelimit: policy file reloaded")
			}
			handled = &now
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func apply(path string, data []byte, l *ratelimit.Limiter) error {
	f := newFile(path)
	p, err := f.parse(data)
	if err != nil {
		return err
	}
	f.locate(l.SetPolicy(p))
	return errors.Join(f.errs...)
}
