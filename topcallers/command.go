package topcallers

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/ratelimit/ratelimit/internal/digits"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// maxOverrideKey is the most bytes that the Key of an override can have.
const maxOverrideKey = 1024

// whyNoCommand returns "" if a command can block an identity. The value is the whole
// identity, or "" if that is not known.
func whyNoCommand(n name, value string) string {
	switch {
	case n.by == rules.ByAll:
		return "No command: this row is no identity, and a block would stop everybody."
	case n.size > maxOverrideKey || storedSize(n.by, value) > store.MaxOverrideSize:
		return fmt.Sprintf("No command: the identity has %s bytes, too long for an override. Block the address instead.", digits.Group(int64(n.size)))
	case value == "":
		return "No command until this caller's next request: among many long identities, the end of this one was forgotten."
	case strings.Contains(n.by, "=") || strings.ContainsFunc(n.by, unicode.IsControl):
		return "No command: -key cannot take this key's name. Use Limiter.SetOverride."
	}
	return ""
}

// storedSize bounds the bytes of a stored block, which has its identity both as it is
// and URL-encoded.
func storedSize(by, value string) int {
	const otherFields = 80
	return otherFields + len(value) + len(url.QueryEscape(value)) + 2*len(url.QueryEscape(by))
}

var (
	bareWord  = regexp.MustCompile(`^\w[\w.@:/=%-]*$`)
	plainText = regexp.MustCompile(`^( ?[!-~])+ ?$`)
)

// blockCommand returns a line for a POSIX shell. The identity is written in printable
// ASCII with single spaces, since a browser, clipboard or terminal may change all else.
func blockCommand(by, value string) string {
	command := "ratelimit block"
	if !plainText.MatchString(value) {
		command += " -escaped"
		value = url.PathEscape(value)
	}
	flag := "-" + by
	if by != rules.ByUser && by != rules.ByIP {
		flag = "-key"
		value = by + "=" + value
	}
	if !bareWord.MatchString(value) {
		value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	return fmt.Sprintf("%s %s %s -for 1h", command, flag, value)
}
