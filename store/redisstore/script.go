package redisstore

import (
	"embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// countsScript makes every decision and change. Start reading it at lua/records.lua.
//
// Redis runs a script from the top on every call, and pays for each function that it defines.
// So the script returns as soon as it can, and runs its later parts only on demand.
var countsScript = scriptOf(inlineConstants(
	joinFiles("struct", "clock", "records") +
		usualParts(filesWithUsualParts...) +
		joinFiles("usual", "read", "step") +
		onDemand(append([]string{
			"decide", "refuse", "adjust", "settle", "changes", "sides", "log", "refund", "cycle", "ban", "ledger", "failure", "apart",
		}, filesWithUsualParts...)...) +
		joinFiles("main"),
))

var filesWithUsualParts = []string{"sliding", "calendar", "slots", "bucket", "progress"}

// restMarker ends the part of a file that lua/usual.lua needs.
const restMarker = "-- The rest of this file runs on demand."

type script struct{ source, sha string }

func scriptOf(source string) *script {
	return &script{source: source, sha: redis.NewScript(source).Hash()}
}

// newScript joins the named files of lua/, after struct.lua and clock.lua. Each file
// may use what earlier ones define.
func newScript(files ...string) *script {
	return scriptOf(joinFiles("struct", "clock") + joinFiles(files...))
}

func joinFiles(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return source.String()
}

func usualParts(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		usual, _, _ := strings.Cut(joinFiles(name), restMarker)
		source.WriteString(usual)
	}
	return source.String()
}

// onDemand returns a Lua function, run_file, that runs the file of a given name, less its usual part.
func onDemand(names ...string) string {
	var source strings.Builder
	source.WriteString("local function run_file(file_name)\n")
	for _, name := range names {
		parts := strings.Split(joinFiles(name), restMarker)
		fmt.Fprintf(&source, "if file_name == '%s' then\n%send\n", name, parts[len(parts)-1])
	}
	source.WriteString("end\n")
	return source.String()
}

var (
	luaComment  = regexp.MustCompile(`--.*`)
	luaConstant = regexp.MustCompile(`(?m)^local ([A-Z][A-Z_]+) = (.*\S) *$`)
	luaWord     = regexp.MustCompile(`'[^']*'|\w+`)
)

// inlineConstants writes the value of each "local UPPER_CASE = value" in place of its name, in
// all files, and drops the comments. Lua has no constants, and a variable that a function
// uses costs every call an allocation.
func inlineConstants(source string) string {
	values := map[string]string{}
	inline := func(text string) string {
		return luaWord.ReplaceAllStringFunc(text, func(word string) string {
			if value, ok := values[word]; ok {
				return value
			}
			return word
		})
	}

	source = luaComment.ReplaceAllString(source, "")
	for _, match := range luaConstant.FindAllStringSubmatch(source, -1) {
		if _, ok := values[match[1]]; ok {
			panic("redisstore: two Lua constants are named " + match[1])
		}
		values[match[1]] = "(" + inline(match[2]) + ")"
	}
	return inline(luaConstant.ReplaceAllString(source, ""))
}
