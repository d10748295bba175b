package redisstore

import (
	"embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// countsScript makes every decision and change. Start reading it at lua/records.lua.
//
// It returns as soon as it can, and runs its later parts only on demand.
var countsScript = scriptOf(inlineConstants(
	joinFiles("struct", "clock", "records") +
		inlineCalls(withoutUsualFunctions(joinFiles("usual")), joinFiles("usual", "sliding", "calendar", "slots", "bucket", "progress")) +
		joinFiles("read", "step") +
		onDemand("sliding", "log", "refund", "calendar", "cycle", "slots", "bucket", "sides", "progress", "ledger", "ban",
			"decide", "refuse", "adjust", "settle", "changes", "failure", "apart") +
		joinFiles("main"),
))

type script struct{ source, sha string }

func scriptOf(source string) *script {
	return &script{source: source, sha: redis.NewScript(source).Hash()}
}

// newScript joins the named files of lua/, after struct.lua and clock.lua. Each file
// may use what earlier ones define.
func newScript(files ...string) *script {
	return scriptOf(joinFiles("struct", "clock") + joinFiles(files...))
}

// joinFiles returns the named files of lua/, without their comments.
func joinFiles(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(luaComment.ReplaceAll(text, nil))
	}
	return source.String()
}

// onDemand returns a Lua function, run_file, that runs the file of a given name.
func onDemand(names ...string) string {
	var source strings.Builder
	source.WriteString("local function run_file(file_name)\n")
	for _, name := range names {
		fmt.Fprintf(&source, "if file_name == '%s' then\n%send\n", name, withoutUsualFunctions(joinFiles(name)))
	}
	source.WriteString("end\n")
	return source.String()
}
