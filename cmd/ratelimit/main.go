// Command ratelimit checks, compares and tries out policy files, looks up and resets
// callers' usage, and sets overrides.
// Run it with -h for its commands, flags and exit codes.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	_ "time/tzdata" // a policy's zones must load on a system without zone files

	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
)

const help = `Usage: ratelimit COMMAND [flags]

Commands that need -policy:
  check      validate the policy file
  explain    show which entries and quotas apply to -route
  replay     try the policy on access logs; see ratelimit replay -h

Commands that need -policy and -redis:
  status     show a caller's usage, bans and overrides, on -route or on every route
  reset      clear that usage and those bans, and show what was cleared

Commands that need -redis:
  block      refuse a -user, -ip or -key, -for a time or -until one
  override   give them -exempt, a -plan or a -factor, likewise
  overrides  list the blocks and overrides
  lift       remove one

Other commands:
  diff       compare two policy files, and show which counts start from zero
  version    show the command's version, and with -policy the policy's digest

Examples:
  ratelimit check -policy policy.yaml
  ratelimit explain -policy policy.yaml -route "POST /api/x"
  export REDIS_URL=redis://localhost:6379
  ratelimit status -policy policy.yaml -user ann -plan pro
  ratelimit reset -policy policy.yaml -key org=acme
  ratelimit block -ip 203.0.113.0/24 -for 1h -note scraper
  ratelimit override -key all=all -exempt -for 15m
  ratelimit diff old.yaml new.yaml

Redis addresses (rediss:// for TLS):
  server    redis://USER:PASSWORD@HOST:6379/DB
  Cluster   the same, for any node; add more with ?addr=HOST:PORT
  Sentinel  redis://HOST:26379?master_name=NAME&username=USER&password=PASSWORD

Exit codes:
  0 done   1 bad policy, or no quota for the route   2 bad usage   3 Redis failed

Flags:
`

func main() {
	logging.Disable() // go-redis would repeat each failure in its own words
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code := run(ctx, os.Args[1:], os.Getenv("REDIS_URL"), os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, redisURL string, stdout, stderr io.Writer) int {
	in := &invocation{address: redisURL, out: stdout, errOut: stderr}
	flags := in.flags()
	if i := firstWord(flags, args); i >= 0 && args[i] == "replay" {
		return replay.Main(ctx, slices.Concat(args[:i], args[i+1:]), os.Stdin, stdout, stderr)
	}
	err := in.run(ctx, flags, args)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, help)
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return 0
	}
	terminal.PrintError(stderr, err)
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	}
	return exitPolicy
}

// subcommand is what a command word stands for.
type subcommand struct {
	run         func(*invocation, context.Context) error
	needsPolicy bool
	files       int    // how many words follow it
	flags       string // those that it takes beside commonFlags
}

const (
	commonFlags = "policy json redis prefix sharding-proxy ipv6-prefix tls-ca tls-cert tls-key tls-server-name"
	callerFlags = "user ip key plan route"
)

var subcommands = map[string]subcommand{
	"check":     {run: (*invocation).check, needsPolicy: true, flags: callerFlags + " keys meters"},
	"explain":   {run: (*invocation).explain, needsPolicy: true, flags: callerFlags},
	"status":    {run: (*invocation).status, needsPolicy: true, flags: callerFlags + " scan"},
	"reset":     {run: (*invocation).reset, needsPolicy: true, flags: callerFlags + " scan"},
	"block":     {run: (*invocation).block, flags: "user ip key for until note"},
	"override":  {run: (*invocation).setOverride, flags: "user ip key for until note exempt plan factor"},
	"overrides": {run: (*invocation).listOverrides, flags: "note"},
	"lift":      {run: (*invocation).lift, flags: "user ip key note"},
	"diff":      {run: (*invocation).diff, files: 2},
	"version":   {run: (*invocation).version},
}

// run repeats no word in its messages but the command, since a misplaced URL may hold a password.
func (in *invocation) run(ctx context.Context, flags *flag.FlagSet, args []string) error {
	words, err := parseFlags(flags, args)
	if err != nil {
		return err
	}
	var name string
	if len(words) > 0 {
		name, in.files = words[0], words[1:]
	}
	sub, known := subcommands[name]
	// A flag that was ignored could do harm: block -route would block every route.
	var stray string
	flags.Visit(func(f *flag.Flag) {
		if !slices.Contains(strings.Fields(commonFlags+" "+sub.flags), f.Name) {
			stray = f.Name
		}
	})
	switch {
	case name == "help":
		return flag.ErrHelp
	case !known:
		return usageError("give a command: check, explain, replay, status, reset, block, override, overrides, lift, diff or version; see ratelimit -h")
	case sub.files > 0 && len(in.files) != sub.files:
		return usageError("diff takes two policy files, as in diff old.yaml new.yaml")
	case len(in.files) != sub.files:
		return usageError(`%s takes only flags, as in -policy FILE; put quotes around a route or a note, as in -route "GET /x"`, name)
	case stray != "":
		return usageError("%s does not take -%s; see ratelimit -h", name, stray)
	case in.path == "" && sub.needsPolicy:
		return usageError("give the policy file with -policy")
	}
	if in.ipv6Prefix = cmp.Or(in.ipv6Prefix, 64); in.ipv6Prefix < 1 || in.ipv6Prefix > 128 {
		return usageError("-ipv6-prefix is 1 to 128")
	}
	if in.path != "" {
		if in.doc, err = in.load(in.path); err != nil {
			return err
		}
	}
	return sub.run(in, ctx)
}
