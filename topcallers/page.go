package topcallers

import (
	_ "embed"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/digits"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{"visible": visible, "number": digits.Group, "clock": clock}).Parse(pageSource))

// page is the data of page.html.
type page struct {
	Instance  string
	From, Now time.Time
	IsNew     bool // the Tracker started at From
	Paused    bool
	Status    status
	Total     Interval
	Peak      int64 // the most requests in one interval
	Bars      []bar

	MostRefused, Held, Heaviest []line
}

// bar is an interval on the chart, which is 60 wide and 100 high, with y going up.
type bar struct {
	Interval
	X                                               int
	AllowedHeight, RefusedHeight, UnavailableHeight float64
	UnavailableY                                    float64
}

// line is a caller in a list.
type line struct {
	Caller
	Badge string
	// Command blocks the caller. If there is none, NoCommand says why.
	Command, NoCommand string
}

// ServeHTTP shows the page, which has no script and loads nothing else. It reloads
// itself, unless the query has "paused".
func (t *Tracker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	all := t.sum()
	host, _ := os.Hostname() // Without one, the process still has a number.
	p := page{
		Instance: fmt.Sprintf("%s (pid %d)", host, os.Getpid()),
		From:     all.intervals[0].Start,
		Now:      time.Now(),
		IsNew:    all.intervals[0].Start.Equal(t.start),
		Paused:   r.URL.Query().Has("paused"),
	}
	p.drawChart(all.intervals)
	p.Status = t.status(p.From, p.Now, p.Total)

	holds := t.currentHolds(p.Now)
	for _, hash := range all.requests.highest(t.top) {
		p.Heaviest = append(p.Heaviest, t.line(&all, hash, all.requests[hash], holds[hash]))
	}
	for _, hash := range all.refusals.highest(t.top) {
		p.MostRefused = append(p.MostRefused, t.line(&all, hash, all.refusals[hash], holds[hash]))
		delete(holds, hash)
	}
	latest := slices.SortedFunc(maps.Keys(holds), func(a, b uint64) int { return holds[b].seen.Compare(holds[a].seen) })
	for _, hash := range latest[:min(t.top, len(latest))] {
		h := holds[hash]
		p.Held = append(p.Held, t.line(&all, hash, count{name: h.name, target: h.target}, h))
	}

	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	_ = pageTemplate.Execute(w, p) // It fails only if the client has gone.
}

func (p *page) drawChart(intervals []Interval) {
	for _, in := range intervals {
		p.Total.add(in)
		p.Peak = max(p.Peak, in.Allowed+in.Refused+in.Unavailable)
	}
	scale := 100 / float64(max(1, p.Peak))
	for i, in := range intervals {
		p.Bars = append(p.Bars, bar{
			Interval:          in,
			X:                 keptMinutes*intervalsPerMinute - len(intervals) + i,
			AllowedHeight:     float64(in.Allowed) * scale,
			RefusedHeight:     float64(in.Refused) * scale,
			UnavailableHeight: float64(in.Unavailable) * scale,
			UnavailableY:      float64(in.Allowed+in.Refused) * scale,
		})
	}
}

// currentHolds returns the bans and blocks that are not known to have ended.
func (t *Tracker) currentHolds(now time.Time) map[uint64]hold {
	holds := map[uint64]hold{}
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		maps.DeleteFunc(s.holds, func(_ uint64, h hold) bool { return h.ended(now) })
		maps.Copy(holds, s.holds)
		s.mu.Unlock()
	}
	return holds
}

func (t *Tracker) line(all *summary, hash uint64, c count, h hold) line {
	l := line{Caller: all.caller(hash, c), Badge: h.badge()}
	value := c.key
	if c.size > shownBytes {
		s := &t.shards[hash%shardCount]
		s.mu.Lock()
		value = s.long[hash]
		s.mu.Unlock()
	}
	l.NoCommand = whyNoCommand(c.name, value)
	if l.NoCommand == "" {
		l.Command = blockCommand(c.by, value)
	}
	return l
}

// badge is worded as past, since the hold may have been lifted. It is "" for no hold.
func (h *hold) badge() string {
	if h.seen.IsZero() {
		return ""
	}
	text := "was banned at " + clock(h.seen)
	if h.blocked {
		text = "was blocked at " + clock(h.seen)
	}
	if h.until.IsZero() {
		return text
	}
	left := max(time.Second, h.until.Sub(h.seen).Round(time.Second))
	return text + ", with " + withoutZeros.Replace(left.String()) + " to go"
}

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) }

// visible quotes text that has control characters, direction marks, invalid bytes or
// spaces at its ends, so that one identity cannot pass for another.
func visible(text string) string {
	hidden := strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == utf8.RuneError })
	if hidden || strings.HasPrefix(text, `"`) || strings.TrimSpace(text) != text {
		return strconv.Quote(text)
	}
	return text
}
