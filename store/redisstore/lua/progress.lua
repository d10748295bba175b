-- A count's units in progress have a key of their own:
--
--   header  2 bytes  "RG"
--           6        the epoch of the count that they belong to
--           6        their sum
--   sums    6 + 6    a time, and the units whose progress ends at it; earliest first
--
-- A time is rounded down to the second, unless that has passed. So there are at most 30 sums,
-- and one for each millisecond of a window under a second. A value that cannot be read counts
-- as none, which only makes its charges final. An empty count has none either.
local PROGRESS = '>I2I6I6'
local PROGRESS_SIZE = 14
local PROGRESS_MAGIC = 21063
local SECOND = '>I6I6'
local SECOND_SIZE = 12
local PROGRESS_LEASE = 30000
local PROGRESS_TTL = '30000'

-- shift_progress adds units to those whose progress ends at a time, or takes them off if they
-- are negative. It returns the new value, which holds nothing that has lapsed, and its sum.
local function shift_progress(value, epoch, ends, units)
  local sum, earlier, later, held = 0, '', '', 0
  if #value > PROGRESS_SIZE and #value % SECOND_SIZE == PROGRESS_SIZE % SECOND_SIZE then
    local magic, its_epoch, its_sum, first = unpack(PROGRESS, value, 1)
    if magic == PROGRESS_MAGIC and its_epoch == epoch then
      sum = its_sum
      while first < #value do
        local its_end, its_units = unpack(SECOND, value, first)
        if its_end > now then
          break
        end
        sum = sum - its_units
        first = first + SECOND_SIZE
      end

      local last = #value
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
    end
  end

  units = units < -held and -held or sum + units > MAX_USED and 0 or units
  sum = sum + units > 0 and sum + units or 0
  if held + units == 0 then
    return pack(PROGRESS, PROGRESS_MAGIC, epoch, sum) .. earlier .. later, sum
  elseif earlier == '' and later == '' then
    return pack('>I2I6I6I6I6', PROGRESS_MAGIC, epoch, sum, ends, held + units), sum
  end
  return pack(PROGRESS, PROGRESS_MAGIC, epoch, sum) .. earlier .. pack(SECOND, ends, held + units) .. later, sum
end

-- progress_end returns when the progress of a new charge ends.
local function progress_end(counts_until)
  local ends = counts_until < now + PROGRESS_LEASE and counts_until or now + PROGRESS_LEASE
  return ends - ends % 1000 > now and ends - ends % 1000 or ends
end

-- usual_progress returns the value to write or '', the units in progress, and when those of a new charge end.
local function usual_progress(key, at, op, flags, units, used, epoch, counts_until)
  local old, ends = pcall('GETRANGE', key, '0', '-1'), 0
  local value, sum
  if #old == 0 and old ~= '' then
    return nil
  elseif op == SETTLE then
    local its_end, finished = unpack(FINISHED, input, at + FINISHED_AT)
    value, sum = shift_progress(old, epoch, its_end, -finished)
  else
    ends = flags % (2 * IN_PROGRESS) >= IN_PROGRESS and progress_end(counts_until) or 0
    value, sum = shift_progress(used > units and old or '', epoch, ends, ends > 0 and units or 0)
  end
  return value ~= old and (ends > 0 or old ~= '') and value or '', sum < used and sum or used, ends
end

-- The rest of this file runs on demand.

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
