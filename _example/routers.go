package main

import (
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/gorilla/mux"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/chiroute"
	"github.com/ratelimit/ratelimit/router/gorillaroute"
	"github.com/ratelimit/ratelimit/store"
)

// wiring puts the service's routes, and the page of top callers, behind a new limiter.
type wiring func(s store.Store, policy ratelimit.Policy, opts ratelimit.Options, top http.Handler) (http.Handler, *ratelimit.Limiter, error)

var routers = map[string]wiring{"stdlib": withStdlib, "chi": withChi, "gorilla": withGorilla}

func withStdlib(s store.Store, policy ratelimit.Policy, opts ratelimit.Options, top http.Handler) (http.Handler, *ratelimit.Limiter, error) {
	router := http.NewServeMux()
	opts.Route = ratelimit.MuxRoute(router)
	limiter, err := ratelimit.New(s, policy, &opts)
	if err != nil {
		return nil, nil, err
	}
	router.HandleFunc("POST /reports", reply("report queued"))
	router.HandleFunc("GET /users/{id}", reply("a user"))
	router.HandleFunc("GET /healthz", reply("ok"))
	router.HandleFunc("POST /exports", export)
	router.HandleFunc("POST /login", checkField("password", "secret"))
	router.HandleFunc("POST /login/code", checkField("code", "123456"))
	router.HandleFunc("POST /login/send-code", reply("code sent"))
	router.HandleFunc("GET /usage", usage(limiter))
	router.Handle("GET /debug/ratelimit", top)
	return limiter.Handler(router), limiter, nil
}

func withChi(s store.Store, policy ratelimit.Policy, opts ratelimit.Options, top http.Handler) (http.Handler, *ratelimit.Limiter, error) {
	router := chi.NewRouter()
	opts.Route = chiroute.Route(router)
	limiter, err := ratelimit.New(s, policy, &opts)
	if err != nil {
		return nil, nil, err
	}
	router.Use(limiter.Handler)
	router.Post("/reports", reply("report queued"))
	router.Get("/users/{id}", reply("a user"))
	router.Get("/healthz", reply("ok"))
	router.Post("/exports", export)
	router.Post("/login", checkField("password", "secret"))
	router.Post("/login/code", checkField("code", "123456"))
	router.Post("/login/send-code", reply("code sent"))
	router.Get("/usage", usage(limiter))
	router.Method(http.MethodGet, "/debug/ratelimit", top)
	return router, limiter, nil
}

func withGorilla(s store.Store, policy ratelimit.Policy, opts ratelimit.Options, top http.Handler) (http.Handler, *ratelimit.Limiter, error) {
	router := mux.NewRouter()
	opts.Route = gorillaroute.Route(router)
	limiter, err := ratelimit.New(s, policy, &opts)
	if err != nil {
		return nil, nil, err
	}
	router.Use(limiter.Handler)
	router.HandleFunc("/reports", reply("report queued")).Methods(http.MethodPost)
	router.HandleFunc("/users/{id}", reply("a user")).Methods(http.MethodGet)
	router.HandleFunc("/healthz", reply("ok")).Methods(http.MethodGet)
	router.HandleFunc("/exports", export).Methods(http.MethodPost)
	router.HandleFunc("/login", checkField("password", "secret")).Methods(http.MethodPost)
	router.HandleFunc("/login/code", checkField("code", "123456")).Methods(http.MethodPost)
	router.HandleFunc("/login/send-code", reply("code sent")).Methods(http.MethodPost)
	router.HandleFunc("/usage", usage(limiter)).Methods(http.MethodGet)
	router.Handle("/debug/ratelimit", top).Methods(http.MethodGet)
	return router, limiter, nil
}
