package integration_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func Example_connect() {
	const login = "/auth.v1.AuthService/Login"
	errorWriter := connect.NewErrorWriter()
	limiter, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{
			"POST " + login: {{Limit: 2, Window: time.Hour, By: "ip", Statuses: []string{"401"}}},
		},
	}, &ratelimit.Options{
		OnLimited: func(w http.ResponseWriter, r *http.Request, _ ratelimit.Decision) {
			_ = errorWriter.Write(w, r, connect.NewError(connect.CodeResourceExhausted, errors.New("quota exceeded")))
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	type text = wrapperspb.StringValue // in place of your generated messages
	mux := http.NewServeMux()
	mux.Handle(login, connect.NewUnaryHandlerSimple(login, func(_ context.Context, password *text) (*text, error) {
		if password.GetValue() != "right" {
			return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("wrong password"))
		}
		return wrapperspb.String("welcome"), nil
	}))
	server := httptest.NewServer(limiter.Handler(mux))
	defer server.Close()

	client := connect.NewClient[text, text](server.Client(), server.URL+login, connect.WithGRPCWeb())
	for _, password := range []string{"right", "wrong", "wrong", "right"} {
		_, err := client.CallUnary(context.Background(), connect.NewRequest(wrapperspb.String(password)))
		fmt.Println(password, err)
	}
	// Output:
	// right <nil>
	// wrong unauthenticated: wrong password
	// wrong unauthenticated: wrong password
	// right resource_exhausted: quota exceeded
}
