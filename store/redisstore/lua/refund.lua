-- Takes units off an entry of a sliding count, and writes the log.

-- A prompt refund finds its entry among the newest NEAR, and reads no others.
local NEAR = 64

-- charged_at returns the index of the entry that was charged at time. Sharing an
-- entry only ever moves a charge later, so that is the oldest entry not before it.
local function charged_at(step, log, time)
  local entry, long = use('log').entry, #log.front == FRONT_SIZE
  for i = 1, log.entries - 1 do
    if long and i == 2 then
      log.front = call('GETRANGE', step.key, '0', LOG_SIZE + (log.gap + NEAR) * ENTRY_SIZE - 1)
    elseif long and i == NEAR then
      log.front = call('GETRANGE', step.key, '0', '-1')
    end
    if entry(step, log, i + 1) < time or step.failure then
      return i
    end
  end
  return log.entries
end

-- lower changes the total of the ith newest entry and of every newer one, and drops that entry if it is emptied.
local function lower(step, log, i, units)
  local entry = use('log').entry
  local time, total = entry(step, log, i)
  local _, before = entry(step, log, math.min(i + 1, log.entries))
  local held = (total - (i == log.entries and log.floor_total or before)) % WRAP
  local emptied = units >= held
  units = math.min(units, held)

  local newer = {}
  for j = 1, emptied and i - 1 or i do
    local its_time, its_total = entry(step, log, j)
    newer[j] = pack(ENTRY, its_time, (its_total - units) % WRAP)
  end
  if emptied then
    if i == log.entries then
      log.floor_time = time
      log.oldest = entry(step, log, math.max(i - 1, 1))
    end
    if i == 1 then
      log.time = log.entries > 1 and entry(step, log, 2) or 0
      log.ends = log.entries > 1 and log.time + step.span or 0
    end
    -- Its slot goes to the gap.
    log.entries = log.entries - 1
    log.gap = log.gap + 1
  end
  log.total = (log.total - units) % WRAP
  log.used = log.used - units

  -- Half a gap leaves room for both charges and refunds.
  if not step.failure and not step.kind.store(step, table.concat(newer), #newer + 1, GAP / 2) then
    work = work + floor(log.entries / 16)
  end
  work = work + i
end

return function(step, units, time)
  local log = step.count
  if time <= log.floor_time or time > log.time then
    return
  end
  lower(step, log, charged_at(step, log, time), units)
  if log.used > step.capacity and not step.failure then
    step.count = step.kind.open(step) -- The answer will search the entries, which have moved.
  end
end
