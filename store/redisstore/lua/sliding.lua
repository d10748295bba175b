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
-- A short log has no gap and is written whole. A long one grows into its gap,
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
local MAX_ENTRIES = 1100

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
    use('log').trim(step, log)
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
    local width = step.limit > EXACT_LIMIT and slice(step) or 1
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
  return log.ends
end

local function report(step)
  local log, reset = step.count, 0
  if log.used > step.limit then
    reset = step.limit > 0 and use('log').wait(step, log.used - step.limit + 1) or 0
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
  local in_place = log.entries > GAP and log.entries <= MAX_ENTRIES and gap >= 0 and gap <= GAP
  if not in_place then
    local from = LOG_SIZE + (gap + i - 1) * ENTRY_SIZE
    local to = LOG_SIZE + (gap + log.entries) * ENTRY_SIZE
    if from < to then
      newest = newest .. (to <= #log.front and sub(log.front, from + 1, to) or call('GETRANGE', step.key, from, to - 1))
    end
    if log.entries > MAX_ENTRIES then
      newest = use('log').compact(step, newest)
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

local function clear(step)
  step.count = empty(step.count.locked)
  step.count.changed = true
end

return {
  open = open, add = add, report = report, save = save, wait = wait, charge_end = charge_end, take_off = take_off, clear = clear,
  slice = slice, store = store,
}
