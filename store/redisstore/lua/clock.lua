-- Every script starts by reading Redis's clock, in Unix milliseconds.
local call, pcall, sub, floor = redis.call, redis.pcall, string.sub, math.floor

local allowed, clock = _G.pcall(call, 'TIME')
if not allowed then
  -- Older servers do not name the command, by which errors.go knows that nothing was written.
  error((clock.err or clock) .. " (command 'time')")
end
local now = clock[1] * 1000 + floor(clock[2] / 1000)
