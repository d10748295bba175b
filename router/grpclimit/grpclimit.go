// Package grpclimit enforces a limiter's policy in a gRPC server. A method's route
// is "POST /pkg.Service/Method", and "/pkg.Service/" covers a whole service.
//
// A refusal is ResourceExhausted, with QuotaFailure and RetryInfo details and the
// trailer grpc-retry-pushback-ms. If waiting cannot help there is no RetryInfo, and
// the pushback is negative, which stops a client's retries. An outage under
// OutageDeny is Unavailable. Options.Skip, OnLimited and OnError are for HTTP only.
//
// Quota.Statuses goes by the HTTP status that google.rpc.Code gives a handler's
// code, such as 401 for Unauthenticated. Once the client has gone or its deadline
// has passed there is no status, so the charge stays.
package grpclimit

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/adapt"
)

// CallFunc says who is calling, usually from what authentication put in the context.
// It may be nil. The blanks of its Call come from the key functions in Options, which
// see a POST request with the RPC's context, its metadata as headers and its peer as
// RemoteAddr. A blank Route becomes the method's, and AllRoutes is always set.
//
// An error fails the RPC, unless its method is exempt. The client gets the error's gRPC
// code, or else Internal, and never its text. Interceptors further out can unwrap it.
// The same goes for the error of a key function.
type CallFunc func(context.Context) (ratelimit.Call, error)

// Unary returns an interceptor that decides each call. Install it after authentication.
func Unary(l *ratelimit.Limiter, call CallFunc) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
		err = serve(ctx, l, call, info.FullMethod, func(ctx context.Context) (err error) {
			resp, err = handler(ctx, req)
			return err
		})
		return resp, err
	}
}

// Stream returns an interceptor that decides each stream once, as it opens. A
// stream holds its in-flight slots until its handler returns.
func Stream(l *ratelimit.Limiter, call CallFunc) grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return serve(ss.Context(), l, call, info.FullMethod, func(ctx context.Context) error {
			return handler(srv, &stream{ss, ctx})
		})
	}
}

// stream gives a handler the context in which SetCost and SetStatus work.
type stream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *stream) Context() context.Context { return s.ctx }

// serve decides an RPC and runs its handler, whose error it returns as it is.
func serve(ctx context.Context, l *ratelimit.Limiter, call CallFunc, method string, handler func(context.Context) error) error {
	if ctx.Err() != nil {
		return failure(ctx, ctx.Err())
	}
	c, err := call.complete(ctx, method)
	rpc := &adapt.RPC{Err: err}
	d, goOn := l.Check(rpc, request(ctx, method), c)
	switch {
	case goOn && rpc.Context == nil: // The method is exempt, or the call is charged already.
		return handler(ctx)
	case rpc.Err != nil:
		return failure(ctx, rpc.Err)
	case !goOn:
		return refusal(ctx, d)
	}
	defer rpc.End()

	var ran bool
	var handlerErr error
	err = l.Run(rpc.Context, d, func(ctx context.Context) error {
		ran = true
		handlerErr = handler(ctx)
		if handlerErr != nil {
			return handlerError{handlerErr}
		}
		// A success that the client did not wait for has no status.
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			return context.DeadlineExceeded
		}
		return ctx.Err()
	})
	if !ran {
		return failure(ctx, err)
	}
	return handlerErr
}

// complete returns the Call of an RPC. After an error that names only the method.
func (f CallFunc) complete(ctx context.Context, method string) (c ratelimit.Call, err error) {
	if f != nil {
		c, err = f(ctx)
	}
	if c.Route == "" || err != nil {
		c.Route = "POST " + method
	}
	c.AllRoutes = true
	return c, err
}

// request returns an RPC as key functions see it.
func request(ctx context.Context, method string) *http.Request {
	md, _ := metadata.FromIncomingContext(ctx)
	r := adapt.Request(ctx, method, md)
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return r
	}
	r.RemoteAddr = p.Addr.String()
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
		r.TLS = &info.State
	}
	return r
}
