-- Reads, searches and writes one sliding count, in the form that format.lua describes.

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
  local front = read(key, FRONT_END)
  if not front then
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

-- add charges units at a time. Only the newest entry may differ from what is
-- stored, so all additions between open and save must have the same time.
local function add(log, units, limit, at)
  local used, time = log.used, log.time
  if used + units > MAX_USED then
    units = MAX_USED - used
  end
  -- A late charge, or one made after the clock has stepped back, joins the newest entry.
  if at > time then
    if log.count == 0 or units > 0 and (limit <= EXACT_LIMIT or bucket(log, time) ~= bucket(log, at)) then
      log.count, log.gap = log.count + 1, log.gap - 1
    end
    log.time = at
    if log.count == 1 then
      log.oldest = at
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

local function ttl(log)
  return math.max(log.time + log.window - now, 1)
end

local function header(log, gap)
  return pack(HEADER, MAGIC, log.epoch, gap, log.count, log.floor_time, log.floor_total, log.oldest)
    .. string.rep('free slot...', gap)
end

-- rewrite stores the log whole, given its entries as bytes. Only a long log gets the gap.
local function rewrite(log, gap, entries)
  call('SET', log.key, header(log, log.count > GAP and gap or 0) .. entries, 'PX', ttl(log))
end

-- overwrite stores the header and the newest entries, and leaves the older ones where they are.
local function overwrite(log, newest)
  call('SETRANGE', log.key, '0', header(log, log.gap) .. newest)
  call('PEXPIRE', log.key, ttl(log))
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
    rewrite(log, GAP, compact(log, newest .. stored(log, 2)))
  elseif log.count > GAP and log.gap >= 0 then
    overwrite(log, newest)
  else
    rewrite(log, GAP, newest .. stored(log, 2))
  end
end
