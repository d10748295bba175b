-- Reads and replaces the buckets of overrides, which buckets.go fills. They are spread by
-- ID, so that a change rewrites few of them. Integers are big-endian and unsigned, and
-- times are Unix milliseconds.
--
--   summary  2 bytes  "RO"
--            6        version: random, and new after each change
--            2        no more overrides than this are live
--            6 + 6    none of those ends before the first time, or after the second
--   bucket   2        "RP"; then for each override:
--            6        its end
--            2 + 2    the sizes of its ID and its value, which follow
--
-- KEYS: the summary, the journal, and one bucket or all; for a look, then the fleet.
-- ARGV: the operation, a random number, and those that its function below lists.
-- Reply: a status, and then for CORRUPT the key.
local SUMMARY, SUMMARY_SIZE, SUMMARY_MAGIC = '>I2I6I2I6I6', 22, 21071
local BUCKET_MAGIC, RECORD, RECORD_SIZE = 'RP', '>I6I2I2', 10
local DONE, CORRUPT, FULL, NEEDS_ALL_BUCKETS, OVERTAKEN = 'D', 'C', 'F', 'A', 'O'
-- LINGER keeps the journal of a removal for instances that are slow to notice a loss.
local LINGER = 3600000

local operation, random = ARGV[1], tonumber(ARGV[2])
local has_all_buckets = #KEYS > BUCKETS
local version, count, earliest, latest = 0, 0, 0, 0

local function bucket_key(bucket)
  return has_all_buckets and KEYS[3 + bucket] or KEYS[3]
end

-- records returns a bucket's records as bytes, or nil if it is corrupt.
local function records(bucket)
  local value = read(bucket_key(bucket), '-1')
  if value == '' or value and sub(value, 1, 2) == BUCKET_MAGIC then
    return sub(value, 3)
  end
  return nil
end

local function count_one(ends)
  earliest = count > 0 and math.min(earliest, ends) or ends
  latest = math.max(latest, ends)
  count = count + 1
end

-- recount counts the live overrides. Like the functions after it, it returns nil or the reply of a failure.
local function recount()
  if not has_all_buckets then
    return NEEDS_ALL_BUCKETS
  end
  count = 0
  for bucket = 0, BUCKETS - 1 do
    local bytes, at = records(bucket), 1
    if not bytes then
      return CORRUPT .. bucket_key(bucket)
    end
    while at + RECORD_SIZE - 1 <= #bytes do
      local ends, id_size, value_size, from = unpack(RECORD, bytes, at)
      if ends > now then
        count_one(ends)
      end
      at = from + id_size + value_size
    end
  end
  return nil
end

local function advance(what, hash)
  random = random + 1
  version = random
  note(version, what, hash, random)
end

-- load reads the summary and the journal, and brings them into agreement.
local function load()
  load_journal(KEYS[2])
  local summary = read(KEYS[1], '22') -- A byte too many shows a value that is too long.
  if summary == '' then
    local failure = recount()
    if not failure and (count > 0 or journal ~= '') then
      advance(REBUILT, 0)
    end
    return failure
  end
  local magic
  if summary and #summary == SUMMARY_SIZE then
    magic, version, count, earliest, latest = unpack(SUMMARY, summary, 1)
  end
  if magic ~= SUMMARY_MAGIC then
    return CORRUPT .. KEYS[1]
  end
  if version ~= journal_version() then
    note(version, UNLISTED, 0, random)
  end
  return nil
end

local function save(write)
  local lasts = math.max(latest - now, LINGER)
  write('SET', KEYS[1], pack(SUMMARY, SUMMARY_MAGIC, version, count, earliest, latest), 'PX', lasts)
  if #journal > stored_size then
    save_journal(write, KEYS[2], lasts)
  end
end

-- make_room finds room for one more override, by counting afresh if some may have ended.
local function make_room(most)
  if count < most then
    return nil
  elseif earliest > now then
    return FULL
  end
  local failure = recount()
  if not failure and count >= most then
    save(call) -- The next attempt is then refused without counting.
    return FULL
  end
  return failure
end

-- list replies with the time, the version, the journal's birth, whether the journal has the
-- known version, its entries since then or else all, and buckets: each a number, a size and records.
-- ARGV: the known version, and a byte for each bucket that is wanted even if it has not changed.
local function list(write, with_changed, lead)
  local changes = changes_since(tonumber(ARGV[3]))
  local wanted = {}
  if with_changed then
    wanted = changed_buckets(changes)
  end
  for i = 1, wanted and #ARGV[4] or 0 do
    wanted[string.byte(ARGV[4], i, i)] = true
  end

  local entries = changes or sub(journal, JOURNAL_HEADER_SIZE + 1)
  local reply = {DONE, lead, pack('>I6I6I6I1I4', now, version, journal_birth(), changes and 1 or 0, #entries), entries}
  for bucket = 0, BUCKETS - 1 do
    if not wanted or wanted[bucket] then
      local bytes = records(bucket)
      if not bytes then
        return CORRUPT .. bucket_key(bucket)
      end
      reply[#reply + 1] = pack('>I1I4', bucket, #bytes) .. bytes
    end
  end
  if #journal > stored_size then
    save(write)
  end
  return table.concat(reply)
end

-- swap replaces those of some buckets that have not changed since the known version.
-- ARGV: that version; the hash for the journal; by how many the live overrides grow, or ""
-- for a restoration; the end of the one that is set, or 0; the most allowed; and for each
-- bucket its number, its records and their latest end.
local function swap()
  local changed = changed_buckets(changes_since(tonumber(ARGV[3])))
  local hash, growth, ends = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
  if not changed or growth and changed[tonumber(ARGV[8])] then
    return OVERTAKEN
  end
  local failure = growth and growth > 0 and make_room(tonumber(ARGV[7]))
  if failure then
    return failure
  end

  local status = DONE
  for i = 8, #ARGV - 2, 3 do
    local bucket, bytes = tonumber(ARGV[i]), ARGV[i + 1]
    if changed[bucket] then
      status = OVERTAKEN
    elseif bytes == '' then
      call('DEL', bucket_key(bucket))
      advance(bucket, hash)
    else
      call('SET', bucket_key(bucket), BUCKET_MAGIC .. bytes, 'PX', math.max(tonumber(ARGV[i + 2]) - now, 1))
      latest = math.max(latest, tonumber(ARGV[i + 2]))
      advance(bucket, hash)
    end
  end
  if not growth then -- Nobody knows how many were lost, so the next one to need room counts them.
    count, earliest = 2 * tonumber(ARGV[7]), 0
  elseif ends > 0 then
    count = math.max(count + growth - 1, 0)
    count_one(ends)
  else
    count = math.max(count + growth, 0)
  end
  save(call)
  return status
end

-- enter_from runs enter on the last key. ARGV, from first on: the ID, the stay and the most instances.
local function enter_from(write, first)
  return enter(write, KEYS[#KEYS], ARGV[first], tonumber(ARGV[first + 1]), random, tonumber(ARGV[first + 2]))
end

if operation == 'enter' then -- The fleet is its only key.
  return DONE .. enter_from(call, 3) .. pack('>I6', now)
elseif operation == 'look' then -- It must work on a server that refuses writes, such as a full one.
  local fleet = enter_from(pcall, 5)
  return load() or list(pcall, true, fleet)
elseif operation == 'read' then
  return load() or list(call, false, '')
end
return load() or swap()
