package accesslog

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/ipaddr"
)

var errFormat = errors.New("the line is not in Common or Combined format, and is not a JSON object; describe it with -format")

const errHead = doubt("the line is not in Common or Combined format, where only a client, an ident and a user " +
	"precede the time; describe it with -format, and name any proxies with -trusted-proxy")

// splitCommon reads a line in Common format, with anything after the status:
//
//	[HOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS ...
func splitCommon(text string) (entry, error) {
	var e entry
	head, rest, _ := strings.Cut(text, `] "`)
	open := strings.LastIndex(head, " [")
	end := closingQuote(rest)
	if open < 0 || end < 0 {
		return e, errFormat
	}
	if !e.setHead(strings.Fields(head[:open])) {
		return e, errHead
	}
	status, tail, _ := strings.Cut(strings.TrimLeft(rest[end+1:], " "), " ")
	e.facts[factTime] = head[open+2:]
	e.facts[factRequest] = unescape(rest[:end])
	e.facts[factStatus] = present(status)
	e.stray = strayAddresses(tail, e.facts[factClient])
	return e, nil
}

// closingQuote returns the index of the quote that ends the request line, or -1.
// Not every server escapes quotes, so it is the first that a status follows.
func closingQuote(text string) int {
	for i := 0; i+2 < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if text[i] == '"' && text[i+1] == ' ' && strings.ContainsAny(text[i+2:i+3], "0123456789- ") {
			return i
		}
	}
	return -1
}

// setHead reads the words before the time, and reports whether they have only one meaning.
func (e *entry) setHead(words []string) bool {
	if len(words) >= 4 && words[1] != "-" && isVirtualHost(words[0]) {
		e.facts[factHost] = words[0]
		words = words[1:]
	}
	// A server behind proxies may log the whole of X-Forwarded-For as the client.
	hops := 1
	for hops < len(words) && strings.HasSuffix(words[hops-1], ",") {
		hops++
	}
	if len(words) < hops+2 {
		return false
	}
	client := strings.Join(words[:hops], " ")
	ident := words[hops]
	user := words[hops+1:]
	e.facts[factClient] = present(client)
	e.facts[factUser] = unescape(present(strings.Join(user, " ")))
	if ident != "-" && (len(user) > 1 || !isAddress(client) || holdsAddress(ident)) {
		return false
	}
	isClient := client == "-" || isAddress(client) || isHostName(client) || strings.Contains(client, ",")
	return isClient && !holdsAddress(user[0]) && isOneUser(user)
}

// isVirtualHost reports whether a word is a server's name. An address could also be
// a forwarded client's, unless it has a port that no client connects from. So could a
// name without a dot, since a proxy writes "unknown" or an alias for a client that it hides.
func isVirtualHost(word string) bool {
	host, port, err := net.SplitHostPort(word)
	if err != nil {
		return word == "_" || word == "localhost" || isHostName(word) && strings.Contains(word, ".")
	}
	return port == "80" || port == "443" || isHostName(host)
}

// isOneUser reports whether words can be a name with spaces, and not several fields.
func isOneUser(words []string) bool {
	return len(words) <= 1 || !slices.Contains(words, "-") && !slices.ContainsFunc(words, holdsAddress)
}

// isPunctuation reports whether a log may put c around an address, or between two.
func isPunctuation(c rune) bool { return strings.ContainsRune("\"' \t,;=(){}|", c) }

func holdsAddress(text string) bool {
	for word := range strings.FieldsFuncSeq(text, isPunctuation) {
		if strings.ContainsAny(word, ".:") && isAddress(word) {
			return true
		}
	}
	return false
}

// strayAddresses lists the addresses after the status that could be a forwarded client's.
// Private ones count only beside a private client and without a port, because upstream
// servers are logged there too.
func strayAddresses(tail, client string) string {
	size, rest, _ := strings.Cut(tail, " ")
	if !holdsAddress(size) {
		tail = withoutRefererAndAgent(rest)
	}
	var found []string
	for word := range strings.FieldsFuncSeq(tail, isPunctuation) {
		if !holdsAddress(word) {
			_, word, _ = strings.Cut(word, ":") // as in xff:ADDRESS
		}
		if !holdsAddress(word) {
			continue
		}
		addr, _ := ipaddr.Parse(word)
		peer, _ := ipaddr.Parse(client)
		_, err := netip.ParseAddr(word)
		if !IsPrivate(addr) || err == nil && IsPrivate(peer) {
			found = append(found, word)
		}
	}
	return strings.Join(found, ",")
}

// withoutRefererAndAgent drops the two quoted fields of the Combined format, whose text
// may look like an address. If one lists an address, the format is another.
func withoutRefererAndAgent(tail string) string {
	rest, quoted := strings.CutPrefix(tail, `"`)
	referer, rest, both := cutUnescaped(rest, `" "`)
	agent, rest, _ := cutUnescaped(rest, `"`)
	if !quoted || !both || listsAddress(referer) || listsAddress(agent) {
		return tail
	}
	return rest
}

// listsAddress reports whether text is an address, or a list that starts or ends with one.
func listsAddress(text string) bool {
	first, _, _ := strings.Cut(text, ",")
	last := text[strings.LastIndexByte(text, ' ')+1:]
	return isAddress(first) || strings.HasSuffix(text, ", "+last) && isAddress(last)
}
