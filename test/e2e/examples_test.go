package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// onRedis is the source of what the copied Examples call in place of ratelimit.New.
// Its long Timeout keeps the outage fallback from answering on a busy machine.
const onRedis = `package ratelimit_test

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/memstore"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

var client = redis.NewClient(&redis.Options{Addr: %q})

func newOnRedis(_ *memstore.Store, p ratelimit.Policy, opts *ratelimit.Options) (*ratelimit.Limiter, error) {
	if err := client.FlushAll(context.Background()).Err(); err != nil {
		return nil, err
	}
	opts = cmp.Or(opts, &ratelimit.Options{})
	opts.Timeout = time.Minute
	return ratelimit.New(redisstore.New(client, nil), p, opts)
}
`

func TestRecipesOnRealRedis(t *testing.T) {
	needsLong(t)
	server, dir := redistest.Start(t), t.TempDir()
	args := []string{"go", "test", "-count=1", "-v", "-run=^Example"}
	add := func(name, source string) {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
		args = append(args, path)
	}
	add("redis_test.go", fmt.Sprintf(onRedis, server.Addr))

	files, err := filepath.Glob(filepath.Join(root, "example*_test.go"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	examples := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		examples += strings.Count(string(source), "\nfunc Example")
		add(filepath.Base(file), strings.ReplaceAll(string(source), "ratelimit.New(", "newOnRedis("))
	}

	assert.Equal(t, examples, strings.Count(command(t, root, args...), "--- PASS: Example"))
	assert.Greater(t, server.ScriptCalls(), examples)
}
