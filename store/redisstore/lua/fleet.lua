-- A fleet's key lists the instances that count each other. Integers are big-endian and
-- unsigned, and times are Unix milliseconds. A look reads just the header.
--
--   header  2 bytes  "RF"
--           6        birth: random, and new whenever the key is made
--           2        the number of entries
--           6        the earliest of their ends
--   entry   8        the instance's ID
--           6        its end
local FLEET_MAGIC, FLEET_HEADER, FLEET_HEADER_SIZE, ENTRY_SIZE = 'RF', '>I6I2I6', 16, 14

-- enter drops the entries that have ended, and makes id's last for stay, or removes it
-- if that is 0. write is call or pcall. It returns a byte that says whether id is new,
-- and the header.
local function enter(write, key, id, stay, birth, most)
  local old = read(key, '-1') or ''
  if sub(old, 1, 2) == FLEET_MAGIC and #old % ENTRY_SIZE == FLEET_HEADER_SIZE % ENTRY_SIZE and #old > FLEET_HEADER_SIZE then
    birth = unpack('>I6', old, 3)
  else
    old = '' -- Whatever else is there is replaced, since the instances enter again.
  end

  local entries, earliest, latest = {}, 0, 0
  local function keep(entry, ends)
    earliest = #entries > 0 and math.min(earliest, ends) or ends
    latest = math.max(latest, ends)
    entries[#entries + 1] = entry
  end

  local found = false
  for at = FLEET_HEADER_SIZE + 1, #old, ENTRY_SIZE do
    local ends = unpack('>I6', old, at + 8)
    if sub(old, at, at + 7) == id then
      found = ends > now
    elseif ends > now then
      keep(sub(old, at, at + ENTRY_SIZE - 1), ends)
    end
  end
  local entering = stay > 0 and #entries < most
  if entering then
    keep(id .. pack('>I6', now + stay), now + stay)
  end

  local header = FLEET_MAGIC .. pack(FLEET_HEADER, birth, #entries, earliest)
  local value = header .. table.concat(entries)
  if #entries > 0 and value ~= old then
    write('SET', key, value, 'PX', latest - now)
  elseif #entries == 0 and old ~= '' then
    write('DEL', key)
  end
  return ((entering and not found) and 'J' or '-') .. header
end
