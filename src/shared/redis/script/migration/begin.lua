-- One step of the migration from layout 1 or 1.1. The first step sets the version, so that no earlier release changes the
-- limit from then on. The last writes `totals`, without which the other script does nothing.

local OLD_FIELDS = { 'declared', 'limits', 'changed', 'sums', 'cooled', 'cleared', 'merged', 'quotas', 'expected' }

local version, is_done, packed_progress = unpack(redis.call('HMGET', STATE, 'version', 'totals', 'migration'))
if is_done or not (packed_progress or version == '1' or version == '1.1') then return end

local function words(text)
  local list = {}
  for word in text:gmatch('%S+') do list[#list + 1] = tonumber(word) or word end
  return list
end

-- The text is a concurrency, a rate's limit and interval, and then each quota's name, limit and interval.
local function parse_rules(text)
  local list = words(text)
  local rates = { rate = list[2] > 0 and { limit = list[2], interval = list[3] } or nil }
  for place = 4, #list, 3 do rates[list[place]] = { limit = list[place + 1], interval = list[place + 2] } end
  return { concurrency = list[1] > 0 and list[1] or nil, rates = rates }
end

local function parse_limits(text)
  local whole, per_key = text:match('^([^|]*)|?(.*)')
  local limits = parse_rules(whole)
  limits.per_key = per_key ~= '' and parse_rules(per_key) or nil
  return limits
end

local function quotas_of(limits)
  local quotas = {}
  for name, rate in pairs(limits.rates) do quotas[name] = name ~= 'rate' and rate or nil end
  return quotas
end

-- The whole limit's old windows, in the first step.
local windows = NONE

local function begin()
  local old = {}
  for place, value in ipairs(redis.call('HMGET', STATE, unpack(OLD_FIELDS))) do old[OLD_FIELDS[place]] = value end
  local declared, limits, sums = parse_limits(old.declared), parse_limits(old.limits), words(old.sums)
  -- The updates are whatever differs from the declaration.
  local update = {
    concurrency = limits.concurrency ~= declared.concurrency and limits.concurrency or nil,
    rate = not same(limits.rates.rate, declared.rates.rate) and { rate = limits.rates.rate } or nil,
    quotas = not same(quotas_of(limits), quotas_of(declared)) and quotas_of(limits) or nil,
    per_key = not same(limits.per_key, declared.per_key) and { per_key = limits.per_key } or nil,
  }
  write('settings', { declared = declared, digest = 0, limits = limits, update = next(update) and update,
    changed_at = tonumber(old.changed) or 0 })

  totals = new_totals()
  totals.cooled_until, totals.cleared_at, totals.expiries_due = tonumber(old.cooled), tonumber(old.cleared), 0
  totals.paused_until = sums[5] > (totals.cooled_until or 0) and sums[5] or nil
  if limits.per_key then
    totals.has_keys, totals.key_generation = true, next_number()
    index(INDEX, '-', 0)
  end
  windows = old.quotas and decode(old.quotas).windows or {}
  windows.rate = old.merged and decode(old.merged) or nil

  redis.call('HDEL', STATE, unpack(OLD_FIELDS))
  -- A time in the past deletes a key, and needs no further right.
  for _, key in ipairs({ TURNS, RESTING }) do redis.call('PEXPIREAT', key, 1) end
  return { totals = totals, step = 1, from = 0, kept_until = sums[6] }
end

local progress = packed_progress and decode(packed_progress) or begin()
totals = progress.totals
local limits, needs_meters = read('settings').limits, true
