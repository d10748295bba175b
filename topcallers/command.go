package topcallers

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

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
		return fmt.Sprintf("No command: the identity has %s bytes, too long for an override. Block the address instead.", number(int64(n.size)))
	case value == "":
		return "No command until this caller's next request: among many long identities, the end of this one was forgotten."
	case strings.Contains(n.by+value, "\x00"):
		return "No command: a shell cannot pass the zero byte in this identity. Use Limiter.SetOverride, or block the address."
	case strings.Contains(n.by, "="):
		return "No command: -key cannot name a key that has = in its name. Use Limiter.SetOverride."
	}
	return ""
}

// storedSize bounds the bytes of a stored block, which has its identity both as it is
// and URL-encoded.
func storedSize(by, value string) int {
	const otherFields = 80
	return otherFields + len(value) + len(url.QueryEscape(value)) + 2*len(url.QueryEscape(by))
}

// blockCommand returns a line for a POSIX shell. It is all printable ASCII with single
// spaces, because browsers, clipboards and terminals may each change anything else.
func blockCommand(by, value string) string {
	flag := "-" + by
	if by != rules.ByUser && by != rules.ByIP {
		flag = "-key"
		value = by + "=" + value
	}
	if strings.HasSuffix(value, "\n") {
		// A shell drops the newlines that end a substitution, so an x guards them.
		return fmt.Sprintf(`(v=%s; ratelimit block %s "${v%%x}" -for 1h)`, shellWord(value+"x"), flag)
	}
	return fmt.Sprintf("ratelimit block %s %s -for 1h", flag, shellWord(value))
}

var (
	bareWord  = regexp.MustCompile(`^\w[\w.@:/=-]*$`)
	plainText = regexp.MustCompile(`^( ?[!-~])+ ?$`)
)

// shellWord quotes text. It uses printf for other bytes, since sh may lack $'...'.
func shellWord(text string) string {
	if bareWord.MatchString(text) {
		return text
	}
	if plainText.MatchString(text) {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var format strings.Builder
	for _, c := range []byte(text) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || strings.IndexByte("_.@=", c) >= 0 {
			format.WriteByte(c)
		} else {
			fmt.Fprintf(&format, `\%03o`, c)
		}
	}
	return `"$(printf '` + format.String() + `')"`
}
