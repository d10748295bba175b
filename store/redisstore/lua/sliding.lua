-- A sliding count is a log:
--
--   header   2 bytes  "RL"
--            6        epoch: tells receipts from those of an earlier log on this key
--            1        gap: the number of free slots
--            2        the number of live entries
--            6 + 6    floor: time and total of the last entry dropped
--            6        time of the oldest live entry
--   gap      12 each  free slots, of any bytes
--   entries  6 + 6    time and total, newest first; dead entries may follow
--
-- Times fall strictly from entry to entry. A total is the running sum of units modulo 2^48,
-- so the use is the newest total less the floor's, and finding a wait is a search, not a sum.
--
-- A charge writes a short log whole, with no gap. A long one grows into its gap,
-- so that a decision reads and writes only its first few hundred bytes.
--
-- A log that a lock-out has emptied has NEVER as its floor's time, and the lock-out's end as
-- its oldest. So it admits nothing even while the ban's key cannot be read in the same step.
local LOG = '>I2I6I1I2I6I6I6'
local LOG_SIZE = 29
local LOG_MAGIC = 21068
local ENTRY = '>I6I6'
local ENTRY_SIZE = 12
local GAP = 24
local FRONT_SIZE = 329 -- the header, a whole gap and one entry
local FRONT_END = '328'
local GAP_OFFSET = '8'
local FIRST_TOTAL_OFFSET = '35' -- if there is no gap
local MAX_ENTRIES = 1100
local LOG_AND_ENTRY = '>I2I6I1I2I6I6I6I6I6'
local PAGE_SIZE = 8 * ENTRY_SIZE

local function usual_log(key, units, limit, window, window_text)
  local front = pcall('GETRANGE', key, '0', FRONT_END)
  if front == '' then
    local head = units <= limit and pack(LOG_AND_ENTRY, LOG_MAGIC, new_epoch, 0, 1, 0, 0, now, now, units)
    return head, head, false, window_text, units, new_epoch, now + window
  elseif #front < LOG_SIZE + ENTRY_SIZE then
    return nil
  end

  local magic, epoch, gap, entries, floor_time, floor_total, oldest, time, total = unpack(LOG_AND_ENTRY, front, 1)
  local size, cutoff = LOG_SIZE + (gap + entries) * ENTRY_SIZE, now - window
  if magic ~= LOG_MAGIC or gap > GAP or entries == 0 or entries >= MAX_ENTRIES or #front < FRONT_SIZE and #front ~= size then
    return nil
  elseif gap > 0 then
    time, total = unpack(ENTRY, front, LOG_SIZE + gap * ENTRY_SIZE + 1)
  end
  if time > now or time <= cutoff or oldest > time or floor_time >= oldest or (total - floor_total) % WRAP < entries then
    return nil
  end

  -- Expired entries are dropped, if they are all on the last page.
  if oldest <= cutoff then
    local page, last = front, size - ENTRY_SIZE + 1
    if size > #front then
      page = call('GETRANGE', key, string.format('%d', size - PAGE_SIZE), string.format('%d', size - 1))
      last = #page == PAGE_SIZE and PAGE_SIZE - ENTRY_SIZE + 1 or 0
    end
    for at = last, 1, -ENTRY_SIZE do
      local its_time, its_total = unpack(ENTRY, page, at)
      oldest = its_time
      if oldest > cutoff then
        break
      end
      entries = entries - 1
      floor_time = its_time
      floor_total = its_total
    end
  end

  local used = (total - floor_total) % WRAP + units
  if oldest <= cutoff or used > limit then
    return nil
  end
  total = (total + units) % WRAP
  if time < (limit > EXACT_LIMIT and now - now % (floor(window / EXACT_LIMIT) + 1) or now) then
    entries = entries + 1
    gap = gap - 1
  elseif entries == 1 then
    oldest = now
  end

  local in_place = entries > GAP and gap >= 0
  local older = ''
  if not in_place then
    local from, to = LOG_SIZE + (gap + 1) * ENTRY_SIZE, LOG_SIZE + (gap + entries) * ENTRY_SIZE
    older = to <= #front and sub(front, from + 1, to) or call('GETRANGE', key, from, to - 1)
    gap = entries > GAP and GAP or 0
  end
  local head = pack(LOG_AND_ENTRY, LOG_MAGIC, epoch, gap, entries, floor_time, floor_total, oldest, now, total)
  -- The free slots may hold any bytes, so the entry is simply repeated after them.
  local value = gap > 0 and head .. sub(front, 1, (gap - 1) * ENTRY_SIZE) .. sub(head, -ENTRY_SIZE) .. older or head .. older
  return head, value, in_place and '0', window_text, used, epoch, now + window
end

-- usual_discount makes a settlement that takes nothing off, or takes units off the newest entry.
local function usual_discount(key, units, limit, window, at)
  local front = pcall('GETRANGE', key, '0', FRONT_END)
  if #front < LOG_SIZE + ENTRY_SIZE then
    return nil
  end
  local magic, epoch, gap, entries, floor_time, floor_total, oldest = unpack(LOG, front, 1)
  local id, charged = unpack(ENTRY, input, at + RECEIPT_AT)
  local first = LOG_SIZE + gap * ENTRY_SIZE
  if magic ~= LOG_MAGIC or epoch ~= id or entries == 0 or gap >= GAP
      or #front < FRONT_SIZE and #front ~= first + entries * ENTRY_SIZE then
    return nil
  end

  local time, total, time_before, total_before = unpack(entries > 1 and '>I6I6I6I6' or ENTRY, front, first + 1)
  local used = (total - floor_total) % WRAP - units
  local kept = (total - (total_before or floor_total)) % WRAP - units -- in the newest entry
  if oldest > time or floor_time >= oldest or kept + units == 0 or used - kept < entries - 1 then
    return nil
  elseif oldest + window <= now or used > limit or kept < 0 or charged ~= time and (units > 0 or charged + window <= now) then
    return nil
  end
  total = (total - units) % WRAP
  local answer = pack(ANSWER, 0, 1, used, total, used > 0 and oldest + window - now or 0, 0, 0)

  if kept > 0 then
    local offset = gap == 0 and FIRST_TOTAL_OFFSET or string.format('%d', first + 6)
    return answer, units > 0 and pack('>I6', total), offset, false, used, epoch
  elseif entries == 1 then
    return answer, pack(LOG, LOG_MAGIC, epoch, 0, 0, time, floor_total, oldest), false, '1', used, epoch
  end
  -- The emptied entry becomes a free slot.
  local ttl = string.format('%d', time_before + window - now)
  return answer, pack('>I1I2', gap + 1, entries - 1), GAP_OFFSET, ttl, used, epoch
end

local function empty(locked)
  return {
    front = '', epoch = new_epoch, gap = 0, entries = 0, used = 0, ends = 0,
    time = 0, total = 0, floor_time = 0, floor_total = 0, oldest = 0, locked = locked, changed = false,
  }
end

-- open drops what has expired, without writing: under maxmemory a trim would let
-- the writes after it through.
local function open(step)
  local front = read(step.key, FRONT_END)
  if front == '' then
    return empty(false)
  elseif not front or #front < LOG_SIZE then
    step.failure = CORRUPT
    return empty(false)
  end

  local magic, epoch, gap, entries, floor_time, floor_total, oldest = unpack(LOG, front, 1)
  if magic ~= LOG_MAGIC or gap > GAP or entries > MAX_ENTRIES
      or #front < FRONT_SIZE and #front ~= LOG_SIZE + (gap + entries) * ENTRY_SIZE then
    step.failure = CORRUPT
    return empty(false)
  elseif entries == 0 then
    return empty(floor_time == NEVER and oldest > now and oldest)
  end

  local time, total = unpack(ENTRY, front, LOG_SIZE + gap * ENTRY_SIZE + 1)
  local used = (total - floor_total) % WRAP
  if oldest > time or floor_time >= oldest or used < entries or used > MAX_USED then
    step.failure = CORRUPT
    return empty(false)
  elseif time + step.span <= now then
    return empty(false)
  end

  local log = {
    front = front, epoch = epoch, gap = gap, entries = entries, used = used, ends = time + step.span,
    time = time, total = total, floor_time = floor_time, floor_total = floor_total, oldest = oldest, changed = false,
  }
  if oldest + step.span <= now then
    use('log').trim(step, log, now - step.span)
  end
  return log
end

-- Charges in one slice of time are at most a thousandth of the window apart, and may share an entry.
local function slice(step)
  return floor(step.span / EXACT_LIMIT) + 1
end

-- add changes only the newest entry, so it is called at most once between open and save.
local function add(step, units, age)
  local log, at = step.count, now - age
  if age >= step.span then
    return nil
  elseif log.used + units > MAX_USED then
    units = MAX_USED - log.used
  end
  -- A late charge, or one made after the clock has stepped back, joins the newest entry.
  if at > log.time then
    local width = step.capacity > EXACT_LIMIT and slice(step) or 1
    if log.entries == 0 or units > 0 and at - at % width > log.time then
      log.entries = log.entries + 1
      log.gap = log.gap - 1
    end
    if log.entries == 1 then
      log.oldest = at
    end
    log.time = at
    log.ends = at + step.span
  end
  log.total = (log.total + units) % WRAP
  log.used = log.used + units
  log.changed = true
  if log.entries > MAX_ENTRIES then
    use('log').compact(step, log)
  end
  return log.ends
end

local function report(step)
  local log, reset = step.count, 0
  if log.used > step.capacity then
    reset = step.capacity > 0 and use('log').wait(step, log.used - step.capacity + 1) or 0
  elseif log.used > 0 then
    reset = log.oldest + step.span - now
  end
  return log.total, reset, log.epoch, log.time
end

-- store writes the header and some newest entries, given as bytes. The older entries, from the
-- ith newest on, stay where they are if the log is long and its gap allows. Otherwise the log
-- is written whole, with a fresh gap if it is long.
local function store(step, newest, i, fresh_gap)
  local log = step.count
  local gap = log.gap
  local in_place = log.entries > GAP and gap >= 0 and gap <= GAP
  if not in_place then
    local from = LOG_SIZE + (gap + i - 1) * ENTRY_SIZE
    local to = LOG_SIZE + (gap + log.entries) * ENTRY_SIZE
    if from < to then
      newest = newest .. (to <= #log.front and sub(log.front, from + 1, to) or call('GETRANGE', step.key, from, to - 1))
    end
    gap = log.entries > GAP and fresh_gap or 0
  end

  local header = pack(LOG, LOG_MAGIC, log.epoch, gap, log.entries, log.floor_time, log.floor_total, log.oldest)
  if in_place then
    call('SETRANGE', step.key, '0', header .. sub(log.front, 1, gap * ENTRY_SIZE) .. newest)
    call('PEXPIRE', step.key, string.format('%d', math.max(log.ends - now, 1)))
  else
    write(step.key, header .. (gap > 0 and string.rep('free slot...', gap) or '') .. newest, log.ends)
  end
  return in_place
end

local function save(step)
  local log = step.count
  if log.entries > 0 then
    store(step, pack(ENTRY, log.time, log.total), 2, GAP)
  else
    write(step.key, pack(LOG, LOG_MAGIC, log.epoch, 0, 0, NEVER, 0, log.locked or 0), log.locked or 0)
  end
end

local function wait(step, units)
  return use('log').wait(step, units)
end

local function charge_end(step, id, time)
  local log = step.count
  return log.entries > 0 and id == log.epoch and time + step.span or 0
end

local function take_off(step, units, _, time)
  use('refund')(step, units, time)
end

local function clear(step, time)
  local spares = time and step.count.time > time
  if spares then
    use('log').trim(step, step.count, time)
  else
    step.count = empty(step.count.locked)
  end
  step.count.changed = true
  return spares
end

return {
  open = open, add = add, report = report, save = save, wait = wait, charge_end = charge_end, take_off = take_off, clear = clear,
  slice = slice, store = store,
}
