-- A count's units in progress have a key of their own:
--
--   header  2 bytes  "RG"
--           6        the epoch of the count that they belong to
--           6        their sum
--   sums    6 + 6    a time, and the units whose progress ends at it; earliest first
--
-- A time is rounded down to the second, unless that has passed. So there are at most 30 sums,
-- and one for each millisecond of a window under a second. A value that is empty or cannot be read
-- counts as none, which only makes its charges final. An empty count has none either.
local PROGRESS = '>I2I6I6'
local PROGRESS_SIZE = 14
local PROGRESS_MAGIC = 21063
local SECOND = '>I6I6'
local SECOND_SIZE = 12
local PROGRESS_AND_TIME = '>I2I6I6I6'
local PROGRESS_AND_SECOND = '>I2I6I6I6I6'
local PROGRESS_LEASE = 30000
local PROGRESS_TTL = '30000'

-- split_progress goes through a value's sums, and drops those that have lapsed. It returns what is
-- left of their sum, the sums before a time, the units whose progress ends at it, and the sums after.
local function split_progress(value, stored_sum, ends)
  local sum, first, last = stored_sum, PROGRESS_SIZE + 1, #value
  while first < last do
    local its_end, its_units = unpack(SECOND, value, first)
    if its_end > now then
      break
    end
    sum = sum - its_units
    first = first + SECOND_SIZE
  end

  local earlier, held, later = '', 0, ''
  while last > first do
    local its_end, its_units = unpack(SECOND, value, last - SECOND_SIZE + 1)
    if its_end < ends then
      earlier = sub(value, first, last)
      break
    elseif its_end == ends then
      held = its_units
    else
      later = sub(value, last - SECOND_SIZE + 1, last) .. later
    end
    last = last - SECOND_SIZE
  end
  return sum, earlier, held, later
end

-- shift_progress adds units to those whose progress ends at a time, or takes them off if they
-- are negative. It returns the new value, which holds nothing that has lapsed, and its sum.
local function shift_progress(value, epoch, ends, units)
  local sum, earlier, held, later = 0, '', 0, ''
  if #value > PROGRESS_SIZE and #value % SECOND_SIZE == PROGRESS_SIZE % SECOND_SIZE then
    local magic, its_epoch, its_sum = unpack(PROGRESS, value, 1)
    if magic == PROGRESS_MAGIC and its_epoch == epoch then
      sum, earlier, held, later = split_progress(value, its_sum, ends)
    end
  end

  local added = units < -held and -held or sum + units > MAX_USED and 0 or units
  sum = sum + added
  held = held + added
  if sum <= 0 then
    return '', 0
  elseif held == 0 then
    return pack(PROGRESS, PROGRESS_MAGIC, epoch, sum) .. earlier .. later, sum
  end
  return pack(PROGRESS, PROGRESS_MAGIC, epoch, sum) .. earlier .. pack(SECOND, ends, held) .. later, sum
end

-- progress_end returns when the progress of a new charge ends.
local function progress_end(counts_until)
  local ends = counts_until < now + PROGRESS_LEASE and counts_until or now + PROGRESS_LEASE
  local rounded = ends - ends % 1000
  return rounded > now and rounded or ends
end

-- usual_shift returns the time and the units by which a record shifts the progress.
local function usual_shift(at, op, flags, units, counts_until)
  local ends, finished
  if op == SETTLE then
    ends, finished = unpack(FINISHED, input, at + FINISHED_AT)
    return ends, -finished
  elseif flags % (2 * IN_PROGRESS) >= IN_PROGRESS then
    ends = progress_end(counts_until)
    return ends, units
  end
  return 0, 0
end

-- usual_progress shifts the progress of a count that has been written, and returns the details of
-- the answer. Most callers have one charge in progress at a time. So it stores what would then
-- be right, in the command that reads the old value, and mends that if there are others.
local function usual_progress(key, epoch, used, ends, units)
  local stored, old = '', nil
  if units > 0 then
    stored = pack(PROGRESS_AND_SECOND, PROGRESS_MAGIC, epoch, units, ends, units)
    old = pcall('SET', key, stored, 'PX', PROGRESS_TTL, 'GET')
  elseif units < 0 then
    old = pcall('SET', key, stored, 'XX', 'KEEPTTL', 'GET')
  else
    old = pcall('GETRANGE', key, '0', '-1')
  end

  if not old or old == '' then
    return stored
  elseif #old == 0 then -- An error, which this raises unless the key's type is its cause.
    call('SET', key, stored, 'PX', PROGRESS_TTL)
    return stored
  elseif #old == PROGRESS_SIZE + SECOND_SIZE then -- One sum, which this record may only change or leave.
    local magic, its_epoch, held, its_end = unpack(PROGRESS_AND_TIME, old, 1)
    local after = held + units
    if after == 0 and its_end == ends then
      return stored
    elseif magic == PROGRESS_MAGIC and its_epoch == epoch and its_end > now and after > 0 and after <= used then
      if units == 0 then
        return old
      elseif its_end == ends then
        stored = pack(PROGRESS_AND_SECOND, PROGRESS_MAGIC, epoch, after, ends, after)
        call('SET', key, stored, 'KEEPTTL')
        return stored
      end
    end
  end

  local value, sum
  value, sum = shift_progress(used > units and used > 0 and old or '', epoch, ends, units)
  if value ~= (units == 0 and old or stored) then
    call('SET', key, value, 'KEEPTTL')
  end
  return pack(PROGRESS_AND_SECOND, PROGRESS_MAGIC, epoch, sum < used and sum or used, ends, 0)
end

local function shift(step, ends, units)
  local progress = step.progress
  local value, sum = shift_progress(progress.value, step.count.epoch, ends, units)
  progress.value = value
  progress.changed = progress.changed or units ~= 0
  return sum
end

local function open(step, key)
  return {key = key, value = step.count.used > 0 and read(key, '-1') or '', begun = 0, changed = false}
end

-- begin puts units in progress for a lease, or until they stop counting if that is sooner.
local function begin(step, units, counts_until)
  step.progress.begun = progress_end(counts_until)
  shift(step, step.progress.begun, units)
end

local function finish(step, units, ends)
  shift(step, ends, -units)
end

local function units(step)
  return math.min(shift(step, NEVER, 0), step.count.used)
end

-- close returns the units in progress, and when those that the step began will end.
local function close(step, writes)
  local progress, in_progress = step.progress, units(step)
  if writes and progress.changed then
    write(progress.key, progress.value, in_progress > 0 and now + PROGRESS_LEASE or 0)
  end
  return in_progress, progress.begun
end

return {open = open, begin = begin, finish = finish, units = units, close = close}
