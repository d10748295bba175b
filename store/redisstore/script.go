package redisstore

import (
	"context"
	_ "embed"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

var (
	//go:embed struct.lua
	structLua string
	//go:embed log.lua
	logLua string
	//go:embed take.lua
	takeLua string
	//go:embed adjust.lua
	adjustLua string

	takeScript   = newScript(takeLua, takeReplySize)
	adjustScript = newScript(adjustLua, adjustReplySize)
)

type script struct {
	source, sha string
	replySize   int // for each key of a job
}

func newScript(body string, replySize int) *script {
	source := structLua + logLua + body
	return &script{source: source, sha: redis.NewScript(source).Hash(), replySize: replySize}
}

// maxCallCharges keeps a script call, which blocks Redis, under a millisecond.
const maxCallCharges = 64

// call is one run of a script, for one or more jobs.
type call struct {
	jobs    []*job
	charges int
	cmd     unrepeated
}

// unrepeated is a command that go-redis does not send again after a lost reply.
// It still follows a cluster's redirections.
type unrepeated struct{ *redis.StringCmd }

func (unrepeated) NoRetry() bool { return true }

// plan shares the jobs out over as few calls as slots and size allow.
func plan(jobs []*job) []*call {
	var calls []*call
	filling := map[store.Owner]*call{}
	for _, j := range jobs {
		var slot store.Owner
		if j.slotted {
			slot = j.owner
		}
		c := filling[slot]
		if c == nil || j.alone || c.charges+len(j.keys) > maxCallCharges {
			c = &call{}
			calls = append(calls, c)
			if !j.alone {
				filling[slot] = c
			}
		}
		c.jobs, c.charges = append(c.jobs, j), c.charges+len(j.keys)
	}
	return calls
}

// prepare builds the command. Each key is named once, so the script reads and
// writes it once.
func (c *call) prepare(ctx context.Context, verb, body string) {
	const firstKey = 3
	args := append(make([]any, 0, firstKey+c.charges+1), verb, body, 0)
	indexes := make(map[string]int, c.charges)
	index := func(key string) int {
		i, ok := indexes[key]
		if !ok {
			args = append(args, key)
			i = len(args) - firstKey
			indexes[key] = i
		}
		return i
	}
	input := appendUint(make([]byte, 0, 6+20*c.charges), 6, rand.Int64())
	for _, j := range c.jobs {
		input = j.appendInput(input, index)
	}
	args[firstKey-1] = len(indexes)
	c.cmd = unrepeated{redis.NewStringCmd(ctx, append(args, input)...)}
	c.cmd.SetFirstKeyPos(firstKey)
}

// send runs the calls in one round trip, or two if Redis has lost the script,
// and finishes their jobs.
func send(ctx context.Context, client redis.UniversalClient, calls []*call) {
	for _, c := range calls {
		c.prepare(ctx, "evalsha", c.jobs[0].script.sha)
	}
	process(ctx, client, calls)

	var again []*call
	for _, c := range calls {
		if err := c.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			c.prepare(ctx, "eval", c.jobs[0].script.source)
			again = append(again, c)
		} else {
			c.finish()
		}
	}
	process(ctx, client, again)
	for _, c := range again {
		c.finish()
	}
}

// process leaves each call's reply or error in its command.
func process(ctx context.Context, client redis.UniversalClient, calls []*call) {
	var err error
	switch len(calls) {
	case 0:
	case 1:
		err = client.Process(ctx, calls[0].cmd)
	default:
		pipe := client.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, c.cmd) // only queues
		}
		_, err = pipe.Exec(ctx)
	}
	for _, c := range calls {
		// A pipeline that fails to connect may not mark its commands.
		if err != nil && c.cmd.Err() == nil && c.cmd.Val() == "" {
			c.cmd.SetErr(err)
		}
	}
}

func (c *call) finish() {
	reply, err := c.cmd.Result()
	size := c.jobs[0].script.replySize
	if err != nil {
		err = c.classify(err)
	} else if len(reply) != size*c.charges {
		err = errBadReply
	}
	for _, j := range c.jobs {
		if j.err = err; err == nil {
			j.reply, reply = reply[:size*len(j.keys)], reply[size*len(j.keys):]
		}
		close(j.done)
	}
}
