-- An in-flight count is a set of slots:
--
--   header  2 bytes  "RS"
--           2        the units used
--           6 + 6    no lease ends before the first time, or after the second
--   slots   8        a random ID
--           2        units
--           6        the end of its lease
--
-- The two times let most calls find the use without going through the slots.
local SLOTS = '>I2I2I6I6'
local SLOTS_MAGIC = 21075
local SLOT_SIZE = 16 -- and the header's
local SLOT_ID_SIZE = 8
local HOLD = '>I2I6'
local MAX_SLOT_UNITS = 65535

-- usual_slots takes or releases a slot, while no lease has ended.
local function usual_slots(key, units, limit, lease, lease_text, at, op)
  local value = pcall('GETRANGE', key, '0', '-1')
  local id = sub(input, at + RECEIPT_AT, at + RECEIPT_AT + SLOT_ID_SIZE - 1)
  local magic, used, earliest, latest = SLOTS_MAGIC, 0, NEVER, NEVER
  if #value > 0 and #value % SLOT_SIZE == 0 then
    magic, used, earliest, latest = unpack(SLOTS, value, 1)
    local number = #value / SLOT_SIZE - 1
    if magic ~= SLOTS_MAGIC or used < number or earliest > latest or used > 0 and (number == 0 or earliest <= now) then
      return nil
    end
  elseif value ~= '' then
    return nil
  end

  if op == RELEASE then
    local place = used > 0 and string.find(value, id, SLOT_SIZE + 1, true)
    if not place or place % SLOT_SIZE ~= 1 then
      return nil
    end
    local freed = unpack('>I2', value, place + SLOT_ID_SIZE)
    local header = pack(SLOTS, SLOTS_MAGIC, used > freed and used - freed or 0, earliest, latest)
    local others = #value > 2 * SLOT_SIZE and sub(value, SLOT_SIZE + 1, place - 1) .. sub(value, place + SLOT_SIZE) or ''
    return header, header .. others, false, used <= freed and '1'
  elseif used + units > limit then
    return nil
  end

  local ends = now + lease
  earliest = (used == 0 or ends < earliest) and ends or earliest
  latest = (used == 0 or ends > latest) and ends or latest
  local held = used > 0 and sub(value, SLOT_SIZE + 1) or ''
  local header = pack(SLOTS, SLOTS_MAGIC, used + units, earliest, latest)
  return header, header .. held .. id .. pack(HOLD, units, ends), false, ends == latest and lease_text
end

local function count_slot(slots, units, ends)
  if slots.used == 0 or ends < slots.earliest then
    slots.earliest = ends
  end
  if slots.used == 0 or ends > slots.ends then
    slots.ends = ends
  end
  slots.used = slots.used + units
end

-- open drops the slots whose leases have ended.
local function open(step)
  local value = read(step.key, '-1')
  local slots = {epoch = 0, used = 0, earliest = 0, ends = 0, held = '', changed = false}
  if value == '' then
    return slots
  elseif not value or #value % SLOT_SIZE ~= 0 then
    step.failure = CORRUPT
    return slots
  end

  local magic, used, earliest, latest = unpack(SLOTS, value, 1)
  local number = #value / SLOT_SIZE - 1
  if magic ~= SLOTS_MAGIC or used < number or used > 0 and number == 0 or earliest > latest then
    step.failure = CORRUPT
  elseif earliest > now then
    slots.used = used
    slots.earliest = earliest
    slots.ends = latest
    slots.held = sub(value, SLOT_SIZE + 1)
    work = work + number / 16
  elseif number > 0 then
    local kept = {}
    for at = SLOT_SIZE + 1, #value, SLOT_SIZE do
      local units, ends = unpack(HOLD, value, at + SLOT_ID_SIZE)
      if ends > now then
        count_slot(slots, units, ends)
        kept[#kept + 1] = sub(value, at, at + SLOT_SIZE - 1)
      end
    end
    slots.held = table.concat(kept)
    work = work + number
  end
  return slots
end

-- add takes the slot that the record names, unless the header could not count its units.
local function add(step, units)
  local slots, ends = step.count, now + step.span
  if step.op ~= ADD and step.op ~= SET and slots.used + units <= MAX_SLOT_UNITS then
    local id = sub(input, step.at + RECEIPT_AT, step.at + RECEIPT_AT + SLOT_ID_SIZE - 1)
    count_slot(slots, units, ends)
    slots.held = slots.held .. id .. pack(HOLD, units, ends)
    slots.changed = true
    return ends
  end
  return nil
end

local function release(step)
  local slots = step.count
  local held, at = slots.held, 0
  local id = sub(input, step.at + RECEIPT_AT, step.at + RECEIPT_AT + SLOT_ID_SIZE - 1)
  repeat
    at = at < #held and string.find(held, id, at + 1, true)
  until not at or at % SLOT_SIZE == 1
  if at then
    local units = unpack(HOLD, held, at + SLOT_ID_SIZE)
    slots.held = #held > SLOT_SIZE and sub(held, 1, at - 1) .. sub(held, at + SLOT_SIZE) or ''
    slots.used = units < slots.used and slots.used - units or 0
    slots.changed = true
  end
end

local function renew(step)
  release(step)
  if step.units > 0 and add(step, step.units) then
    step.status = HAS_RECEIPT
  end
end

local function report(step)
  return step.count.used, 0, 0, 0
end

local function save(step)
  local slots = step.count
  local header = pack(SLOTS, SLOTS_MAGIC, slots.used, slots.earliest, slots.ends)
  write(step.key, header .. slots.held, slots.used > 0 and slots.ends or 0)
end

local function wait()
  return SOON
end

-- A slot is released, not settled.
local function charge_end()
  return 0
end

local function clear(step)
  step.count = {epoch = 0, used = 0, earliest = 0, ends = 0, held = '', changed = true}
end

return {
  open = open, add = add, report = report, save = save, wait = wait, charge_end = charge_end, clear = clear,
  [RELEASE] = release, [RENEW] = renew,
}
