-- The members' records. A member counts in the totals while it has a lease. After that its record is a remnant, which
-- remembers which of its calls have been counted.

local function has_lease(member) return member.generation == totals.generation end

local function count(member, sign)
  totals.members, totals.handles = totals.members + sign, totals.handles + sign * member.handles
  totals.held, totals.queued = totals.held + sign * member.held, totals.queued + sign * member.queued
  if member.is_active then totals.active = totals.active + sign end
  local declarers = (totals.declarers[member.digest] or 0) + sign
  totals.declarers[member.digest] = declarers > 0 and declarers or nil
  add_amounts(totals.reserved, member.reserved, sign)
end

local function drop_wants(member)
  if member.turn then index(TURNS, member.turn, false) end
  member.turn, member.wants, member.room, member.due, member.owed = nil, nil, nil, nil, nil
  write('m' .. member.id, member)
end

-- The member's holdings of keys are void from `at`. There may be many, so later calls release them.
local function drop_holder(member, at)
  if member.holder then schedule(REMNANTS, 'remnants_due', 'h' .. member.holder .. ':' .. member.id, at) end
  member.holder = nil
end

local function end_lease(member, at)
  count(member, -1)
  drop_wants(member)
  drop_holder(member, at)
  index(LEASES, member.id, false)
  if member.since then index(WAITS, member.id, false) end
  local field = 'm' .. member.id
  member.generation, member.since, member.place, member.opened = nil, nil, nil, nil
  if member.kept_until > now then schedule(REMNANTS, 'remnants_due', field, member.kept_until) else write(field, false) end
end

-- The members whose leases this call ends, each with the time at which it ran out and what it had reserved.
local lapsed = {}
local checks_leases = (totals.leases_due or NEVER) <= now
for id, at in pairs(take_due(LEASES, 'leases_due', MEMBERS_AT_ONCE)) do
  local member = read('m' .. id)
  if member and has_lease(member) then
    lapsed[member] = { at, member.reserved }
    if next(member.reserved) then member.kept_until = max(member.kept_until, now + call.lease) end
    end_lease(member, at)
  end
end
