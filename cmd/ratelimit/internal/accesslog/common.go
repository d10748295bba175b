package accesslog

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
)

var errFormat = errors.New("the line is not in Common or Combined format, and is not a JSON object")

// parseCommon reads a line in Common format, and ignores what follows the status:
//
//	[HOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS ...
func parseCommon(line string, times *timeParser) (r Request, err error) {
	head, rest, _ := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	end := closingQuote(rest)
	if open < 0 || end < 0 || !r.setCaller(head[:open]) {
		return r, errFormat
	}
	if r.UnixMilli, err = times.parse(head[open+2:]); err != nil {
		return r, err
	}
	if status, _ := cutWord(rest[end+1:]); status != "-" {
		if r.Status, err = strconv.Atoi(status); err != nil || len(status) != 3 && r.Status != 0 {
			return r, errFormat
		}
	}
	return r, r.setRequestLine(unescape(rest[:end]))
}

// closingQuote returns the index of the quote that ends the request line, or -1.
// Not every server escapes quotes, so it is the first that a status follows.
func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if text[i] == '"' && i+2 < len(text) && text[i+1] == ' ' && strings.ContainsAny(text[i+2:i+3], "0123456789- ") {
			return i
		}
	}
	return -1
}

// setCaller reads what precedes the time, and reports whether it has the right form.
func (r *Request) setCaller(text string) bool {
	client, rest := cutWord(text)
	ident, user := cutWord(rest)
	if next, after := cutWord(user); ident != "-" && !strings.HasSuffix(client, ",") && after != "" && (next == "-" || isAddress(ident)) {
		r.Host, client, ident, user = strings.Clone(present(client)), ident, next, after
	}
	// A server behind proxies may log the whole of X-Forwarded-For as the client.
	for last := client; strings.HasSuffix(last, ","); {
		last = ident
		ident, user = cutWord(user)
	}
	client, _, _ = strings.Cut(client, ",")
	if user = strings.TrimSpace(user); user != `""` { // Apache writes an empty name as two quotes.
		r.User = strings.Clone(unescape(present(user)))
	}
	r.Client = strings.Clone(present(client))
	return user != "" && (isAddress(client) || ident == "-" && !strings.Contains(strings.TrimSuffix(client, ":"), ":"))
}

func isAddress(text string) bool {
	_, ok := ipaddr.Parse(text)
	return ok
}

func cutWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimLeft(text, " "), " ")
	return word, rest
}

// unescape undoes the escapes of Apache and nginx, such as \" and \xC3. It keeps a
// backslash that starts none.
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var plain []byte
	for text != "" {
		c, multibyte, rest, err := strconv.UnquoteChar(text, '"')
		if err != nil || multibyte {
			c, rest = rune(text[0]), text[1:]
		}
		plain, text = append(plain, byte(c)), rest
	}
	return string(plain)
}
