package accesslog

import (
	"cmp"
	"errors"
	"io"
	"slices"
)

const blockLines = 256

// Summary says what [Merge] left out.
type Summary struct {
	// Unreadable counts the lines that are not blank and hold no request.
	Unreadable      int64
	FirstUnreadable *BadLine
	// Late counts the requests that were too far out of order.
	Late int64
}

// Merge gives the requests of all files to yield in order of time, until that returns
// an error. The files may overlap and come in any order. Requests of the same
// instant in one file keep their order. A file that has lines but no request is an error.
//
// Merge holds ReorderLines requests, and 512 more for each file. A request is valid only during its call of yield.
func Merge(files []File, fields Fields, yield func(*Request) error) (Summary, error) {
	var all []*source
	for _, f := range files {
		reader, err := newFileReader(f, fields)
		if err != nil {
			return Summary{}, err
		}
		s := &source{fileReader: reader}
		if err := s.readBlock(); err != nil {
			return Summary{}, err
		}
		all = append(all, s)
	}

	buffer := reorderBuffer{yield: yield}
	for open := slices.Clone(all); ; {
		if open = slices.DeleteFunc(open, func(s *source) bool { return len(s.block) == 0 }); len(open) == 0 {
			break
		}
		s := slices.MinFunc(open, func(a, b *source) int { return cmp.Compare(a.earliest, b.earliest) })
		buffer.add(s.block)
		// The last block of each file may reach far ahead, and so needs room of its own.
		if err := buffer.shrink(ReorderLines + len(open)*blockLines); err != nil {
			return Summary{}, err
		}
		if err := s.readBlock(); err != nil {
			return Summary{}, err
		}
	}
	err := buffer.shrink(0)
	summary := Summary{Late: buffer.late}
	for _, s := range all {
		summary.Unreadable += s.bad
		summary.FirstUnreadable = cmp.Or(summary.FirstUnreadable, s.firstBad)
	}
	return summary, err
}

// source is a file and its next requests. Files take turns by the earliest time in
// a block, so that one line with a time far ahead does not hold its file back.
type source struct {
	*fileReader
	block    []Request
	earliest int64
	ended    bool
}

func (s *source) readBlock() error {
	s.block, s.earliest = s.block[:0], endOfTime
	for !s.ended && len(s.block) < blockLines {
		r, err := s.next()
		if s.ended = errors.Is(err, io.EOF); err == nil {
			s.block, s.earliest = append(s.block, r), min(s.earliest, r.UnixMilli)
		} else if !s.ended {
			return err
		}
	}
	return nil
}
