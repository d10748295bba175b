// Command ratelimit checks, compares and tries out policy files, looks up and resets
// callers' usage, and sets overrides.
// Run it with -h for its commands and exit codes, and a command with -h for its flags.
package main

import (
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

For a policy file:
  check      validate it
  explain    show which entries and quotas apply to a route
  diff       compare two, and show which counts start from zero
  replay     try it on access logs
  version    show its digest, and the command's version

For a running service:
  status     show a caller's usage, bans and overrides
  reset      clear a caller's usage and bans, or set one count
  block      refuse a caller for a time
  override   change a caller's limits for a time
  overrides  list the blocks and overrides
  lift       remove one

Run ratelimit COMMAND -h for a command's flags and examples.

Redis addresses, in -redis or $REDIS_URL (rediss:// for TLS):
  server    redis://USER:PASSWORD@HOST:6379/DB
  Cluster   the same, for any node; add more with ?addr=HOST:PORT
  Sentinel  redis://HOST:26379?master_name=NAME&username=USER&password=PASSWORD

Exit codes:
  0 done   1 bad policy, or no quota for the route   2 bad usage   3 Redis failed
`

const (
	exitPolicy = 1
	exitUsage  = 2
	exitRedis  = 3
)

// failure is an error with its exit code. Any other error exits with exitPolicy.
type failure struct {
	code int
	error
}

// usageError hides any Redis address in its text, since a misplaced one may hold a password.
func usageError(format string, args ...any) error {
	return failure{exitUsage, errors.New(withoutURLs(fmt.Sprintf(format, args...)))}
}

// subcommand is one run of a command, with the values of its flags.
type subcommand interface {
	define(*flag.FlagSet)
	run(context.Context, *console) error
}

// newSubcommand returns the command of this name and its help, or nil.
func newSubcommand(name string) (subcommand, string) {
	switch name {
	case "check":
		return new(checkCommand), checkHelp
	case "explain":
		return new(explainCommand), explainHelp
	case "diff":
		return new(diffCommand), diffHelp
	case "version":
		return new(versionCommand), versionHelp
	case "status":
		return new(statusCommand), statusHelp
	case "reset":
		return new(resetCommand), resetHelp
	case "block":
		return new(blockCommand), blockHelp
	case "override":
		return new(overrideCommand), overrideHelp
	case "overrides":
		return new(listCommand), listHelp
	case "lift":
		return new(liftCommand), liftHelp
	}
	return nil, ""
}

func main() {
	logging.Disable() // go-redis would repeat each failure in its own words
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code := run(ctx, os.Args[1:], os.Getenv("REDIS_URL"), os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, redisURL string, stdout, stderr io.Writer) int {
	name, args := cutCommand(args)
	if name == "help" {
		name, _ = cutCommand(args)
		args = []string{"-h"}
	}
	if name == "replay" {
		return replay.Main(ctx, args, os.Stdin, stdout, stderr)
	}
	if name == "" && slices.ContainsFunc(args, asksForHelp) {
		fmt.Fprint(stdout, help)
		return 0
	}

	err := runSubcommand(ctx, name, args, &console{redisURL: redisURL, out: stdout, errOut: stderr})
	if err == nil {
		return 0
	}
	terminal.PrintError(stderr, err)
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	}
	return exitPolicy
}

func asksForHelp(arg string) bool { return arg == "-h" || arg == "-help" || arg == "--help" }

// cutCommand takes the command's name out of args. The flags that say where the policy
// and Redis are may come before it, so that a shell alias can hold them.
func cutCommand(args []string) (name string, rest []string) {
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			return args[i], slices.Concat(args[:i], args[i+1:])
		}
		flagName := strings.TrimLeft(args[i], "-")
		standsAlone := flagName == "json" || flagName == "sharding-proxy" || asksForHelp(args[i]) || strings.Contains(flagName, "=")
		if !standsAlone {
			i++
		}
	}
	return "", args
}

func runSubcommand(ctx context.Context, name string, args []string, con *console) error {
	command, commandHelp := newSubcommand(name)
	if command == nil {
		return usageError("give a command: check, explain, replay, status, reset, block, override, overrides, lift, diff or version; see ratelimit -h")
	}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&con.json, "json", false, "print JSON")
	command.define(flags)

	words, err := parseFlags(flags, args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(con.out, commandHelp, "\nFlags:\n")
		flags.SetOutput(con.out)
		flags.PrintDefaults()
		return nil
	}
	if err != nil {
		return usageError("%v; see ratelimit %s -h", err, name)
	}
	if diff, ok := command.(*diffCommand); ok {
		diff.files = words
	} else if len(words) > 0 {
		return usageError(`%s takes only flags, as in -policy FILE; put quotes around a value with spaces, as in -route "GET /x"`, name)
	}
	return command.run(ctx, con)
}
