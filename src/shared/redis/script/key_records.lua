-- How the records of keys and of holdings are stored. A call may read hundreds, so each is a run of values without names.

if totals.key_generation then
  local KEY, HOLDING = ('k'):byte(), ('h'):byte()
  encoders, decoders = {}, {}

  local function unless_empty(map) return next(map) and map end

  encoders[KEY] = function(it)
    return encode(it.generation, it.weight, it.at_work, it.waiting, unless_empty(it.reserved), unless_empty(it.meters),
      it.overrides, it.cooled_until, it.fair)
  end

  decoders[KEY] = function(packed)
    local generation, weight, at_work, waiting, reserved, meters, overrides, cooled_until, fair = decode(packed)
    return { generation = generation, weight = weight, at_work = at_work, waiting = waiting, reserved = reserved or {},
      meters = meters or {}, overrides = overrides, cooled_until = cooled_until, fair = fair }
  end

  -- With a place in the key's wait queue, a holding also has the role, weight and cost of the want that was blocked.
  encoders[HOLDING] = function(it)
    return encode(it.generation, it.weight, it.at_work, it.reserved, it.place, it.role, it.key_weight, it.cost, it.asks_at,
      it.invited_at)
  end

  decoders[HOLDING] = function(packed)
    local generation, weight, at_work, reserved, place, role, key_weight, cost, asks_at, invited_at = decode(packed)
    return { generation = generation, weight = weight, at_work = at_work, reserved = reserved, place = place, role = role,
      key_weight = key_weight, cost = cost, asks_at = asks_at, invited_at = invited_at }
  end
end
