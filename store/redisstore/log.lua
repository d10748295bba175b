-- A count, in stored format 1, is one string of big-endian unsigned integers:
--
--   header   2 bytes  "RL"
--            6        epoch: tells receipts from those of an earlier log on this key
--            1        gap: the number of free slots
--            2        count: the number of live entries
--            6 + 6    floor: time and total of the last entry dropped
--            6        time of the oldest live entry
--   gap      12 each  free slots
--   entries  6 + 6    time and total, newest first; dead entries may follow
--
-- Times are Unix milliseconds and fall strictly from entry to entry. A total is
-- the running sum of units modulo 2^48, so the use is the newest total less the
-- floor's, and finding a wait is a search, not a sum.
--
-- A short log has no gap and is written whole. A long one grows into its gap,
-- so that a decision reads and writes only its first few hundred bytes.
local HEADER, HEADER_SIZE, MAGIC = '>I2I6I1I2I6I6I6', 29, 21068
local ENTRY, ENTRY_SIZE = '>I6I6', 12
local GAP = 24
local FRONT_END, FRONT_SIZE = '328', 329 -- the header, a whole gap and one entry
local WRAP = 2 ^ 48
local EXACT_LIMIT, MAX_ENTRIES, MAX_USED = 1000, 1100, 1e14

local call, pcall, sub, floor = redis.call, redis.pcall, string.sub, math.floor

local clock = call('TIME')
local now = tonumber(clock[1]) * 1000 + floor(tonumber(clock[2]) / 1000)

-- The input starts with a random epoch for the logs that this call begins.
local input = ARGV[1]
local new_epoch, input_at = unpack('>I6', input, 1)

-- entry returns the time and total of the ith newest entry.
local function entry(log, i)
  if i == 1 then
    return log.time, log.total
  end
  local at = HEADER_SIZE + (log.gap + i - 1) * ENTRY_SIZE
  if at + ENTRY_SIZE <= #log.front then
    return unpack(ENTRY, log.front, at + 1)
  end
  if not log.page or at < log.page_at or at + ENTRY_SIZE > log.page_at + #log.page then
    -- Searches move toward newer entries, so read a few of those too.
    log.page_at = at - 7 * ENTRY_SIZE
    log.page = call('GETRANGE', log.key, log.page_at, at + ENTRY_SIZE - 1)
    if #log.page < 8 * ENTRY_SIZE then
      log.corrupt = true
      return log.time, log.total
    end
  end
  return unpack(ENTRY, log.page, at - log.page_at + 1)
end

-- search returns the index of the oldest entry that is later than time and
-- reaches past the oldest `units` units. The newest entry must be such a one.
-- It gallops from the old end, where the answer nearly always is.
local function search(log, time, units)
  local good, bad, step = 1, log.count + 1, 1
  while bad - good > 1 do
    local i = bad - step
    if i <= good then
      i = floor((good + bad) / 2)
    end
    local at, total = entry(log, i)
    if at > time and (total - log.floor_total) % WRAP > units then
      good = i
    else
      step = bad > log.count and 1 or step * 2
      bad = i
    end
  end
  return good
end

-- keep drops all but the newest n entries.
local function keep(log, n)
  if n < log.count then
    log.floor_time, log.floor_total = entry(log, n + 1)
    log.oldest = entry(log, n)
    log.count = n
    log.used = (log.total - log.floor_total) % WRAP
  end
end

-- open reads a count and drops what has expired, without writing: under
-- maxmemory a trim would let the writes after it through.
local function open(key, window)
  local front = pcall('GETRANGE', key, '0', FRONT_END)
  if type(front) == 'table' then
    if not string.find(front.err, 'WRONGTYPE', 1, true) then
      error(front.err)
    end
    return {corrupt = true}
  end

  local size = #front
  if size > 0 then
    if size < HEADER_SIZE then
      return {corrupt = true}
    end
    local magic, epoch, gap, count, floor_time, floor_total, oldest = unpack(HEADER, front, 1)
    if magic ~= MAGIC or gap > GAP or count > MAX_ENTRIES
        or size < FRONT_SIZE and size ~= HEADER_SIZE + (gap + count) * ENTRY_SIZE then
      return {corrupt = true}
    end
    if count > 0 then
      local time, total = unpack(ENTRY, front, HEADER_SIZE + gap * ENTRY_SIZE + 1)
      local used = (total - floor_total) % WRAP
      if oldest > time or floor_time >= oldest or used < count or used > MAX_USED then
        return {corrupt = true}
      end
      if time + window > now then
        local log = {
          key = key, window = window, front = front, epoch = epoch, gap = gap, count = count, used = used,
          time = time, total = total, floor_time = floor_time, floor_total = floor_total, oldest = oldest,
          changed = false,
        }
        if oldest + window <= now then
          keep(log, search(log, now - window, 0))
        end
        return log
      end
    end
  end
  return {
    key = key, window = window, front = '', epoch = new_epoch, gap = 0, count = 0, used = 0,
    time = 0, total = 0, floor_time = 0, floor_total = 0, oldest = 0,
    changed = false,
  }
end

-- Charges in one bucket are at most window/1000 apart, and may share an entry.
local function bucket(log, time)
  return floor(time / (floor(log.window / EXACT_LIMIT) + 1))
end

-- add charges units now. Only the newest entry ever differs from what is
-- stored, because the clock stands still for the whole script.
local function add(log, units, limit)
  local used, time = log.used, log.time
  if used + units > MAX_USED then
    units = MAX_USED - used
  end
  -- If the clock has stepped back, the charge joins the newest entry.
  if now > time then
    if log.count == 0 or units > 0 and (limit <= EXACT_LIMIT or bucket(log, time) ~= bucket(log, now)) then
      log.count, log.gap = log.count + 1, log.gap - 1
    end
    log.time = now
    if log.count == 1 then
      log.oldest = now
    end
  end
  log.total, log.used, log.changed = (log.total + units) % WRAP, used + units, true
end

-- stored returns the bytes of the entries from the ith newest to the oldest; i > 1.
local function stored(log, i)
  local from = HEADER_SIZE + (log.gap + i - 1) * ENTRY_SIZE
  local to = HEADER_SIZE + (log.gap + log.count) * ENTRY_SIZE
  if from >= to then
    return ''
  elseif to <= #log.front then
    return sub(log.front, from + 1, to)
  end
  return call('GETRANGE', log.key, from, to - 1)
end

-- Formatting a number costs as much as a command, and a batch has few TTLs.
-- They are keyed by a fraction, since miniredis would grow an array to reach an integer.
local ttls = {}
local function ttl(log)
  local ms = log.time + log.window - now
  local text = ttls[ms + 0.5]
  if not text then
    text = string.format('%.0f', math.max(ms, 1))
    ttls[ms + 0.5] = text
  end
  return text
end

local function header(log, gap)
  local bytes = pack(HEADER, MAGIC, log.epoch, gap, log.count, log.floor_time, log.floor_total, log.oldest)
  if gap > 0 then
    return bytes .. string.rep('\0\0\0\0\0\0\0\0\0\0\0\0', gap)
  end
  return bytes
end

-- rewrite stores the log whole, given its newest entries and the rest as bytes.
local function rewrite(log, newest, rest)
  call('SET', log.key, header(log, log.count > GAP and GAP or 0) .. newest .. rest, 'PX', ttl(log))
end

-- compact keeps the newest entry of each bucket. It is needed only when exact
-- entries are followed by a raised limit or by settlements past the limit.
local function compact(log, entries)
  local kept, last = {}, nil
  for at = 1, #entries - ENTRY_SIZE + 1, ENTRY_SIZE do
    local time = unpack(ENTRY, entries, at)
    if bucket(log, time) ~= last then
      last, log.oldest = bucket(log, time), time
      kept[#kept + 1] = sub(entries, at, at + ENTRY_SIZE - 1)
    end
  end
  log.count = #kept
  return table.concat(kept)
end

-- save writes what add changed. Its first command is one that maxmemory refuses.
local function save(log)
  local newest = pack(ENTRY, log.time, log.total)
  if log.count > MAX_ENTRIES then
    rewrite(log, compact(log, newest .. stored(log, 2)), '')
  elseif log.count > GAP and log.gap >= 0 then
    call('SETRANGE', log.key, '0', header(log, log.gap) .. newest)
    call('PEXPIRE', log.key, ttl(log))
  else
    rewrite(log, newest, stored(log, 2))
  end
end
