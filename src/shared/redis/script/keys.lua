-- The limit's keys. A key's record has sums and meters. What one member has of it, and its place in the key's wait
-- queue, is a record of its own, a holding. So no record grows with the number of members or of keys.

local Keys
if totals.key_generation then
  Keys = {}
  local BORROWER, LEAST_SHARE = 1, 1e-6
  -- How much of a wait queue is read, and how many holdings or expired keys one call clears away.
  local QUEUE_FRONT, SWEPT = 4, 32
  -- A member that has yet to hear of more open keys than this is told that all may be open.
  local MOST_OPENED = 512
  -- A place is a letter, the key's name, a role, a priority and a number. Its holder and member follow.
  local PLACE_LENGTH = 1 + 24 + 1 + 17 + 16
  local rules = limits.per_key or { concurrency = NEVER, rates = NONE }
  local NO_PROMISE = { weight = 0, amounts = NONE }
  local keys, loaded = {}, 0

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

  local function set_overrides(key, overrides)
    if same(key.record.overrides, overrides) then return end
    key.record.overrides = overrides
    follow_rules(key)
  end

  local function holding_field(member, name) return 'h' .. member.holder .. ':' .. name end

  -- Reads these keys, and the caller's holdings of them, with one command.
  function Keys.prefetch(items)
    local fields = {}
    for _, item in ipairs(items) do
      if item.key and records['k' .. item.key] == nil then
        records['k' .. item.key], fields[#fields + 1], fields[#fields + 2] = false, 'k' .. item.key, holding_field(me, item.key)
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

  -- Keeps the front of a wait queue in step with a change to the caller's place, so that it need not be read again.
  local function moved(queue, field, holding)
    if not queue or queue.has_more then return nil end
    local others = {}
    for _, place in ipairs(queue) do others[#others + 1] = place.field ~= field and place or nil end
    others[#others + 1] = holding.place and { entry = holding.place, field = field, holding = holding, member = me }
    table.sort(others, function(one, other) return one.entry < other.entry end)
    return others
  end

  -- Every change to a holding goes through here.
  local function edit(key, field, change)
    local before = read(field)
    local holding = before or { generation = totals.key_generation, weight = 0, at_work = 0 }
    local place, counts = holding.place, holding.generation == totals.key_generation
    if counts then count_holding(key, holding, -1) end
    change(holding)
    if counts then count_holding(key, holding, 1) end
    if place ~= holding.place then
      key.queue, key.has_moved = moved(key.queue, field, holding), true
      if place then index(INDEX, place, false) end
      if holding.place then index(INDEX, holding.place, 0) end
    end
    local is_kept = holding.weight > 0 or holding.at_work > 0 or holding.reserved or holding.place
    if is_kept or before then write(field, is_kept and holding or false) end
    if not is_kept ~= not before then index(INDEX, field, is_kept and 0 or false) end
    key.is_changed = true
  end

  local function leave_queue(holding)
    holding.place, holding.role, holding.key_weight, holding.cost, holding.asks_at, holding.invited_at = nil, nil, nil, nil, nil, nil
  end

  -- Tells the member to ask for the key again. Its record repeats that in its next answer, in case the message is lost.
  local function tell_open(member, key)
    local opened = member.opened or {}
    if opened[1] ~= '*' then opened[#opened + 1] = key.name end
    member.opened = #opened > MOST_OPENED and { '*' } or opened
    key.is_asked_again = key.is_asked_again and member ~= me
    messages[member.id] = (messages[member.id] or '') .. ' ' .. key.name
    write('m' .. member.id, member)
  end

  local wanted_by_caller = {}
  for _, want in ipairs(call.wants or NONE) do wanted_by_caller[want.key or '-'] = true end

  local function wants_key(member, name)
    if member == me then return wanted_by_caller[name] end
    for _, want in ipairs(member.wants or NONE) do
      if want.key == name then return true end
    end
  end

  -- The front of the key's wait queue, without those who have gone or did not come when it was their turn.
  local function queue_of(key)
    if key.record.waiting == 0 then key.queue = NONE end
    if key.queue then return key.queue end
    if key.has_moved then save_index(INDEX) end
    local entries = redis.call('ZRANGE', INDEX, '[q' .. key.name, '(q' .. key.name .. '~', 'BYLEX', 'LIMIT', 0, QUEUE_FRONT)
    local queue = {}
    for _, entry in ipairs(entries) do
      local holder, id = entry:match('^(%w+):(.*)', PLACE_LENGTH + 2)
      local field, member = 'h' .. holder .. ':' .. key.name, read('m' .. id)
      local holding = read(field)
      if not holding or holding.place ~= entry or holding.generation ~= totals.key_generation then
        index(INDEX, entry, false)
      elseif not (member and has_lease(member) and member.holder == holder) then
        edit(key, field, leave_queue)
      elseif holding.invited_at and holding.invited_at + member.grace < now and not wants_key(member, key.name) then
        tell_open(member, key)
        edit(key, field, leave_queue)
      else
        queue[#queue + 1] = { entry = entry, field = field, holding = holding, member = member }
      end
    end
    -- Those behind the ones that were dropped are for a later call.
    if #entries == QUEUE_FRONT and #queue < QUEUE_FRONT then key.review_at, key.is_changed = now, true end
    key.queue, queue.has_more = queue, #entries == QUEUE_FRONT
    return queue
  end

  -- Nil if the want fits beside what is promised. Otherwise when time lets it through, and the closure to tell of.
  local function block_of(key, want, promised)
    local record, cost = key.record, want.cost or ONE_START
    local used = (want.role == BORROWER and record.at_work or record.weight) + promised.weight
    local at, window = Meter.block(record, key.rates, promised.amounts, cost)
    local cooled_until = record.cooled_until or 0
    local closure = closure_of(at, window, cost, cooled_until, used > 0)
    if want.key_weight > 0 and used > 0 and used + want.key_weight > key.concurrency then return NEVER, closure end
    return cooled_until > now and max(at or 0, cooled_until) or at, closure
  end

  local function promise(promised, want)
    local amounts = {}
    add_amounts(amounts, promised.amounts, 1)
    add_amounts(amounts, want.cost or ONE_START, 1)
    return { weight = promised.weight + want.key_weight, amounts = amounts }
  end

  -- Goes through the wait queue as far as the entry `own`, and invites those that fit. Returns what they have been
  -- promised, or else nil and what `block_of` says of the first that does not fit.
  local function pass_queue(key, member, own)
    local promised, queue = key.promised, queue_of(key)
    for _, place in ipairs(queue) do
      local holding, other = place.holding, place.member
      if own and place.entry >= own then return promised end
      if other ~= member and not key.served[other] then
        local at, closure = block_of(key, holding, promised)
        -- One that must still wait asks again too, if it has been given a later time than is true now.
        if not holding.invited_at and (not at or at < holding.asks_at - 1) then
          holding.invited_at, key.is_changed = now, true
          write(place.field, holding)
          tell_open(other, key)
        end
        local expected_at = holding.invited_at and max(holding.invited_at, now - other.grace / 2) or at
        key.review_at = min(key.review_at, expected_at + other.grace + 1)
        if at then return nil, at, closure end
        promised = promise(promised, holding)
      end
    end
    if queue.has_more then return nil, NEVER end
    return promised
  end

  -- Wait queues are sorted by role, then by priority, and then by arrival.
  local function place_for(key, member, want, holding)
    local prefix = 'q' .. key.name .. want.role .. want.order
    if holding and holding.place and holding.place:sub(1, #prefix) == prefix then return holding.place end
    return string.format('%s%016.0f:%s:%s', prefix, next_number(), member.holder, member.id)
  end

  -- Whether the want's key holds it back. If so, the caller takes a place in the key's wait queue, and hears of it.
  function Keys.blocks(member, want)
    local key, field = Keys.load(want.key), holding_field(member, want.key)
    set_overrides(key, want.overrides)
    local own = key.record.waiting > 0 and place_for(key, member, want, read(field))
    local promised, at, closure = pass_queue(key, member, own)
    if promised then at, closure = block_of(key, want, promised) end
    if member ~= me or not (at or key.record.waiting > 0) then return at end

    edit(key, field, function(holding)
      -- A member has one place. It keeps that of a want that needs less of the key, and so will pass sooner.
      if holding.place and holding.role < want.role and not (holding.invited_at or key.is_asked_again) then return end
      if at then
        holding.place, holding.asks_at = own or place_for(key, me, want), at
        holding.role, holding.key_weight, holding.cost = want.role, want.key_weight, want.cost
      end
      holding.invited_at = holding.place and not at and now or nil
    end)
    if not at then return nil end
    -- What was set aside for another may not be taken, and then nothing else would have this key looked at again.
    if next(key.served) then key.review_at = min(key.review_at, now + call.grace) end
    answer.blocked = answer.blocked or {}
    answer.blocked[#answer.blocked + 1] = { want = want.number, asks_in = at < NEVER and at - now or nil, closure = closure,
      cooldown = max(0, (key.record.cooled_until or 0) - now) }
    return at
  end

  function Keys.set_aside(member, want)
    local key = keys[want.key]
    key.promised, key.served = promise(key.promised, want), next(key.served) and key.served or {}
    key.served[member] = true
  end

  function Keys.grant(want)
    local key = keys[want.key]
    edit(key, holding_field(me, want.key), function(holding)
      holding.weight, holding.at_work = holding.weight + want.key_weight, holding.at_work + want.key_weight
      if Fair or next(key.rates) then
        holding.reserved = holding.reserved or {}
        add_amounts(holding.reserved, want.cost or ONE_START, 1)
      end
      -- A want that needs more of the key may have been blocked in this very call.
      if holding.place and holding.role <= want.role then leave_queue(holding) end
    end)
  end

  -- Takes all that the caller has of one key. Without `declared_rates`, what it has spent is not counted.
  function Keys.report(status, declared_rates)
    local key = Keys.load(status.key)
    local record = key.record
    -- Only a want changes a key's limits, since a member that is done with the key may know it by earlier ones.
    if not record.overrides then set_overrides(key, status.overrides) end
    edit(key, holding_field(me, status.key), function(holding)
      holding.weight, holding.at_work, holding.reserved = status.weight, status.at_work, status.reserved
      if not holding.place or status.waits or wants_key(me, status.key) then return end
      -- A member that has been invited may have more wants than one call shows.
      if holding.invited_at and call.room > #(call.wants or NONE) then holding.invited_at = now else leave_queue(holding) end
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
      edit(key, field, function(holding)
        assume(key.name, key.record.meters, holding.reserved or NONE)
        holding.weight, holding.at_work, holding.reserved = 0, 0, nil
        leave_queue(holding)
      end)
      index(INDEX, field, false)
    end
    return #fields < SWEPT
  end

  -- The keys that the caller has yet to hear are open. It has asked again for those that it no longer waits for.
  function Keys.opened()
    local names = {}
    for _, name in ipairs(me.opened) do
      if not (keys[name] and keys[name].is_asked_again) then names[#names + 1] = name end
    end
    return names
  end

  -- Writes the keys that have changed, or erases those that no longer matter.
  function Keys.save()
    for name in pairs(take_due(EXPIRIES, 'expiries_due', min(SWEPT + loaded, 8 * SWEPT))) do Keys.change(name) end
    save_index(INDEX)
    for name, key in pairs(keys) do
      local record = key.record
      key.has_moved = false
      if key.is_changed and record.waiting > 0 then pass_queue(key) end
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
