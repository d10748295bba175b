-- The less usual changes, which are alike for every kind. A kind that makes one in its own
-- way has a function under the operation's number. Any other operation does nothing.

local function add(step, age)
  local locked_out = has(step, LOCKOUT) and step.ban and step.ban.holds > now
  step.added_until = step.units > 0 and not locked_out and step.kind.add(step, step.units, age)
  if step.added_until then
    step.status = HAS_RECEIPT
    if has(step, IN_PROGRESS) then
      use('progress').begin(step, step.units, step.added_until)
    end
  end
end

local function renew(step)
  local id, time, lapses = unpack(RECEIPT, input, step.at + RECEIPT_AT)
  local ends = step.kind.charge_end(step, id, time)
  if ends > now then
    step.status = HAS_RECEIPT
    if step.progress then
      use('progress').finish(step, step.units, lapses)
      use('progress').begin(step, step.units, ends)
    end
  end
end

local function clear(step, age)
  local time = age > 0 and now - age
  local spared = step.kind.clear(step, time)
  if step.ban then
    use('ban').forgive(step, time, spared)
  end
end

return function(step)
  local op = step.op
  local _, _, _, age, lease = unpack(TERMS, input, step.at + TERMS_AT)
  if op == ADD then
    add(step, age)
  elseif op == RENEW then
    renew(step)
  elseif op == CLEAR then
    clear(step, age)
  elseif op == SET then
    clear(step, 0)
    add(step, 0)
  elseif op == LOCK and has(step, HAS_BAN) then
    use('ban').lock(step, now - age, lease)
  end
end
