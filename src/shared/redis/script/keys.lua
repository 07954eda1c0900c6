-- The limit's keys. A key's record has sums and meters. What one member has of it, and its place in the key's wait
-- queue, is a record of its own, a holding. So no record grows with the number of members or of keys.

-- key_queues.lua sets this.
local KeyQueues
if totals.key_generation then
  local LEAST_SHARE = 1e-6
  -- How many holdings or expired keys one call clears away.
  local SWEPT = 32
  local rules = limits.per_key or { concurrency = NEVER, rates = NONE }
  local NO_PROMISE = { weight = 0, amounts = NONE }
  local keys, loaded = {}, 0
  Keys = { loaded = keys }

  local function follow_rules(key)
    local overrides = key.record.overrides or NONE
    key.concurrency, key.rates = overrides.concurrency or rules.concurrency, rules.rates
    key.share = max(LEAST_SHARE, overrides.share or rules.share or 1)
    if overrides.rates then
      key.rates = {}
      for name, rate in pairs(rules.rates) do key.rates[name] = rate end
      for name, rate in pairs(overrides.rates) do key.rates[name] = rate end
    end
    if next(key.rates) or next(key.record.meters) then Meter.follow(key.record.meters, key.rates, true) end
  end

  function Keys.load(name)
    if keys[name] then return keys[name] end
    local record = read('k' .. name) or { meters = {} }
    if record.generation ~= totals.key_generation then
      record.generation, record.weight, record.at_work, record.waiting, record.reserved = totals.key_generation, 0, 0, 0, {}
    end
    -- `promised` is what this call has set aside for the members in `served`.
    local key = { name = name, record = record, promised = NO_PROMISE, served = NONE, rates = NONE, concurrency = 0, share = 1,
      queue = false, is_changed = false, has_moved = false, review_at = NEVER }
    keys[name], loaded = key, loaded + 1
    follow_rules(key)
    if Fair then Fair.advance(key, record.weight) end
    return key
  end

  function Keys.set_overrides(key, overrides)
    if same(key.record.overrides, overrides) then return end
    key.record.overrides = overrides
    follow_rules(key)
  end

  function Keys.holding_field(member, name) return 'h' .. member.holder .. ':' .. name end

  -- Reads these keys, and the caller's holdings of them, with one command.
  function Keys.prefetch(items)
    local fields = {}
    for _, item in ipairs(items) do
      if item.key and records['k' .. item.key] == nil then
        records['k' .. item.key] = false
        fields[#fields + 1], fields[#fields + 2] = 'k' .. item.key, Keys.holding_field(me, item.key)
      end
    end
    for place, packed in ipairs(fields[1] and redis.call('HMGET', STATE, unpack(fields)) or NONE) do
      records[fields[place]] = packed and decoders[fields[place]:byte()](packed)
    end
  end

  local function count_holding(key, holding, sign)
    local record = key.record
    record.weight, record.at_work = record.weight + sign * holding.weight, record.at_work + sign * holding.at_work
    record.waiting = record.waiting + (holding.place and sign or 0)
    totals.held_by_keys = (totals.held_by_keys or 0) + sign * holding.weight
    if holding.reserved then add_amounts(record.reserved, holding.reserved, sign) end
  end

  -- Every change to a holding goes through here.
  function Keys.edit_holding(key, field, change)
    local before = read(field)
    local holding = before or { generation = totals.key_generation, weight = 0, at_work = 0 }
    local place, counts = holding.place, holding.generation == totals.key_generation
    if counts then count_holding(key, holding, -1) end
    change(holding)
    if counts then count_holding(key, holding, 1) end
    if place ~= holding.place then
      key.queue, key.has_moved = KeyQueues.moved(key.queue, field, holding), true
      if place then index(INDEX, place, false) end
      if holding.place then index(INDEX, holding.place, 0) end
    end
    local is_kept = holding.weight > 0 or holding.at_work > 0 or holding.reserved or holding.place
    if is_kept or before then write(field, is_kept and holding or false) end
    if not is_kept ~= not before then index(INDEX, field, is_kept and 0 or false) end
    key.is_changed = true
  end

  function Keys.grant(want)
    local key = keys[want.key]
    Keys.edit_holding(key, Keys.holding_field(me, want.key), function(holding)
      holding.weight, holding.at_work = holding.weight + want.key_weight, holding.at_work + want.key_weight
      if Fair or next(key.rates) then
        holding.reserved = holding.reserved or {}
        add_amounts(holding.reserved, want.cost or ONE_START, 1)
      end
      -- A want that needs more of the key may have been blocked in this very call.
      if holding.place and holding.role <= want.role then KeyQueues.leave(holding) end
    end)
  end

  -- Takes all that the caller has of one key. Without `declared_rates`, what it has spent is not counted.
  function Keys.report(status, declared_rates)
    local key = Keys.load(status.key)
    local record = key.record
    -- Only a want changes a key's limits, since a member that is done with the key may know it by earlier ones.
    if not record.overrides then Keys.set_overrides(key, status.overrides) end
    Keys.edit_holding(key, Keys.holding_field(me, status.key), function(holding)
      holding.weight, holding.at_work, holding.reserved = status.weight, status.at_work, status.reserved
      if not holding.place or status.waits or KeyQueues.is_wanted(me, status.key) then return end
      -- A member that has been invited may have more wants than one call shows.
      if holding.invited_at and call.room > #(call.wants or NONE) then holding.invited_at = now else KeyQueues.leave(holding) end
    end)
    if status.spent and declared_rates then
      Meter.spend(record.meters, status.spent, declared_rates, true)
      if Fair then Fair.spend(key, status.spent) end
    end
    if status.cooldown then record.cooled_until = max(record.cooled_until or 0, now + min(status.cooldown, LONGEST)) end
    key.is_asked_again = not status.waits
  end

  function Keys.change(name)
    local key = Keys.load(name)
    key.is_changed = true
    return key.record
  end

  -- Frees some of a holder's holdings, and calls `assume` with the reservations of each. Returns whether all are gone.
  function Keys.release(holder, assume)
    local fields = range(INDEX, '[h' .. holder .. ':', '(h' .. holder .. ';', 'BYLEX', 'LIMIT', 0, SWEPT)
    for _, field in ipairs(fields) do
      local key = Keys.load(field:match(':(.*)'))
      Keys.edit_holding(key, field, function(holding)
        assume(key.name, key.record.meters, holding.reserved or NONE)
        holding.weight, holding.at_work, holding.reserved = 0, 0, nil
        KeyQueues.leave(holding)
      end)
      index(INDEX, field, false)
    end
    return #fields < SWEPT
  end

  -- Writes the keys that have changed, or erases those that no longer matter.
  function Keys.save()
    for name in pairs(take_due(EXPIRIES, 'expiries_due', min(SWEPT + loaded, 8 * SWEPT))) do Keys.change(name) end
    save_index(INDEX)
    for name, key in pairs(keys) do
      local record = key.record
      key.has_moved = false
      if key.is_changed and record.waiting > 0 then KeyQueues.pass(key) end
      if (key.is_changed and call.tracks_meters and next(record.meters)) or key.is_asked then
        answer.keys = answer.keys or {}
        answer.keys[#answer.keys + 1] = { key = name, usage = { meters = record.meters, reserved = record.reserved } }
      end
      if key.is_changed then
        local needed_until = max(record.cooled_until or 0, record.fair and record.fair.kept_until or 0)
        for window, meter in pairs(record.meters) do
          local empties_at = Meter.empties_at(meter)
          record.meters[window], needed_until = empties_at > now and meter or nil, max(needed_until, empties_at)
        end
        if record.weight > 0 or record.at_work > 0 or record.waiting > 0 or next(record.reserved) then
          needed_until = max(needed_until, now + 2 * call.lease)
        end
        write('k' .. name, needed_until > now and record)
        if needed_until > now then
          schedule(EXPIRIES, 'expiries_due', name, min(needed_until, key.review_at))
          keep_until(needed_until)
        else
          index(EXPIRIES, name, false)
        end
      end
    end
  end
end
