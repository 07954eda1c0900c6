-- Saves what has changed, tells the others, and answers the caller.

local WEEK = 7 * 24 * 3600 * 1000

if Keys then Keys.save() end

if has_lease(me) and (me.since or me.queued > 0) then
  me.since = me.queued > 0 and math.floor(now - call.waited) or nil
  index(WAITS, call.id, me.since or false)
end

if call.is_idle and call.handles > 0 then
  index(RESTING, call.id, call.digest * MOST_HANDLES + min(call.handles, MOST_HANDLES - 1))
  save_index(RESTING)
  redis.call('PEXPIREAT', RESTING, math.ceil(now + WEEK))
  -- Each member that goes to rest clears away a few that were killed.
  local from = math.floor(now) % redis.call('ZCARD', RESTING)
  if grown[RESTING] then visit_resting(from, from + 2, 'WITHSCORES') end
  totals.resting = nil
end
if totals.alerts_from then alert_resting() end

if call.stats_from then
  local living, idle_handles, has_more = visit_resting(call.stats_from, call.stats_from + MEMBERS_AT_ONCE - 1, 'WITHSCORES')
  local oldest = now
  for _, id in ipairs(totals.queued > 0 and range(WAITS, 0, 7) or NONE) do
    local member = read('m' .. id)
    if member and has_lease(member) and member.since then oldest = min(oldest, member.since) else index(WAITS, id, false) end
  end
  answer.stats = { running = totals.held, queued = totals.queued, oldest_wait = now - oldest, handles = totals.handles,
    idle_handles = idle_handles, next_from = has_more and call.stats_from + #living or nil }
end

if not totals.resting then
  save_index(RESTING)
  totals.resting = redis.call('ZCARD', RESTING)
end

if me.turn and (Meter or totals.cooled_until) then
  local cost, at, window = me.wants[1].cost or ONE_START, nil, nil
  if Meter then at, window = Meter.block(totals, limits.rates, NONE, cost) end
  answer.closure = closure_of(at, window, cost, totals.cooled_until or 0, totals.held > 0)
end
if me.queued > 0 and has_lease(me) then call_again_at(min(totals.leases_due, totals.remnants_due or NEVER)) end
answer.opened, me.opened = me.opened and KeyQueues.opened(), nil
if call.tracks_meters and Meter then answer.usage = { meters = totals.meters, reserved = totals.reserved } end
if (totals.cooled_until or 0) <= now then totals.cooled_until = nil end
answer.cooldown = totals.cooled_until and totals.cooled_until - now
answer.restores_from = me.loss_serial and (me.spent_through or 0)
answer.cleared_at, answer.lost_at, answer.holder, answer.remembered_until = totals.cleared_at, totals.lost_at, me.holder, me.kept_until
answer.has_peers = totals.members + totals.resting > (call.handles > 0 and 1 or 0)

-- All keys expire together. While a long window holds something they have no expiry, which would let Redis evict them.
keep_until(max(me.kept_until, now + call.lease, Meter and Meter.spent_until or 0))
local persists = (totals.persists_until or 0) > now
if persists ~= (totals.persists or false) then totals.persists, extends = persists or nil, true end

for set in pairs(unsaved) do save_index(set) end
local set_expiry = (extends or (next(grown) and not totals.lacks_expiry)) and function(key)
  redis.call('PEXPIREAT', key, totals.kept_until + (settings.update and WEEK or 0))
  -- The rights that earlier releases asked for do not include this command.
  if persists and redis.pcall('PERSIST', key) == 1 then totals.lacks_expiry = true end
end
if extends then totals.lacks_expiry = nil end
for _, key in ipairs(set_expiry and KEYS or NONE) do
  if key ~= STATE and key ~= RESTING and (extends or grown[key]) then set_expiry(key) end
end
local fields = { 'totals', encode(totals) }
if is_changed then fields[3], fields[4], fields[5], fields[6] = 'version', VERSION, 'settings', packed_settings end
save_records(fields)
if extends then set_expiry(STATE) end

send_messages()

return encode(answer)
