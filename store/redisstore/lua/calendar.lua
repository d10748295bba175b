-- A calendar count is a sum:
--
--   2 bytes  "RC"
--   6        epoch
--   6        the end of its period, or NEVER
--   6        the units used
--
-- Format 1 leaves no room for more, so the epoch holds the rest. From its highest bit:
--
--   12 bits  a signature; an epoch without it is a random one from an earlier release
--   1        whether an anchor has set the end
--   2        the state: PLAIN, RESTORED into, MARKED against restoring, or VACANT
--   33       the time at which the count opened, modulo 99 days
--
-- Receipts and answers carry it without the anchor and the state, which may change.
--
-- One random epoch in 4,096 has the signature by chance. So an epoch is also taken for a random
-- one if it opened over two periods before its end, since an end moves only once.
local SUM = '>I2I6I6I6'
local SUM_SIZE = 20
local SUM_MAGIC = 21059
local SIGNATURE = 2741 * 2 ^ 36
local STATE_UNIT = 2 ^ 33
local HAS_ANCHOR = 4

local PLAIN = 0
local RESTORED = 1
local MARKED = 2
local VACANT = 3 -- reset and not charged since; the count that opens next is MARKED
local FOREIGN = 4 -- never stored; the epoch is a random one
local MOST_AHEAD = 2 ^ 28 -- of an opening, after the clock has stepped back

local function usual_sum(key, units, limit, span, at, op, flags, callers)
  local value = pcall('GETRANGE', key, '0', '20')
  if #value ~= SUM_SIZE then
    return nil
  end
  local magic, stored_epoch, ends, used = unpack(SUM, value, 1)
  local bits, epoch = stored_epoch - SIGNATURE, stored_epoch
  if bits >= 0 and bits < 2 * HAS_ANCHOR * STATE_UNIT then
    epoch = SIGNATURE + bits % STATE_UNIT
    local opened = now + MOST_AHEAD - (now + MOST_AHEAD - epoch) % STATE_UNIT
    if bits % (HAS_ANCHOR * STATE_UNIT) >= VACANT * STATE_UNIT or opened < ends - 2 * span and span > 0 then
      return nil
    elseif flags % (2 * ANCHORED) >= ANCHORED then
      local anchor = unpack('>I6', input, at + PERIODS_AT)
      if bits < HAS_ANCHOR * STATE_UNIT or opened < anchor and anchor <= now then
        return nil
      end
    end
  end
  if magic ~= SUM_MAGIC or ends <= now or used > MAX_USED or epoch == 0
      or (op == SETTLE or flags % (2 * EXPECTS_EPOCH) >= EXPECTS_EPOCH) and epoch ~= unpack('>I6', input, at + RECEIPT_AT) then
    return nil
  end

  used = op == SETTLE and used - units or used + units
  if used <= 0 or used > limit and (op == CHARGE and flags % (2 * SOFT) < SOFT or used > MAX_USED) then
    return nil
  end
  local reset = limit > 0 and ends < NEVER and ends - now or 0
  local answer = pack(ANSWER, op == SETTLE and 0 or HAS_RECEIPT, callers, used, used, reset, epoch, ends)
  return answer, units > 0 and pack(SUM, SUM_MAGIC, stored_epoch, ends, used), false, false, used, epoch, ends
end

-- opening returns when a signed epoch began.
local function opening(epoch)
  local latest = now + MOST_AHEAD
  return latest - (latest - epoch) % STATE_UNIT
end

-- period returns the start and end of the caller's period that holds now. Lua has no time zones,
-- so the record brings two periods, and the step fails if neither is the one.
local function period(step)
  local _, first, middle, last = unpack(PERIODS, input, step.at + PERIODS_AT)
  if first <= now and now < middle then
    return first, middle
  elseif middle <= now and now < last then
    return middle, last
  end
  step.failure = step.failure or WRONG_PERIOD
  return now, now
end

-- begin opens the count afresh, with an epoch that differs from the last.
local function begin(step, sum, state)
  sum.opened = math.max(now, sum.opened and sum.opened + 1 or 0)
  sum.epoch = SIGNATURE + sum.opened % STATE_UNIT
  sum.state = state
  sum.used = 0
  if sum.ends == 0 then
    sum.ends = sum.would_end
    sum.anchored = has(step, ANCHORED)
  end
  sum.changed = true
end

-- open gives a count that is not open an epoch and an end of 0, and the end that it would get.
local function open(step)
  local sum = {epoch = 0, ends = 0, stored_end = 0, used = 0, state = PLAIN, anchored = false, opened = false, changed = false}
  local value = read(step.key, '20') -- A byte too many shows a value that is too long.
  if value and #value == SUM_SIZE then
    local magic, epoch, ends, used = unpack(SUM, value, 1)
    local bits = floor((epoch - SIGNATURE) / STATE_UNIT)
    if magic ~= SUM_MAGIC or used > MAX_USED then
      step.failure = CORRUPT
    elseif bits < 0 or bits >= 2 * HAS_ANCHOR or step.span > 0 and opening(epoch) < ends - 2 * step.span then
      sum.state = ends > now and FOREIGN or PLAIN
    elseif bits % HAS_ANCHOR == VACANT and used > 0 then
      -- An earlier release has charged a reset's mark. Its receipts hold every bit of the
      -- epoch, so none may change, and those from before the reset must not match.
      sum.state = ends > now and FOREIGN or PLAIN
    elseif ends > now or ends == 0 and opening(epoch) + step.span > now then
      epoch = epoch - bits * STATE_UNIT
      sum.state = bits % HAS_ANCHOR
      sum.anchored = bits >= HAS_ANCHOR
      sum.opened = opening(epoch)
    end
    sum.stored_end = ends
    if ends > now and sum.state ~= VACANT then
      sum.epoch = epoch > 0 and epoch or 1
      sum.ends = ends
      sum.used = used
    end
  elseif value ~= '' then
    step.failure = CORRUPT
  end

  if step.op == RESET then
    step.failure = nil
    sum.would_end = now
    return sum
  elseif sum.epoch == 0 then
    local _, ends = period(step)
    sum.would_end = ends
  end
  if step.flags >= ANCHORED then
    if has(step, EXPECTS_EPOCH) and unpack('>I6', input, step.at + RECEIPT_AT) ~= sum.epoch then
      step.status = GONE
    end
    if has(step, ANCHORED) and sum.opened and sum.stored_end > now then
      use('cycle').follow(step, sum)
    end
  end
  return sum
end

local function add(step, units, age)
  local sum = step.count
  local was_open = sum.epoch > 0 and sum.opened and sum.opened <= now - age
  if age > 0 and not was_open and (now - age < period(step) or step.failure) then
    return nil
  elseif sum.epoch == 0 then
    begin(step, sum, sum.state == VACANT and MARKED or PLAIN)
  end
  sum.used = sum.used + units < MAX_USED and sum.used + units or MAX_USED
  sum.changed = true
  return sum.ends
end

local function wait(step)
  local ends = step.count.epoch > 0 and step.count.ends or step.count.would_end
  return ends == NEVER and NEVER or ends - now
end

local function report(step)
  local sum = step.count
  local ends = sum.epoch > 0 and sum.ends or sum.would_end
  return sum.used, step.capacity > 0 and ends < NEVER and ends - now or 0, sum.epoch, ends
end

local function save(step)
  local sum, epoch = step.count, step.count.epoch
  if sum.state ~= FOREIGN then
    epoch = epoch + (sum.state + (sum.anchored and HAS_ANCHOR or 0)) * STATE_UNIT
  end
  local value = pack(SUM, SUM_MAGIC, epoch, sum.ends, sum.used)
  if sum.ends == sum.stored_end then
    call('SET', step.key, value, 'KEEPTTL')
  else
    write(step.key, value, sum.ends)
  end
end

local function charge_end(step, id, period_end)
  local sum = step.count
  if sum.epoch > 0 and id == sum.epoch then
    return sum.ends
  elseif period_end > now and sum.state <= RESTORED then
    step.status = GONE
  end
  return 0
end

local function take_off(step, units)
  local sum = step.count
  sum.used = math.max(sum.used - units, 0)
  sum.changed = true
end

local function seldom(step)
  use('cycle')[step.op == RESTORE and 'restore' or step.op == RESET and 'reset' or 'clear'](step)
end

return {
  open = open, add = add, report = report, save = save, wait = wait, charge_end = charge_end, take_off = take_off, clear = seldom,
  [RESTORE] = seldom, [RESET] = seldom, opening = opening, period = period, begin = begin,
}
