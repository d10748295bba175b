-- A step is one record at work: its terms, its count, and what its answer will say.
--
-- The file of a kind returns these functions, which all take a step. A count is a table
-- with at least used, epoch and changed. When it will be empty is its field ends, or else
-- what a function empty_at returns.
--
--   open        returns the count, without writing. It may set step.failure.
--   add         charges units of some age, and returns when they stop counting, or nil if they have.
--   report      returns the total, the reset, and the ID and time of the newest charge.
--   save        writes the count. Its first command is one that maxmemory refuses.
--   wait        returns the time until some more units have left the count.
--   charge_end  returns when a receipt's charge stops counting, or 0 if it is void.
--   take_off    takes units off a receipt's charge, which still counts.
--   clear       empties the count and voids its receipts. Given a time, a log that has been charged
--               since drops only what came before, and returns true.

local keys = KEYS
local answers -- to the current request

-- work is the number of entries gone through, of which a thousand take about a millisecond.
local work = 0

-- use returns what a file returns, and runs the file if this call has not yet.
local use

local function has(step, flag)
  return step.flags % (2 * flag) >= flag
end

-- write stores a value until ends. A script deletes no key, since it could not make the key
-- again while its slot migrates, so a value that has ended gets a millisecond.
local function write(key, value, ends)
  if ends == NEVER then
    call('SET', key, value)
  else -- Redis would format the number as a float, which is slow.
    call('SET', key, value, 'PX', ends > now and string.format('%d', ends - now) or '1')
  end
end

-- open_step reads the record at a place in the input, and the keys that it names.
local function open_step(at)
  local size, index, op, kind, flags, capacity, units, span = unpack(RECORD, input, at)
  kind = use(kind == SLIDING and 'sliding' or kind == CALENDAR and 'calendar' or kind == IN_FLIGHT and 'slots' or 'bucket')
  local step = {
    at = at, next = at + size, index = index, key = keys[index], op = op, kind = kind, flags = flags,
    capacity = capacity, units = units, span = span, status = 0, count = false,
  }
  -- A long stride keeps the epochs of one call far apart.
  new_epoch = (new_epoch + 173961102589771) % WRAP
  step.count = kind.open(step)
  if flags >= HAS_PROGRESS and not step.failure then
    use('sides').open(step)
  end
  return step
end

-- close_step writes what the step has changed, if it may, and answers some callers.
local function close_step(step, callers, writes)
  local kind, count = step.kind, step.count
  local total, reset, id, time = kind.report(step)
  if writes and count.changed and not step.failure then
    kind.save(step)
  end
  if step.failure then
    answers[#answers + 1] = pack(ANSWER, step.failure, callers, 0, 0, 0, 0, 0)
    return
  end
  answers[#answers + 1] = pack(ANSWER, step.status, callers, count.used, total, reset, id, time)
  if step.flags >= HAS_PROGRESS then
    answers[#answers + 1] = pack(DETAILS, DETAILS_TAG, step.wait or 0, use('sides').close(step, writes))
  elseif step.wait then
    answers[#answers + 1] = pack(DETAILS, DETAILS_TAG, step.wait, 0, 0, 0, 0)
  end
end
