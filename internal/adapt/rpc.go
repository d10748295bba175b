package adapt

import (
	"context"
	"net/http"
	"net/url"
)

// RPC takes the place of the ResponseWriter when Limiter.Check decides a call that is
// not answered in HTTP. Check then leaves the answer to its caller: it writes nothing,
// and calls none of Options.Skip, OnLimited and OnError.
type RPC struct {
	http.ResponseWriter // nil
	// Err is why the call could not be decided. If the adapter has set it, because it
	// cannot tell who is calling, Check only reports whether the route is exempt.
	Err error

	// Context is the one to run an admitted call in, and End is to be called after that.
	// They stay nil if the call may go on without a decision.
	Context context.Context
	End     func()
}

type rpcKey struct{}

// Request returns an RPC as key functions see it, with its metadata as headers.
func Request(ctx context.Context, method string, metadata map[string][]string) *http.Request {
	r := http.Request{
		Method:        http.MethodPost,
		URL:           &url.URL{Path: method},
		RequestURI:    method,
		Proto:         "HTTP/2.0",
		ProtoMajor:    2,
		Header:        make(http.Header, len(metadata)),
		Body:          http.NoBody,
		ContentLength: -1,
	}
	for name, values := range metadata {
		if name == ":authority" && len(values) > 0 {
			r.Host = values[0]
		} else {
			r.Header[http.CanonicalHeaderKey(name)] = values
		}
	}
	return r.WithContext(context.WithValue(ctx, rpcKey{}, true))
}

// IsRPC reports whether r comes from [Request].
func IsRPC(r *http.Request) bool { return r.Context().Value(rpcKey{}) != nil }
