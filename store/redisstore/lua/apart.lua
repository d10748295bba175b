-- Runs one record on only one of its keys, as Redis demands while their slot migrates. The
-- values of the others are given, and writes to them are only noted. migrating.go tells the rest.
--
-- ARGV, after the input: the index of the real key; the time to go by, or 0; the number
-- of keys; and a value for each.
-- The reply gains a trailer: a bit for each given key that was written, and the real key's old value.
local real, time = tonumber(ARGV[2]), tonumber(ARGV[3])
local old = read(KEYS[1], '-1') or 'not a string'
local written = {}

if time > 0 then
  now = time
end
keys = {}
for index = 1, tonumber(ARGV[4]) do
  keys[index] = index == real and KEYS[1] or index
end

local function stand_in(run)
  return function(command, key, ...)
    if type(key) == 'string' then
      return run(command, key, ...)
    elseif command == 'GETRANGE' then
      local from, to = ...
      return sub(ARGV[4 + key], tonumber(from) + 1, to == '-1' and -1 or tonumber(to) + 1)
    end
    written[key] = true
    return nil
  end
end
call = stand_in(call)
pcall = stand_in(pcall)

return function()
  local bits = 0
  for index in pairs(written) do
    bits = bits + 2 ^ (index - 1)
  end
  return pack('>I1', bits) .. old
end
