-- Corrects earlier charges.
--
-- Input, for each change: index into KEYS, whether it is a refund, limit, units,
-- window, and the receipt's epoch and time.
-- Reply, for each change: status, and the epoch and time of a new charge.
local CHANGE, OUTCOME = '>I2I1I5I5I5I6I6', '>I1I6I6'
local DONE, CORRUPT = 0, 2

-- refund takes units off the entry that was charged at time. Sharing an entry
-- only ever moves a charge later, so that is the first entry not before it.
local function refund(log, units, epoch, time)
  if epoch ~= log.epoch or time <= log.floor_time or time > log.time then
    return
  end
  -- Every newer total changes, so read the entries in one piece.
  if #log.front == FRONT_SIZE then
    log.front = call('GETRANGE', log.key, '0', '-1')
  end
  local i = search(log, time - 1, 0)
  local at, total = entry(log, i)
  local _, before = entry(log, math.min(i + 1, log.count))
  local held = (total - (i == log.count and log.floor_total or before)) % WRAP
  local emptied = units >= held
  units = math.min(units, held)

  local newer = {}
  for j = 1, emptied and i - 1 or i do
    local t, sum = entry(log, j)
    newer[j] = pack(ENTRY, t, (sum - units) % WRAP)
  end
  local older = stored(log, i + 1)
  if emptied then
    if i == log.count then
      log.floor_time, log.oldest = at, entry(log, math.max(i - 1, 1))
    end
    if i == 1 then
      -- An empty log expires at once. DEL would let later writes past maxmemory.
      log.time = log.count > 1 and entry(log, 2) or 0
    end
    log.count = log.count - 1
  end
  if not log.corrupt then
    rewrite(log, table.concat(newer), older)
  end
end

local reply = {}
while input_at < #input do
  local index, is_refund, limit, units, window, epoch, time, next_at = unpack(CHANGE, input, input_at)
  input_at = next_at
  local log = open(KEYS[index], window)
  local charged_epoch, charged_time = 0, 0
  if not log.corrupt and units > 0 then
    if is_refund == 1 then
      refund(log, units, epoch, time)
    else
      add(log, units, limit)
      save(log)
      charged_epoch, charged_time = log.epoch, log.time
    end
  end
  reply[#reply + 1] = pack(OUTCOME, log.corrupt and CORRUPT or DONE, charged_epoch, charged_time)
end
return table.concat(reply)
