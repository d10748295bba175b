package api_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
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
)

// endpoint is a route that each router can serve in its own syntax.
type endpoint struct{ method, host, path string }

func (e endpoint) String() string { return strings.TrimSpace(e.method + " " + e.host + e.path) }

// endpoints are in the order of precedence, which gorilla needs. Where a router
// has regular expressions, {n} matches digits only.
var endpoints = []endpoint{
	{"", "admin.test", "/ping"}, {"", "admin.test", "/"}, {"", "static.test", "/"}, {"", "[::1]", "/"},
	{"GET", "", "/ping"}, {"POST", "", "/api/login"}, {"", "", "/api/status"}, {"", "", "/api/"},
	{"", "", "/static/private/"}, {"", "", "/static/"}, {"", "", "/report/{id}/pdf"}, {"", "", "/report/"},
	{"GET", "", "/users/{n}"}, {"", "", "/{$}"}, {"", "", "/"},
}

// routerUnderTest builds a router whose handlers answer 202 with their endpoint.
type routerUnderTest struct {
	hosts bool // it can route by host
	build func([]endpoint) (http.Handler, ratelimit.KeyFunc)
}

func serveMuxOf(served []endpoint) (http.Handler, ratelimit.KeyFunc) {
	m := http.NewServeMux()
	for _, e := range served {
		m.Handle(e.String(), entry(e.String()))
	}
	return m, ratelimit.MuxRoute(m)
}

func chiOf(served []endpoint) (http.Handler, ratelimit.KeyFunc) {
	r := chi.NewRouter()
	for _, e := range served {
		path := e.path
		if strings.HasSuffix(path, "/") {
			path += "*"
		}
		path = strings.NewReplacer("{$}", "", "{n}", "{n:[0-9]+}").Replace(path)
		r.Handle(strings.TrimSpace(e.method+" "+path), entry(e.String()))
	}
	return r, chiroute.Route(r)
}

func gorillaOf(configure func(*mux.Router), reorder func([]endpoint)) func([]endpoint) (http.Handler, ratelimit.KeyFunc) {
	return func(served []endpoint) (http.Handler, ratelimit.KeyFunc) {
		r := mux.NewRouter()
		configure(r)
		reorder(served)
		for _, e := range served {
			rt := r.NewRoute().Handler(entry(e.String()))
			if strings.HasSuffix(e.path, "/") {
				rt.PathPrefix(e.path)
			} else {
				rt.Path(strings.NewReplacer("{$}", "", "{n}", "{n:[0-9]+}").Replace(e.path))
			}
			if e.host != "" {
				rt.Host(e.host)
			}
			if e.method != "" {
				rt.Methods(e.method)
			}
		}
		return r, gorillaroute.Route(r)
	}
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// generatedRequest returns the head of a request as a client could write it.
func generatedRequest(rng *rand.Rand) string {
	paths := []string{"/ping", "/api/login", "/api/status", "/api/x", "/static/x", "/static/", "/static/private/x",
		"/report/1/pdf", "/report/1", "/users/7", "/users/me", "/", "/other"}
	path := pick(rng, paths...)
	for range rng.IntN(3) {
		i := rng.IntN(len(path))
		switch rng.IntN(7) {
		case 0:
			path = path[:i] + fmt.Sprintf(pick(rng, "%%%02x", "%%%02X"), path[i]) + path[i+1:]
		case 1:
			slash := strings.LastIndex(path[:i+1], "/") + 1
			path = path[:slash] + pick(rng, "/", "./", "x/../", "%2e/", "x/%2e%2e/", "%2F", "a%2Fb/") + path[slash:]
		case 2:
			path += strings.Repeat(pick(rng, "/..", "/%2e%2e", "%2F.."), 1+rng.IntN(3)) + pick(rng, paths...)
		case 3:
			path += pick(rng, "/", "//", "/.", "%2F", "/%2F", ";x", "%20", "{")
		case 4:
			path = path[:max(1, strings.LastIndex(path, "/"))]
		case 5:
			path = path[:i] + strings.ToUpper(path[i:i+1]) + path[i+1:]
		case 6:
			segments := strings.Split(path[1:], "/")
			segments[rng.IntN(len(segments))] = pick(rng, "", ".", "..", "%2F")
			path = "/" + strings.Join(segments, "/")
		}
	}
	host := func() string {
		name := pick(rng, "www.test", "www.test", "admin.test", "static.test", "[::1]")
		name = pick(rng, name, name, name, name, strings.ToUpper(name), name+".", "["+name+"]", strings.Replace(name, "::", "0::", 1))
		return name + pick(rng, "", "", "", "", ":80", ":8080", ":", ":http", ":80:80")
	}
	if rng.IntN(8) == 0 {
		path = "http://" + host() + path
	}
	return fmt.Sprintf("%s %s HTTP/1.1\r\nHost: %s\r\n\r\n", pick(rng, "GET", "GET", "GET", "POST", "POST", "HEAD", "CONNECT"), path, host())
}

// generatedPolicy gives each endpoint an entry or an exemption, and may leave the
// catch-all to Default. Each quota is named for its endpoint.
func generatedPolicy(rng *rand.Rand, served []endpoint) ratelimit.Policy {
	named := func(name string) quotas { return quotas{{Limit: 1e6, Window: time.Hour, Name: name}} }
	p := ratelimit.Policy{Routes: routes{}, Default: named("/")}
	for _, e := range served {
		switch n := rng.IntN(3); {
		case n == 0:
			p.Exempt = append(p.Exempt, e.String())
		case n == 1 || e.String() != "/":
			p.Routes[e.String()] = named(e.String())
		}
	}
	return p
}

// The real router says which handler a generated request reaches. That handler's
// entry must have been charged, unless the handler itself is exempt.
func TestTheHandlerThatRunsIsCharged(t *testing.T) {
	asIs, inOrder := func(*mux.Router) {}, func([]endpoint) {}
	hostsLast := func(served []endpoint) {
		slices.SortStableFunc(served, func(a, b endpoint) int { return min(len(a.host), 1) - min(len(b.host), 1) })
	}
	for name, router := range map[string]routerUnderTest{
		"ServeMux":               {true, serveMuxOf},
		"chi":                    {false, chiOf},
		"gorilla":                {true, gorillaOf(asIs, inOrder)},
		"gorilla hosts last":     {true, gorillaOf(asIs, hostsLast)},
		"gorilla SkipClean":      {true, gorillaOf(func(r *mux.Router) { r.SkipClean(true) }, inOrder)},
		"gorilla UseEncodedPath": {true, gorillaOf(func(r *mux.Router) { r.UseEncodedPath() }, inOrder)},
	} {
		t.Run(name, func(t *testing.T) { compareWithRouter(t, router, true) })
		if name != "gorilla hosts last" {
			t.Run(name+" without Route", func(t *testing.T) { compareWithRouter(t, router, false) })
		}
	}
}

func compareWithRouter(t *testing.T, router routerUnderTest, routed bool) {
	var limited, exempt int
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		served := slices.DeleteFunc(slices.Clone(endpoints), func(e endpoint) bool {
			// Only the router knows its regular expressions.
			return rng.IntN(5) == 0 || e.host != "" && !router.hosts || !routed && strings.Contains(e.path, "{n}")
		})
		p := generatedPolicy(rng, served)
		h, route := router.build(served)
		if !routed {
			route = nil
		}
		var charged []string
		h = limitWith(t, p, func(e ratelimit.Event) {
			require.NoError(t, e.Err)
			for _, u := range e.Decision.Quotas {
				charged = append(charged, u.Name)
			}
		})(route)(h)

		for range 200 {
			head := generatedRequest(rng)
			r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(head)))
			if err != nil || !routed && r.Method == http.MethodHead { // Only the router knows whether GET covers HEAD.
				continue
			}
			r.RemoteAddr, charged = "192.0.2.1:1", nil
			w := httptest.NewRecorder()
			h.ServeHTTP(w, r)
			switch handler := strings.TrimSpace(w.Body.String()); {
			case w.Code != http.StatusAccepted:
			case slices.Contains(p.Exempt, handler):
				exempt++
			default:
				limited++
				require.Contains(t, charged, handler, "seed %d: %q with exempt %q", seed, head, p.Exempt)
			}
		}
	}
	assert.Greater(t, limited, 500)
	assert.Greater(t, exempt, 100)
}

// chargedFor returns the entries that a request is charged, with "default" for Default.
func chargedFor(t *testing.T, p ratelimit.Policy, route ratelimit.KeyFunc, line string) (charged []string) {
	p.Default = quotas{{Limit: 9, Window: time.Hour, Name: "default"}}
	send(limitWith(t, p, func(e ratelimit.Event) {
		for _, u := range e.Decision.Quotas {
			if u.Name != "" {
				u.Route = u.Name
			}
			charged = append(charged, u.Route)
		}
	})(route)(ok), line)
	return charged
}

func TestOnlyDisagreementCostsMore(t *testing.T) {
	p := ratelimit.Policy{
		Routes: routes{"GET /ping": hourly(9), "/report/": hourly(9), "/report/{id}/pdf": hourly(9), "admin.test/": hourly(9)},
		Exempt: []string{"/static/", "static.test/"},
	}
	r := chi.NewRouter()
	r.Get("/ping", ok)
	for _, pattern := range []string{"/*", "/static/*", "/report/*"} {
		r.Handle(pattern, ok)
	}
	for line, want := range map[string][]string{
		"GET /ping":                      {"GET /ping"},
		"GET /report/a%40b/pdf":          {"/report/{id}/pdf"},
		"GET /report//x":                 {"/report/"},
		"GET /static/a%2Fb":              nil,
		"GET http://static.test:8080/x":  nil,
		"GET http://admin.test:8080/x":   {"admin.test/"},
		"GET http://WWW.test./ping":      {"GET /ping"},
		"GET /%73tatic/x":                {"default"},
		"GET /report/1/../../ping":       {"/report/"},
		"GET /x/../ping":                 {"default", "GET /ping"},
		"GET /ping/":                     {"default", "GET /ping"},
		"GET http://STATIC.test/x":       {"default"},
		"GET http://admin.test./x":       {"default", "admin.test/"},
		"GET http://Admin.test/static/x": {"admin.test/"},
	} {
		assert.ElementsMatch(t, want, chargedFor(t, p, chiroute.Route(r), line), line)
		assert.Subset(t, chargedFor(t, p, nil, line), want, line)
	}
}

func TestARouteThatChiPassesOverLendsNoExemption(t *testing.T) {
	r := chi.NewRouter()
	r.Get("/avatars/{id:[0-9]+}", ok)
	r.Get("/healthz", ok)
	r.Get("/static/*", ok)
	r.Handle("/*", ok)
	r.Mount("/legacy", ok)
	p := ratelimit.Policy{Default: hourly(1), Exempt: []string{"/avatars/{id}", "GET /healthz", "/static/", "/assets/", "/legacy/status"}}
	h := limitWith(t, p, nil)(chiroute.Route(r))(r)
	assert.Equal(t, []int{200, 429, 429, 429}, codes(h, "GET /x", "GET /x", "GET /avatars/me", "HEAD /healthz"), "all share the catch-all's count")
	for _, line := range []string{"GET /avatars/7", "GET /healthz", "GET /assets/app.js", "GET /legacy/status"} {
		assert.Equal(t, []int{200, 200}, codes(h, line, line), line)
	}

	stripping := chi.NewRouter()
	stripping.Use(middleware.StripSlashes, limitWith(t, p, nil)(chiroute.Route(stripping)))
	stripping.Handle("/static/*", ok)
	stripping.Handle("/*", ok)
	assert.Equal(t, []int{200, 429}, codes(stripping, "GET /static/", "GET /static/"))
}

func TestDryRunsFollowOtherSpellingsAndChangeNothing(t *testing.T) {
	trial := quotas{{Limit: 9, Window: time.Minute, DryRun: true}}
	p := ratelimit.Policy{Routes: routes{"/api/": hourly(9), "/api/login": trial, "/static/x": trial}, Exempt: []string{"/static/"}}
	for line, want := range map[string][]string{
		"GET /api//login": {"/api/login", "/api/"}, "GET /api/login/": {"/api/login", "/api/"}, "GET /static/x/": nil,
	} {
		assert.ElementsMatch(t, want, chargedFor(t, p, nil, line), line)
	}
}

func TestRegisteredMethodsHaveCountsOfTheirOwn(t *testing.T) {
	m := http.NewServeMux()
	m.Handle("/search", ok)
	h := limitWith(t, ratelimit.Policy{Default: hourly(1), Routes: routes{"SEARCH": hourly(1)}}, nil)(ratelimit.MuxRoute(m))(m)
	assert.Equal(t, []int{200, 429, 429}, codes(h, "FOO /search", "BAR /search", "query /search"))
	assert.Equal(t, []int{200, 200, 200, 429}, codes(h, "QUERY /search", "PROPFIND /search", "VERSION-CONTROL /search", "QUERY /search"))
}
