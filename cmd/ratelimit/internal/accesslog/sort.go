package accesslog

import (
	"bufio"
	"cmp"
	"compress/flate"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	// sortMemory is how many bytes of requests are sorted in memory at a time.
	sortMemory = 32 << 20
	// requestSize is about what a request takes in memory, besides its text.
	requestSize = 160
	// maxMerged is how many runs are read at once. Each takes up to 300 KB.
	maxMerged = 64
)

// sorter is a stable external merge sort. Whenever its memory is full it writes a sorted
// run to a temporary file, compressed so that this is no larger than gzipped logs are.
type sorter struct {
	memory int // the bound on size
	held   []*Request
	size   int
	file   *os.File
	runs   []*io.SectionReader // in the order of the input
}

// source gives requests to yield in order of time, until that returns an error.
type source func(yield func(Request) error) error

func (s *sorter) add(r Request) error {
	s.held = append(s.held, &r)
	s.size += requestSize + r.textSize()
	if s.size < s.memory {
		return nil
	}
	return s.spill()
}

// each is the source of everything that was added.
func (s *sorter) each(yield func(Request) error) error {
	if s.file == nil {
		return s.drain(yield)
	}
	if err := s.spill(); err != nil {
		return err
	}
	for len(s.runs) > maxMerged {
		runs := s.runs
		s.runs = nil
		for group := range slices.Chunk(runs, maxMerged) {
			if err := s.writeRun(merge(group)); err != nil {
				return err
			}
		}
	}
	return merge(s.runs)(yield)
}

// drain is the source of the requests in memory, and forgets them.
func (s *sorter) drain(yield func(Request) error) error {
	held := s.held
	s.held = nil
	s.size = 0
	slices.SortStableFunc(held, func(a, b *Request) int { return cmp.Compare(a.UnixMilli, b.UnixMilli) })
	for _, r := range held {
		if err := yield(*r); err != nil {
			return err
		}
	}
	return nil
}

func (s *sorter) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "ratelimit-replay-")
		if err != nil {
			return sortError(err)
		}
		s.file = file
		_ = os.Remove(file.Name()) // Where an open file can be removed, not even a crash leaves it behind.
	}
	return s.writeRun(s.drain)
}

func (s *sorter) writeRun(requests source) error {
	start, err := s.file.Seek(0, io.SeekEnd)
	if err != nil {
		return sortError(err)
	}
	buffered := bufio.NewWriter(s.file)
	zipped, _ := flate.NewWriter(buffered, flate.BestSpeed) // It fails only for an unknown level.
	encoder := gob.NewEncoder(zipped)
	err = requests(func(r Request) error { return encoder.Encode(&r) })
	if err := cmp.Or(err, zipped.Close(), buffered.Flush()); err != nil {
		return sortError(err)
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return sortError(err)
	}
	s.runs = append(s.runs, io.NewSectionReader(s.file, start, end-start))
	return nil
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

func sortError(err error) error {
	return fmt.Errorf("cannot sort the logs in a temporary file; set TMPDIR to a folder with room: %w", err)
}

// cursor is a run and its next request.
type cursor struct {
	decoder *gob.Decoder
	next    Request
	ended   bool
}

func (c *cursor) advance() error {
	c.next = Request{} // gob leaves out the fields that are zero.
	err := c.decoder.Decode(&c.next)
	c.ended = errors.Is(err, io.EOF)
	if err != nil && !c.ended {
		return sortError(err)
	}
	return nil
}

// merge returns the source of several runs. Within one instant, earlier runs go first.
func merge(runs []*io.SectionReader) source {
	return func(yield func(Request) error) error {
		var cursors []*cursor
		for _, run := range runs {
			c := &cursor{decoder: gob.NewDecoder(flate.NewReader(run))}
			if err := c.advance(); err != nil {
				return err
			}
			cursors = append(cursors, c)
		}
		for {
			cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return c.ended })
			if len(cursors) == 0 {
				return nil
			}
			c := slices.MinFunc(cursors, func(a, b *cursor) int { return cmp.Compare(a.next.UnixMilli, b.next.UnixMilli) })
			if err := yield(c.next); err != nil {
				return err
			}
			if err := c.advance(); err != nil {
				return err
			}
		}
	}
}
