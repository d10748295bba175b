-- Opens and closes the keys that a count may have beside its own: its units in progress,
-- the ledger of its period, and its ban.

local function open(step)
  local index = step.index + 1
  if has(step, HAS_PROGRESS) then
    step.progress = use('progress').open(step, keys[index])
    index = index + 1
  end
  if has(step, HAS_LEDGER) then
    step.ledger_key = keys[index] -- read only when needed
    index = index + 1
  end
  if step.flags >= HAS_BAN then
    local own, shared = read(keys[index], '-1'), read(keys[index + 1], '-1')
    -- Few callers are ever banned, so for the others the file is not even run.
    if own ~= '' or shared ~= '' or step.count.locked then
      use('ban').open(step, own, shared)
    end
  end
end

-- admit notes that a charge of some units was admitted.
local function admit(step, units)
  if units > 0 and has(step, IN_PROGRESS) then
    use('progress').begin(step, units, step.added_until)
  end
  if step.ban then
    use('ban').end_pause(step)
  end
end

-- close returns what is left of the ban, the units in progress, when the progress
-- that the step began will end, and the alerts that fire.
local function close(step, writes)
  local banned, in_progress, lapses, alerts = 0, 0, 0, 0
  if step.progress then
    in_progress, lapses = use('progress').close(step, writes)
  end
  if step.ledger_key and writes then
    alerts = use('ledger').close(step, step.count.used - in_progress)
  end
  if step.ban then
    banned = use('ban').close(step, writes)
  end
  return banned, in_progress, lapses, alerts
end

return {open = open, admit = admit, close = close}
