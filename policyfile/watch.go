package policyfile

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/rules"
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
	(&Watcher{Path: path, Limiter: l, Logger: logger}).Run(ctx)
}

// Watcher is [Watch] with a report of each attempt to apply the file.
type Watcher struct {
	Path    string
	Limiter *ratelimit.Limiter
	Logger  *slog.Logger // nil means slog.Default
	// OnReload, if set, is called after the first reading and after each change,
	// on Run's goroutine. Its argument is nil if the file is now in force.
	OnReload func(error)
}

// reading is what a poll has found.
type reading struct{ content, failure string }

// Run watches the file as [Watch] does, and returns when ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var seen reading
	var handled *reading
	for stood := 0; ; stood++ {
		data, err := policytext.Read(w.Path)
		now := reading{content: string(data)}
		if err != nil {
			now.failure = err.Error()
		}
		if now != seen {
			seen = now
			stood = 0
		}
		if stood == settledAfter && (handled == nil || *handled != now) {
			if err == nil {
				err = w.apply(data)
			}
			w.report(ctx, err, handled == nil)
			handled = &now
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) report(ctx context.Context, err error, first bool) {
	logger := cmp.Or(w.Logger, slog.Default()).With("path", w.Path)
	if err != nil {
		logger.ErrorContext(ctx, "ratelimit: policy file refused; the old policy stays", "cause", err.Error())
	} else if !first {
		logger.InfoContext(ctx, "ratelimit: policy file reloaded")
	}
	if w.OnReload != nil {
		w.OnReload(err)
	}
}

func (w *Watcher) apply(data []byte) error {
	d, err := policytext.Parse(w.Path, data, rules.Standalone())
	if err != nil {
		return err
	}
	return d.Locate(w.Limiter.SetPolicy(d.Policy))
}
