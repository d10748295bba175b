package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Rejections after which nothing has been written, so the call can be repeated.
var (
	errCrossSlot = errors.New("CROSSSLOT: the server enforces slots")
	errMigrating = errors.New("TRYAGAIN: the slot is migrating")
)

// classify picks out the errors that a narrower call avoids.
func (c *call) classify(err error) error {
	if _, ok := errors.AsType[redis.Error](err); !ok {
		return err
	}
	switch text := err.Error(); {
	case !c.jobs[0].slotted && (redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(text, "same slot")):
		return errCrossSlot
	case redis.HasErrorPrefix(err, "TRYAGAIN"),
		// A key expired under the script while its slot was migrating. With
		// more keys than one, an earlier write may have been made.
		c.charges == 1 && strings.Contains(text, "non local key"):
		return errMigrating
	}
	return err
}

func isRedirection(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}

// causes explains the replies that an operator can act on. The signs are looked
// for anywhere, since Redis 6.2 wraps the errors of scripts in other text.
var causes = []struct {
	signs []string
	text  string
}{
	{[]string{"OOM "}, "OOM: Redis has reached maxmemory"},
	{[]string{"READONLY "}, "READONLY: the server is a replica"},
	{[]string{"LOADING "}, "LOADING: Redis is loading its data"},
	{[]string{"BUSY "}, "BUSY: Redis is running a long script"},
	{[]string{"WRONGPASS "}, "WRONGPASS: the user name or password is wrong"},
	{[]string{"NOAUTH "}, "NOAUTH: Redis wants a password"},
	{
		[]string{"NOPERM ", "ACL failure", "user executing the script"},
		"NOPERM: the ACL user needs the prefix's keys and EVAL, EVALSHA, TIME, GETRANGE, SET, SETRANGE, PEXPIRE, DEL and SCAN",
	},
}

// replyError is an error from Redis, in words that are safe to log.
type replyError struct {
	text  string
	reply error
}

func (e replyError) Error() string { return e.text }
func (e replyError) Unwrap() error { return e.reply }

func explain(err error) error {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		// The reply to an unknown command repeats its arguments, such as a password.
		text, _, _ := strings.Cut(reply.Error(), ", with args")
		for _, c := range causes {
			if slices.ContainsFunc(c.signs, func(sign string) bool { return strings.Contains(text, sign) }) {
				text = c.text
				break
			}
		}
		err = replyError{text: text, reply: err}
	}
	return fmt.Errorf("redisstore: %w", err)
}
