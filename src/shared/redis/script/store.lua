-- How both scripts read and write a limit. Every record is a field of one hash, so Redis keeps or loses them together.
-- The sorted sets only say where to look: an entry that its record does not bear out is dropped when it is read.
-- docs/maintainers/redis-layout.md describes them all.

local STATE, LEASES, TURNS, WAITS, RESTING, REMNANTS, EXPIRIES, INDEX = unpack(KEYS)
local VERSION = '2'
-- No span is longer, so that every time stays a whole number.
local LONGEST = 2 ^ 42
local NONE = {}
local encode, decode, min, max, NEVER = cmsgpack.pack, cmsgpack.unpack, math.min, math.max, math.huge

local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000

-- The record of the limit as a whole. Each script sets it.
local totals

local function new_totals()
  return { born_at = now, counter = 0, generation = 0, kept_until = 0, leases_due = 0, meters = {},
    members = 0, active = 0, handles = 0, held = 0, queued = 0, reserved = {}, declarers = {} }
end

local function next_number()
  totals.counter = totals.counter + 1
  return totals.counter
end

local function add_amounts(sums, part, sign)
  for name, amount in pairs(part) do
    local sum = (sums[name] or 0) + sign * amount
    -- Rounding errors end with the last reservation.
    sums[name] = sum > amount * 1e-9 and sum or nil
  end
end

local function same(one, other)
  if type(one) ~= 'table' or type(other) ~= 'table' then return one == other end
  for name, value in pairs(one) do
    if not same(value, other[name]) then return false end
  end
  for name in pairs(other) do
    if one[name] == nil then return false end
  end
  return true
end

local records, written = {}, {}
-- By the first letter of a field, for the records that are not stored as a map.
local encoders, decoders = NONE, NONE

local function read(field)
  if records[field] == nil then
    local packed = redis.call('HGET', STATE, field)
    records[field] = packed and (decoders[field:byte()] or decode)(packed)
  end
  return records[field]
end

-- A record of false erases the field.
local function write(field, record)
  records[field], written[field] = record, true
end

-- `fields` has the other names and values to set.
local function save_records(fields)
  local erased = {}
  for field in pairs(written) do
    if records[field] then
      fields[#fields + 1], fields[#fields + 2] = field, (encoders[field:byte()] or encode)(records[field])
    else
      erased[#erased + 1] = field
    end
  end
  redis.call('HSET', STATE, unpack(fields))
  if erased[1] then redis.call('HDEL', STATE, unpack(erased)) end
end

-- By sorted set: the changes that have not been made yet, and whether it may be new and so lack an expiry.
local unsaved, grown = {}, {}

-- A score of false removes the entry.
local function index(set, entry, score)
  unsaved[set] = unsaved[set] or {}
  unsaved[set][entry] = score
end

local function save_index(set)
  local added, removed = {}, {}
  for entry, score in pairs(unsaved[set] or NONE) do
    if score then added[#added + 1], added[#added + 2] = score, entry else removed[#removed + 1] = entry end
  end
  unsaved[set] = nil
  if removed[1] then redis.call('ZREM', set, unpack(removed)) end
  if added[1] and redis.call('ZADD', set, unpack(added)) > 0 then grown[set] = true end
end

local function range(set, ...)
  save_index(set)
  return redis.call('ZRANGE', set, ...)
end

-- For a set that is sorted by time, `due` names the field of `totals` before which nothing in it is due. So most calls
-- need not read the set.
local function schedule(set, due, entry, at)
  index(set, entry, at)
  totals[due] = min(totals[due] or at, at)
end

-- Removes up to `most` entries whose time has come. Returns each with its time.
local function take_due(set, due, most)
  if (totals[due] or NEVER) > now then return NONE end
  local entries, taken = range(set, 0, most, 'WITHSCORES'), {}
  totals[due] = nil
  for place = 1, #entries, 2 do
    local at = tonumber(entries[place + 1])
    if at > now or place > 2 * most then
      totals[due] = at
      break
    end
    taken[entries[place]] = at
    index(set, entries[place], false)
  end
  return taken
end
