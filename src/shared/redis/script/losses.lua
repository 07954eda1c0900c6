-- Notices that Redis has lost data, by a restart, a failover or an eviction, and renews the caller's lease.

-- The time of a loss after which the others may be running tasks, or have spent something, that is not counted yet.
local uncounted_from

-- The caller has had the answer to a call of which there is no trace. Until it has heard that, what it says that it has
-- spent is ignored: it then reports all that came after `me.spent_through`.
if me.loss_serial and call.answered >= me.loss_serial then me.loss_serial = nil end
if not me.loss_serial and me.serial < call.answered and (packed_me or call.remembered_until > now) then
  me.loss_serial = call.serial
  drop_holder(me, now)
  if (totals.lost_at or 0) <= call.answered_at then totals.lost_at = now end
  uncounted_from = totals.born_at > call.answered_at and totals.born_at or totals.lost_at
end
-- Idle members outlast the other keys, so without any the limit has not simply expired.
if not version and redis.call('ZCARD', RESTING) == 0 then uncounted_from = now end

local had_lease = has_lease(me)
schedule(LEASES, 'leases_due', call.id, now + call.lease)
save_index(LEASES)

-- Without its index, what a dead member holds would never be freed. So the count begins again.
local lacks_leases = (grown[LEASES] or checks_leases) and redis.call('ZCARD', LEASES) < totals.members + (had_lease and 0 or 1)
if lacks_leases or (totals.has_keys and not redis.call('ZSCORE', INDEX, '-')) then
  totals.reserved, totals.declarers = {}, {}
  totals.members, totals.active, totals.handles, totals.held, totals.queued = 0, 0, 0, 0, 0
  totals.generation, totals.has_keys, had_lease = next_number(), nil, false
  totals.lost_at, uncounted_from = now, now
end

if totals.lost_at == now then alert_all() end
if uncounted_from and call.pause > 0 then totals.paused_until = max(totals.paused_until or 0, uncounted_from + call.pause) end
