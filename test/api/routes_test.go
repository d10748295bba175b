package api_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/mux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/chiroute"
	"github.com/ratelimit/ratelimit/router/gorillaroute"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// limit builds a limiter on a Route function, and returns its middleware.
type limit func(ratelimit.KeyFunc) func(http.Handler) http.Handler

// Every app serves the same routes. Each handler answers 202 with its route's entry.
func entry(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, name, http.StatusAccepted) }
}

var entries = []string{"POST /api/login", "GET /users/{id}", "GET /orders", "GET /orders/{id}/items", "/files/", "GET /legacy/report"}

func legacy() http.Handler {
	inner := http.NewServeMux()
	inner.Handle("GET /report", entry("GET /legacy/report"))
	return http.StripPrefix("/legacy", inner)
}

func stdlibApp(routed bool) func(limit) http.Handler {
	return func(limit limit) http.Handler {
		m, api := http.NewServeMux(), http.NewServeMux()
		api.Handle("POST /api/login", entry("POST /api/login"))
		m.Handle("/api/", api)
		m.Handle("/legacy/", legacy())
		for _, pattern := range entries[1:5] {
			m.Handle(pattern, entry(pattern))
		}
		m.Handle("GET /healthz", ok)
		m.Handle("/a/{x}", ok)
		m.Handle("/b", ok)
		if !routed {
			return limit(nil)(m)
		}
		return limit(ratelimit.MuxRoute(m))(m)
	}
}

func chiApp(where string, rewriters ...func(http.Handler) http.Handler) func(limit) http.Handler {
	return func(limit limit) http.Handler {
		r := chi.NewRouter()
		mw := limit(chiroute.Route(r))
		at := func(place string) []func(http.Handler) http.Handler {
			if place == where {
				return append(rewriters[:0:0], mw)
			}
			return nil
		}
		r.Use(rewriters...)
		r.Use(at("root")...)
		top := r.With(at("sub")...).With(at("inline")...).With(at("mount")...)
		mounts := r.With(at("mount")...)
		mounts.Route("/api", func(r chi.Router) {
			r.Use(at("sub")...)
			r.With(at("inline")...).Post("/login", entry("POST /api/login"))
		})
		mounts.Route("/orders", func(r chi.Router) {
			r.Use(at("sub")...)
			r.With(at("inline")...).Get("/", entry("GET /orders"))
			r.Route("/{order:[0-9]{1,4}}", func(r chi.Router) {
				r.With(at("inline")...).Get("/items", entry("GET /orders/{id}/items"))
			})
		})
		top.Get("/users/{id}", entry("GET /users/{id}"))
		top.Handle("/files/*", entry("/files/"))
		top.Mount("/legacy", legacy())
		top.Get("/healthz", ok)
		top.Handle("/a/{x}", ok)
		top.Handle("/b", ok)
		return chi.Chain(at("outside")...).Handler(r)
	}
}

func gorillaApp(outside, skipClean bool) func(limit) http.Handler {
	return func(limit limit) http.Handler {
		r := mux.NewRouter().SkipClean(skipClean)
		r.PathPrefix("/api").Subrouter().Handle("/login", entry("POST /api/login")).Methods(http.MethodPost)
		r.Handle("/users/{id}", entry("GET /users/{id}")).Methods(http.MethodGet)
		r.Handle("/orders", entry("GET /orders")).Methods(http.MethodGet)
		r.Handle("/orders/{order:[0-9]{1,4}}/items", entry("GET /orders/{id}/items")).Methods(http.MethodGet)
		r.Handle("/files/{path:.*}", entry("/files/"))
		r.PathPrefix("/legacy").Handler(legacy())
		r.Handle("/healthz", ok).Methods(http.MethodGet)
		r.Handle("/a/{x}", ok)
		r.Handle("/b", ok)
		if outside {
			return limit(gorillaroute.Route(r))(r)
		}
		r.Use(limit(gorillaroute.Route(r)))
		return r
	}
}

var apps = map[string]func(limit) http.Handler{
	"no Route":                    stdlibApp(false),
	"stdlib":                      stdlibApp(true),
	"chi":                         chiApp("root"),
	"chi in sub-routers":          chiApp("sub"),
	"chi on mounts":               chiApp("mount"),
	"chi inline":                  chiApp("inline"),
	"chi outside":                 chiApp("outside"),
	"chi outside GetHead":         chiApp("outside", middleware.GetHead),
	"chi StripSlashes":            chiApp("root", middleware.StripSlashes),
	"chi CleanPath":               chiApp("root", middleware.CleanPath, middleware.GetHead),
	"chi URLFormat":               chiApp("root", middleware.URLFormat),
	"chi rewritten in sub-router": chiApp("sub", middleware.CleanPath, middleware.URLFormat),
	"chi rewritten inline":        chiApp("inline", middleware.StripSlashes, middleware.GetHead),
	"gorilla":                     gorillaApp(false, false),
	"gorilla outside":             gorillaApp(true, false),
	"gorilla SkipClean":           gorillaApp(false, true),
}

func limitWith(t *testing.T, p ratelimit.Policy, observe func(ratelimit.Event)) limit {
	return func(route ratelimit.KeyFunc) func(http.Handler) http.Handler {
		return newLimiter(t, memstore.New(nil), p, ratelimit.Options{Route: route, Observe: observer(observe)}).Handler
	}
}

func spellings(path string) []string {
	last := strings.LastIndex(path, "/")
	dir, name := path[:last], path[last+1:]
	all := []string{path, path + "/", path + "//", path + ".json", path + "?x=1", "/" + path, "/x/.." + path, path + "/.", path + "/../../healthz"}
	for _, between := range []string{"//", "/./", "/x/../", "%2F", "/%2e/", "/a%2Fb"} {
		if dir != "" {
			all = append(all, dir+between+name)
		}
	}
	return append(all, strings.Replace(path, "i", "%69", 1), strings.Replace(path, "s", "%73", 1))
}

func TestNoURLMissesItsHandlersEntry(t *testing.T) {
	p := ratelimit.Policy{Routes: routes{}, Exempt: []string{"/healthz"}}
	for _, name := range entries {
		p.Routes[name] = hourly(1000)
	}
	for name, app := range apps {
		t.Run(name, func(t *testing.T) {
			var charged []string
			h := app(limitWith(t, p, func(e ratelimit.Event) {
				for _, u := range e.Decision.Quotas {
					charged = append(charged, u.Route)
				}
			}))
			reached := map[string]bool{}
			for _, path := range []string{"/api/login", "/users/1", "/orders", "/orders/7/items", "/files/a/b", "/files/", "/legacy/report"} {
				for _, url := range spellings(path) {
					for _, method := range []string{"GET", "HEAD", "POST"} {
						charged = nil
						if w := send(h, method+" "+url); w.Code == http.StatusAccepted {
							handler := strings.TrimSpace(w.Body.String())
							reached[handler] = true
							assert.Contains(t, charged, handler, "%s %s", method, url)
						}
					}
				}
			}
			assert.Len(t, reached, len(entries))
		})
	}
}

func TestCountsOnEachRouter(t *testing.T) {
	p := ratelimit.Policy{Routes: routes{"GET /users/{id}": hourly(1)}, Default: hourly(1), Exempt: []string{"GET /healthz"}}
	for name, app := range apps {
		t.Run(name, func(t *testing.T) {
			h := app(limitWith(t, p, nil))
			assert.Equal(t, []int{202, 429}, codes(h, "GET /users/1", "GET /users/2"))
			assert.Equal(t, []int{200, 200}, codes(h, "GET /healthz", "GET /healthz"))
			assert.Equal(t, []int{200, 429, 429}, codes(h, "GET /a/1", "GET /a/2", "HEAD /a/3"))
			if name == "no Route" {
				assert.Equal(t, []int{429}, codes(h, "GET /b"), "unlisted requests share one count")
			} else {
				assert.Equal(t, []int{200, 200}, codes(h, "GET /b", "POST /b"))
			}
		})
	}
}

func TestClientsCannotInventCounts(t *testing.T) {
	for _, name := range []string{"stdlib", "chi", "gorilla outside"} {
		h := apps[name](limitWith(t, ratelimit.Policy{Default: hourly(1), Exempt: []string{"/unrouted"}}, nil))
		assert.Equal(t, []int{404, 429, 429}, codes(h, "GET /x", "POST /y", "GET /unrouted"), name)
		send(h, "FOO /b")
		assert.Equal(t, []int{429}, codes(h, "BAR /b"), name)
	}

	m := http.NewServeMux()
	m.Handle("/{x}/", ok)
	r := request("GET /made-up")
	r.Method = http.MethodConnect
	route, err := ratelimit.MuxRoute(m)(r)
	require.NoError(t, err)
	assert.NotContains(t, route, "made-up")
}

func TestRewriterAfterTheLimiterEscapesNoEntry(t *testing.T) {
	h := chiApp("outside", middleware.CleanPath, middleware.StripSlashes)(limitWith(t, ratelimit.Policy{Routes: routes{"POST /api/login": hourly(1)}}, nil))
	assert.Equal(t, []int{202, 429, 429, 429}, codes(h, "POST /api//login", "POST /api/./login", "POST /api/login/", "POST /api/login"))
}

func TestTemplates(t *testing.T) {
	c, g := chi.NewRouter(), mux.NewRouter()
	for _, pattern := range []string{"/", "/a", "/a/", "/id/{id:[0-9]+}", "/on/{y}-{m}.json/x", "/any/{p:.*}"} {
		c.Get(pattern, ok)
		g.Handle(pattern, ok)
	}
	c.Get("/static*", ok)
	g.PathPrefix("/static").Handler(ok)
	for url, want := range map[string][2]string{
		"/":              {"GET /{$}", "GET /{$}"},
		"/a":             {"GET /a", "GET /a"},
		"/a/":            {"GET /a/{$}", "GET /a/{$}"},
		"/id/7":          {"GET /id/{id}", "GET /id/{id}"},
		"/on/1-2.json/x": {"GET /on/{y}/x", "GET /on/{y}/x"},
		"/any/x":         {"GET /any/{p}", "GET /any/{p...}"},
		"/static/x":      {"GET /static/", "GET /static/"},
		"/id/x":          {"", ""},
	} {
		for i, route := range []ratelimit.KeyFunc{chiroute.Route(c), gorillaroute.Route(g)} {
			got, err := route(request("GET " + url))
			require.NoError(t, err)
			assert.Equal(t, want[i], got, url)
		}
	}
}

func TestChiRouterMountedBehindTheLimiter(t *testing.T) {
	inner, outer := chi.NewRouter(), chi.NewRouter()
	inner.Get("/users/{id}", ok)
	var route string
	outer.Mount("/v1", limitWith(t, ratelimit.Policy{Default: hourly(1)}, func(e ratelimit.Event) { route = e.Decision.Route })(chiroute.Route(inner))(inner))
	assert.Equal(t, 200, send(outer, "GET /v1/users/1").Code)
	assert.Equal(t, "GET /v1/users/{id}", route)
}

func TestMatchingWithoutARouter(t *testing.T) {
	var route string
	h := limitWith(t, ratelimit.Policy{
		Routes: routes{
			"/api/": hourly(99), "POST /api/login": hourly(99), "GET /static/private/": hourly(99), "admin.test/": hourly(99),
		},
		Default: hourly(99), Exempt: []string{"GET /healthz", "/static/", "/api/status"},
	}, func(e ratelimit.Event) { route = e.Decision.Route })(nil)(ok)
	const exempt = "exempt"
	for line, want := range map[string]string{
		"POST /api/login/": "POST /api/login", "POST /api//login": "POST /api/login", "POST /api%2Flogin": "POST /api/login",
		"POST /static/../api/login": "POST /api/login", "POST /static/%2e%2e/api/login": "POST /api/login",
		"GET /api/login": "/api/", "GET /api": "/api/", "GET /api/x/../../y": "/api/",
		"GET /healthz": exempt, "HEAD /healthz": exempt, "GET /static/a/": exempt, "GET /static/a%2Fb": exempt, "GET /api/status": exempt,
		"GET /healthz/": "", "GET //healthz": "", "GET /x/../healthz": "", "POST /healthz": "", "GET /static": "", "GET /static//a": "",
		"GET /api/status/": "/api/", "GET /api/../static/a": "/api/", "GET /static/private/a": "GET /static/private/",
		"GET http://Admin.test:8080/healthz": "admin.test/",
	} {
		route = exempt
		send(h, line)
		assert.Equal(t, want, route, line)
	}
}

func TestNoSpellingTradesAStrictEntryForALaxOne(t *testing.T) {
	m := http.NewServeMux()
	m.Handle("/files/", ok)
	m.Handle("GET /users/{id}/export", ok)
	p := ratelimit.Policy{Routes: routes{
		"/files/": hourly(1), "/files/{id}": hourly(99), "/files/thumbs/{name}": hourly(99),
		"GET /users/{id}/export": hourly(1), "GET /users/{id}/photos/{name}": hourly(99),
	}}
	for _, route := range []ratelimit.KeyFunc{nil, ratelimit.MuxRoute(m)} {
		h := limitWith(t, p, nil)(route)(m)
		assert.Equal(t, []int{200, 200, 200}, codes(h, "GET /files/a/b", "GET /users/1/export", "GET /files/thumbs/a"))
		assert.Equal(t, []int{429, 429, 429, 429}, codes(h,
			"GET /files/a/", "GET /files/thumbs/%2e%2e/a/b", "GET /files/x/%2e%2e/thumbs/a", "GET /users/1%2Fphotos/export"))
	}
}

func TestHostEntryWinsInASubtree(t *testing.T) {
	m := http.NewServeMux()
	m.Handle("admin.test/api/", ok)
	h := limitWith(t, ratelimit.Policy{Routes: routes{"admin.test/": hourly(1)}, Exempt: []string{"/api/"}}, nil)(ratelimit.MuxRoute(m))(m)
	assert.Equal(t, []int{200, 429}, codes(h, "GET http://admin.test/api/x", "GET http://admin.test/api/x"))
}

func TestChiCorners(t *testing.T) {
	p := ratelimit.Policy{
		Routes: routes{"POST /v1/login": hourly(1), "POST /v2/login": hourly(1), "DELETE /x": hourly(1), "/a/{$}": hourly(1), "/api/": hourly(1)},
		Exempt: []string{"/a", "/api/static/", "/api/hooks/"},
	}
	outer, inner := chi.NewRouter(), chi.NewRouter()
	inner.With(limitWith(t, p, nil)(chiroute.Route(inner))).Post("/login", ok)
	mw := limitWith(t, p, nil)(chiroute.Route(outer))
	outer.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			chi.RouteContext(r.Context()).RouteMethod = r.URL.Query().Get("method")
			next.ServeHTTP(w, r)
		})
	})
	outer.Handle("/v1/*", http.StripPrefix("/v1", inner))
	outer.Mount("/v2", http.StripPrefix("/v2", mw(ok)))
	limited := outer.With(mw)
	limited.Delete("/x", ok)
	limited.Handle("/a", ok)
	limited.Handle("/a/", ok)
	limited.Route("/api/hooks", func(r chi.Router) { r.Post("/", ok) })
	limited.Mount("/api/static", ok)
	for _, line := range []string{"POST /v1/login", "POST /v2/login", "POST /x?method=DELETE", "GET /a/"} {
		assert.Equal(t, []int{200, 429}, codes(outer, line, line), line)
	}
	assert.Equal(t, []int{200, 429, 200, 200}, codes(outer, "POST /api/hooks", "POST /api/hooks/", "GET /api/static/", "GET /a"))
}

func TestDryRunDrainsNoDefaultCount(t *testing.T) {
	m := http.NewServeMux()
	for _, pattern := range []string{"GET /", "GET /a", "GET /b"} {
		m.Handle(pattern, ok)
	}
	p := ratelimit.Policy{Default: hourly(2), Routes: routes{"GET /": {{Limit: 50, Window: time.Hour, DryRun: true}}}}
	assert.Equal(t, []int{200, 200, 200}, codes(limitWith(t, p, nil)(ratelimit.MuxRoute(m))(m), "GET /a", "GET /b", "GET /"))
}

func TestCallRoutes(t *testing.T) {
	l := newLimiter(t, memstore.New(nil), ratelimit.Policy{
		Routes: routes{"GET  /users/{id}": hourly(9), "GET /users/me": hourly(9), "/api/": hourly(9), "sms": hourly(9)},
		Exempt: []string{"ping"}, AllRoutes: quotas{per(1, time.Minute)},
	})
	for route, want := range map[string]string{
		"GET /users/{name}": "GET /users/{id}", "HEAD /users/7": "GET /users/{id}", "GET /users/me": "GET /users/me",
		"PUT /api/{rest...}": "/api/", "/api/x": "/api/", "sms": "sms", "ping": "ping",
	} {
		d := allow(t, l, ratelimit.Call{User: "ann", Route: route})
		assert.True(t, d.Allowed, route)
		assert.Equal(t, want, d.Route)
	}
	for _, route := range []string{"", "smss", "POST /users/{id}", "GET /users/"} {
		_, err := l.Allow(t.Context(), ratelimit.Call{User: "ann", Route: route})
		require.ErrorIs(t, err, ratelimit.ErrUnknownRoute)
		assert.ErrorContains(t, err, route)
	}
}
