-- Each key's wait queue: the members that the key blocks. They are out of the turns until they are told that it has room.

if Keys then
  KeyQueues = {}
  local BORROWER = 1
  -- How much of a wait queue is read.
  local QUEUE_FRONT = 4
  -- A member that has yet to hear of more open keys than this is told that all may be open.
  local MOST_OPENED = 512
  -- A place is a letter, the key's name, a role, a priority and a number. Its holder and member follow.
  local PLACE_LENGTH = 1 + 24 + 1 + 17 + 16

  -- Keeps the front of a wait queue in step with a change to the caller's place, so that it need not be read again.
  function KeyQueues.moved(queue, field, holding)
    if not queue or queue.has_more then return nil end
    local others = {}
    for _, place in ipairs(queue) do others[#others + 1] = place.field ~= field and place or nil end
    others[#others + 1] = holding.place and { entry = holding.place, field = field, holding = holding, member = me }
    table.sort(others, function(one, other) return one.entry < other.entry end)
    return others
  end

  function KeyQueues.leave(holding)
    holding.place, holding.role, holding.key_weight, holding.cost = nil, nil, nil, nil
    holding.asks_at, holding.invited_at = nil, nil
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

  function KeyQueues.is_wanted(member, name)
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
        Keys.edit_holding(key, field, KeyQueues.leave)
      elseif holding.invited_at and holding.invited_at + member.grace < now and not KeyQueues.is_wanted(member, key.name) then
        tell_open(member, key)
        Keys.edit_holding(key, field, KeyQueues.leave)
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
  function KeyQueues.pass(key, member, own)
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
  function KeyQueues.blocks(member, want)
    local key, field = Keys.load(want.key), Keys.holding_field(member, want.key)
    Keys.set_overrides(key, want.overrides)
    local own = key.record.waiting > 0 and place_for(key, member, want, read(field))
    local promised, at, closure = KeyQueues.pass(key, member, own)
    if promised then at, closure = block_of(key, want, promised) end
    if member ~= me or not (at or key.record.waiting > 0) then return at end

    Keys.edit_holding(key, field, function(holding)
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

  function KeyQueues.set_aside(member, want)
    local key = Keys.load(want.key)
    key.promised, key.served = promise(key.promised, want), next(key.served) and key.served or {}
    key.served[member] = true
  end

  -- The keys that the caller has yet to hear are open. It has asked again for those that it no longer waits for.
  function KeyQueues.opened()
    local names = {}
    for _, name in ipairs(me.opened) do
      if not (Keys.loaded[name] and Keys.loaded[name].is_asked_again) then names[#names + 1] = name end
    end
    return names
  end
end
