-- Grants, one at a time. A want that does not fit blocks those behind it, so that it is never starved, unless it is its
-- key that has no room.
--
-- Only the caller is granted anything. What is due to another member is set aside for the length of this call, and that
-- member is invited to call. Each call works that out afresh, and passes over a member that has not come in time.

if Waiters then
  local MOST_STEPS = 512
  local promised_weight, promised = 0, {}
  for number, want in ipairs(call.wants or NONE) do want.number = number end
  local caller = call.wants and Waiters.add(me, call.wants, call.room)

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
      if Fair and want.weight > 0 then Fair.note_grant(want, Waiters.other_turns + #waiter.wants - waiter.first) end
      if want.key then Keys.grant(want) end
    else
      promised_weight = promised_weight + want.weight
      add_amounts(promised, cost, 1)
      if want.key then KeyQueues.set_aside(waiter.member, want) end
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
      local waiter, is_cut_short = Waiters.next()
      if not waiter then
        -- Those who were invited go on with the rest. Without any, the caller has to.
        if is_cut_short and not next(promised) then call_again_at(now) end
        if not is_cut_short then totals.blocked_weight = nil end
        return
      end
      local want = waiter.want
      if Fair then Fair.note_want(want) end
      if want.key and KeyQueues.blocks(waiter.member, want) then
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

  serve()
  Waiters.save()
end
