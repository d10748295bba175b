package main

import (
	"fmt"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/gorilla/mux"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/chiroute"
	"github.com/ratelimit/ratelimit/router/gorillaroute"
	"github.com/ratelimit/ratelimit/store"
)

var routers = map[string]func(store.Store, ratelimit.Policy, ratelimit.Options) (http.Handler, *ratelimit.Limiter, error){
	"stdlib": withStdlib, "chi": withChi, "gorilla": withGorilla,
}

func withStdlib(s store.Store, policy ratelimit.Policy, opts ratelimit.Options) (http.Handler, *ratelimit.Limiter, error) {
	router := http.NewServeMux()
	opts.Route = ratelimit.MuxRoute(router)
	limiter, err := ratelimit.New(s, policy, &opts)
	if err != nil {
		return nil, nil, err
	}
	router.HandleFunc("POST /reports", reply("report queued"))
	router.HandleFunc("GET /users/{id}", reply("a user"))
	router.HandleFunc("GET /healthz", reply("ok"))
	return limiter.Handler(router), limiter, nil
}

func withChi(s store.Store, policy ratelimit.Policy, opts ratelimit.Options) (http.Handler, *ratelimit.Limiter, error) {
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
	return router, limiter, nil
}

func withGorilla(s store.Store, policy ratelimit.Policy, opts ratelimit.Options) (http.Handler, *ratelimit.Limiter, error) {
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
	return router, limiter, nil
}

func reply(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) }
}
