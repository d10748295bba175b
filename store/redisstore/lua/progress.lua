-- A count's units in progress have a key of their own:
--
--   header  2 bytes  "RG"
--           6        the epoch of the count that they belong to
--           6        their sum
--   sums    6 + 6    a time, and the units whose progress ends at it; earliest first
--
-- A time is rounded down to the second, unless that has passed. So there are at most 30 sums,
-- and one for each millisecond of a window under a second. A value that cannot be read counts
-- as none, which only makes its charges final.
local PROGRESS = '>I2I6I6'
local PROGRESS_SIZE = 14
local PROGRESS_MAGIC = 21063
local SECOND = '>I6I6'
local SECOND_SIZE = 12
local PROGRESS_LEASE = 30000

local function open(step, key)
  local progress = {key = key, epoch = step.count.epoch, sum = 0, sums = '', begun = 0, changed = false}
  local value = read(key, '-1')
  if not value or #value % SECOND_SIZE ~= PROGRESS_SIZE % SECOND_SIZE or #value <= PROGRESS_SIZE then
    return progress
  end
  local magic, epoch, sum, at = unpack(PROGRESS, value, 1)
  if magic ~= PROGRESS_MAGIC or epoch ~= progress.epoch or step.count.used == 0 then
    return progress
  end
  while at < #value do
    local ends, units = unpack(SECOND, value, at)
    if ends > now then
      progress.sum = sum > 0 and sum or 0
      progress.sums = sub(value, at)
      break
    end
    sum = sum - units
    at = at + SECOND_SIZE
  end
  return progress
end

-- shift adds units to those whose progress ends at a time, or takes them off if they are negative.
local function shift(progress, second, units)
  local sums = progress.sums
  local before, after, held = #sums, #sums + 1, 0
  while before > 0 do
    local ends, its_units = unpack(SECOND, sums, before - SECOND_SIZE + 1)
    if ends < second then
      break
    elseif ends == second then
      held = its_units
    else
      after = after - SECOND_SIZE
    end
    before = before - SECOND_SIZE
  end

  units = math.max(math.min(units, MAX_USED - progress.sum), -held)
  if units ~= 0 then
    local own = held + units > 0 and pack(SECOND, second, held + units) or ''
    progress.sums = #sums == 0 and own or sub(sums, 1, before) .. own .. sub(sums, after)
    progress.sum = progress.sum + units
    progress.changed = true
  end
end

-- begin puts units in progress for a lease, or until they stop counting if that is sooner.
local function begin(step, units, counts_until)
  local progress = step.progress
  if progress.epoch ~= step.count.epoch then
    progress.epoch = step.count.epoch
    progress.sum = 0
    progress.sums = ''
  end
  local ends = math.min(now + PROGRESS_LEASE, counts_until)
  local second = ends - ends % 1000
  progress.begun = second > now and second or ends
  shift(progress, progress.begun, units)
end

local function finish(step, units, second)
  shift(step.progress, second, -units)
end

local function units(step)
  local progress, count = step.progress, step.count
  return progress.epoch == count.epoch and math.min(progress.sum, count.used) or 0
end

-- close returns the units in progress, and when those that the step began will end.
local function close(step, writes)
  local progress = step.progress
  if writes and progress.changed then
    local sums = progress.sums
    local ends = sums ~= '' and unpack('>I6', sums, #sums - SECOND_SIZE + 1) or 0
    write(progress.key, pack(PROGRESS, PROGRESS_MAGIC, progress.epoch, progress.sum) .. sums, ends)
  end
  return units(step), progress.begun
end

return {open = open, begin = begin, finish = finish, units = units, close = close}
