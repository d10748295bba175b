package replay

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/digits"
)

const progressInterval = 250 * time.Millisecond

// logNames returns the logs to read, where "-" is stdin. A file that is named twice is
// listed once. The names are sorted, so that their order does not change the result.
func logNames(given []string) ([]string, error) {
	var names []string
	bySize := map[int64][]os.FileInfo{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(given))) {
		if name == "-" {
			names = append(names, name)
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			return nil, err
		}
		seen := bySize[info.Size()]
		if !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			bySize[info.Size()] = append(seen, info)
			names = append(names, name)
		}
	}
	return names, nil
}

// read adds one log's requests. Only one file is open at a time.
func (c *command) read(ctx context.Context, log *accesslog.Log, name string) error {
	if name == "-" {
		return log.Read("stdin", watchedReader{ctx, c.stdin, &c.progress})
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return log.Read(name, watchedReader{ctx, file, &c.progress})
}

// watchedReader counts what it reads, and stops once its context has ended.
type watchedReader struct {
	ctx      context.Context
	reader   io.Reader
	progress *progress
}

func (r watchedReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.reader.Read(p)
	r.progress.bytes.Add(int64(n))
	return n, err
}

// progress is how far a replay has come. It is safe for concurrent use.
type progress struct{ bytes, requests atomic.Int64 }

// show keeps a line on a terminal up to date, until stop erases it.
func (p *progress) show(w io.Writer) (stop func()) {
	stopping := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		ticks := time.Tick(progressInterval)
		shown := ""
		for {
			select {
			case <-ticks:
				shown = fmt.Sprintf("Read %s MB, replayed %s", digits.Group(p.bytes.Load()/1e6), count(p.requests.Load(), "request"))
				fmt.Fprint(w, "\r", shown)
			case <-stopping:
				fmt.Fprintf(w, "\r%*s\r", len(shown), "")
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
