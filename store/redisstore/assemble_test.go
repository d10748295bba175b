package redisstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestInlinedCallsDoWhatTheFunctionsDo(t *testing.T) {
	const library = `
local function double(n)
  local sum = n + n
  return sum
end

local function usual_pair(sum, pair)
  local first, max = pair.first, nil
  if sum < 0 then
    return nil
  end
  max = double(math.max(sum, first))
  return math.min(sum, first), max
end
`
	const source = `
local first, pair, results = 3, {first = 5}, {}
for n = -1, 1 do
  local sum, max = 'stale', 'stale'
  sum, max = usual_pair(n * 7, pair)
  results[#results + 1] = tostring(sum) .. ' ' .. tostring(max)
  sum, max = usual_pair(first, pair)
  results[#results + 1] = sum .. ' ' .. max
end
return results
`
	want := []string{"nil nil", "3 10", "0 10", "3 10", "5 14", "3 10"}
	_, client := redistest.Mini(t)
	// Without the library, a call that was left in place would fail.
	for _, script := range []string{library + source, inlineCalls(source, library)} {
		got, err := client.Eval(t.Context(), script, nil).StringSlice()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}
