package redisstore

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// These keep a script call, which blocks Redis, to about a millisecond.
const (
	maxCallCharges = 64
	maxCallChanges = 2 // as each may rewrite a whole log
)

// call is one run of a script, for one or more jobs.
type call struct {
	script  *script
	jobs    []*job // without their twins
	charges int    // with them
	cmd     unrepeated
}

// unrepeated is a command that go-redis does not send again after a lost reply.
// It still follows a cluster's redirections.
type unrepeated struct{ *redis.StringCmd }

func (unrepeated) NoRetry() bool { return true }

// plan shares the jobs out over as few calls as slots and size allow.
func plan(jobs []*job) []*call {
	var calls []*call
	for n, j := range jobs {
		at := slices.IndexFunc(calls, func(c *call) bool { return c.hasRoomFor(j) })
		if at < 0 {
			c := &call{script: takeScript}
			if j.changes != nil {
				c.script = adjustScript
			} else if !j.slotted {
				c.jobs = make([]*job, 0, min(len(jobs)-n, maxCallCharges))
			}
			at, calls = len(calls), append(calls, c)
		}
		calls[at].add(j)
	}
	return calls
}

func (c *call) hasRoomFor(j *job) bool {
	first := c.jobs[0]
	return !j.alone && !first.alone && c.charges+j.size() <= maxCallCharges &&
		j.slotted == first.slotted && (!j.slotted || j.key(0).Owner == first.key(0).Owner)
}

// add makes the job the twin of one that asks the same, if there is one. The
// script then decides them as one, if all fit.
func (c *call) add(j *job) {
	c.charges += j.size()
	for _, first := range c.jobs {
		if first.key(0).Owner == j.key(0).Owner && first.take.Mode == j.take.Mode && slices.Equal(first.take.Charges, j.take.Charges) {
			first.last.twin, first.last = j, j
			first.times++
			return
		}
	}
	j.times, j.last = 1, j
	c.jobs = append(c.jobs, j)
}

func (c *call) prepare(ctx context.Context, l layout, verb, body string) {
	args := append(make([]any, 0, len(c.jobs)*c.jobs[0].size()+6), verb, body)
	c.cmd = unrepeated{redis.NewStringCmd(ctx, c.arguments(args, l)...)}
	c.cmd.SetFirstKeyPos(3)
}

// send runs the calls in one round trip, or two if Redis has lost the script,
// and answers their jobs.
func send(ctx context.Context, client redis.UniversalClient, l layout, calls []*call) {
	for _, c := range calls {
		c.prepare(ctx, l, "evalsha", c.script.sha)
	}
	process(ctx, client, calls)

	var again []*call
	for _, c := range calls {
		if err := c.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			c.prepare(ctx, l, "eval", c.script.source)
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
	if err != nil {
		err = c.classify(err)
	}
	c.deal(reply, err)
}
