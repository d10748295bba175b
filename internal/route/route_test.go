package route

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzMatch holds the table to ServeMux, on every request that ServeMux serves
// without a redirect and reads as other routers do.
func FuzzMatch(f *testing.F) {
	f.Add("/a/\nGET /a/{x}\nGET /a/b\nHEAD /a/b\n/{$}\n/a/{x}/c/{y...}", "HEAD", "/a/b")
	f.Add("/\nh/a\nPOST /{x}/{$}\n/a%20b", "POST", "/a b/")
	f.Add("/a/{x}/c/\n/a/{x}/c/{$}\n/a/b/", "GET", "/a/z/c/")
	f.Add("/{id:[0-9]+}\n/x/*\n{\nGET\t/{a}{b}\n /", "", "x//../{$}")
	f.Fuzz(func(t *testing.T, patterns, method, path string) {
		var table Table
		mux := http.NewServeMux()
		for pattern := range strings.SplitSeq(patterns, "\n") {
			if e, err := table.Add(pattern, Enforced); err == nil && !Plain(e.Route) {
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
		found := table.Match(nil, Query{Request: r})
		table.Match(nil, Query{Route: method + " " + path, Request: r, Routed: true})

		if _, want := mux.Handler(r); want != "" && clean(path) == path && method != "" && method != http.MethodConnect {
			require.Len(t, found, 1)
			if bare, slash := strings.CutSuffix(path, "/"); slash && found[0].Route != want {
				r.URL.Path = bare // a trailing slash does not escape an entry
				_, want = mux.Handler(r)
			}
			require.Equal(t, want, found[0].Route)
		}
	})
}
