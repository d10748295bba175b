-- Redis and Valkey have the struct library. miniredis does not, so it gets the
-- little that the scripts use: big-endian unsigned integers, as in '>I2I6', and a last
-- field 's', which is text that a zero ends.
local library = rawget(_G, 'struct')
local pack, unpack
if library then
  pack, unpack = library.pack, library.unpack
else
  local spread = _G.unpack

  pack = function(format, ...)
    local values, bytes, size = {...}, {}, 0
    for field = 1, #values do
      local value, width = values[field], string.byte(format, 2 * field + 1, 2 * field + 1) - 48
      for i = 1, width do
        bytes[size + i] = math.floor(value / 256 ^ (width - i)) % 256
      end
      size = size + width
    end
    return string.char(spread(bytes))
  end

  unpack = function(format, data, at)
    local values = {}
    for field = 1, (#format - 1) / 2 do
      local value = 0
      for _ = 1, string.byte(format, 2 * field + 1, 2 * field + 1) - 48 do
        value = value * 256 + string.byte(data, at, at)
        at = at + 1
      end
      values[field] = value
    end
    if string.sub(format, -1) == 's' then
      values[#values + 1] = string.sub(data, at, string.find(data, '\0', at, true) - 1)
    end
    values[#values + 1] = at
    return spread(values)
  end
end
