// Package replay is the command "ratelimit replay". It runs the limiter over access
// logs, on their own clock, and reports what a policy would have refused.
package replay

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/policyfile"
)

const help = `Usage: ratelimit replay -policy FILE [flags] LOG...

Runs the limiter over access logs, on their own clock and without Redis, and reports
what the policy would have refused and how much callers asked for.

A log may be gzipped. Without a LOG, or for -, standard input is read. The Common and
Combined formats and the JSON of Caddy and Traefik are read as they are. Describe other
text with -format. For other JSON name the fields, with dots for nested ones.

Examples:
  ratelimit replay -policy policy.yaml /var/log/nginx/access.log*
  ratelimit replay -policy policy.yaml app.log -time-field at -ip-field client.ip -path-field url
  ratelimit replay -policy policy.yaml access.log -trusted-proxy 10.0.0.0/8 \
    -format '$remote_addr - $remote_user [$time_local] "$request" $status $_ "$_" "$_" "$http_x_forwarded_for"'

Exit codes:
  0 done   1 bad policy   2 bad usage, or a log that cannot be read   130 interrupted

Flags:
`

const (
	exitPolicy      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// policyError is a failure that is the policy's fault. All others are the usage's.
type policyError struct{ error }

// command is one invocation's flags and streams.
type command struct {
	policyPath      string
	json            bool
	ipv6Prefix, top int
	reading         accesslog.Options
	logs            []string

	stdin          io.Reader
	stdout, stderr io.Writer
	progress       progress
}

// Main runs the command with the arguments that follow the word replay.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (exitCode int) {
	c := &command{stdin: stdin, stdout: stdout, stderr: stderr}
	flags := c.flags()
	err := c.parse(flags, args)
	if err == nil {
		err = c.run(ctx)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, help)
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "ratelimit: the replay was interrupted")
		return exitInterrupted
	}
	terminal.PrintError(stderr, err)
	if errors.As(err, new(policyError)) {
		return exitPolicy
	}
	return exitUsage
}

func (c *command) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("ratelimit replay", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&c.policyPath, "policy", "", "the policy `file`")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	flags.IntVar(&c.ipv6Prefix, "ipv6-prefix", 64, "the service's IPv6Prefix, in `bits`")
	flags.IntVar(&c.top, "top", 10, "the `number` of most affected callers to list")
	flags.StringVar(&c.reading.Format, "format", "", "the `layout` of a line, in the variables of nginx's log_format")
	flags.Func("trusted-proxy", "the `networks` of your proxies, as for BehindProxy; with commas, or repeated", c.trust)
	flags.StringVar(&c.reading.Fields.Forwarded, "forwarded-field", "", "the JSON `field` with X-Forwarded-For")
	flags.StringVar(&c.reading.Fields.Time, "time-field", "", "the JSON `field` with the time, as text or since 1970")
	flags.StringVar(&c.reading.Fields.IP, "ip-field", "", "the JSON `field` with the client's address")
	flags.StringVar(&c.reading.Fields.User, "user-field", "", "the JSON `field` with the user")
	flags.StringVar(&c.reading.Fields.Method, "method-field", "", "the JSON `field` with the method")
	flags.StringVar(&c.reading.Fields.Path, "path-field", "", "the JSON `field` with the path, the URL or the request line")
	flags.StringVar(&c.reading.Fields.Host, "host-field", "", "the JSON `field` with the host")
	flags.StringVar(&c.reading.Fields.Status, "status-field", "", "the JSON `field` with the status")
	return flags
}

// trust adds to the trusted proxies. A bare address is a network of one.
func (c *command) trust(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		network, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			network, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is neither an address nor a network such as 10.0.0.0/8", text)
		}
		c.reading.Trusted = append(c.reading.Trusted, network)
	}
	return nil
}

// parse reads the flags, which may stand on either side of the names of logs.
func (c *command) parse(flags *flag.FlagSet, args []string) error {
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return fmt.Errorf("%w; see ratelimit replay -h", err)
		}
		args = flags.Args()
		if len(args) > 0 {
			c.logs = append(c.logs, args[0])
			args = args[1:]
		}
	}
	c.ipv6Prefix = cmp.Or(c.ipv6Prefix, 64)
	switch {
	case c.policyPath == "":
		return errors.New("give the policy file with -policy")
	case c.ipv6Prefix < 1 || c.ipv6Prefix > 128:
		return fmt.Errorf("-ipv6-prefix %d is not 1 to 128", c.ipv6Prefix)
	case c.top < 0:
		return fmt.Errorf("-top %d is negative", c.top)
	case len(c.logs) == 0 && terminal.Reads(c.stdin):
		return errors.New("name the access logs, or pipe one in; see ratelimit replay -h")
	case len(c.logs) == 0:
		c.logs = []string{"-"}
	}
	return nil
}

func (c *command) run(ctx context.Context) error {
	policy, err := policyfile.Load(c.policyPath)
	if err != nil {
		return policyError{err}
	}
	r, err := newRun(policy, c.ipv6Prefix)
	if err != nil {
		return policyError{err}
	}
	if err := c.await(ctx, r); err != nil {
		return err
	}
	if c.json {
		return r.report(c.top).printJSON(c.stdout)
	}
	return r.report(c.top).printText(c.stdout)
}

// await replays the logs. If ctx ends it returns at once, since a read from a pipe
// cannot be interrupted.
func (c *command) await(ctx context.Context, r *run) error {
	if terminal.Shows(c.stderr) {
		stop := c.progress.show(c.stderr)
		defer stop()
	}
	done := make(chan error, 1)
	go func() { done <- c.replay(ctx, r) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replay reads all logs, and then passes their requests to r in order of time.
func (c *command) replay(ctx context.Context, r *run) error {
	log, err := accesslog.New(c.reading)
	if err != nil {
		return err
	}
	defer log.Close()
	names, err := logNames(c.logs)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.read(ctx, log, name); err != nil {
			return err
		}
	}
	r.read = log.Summary
	err = log.Each(func(request accesslog.Request) error {
		c.progress.requests.Add(1)
		return cmp.Or(ctx.Err(), r.arrive(request))
	})
	switch {
	case err != nil:
		return err
	case r.requests == 0 && names[0] == "-":
		return errors.New("there is nothing to replay: stdin is empty")
	case r.requests == 0:
		return fmt.Errorf("there is nothing to replay: %s is empty", names[0])
	}
	return r.finish()
}
