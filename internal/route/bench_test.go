package route

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func BenchmarkLookUp(b *testing.B) {
	for _, bench := range []struct{ name, template, url, extraEntry string }{
		{"template", "GET /api/r7/{id}", "/api/r7/42", "sms"},
		{"subtree", "GET /files/", "/files/a/b.txt", "sms"},
		{"url", "", "/api/r7/42", "sms"},
		{"unlisted url", "", "/other/page", "sms"},
		{"hosts", "GET /api/r7/{id}", "http://www.test:8080/api/r7/42", "admin.test/"},
	} {
		var table Table
		patterns := []string{"/files/", bench.extraEntry}
		for i := range 20 {
			patterns = append(patterns, fmt.Sprintf("GET /api/r%d/{id}", i))
		}
		for _, pattern := range patterns {
			_, err := table.Add(pattern, Enforced)
			require.NoError(b, err)
		}
		q := Query{Route: bench.template, Request: httptest.NewRequest(http.MethodGet, bench.url, nil), Routed: bench.template != ""}
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				table.Match(make([]*Entry, 0, 2), q)
			}
		})
	}
}
