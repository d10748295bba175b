package redisstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// While a slot of a Cluster migrates, Redis refuses a script that names several keys unless
// all of them exist on one node. A count's side keys often do not exist, so then each key gets
// calls of its own, and lua/apart.lua stands in for the others:
//
//  1. The side keys are read.
//  2. The record runs on the count's key, which decides it in one atomic step.
//  3. For each side key that it would have written, it runs again on that key, with the same
//     time, epoch and old count. So it does the same, on top of what others have written since.

// sideKeysTimeout bounds step 3, which goes on after the caller has gone.
const sideKeysTimeout = 2 * time.Second

// apart is one run of a record on one of its keys.
type apart struct {
	keys   []string
	values []string // of all keys; that of the real one is ignored
	real   int      // index in keys
	epoch  int64
	time   int64 // to go by in place of Redis's, or 0

	// The reply sets the rest.
	ranAt    int64
	oldValue string // of the real key
	written  byte   // a bit for each other key
}

func (a *apart) appendArguments(args []any, input []byte) []any {
	args = append(args, 1, []byte(a.keys[a.real]), input, a.real+1, a.time, len(a.keys))
	for _, value := range a.values {
		args = append(args, []byte(value))
	}
	return args
}

func (a *apart) readTrailer(now int64, trailer string) error {
	if trailer == "" {
		return errBadReply
	}
	a.ranAt = now
	a.written = trailer[0]
	a.oldValue = trailer[1:]
	return nil
}

// whileMigrating makes a request on one count, with a call for each of its keys.
func (s *Store) whileMigrating(ctx context.Context, r *request) ([]store.Answer, error) {
	done := make(chan result, 1)
	go func() {
		answers, err := s.eachApart(ctx, r)
		done <- result{answers, err}
	}()
	wait := func() ([]store.Answer, error) {
		res := <-done
		return res.answers, res.err
	}
	select {
	case res := <-done:
		return res.answers, res.err
	case <-ctx.Done():
		return nil, &store.Late{Wait: wait}
	}
}

func (s *Store) eachApart(ctx context.Context, r *request) ([]store.Answer, error) {
	if len(r.charges) > 0 {
		return s.runApart(ctx, *r)
	}
	answers := make([]store.Answer, len(r.changes))
	var failure error
	for i := range r.changes {
		if failure == nil {
			one, err := s.runApart(ctx, request{changes: r.changes[i : i+1]})
			if err != nil && (i == 0 || !errors.Is(err, store.ErrNotApplied)) {
				return nil, err
			}
			copy(answers[i:], one)
			failure = errors.Join(err, answers[i].Err)
		}
		answers[i].Err = failure
	}
	return answers, nil
}

// runApart makes a request that has one record.
func (s *Store) runApart(ctx context.Context, r request) ([]store.Answer, error) {
	key := r.quotaOf(0).Key
	parts := slices.Collect(partsOf(r.sidesOf(0)))
	base := apart{epoch: rand.Int64(), values: make([]string, len(parts))}
	for _, p := range parts {
		base.keys = append(base.keys, s.layout.key(key, p))
	}

	for i := 1; i < len(parts); i++ {
		// A peek writes nothing, and brings the old value as any run does.
		peek := request{mode: store.Peek, charges: []store.Charge{{Quota: store.Quota{Key: key}}}}
		_, run, err := s.runOn(ctx, peek, base, i)
		if err != nil {
			return nil, notApplied{err}
		}
		base.values[i] = run.oldValue
	}

	answers, run, err := s.runOn(ctx, r, base, 0)
	if err != nil {
		return nil, err
	}
	base.values[0] = run.oldValue
	base.time = run.ranAt

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sideKeysTimeout)
	defer cancel()
	for i, p := range parts {
		if run.written&(1<<i) == 0 {
			continue
		}
		// The count has been written, so the answer stands even if this fails.
		again, _, err := s.runOn(ctx, r, base, i)
		if p == ledgerPart {
			answers[0].Alerts = 0 // Only the run on the ledger fires each alert once.
			if err == nil {
				answers[0].Alerts = again[0].Alerts
			}
		}
	}
	return answers, nil
}

// runOn runs a request on one of the keys, and waits for a late reply.
func (s *Store) runOn(ctx context.Context, r request, run apart, key int) ([]store.Answer, *apart, error) {
	run.real = key
	run.values = slices.Clone(run.values) // A failed call may still be reading them.
	r.apart = &run
	r.deadline = 0
	answers, err := s.run(ctx, &r)
	if late, ok := errors.AsType[*store.Late](err); ok {
		answers, err = late.Wait()
	}
	return answers, &run, err
}
