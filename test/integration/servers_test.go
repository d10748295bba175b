package integration_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/gorilla/mux"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/chiroute"
	"github.com/ratelimit/ratelimit/router/echo4limit"
	"github.com/ratelimit/ratelimit/router/echolimit"
	"github.com/ratelimit/ratelimit/router/ginlimit"
	"github.com/ratelimit/ratelimit/router/gorillaroute"
	"github.com/ratelimit/ratelimit/router/grpclimit"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// client calls an operation of the app as a user, and returns the HTTP status, or 0 if there is no answer.
type client func(ctx context.Context, user, operation, arg string) int

// servers holds the ways of serving the app, each written as its users would write it.
var servers = map[string]func(*testing.T, *app) client{
	"ServeMux": func(t *testing.T, a *app) client {
		router := http.NewServeMux()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: ratelimit.MuxRoute(router), User: ratelimit.Header("User")})
		for name, op := range a.operations {
			router.HandleFunc(httpRoute(name), func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(op(r.Context(), r.PathValue("arg")))
			})
		}
		return serveHTTP(t, a, a.mount(l, router))
	},
	"chi": func(t *testing.T, a *app) client {
		router := chi.NewRouter()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: chiroute.Route(router), User: ratelimit.Header("User")})
		for range a.mounts {
			router.Use(l.Handler)
		}
		router.Route("/app", func(group chi.Router) {
			for name, op := range a.operations {
				group.Post("/"+name+"/{arg}", func(w http.ResponseWriter, r *http.Request) {
					w.WriteHeader(op(r.Context(), chi.URLParam(r, "arg")))
				})
			}
		})
		return serveHTTP(t, a, router)
	},
	"gorilla": func(t *testing.T, a *app) client {
		router := mux.NewRouter()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: gorillaroute.Route(router), User: ratelimit.Header("User")})
		for range a.mounts {
			router.Use(l.Handler)
		}
		group := router.PathPrefix("/app").Subrouter()
		for name, op := range a.operations {
			group.HandleFunc("/"+name+"/{arg}", func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(op(r.Context(), mux.Vars(r)["arg"]))
			}).Methods(http.MethodPost)
		}
		return serveHTTP(t, a, router)
	},
	"gin": func(t *testing.T, a *app) client {
		router := gin.New()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: ginlimit.Route, User: ginlimit.Value("user")})
		group := router.Group("/app", func(c *gin.Context) { c.Set("user", c.GetHeader("User")) })
		for range a.mounts {
			group.Use(ginlimit.Wrap(l.Handler))
		}
		for name, op := range a.operations {
			group.POST("/"+name+"/:arg", func(c *gin.Context) { c.Status(op(c.Request.Context(), c.Param("arg"))) })
		}
		return serveHTTP(t, a, router)
	},
	"echo v5": func(t *testing.T, a *app) client {
		router := echo.New()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: echolimit.Route, User: echolimit.Value("user")})
		group := router.Group("/app", func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.Set("user", c.Request().Header.Get("User"))
				return next(c)
			}
		})
		for range a.mounts {
			group.Use(echolimit.Wrap(l.Handler))
		}
		for name, op := range a.operations {
			group.POST("/"+name+"/:arg", func(c *echo.Context) error {
				if code := op(c.Request().Context(), c.Param("arg")); code != http.StatusOK {
					return echo.NewHTTPError(code, "")
				}
				return c.NoContent(http.StatusOK)
			})
		}
		return serveHTTP(t, a, router)
	},
	"echo v4": func(t *testing.T, a *app) client {
		router := echo4.New()
		l := a.limiter(t, httpRoute, ratelimit.Options{Route: echo4limit.Route, User: echo4limit.Value("user")})
		group := router.Group("/app", func(next echo4.HandlerFunc) echo4.HandlerFunc {
			return func(c echo4.Context) error {
				c.Set("user", c.Request().Header.Get("User"))
				return next(c)
			}
		})
		for range a.mounts {
			group.Use(echo4limit.Wrap(l.Handler))
		}
		for name, op := range a.operations {
			group.POST("/"+name+"/:arg", func(c echo4.Context) error {
				if code := op(c.Request().Context(), c.Param("arg")); code != http.StatusOK {
					return echo4.NewHTTPError(code, "")
				}
				return c.NoContent(http.StatusOK)
			})
		}
		return serveHTTP(t, a, router)
	},
	"connect": serveConnect,
	"gRPC":    serveGRPC,
}

func httpRoute(operation string) string { return "POST /app/" + operation + "/{arg}" }

func rpcRoute(operation string) string { return "POST /test.App/" + operation }

func (a *app) mount(l *ratelimit.Limiter, h http.Handler) http.Handler {
	for range a.mounts {
		h = l.Handler(h)
	}
	return h
}

func (a *app) listen(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(w, r)
		a.finished <- struct{}{}
	}))
	t.Cleanup(server.Close)
	return server
}

func serveHTTP(t *testing.T, a *app, h http.Handler) client {
	server := a.listen(t, h)
	return func(ctx context.Context, user, operation, arg string) int {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/app/"+operation+"/"+arg, nil)
		if err != nil {
			return 0
		}
		r.Header.Set("User", user)
		resp, err := server.Client().Do(r)
		if err != nil {
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
}

// serveConnect is called by gRPC-Web, which sends its errors with status 200.
func serveConnect(t *testing.T, a *app) client {
	type text = wrapperspb.StringValue
	l := a.limiter(t, rpcRoute, ratelimit.Options{
		User: ratelimit.Header("User"),
		OnLimited: func(w http.ResponseWriter, r *http.Request, _ ratelimit.Decision) {
			_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connect.CodeResourceExhausted, nil))
		},
	})
	router := http.NewServeMux()
	for name, op := range a.operations {
		router.Handle(rpcRoute(name), connect.NewUnaryHandlerSimple("/test.App/"+name, func(ctx context.Context, arg *text) (*text, error) {
			if op(ctx, arg.GetValue()) == http.StatusUnauthorized {
				return nil, connect.NewError(connect.CodeUnauthenticated, nil)
			}
			return arg, nil
		}))
	}
	server := a.listen(t, a.mount(l, router))
	statuses := map[connect.Code]int{connect.CodeUnauthenticated: 401, connect.CodeResourceExhausted: 429}
	return func(ctx context.Context, user, operation, arg string) int {
		r := connect.NewRequest(wrapperspb.String(arg))
		r.Header().Set("User", user)
		_, err := connect.NewClient[text, text](server.Client(), server.URL+"/test.App/"+operation, connect.WithGRPCWeb()).CallUnary(ctx, r)
		if err != nil {
			return statuses[connect.CodeOf(err)]
		}
		return http.StatusOK
	}
}

func serveGRPC(t *testing.T, a *app) client {
	l := a.limiter(t, rpcRoute, ratelimit.Options{User: ratelimit.Header("User")})
	interceptors := []grpc.UnaryServerInterceptor{
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			defer func() { a.finished <- struct{}{} }()
			return next(ctx, req)
		},
	}
	for range a.mounts {
		interceptors = append(interceptors, grpclimit.Unary(l, nil))
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(interceptors...))
	service := grpc.ServiceDesc{ServiceName: "test.App"}
	for name, op := range a.operations {
		service.Methods = append(service.Methods, grpcMethod(name, op))
	}
	server.RegisterService(&service, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	statuses := map[codes.Code]int{codes.OK: 200, codes.Unauthenticated: 401, codes.ResourceExhausted: 429}
	return func(ctx context.Context, user, operation, arg string) int {
		ctx = metadata.AppendToOutgoingContext(ctx, "user", user)
		return statuses[status.Code(conn.Invoke(ctx, "/test.App/"+operation, wrapperspb.String(arg), new(wrapperspb.StringValue)))]
	}
}

// grpcMethod is what protoc would generate for an operation.
func grpcMethod(name string, op operation) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		arg := new(wrapperspb.StringValue)
		if err := decode(arg); err != nil {
			return nil, err
		}
		return intercept(ctx, arg, &grpc.UnaryServerInfo{FullMethod: "/test.App/" + name}, func(ctx context.Context, _ any) (any, error) {
			if op(ctx, arg.GetValue()) == http.StatusUnauthorized {
				return nil, status.Error(codes.Unauthenticated, "wrong password")
			}
			return arg, nil
		})
	}}
}
