-- Grants, one at a time, round robin. A want that does not fit holds back the rest, so that it is never starved, unless
-- it is its key that has no room.

local MOST_STEPS = 512

local function grant(member, want)
  edit(member, function()
    table.remove(member.wants, 1)
    member.granted_weight, member.granted_starts = member.granted_weight + want.weight, member.granted_starts + 1
    member.held, member.reserved = member.held + want.weight, member.reserved + 1
    if want.weight > 0 then member.queued, member.place = math.max(0, member.queued - 1), next_number() end
    if is_detailed then
      table.remove(member.details.wants, 1)
      add_amounts(member.details.reserved, want.cost, 1)
      add_event(member, 'G ' .. want.line)
    end
  end)
  if want.key then
    take_of_key(keys[want.key], member, want)
    leave_line(keys[want.key], member.id)
    let_through[member.id .. ' ' .. want.key] = nil
  end
  notified[member.id] = member
end

-- Returns the member that is left in front, and when it must call again if time alone will free something.
local function serve()
  local member
  for _ = 1, MOST_STEPS do
    local id = redis.call('ZRANGE', ROTATION, 0, 0)[1]
    if not id then return nil end
    member = find(id)
    if not (member and member.wants[1]) then
      redis.call('ZREM', ROTATION, id)
    elseif not is_listening(member) then
      drop_wants(member)
    elseif now < math.max(sums.paused_until, cooled_until) then
      return member, math.max(sums.paused_until, cooled_until)
    else
      local want = is_detailed and parse_want(member.details.wants[1]) or { weight = member.wants[1] }
      if not (want.key and hold_back(member, want)) then
        local at = rate_opens() or is_detailed and all_open_for(quotas.windows, quota_rates, quotas.reserved, want.cost)
        if at then return member, at < math.huge and at or nil end
        if want.weight > 0 and sums.held > 0 and sums.held + want.weight > whole.concurrency then return member end
        grant(member, want)
      end
    end
  end
  return loaded[me], now
end

local first, opens_at = serve()
