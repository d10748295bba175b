-- A count's ban has a key of its own:
--
--   header         2 bytes  "RB"
--                  6        the end of the ban
--                  6        the end of the pause, before which no new ban starts
--                  6        when the last confirmed units expire
--   confirmations  6 + 6    when they expire, and their units; in any order
--
-- The pause lasts until both the ban and the count have ended, or until the count admits a
-- charge. A first confirmation that expires at 0 holds the number of lock-outs so far.
--
-- The counts of one owner and name also share a key, by which a ban outlives an edit of its
-- window or kind. There a value that cannot be read counts as none.
--
--   header  2 bytes  "RN"
--   bans    6 + 6    a count's shape, and the end of its ban
local BAN = '>I2I6I6I6'
local BAN_SIZE = 20
local BAN_MAGIC = 21058
local SHARED_MAGIC = 'RN'
local PAIR = '>I6I6'
local PAIR_SIZE = 12
local MAX_STEPS = 16

-- empty_at returns when the count will be empty, or 0 if it is.
local function empty_at(step)
  return step.count.ends or step.kind.empty_at(step)
end

local function key_index(step)
  return step.index + 1 + (has(step, HAS_PROGRESS) and 1 or 0) + (has(step, HAS_LEDGER) and 1 or 0)
end

-- name_of returns a shape as text. As a table's key, a number of some millions would make
-- miniredis allocate an array that long.
local function name_of(shape)
  return pack('>I6', shape)
end

-- running returns the ends of the bans that are running in a shared value, by name of shape.
local function running(shared)
  local ends = {}
  if shared and sub(shared, 1, 2) == SHARED_MAGIC and #shared % PAIR_SIZE == 2 then
    for at = 3, #shared, PAIR_SIZE do
      local shape, its_end = unpack(PAIR, shared, at)
      ends[name_of(shape)] = its_end > now and its_end or nil
    end
  end
  return ends
end

-- inherit lets the bans of the count's earlier shapes hold for it. Its own entry does not,
-- since an instance that does not know the shared key may have reset the count.
local function inherit(step, ban, shared)
  local shape, alerts, steps, siblings, first = unpack(LISTS, input, step.at + LISTS_AT)
  local ends = running(shared)
  ban.shared_end = ends[name_of(shape)]
  ends[name_of(shape)] = nil
  first = first + alerts * ALERT_SIZE + steps * STEP_SIZE
  for i = 0, siblings - 1 do
    local sibling = unpack('>I6', input, first + i * SHAPE_SIZE)
    ends[name_of(sibling)] = nil
  end
  for _, its_end in pairs(ends) do
    ban.holds = math.max(ban.holds, its_end)
  end
end

-- open sets step.ban, whose field holds says until when the caller is kept out.
local function open(step, own, shared)
  local ban = {ends = 0, paused = 0, latest = 0, lockouts = 0, confirmed = '', holds = 0, changed = false}
  step.ban = ban
  if own ~= '' then
    if not own or #own < BAN_SIZE or (#own - BAN_SIZE) % PAIR_SIZE ~= 0 or unpack('>I2', own, 1) ~= BAN_MAGIC then
      step.failure = CORRUPT_BAN
      return
    end
    local _, ends, paused, latest, at = unpack(BAN, own, 1)
    if at < #own and unpack('>I6', own, at) == 0 then
      ban.lockouts = unpack('>I6', own, at + 6)
      at = at + PAIR_SIZE
    end
    ban.ends = ends
    ban.paused = paused
    ban.latest = latest
    ban.confirmed = sub(own, at)
  end
  ban.holds = math.max(ban.ends, step.count.locked or 0)
  if shared ~= '' then
    inherit(step, ban, shared)
  end
  if step.count.renewed then
    ban.confirmed = ''
    ban.changed = true
  end
end

local function of(step)
  if not step.ban then
    open(step, '', '')
  end
  return step.ban
end

-- length returns how long the nth ban in a row lasts.
local function length(step, n)
  local _, alerts, steps, _, first = unpack(LISTS, input, step.at + LISTS_AT)
  local lasts = unpack('>I5', input, first + alerts * ALERT_SIZE + (math.min(n, steps) - 1) * STEP_SIZE)
  return lasts
end

-- steps_before returns how many lock-outs come before the first of some length, or 0 if none has it.
local function steps_before(step, lasts)
  for n = 1, MAX_STEPS do
    if length(step, n) == lasts then
      return n - 1
    end
  end
  return 0
end

-- lock starts a ban at a time, unless one is running. It lasts for its step, if lasts is nil.
local function lock(step, began, lasts)
  local ban = of(step)
  if ban.holds > now then
    return
  end
  local earlier = now < ban.ends + step.span and ban.lockouts or 0
  if lasts then -- The earlier steps may be forgotten by now.
    earlier = math.max(earlier, steps_before(step, lasts))
  end
  ban.ends = began + (lasts or length(step, earlier + 1))
  ban.holds = ban.ends
  if has(step, LOCKOUT) then
    ban.lockouts = math.min(earlier + 1, MAX_STEPS)
    local spared = step.kind.clear(step, ban.ends <= now and ban.ends - 1)
    if not spared then
      ban.confirmed = ''
      ban.latest = 0
    end
    step.count.locked = ban.ends
    ban.paused = ban.ends
  else
    ban.lockouts = 0
    ban.paused = math.max(ban.ends, empty_at(step))
  end
  ban.changed = true
end

-- start starts a ban now, unless bans are paused.
local function start(step)
  if of(step).paused <= now then
    lock(step, now, nil)
  end
end

local function end_pause(step)
  local ban = step.ban
  if ban.paused > now then
    ban.paused = 0
    ban.changed = true
  end
end

-- forgive forgets the lock-outs so far, but for one that has run since a time, if that is given.
-- The confirmed units go too, unless the count has spared some.
local function forgive(step, time, spared)
  local ban = step.ban
  ban.changed = ban.changed or ban.confirmed ~= '' or ban.lockouts > 0
  if not spared then
    ban.confirmed = ''
    ban.latest = 0
  end
  ban.lockouts = time and ban.ends > time and math.min(ban.lockouts, 1) or 0
end

-- tally adds units that count until ends to the confirmations, and returns the sum that counts
-- now. To bound their number in a log, it may round ends up to the end of a slice.
local function tally(step, units, ends)
  local ban = of(step)
  local kept, sum = {}, units
  local all = ban.confirmed
  for at = 1, #all, PAIR_SIZE do
    local its_end, its_units = unpack(PAIR, all, at)
    if its_end > now then
      kept[#kept + 1] = sub(all, at, at + PAIR_SIZE - 1)
      sum = sum + its_units
    end
  end
  if step.kind.slice and (step.capacity > EXACT_LIMIT or #kept >= EXACT_LIMIT) then
    local width = step.kind.slice(step)
    ends = ends + width - 1 - ends % width
  end
  local place = #kept + 1
  for i = #kept, 1, -1 do
    local its_end, its_units = unpack(PAIR, kept[i], 1)
    if its_end == ends then
      place = i
      units = math.min(units + its_units, MAX_USED)
      break
    end
  end
  kept[place] = pack(PAIR, ends, units)
  ban.confirmed = table.concat(kept)
  ban.latest = math.max(ban.latest, ends)
  ban.changed = true
  work = work + 2 * #kept
  return sum
end

-- confirm counts units towards the ban, and starts it if they leave no room for cost more.
-- Some may have been refunded since, so no more count than the use that is final.
local function confirm(step, units, ends, cost)
  local sum = (step.kind.tally or tally)(step, units, ends)
  local final = step.count.used - (step.progress and use('progress').units(step) or 0)
  if cost > 0 and math.min(sum, final) + cost > step.capacity then
    start(step)
  end
end

-- move_confirmations lets a calendar count's confirmed units expire at its new end.
local function move_confirmations(step, ban)
  local sum = tally(step, 0, step.count.ends)
  ban.confirmed = pack(PAIR, step.count.ends, math.min(sum, MAX_USED))
  ban.latest = step.count.ends
end

local function save(step, ban, key)
  local value = pack(BAN, BAN_MAGIC, ban.ends, ban.paused, ban.latest)
  local ends = math.max(ban.ends, ban.paused, ban.latest)
  if ban.lockouts > 0 then
    value = value .. pack(PAIR, 0, ban.lockouts)
    ends = math.max(ends, ban.ends + step.span)
  end
  write(key, value .. ban.confirmed, math.min(ends, NEVER - 1))
end

-- share reads the shared key afresh, since a sibling in the same decision may have written it.
local function share(step, ban, key)
  local shape = unpack(LISTS, input, step.at + LISTS_AT)
  local ends = running(read(key, '-1'))
  ends[name_of(shape)] = ban.ends
  local parts, latest = {SHARED_MAGIC}, 0
  for name, its_end in pairs(ends) do
    parts[#parts + 1] = name .. pack('>I6', its_end)
    latest = math.max(latest, its_end)
  end
  write(key, table.concat(parts), latest)
end

-- close returns what is left of the ban.
local function close(step, writes)
  local ban, count = step.ban, step.count
  if writes then
    local pause_end = math.max(ban.ends, empty_at(step))
    if ban.paused > now and ban.paused ~= pause_end then
      ban.paused = pause_end
      ban.changed = true
    end
    if count.moved and ban.confirmed ~= '' then
      move_confirmations(step, ban)
    end
    if ban.changed then
      save(step, ban, keys[key_index(step)])
    end
    if ban.ends > now and ban.ends ~= ban.shared_end then
      share(step, ban, keys[key_index(step) + 1])
    end
  end
  return math.max(ban.holds - now, 0)
end

return {open = open, start = start, lock = lock, end_pause = end_pause, forgive = forgive, confirm = confirm, close = close}
