package redisstore

import (
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

// Failures after which nothing has been written, and which the store handles by trying again.
var (
	errSendAgain = explain(notApplied{errors.New("the call was not sent")})
	errCrossSlot = explain(notApplied{errors.New("CROSSSLOT: the server enforces slots")})
	errSendAlone = explain(notApplied{errors.New("TRYAGAIN: the slot of a shared call is migrating")})
	errMigrating = explain(notApplied{errors.New("TRYAGAIN: the slot is migrating")})
)

var (
	errSplit    = explain(notApplied{store.ErrSplit})
	errNoReply  = errors.New("redisstore: no reply came")
	errBadReply = errors.New("the script's reply has the wrong length")
)

func corrupt(key string) error { return fmt.Errorf("redisstore: key %q: %w", key, store.ErrCorrupt) }

// notApplied adds [store.ErrNotApplied] to an error, and leaves its text alone.
type notApplied struct{ error }

func (e notApplied) Unwrap() []error { return []error{e.error, store.ErrNotApplied} }

// hungUp is the error of a server that closes every connection.
type hungUp struct{ error }

func (e hungUp) Error() string {
	return e.error.Error() + ": the server hangs up, as one does that expects TLS, and as twemproxy does " +
		"on HELLO and CLIENT SETINFO; docs/redis.md shows how to leave those out"
}

func (e hungUp) Unwrap() error { return e.error }

// isReply reports whether the error came from the server, and not from the way there.
func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func isMissingScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }

func isRedirection(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}

func isCrossSlot(err error) bool {
	return redis.HasErrorPrefix(err, "CROSSSLOT") || isReply(err) && strings.Contains(err.Error(), "same slot")
}

// isClosed reports whether the other end had closed or reset an open connection.
func isClosed(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}

// failedOperation returns "dial", "read" or "write" for an error of the network.
func failedOperation(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op
	}
	return ""
}

var (
	// Redis gives these replies in place of running a command. They prove nothing if a script passes them on.
	rejection = regexp.MustCompile(`^(?:LOADING|BUSY|NOAUTH|WRONGPASS|NOPERM|CLUSTERDOWN|MASTERDOWN|CROSSSLOT|TRYAGAIN|MOVED|ASK|NOSCRIPT|` +
		`ERR unknown command|ERR max number of clients) `)
	// Redis refuses a script's first write with these, and never a later one.
	writeRefusal = regexp.MustCompile(`(?:^|: -?)(?:OOM|READONLY|NOREPLICAS|MISCONF) `)

	quotedCommand  = regexp.MustCompile("(?:run the|command) ['`]([\\w|]+)['`]")
	deniedCommand  = regexp.MustCompile(`NOPERM |ACL failure|user executing the script`)
	deniedKey      = regexp.MustCompile(`access .*key`)
	missingCommand = regexp.MustCompile(`(?i)(?:unknown|unsupported) (?:\w+ )?command|not allowed from script`)
)

// wroteNothing reports whether the error of a script that was sent proves that it had no effect.
func wroteNothing(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return failedOperation(err) == "dial" // after a redirection
	}
	text := reply.Error()
	return writeRefusal.MatchString(text) || rejection.MatchString(text) && !strings.Contains(text, "user_script") || readDenied(text)
}

// readDenied reports whether an ACL has denied TIME or GETRANGE to a script. A script runs
// both before its first write, and rights do not change while it runs.
func readDenied(text string) bool {
	command := commandIn(text)
	isRead := command == "TIME" || command == "GETRANGE"
	return isRead && deniedCommand.MatchString(text) && !deniedKey.MatchString(text)
}

// commandIn returns the command that a reply names, or "".
func commandIn(text string) string {
	if named := quotedCommand.FindStringSubmatch(text); named != nil {
		return strings.ToUpper(named[1])
	}
	return ""
}

// causes explains the replies that an operator can act on. The codes are looked
// for anywhere, since Redis 6.2 wraps the errors of scripts in other text.
var causes = []struct{ code, text string }{
	{"OOM ", "OOM: Redis has reached maxmemory"},
	{"READONLY ", "READONLY: the server is a replica"},
	{"LOADING ", "LOADING: Redis is loading its data"},
	{"BUSY ", "BUSY: Redis is running a long script"},
	{"WRONGPASS ", "WRONGPASS: the user name or password is wrong"},
	{"NOAUTH ", "NOAUTH: Redis wants a password"},
	{"MOVED ", "MOVED: the key is on another node of a Redis Cluster; connect with redis.NewClusterClient"},
}

const (
	neededCommands = "EVAL, EVALSHA, TIME, GETRANGE, SET, SETRANGE, PEXPIRE, DEL and SCAN"
	neededRights   = "+eval +evalsha +time +getrange +set +setrange +pexpire +del +scan"
)

// describe gives a reply's cause and cure, in words that are safe to log.
// Before version 7.2 Redis does not name the command that it has denied to a script.
func describe(reply redis.Error) string {
	// The reply to an unknown command repeats its arguments, such as a password.
	text, _, _ := strings.Cut(reply.Error(), ", with args")
	command := commandIn(text)
	denied := deniedCommand.MatchString(text)
	missing := missingCommand.MatchString(text)
	switch {
	case denied && deniedKey.MatchString(text):
		return "NOPERM: the ACL user may not use the store's keys; grant them with ~PREFIX:*, by default ~rate_limit:*"
	case denied && command != "":
		return fmt.Sprintf("NOPERM: the ACL user may not run %s; grant it with +%s", command, strings.ToLower(command))
	case denied:
		return "NOPERM: the ACL user may not run a command of the store's scripts; grant it " + neededRights
	case missing && command != "":
		return fmt.Sprintf("the server does not offer %s; enable it under that name (see rename-command), or use a server that runs Lua scripts with %s",
			command, neededCommands)
	case missing:
		return "the server does not offer a command of the store's scripts; enable " + neededCommands + " under those names (see rename-command)"
	}
	for _, c := range causes {
		if strings.Contains(text, c.code) {
			return c.text
		}
	}
	return text
}

// explained is an error in the words that the store's caller gets.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// explain returns the error for the store's caller.
func explain(err error) error {
	if _, done := errors.AsType[*explained](err); done {
		return err
	}
	text := err.Error()
	if reply, ok := errors.AsType[redis.Error](err); ok {
		text = describe(reply)
	} else if strings.Contains(text, "all ring shards are down") {
		text += "; a Ring's ACL user needs +ping"
	}
	return &explained{text: "redisstore: " + strings.TrimPrefix(text, "redisstore: "), cause: err}
}
