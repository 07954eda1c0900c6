-- Who is next: by priority, then by fair shares, and then in turns.
--
-- A waiter is a member in this call: its wants, and where the next of them stands. Its `done` has the wants that have been
-- served, and for each key that blocks it the role from which that does.

-- The slots within which a member may keep those that it frees: an equal share, or none while a heavier want waits.
local function allowance()
  local share = limits.concurrency / max(1, totals.active)
  return (totals.blocked_weight or 0) <= math.ceil(share) and share or 0
end

if not call.wants then
  me.place = nil
  if me.turn then drop_wants(me) end
end

local Waiters
-- A caller whose wants are ignored states them again at once, and keeps its turn meanwhile.
if (call.wants and not answer.ignores_wants) or (totals.has_turns and not call.wants) then
  Waiters = {}
  -- How many members' turns are read, and how many of a member's wants are stored. Its last stands for the others.
  local FRONT, STORED = 8, 4
  local waiters = {}

  local function is_left(waiter, want)
    return not waiter.done[want] and not (want.key and want.role >= (waiter.done[want.key] or NEVER))
  end

  local function choose(waiter)
    local wants, lowest = waiter.wants, 0
    while wants[waiter.first] and not is_left(waiter, wants[waiter.first]) do waiter.first = waiter.first + 1 end
    local want = waiter.room > 0 and wants[waiter.first] or false
    for place = waiter.first, Fair and want and want.weight > 0 and #wants or 0 do
      local other = wants[place]
      local virtual_time = other.order == want.order and is_left(waiter, other) and Fair.time_of(other)
      if virtual_time and (other == want or virtual_time < lowest) then want, lowest = other, virtual_time end
    end
    waiter.want, waiter.order, waiter.time, waiter.position = want, want and want.order, lowest, waiter.place
    -- Within its equal share, the caller keeps the slots that it has freed. To send each round the fleet would leave it idle.
    local may_keep = want and waiter.member == me and not totals.is_timed and want.weight <= freed
    if may_keep and me.held + want.weight <= allowance() then waiter.position = 0 end
  end

  local function precedes(one, other)
    if one.order ~= other.order then return one.order < other.order end
    if one.time ~= other.time then return one.time < other.time end
    return one.position < other.position
  end

  function Waiters.add(member, wants, room)
    member.place = member.place or next_number()
    local waiter = { member = member, wants = wants, first = 1, done = {}, room = room,
      place = member.place, owed = member.owed or 0, served = 0 }
    waiters[#waiters + 1] = waiter
    return waiter
  end

  local turns, turns_read, unread = totals.has_turns and range(TURNS, 0, FRONT) or NONE, 0, nil
  totals.has_turns, Waiters.other_turns = turns[1] and true, #turns - (me.turn and 1 or 0)

  local function read_turn()
    turns_read = turns_read + 1
    local entry = turns[turns_read]
    if not entry then return nil end
    local order, virtual_time, position, id = entry:match('^(%x+) (%S+) (%d+) (.*)')
    return { entry = entry, order = order, time = tonumber(virtual_time), position = tonumber(position), id = id }
  end
  unread = read_turn()

  -- Returns the waiter that is next. It reads another member's record only if that member may be it. The second result is
  -- true if that member is further back than a call reads.
  function Waiters.next()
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
      Waiters.add(member, member.wants, member.room)
    end
    unread = read_turn()
    return Waiters.next()
  end

  local function save_turn(waiter, owed)
    local member, wants = waiter.member, {}
    choose(waiter)
    if not waiter.want then return drop_wants(member) end
    local turn = string.format('%s %020.3f %016.0f %s', waiter.order, max(0, waiter.time), waiter.place, member.id)
    while waiter.want and #wants < STORED do
      wants[#wants + 1], waiter.done[waiter.want] = waiter.want, true
      choose(waiter)
    end
    if member.turn then index(TURNS, member.turn, false) end
    index(TURNS, turn, 0)
    member.turn, member.wants, member.owed, totals.has_turns = turn, wants, owed, true
    write('m' .. member.id, member)
  end

  -- Saves where each waiter stands, for the calls of others. Another member has been granted nothing, so it stands where it
  -- stood. A virtual time only rises, so its old turn does no harm, unless it hides one that is further back.
  function Waiters.save()
    for _, waiter in ipairs(waiters) do
      local member, owed = waiter.member, waiter.served > 1 and waiter.served or nil
      if member == me then
        me.place, me.room = waiter.place, waiter.room
        save_turn(waiter, nil)
      elseif member.turn and (owed ~= member.owed or (Fair and turns_read > FRONT)) then
        waiter.first, waiter.done, waiter.room, waiter.place = 1, {}, STORED, member.place
        save_turn(waiter, owed)
      end
    end
    if not me.turn then me.place = nil end
  end
end
