-- The journal lists the latest changes of the overrides. It tells a look which buckets
-- to read again, and whether an override that has gone was removed or lost.
--
--   header  2 bytes  "RJ"
--           6        birth: random, and new whenever the key is made
--   entry   6        the summary's version after the change
--           2        the bucket, or one of the events below
--           6        a hash of the key that was set or removed, or 0
local JOURNAL_MAGIC, JOURNAL_HEADER_SIZE, CHANGE, CHANGE_SIZE = 'RJ', 8, '>I6I2I6', 14
local KEPT_CHANGES = 1024 -- at least; at twice as many the older half is dropped

-- After each of these events any bucket may have changed.
local BUCKETS = 256
local BEGUN = 256     -- The journal was made.
local REBUILT = 257   -- The summary was missing, and was made from the buckets.
local UNLISTED = 258  -- The version was changed by a limiter that keeps no journal.

-- journal is the value with this call's entries, of which stored_size bytes are in Redis.
local journal, stored_size = '', 0

local function load_journal(key)
  local value = read(key, '-1') or ''
  if sub(value, 1, 2) == JOURNAL_MAGIC and #value > JOURNAL_HEADER_SIZE and (#value - JOURNAL_HEADER_SIZE) % CHANGE_SIZE == 0 then
    journal, stored_size = value, #value
  end
end

local function journal_birth()
  return journal == '' and 0 or (unpack('>I6', journal, 3))
end

local function journal_version()
  return journal == '' and 0 or (unpack('>I6', journal, #journal - CHANGE_SIZE + 1))
end

-- note adds an entry. A journal's first is always BEGUN, which shows that none has been dropped.
local function note(version, what, hash, birth)
  if journal == '' then
    journal = JOURNAL_MAGIC .. pack('>I6', birth) .. pack(CHANGE, what < BUCKETS and 0 or version, BEGUN, 0)
    if what >= BUCKETS then
      return
    end
  end
  journal = journal .. pack(CHANGE, version, what, hash)
end

local function save_journal(write, key, lasts)
  if #journal > 2 * KEPT_CHANGES * CHANGE_SIZE then
    write('SET', key, sub(journal, 1, JOURNAL_HEADER_SIZE) .. sub(journal, -KEPT_CHANGES * CHANGE_SIZE), 'PX', lasts)
  elseif stored_size == 0 then
    write('SET', key, journal, 'PX', lasts)
  else
    write('SETRANGE', key, stored_size, sub(journal, stored_size + 1))
    write('PEXPIRE', key, lasts)
  end
end

-- changes_since returns the entries after the one with this version, or nil if there is no such.
local function changes_since(version)
  if version == journal_version() then
    return ''
  end
  local at = version > 0 and journal ~= '' and string.find(journal, pack('>I6', version), JOURNAL_HEADER_SIZE + 1, true)
  if at and (at - JOURNAL_HEADER_SIZE) % CHANGE_SIZE == 1 then
    return sub(journal, at + CHANGE_SIZE)
  end
  return nil
end

-- changed_buckets returns the set of buckets in these entries, or nil if that may be any.
local function changed_buckets(changes)
  if not changes then
    return nil
  end
  local changed = {}
  for at = 1, #changes, CHANGE_SIZE do
    local what = unpack('>I2', changes, at + 6)
    if what >= BUCKETS then
      return nil
    end
    changed[what] = true
  end
  return changed
end
