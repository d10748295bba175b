package api_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
)

// discard is a ResponseWriter that allocates nothing.
type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(b []byte) (int, error) { return len(b), nil }
func (discard) WriteHeader(int)             {}

func BenchmarkHandler(b *testing.B) {
	for name, q := range map[string]ratelimit.Quota{
		"sliding":  {Limit: 1e12, Window: time.Hour},
		"calendar": {Limit: 1e12, Period: ratelimit.Monthly},
	} {
		b.Run(name, func(b *testing.B) {
			h := newLimiter(b, memstore.New(nil), ratelimit.Policy{Default: quotas{q}}).Handler(ok)
			r := request("GET /", "User", "ann")
			w := discard{}
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				h.ServeHTTP(w, r)
			}
		})
	}
}
