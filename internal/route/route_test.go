package route

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzMatch checks that the table finds the pattern that ServeMux finds, for every
// request with a clean path.
func FuzzMatch(f *testing.F) {
	f.Add("/a/\nGET /a/{x}\nGET /a/b\nHEAD /a/b\n/{$}\n/a/{x}/c/{y...}", "HEAD", "/a/b")
	f.Add("/\nh/a\nPOST /{x}/{$}\n/a%20b", "POST", "/a b/")
	f.Add("/a/{x}/c/\n/a/{x}/c/{$}\n/a/b/", "GET", "/a/z/c/")
	f.Add("/{id:[0-9]+}\n/x/*\n{\nGET\t/{a}{b}\n /", "", "x//../{$}")
	f.Fuzz(func(t *testing.T, patterns, method, path string) {
		var table Table
		mux := http.NewServeMux()
		for pattern := range strings.SplitSeq(patterns, "\n") {
			if e, err := table.Add(pattern, Enforced); err == nil && !IsName(e.Route) {
				if _, host, _ := cut(e.Route); host != strings.Trim(strings.ToLower(host), "[]") {
					return // ServeMux alone cares about the case of hosts
				}
				mux.Handle(e.Route, http.NotFoundHandler())
			}
			table.Match(nil, Query{Route: pattern})
			require.Equal(t, Plain(pattern), Plain(Unlisted(pattern)))
			Template(pattern)
		}
		r := &http.Request{Method: method, Host: "h", URL: &url.URL{Path: path}}
		found, _ := table.Match(nil, Query{Request: r})
		table.Match(nil, Query{Route: method + " " + path, Request: r, Routed: true})

		if h, want := mux.Handler(r); want != "" && clean(path) == path && method != "" && method != http.MethodConnect {
			var got []string
			for _, e := range found {
				got = append(got, e.Route)
			}
			require.Contains(t, got, want)
			if _, served := h.(http.HandlerFunc); served { // A redirect has another type.
				require.Equal(t, want, found[0].Route)
			}
		}
	})
}
