package redisstore

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Redis runs a script from the top on every call, and allocates for each function that it
// defines and each variable that a function shares. This file rewrites the Lua so that its
// source can have constants and functions without that cost.

var (
	luaComment  = regexp.MustCompile(`--.*`)
	luaWord     = regexp.MustCompile(`'[^']*'|\.?\w+`)
	luaName     = regexp.MustCompile(`^\w+$`)
	luaConstant = regexp.MustCompile(`(?m)^local ([A-Z][A-Z_]+) = (.*\S) *$`)
	luaFunction = regexp.MustCompile(`(?ms)^local function (\w+)\((.*?)\)(.*?)^end$`)
	luaLocals   = regexp.MustCompile(`(?:local|for) (\w+(?:, \w+)*)`)
	luaCall     = regexp.MustCompile(`(?m)^ +(?:([\w, ]+) = )?(\w+)\((.*)\) *$`)
	luaReturn   = regexp.MustCompile(`return .*`)
)

func replaceWords(source string, replacements map[string]string) string {
	return luaWord.ReplaceAllStringFunc(source, func(word string) string {
		if replacement, ok := replacements[word]; ok {
			return replacement
		}
		return word
	})
}

// inlineConstants writes the value of each "local UPPER_CASE = value" in place of its name, in all files.
func inlineConstants(source string) string {
	values := map[string]string{}
	for _, match := range luaConstant.FindAllStringSubmatch(source, -1) {
		if _, ok := values[match[1]]; ok {
			panic("redisstore: two Lua constants are named " + match[1])
		}
		values[match[1]] = "(" + replaceWords(match[2], values) + ")"
	}
	return replaceWords(luaConstant.ReplaceAllString(source, ""), values)
}

// A function is one that a Lua file defines at its top level.
type function struct {
	name, body string
	parameters []string
}

// inlineCalls writes the body of a function of the library in place of each line "f(x, y)" or
// "a, b = f(x, y)" that calls it. Such a function must not assign to a parameter, return from
// within a loop, or return the several results of a call. If it has results, every path must end
// in a return. No result may be an argument too, or be declared on the line of the call.
func inlineCalls(source, library string) string {
	functions := map[string]function{}
	for _, match := range luaFunction.FindAllStringSubmatch(library, -1) {
		functions[match[1]] = function{name: match[1], parameters: strings.Split(match[2], ", "), body: match[3]}
	}
	return luaCall.ReplaceAllStringFunc(source, func(line string) string {
		call := luaCall.FindStringSubmatch(line)
		f, ok := functions[call[2]]
		if !ok {
			return line
		}
		return inlineCalls(f.inline(call[1], splitList(call[3])), library)
	})
}

// inline returns a block that does what "results = f(arguments)" does. The function's
// variables get its name as a prefix, so that they hide none of the caller's.
func (f function) inline(results string, arguments []string) string {
	variables := slices.Clone(f.parameters)
	for _, match := range luaLocals.FindAllStringSubmatch(f.body, -1) {
		variables = append(variables, strings.Split(match[1], ", ")...)
	}
	names := map[string]string{}
	for _, variable := range variables {
		names[variable] = f.name + "_" + variable
	}

	var block strings.Builder
	block.WriteString("repeat\n")
	for i, parameter := range f.parameters {
		if luaName.MatchString(arguments[i]) {
			names[parameter] = arguments[i]
		} else {
			fmt.Fprintf(&block, "local %s = %s\n", names[parameter], arguments[i])
		}
	}
	block.WriteString(luaReturn.ReplaceAllStringFunc(replaceWords(f.body, names), func(line string) string {
		return assignments(strings.Split(results, ", "), splitList(strings.TrimPrefix(line, "return "))) + "break"
	}))
	block.WriteString("until true")
	return block.String()
}

// assignments sets one variable at a time, which takes Lua half the steps of setting all at once.
func assignments(variables, values []string) string {
	var text strings.Builder
	for i, variable := range variables {
		value := "nil"
		if i < len(values) {
			value = values[i]
		}
		fmt.Fprintf(&text, "%s = %s ", variable, value)
	}
	return text.String()
}

// splitList splits a list of expressions at the commas outside parentheses.
func splitList(list string) []string {
	var items []string
	depth := 0
	for part := range strings.SplitSeq(list, ", ") {
		if depth > 0 {
			items[len(items)-1] += ", " + part
		} else {
			items = append(items, part)
		}
		depth += strings.Count(part, "(") - strings.Count(part, ")")
	}
	return items
}

// withoutUsualFunctions drops the functions that only lua/usual.lua calls.
func withoutUsualFunctions(source string) string {
	return luaFunction.ReplaceAllStringFunc(source, func(text string) string {
		if strings.HasPrefix(text, "local function usual_") {
			return ""
		}
		return text
	})
}
