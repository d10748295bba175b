-- What seldom happens to a calendar count, whose form calendar.lua describes: it follows
-- an anchor, is emptied, or is restored after a loss.
local calendar = use('calendar')

-- follow starts a new cycle if the anchor lies after the count's opening, even if the count has
-- been reset since. But a cycle that ends when the count does is the one that it counts already,
-- whatever its epoch says. Otherwise the first anchor of an open count gives it its end.
local function follow(step, sum)
  local anchor = unpack(PERIODS, input, step.at + PERIODS_AT)
  local is_new = sum.opened < anchor and anchor <= now
  local is_first = sum.epoch > 0 and not sum.anchored
  local charges = step.op == CHARGE or step.op == ADD or step.op == SET
  if not charges or not is_new and not is_first then
    return
  end
  local _, ends = calendar.period(step)
  if is_new and ends ~= sum.stored_end then
    calendar.begin(step, sum, MARKED)
    sum.renewed = true
  elseif not is_first then
    return
  end
  sum.moved = ends ~= sum.ends
  sum.ends = ends
  sum.anchored = true
  sum.changed = true
end

-- reset leaves only a mark. An end that is still ahead stays, or else an earlier
-- release would take the value for an old one and write over the mark.
local function reset(step)
  local sum = step.count
  local ends = sum.stored_end > now and sum.stored_end <= now + step.span and sum.stored_end or 0
  local lasts_until = ends > 0 and ends or now + step.span
  if step.span == 0 then -- a lifetime count
    ends = NEVER
    lasts_until = NEVER
  end
  sum.opened = ends > 0 and sum.opened or math.max(now, sum.opened or 0)
  sum.epoch = 0
  sum.used = 0
  sum.state = VACANT
  write(step.key, pack(SUM, SUM_MAGIC, SIGNATURE + VACANT * STATE_UNIT + sum.opened % STATE_UNIT, ends, 0), lasts_until)
end

local function clear(step)
  if step.count.epoch > 0 or step.op == SET and step.units > 0 then
    calendar.begin(step, step.count, MARKED)
  else
    reset(step)
  end
end

-- is_over reports whether the caller's anchor has ended the period of a lost count, which
-- opened at a time and was to last until ends.
local function is_over(step, opened, ends)
  local start, its_end = calendar.period(step)
  return opened < start and its_end ~= ends
end

-- is_later reports whether the count is for an anchored period that began after a lost one opened.
-- That shows the lost period to be over even to a record without the anchor.
local function is_later(step, opened)
  local sum = step.count
  return sum.epoch > 0 and sum.anchored and step.span > 0 and opened < sum.ends - step.span
end

local function restore(step)
  local sum, units = step.count, step.units
  local epoch, ends = unpack(RECEIPT, input, step.at + RECEIPT_AT)
  local signed = epoch >= SIGNATURE and epoch < SIGNATURE + STATE_UNIT
  local opened = signed and calendar.opening(epoch)
  -- A FOREIGN count may have been reset by an earlier release, which leaves no mark.
  if ends <= now or epoch == sum.epoch or sum.state > RESTORED then
    return
  elseif opened and has(step, ANCHORED) and is_over(step, opened, ends) or step.failure then
    return
  elseif opened and ends ~= sum.ends and is_later(step, opened) then
    return
  end

  step.status = GONE
  if sum.epoch == 0 then
    sum.opened = opened -- so that the new epoch differs from the lost one
    sum.would_end = ends
    calendar.begin(step, sum, PLAIN)
  end
  local ledger = use('ledger').of(step)
  if sum.state == PLAIN then
    ledger.epoch = sum.epoch
    ledger.restored = 0
  end
  if ledger.epoch ~= sum.epoch then -- The ledger is lost too.
    sum.used = math.max(sum.used, units)
  elseif units > ledger.restored or sum.state == PLAIN then
    sum.used = math.min(sum.used + units - ledger.restored, MAX_USED)
    ledger.restored = units
    ledger.changed = true
  end
  sum.state = RESTORED
  sum.changed = true
  use('ledger').skip(step, units)
end

return {follow = follow, reset = reset, clear = clear, restore = restore}
