-- Moves what was used, a bounded part in each call: the starts, the members and then the keys.

local MEMBERS, STARTS, DETAILS, KEY_RECORDS = unpack(KEYS, 9)
local MEMBERS_AT_ONCE, STARTS_AT_ONCE, KEYS_AT_ONCE = 100, 1000, 100

-- An old window is a flat list of times and amounts.
local function copy_window(meter, window)
  for place = 1, meter and #window or 0, 2 do Meter.log(meter, window[place], window[place + 1]) end
end

for name, window in pairs(windows) do copy_window(totals.meters[name], window) end

-- Each of these returns whether it has finished.
local function move_starts()
  local entries = range(STARTS, 0, STARTS_AT_ONCE - 1, 'WITHSCORES')
  for place = 1, #entries, 2 do
    if totals.meters.rate then Meter.log(totals.meters.rate, tonumber(entries[place + 1]), 1) end
    index(STARTS, entries[place], false)
  end
  return #entries < 2 * STARTS_AT_ONCE
end

-- An old process can no longer call, so it keeps what it holds until its lease ends.
local function move_members()
  local entries = range(LEASES, progress.from, progress.from + MEMBERS_AT_ONCE - 1, 'WITHSCORES')
  for place = 1, #entries, 2 do
    local id = entries[place]
    -- The member `merged` only repeats the window of that name.
    local text, packed = id ~= 'merged' and redis.call('HGET', MEMBERS, id), redis.call('HGET', DETAILS, id)
    local serial, _, _, held, starts, _, since, handles = unpack(words(text or ''))
    local details = packed and decode(packed)
    details = details and details.serial == serial and details or { reserved = {} }
    details.reserved.rate = text and starts > 0 and starts or nil
    if text and handles > 0 then
      write('m' .. id, { id = id, serial = serial, kept_until = 0, generation = totals.generation, digest = 0, grace = 0,
        held = held, queued = 0, handles = 0, reserved = details.reserved, holder = details.epoch and 'o' .. details.epoch })
      totals.members, totals.held, progress.from = totals.members + 1, totals.held + held, progress.from + 1
      add_amounts(totals.reserved, details.reserved, 1)
    else
      if text then Meter.each(Meter.log, totals.meters, min(since, now), details.reserved) end
      index(LEASES, id, false)
    end
  end
  return #entries < 2 * MEMBERS_AT_ONCE
end

local function move_key(name, old)
  local overrides, rates = old.overrides ~= '' and parse_rules(old.overrides) or nil, {}
  for _, rules in ipairs({ limits.per_key, overrides }) do
    for window, rate in pairs(rules.rates) do rates[window] = rate end
  end
  local key = { generation = totals.key_generation, weight = 0, at_work = 0, waiting = 0, reserved = {}, meters = {},
    overrides = overrides, cooled_until = old.cooled > now and old.cooled or nil }
  Meter.follow(key.meters, rates, true)
  for window, meter in pairs(key.meters) do
    copy_window(meter, old.windows[window] or NONE)
    meter.full_at = ((old.buckets or NONE)[window] or NONE)[1]
  end
  for id, holder in pairs(old.holders) do
    local member = read('m' .. id)
    if member and member.holder == 'o' .. holder.epoch then
      local field = 'h' .. member.holder .. ':' .. name
      write(field, { generation = key.generation, weight = holder.weight, at_work = holder.at_work,
        reserved = next(holder.reserved) and holder.reserved })
      index(INDEX, field, 0)
      key.weight, key.at_work = key.weight + holder.weight, key.at_work + holder.at_work
      totals.held_by_keys = (totals.held_by_keys or 0) + holder.weight
      add_amounts(key.reserved, holder.reserved, 1)
    elseif not member then
      local text = redis.call('HGET', MEMBERS, id)
      if text then Meter.each(Meter.log, key.meters, min(words(text)[7], now), holder.reserved) end
    end
  end
  write('k' .. name, key)
end

local function move_keys()
  local names = limits.per_key and range(EXPIRIES, progress.from, progress.from + KEYS_AT_ONCE - 1) or NONE
  for place, packed in ipairs(names[1] and redis.call('HMGET', KEY_RECORDS, unpack(names)) or NONE) do
    if packed then move_key(names[place], decode(packed)) end
  end
  if names[1] then redis.call('HDEL', KEY_RECORDS, unpack(names)) end
  progress.from = progress.from + #names
  return #names < KEYS_AT_ONCE
end

local steps = { move_starts, move_members, move_keys }
while steps[progress.step] and steps[progress.step]() do progress.step, progress.from = progress.step + 1, 0 end

if steps[progress.step] then
  write('migration', progress)
else
  for _, key in ipairs({ MEMBERS, DETAILS, KEY_RECORDS, not limits.per_key and EXPIRIES or nil }) do redis.call('PEXPIREAT', key, 1) end
  totals.kept_until = progress.kept_until
  write('migration', false)
  write('totals', totals)
end
for set in pairs(unsaved) do save_index(set) end
redis.call('PEXPIREAT', INDEX, progress.kept_until)
save_records({ 'version', VERSION })
