-- A calendar count's ledger says which alerts have fired in its period, and how much has
-- been restored. It has a key of its own, so that it outlives a reset:
--
--   header  2 bytes  "RA"
--           6 + 6    when the count opened, and when its period ends
--           6 + 6    the epoch that was restored into, and the most that was restored
--   alerts  2 + 6    a percentage, and the units at which it last fired
--
-- The percentage UNJUDGED has the units that were restored by a record without alerts. The next
-- record that reaches one of its own takes those that these units pass as fired.
--
-- A value that cannot be read counts as none.
local LEDGER = '>I2I6I6I6I6'
local LEDGER_SIZE = 26
local LEDGER_MAGIC = 21057
local FIRED = '>I2I6'
local FIRED_SIZE = 8
local UNJUDGED = 0

-- of returns the step's ledger, which it reads once.
local function of(step)
  if step.ledger then
    return step.ledger
  end
  local sum = step.count
  local ledger = {opened = sum.opened or now, epoch = 0, restored = 0, fired = {}, changed = false}
  step.ledger = ledger

  local value = read(step.ledger_key, '-1')
  if not value or #value < LEDGER_SIZE or (#value - LEDGER_SIZE) % FIRED_SIZE ~= 0 then
    return ledger
  end
  local magic, opened, ends, epoch, restored, first = unpack(LEDGER, value, 1)
  if magic ~= LEDGER_MAGIC or ends <= now then
    return ledger
  end
  local anchor = has(step, ANCHORED) and unpack(PERIODS, input, step.at + PERIODS_AT) or 0
  if opened < anchor and anchor <= (sum.opened or 0) and ends ~= sum.ends then -- The count has begun a new cycle.
    ledger.changed = true
    return ledger
  end

  ledger.opened = opened
  ledger.epoch = epoch
  ledger.restored = restored
  ledger.changed = ends ~= sum.ends
  for at = first, #value, FIRED_SIZE do
    local percent, units = unpack(FIRED, value, at)
    ledger.fired[percent] = units
  end
  return ledger
end

-- fire notes the alerts that a final use sets off, and returns them as bits.
local function fire(step, used)
  local _, alerts, _, _, first = unpack(LISTS, input, step.at + LISTS_AT)
  local bits = 0
  for i = 0, alerts - 1 do
    local percent = unpack('>I2', input, first + i * ALERT_SIZE)
    local share = math.ceil(step.capacity * percent / 100)
    if share > used or share == 0 then
      break
    end
    local ledger = of(step)
    local restored = ledger.fired[UNJUDGED]
    if restored then
      ledger.fired[UNJUDGED] = nil
      ledger.changed = true
      fire(step, restored)
    end
    if share > (ledger.fired[percent] or 0) then
      ledger.fired[percent] = share
      ledger.changed = true
      bits = bits + 2 ^ i
    end
  end
  return bits
end

-- skip takes the alerts that restored units have passed as fired.
local function skip(step, units)
  local _, alerts = unpack(LISTS, input, step.at + LISTS_AT)
  local ledger = of(step)
  if alerts > 0 then
    fire(step, units)
  elseif units > (ledger.fired[UNJUDGED] or 0) then
    ledger.fired[UNJUDGED] = units
    ledger.changed = true
  end
end

local function save(step, ledger)
  local sum = step.count
  local parts = {pack(LEDGER, LEDGER_MAGIC, ledger.opened, sum.ends, ledger.epoch, ledger.restored)}
  for percent, units in pairs(ledger.fired) do
    parts[#parts + 1] = pack(FIRED, percent, units)
  end
  write(step.ledger_key, table.concat(parts), sum.ends)
end

-- close returns the alerts that fire.
local function close(step, final)
  local sum = step.count
  if sum.epoch == 0 then
    return 0
  elseif sum.ends ~= sum.stored_end or sum.renewed then
    of(step) -- The ledger must follow the count.
  end
  local bits = fire(step, final)
  if step.ledger and step.ledger.changed then
    save(step, step.ledger)
  end
  return bits
end

return {of = of, skip = skip, close = close}
