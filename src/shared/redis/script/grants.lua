-- Grants, one at a time: by priority, then by fair shares, and then in turns. A want that does not fit blocks those behind
-- it, so that it is never starved, unless it is its key that has no room.
--
-- Only the caller is granted anything. What is due to another member is set aside for the length of this call, and that
-- member is invited to call. Each call works that out afresh, and passes over a member that has not come in time.

local allowance = limits.concurrency / max(1, totals.active)
if not call.wants then
  me.place = nil
  if me.turn then drop_wants(me) end
end

-- A caller whose wants are ignored states them again at once, and keeps its turn meanwhile.
if (call.wants and not answer.ignores_wants) or (totals.has_turns and not call.wants) then
  local MOST_STEPS = 512
  -- How many members' turns are read, and how many of a member's wants are stored. Its last stands for the others.
  local FRONT, STORED = 8, 4

  -- A waiter is a member in this call: its wants, and where the next of them stands. `done` has those that have been served,
  -- and for each key that blocks it the role from which that does.
  local waiters, caller = {}, nil
  local promised_weight, promised = 0, {}

  local function key_of(want) return want.key and Keys.load(want.key) or Fair.keyless end

  local function is_left(waiter, want)
    return not waiter.done[want] and not (want.key and want.role >= (waiter.done[want.key] or NEVER))
  end

  local function choose(waiter)
    local wants, lowest = waiter.wants, 0
    while wants[waiter.first] and not is_left(waiter, wants[waiter.first]) do waiter.first = waiter.first + 1 end
    local want = waiter.room > 0 and wants[waiter.first] or false
    for place = waiter.first, Fair and want and want.weight > 0 and #wants or 0 do
      local other = wants[place]
      local virtual_time = other.order == want.order and is_left(waiter, other) and Fair.time_of(key_of(other), other.order)
      if virtual_time and (other == want or virtual_time < lowest) then want, lowest = other, virtual_time end
    end
    waiter.want, waiter.order, waiter.time, waiter.position = want, want and want.order, lowest, waiter.place
    -- Within its equal share, the caller keeps the slots that it has freed. To send each round the fleet would leave it idle.
    if want and waiter == caller and not totals.is_timed and want.weight <= freed and me.held + want.weight <= allowance and
        (totals.blocked_weight or 0) <= math.ceil(allowance) then
      waiter.position = 0
    end
  end

  local function precedes(one, other)
    if one.order ~= other.order then return one.order < other.order end
    if one.time ~= other.time then return one.time < other.time end
    return one.position < other.position
  end

  local function add_waiter(member, wants, room)
    member.place = member.place or next_number()
    local waiter = { member = member, wants = wants, first = 1, done = {}, room = room,
      place = member.place, owed = member.owed or 0, served = 0 }
    waiters[#waiters + 1] = waiter
    return waiter
  end

  local turns, turns_read, unread = totals.has_turns and range(TURNS, 0, FRONT) or NONE, 0, nil
  totals.has_turns = turns[1] and true

  local function read_turn()
    turns_read = turns_read + 1
    local entry = turns[turns_read]
    if not entry then return nil end
    local order, virtual_time, position, id = entry:match('^(%x+) (%S+) (%d+) (.*)')
    return { entry = entry, order = order, time = tonumber(virtual_time), position = tonumber(position), id = id }
  end
  unread = read_turn()

  -- Returns the waiter that is next. It reads another member's record only if that member may be it.
  local function next_waiter()
    local best
    for _, waiter in ipairs(waiters) do
      if Fair or waiter.want == nil then choose(waiter) end
      if waiter.want and (not best or precedes(waiter, best)) then best = waiter end
    end
    if not unread or (best and not precedes(unread, best)) then return best end
    if turns_read > FRONT then return nil, true end
    local member = read('m' .. unread.id)
    if not (member and has_lease(member) and member.turn == unread.entry) then
      index(TURNS, unread.entry, false)
    elseif member ~= me and ((member.due or NEVER) + member.grace < now or not limits.per_key ~= not member.holder) then
      -- It has not come in time, or made its wants before keys were turned on or off.
      drop_wants(member)
    elseif member ~= me then
      add_waiter(member, member.wants, member.room)
    end
    unread = read_turn()
    return next_waiter()
  end

  -- Has the waiter call at this time. Returns false for one that is not listening, which loses its turn.
  local function invite(waiter, at)
    local member = waiter.member
    if member == me then
      call_again_at(at)
    elseif at < (member.due or NEVER) - 1 then
      if not publisher(member.id) then
        waiter.want, waiter.room = false, 0
        drop_wants(member)
        return false
      end
      local message = messages[member.id] or ''
      messages[member.id] = message:sub(1, 1) == '!' and message or string.format('%.3f', at - now) .. message:gsub('^%S+', '')
      write('m' .. member.id, member)
    elseif caller and member.due then
      call_again_at(member.due + member.grace + 1)
    end
    if at < NEVER then member.due = min(member.due or at, at) end
    return true
  end

  local function take(waiter, want)
    local cost = want.cost or ONE_START
    if waiter == caller then
      answer.granted = answer.granted or {}
      answer.granted[#answer.granted + 1] = want.number
      local started = want.weight > 0 and min(1, me.queued) or 0
      me.held, me.queued, freed = me.held + want.weight, me.queued - started, freed - want.weight
      totals.held, totals.queued = totals.held + want.weight, totals.queued - started
      add_amounts(me.reserved, cost, 1)
      add_amounts(totals.reserved, cost, 1)
      local rivals = #turns - (me.turn and 1 or 0) + #waiter.wants - waiter.first
      if Fair and want.weight > 0 then Fair.note_grant(key_of(want), want, rivals) end
      if want.key then Keys.grant(want) end
    else
      promised_weight = promised_weight + want.weight
      add_amounts(promised, cost, 1)
      if want.key then Keys.set_aside(waiter.member, want) end
      if caller then call_again_at(waiter.member.due + waiter.member.grace + 1) end
    end
    if Fair and not want.key then
      Fair.keyless.promised.weight = Fair.keyless.promised.weight + want.weight
      add_amounts(Fair.keyless.promised.amounts, cost, 1)
    end
    waiter.done[want] = waiter == caller or want ~= waiter.wants[#waiter.wants]
    waiter.want, waiter.room, waiter.served = nil, waiter.room - 1, waiter.served + 1
    -- What was set aside for a member is its own, so that the round trip costs it no turns.
    if want.weight > 0 and waiter.served >= waiter.owed then waiter.place = next_number() end
  end

  -- Nil if the whole limit has room for the want. Otherwise when time will make room, which may be never.
  local function whole_block(want)
    local paused_until, held = max(totals.paused_until or 0, totals.cooled_until or 0), totals.held + promised_weight
    if paused_until > now then return paused_until end
    if Meter then
      local at, window, awaits_report = Meter.block(totals, limits.rates, promised, want.cost or ONE_START)
      if at then
        totals.scarce, totals.scarce_until, totals.is_timed = window, now + 2 * totals.meters[window].interval, true
        answer.awaits_starts = awaits_report or nil
        return at
      end
    end
    if want.weight > 0 and held > 0 and held + want.weight > limits.concurrency then
      totals.is_timed, totals.blocked_weight = nil, want.weight
      return NEVER
    end
  end

  local function serve()
    for _ = 1, MOST_STEPS do
      local waiter, is_cut_short = next_waiter()
      if not waiter then
        -- Those who were invited go on with the rest. Without any, the caller has to.
        if is_cut_short and not next(promised) then call_again_at(now) end
        if not is_cut_short then totals.blocked_weight = nil end
        return
      end
      local want = waiter.want
      if Fair then Fair.note_want(key_of(want)) end
      if want.key and Keys.blocks(waiter.member, want) then
        waiter.done[want.key], waiter.want = want.role, nil
        if waiter ~= caller then invite(waiter, now) end
      else
        local at = whole_block(want)
        if at and invite(waiter, at) then return end
        if not at and (waiter == caller or invite(waiter, now)) then take(waiter, want) end
        -- The caller has more wants than it has shown, and nobody behind it may go first.
        if waiter == caller and waiter.room > 0 and waiter.served == #waiter.wants then
          waiter.done[want] = false
          waiter.first = want.number
          return invite(waiter, now)
        end
      end
    end
    if not next(promised) then call_again_at(now) end
  end

  for number, want in ipairs(call.wants or NONE) do want.number = number end
  caller = call.wants and add_waiter(me, call.wants, call.room)
  serve()

  -- Saves where each waiter stands, for the calls of others. A virtual time only rises, so another member's old turn
  -- does no harm, unless it hides one that is further back.
  freed = -1
  for _, waiter in ipairs(waiters) do
    local member, wants, owed = waiter.member, {}, waiter ~= caller and waiter.served > 1 and waiter.served or nil
    if waiter == caller or (member.turn and (owed ~= member.owed or (Fair and turns_read > FRONT))) then
      if waiter == caller then
        me.place, me.room = waiter.place, waiter.room
      else
        waiter.first, waiter.done, waiter.room, waiter.place = 1, {}, STORED, member.place
      end
      choose(waiter)
      local turn = waiter.want and string.format('%s %020.3f %016.0f %s', waiter.order, max(0, waiter.time), waiter.place, member.id)
      while waiter.want and #wants < STORED do
        wants[#wants + 1], waiter.done[waiter.want] = waiter.want, true
        choose(waiter)
      end
      if turn then
        if member.turn then index(TURNS, member.turn, false) end
        index(TURNS, turn, 0)
        member.turn, member.wants, member.owed, totals.has_turns = turn, wants, owed, true
        write('m' .. member.id, member)
      else
        drop_wants(member)
      end
    end
  end
  if not me.turn then me.place = nil end
end
