package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

// releaseCommit is the last release. Its programs have to keep working, and its data to open.
const releaseCommit = "f8a32cc"

const sharedPolicy = "testdata/released/policy.yaml"

// unpackRelease returns a directory with the release's files.
func unpackRelease(t *testing.T) string {
	needsLong(t)
	dir := t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	out, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "-o", archive, releaseCommit).CombinedOutput()
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs the repository's history: %v: %s", err, out)
	}
	require.NoError(t, err, "%s", out)
	command(t, dir, "tar", "-xf", archive)
	return dir
}

// The release's Examples are the code of its manual. Named as files, they are built
// against the module of the working directory, which is today's.
func TestTheReleasesExamplesStillPass(t *testing.T) {
	release := unpackRelease(t)
	for released, today := range map[string]string{
		".": ".", "topcallers": ".", "otellimit": "otellimit", "integration": "test/integration",
		"router/ginlimit": "router/ginlimit", "router/echolimit": "router/echolimit", "router/grpclimit": "router/grpclimit",
	} {
		t.Run(released, func(t *testing.T) {
			files, err := filepath.Glob(filepath.Join(release, released, "example*_test.go"))
			require.NoError(t, err)
			out := command(t, filepath.Join(root, today), append([]string{"go", "test", "-count=1", "-v"}, files...)...)
			assert.Contains(t, out, "--- PASS: Example")
		})
	}
	t.Run("application", func(t *testing.T) {
		files, err := filepath.Glob(filepath.Join(release, "_example", "*.go"))
		require.NoError(t, err)
		command(t, root, append([]string{"go", "vet"}, files...)...)
		_, err = policyfile.Load(filepath.Join(release, "_example", "policy.yaml"))
		assert.NoError(t, err)
	})
}

// startReleased runs testdata/released on the release's code, and returns a way to ask it.
func startReleased(t *testing.T, release, addr string) (ask func(verb, user string, n int) string) {
	require.NoError(t, os.CopyFS(filepath.Join(release, "released"), os.DirFS("testdata/released")))
	command(t, release, "go", "build", "-buildvcs=false", "-o", "program", "./released")

	cmd := exec.CommandContext(t.Context(), filepath.Join(release, "program"), addr, sharedPolicy)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout // so that a log line is taken for a wrong answer
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // reports the kill
	answers := bufio.NewReader(stdout)
	return func(verb, user string, n int) string {
		_, err := fmt.Fprintln(in, verb, user, n)
		require.NoError(t, err)
		answer, err := answers.ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(answer)
	}
}

func summary(d ratelimit.Decision) string {
	text := fmt.Sprintf("allowed=%t blocked=%t banned=%t", d.Allowed, d.Blocked, d.Binding.Banned)
	for _, u := range d.Quotas {
		text += fmt.Sprintf(" %d/%d", u.Used, u.Limit)
	}
	return text
}

// rollout is one instance of the release and one of today's code, on one Redis.
type rollout struct {
	*testing.T
	released func(verb, user string, n int) string
	today    *ratelimit.Limiter
}

func (r rollout) allow(user string, tokens int) ratelimit.Decision {
	d, err := r.today.Allow(r.Context(), ratelimit.Call{Route: "own", User: user, Costs: map[string]int64{"tokens": int64(tokens)}})
	require.NoError(r, err)
	return d
}

func admittedAt(requests, tokens int) string {
	return fmt.Sprintf("allowed=true blocked=false banned=false %[1]d/300 %[2]d/100000 %[2]d/100000 %[1]d/400", requests, tokens)
}

func TestRollingDeploy(t *testing.T) {
	release, server := unpackRelease(t), redistest.Start(t)
	policy, err := policyfile.Load(sharedPolicy)
	require.NoError(t, err)
	var log bytes.Buffer
	today, err := ratelimit.New(redisstore.New(server.Client(), nil), policy, &ratelimit.Options{
		Timeout: 10 * time.Second,
		Meters:  map[string]func(*http.Request) int64{"tokens": nil},
		Logger:  slog.New(slog.NewTextHandler(&log, nil)),
	})
	require.NoError(t, err)
	r := rollout{t, startReleased(t, release, server.Addr), today}

	assert.Equal(t, policy.Digest(), r.released("digest", "-", 0))
	r.shareCounts()
	r.shareBans()
	r.shareResets()
	r.shareOverrides()
	require.NoError(t, today.Shutdown(t.Context()))
	assert.Empty(t, log.String())
}

// shareCounts lets both charge and refund at random, until the logs are long and a count is full.
func (r rollout) shareCounts() {
	type charge struct {
		tokens int
		refund func()
	}
	var charges []charge
	var tokens, releasedAdmissions int
	random := rand.New(rand.NewPCG(1, 2))
	for step := 0; len(charges) < 300; step++ {
		if len(charges) > 0 && random.IntN(4) == 0 {
			i := random.IntN(len(charges))
			charges[i].refund()
			tokens -= charges[i].tokens
			charges = slices.Delete(charges, i, i+1)
			continue
		}
		c := charge{tokens: 1 + random.IntN(100)}
		var got string
		if random.IntN(2) == 0 {
			d := r.allow("ann", c.tokens)
			got = summary(d)
			c.refund = func() { require.NoError(r, r.today.Refund(r.Context(), d)) }
		} else {
			n := releasedAdmissions
			releasedAdmissions++
			got = r.released("allow", "ann", c.tokens)
			c.refund = func() { require.Equal(r, "done", r.released("refund", "ann", n)) }
		}
		charges = append(charges, c)
		tokens += c.tokens
		require.Equal(r, admittedAt(len(charges), tokens), got, "step %d", step)
		time.Sleep(time.Millisecond) // gives each charge an entry of its own
	}
}

// shareBans has each start a ban that the other has to honour.
func (r rollout) shareBans() {
	assert.True(r, r.allow("ann", 1).Binding.Banned)
	require.NoError(r, r.today.SetOverride(r.Context(), ratelimit.Override{Key: "ann", Factor: 2, Until: time.Now().Add(time.Hour)}))
	assert.Regexp(r, "^allowed=false blocked=false banned=true 300/600", r.released("allow", "ann", 1))

	for range 301 {
		r.released("allow", "bob", 1)
	}
	d, err := r.today.Peek(r.Context(), ratelimit.Call{Route: "own", User: "bob"})
	require.NoError(r, err)
	assert.True(r, d.Binding.Banned)
}

func (r rollout) shareResets() {
	require.NoError(r, r.today.ResetAll(r.Context(), ratelimit.Call{User: "bob"}))
	time.Sleep(time.Second) // for which the release repeats a refusal
	assert.Equal(r, admittedAt(1, 7), r.released("allow", "bob", 7))
	assert.Equal(r, admittedAt(2, 8), summary(r.allow("bob", 1)))

	assert.Equal(r, "done", r.released("reset", "bob", 0))
	assert.Equal(r, admittedAt(1, 7), r.released("allow", "bob", 7))
	assert.Equal(r, admittedAt(2, 8), summary(r.allow("bob", 1)))

	require.NoError(r, r.today.SetUsed(r.Context(), ratelimit.Call{User: "cy"}, "monthly", 7000))
	assert.Contains(r, r.released("allow", "cy", 1), " 7001/100000")
}

func (r rollout) shareOverrides() {
	set := func(o ratelimit.Override) {
		o.Until = time.Now().Add(time.Hour)
		require.NoError(r, r.today.SetOverride(r.Context(), o))
	}
	set(ratelimit.Override{Key: "dee", Block: true})
	set(ratelimit.Override{Key: "dee", Factor: 2})
	assert.Contains(r, r.released("allow", "dee", 1), "blocked=true")
	set(ratelimit.Override{Key: "eve", Quota: "monthly", Factor: 9})
	set(ratelimit.Override{Key: "eve", Quota: "monthly", Extra: 5})
	assert.Equal(r, admittedAt(1, 1), r.released("allow", "eve", 1))

	r.released("block", "fay", 0)
	r.released("scale", "gus", 2)
	r.released("lift", "dee", 0)
	_, err := r.today.Overrides(r.Context())
	require.NoError(r, err)
	assert.True(r, r.allow("fay", 1).Blocked)
	assert.EqualValues(r, 600, r.allow("gus", 1).Quotas[0].Limit)
	assert.True(r, r.allow("dee", 1).Allowed)
}
