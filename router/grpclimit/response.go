package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/respond"
)

// refusal returns the error of a refused RPC. It names quotas, and never an identity.
func refusal(ctx context.Context, d ratelimit.Decision) error {
	var violations []*errdetails.QuotaFailure_Violation
	if d.Blocked {
		violations = append(violations, &errdetails.QuotaFailure_Violation{Description: "the caller is blocked"})
	}
	for _, u := range d.Quotas {
		if u.Exceeded && !u.DryRun && !u.Soft {
			violations = append(violations, &errdetails.QuotaFailure_Violation{
				Subject: u.By, QuotaId: cmp.Or(u.Label, u.Name, u.Route), QuotaValue: u.Limit, Description: describe(u),
			})
		}
	}
	st := status.New(codes.ResourceExhausted, "quota exceeded")
	if detailed, err := st.WithDetails(&errdetails.QuotaFailure{Violations: violations}); err == nil {
		st = detailed
	}
	return retryAfter(ctx, st, d.RetryAfter).Err()
}

func describe(u ratelimit.Usage) string {
	span := "in " + u.Window.String()
	switch {
	case u.InFlight:
		span = "at once"
	case u.Bucket:
		span = "in a burst"
	case u.Period == ratelimit.Daily:
		span = "a day"
	case u.Period == ratelimit.Weekly:
		span = "a week"
	case u.Period == ratelimit.Monthly:
		span = "a month"
	case u.Period == ratelimit.Lifetime:
		span = "in all"
	}
	if u.Banned {
		span += ", and the caller is banned for reaching it"
	}
	return fmt.Sprintf("the limit is %d %s", u.Limit, span)
}

// retryAfter tells the client how long to wait, or with a negative wait not to retry.
// It sends no header, because a client does not retry once it has received one.
func retryAfter(ctx context.Context, st *status.Status, wait time.Duration) *status.Status {
	ms := int64(-1)
	if wait >= 0 {
		// The protocol gives the pushback 32 bits, which is 24 days. RetryInfo has the whole wait.
		ms = (min(wait, math.MaxInt32*time.Millisecond) + time.Millisecond - 1).Milliseconds()
		if detailed, err := st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}); err == nil {
			st = detailed
		}
	}
	// This fails only if the RPC has ended.
	_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", strconv.FormatInt(ms, 10)))
	return st
}

const undecided = "the rate limit could not be checked"

// failure returns the error of an RPC that could not be decided.
func failure(ctx context.Context, cause error) error {
	switch {
	case ctx.Err() != nil:
		return &undecidedError{status.FromContextError(ctx.Err()), cause}
	case errors.Is(cause, ratelimit.ErrUnavailable):
		return &undecidedError{retryAfter(ctx, status.New(codes.Unavailable, undecided), time.Second), cause}
	}
	code := codes.Internal
	if st, ok := status.FromError(cause); ok && st.Code() != codes.OK {
		code = st.Code()
	}
	return &undecidedError{status.New(code, undecided), cause}
}

// undecidedError keeps its cause out of its text, which clients see, since the cause may hold an identity.
type undecidedError struct {
	status *status.Status
	cause  error
}

func (e *undecidedError) Error() string              { return e.status.String() }
func (e *undecidedError) GRPCStatus() *status.Status { return e.status }
func (e *undecidedError) Unwrap() error              { return e.cause }

// handlerError tells [ratelimit.Limiter.Run] the status of a handler's error.
type handlerError struct{ error }

// RateLimitStatus finds the code as the gRPC server does, and maps it as google.rpc.Code documents.
func (e handlerError) RateLimitStatus() int {
	st, ok := status.FromError(e.error)
	if !ok {
		st = status.FromContextError(e.error)
	}
	return respond.GRPCStatus(uint64(st.Code()))
}
