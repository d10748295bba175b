-- A token bucket stores what is missing from it:
--
--   2 bytes  "RT"
--   6        epoch: a random number, at which the gross sum starts
--   6        the time up to which it has been refilled
--   5        its rate: the last limit other than 0 that it was charged under
--   6 + 6    the gross sum of all charges, and the total, which is less what was taken off
--   6 + 5    the tokens missing, rounded up; and what is spare of the last, in 1/window of a token
--   6 + 5    the same of the tokens confirmed towards a ban, if there are any
--
-- Sums are modulo 2^48. A receipt's ID is the gross sum after its charge, so it tells
-- how much was charged since.
local TOKENS = '>I2I6I6I5I6I6I6I5'
local TOKENS_SIZE = 42
local TOKENS_MAGIC = 21076
local DEBT = '>I6I5'
local DEBT_SIZE = 11
local MAX_WAIT = 100 * 365 * 24 * 3600 * 1000

-- usual_bucket charges a bucket whose debt, in parts of a token, is small enough for plain arithmetic.
local function usual_bucket(key, units, burst, window, at)
  local rate = unpack(RATE, input, at + RATE_AT)
  local value = pcall('GETRANGE', key, '0', '42')
  local epoch, gross, total, debt = new_epoch, new_epoch, 0, 0
  if #value == TOKENS_SIZE then
    local magic, its_epoch, time, its_rate, its_gross, its_total, used, spare = unpack(TOKENS, value, 1)
    if magic ~= TOKENS_MAGIC or its_rate ~= rate or time > now or spare >= window or used > burst then
      return nil
    end
    debt = used * window - spare - (now - time) * rate
    if debt > 0 then
      epoch = its_epoch
      gross = its_gross
      total = its_total
    end
  elseif value ~= '' then
    return nil
  end

  debt = (debt > 0 and debt or 0) + units * window
  if debt > burst * window or burst * window > MAX_WAIT or rate == 0 then
    return nil
  end
  local spare = -debt % window
  local used = (debt + spare) / window
  gross = (gross + units) % WRAP
  total = (total + units) % WRAP
  value = pack(TOKENS, TOKENS_MAGIC, epoch, now, rate, gross, total, used, spare)
  local ttl = string.format('%d', math.ceil(debt / rate))
  return value, value, false, ttl, used, epoch, NEVER
end

-- divide returns the quotient and remainder of a * b / c, where c is at most 2^40. Lua's numbers
-- are exact only to 2^53, so a large product is divided eleven bits at a time.
local function divide(a, b, c)
  if a * b < 2 ^ 52 then
    local rest = a * b % c
    return (a * b - rest) / c, rest
  end
  local quotient, rest = 0, 0
  for shift = 44, 0, -11 do
    local part = rest * 2048 + a % c * (floor(b / 2 ^ shift) % 2048)
    rest = part % c
    quotient = quotient * 2048 + (part - rest) / c
  end
  return quotient + (a - a % c) / c * b, rest
end

-- repay takes whole tokens and parts of one off a debt: a table with used and spare.
local function repay(step, debt, tokens, parts)
  debt.used = debt.used - tokens
  debt.spare = debt.spare + parts
  if debt.spare >= step.span then
    debt.used = debt.used - 1
    debt.spare = debt.spare - step.span
  end
  if debt.used <= 0 then
    debt.used = 0
    debt.spare = 0
  end
end

local function full(rate)
  return {epoch = new_epoch, time = now, rate = rate, gross = new_epoch, total = 0, used = 0, spare = 0, changed = false}
end

local function load(step)
  local value = read(step.key, '53') -- A byte too many shows a value that is too long.
  if not value or #value ~= TOKENS_SIZE and #value ~= TOKENS_SIZE + DEBT_SIZE then
    step.failure = value ~= '' and CORRUPT or nil
    return full(1)
  end
  local magic, epoch, time, rate, gross, total, used, spare = unpack(TOKENS, value, 1)
  if magic ~= TOKENS_MAGIC or rate == 0 or used > MAX_USED or spare >= step.span then
    step.failure = CORRUPT
    return full(1)
  end

  local bucket = {epoch = epoch, time = time, rate = rate, gross = gross, total = total, used = used, spare = spare, changed = false}
  if #value > TOKENS_SIZE then
    local confirmed, its_spare = unpack(DEBT, value, TOKENS_SIZE + 1)
    bucket.confirmed = {used = confirmed, spare = its_spare}
  end
  if now > time then -- A clock that has stepped back refills nothing until it has caught up.
    local tokens, parts = divide(now - time, rate, step.span)
    repay(step, bucket, tokens, parts)
    if bucket.confirmed then
      repay(step, bucket.confirmed, tokens, parts)
    end
    bucket.time = now
  end
  return bucket.used > 0 and bucket or full(1)
end

local function open(step)
  local bucket = load(step)
  local rate = unpack(RATE, input, step.at + RATE_AT)
  if bucket.rate ~= rate and rate > 0 and (step.op == CHARGE or step.op == ADD or step.op == SET) then
    bucket.rate = rate
    bucket.changed = bucket.used > 0
  end
  return bucket
end

local function wait(step, tokens)
  local bucket = step.count
  local time, rest = divide(tokens, step.span, bucket.rate)
  time = bucket.time - now + time + math.ceil((rest - bucket.spare) / bucket.rate)
  return time < MAX_WAIT and time or MAX_WAIT
end

local function empty_at(step)
  return step.count.used > 0 and now + wait(step, step.count.used) or 0
end

local function add(step, units, age)
  local bucket = step.count
  local tokens, parts = divide(age, bucket.rate, step.span)
  if tokens >= units then
    return nil
  end
  bucket.used = bucket.used + units
  if age > 0 then
    repay(step, bucket, tokens, parts)
    bucket.age = age
  end
  if bucket.used > MAX_USED then
    bucket.used = MAX_USED
    bucket.spare = 0
  end
  bucket.gross = (bucket.gross + units) % WRAP
  bucket.total = (bucket.total + units) % WRAP
  bucket.changed = true
  return NEVER
end

-- Not all of some aged units are missing, so their receipt claims to come before every other.
local function report(step)
  local bucket, reset = step.count, 0
  if bucket.used > 0 and step.capacity > 0 then
    reset = wait(step, bucket.used > step.capacity and bucket.used - step.capacity + 1 or 1)
  end
  if bucket.age then
    return bucket.total, reset, bucket.epoch, now - bucket.age
  end
  return bucket.total, reset, bucket.gross, now
end

local function save(step)
  local b = step.count
  local value = pack(TOKENS, TOKENS_MAGIC, b.epoch, b.time, b.rate, b.gross, b.total, b.used, b.spare)
  if b.confirmed and b.confirmed.used > 0 then
    value = value .. pack(DEBT, b.confirmed.used, b.confirmed.spare)
  end
  write(step.key, value, empty_at(step))
end

local function charge_end(step, id)
  local bucket = step.count
  local issued = (id - bucket.epoch) % WRAP <= (bucket.gross - bucket.epoch) % WRAP
  return bucket.used > 0 and issued and NEVER or 0
end

-- take_off gives back only tokens that the refill cannot have replaced, or they would be spent
-- twice. Two amounts are safe: the units less the whole refill since, and as many as leave
-- all later charges missing.
local function take_off(step, units, id, time)
  local bucket = step.count
  local tokens, parts = divide(math.max(now - time, 0), bucket.rate, step.span)
  local other = {used = bucket.used, spare = bucket.spare}
  if tokens < units then
    repay(step, other, units - tokens - 1, step.span - parts)
  end

  local later = (bucket.gross - id) % WRAP
  if bucket.used - units > later then
    bucket.used = bucket.used - units
  elseif bucket.used > later then
    bucket.used = later
    bucket.spare = 0
  end
  if other.used < bucket.used or other.used == bucket.used and other.spare > bucket.spare then
    bucket.used = other.used
    bucket.spare = other.spare
  end
  bucket.total = bucket.used > 0 and (bucket.total - units) % WRAP or 0
  bucket.changed = true
end

local function clear(step)
  step.count = full(step.count.rate)
  step.count.changed = true
end

-- tally keeps the confirmed units here, where they are refilled, and returns their sum.
local function tally(step, units)
  local bucket = step.count
  bucket.confirmed = bucket.confirmed or {used = 0, spare = 0}
  bucket.confirmed.used = math.min(bucket.confirmed.used + units, MAX_USED)
  bucket.changed = true
  return bucket.confirmed.used
end

return {
  open = open, add = add, report = report, save = save, wait = wait, charge_end = charge_end, take_off = take_off, clear = clear,
  empty_at = empty_at, tally = tally,
}
