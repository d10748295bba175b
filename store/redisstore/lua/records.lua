-- The input and the reply of the script for counts, which input.go writes and reply.go reads.
-- All integers are big-endian and unsigned, and times are milliseconds.
--
-- The input is a CALL and then its requests. A request is a REQUEST and then a record
-- for each charge or change.
local CALL = '>I6I6' -- a random number for new epochs; the earliest deadline
local REQUEST = '>I1I1I1I6I4' -- mode; records; callers who ask the same; deadline, or NEVER; bytes of the records
local REQUEST_SIZE = 13

local DECIDE = 0
local PEEK = 1
local ADJUST = 3
local APART = 4 -- added to the mode of a request for apart.lua
local USUAL = 8 -- added to the mode of a request that usual.lua may try

-- A record has up to six parts, each at a fixed offset. It stops after the last that it needs.
-- The span is a window, a slot's lease, or the longest period of a calendar kind.
-- It comes again as text, padded with zeros to 12 bytes, since Lua is slow to write numbers.
local RECORD = '>I2I2I1I1I2I5I5I5' -- size, index in KEYS, operation, kind, flags, capacity, units, span
local AMOUNTS = '>I5I5I5' -- the last three of those
local AMOUNTS_AND_TEXT = '>I5I5I5s'
local AMOUNTS_AT = 8
local RATE = '>I5' -- a bucket's limit; that of any other count is its capacity
local RATE_AT = 35
local RECEIPT = '>I6I6I6' -- ID or epoch, time, end of progress; or a slot's eight bytes
local RECEIPT_AT = 40
local TERMS = '>I5I5I5I5I5' -- finished, confirmed, cost, age, lease
local TERMS_AT = 58
local PERIODS = '>I6I6I6I6' -- the anchor, and the boundaries of two periods in a row
local PERIODS_AT = 83
local LISTS = '>I6I1I1I2' -- the count's shape (kind and window); how many alerts, steps and siblings' shapes follow
local LISTS_AT = 107
local ALERTS_AT = LISTS_AT + 10
local FINISHED = '>I6I5' -- the last of the receipt and the first of the terms
local FINISHED_AT = TERMS_AT - 6
local ALERT_SIZE = 2
local STEP_SIZE = 5
local SHAPE_SIZE = 6

local CHARGE = 0
local ADD = 1
local SETTLE = 2
local RENEW = 3
local RELEASE = 4
local CLEAR = 5
local SET = 6
local RESTORE = 7
local LOCK = 8
local RESET = 255

local SLIDING = 0
local CALENDAR = 1
local IN_FLIGHT = 2
local BUCKET = 3

local DRY_RUN = 1
local COUNT_DENIED = 2
local STARTS_NO_BAN = 4
local SOFT = 8
local ANCHORED = 16
local EXPECTS_EPOCH = 32
local IN_PROGRESS = 64
local LOCKOUT = 128
-- The highest flags say which side keys follow the count's own in KEYS, in this order.
local HAS_PROGRESS = 256
local HAS_LEDGER = 512
local HAS_BAN = 1024 -- two keys
-- The same three, in the flags' first byte.
local PROGRESS_SIDE = HAS_PROGRESS / 256
local LEDGER_SIDE = HAS_LEDGER / 256
local BAN_SIDE = HAS_BAN / 256

-- The reply is Redis's time, and then an answer for each record. If only some callers of a
-- request are admitted, another set of answers follows for the others.
local ANSWER = '>I1I1I6I6I6I6I6' -- status, callers, used, total, reset, and the receipt's ID and time
-- usual.lua answers instead with stored bytes where it can, since they are packed already: a log's
-- header and newest entry, the header of some slots, or a bucket. Any answer may be followed by
local DETAILS = '>I1I6I6I6I6I4' -- DETAILS_TAG, wait, ban, units in progress, end of progress, alerts
local DETAILS_TAG = 128
-- or by the header and one sum of a progress value, which give the units in progress and their end.

-- A status is one of these failures, after which nothing has been written,
local EXPIRED = 1
local WRONG_PERIOD = 2
local POSTPONED = 3
local CORRUPT = 4
local CORRUPT_BAN = 5
-- or else a sum of these.
local EXCEEDED = 8
local CROWDED = 16
local GONE = 32
local HAS_RECEIPT = 64

local WRAP = 2 ^ 48
local NEVER = WRAP - 1
local MAX_USED = 1e14
local EXACT_LIMIT = 1000
local SOON = 1000

local input = ARGV[1]
if input == '' then
  return ''
end

-- new_epoch is for a count that begins at the current record.
local new_epoch, first_deadline, input_at = unpack(CALL, input, 1)
