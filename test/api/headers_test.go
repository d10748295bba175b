package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

func TestHeadersDescribeTheBindingQuota(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		h := newLimiter(t, s, ratelimit.Policy{Default: quotas{
			per(1, time.Second), per(2, time.Hour), {Limit: 1, Window: 24 * time.Hour, DryRun: true},
		}}).Handler(ok)
		start := time.Now().Unix()
		time.Sleep(time.Millisecond)
		want := func(limit string, reset int64) http.Header {
			return http.Header{"X-Ratelimit-Limit": {limit}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(start + reset)}}
		}
		assert.Equal(t, want("1", 2), send(h, "GET /").Header())
		time.Sleep(time.Second)
		assert.Equal(t, want("2", 3601), send(h, "GET /").Header())

		w := send(h, "GET /")
		assert.Equal(t, 429, w.Code)
		assert.Equal(t, "3599", w.Header().Get("Retry-After"))
		assert.Equal(t, "2", w.Header().Get("X-RateLimit-Limit"))
	})
}

// items reads a header with an RFC 9651 parser.
func items(t *testing.T, h http.Header, name string) (got []string) {
	require.Len(t, h.Values(name), 1)
	list, err := httpsfv.UnmarshalList(h.Values(name))
	require.NoError(t, err)
	for _, member := range list {
		item := member.(httpsfv.Item)
		text := item.Value.(string)
		for _, param := range item.Params.Names() {
			value, _ := item.Params.Get(param)
			text += fmt.Sprintf(" %s=%d", param, value)
		}
		got = append(got, text)
	}
	return got
}

func TestStackedHeadersDescribeTheTightestQuota(t *testing.T) {
	for _, tightOutside := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, memstore.New(nil), ratelimit.Policy{}, ratelimit.Options{Headers: ratelimit.HeadersX | ratelimit.HeadersDraft10})
			outer, inner := l.Limit("wide", per(100, time.Minute)), l.Limit("tight", per(2, time.Minute))
			if tightOutside {
				outer, inner = inner, outer
			}
			for i, remaining := range []string{"1", "0", "0"} {
				h := send(outer(inner(ok)), "GET /").Header()
				assert.Equal(t, []string{"2"}, h.Values("X-RateLimit-Limit"))
				assert.Equal(t, []string{remaining}, h.Values("X-RateLimit-Remaining"))
				assert.Len(t, h.Values("X-RateLimit-Reset"), 1)
				assert.Len(t, h.Values("Retry-After"), i/2)
				assert.Equal(t, []string{"tight:user:60s r=" + remaining + " t=60"}, items(t, h, "RateLimit"))
				assert.Contains(t, items(t, h, "RateLimit-Policy"), "tight:user:60s q=2 w=60")
			}
		})
	}
}

func TestDraft10AndProblemJSONKeepNamesAsText(t *testing.T) {
	const name, encoded = "a\"\\;r=9, é\r\n<b>", `a"\;r=9, %C3%A9%0D%0A<b>`
	synctest.Test(t, func(t *testing.T) {
		h := newLimiter(t, memstore.New(nil), ratelimit.Policy{
			Default:   quotas{{Limit: 1, Window: time.Minute, Name: name}, {Limit: 1, Window: time.Hour, DryRun: true}},
			AllRoutes: quotas{per(1e12, 500*time.Millisecond)},
		}, ratelimit.Options{Headers: ratelimit.HeadersDraft10, OnLimited: ratelimit.ProblemJSON}).Handler(ok)
		send(h, "GET /")
		time.Sleep(1500 * time.Millisecond)
		w := send(h, "GET /")

		assert.Equal(t, []string{encoded + " q=1 w=60", "*:user:0.5s q=2000000000000 w=1"}, items(t, w.Header(), "RateLimit-Policy"))
		assert.Equal(t, []string{encoded + " r=0 t=59"}, items(t, w.Header(), "RateLimit"))
		assert.Equal(t, "59", w.Header().Get("Retry-After"))
		assert.Empty(t, w.Header().Get("X-RateLimit-Limit"))

		var problem struct {
			Type     string
			Status   int
			Violated []string `json:"violated-policies"`
		}
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
		assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		assert.Equal(t, "https://iana.org/assignments/http-problem-types#quota-exceeded", problem.Type)
		assert.Equal(t, []int{429, 429}, []int{w.Code, problem.Status})
		assert.Equal(t, []string{name}, problem.Violated)
	})
}

func TestRetryAfterIsThereExactlyWhenWaitingHelps(t *testing.T) {
	h := newLimiter(t, memstore.New(nil), ratelimit.Policy{Default: quotas{{Limit: 1, Window: time.Hour, Plans: map[string]int64{"anonymous": 0}}}},
		ratelimit.Options{Headers: ratelimit.HeadersNone, OnLimited: func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
			w.WriteHeader(http.StatusTeapot)
		}}).Handler(ok)
	assert.Empty(t, send(h, "GET /", "User", "ann").Header())
	assert.Equal(t, http.Header{"Retry-After": {"3600"}, "Cache-Control": {"no-store"}}, send(h, "GET /", "User", "ann").Header())
	shut := send(h, "GET /")
	assert.Equal(t, http.StatusTeapot, shut.Code)
	assert.Equal(t, http.Header{"Cache-Control": {"no-store"}}, shut.Header())
}

func TestTheDraftPolicyOfAMeterDoesNotChangeWithTheEstimate(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		opts := metering
		opts.Headers = ratelimit.HeadersDraft10
		l := newLimiter(t, s, ratelimit.Policy{Default: quotas{tokens}}, opts)
		fields := func(estimate int64) []string {
			c := spending(estimate)
			c.Route = "chat"
			w := httptest.NewRecorder()
			l.Check(w, request("GET /"), c)
			return []string{w.Header().Get("RateLimit-Policy"), w.Header().Get("RateLimit")}
		}
		assert.Equal(t, []string{`"tokens";q=1000;w=3600`, `"tokens";r=600;t=3600`}, fields(400))
		assert.Equal(t, []string{`"tokens";q=1000;w=3600`, `"tokens";r=593;t=3600`}, fields(7))
	})
}
