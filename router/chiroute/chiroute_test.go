package chiroute_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/router/chiroute"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func TestARewriterBeforeAWrappedSubRouterEscapesNoEntry(t *testing.T) {
	once := []ratelimit.Quota{ratelimit.Per(1, time.Hour)}
	for name, paths := range map[string][2]string{
		"its own entry":       {"/api/login", "/api/login.json"},
		"another's exemption": {"/api/report.txt", "/api/report.txt"},
		"a new default count": {"/api/a.json", "/api/b.json"},
	} {
		sub := chi.NewRouter()
		sub.Get("/{any}", func(http.ResponseWriter, *http.Request) {})
		router := chi.NewRouter()
		l, err := ratelimit.New(memstore.New(nil), ratelimit.Policy{
			Routes:  map[string][]ratelimit.Quota{"/api/login": once, "/api/report": once},
			Exempt:  []string{"/api/report.txt"},
			Default: once,
		}, &ratelimit.Options{Route: chiroute.Route(router)})
		require.NoError(t, err)
		router.Use(middleware.URLFormat, l.Handler)
		router.Mount("/api", middleware.NoCache(sub))

		for i, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
			w := httptest.NewRecorder()
			router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, paths[i], nil))
			assert.Equal(t, want, w.Code, name)
		}
	}
}
