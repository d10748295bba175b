package redisstore

import (
	_ "embed"

	"github.com/redis/go-redis/v9"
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

	takeScript   = newScript(quickLua+logLua+takeLua, takeOutcomeSize)
	adjustScript = newScript(logLua+adjustLua, adjustOutcomeSize)
)

type script struct {
	source, sha string
	outcomeSize int // for each key of a job
}

func newScript(body string, outcomeSize int) *script {
	source := structLua + formatLua + body
	return &script{source: source, sha: redis.NewScript(source).Hash(), outcomeSize: outcomeSize}
}
