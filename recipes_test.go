package ratelimit_test

import (
	"cmp"
	"context"
	"fmt"
	"go/doc"
	"go/parser"
	"go/token"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// exampleStore is replaced to run the examples on Redis.
var exampleStore = func() store.Store { return memstore.New(nil) }

func mustLimiter(p ratelimit.Policy, opts *ratelimit.Options) *ratelimit.Limiter {
	opts = cmp.Or(opts, &ratelimit.Options{})
	opts.Timeout = patient.Timeout
	l, err := ratelimit.New(exampleStore(), p, opts)
	if err != nil {
		log.Fatal(err)
	}
	return l
}

func show(h http.Handler, line string, headers ...string) {
	w := send(h, line, headers...)
	fmt.Printf("%d, %s of %s left\n", w.Code, w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("X-RateLimit-Limit"))
}

func showUsage(l *ratelimit.Limiter, c ratelimit.Call) {
	all, err := l.PeekAll(context.Background(), c)
	if err != nil {
		log.Fatal(err)
	}
	for _, u := range all {
		fmt.Printf("%q %q: %d of %d\n", u.Route, u.Name, u.Used, u.Limit)
	}
}

func post(h http.HandlerFunc, body string) int {
	w := httptest.NewRecorder()
	h(w, httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/", strings.NewReader(body)))
	return w.Code
}

func TestRecipesOnRealRedis(t *testing.T) {
	server := redistest.Start(t)
	defer func(original func() store.Store) { exampleStore = original }(exampleStore)
	exampleStore = func() store.Store { return redisstore.New(server.Client(), nil) }

	recipes := map[string]func(){
		"": Example, "_plans": Example_plans, "_organisation": Example_organisation, "_failedLogins": Example_failedLogins,
		"Limiter_Check": ExampleLimiter_Check, "SetCost": ExampleSetCost, "_points": Example_points, "_dryRun": Example_dryRun,
		"Limiter_ResetAll": ExampleLimiter_ResetAll, "Limiter_Allow": ExampleLimiter_Allow, "Limiter_Wait": ExampleLimiter_Wait,
		"_wholeService": Example_wholeService,
	}
	file, err := parser.ParseFile(token.NewFileSet(), "example_test.go", nil, parser.ParseComments)
	require.NoError(t, err)
	for _, example := range doc.Examples(file) {
		require.Contains(t, recipes, example.Name)
		server.Do("flushall")
		assert.Equal(t, example.Output, printed(t, recipes[example.Name]), example.Name)
	}
}

func printed(t *testing.T, run func()) string {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	stdout := os.Stdout
	os.Stdout = w
	run()
	os.Stdout = stdout
	require.NoError(t, w.Close())
	text, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(text)
}

func TestDocumentedRecipesAreTheExamples(t *testing.T) {
	page, err := os.ReadFile("docs/policies.md")
	require.NoError(t, err)
	source, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	squeeze := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		assert.True(t, strings.Contains(squeeze(source), squeeze(block[1])), "not in example_test.go:\n%s", block[1])
	}
}

func TestRefusalsTakeNothingFromOtherQuotasUnderConcurrency(t *testing.T) {
	opts := metering
	opts.Timeout = patient.Timeout
	l := newLimiter(t, redisstore.New(redistest.Start(t).Client(), nil), ratelimit.Policy{Default: quotas{
		{Limit: 10, Window: time.Hour, Name: "hour"}, {Limit: 1000, Window: 24 * time.Hour, Name: "day"},
		{Limit: 55, Window: time.Hour, By: "org", Name: "org"},
	}}, opts)
	assert.Equal(t, 55, passing(64, 1000, func(i int) bool {
		d, err := l.Allow(t.Context(), ratelimit.Call{User: fmt.Sprint(max(0, i%20-12)), Keys: keys{"org": "acme"}})
		return assert.NoError(t, err) && d.Allowed
	}))
	var total int64
	for user := range 8 {
		got := used(t, l, ratelimit.Call{User: fmt.Sprint(user)})
		assert.LessOrEqual(t, got["hour"], int64(10))
		assert.Equal(t, got["hour"], got["day"])
		total += got["day"]
	}
	assert.EqualValues(t, 55, total)
}
