-- Every script starts by reading Redis's clock, in Unix milliseconds.
local call, pcall, sub, floor = redis.call, redis.pcall, string.sub, math.floor

local clock = call('TIME')
local now = clock[1] * 1000 + floor(clock[2] / 1000)
