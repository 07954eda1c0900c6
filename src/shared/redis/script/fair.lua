-- Fair shares. A key's virtual time is what it has used of whatever is scarce, over its share, and the lowest goes next.
-- Use is measured as the time for which it takes all of the limit. docs/maintainers/shared-limits.md has the rules.

-- keys.lua sets `Keys`.
local Fair, Keys
if limits.per_key and limits.per_key.is_fair then
  Fair = {}
  local LEAST_LAG, LEAST_MEMORY = 100, 1000
  -- Where each task has a priority of its own, none has a rival, so nothing is lost by forgetting them.
  local MOST_ORDERS_OF_KEY, MOST_ORDERS = 8, 32

  totals.clocks = totals.clocks or {}
  local scarce_name = (totals.scarce_until or 0) > now and limits.rates[totals.scarce] and totals.scarce
  local scarce = scarce_name and totals.meters[scarce_name]
  local lag = max(LEAST_LAG, scarce and scarce.interval / 4 or 0)
  local kept_until = now + max(LEAST_MEMORY, scarce and scarce.interval or 0)
  if scarce and (totals.contested_at or 0) + 2 * scarce.interval > now then scarce.is_paced = true end

  local function use_of(key, slot_time, amount)
    local use = scarce and max(-1, min(1, amount / scarce.limit)) * scarce.interval or slot_time / limits.concurrency
    return use / key.share
  end

  -- A key's `fair` has a virtual time for each priority. Its use goes to `order`, the priority that was granted last.
  local function charge(key, use)
    local fair = key.record.fair
    if not fair then return end
    fair.times[fair.order] = fair.times[fair.order] + use
    local clock = fair.pull and totals.clocks[fair.order]
    if clock then totals.clocks[fair.order] = clock + max(0, use * fair.pull) end
  end

  local function put(times, order, virtual_time, most)
    local size = 0
    for _ in pairs(times) do size = size + 1 end
    if size >= most and not times[order] then times = {} end
    times[order] = virtual_time
    return times
  end

  local function start_of(key, order)
    local clock = totals.clocks[order] or 0
    return max(key.record.fair and key.record.fair.times[order] or clock, clock - lag / key.share)
  end

  -- Charges the key for the slots that it has held since it was last read.
  function Fair.advance(key, weight)
    local fair = key.record.fair
    if not fair or (weight == 0 and fair.kept_until <= now) then
      key.record.fair = nil
      return
    end
    charge(key, use_of(key, weight * (now - fair.charged_at), 0))
    fair.charged_at, fair.kept_until = now, weight > 0 and kept_until or fair.kept_until
  end

  -- The tasks without a key count as one. What they hold and spend is what is left of the whole.
  totals.keyless = totals.keyless or {}
  local keyless = { name = '-', record = totals.keyless, share = 1, promised = { weight = 0, amounts = {} } }
  Fair.keyless = keyless
  Fair.advance(keyless, max(0, totals.held - (totals.held_by_keys or 0)))

  -- Without a key, `spent` is what was spent of the whole limit.
  function Fair.spend(key, spent)
    for _, entry in ipairs(scarce and spent.entries or NONE) do
      if entry.window == scarce_name then
        charge(keyless, use_of(keyless, 0, key and -entry.amount or entry.amount))
        if key then charge(key, use_of(key, 0, entry.amount)) end
      end
    end
  end

  local function key_of(want) return want.key and Keys.load(want.key) or keyless end

  -- A key starts from the clock as it stands when the key first competes. If it followed the clock until it was served,
  -- keys that have had a turn would go before it.
  local function enrol(key, order)
    local fair = key.record.fair or { times = {}, order = order, charged_at = now }
    fair.times = put(fair.times, order, start_of(key, order), MOST_ORDERS_OF_KEY)
    fair.order, fair.kept_until, fair.is_new = fair.times[fair.order] and fair.order or order, kept_until, true
    key.record.fair, key.is_changed = fair, true
  end

  -- What is reserved or promised counts too, and a slot as if it had been held for a millisecond more.
  function Fair.time_of(want)
    local key, order = key_of(want), want.order
    local record, promised = key.record, key.promised
    if not (record.fair and record.fair.times[order]) then enrol(key, order) end
    local amount = scarce and ((record.reserved or NONE)[scarce_name] or 0) + (promised.amounts[scarce_name] or 0)
    return start_of(key, order) + use_of(key, (record.weight or 0) + promised.weight, amount)
  end

  function Fair.note_want(want)
    local key = key_of(want)
    if totals.last_key and totals.last_key ~= key.name then totals.contested_at = now end
    totals.last_key = key.name
  end

  function Fair.note_grant(want, rivals)
    local key = key_of(want)
    local fair, order, start = key.record.fair, want.order, start_of(key, want.order)
    totals.clocks = put(totals.clocks, order, max(totals.clocks[order] or 0, start), MOST_ORDERS)
    fair.times[order], fair.order, fair.kept_until = start, order, kept_until
    -- A stream of new keys would otherwise all start from one virtual time, and starve those that have used anything.
    fair.pull, fair.is_new = fair.is_new and rivals > 0 and 1 / (1 + rivals) or nil, nil
  end
end
