package route

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var hintText = regexp.MustCompile(`(?:write|as in) ("(?:[^"\\]|\\.)*")$`)

// hint returns the pattern at the end of a message, after checking that it loads.
func hint(t *testing.T, message string) string {
	t.Helper()
	quoted := hintText.FindStringSubmatch(message)
	if quoted == nil {
		return ""
	}
	pattern, err := strconv.Unquote(quoted[1])
	require.NoError(t, err)
	_, err = new(Table).Add(pattern, Enforced)
	require.NoError(t, err, message)
	return pattern
}

func TestAnEntryThatCannotMatchSaysWhatToWrite(t *testing.T) {
	for entry, want := range map[string]string{
		"/api/.*": "/api/", "/api/(.*)": "/api/", "^/api/.*$": "/api/", "/api/**": "/api/", "/api/*rest": "/api/", "/*": "/",
		"/api/.+": "/api/", "/f/{path:.*}": "/f/", "/files/<path:name>": "/files/", "/docs/[...slug]": "/docs/",

		"/items/<id>": "/items/{id}", "/items/<int:id>/x": "/items/{id}/x", "/items/[id]": "/items/{id}", "/items/$id": "/items/{id}",
		"/items/%d": "/items/{name}", `/items/\d+`: "/items/{name}", "/img/*.png": "/img/{name}", "/a/*/b/*/c": "/a/{name}/b/{name4}/c",
		"POST a.test/u/{id:[0-9]+}": "POST a.test/u/{id}", "get /u/:id/*": "GET /u/{id}/", "/login$": "/login",

		"PSOT /x": "POST /x", "psot /x": "POST /x", "DEL /x": "DELETE /x", "GET: /x": "GET /x", "DELET a.test/<id>": "DELETE a.test/{id}",
		"post/a": "POST /a", "QUERY/search": "QUERY /search", "OPTIONS": "OPTIONS /",

		"GET api/users": "GET /api/users", "api/users": "/api/users", "v1/chat": "/v1/chat", "users/{id}": "/users/{id}", "admin/": "/admin/",
		"GET https://a.test:8443/x?y=1": "GET a.test/x", "http://a.test": "a.test/", "/a//b/../c": "/a/c",
		"/log\u200bin": "/login", "s\u200bms": "sms",
	} {
		_, err := new(Table).Add(entry, Enforced)
		if assert.Error(t, err, entry) {
			assert.Equal(t, want, hint(t, err.Error()), err.Error())
		}
	}
}

func TestWithoutOnePatternToOfferTheCureIsInWords(t *testing.T) {
	for entry, want := range map[string]string{
		"*.example.test/": "an entry for each host", ".example.test/": "an entry for each host", "bücher.test/": "xn--",
		"a.test,b.test/": "one name", "GET POST /x": "leave it out", "GET,POST /x": "leave it out", "any /x": "leave it out",
		"/a,/b": "an entry of its own", "*.css": "give each name an entry", "[::1]:80/x": "no scheme or port",
	} {
		_, err := new(Table).Add(entry, Exempt)
		assert.ErrorContains(t, err, want, entry)
	}
}

func TestAConflictHasNoHint(t *testing.T) {
	var table Table
	_, err := table.Add("/a/{x}", Enforced)
	require.NoError(t, err)
	_, err = table.Add("/a/{y}", Enforced)
	require.ErrorContains(t, err, "conflicts")
	assert.NotContains(t, err.Error(), "write")
}

func TestSoundEntriesLoadWithoutADoubt(t *testing.T) {
	for _, entry := range []string{
		"/", "/{$}", "GET  /u/{id}/{rest...}", "QUERY /search", "PROPFIND /dav/", "PURGE /", "Api.example.test/", "localhost/x",
		"[::1]/", "192.0.2.1/", "/odata/$metadata", "/Products(1)", "/v1/books:batchGet", "/.well-known/", "/c++", "/@me", "/café",
		"/list[]", "/a%2Ab", "/a%3Cb", "sms", "sms.send", "SEARCH", "/pkg.Service/Method",
	} {
		e, err := new(Table).Add(entry, Enforced)
		require.NoError(t, err, entry)
		assert.Empty(t, Doubt(e.Route, Enforced), entry)
	}
}

func TestDoubts(t *testing.T) {
	assert.Contains(t, Doubt("healthz", Exempt), `write "/healthz"`)
	assert.Contains(t, Doubt("users/me", Enforced), `write "/users/me"`)
	assert.Contains(t, Doubt("FETCH /x", Enforced), "check its spelling")
}

func TestANameWithASlashMatchesOnlyItself(t *testing.T) {
	var table Table
	names := []string{"openai/gpt-4o", "Qwen/Qwen2.5:free", "qwen/Qwen2.5:free", "@cf/meta/llama"}
	for _, entry := range append(names, "/") {
		_, err := table.Add(entry, Enforced)
		require.NoError(t, err, entry)
	}
	for _, name := range names {
		require.NoError(t, CheckName(name))
		found, _ := table.Match(nil, Query{Route: name})
		require.Len(t, found, 1)
		assert.Equal(t, name, found[0].Route)
	}
	found, _ := table.Match(nil, Query{Route: "openai/other"})
	assert.Empty(t, found)
}

// FuzzHints checks that every hint loads, whatever the pattern.
func FuzzHints(f *testing.F) {
	for _, seed := range []string{"/api/.*", "get http://h:1/{a:(}/:b?#", "/{/}/ ,/", "\x00/", "\x00", "0/\x0f", "G\u200bET", "GET x", "[/<{$}>"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		if strings.Contains(pattern, "write") || strings.Contains(pattern, "as in") {
			return // A message quotes its pattern, which would then look like a hint.
		}
		if _, err := new(Table).Add(pattern, Exempt); err != nil {
			hint(t, err.Error())
		}
	})
}

func TestAnApplicationsMethodThatLooksLikeASlipLoadsWithADoubt(t *testing.T) {
	for _, pattern := range []string{"WATCH /pods", "BATCH /x", "SET /x", "TRACK /", "MGET /x", "MPUT /x", "MDELETE /x"} {
		_, err := new(Table).Add(pattern, Enforced)
		require.NoError(t, err)
		assert.Contains(t, Doubt(pattern, Enforced), "check its spelling")
	}
}

func TestAJoinerThatSpellsAWordOrAnEmojiLoads(t *testing.T) {
	const persian = "می\u200cخواهم"
	for _, entry := range []string{"/" + persian, persian, "/👩\u200d💻"} {
		var table Table
		_, err := table.Add(entry, Enforced)
		require.NoError(t, err)
		found, _ := table.Match(nil, Query{Route: entry})
		assert.Len(t, found, 1, entry)
	}
	for entry, want := range map[string]string{
		"/" + persian + "/:id": "/" + persian + "/{id}",
		"/log\u200cin":         "/login",
		"/é\u200b\u200d":       "/é",
	} {
		_, err := new(Table).Add(entry, Enforced)
		require.Error(t, err, entry)
		assert.Equal(t, want, hint(t, err.Error()))
	}
}
