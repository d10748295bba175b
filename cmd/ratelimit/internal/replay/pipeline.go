package replay

import (
	"context"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// A batch is full at this many requests, or this many bytes of their text.
const (
	batchRequests = 512
	batchText     = 64 << 10
)

// queuedBatches is how far one goroutine may run ahead of the next.
const queuedBatches = 8

// policyError is a failure that is the policy's fault. All others are the usage's.
type policyError struct{ error }

// replay runs the logs through the service. Reading, deciding and tallying each have a
// goroutine, to use several cores. If ctx ends, replay does not wait for the reading,
// since a read from a pipe cannot be interrupted.
func (r *run) replay(ctx context.Context, logs []accesslog.File, fields accesslog.Fields) (accesslog.Summary, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	read, decided := make(chan []outcome, queuedBatches), make(chan []outcome, queuedBatches)
	unused := make(chan []outcome, 2*queuedBatches+3) // has room for every batch: those queued, and one in each goroutine

	var summary accesslog.Summary
	go func() {
		defer close(read)
		var err error
		if summary, err = r.readBatches(ctx, logs, fields, unused, read); err != nil {
			fail(err)
		}
	}()
	go func() {
		defer close(decided)
		for batch := range read {
			if err := r.decide(batch); err != nil {
				fail(policyError{err})
				return
			}
			if send(ctx, decided, batch) != nil {
				return
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return accesslog.Summary{}, context.Cause(ctx)
		case batch, more := <-decided:
			if !more {
				if err := context.Cause(ctx); err != nil {
					return accesslog.Summary{}, err
				}
				return summary, nil
			}
			for i := range batch {
				r.add(&batch[i])
			}
			unused <- batch[:0]
		}
	}
}

func (r *run) readBatches(
	ctx context.Context, logs []accesslog.File, fields accesslog.Fields, unused <-chan []outcome, to chan<- []outcome,
) (accesslog.Summary, error) {
	var batch []outcome
	text := 0
	summary, err := accesslog.Merge(logs, fields, func(req *accesslog.Request) error {
		batch, text = append(batch, outcome{request: *req, client: newClient(req, r.ipv6Prefix)}), text+req.TextSize()
		if len(batch) < batchRequests && text < batchText {
			return nil
		}
		err := send(ctx, to, batch)
		select {
		case batch = <-unused:
		default:
			batch = nil
		}
		text = 0
		return err
	})
	if err != nil {
		return summary, err
	}
	return summary, send(ctx, to, batch)
}

func (r *run) decide(batch []outcome) (err error) {
	for i := range batch {
		o := &batch[i]
		if o.decision, err = r.service.serve(&o.request, o.client); err != nil {
			return err
		}
	}
	return nil
}

func send(ctx context.Context, to chan<- []outcome, batch []outcome) error {
	select {
	case to <- batch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
