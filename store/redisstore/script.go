package redisstore

import (
	"context"
	_ "embed"
	"math/rand/v2"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/store"
)

var (
	//go:embed struct.lua
	structLua string
	//go:embed format.lua
	formatLua string
	//go:embed quick.lua
	quickLua string
	//go:embed log.lua
	logLua string
	//go:embed take.lua
	takeLua string
	//go:embed adjust.lua
	adjustLua string

	takeScript   = newScript(quickLua+logLua+takeLua, takeReplySize)
	adjustScript = newScript(logLua+adjustLua, adjustReplySize)
)

type script struct {
	source, sha string
	replySize   int // for each key of a job
}

func newScript(body string, replySize int) *script {
	source := structLua + formatLua + body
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
			slot = j.keys[0].owner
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
	args := append(make([]any, 0, firstKey+c.charges+3), verb, body, 0)
	in := input{bytes: appendUint(make([]byte, 0, 6+20*c.charges), 6, rand.Int64())}
	// A map is slower than a search at this size, with digests to compare first.
	distinct := make([]*jobKey, 0, maxCallCharges)
	for _, j := range c.jobs {
		for i := range j.keys {
			key := &j.keys[i]
			at := slices.IndexFunc(distinct, func(k *jobKey) bool { return k.owner == key.owner && k.text == key.text })
			if key.shared = at >= 0; key.shared {
				distinct[at].shared = true
			} else {
				at, distinct, args = len(distinct), append(distinct, key), append(args, key.text)
			}
			key.index = at + 1
		}
	}
	for _, j := range c.jobs {
		in.add(j)
	}
	args[firstKey-1] = len(distinct)
	args = append(args, in.bytes)
	for _, window := range in.windows {
		args = append(args, window.Milliseconds())
	}
	c.cmd = unrepeated{redis.NewStringCmd(ctx, args...)}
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
