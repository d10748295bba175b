// Package digits writes counts for people to read.
package digits

import "strconv"

// Group writes n, which is not negative, with commas between its thousands.
func Group(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
