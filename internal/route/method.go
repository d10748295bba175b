package route

import (
	"net/http"
	"slices"
	"strings"
)

// standardMethods are those that net/http has a constant for.
var standardMethods = []string{
	http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
	http.MethodHead, http.MethodOptions, http.MethodConnect, http.MethodTrace,
}

// extensionMethods are the rest of IANA's HTTP Method Registry.
var extensionMethods = []string{
	"QUERY", "ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "LOCK", "MERGE",
	"MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF", "MKWORKSPACE", "MOVE", "ORDERPATCH", "PRI", "PROPFIND",
	"PROPPATCH", "REBIND", "REPORT", "SEARCH", "UNBIND", "UNCHECKOUT", "UNLINK", "UNLOCK", "UPDATE",
	"UPDATEREDIRECTREF", "VERSION-CONTROL",
}

// isStandard reports whether method is one of the nine that net/http has a constant
// for. Checks that refuse an entry use it, so the set must not grow: a plain name
// such as SEARCH would stop loading.
func isStandard(method string) bool { return slices.Contains(standardMethods, method) }

// registered reports whether method is in IANA's registry.
func registered(method string) bool {
	return isStandard(method) || slices.Contains(extensionMethods, method)
}

// Unlisted returns the name under which a route without an entry is counted.
// A client chooses the method and must not gain counts by it, so HEAD counts as
// GET, and all methods outside IANA's registry count as OTHER.
func Unlisted(route string) string {
	if IsName(route) {
		return route
	}
	if template, _, ok := strings.Cut(route, rewrittenMark); ok {
		return Unlisted(template)
	}
	method, host, path := cut(route)
	switch {
	case method == "":
		return route
	case method == http.MethodHead:
		method = http.MethodGet
	case !registered(method):
		method = "OTHER"
	case route[len(method):len(route)-len(host)-len(path)] == " ":
		return route
	}
	return method + " " + host + path
}
