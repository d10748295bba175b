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
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/policyfile"
)

const help = `Usage: ratelimit replay -policy FILE [flags] LOG...

Runs the limiter over access logs, on their own clock and without Redis, and reports
what the policy would have refused and how much callers asked for.

A log is in Common or Combined format, or is JSON lines, and may be gzipped. Without
a LOG, or for -, standard input is read. Caddy's and Traefik's JSON is read as it is.
For other JSON name the fields, with dots for nested ones.

Examples:
  ratelimit replay -policy policy.yaml /var/log/nginx/access.log*
  ratelimit replay -policy policy.yaml app.log -time-field at -ip-field client.ip -path-field url

Exit codes:
  0 done   1 bad policy   2 bad usage, or a log that cannot be read   130 interrupted

Flags:
`

const (
	exitPolicy      = 1
	exitUsage       = 2
	exitInterrupted = 130

	progressInterval = 250 * time.Millisecond
)

// command is one invocation's flags and streams.
type command struct {
	policyPath      string
	json            bool
	ipv6Prefix, top int
	fields          accesslog.Fields
	logs            []string

	stdin          io.Reader
	stdout, stderr io.Writer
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
	flags.StringVar(&c.fields.Time, "time-field", "", "the JSON `field` with the time, as text or since 1970")
	flags.StringVar(&c.fields.IP, "ip-field", "", "the JSON `field` with the client's address")
	flags.StringVar(&c.fields.User, "user-field", "", "the JSON `field` with the user")
	flags.StringVar(&c.fields.Method, "method-field", "", "the JSON `field` with the method")
	flags.StringVar(&c.fields.Path, "path-field", "", "the JSON `field` with the path, the URL or the request line")
	flags.StringVar(&c.fields.Host, "host-field", "", "the JSON `field` with the host")
	flags.StringVar(&c.fields.Status, "status-field", "", "the JSON `field` with the status")
	return flags
}

// parse reads the flags, which may stand on either side of the names of logs.
func (c *command) parse(flags *flag.FlagSet, args []string) error {
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return fmt.Errorf("%w; see ratelimit replay -h", err)
		}
		if args = flags.Args(); len(args) > 0 {
			c.logs, args = append(c.logs, args[0]), args[1:]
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
	in := new(input)
	defer in.close()
	if err := in.open(c.logs, c.stdin); err != nil {
		return err
	}

	stop := c.showProgress(in)
	read, err := r.replay(ctx, in.logs, c.fields)
	stop()
	switch {
	case err != nil:
		return err
	case r.requests == 0:
		return fmt.Errorf("there is nothing to replay: %s is empty", in.logs[0].Name)
	case c.json:
		return r.report(read, c.top).printJSON(c.stdout)
	}
	return r.report(read, c.top).printText(c.stdout)
}

// showProgress keeps a line on a terminal up to date, until stop erases it.
func (c *command) showProgress(in *input) (stop func()) {
	if !terminal.Shows(c.stderr) {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for shown, ticks := "", time.Tick(progressInterval); ; {
			select {
			case <-ticks:
				shown = "Replaying: " + in.progress()
				fmt.Fprint(c.stderr, "\r", shown)
			case <-stopping:
				fmt.Fprintf(c.stderr, "\r%*s\r", len(shown), "")
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
