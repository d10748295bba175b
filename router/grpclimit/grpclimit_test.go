package grpclimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/grpclimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

const checkRoute = "POST /grpc.health.v1.Health/Check"

// retries has so short a backoff that only the pushback can make a retry succeed.
var retries = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
	"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)

func newLimiter(t *testing.T, opts *ratelimit.Options, quotas ...ratelimit.Quota) *ratelimit.Limiter {
	l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{AllRoutes: quotas}, opts)
	require.NoError(t, err)
	return l
}

func ann(context.Context) (ratelimit.Call, error) { return ratelimit.Call{User: "ann"}, nil }

// serve starts the health service behind the interceptors, and returns a client.
func serve(t *testing.T, l *ratelimit.Limiter, call grpclimit.CallFunc, opts ...grpc.DialOption) healthpb.HealthClient {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(l, call)), grpc.StreamInterceptor(grpclimit.Stream(l, call)))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return healthpb.NewHealthClient(conn)
}

// check makes a unary call, and returns its status and pushback.
func check(t *testing.T, client healthpb.HealthClient) (*status.Status, []string) {
	var trailer metadata.MD
	_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	return status.Convert(err), trailer.Get("grpc-retry-pushback-ms")
}

// watch opens a stream that lasts as long as ctx, and waits for its first message.
func watch(ctx context.Context, client healthpb.HealthClient) error {
	stream, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

func TestRefusal(t *testing.T) {
	calls := make(chan ratelimit.Call, 2)
	client := serve(t, newLimiter(t, &ratelimit.Options{Observe: func(_ context.Context, e ratelimit.Event) { calls <- e.Call }},
		ratelimit.Quota{Limit: 1, Window: time.Hour, Label: "hourly"},
		ratelimit.Quota{Limit: 1, Window: time.Minute, DryRun: true},
		ratelimit.Per(9, time.Second)), ann)
	st, pushback := check(t, client)
	require.NoError(t, st.Err())
	assert.Empty(t, pushback)
	assert.Equal(t, ratelimit.Call{User: "ann", Route: checkRoute, AllRoutes: true}, <-calls)

	st, pushback = check(t, client)
	require.Equal(t, codes.ResourceExhausted, st.Code())
	require.Len(t, st.Details(), 2)
	violations := st.Details()[0].(*errdetails.QuotaFailure).GetViolations()
	require.Len(t, violations, 1)
	assert.Equal(t, "hourly", violations[0].GetQuotaId())
	assert.Equal(t, "user", violations[0].GetSubject())
	assert.Equal(t, "the limit is 1 in 1h0m0s", violations[0].GetDescription())
	wait := st.Details()[1].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
	assert.InDelta(t, time.Hour, wait, float64(time.Minute))
	assert.Equal(t, []string{fmt.Sprint((wait + time.Millisecond - 1).Milliseconds())}, pushback)
}

func TestKeyFunctionsSeeMetadataAsHeaders(t *testing.T) {
	l := newLimiter(t, &ratelimit.Options{
		IP:        ratelimit.BehindProxy("X-Forwarded-For", netip.MustParsePrefix("127.0.0.0/8")),
		User:      ratelimit.Header("X-User"),
		Skip:      func(*http.Request) bool { return true },
		OnLimited: func(http.ResponseWriter, *http.Request, ratelimit.Decision) { t.Error("OnLimited is for HTTP") },
	}, ratelimit.Per(1, time.Hour))
	client := serve(t, l, nil)
	for _, caller := range [][]string{{"x-forwarded-for", "203.0.113.1"}, {"x-forwarded-for", "203.0.113.2"}, {"x-user", "ann"}, {"x-user", "bob"}} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), caller...)
		for _, want := range []codes.Code{codes.OK, codes.ResourceExhausted} {
			_, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
			assert.Equal(t, want, status.Code(err), caller)
		}
	}
}

func TestAnExemptMethodNeedsNoCaller(t *testing.T) {
	l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Exempt: []string{checkRoute}}, nil)
	require.NoError(t, err)
	client := serve(t, l, func(context.Context) (ratelimit.Call, error) {
		return ratelimit.Call{Route: checkRoute}, status.Error(codes.Unauthenticated, "no token")
	})
	st, _ := check(t, client)
	require.NoError(t, st.Err())
	assert.Equal(t, codes.Unauthenticated, status.Code(watch(t.Context(), client)))
}

func TestTheCauseOfInternalIsLogged(t *testing.T) {
	var log strings.Builder
	l := newLimiter(t, &ratelimit.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, ratelimit.Per(1, time.Hour))
	_, err := grpclimit.Unary(l, nil)(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: "/pkg.Service/Method"}, nil)
	assert.Equal(t, codes.Internal, status.Code(err))
	assert.Contains(t, log.String(), "no identity")
}

func TestABlockUntil9999HasALongPushback(t *testing.T) {
	block := ratelimit.Override{Key: "ann", Block: true, Until: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{Overrides: []ratelimit.Override{block}}, nil)
	require.NoError(t, err)
	_, pushback := check(t, serve(t, l, ann))
	assert.Equal(t, []string{"2147483647"}, pushback)
}

func TestClientObeysThePushback(t *testing.T) {
	const window = 400 * time.Millisecond
	client := serve(t, newLimiter(t, nil, ratelimit.Per(1, window)), nil, retries)
	start := time.Now()
	for range 2 {
		st, _ := check(t, client)
		require.NoError(t, st.Err())
	}
	require.NoError(t, watch(t.Context(), client))
	assert.Greater(t, time.Since(start), 2*window-10*time.Millisecond)
}

func TestClientDoesNotRetryWhenWaitingCannotHelp(t *testing.T) {
	for _, p := range []ratelimit.Policy{
		{Routes: map[string][]ratelimit.Quota{"/grpc.health.v1.Health/": {ratelimit.Per(ratelimit.Closed, time.Hour)}}},
		{Overrides: []ratelimit.Override{{Key: "ann", Block: true}}},
	} {
		var attempts atomic.Int64
		l, err := ratelimit.New(memstore.New(nil), p, &ratelimit.Options{Observe: func(context.Context, ratelimit.Event) { attempts.Add(1) }})
		require.NoError(t, err)
		st, pushback := check(t, serve(t, l, ann, retries))
		assert.Equal(t, codes.ResourceExhausted, st.Code())
		assert.Equal(t, []string{"-1"}, pushback)
		require.Len(t, st.Details(), 1)
		assert.Len(t, st.Details()[0].(*errdetails.QuotaFailure).GetViolations(), 1)
		assert.EqualValues(t, 1, attempts.Load())
	}
}

func TestStreamHoldsItsSlot(t *testing.T) {
	client := serve(t, newLimiter(t, nil, ratelimit.Quota{Limit: 1, InFlight: true}), nil)
	ctx, end := context.WithCancel(t.Context())
	require.NoError(t, watch(ctx, client))
	assert.Equal(t, codes.ResourceExhausted, status.Code(watch(t.Context(), client)))
	end()
	assert.Eventually(t, func() bool { return watch(t.Context(), client) == nil }, 10*time.Second, 5*time.Millisecond)
}

type brokenStore struct{ store.Store }

func (brokenStore) Take(context.Context, store.Mode, []store.Charge) ([]store.Answer, error) {
	return nil, errors.New("secret")
}

func TestFailuresHideTheirText(t *testing.T) {
	l, err := ratelimit.New(brokenStore{memstore.New(nil)},
		ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(1, time.Hour)}, Outage: ratelimit.OutageDeny},
		&ratelimit.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	for _, c := range []struct {
		call     ratelimit.Call
		err      error
		want     codes.Code
		pushback []string
	}{
		{want: codes.Unavailable, pushback: []string{"1000"}},
		{call: ratelimit.Call{Keys: map[string]string{"secret": "x"}}, want: codes.Internal},
		{err: errors.New("secret"), want: codes.Internal},
		{err: status.Error(codes.Unauthenticated, "secret"), want: codes.Unauthenticated},
	} {
		st, pushback := check(t, serve(t, l, func(context.Context) (ratelimit.Call, error) { return c.call, c.err }))
		assert.Equal(t, c.want, st.Code())
		assert.Equal(t, c.pushback, pushback)
		assert.NotContains(t, st.Proto().String(), "secret")
	}
}

// counted reports whether a quota for one status keeps the charge of a handler.
func counted(ctx context.Context, t *testing.T, code string, handler func(context.Context) error) bool {
	intercept := grpclimit.Unary(newLimiter(t, nil, ratelimit.Quota{Limit: 1, Window: time.Hour, Statuses: []string{code}}), ann)
	info := &grpc.UnaryServerInfo{FullMethod: "/pkg.Service/Method"}
	var want error
	_, err := intercept(ctx, nil, info, func(ctx context.Context, _ any) (any, error) { want = handler(ctx); return nil, want })
	assert.Equal(t, want, err, "the handler's error is returned as it is")
	_, err = intercept(t.Context(), nil, info, func(context.Context, any) (any, error) { return nil, nil })
	return err != nil
}

func TestCodesCountAsHTTPStatuses(t *testing.T) {
	statuses := map[error]string{errors.New("plain"): "500", context.DeadlineExceeded: "504",
		fmt.Errorf("wrapped: %w", status.Error(codes.NotFound, "")): "404"}
	for code, want := range []string{"200", "499", "500", "400", "504", "404", "409", "403", "429", "400", "409", "400", "501", "500", "503", "500", "401"} {
		statuses[status.Error(codes.Code(code), "")] = want
	}
	for err, want := range statuses {
		handler := func(context.Context) error { return err }
		assert.True(t, counted(t.Context(), t, want, handler), err)
		assert.False(t, counted(t.Context(), t, "418", handler), err)
	}
}

func TestSetStatusWins(t *testing.T) {
	assert.True(t, counted(t.Context(), t, "401", func(ctx context.Context) error {
		ratelimit.SetStatus(ctx, 401)
		return status.Error(codes.NotFound, "")
	}))
}

func TestNoStatusOnceTheClientHasGone(t *testing.T) {
	for _, err := range []error{nil, status.Error(codes.Canceled, "")} {
		ctx, hangUp := context.WithCancel(t.Context())
		assert.True(t, counted(ctx, t, "401", func(context.Context) error { hangUp(); return err }))
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		assert.True(t, counted(ctx, t, "401", func(context.Context) error { <-ctx.Done(); return err }))
		cancel()
	}
}

func TestABucketsBurstIsNotToldAsItsRate(t *testing.T) {
	client := serve(t, newLimiter(t, nil, ratelimit.Quota{Limit: 5, Window: time.Hour, Burst: 1}), ann)
	check(t, client)
	st, _ := check(t, client)
	require.NotEmpty(t, st.Details())
	assert.Equal(t, "the limit is 1 in a burst", st.Details()[0].(*errdetails.QuotaFailure).GetViolations()[0].GetDescription())
}
