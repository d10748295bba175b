-- read returns a key's bytes up to the index last, or nil if it holds no string.
local function read(key, last)
  local value = pcall('GETRANGE', key, '0', last)
  if type(value) ~= 'table' then
    return value
  elseif not string.find(value.err, 'WRONGTYPE', 1, true) then
    error(value.err .. " (command 'getrange')") -- named for the same reason as in clock.lua
  end
  return nil
end
