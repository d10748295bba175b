-- Goes through the requests of a call, and makes the usual ones: charges that all fit, and plain
-- additions, settlements and releases, on counts that are in good order, are below their first
-- alert and have no ban's key. Since it works on values, and assemble.go writes out the functions
-- that it calls, it costs Redis half as much.
--
-- It leaves to the files that follow all the charges of a request if one is unusual, and a request's
-- changes from the first unusual one on. So a usual request overtakes an earlier one that is not.
--
-- The usual function of a kind returns no answer if anything is unusual, and otherwise
--
--   the answer
--   what to write     the bytes, or false for none; their offset, or false for the whole value;
--                     and the TTL as text, or false to keep it
--   for the progress  the count's use and epoch, and when the charge stops counting

local function usual_write(key, bytes, offset, ttl)
  if offset then
    call('SETRANGE', key, offset, bytes)
    if ttl then
      call('PEXPIRE', key, ttl)
    end
  elseif ttl then
    call('SET', key, bytes, 'PX', ttl)
  else
    call('SET', key, bytes, 'KEEPTTL')
  end
end

local reply, answered = {pack('>I6', now), ''}, 1
local byte, key_names = string.byte, KEYS

-- left lists the requests that are not finished, with the places of their next record and answer.
local left
-- A request's charges are written together, so the writes of all but the last wait here, in fives.
local waiting

while input_at < #input do
  local mode, records, callers = byte(input, input_at, input_at + 2)
  local at = input_at + REQUEST_SIZE
  local unmade, made = at, 0 -- the first record that is not made, and how many are
  local answering, waits = answered, 0
  local last_index, answer, used, epoch -- of the record before, until this one sets them

  for i = 1, mode >= USUAL and now <= first_deadline and records or 0 do
    -- The first fields of a RECORD are cheaper to read as bytes.
    local size_high, size_low, index_high, index_low, op, kind, sides, flags = byte(input, at, at + 7)
    local capacity, units, span, span_text = unpack(op == SETTLE and AMOUNTS or AMOUNTS_AND_TEXT, input, at + AMOUNTS_AT)
    local index = index_high * 256 + index_low
    local key = key_names[index]
    units = units * callers

    local bytes, offset, ttl, counts_until
    if kind == SLIDING and op ~= SETTLE then
      answer, bytes, offset, ttl, used, epoch, counts_until = usual_log(key, units, capacity, span, span_text)
    elseif index == last_index and op == SETTLE and units == 0 then
      -- As after a surcharge, only the progress changes. The answer stands if the receipt is good.
      local id, charged = unpack(ENTRY, input, at + RECEIPT_AT)
      answer = id == epoch and used > 0 and (kind == CALENDAR or charged + span > now) and answer
    elseif kind == SLIDING then
      answer, bytes, offset, ttl, used, epoch = usual_discount(key, units, capacity, span, at)
    elseif kind == CALENDAR then
      answer, bytes, offset, ttl, used, epoch, counts_until = usual_sum(key, units, capacity, span, at, op, flags, callers)
    elseif kind == IN_FLIGHT then
      answer, bytes, offset, ttl = usual_slots(key, units, capacity, span, span_text, at, op)
    else
      answer, bytes, offset, ttl, used, epoch, counts_until = usual_bucket(key, units, capacity, span, at)
    end
    if not answer then
      break
    end
    last_index = index
    answering = answering + 1
    reply[answering] = answer

    local progress_key, ends, shifted
    if sides > 0 then
      if sides % (2 * PROGRESS_SIDE) >= PROGRESS_SIDE then
        index = index + 1
        progress_key = key_names[index]
        ends, shifted = usual_shift(at, op, flags, units, counts_until)
      end
      if sides % (2 * LEDGER_SIDE) >= LEDGER_SIDE then
        index = index + 1
        if used >= capacity * unpack('>I2', input, at + ALERTS_AT) / 100 then
          break
        end
      end
      if sides >= BAN_SIDE
          and (pcall('GETRANGE', key_names[index + 1], '0', '0') ~= '' or pcall('GETRANGE', key_names[index + 2], '0', '0') ~= '') then
        break
      end
    end

    at = at + size_high * 256 + size_low
    if i < records and op == CHARGE then
      waiting = waiting or {}
      waiting[waits + 1] = key
      waiting[waits + 2] = bytes
      waiting[waits + 3] = offset
      waiting[waits + 4] = ttl
      waiting[waits + 5] = false
      if progress_key then
        answering = answering + 1
        reply[answering] = ''
        waiting[waits + 5] = {key = progress_key, epoch = epoch, used = used, ends = ends, units = shifted, place = answering}
      end
      waits = waits + 5
    else
      local details
      for w = 1, waits, 5 do
        usual_write(waiting[w], waiting[w + 1], waiting[w + 2], waiting[w + 3])
        local progress = waiting[w + 4]
        if progress then
          details = usual_progress(progress.key, progress.epoch, progress.used, progress.ends, progress.units)
          reply[progress.place] = details
        end
      end
      if bytes then
        usual_write(key, bytes, offset, ttl)
      end
      if progress_key then
        details = usual_progress(progress_key, epoch, used, ends, shifted)
        if details ~= '' then
          answering = answering + 1
          reply[answering] = details
        end
      end
      unmade = at
      made = i
      answered = answering
    end
  end

  if made < records then
    local _, _, _, _, size = unpack(REQUEST, input, input_at)
    at = input_at + REQUEST_SIZE + size
    answered = answered + 1
    left = left or {}
    left[#left + 1] = {request = input_at, record = unmade, records = records - made, answer = answered}
    reply[answered] = ''
  end
  input_at = at
end

if not left then
  return answered == 2 and reply[1] .. reply[2] or table.concat(reply)
end
