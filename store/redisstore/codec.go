package redisstore

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/store"
)

// What the script answers when it has written nothing, and may be asked again.
var (
	errExpired     = fmt.Errorf("redisstore: the call reached Redis after its deadline: %w", store.ErrNotApplied)
	errWrongPeriod = fmt.Errorf("redisstore: Redis's clock is jumping between calendar periods: %w", store.ErrNotApplied)
	errPostponed   = fmt.Errorf("redisstore: the script call had no time left for the change: %w", store.ErrNotApplied)
)

// A request is a Take, which has charges, or an Adjust, which has changes.
type request struct {
	mode     store.Mode
	charges  []store.Charge
	changes  []store.Change
	deadline int64 // in Unix milliseconds on Redis's clock, or 0 for none
}

// A result is the answers to a request, or why it has none.
type result struct {
	answers []store.Answer
	err     error
}

// maxCallWeight keeps a script call to about a millisecond. A heavier request has a call to itself.
const maxCallWeight = 64

func (r *request) weight() int { return len(r.charges) + len(r.changes) }

func (l layout) encode(args []any, requests []*request, now int64) []any { panic("unwritten") }

func (l layout) decode(reply string, requests []*request) (now int64, results []result, err error) {
	panic("unwritten")
}

func (s *Store) whileMigrating(ctx context.Context, r *request) ([]store.Answer, error) {
	panic("unwritten")
}

// appendUint appends v as a big-endian integer of width bytes.
func appendUint(b []byte, width int, v int64) []byte {
	for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
		b = append(b, byte(v>>shift))
	}
	return b
}

// uint48 reads the big-endian integer in the first six bytes.
func uint48(b string) int64 {
	return int64(b[0])<<40 | int64(b[1])<<32 | int64(b[2])<<24 | int64(b[3])<<16 | int64(b[4])<<8 | int64(b[5])
}
