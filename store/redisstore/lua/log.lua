-- Searches the older entries of a sliding count, whose form sliding.lua describes.

-- entry returns the time and total of the ith newest entry.
local function entry(step, log, i)
  if i == 1 then
    return log.time, log.total
  end
  local at = LOG_SIZE + (log.gap + i - 1) * ENTRY_SIZE
  if at + ENTRY_SIZE <= #log.front then
    return unpack(ENTRY, log.front, at + 1)
  end
  if not log.page or at < log.page_at or at >= log.page_at + #log.page then
    -- Searches move toward newer entries, so the page ends with this one.
    local from = at + ENTRY_SIZE - PAGE_SIZE
    local page = call('GETRANGE', step.key, string.format('%d', from), string.format('%d', from + PAGE_SIZE - 1))
    if #page < PAGE_SIZE then
      step.failure = CORRUPT
      return log.time, log.total
    end
    log.page = page
    log.page_at = from
  end
  return unpack(ENTRY, log.page, at - log.page_at + 1)
end

-- search returns the index of the oldest entry that is later than time and
-- reaches past the oldest `units` units. The newest entry must be such a one.
-- It gallops from the old end, where the answer nearly always is.
local function search(step, log, time, units)
  local good, bad, stride = 1, log.entries + 1, 1
  while bad - good > 1 do
    local i = bad - stride
    if i <= good then
      i = floor((good + bad) / 2)
    end
    local at, total = entry(step, log, i)
    if at > time and (total - log.floor_total) % WRAP > units then
      good = i
    else
      stride = bad > log.entries and 1 or stride * 2
      bad = i
    end
  end
  return good
end

-- keep drops all but the newest n entries.
local function keep(step, log, n)
  if n < log.entries then
    log.floor_time, log.floor_total = entry(step, log, n + 1)
    log.oldest = entry(step, log, n)
    log.entries = n
    log.used = (log.total - log.floor_total) % WRAP
  end
end

-- trim drops the entries up to a time. The newest must be later.
local function trim(step, log, time)
  keep(step, log, search(step, log, time, 0))
end

local function wait(step, units)
  local log = step.count
  local time = units == 1 and log.oldest or entry(step, log, search(step, log, 0, units - 1))
  return math.max(time + step.span - now, 0)
end

-- count_denied charges a refused attempt. What that puts over the limit is
-- dropped from the old end, so a caller who keeps trying takes no more memory.
local function count_denied(step)
  local log, units = step.count, math.min(step.units, step.capacity)
  if units == 0 then
    return
  end
  step.kind.add(step, units, 0)
  local over = math.min(units, log.used - step.capacity)
  if over > 0 then
    local floor_total, used = (log.floor_total + over) % WRAP, log.used - over
    keep(step, log, search(step, log, 0, over))
    log.floor_total = floor_total
    log.used = used
  end
end

-- compact keeps the newest entry of each slice. It is needed only when exact
-- entries are followed by a raised limit or by settlements past the limit.
local function compact(step, log)
  local width = step.kind.slice(step)
  local stored = call('GETRANGE', step.key, '0', '-1')
  local first, last = LOG_SIZE + (log.gap + 1) * ENTRY_SIZE, LOG_SIZE + (log.gap + log.entries) * ENTRY_SIZE
  if #stored < last then
    step.failure = CORRUPT
    return
  end

  local kept = {sub(stored, 1, LOG_SIZE)}
  log.oldest = log.time
  for at = first + 1, last, ENTRY_SIZE do
    local time = unpack(ENTRY, stored, at)
    if floor(time / width) ~= floor(log.oldest / width) then
      log.oldest = time
      kept[#kept + 1] = sub(stored, at, at + ENTRY_SIZE - 1)
    end
  end
  -- The log now reads as one that has no room for its newest entry, and so is written whole.
  log.front = table.concat(kept)
  log.entries = #kept
  log.gap = -1
  work = work + MAX_ENTRIES
end

return {entry = entry, trim = trim, wait = wait, count_denied = count_denied, compact = compact}
