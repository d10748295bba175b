package respond

import (
	"net/http"
	"strings"
)

// CopyBack gives a request what routers, form parsers and middleware have left on its
// copy, for the logging, tracing and cleanup further out. It writes only what has
// changed, since other goroutines may be reading the rest.
func CopyBack(to, from *http.Request) {
	update(&to.Method, from.Method)
	update(&to.URL, from.URL)
	update(&to.Host, from.Host)
	update(&to.RemoteAddr, from.RemoteAddr)
	update(&to.MultipartForm, from.MultipartForm)
	if to.Form == nil && from.Form != nil {
		to.Form = from.Form
	}
	if to.PostForm == nil && from.PostForm != nil {
		to.PostForm = from.PostForm
	}
	if to.Pattern != from.Pattern {
		copyRoute(to, from)
	}
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

func copyRoute(to, from *http.Request) {
	// After a router further out, which sets Pattern or chi's "*", the two requests may share
	// a map of path values, and a goroutine of the handler may still be reading it. Only
	// taking the whole request leaves that map alone.
	if to.Pattern != "" || to.PathValue("*") != "" {
		*to = *from.WithContext(to.Context())
		return
	}
	to.Pattern = from.Pattern
	for _, rest, found := strings.Cut(from.Pattern, "{"); found; _, rest, found = strings.Cut(rest, "{") {
		if end := strings.IndexAny(rest, ".:}$"); end > 0 {
			copyPathValue(to, from, rest[:end])
		}
	}
	copyPathValue(to, from, "*")
}

func copyPathValue(to, from *http.Request, name string) {
	if value := from.PathValue(name); value != to.PathValue(name) {
		to.SetPathValue(name, value)
	}
}
