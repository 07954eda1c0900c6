-- What is left of the members whose leases have ended.

if next(lapsed) or (totals.remnants_due or NEVER) <= now then
  -- A member that returns gets back what was assumed of this many of its keys at most.
  local MOST_ASSUMED = 32

  -- A member whose lease has ended may have made the starts that it had reserved, so they count as spent.
  local function assume(member, at, name, meters, reserved)
    if not (next(reserved) and next(meters)) then return end
    Meter.each(Meter.take, meters, at, reserved)
    if not member then return end
    member.kept_until = max(member.kept_until, Meter.spent_until)
    schedule(REMNANTS, 'remnants_due', 'm' .. member.id, member.kept_until)
    member.assumed = member.assumed or {}
    if #member.assumed <= MOST_ASSUMED then member.assumed[#member.assumed + 1] = { at = at, key = name, amounts = reserved } end
    write('m' .. member.id, member)
  end

  for member, lapse in pairs(lapsed) do assume(member, lapse[1], nil, totals.meters, lapse[2]) end

  for entry, at in pairs(take_due(REMNANTS, 'remnants_due', 4)) do
    local holder, id = entry:match('^h(%w+):(.*)')
    if not holder then
      local member = read(entry)
      if member and not has_lease(member) and member.kept_until <= now then write(entry, false) end
    elseif Keys and not Keys.release(holder, function(...) assume(read('m' .. id), at, ...) end) then
      schedule(REMNANTS, 'remnants_due', entry, at)
    end
  end
end

-- A member that is back, and has reported everything, has said which of its reservations it used.
if me.assumed and not call.has_backlog and not answer.ignores_wants then
  for _, it in ipairs(Meter and me.assumed or NONE) do
    Meter.each(Meter.refund, it.key and Keys.change(it.key).meters or totals.meters, it.at, it.amounts)
  end
  me.assumed = nil
end
