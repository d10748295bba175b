package redisstore

import (
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// countsScript makes every decision and change.
var countsScript = newScript("read", "log")

// A script is Lua files joined in order. Each file may use what earlier ones define.
type script struct{ source, sha string }

// newScript joins the named files of lua/, after struct.lua and clock.lua.
func newScript(files ...string) *script {
	var source []byte
	for _, name := range append([]string{"struct", "clock"}, files...) {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	return &script{source: string(source), sha: redis.NewScript(string(source)).Hash()}
}
