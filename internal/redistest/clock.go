package redistest

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Steered returns a client whose scripts run on the real server but read their
// time from now, since a server's own clock cannot be set. It edits each script
// on its way out. Keys live an hour longer, so that only now ends a count.
func (s *Server) Steered(t TB, now func() time.Time) *redis.Client {
	client := Closing(t, s.NewClient())
	client.AddHook(&steering{prelude: steer, now: now})
	return client
}

// Skewed returns a client whose scripts find the real server's clock wrong by whole seconds.
// Unlike a steered clock, it goes on running while a call is held up.
func (s *Server) Skewed(t TB, by time.Duration) *redis.Client {
	client := Closing(t, s.NewClient())
	client.AddHook(&steering{prelude: skew, now: func() time.Time { return time.Unix(int64(by/time.Second), 0) }})
	return client
}

type steering struct {
	prelude string // goes before each script, and finds now in its last two arguments
	now     func() time.Time
	scripts sync.Map // the original's digest -> the edited source
}

func (*steering) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *steering) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		// The one script whose reply is no string lists keys, and needs no clock.
		own, isText := cmd.(interface{ SetVal(string) })
		if !isText || cmd.Name() != "evalsha" && cmd.Name() != "eval" {
			return next(ctx, cmd)
		}
		args := cmd.Args()
		source, known := h.scripts.Load(args[1])
		if cmd.Name() == "eval" {
			original := args[1].(string)
			source = h.prelude + original
			h.scripts.Store(redis.NewScript(original).Hash(), source)
		} else if !known {
			args[1] = strings.Repeat("0", 40) // NOSCRIPT brings the source
			return next(ctx, cmd)
		}
		now := h.now()
		steered := append([]any{"eval", source}, args[2:]...)
		reply := redis.NewStringCmd(ctx, append(steered, now.Unix(), now.Nanosecond()/1000)...)
		err := next(ctx, reply)
		own.SetVal(reply.Val())
		return err
	}
}

func (h *steering) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	single := h.ProcessHook(func(ctx context.Context, cmd redis.Cmder) error { return next(ctx, []redis.Cmder{cmd}) })
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			cmd.SetErr(single(ctx, cmd))
		}
		return nil
	}
}

// steer stands in for the redis table of the script that follows it. The time is
// in the last two arguments.
const steer = `
local server = redis
local redis = {pcall = server.pcall}
function redis.call(command, ...)
  if command == 'TIME' then
    return {ARGV[#ARGV - 1], ARGV[#ARGV]}
  end
  local args = {...}
  if args[3] == 'PX' or command == 'PEXPIRE' then
    args[#args] = args[#args] + 3600000
  end
  return server.call(command, unpack(args))
end
`

// skew is like steer, but adds the time in the arguments to the server's own.
const skew = `
local server = redis
local redis = {pcall = server.pcall}
function redis.call(command, ...)
  local reply = server.call(command, ...)
  if command == 'TIME' then
    reply[1] = reply[1] + ARGV[#ARGV - 1]
  end
  return reply
end
`
