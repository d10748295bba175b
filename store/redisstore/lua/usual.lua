-- Goes through the requests of a call, and makes the usual ones: charges that all fit, and
-- plain settlements and releases, on counts that are in good order and have no ban's key.
-- It leaves the others, unwritten, to the files that follow. Since it works on values and
-- makes no tables, it costs Redis a half to two thirds of what they do.
--
-- The usual function of a kind takes a key; the record's units for all callers, capacity, span,
-- and span as text; and its place, operation, flags and callers. It returns nil if anything is
-- unusual, and otherwise
--
--   the answer
--   what to write     the bytes, or '' for none; their offset, or false for the whole value;
--                     and the TTL as text, or false to keep it
--   for the progress  the count's use and epoch, and when the charge stops counting

-- left lists the requests that are not finished, with the places of their next record and answer.
local left
local writes = {false, false, false, false}
local answered = 1
local byte = string.byte

while input_at < #input do
  local mode, records, callers = byte(input, input_at, input_at + 2)
  local at = input_at + REQUEST_SIZE
  local first = at
  local made, staged = 0, 0

  for i = 1, mode >= USUAL and now <= first_deadline and records or 0 do
    local size, index, op, kind, flags, capacity, units, span, span_text = unpack(RECORD, input, at)
    local usual = kind == SLIDING and (op == SETTLE and usual_discount or usual_log)
      or kind == CALENDAR and usual_sum or kind == IN_FLIGHT and usual_slots or usual_bucket
    units = units * callers
    local key = KEYS[index]
    local answer, bytes, offset, ttl, used, epoch, counts_until = usual(key, units, capacity, span, span_text, at, op, flags, callers)
    if not answer then
      break
    elseif bytes ~= '' then
      writes[staged + 1], writes[staged + 2], writes[staged + 3], writes[staged + 4] = key, bytes, offset, ttl
      staged = staged + 4
    end

    if flags >= HAS_BAN then
      local ban_index = flags >= HAS_BAN + HAS_PROGRESS and index + 2 or index + 1
      if pcall('GETRANGE', KEYS[ban_index], '0', '0') ~= '' or pcall('GETRANGE', KEYS[ban_index + 1], '0', '0') ~= '' then
        break
      end
      flags = flags - HAS_BAN
    end

    if flags >= HAS_PROGRESS then
      key = KEYS[index + 1]
      local value, sum, ends = usual_progress(key, at, op, flags, units, used, epoch, counts_until)
      if not value then
        break
      elseif value ~= '' then
        writes[staged + 1], writes[staged + 2], writes[staged + 3], writes[staged + 4] = key, value, false, ends > 0 and PROGRESS_TTL
        staged = staged + 4
      end
      answer = answer .. pack(DETAILS, DETAILS_TAG, 0, 0, sum, ends, 0)
    end
    reply[answered + i] = answer

    -- Charges are written together, and changes one by one.
    at = at + size
    if i == records or op ~= CHARGE then
      for w = 1, staged, 4 do
        local its_key, value, its_offset, its_ttl = writes[w], writes[w + 1], writes[w + 2], writes[w + 3]
        if its_offset then
          call('SETRANGE', its_key, its_offset, value)
          if its_ttl then
            call('PEXPIRE', its_key, its_ttl)
          end
        elseif its_ttl then
          call('SET', its_key, value, 'PX', its_ttl)
        else
          call('SET', its_key, value, 'KEEPTTL')
        end
      end
      staged = 0
      made = i
      first = at
    end
  end

  if made < records then
    local _, _, _, _, size = unpack(REQUEST, input, input_at)
    at = input_at + REQUEST_SIZE + size
    left = left or {}
    left[#left + 1] = {request = input_at, record = first, records = records - made, answer = answered + made + 1}
  end
  answered = answered + records
  input_at = at
end

if not left then
  return table.concat(reply)
end
