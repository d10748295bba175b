package e2e

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// releaseCommit is the release that today's code shares its sliding counts with.
const releaseCommit = "d1068b2"

// releasedProgram answers each line "VERB USER NUMBER" with a line.
const releasedProgram = `package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func main() {
	l, err := ratelimit.New(redisstore.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}), nil), ratelimit.Policy{
		Routes: map[string][]ratelimit.Quota{"own": {
			ratelimit.Per(900, time.Hour),
			{Limit: 100_000, Window: 2 * time.Hour, Meter: "tokens"},
		}},
	}, &ratelimit.Options{
		User: ratelimit.Header("User"), Timeout: 10 * time.Second,
		Meters: map[string]func(*http.Request) int64{"tokens": nil},
	})
	check(err)
	var admitted []ratelimit.Decision
	for ctx := context.Background(); ; {
		var verb, user string
		var n int64
		if _, err := fmt.Scan(&verb, &user, &n); err != nil {
			return
		}
		call, used := ratelimit.Call{Route: "own", User: user, Costs: map[string]int64{"tokens": n}}, []int64{}
		switch verb {
		case "allow":
			d, err := l.Allow(ctx, call)
			check(err)
			if d.Allowed {
				admitted = append(admitted, d)
			}
			fmt.Println(d.Allowed, d.Degraded, d.Quotas[0].Used, d.Quotas[1].Used)
			continue
		case "refund":
			check(l.Refund(ctx, admitted[n]))
		case "reset":
			check(l.ResetAll(ctx, call))
		case "list":
			all, err := l.PeekAll(ctx, call)
			check(err)
			for _, u := range all {
				used = append(used, u.Used)
			}
		}
		fmt.Println(used)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
`

// startReleased builds releasedProgram against the release, and returns a way to ask it.
func startReleased(t *testing.T, addr string) (ask func(verb, user string, n int) string) {
	dir := t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	out, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "-o", archive, releaseCommit).CombinedOutput()
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs the repository's history: %v: %s", err, out)
	}
	require.NoError(t, err, "%s", out)
	command(t, dir, "tar", "-xf", archive)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "program"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "program", "main.go"), []byte(releasedProgram), 0o600))
	command(t, dir, "go", "build", "-buildvcs=false", "-o", "released", "./program")

	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "released"), addr)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout // so that a log line is taken for a wrong answer
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // reports the kill
	answers := bufio.NewReader(stdout)
	return func(verb, user string, n int) string {
		_, err := io.WriteString(in, fmt.Sprintln(verb, user, n))
		require.NoError(t, err)
		answer, err := answers.ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(answer)
	}
}

func TestRollingDeploy(t *testing.T) {
	needsLong(t)
	ctx, server := t.Context(), redistest.Start(t)
	released := startReleased(t, server.Addr)
	sliding := []ratelimit.Quota{ratelimit.Per(900, time.Hour), {Limit: 100_000, Window: 2 * time.Hour, Meter: "tokens"}}
	allKinds := []ratelimit.Quota{
		sliding[0], sliding[1], {Limit: 1e6, Period: ratelimit.Monthly}, inFlight(1000, time.Hour),
	}
	allKinds[0].Ban = time.Hour
	opts := ratelimit.Options{Timeout: patient}
	today := []*service{newInstance(t, server.Client(), opts, sliding...), newInstance(t, server.Client(), opts, allKinds...)}
	require.NoError(t, today[0].SetOverride(ctx, ratelimit.Override{Key: "bob", Block: true, Until: time.Now().Add(time.Hour)}))

	// Both versions charge and refund at random, until the log is long and the count is full.
	type charge struct {
		tokens int
		refund func()
	}
	var charges []charge
	tokens, releasedAdmissions, random := 0, 0, rand.New(rand.NewPCG(1, 2))
	for step := 0; len(charges) < 900; step++ {
		if len(charges) > 0 && random.IntN(4) == 0 {
			i := random.IntN(len(charges))
			charges[i].refund()
			tokens -= charges[i].tokens
			charges = append(charges[:i], charges[i+1:]...)
			continue
		}
		c, got := charge{tokens: 1 + random.IntN(100)}, ""
		if version := random.IntN(4); version < len(today) {
			d := today[version].allow(inOrg("ann", int64(c.tokens)))
			got = fmt.Sprint(d.Allowed, d.Degraded, d.Quotas[0].Used, d.Quotas[1].Used)
			c.refund = func() { require.NoError(t, today[version].Refund(ctx, d)) }
		} else {
			n := releasedAdmissions
			got, releasedAdmissions = released("allow", "ann", c.tokens), n+1
			c.refund = func() { require.Equal(t, "[]", released("refund", "ann", n)) }
		}
		charges, tokens = append(charges, c), tokens+c.tokens
		require.Equal(t, fmt.Sprint(true, false, len(charges), tokens), got, "step %d", step)
		time.Sleep(time.Millisecond) // gives each charge an entry of its own
	}
	assert.False(t, today[0].allow(inOrg("ann", 1)).Allowed)
	assert.True(t, today[1].allow(inOrg("ann", 1)).Binding.Banned)
	assert.Equal(t, fmt.Sprint(false, false, 900, tokens), released("allow", "ann", 1))
	assert.Equal(t, fmt.Sprint([]int{900, tokens}), released("list", "ann", 0))

	// The release resets the sliding counts, and passes over the keys that it does not know.
	before := today[1].usage(inOrg("ann", 0))
	require.Positive(t, before[2])
	require.Positive(t, before[3])
	assert.Equal(t, "[]", released("reset", "ann", 0))
	assert.Equal(t, "[]", released("list", "ann", 0))
	assert.Equal(t, []int64{0, 0, before[2], before[3]}, today[1].usage(inOrg("ann", 0)))
	assert.Equal(t, "true false 1 7", released("allow", "ann", 7))
	assert.Equal(t, "true false 1 7", released("allow", "bob", 7))
	assert.Empty(t, today[0].logged()+today[1].logged())
}
