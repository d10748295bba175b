package replay

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// input is the logs of a replay, and how much of them has been read.
type input struct {
	logs    []accesslog.File
	opened  []*os.File
	infos   []os.FileInfo
	size    int64
	unsized bool // some log is a pipe
	read    atomic.Int64
}

// open opens the named logs, where "-" is stdin. A file that is named twice is read
// once. The names are sorted, so that their order does not change the result.
func (in *input) open(names []string, stdin io.Reader) error {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name == "-" {
			in.logs, in.unsized = append(in.logs, accesslog.File{Name: "stdin", Reader: countingReader{stdin, &in.read}}), true
			continue
		}
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		in.opened = append(in.opened, f)
		info, err := f.Stat()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(in.infos, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			in.logs, in.infos = append(in.logs, accesslog.File{Name: name, Reader: countingReader{f, &in.read}}), append(in.infos, info)
			in.size, in.unsized = in.size+info.Size(), in.unsized || !info.Mode().IsRegular()
		}
	}
	return nil
}

func (in *input) close() {
	for _, f := range in.opened {
		f.Close()
	}
}

// progress says how much has been read. It may be called during the reading.
func (in *input) progress() string {
	read := in.read.Load()
	if in.unsized || in.size == 0 {
		return fmt.Sprintf("%s MB read", number(read/1e6))
	}
	return fmt.Sprintf("%s of %s MB read (%d%%)", number(read/1e6), number(in.size/1e6), min(100, 100*read/in.size))
}

type countingReader struct {
	io.Reader
	total *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.total.Add(int64(n))
	return n, err
}
