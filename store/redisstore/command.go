package redisstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// unrepeated is a command that go-redis does not send again after a lost reply.
// It still follows a cluster's redirections.
type unrepeated struct{ *redis.StringCmd }

func (unrepeated) NoRetry() bool { return true }

func (c unrepeated) String() string { return printable{c.StringCmd}.String() }

// printable is a command that prints as valid text, whatever bytes its keys and its reply
// hold. Hooks put commands into logs and traces, and an exporter may refuse anything else.
type printable struct{ redis.Cmder }

func (c printable) String() string { return strings.ToValidUTF8(c.Cmder.String(), "\uFFFD") }

// firstKeyAt is where the keys start in EVAL and EVALSHA, after the script and their number.
const firstKeyAt = 3

// newEval returns an EVAL or EVALSHA with these arguments.
func newEval(ctx context.Context, args []any) unrepeated {
	cmd := unrepeated{redis.NewStringCmd(ctx, args...)}
	cmd.SetFirstKeyPos(firstKeyAt)
	return cmd
}

// evalArgs returns the arguments of an EVAL or EVALSHA.
func evalArgs(verb, body string, keys []string, argv ...any) []any {
	args := []any{verb, body, len(keys)}
	for _, key := range keys {
		args = append(args, key)
	}
	return append(args, argv...)
}

// withSource turns the arguments of an EVALSHA into those of an EVAL.
func withSource(args []any, sc *script) []any {
	return slices.Concat([]any{"eval", sc.source}, args[2:])
}

// newCheck returns a harmless read, which finds out whether a key's server can be
// reached. It fails at once on a closed connection, which then leaves the pool.
func newCheck(ctx context.Context, key string) unrepeated {
	return unrepeated{redis.NewStringCmd(ctx, "getrange", key, 0, 0)}
}

// queueRead adds a GETRANGE of a key's first bytes to a pipeline.
func queueRead(ctx context.Context, pipe redis.Pipeliner, key string, size int) *redis.StringCmd {
	cmd := redis.NewStringCmd(ctx, "getrange", key, 0, size-1)
	_ = pipe.Process(ctx, printable{cmd}) // only queues
	return cmd
}

// process sends commands in one round trip, and returns the first error.
func process(ctx context.Context, client redis.UniversalClient, pipelined bool, cmds ...redis.Cmder) error {
	if !pipelined {
		return client.Process(ctx, cmds[0])
	}
	var pipe redis.Pipeliner
	if plain, ok := client.(*redis.Client); ok {
		// A Client's own pipelines have a second pool, in which there may be no connection yet.
		conn := plain.Conn()
		defer conn.Close()
		pipe = conn.Pipeline()
	} else {
		pipe = client.Pipeline()
	}
	_ = pipe.BatchProcess(ctx, cmds...) // only queues
	_, err := pipe.Exec(ctx)
	return err
}

// patient returns the client with another timeout for its reads and writes, if its type allows that.
// The copy shares the client's connections, and is made afresh so that it has the client's hooks of now.
func patient(client redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	if plain, ok := client.(*redis.Client); ok {
		return plain.WithTimeout(timeout)
	}
	return client
}
