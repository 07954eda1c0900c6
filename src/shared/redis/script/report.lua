-- What the caller holds and has spent.

-- A member that has left is remembered this long, in case its last call comes again.
local REPEATS_END = 2000

local freed = 0
if had_lease then
  count(me, -1)
  freed = me.held - call.held
else
  index(RESTING, call.id, false)
  index(REMNANTS, 'm' .. call.id, false)
  drop_wants(me)
  totals.resting = nil
end
-- Every call carries what was spent until one is answered, with the number of the first that did.
local is_unspent = not me.loss_serial and me.serial < (call.spent_serial or 0)
me.serial, me.generation, me.digest, me.grace, me.due = call.serial, totals.generation, call.digest, call.grace, nil
me.held, me.queued, me.handles, me.reserved = call.held, call.queued, call.handles, call.reserved or {}
me.is_active = call.held > 0 or call.wants ~= nil
count(me, 1)
write('m' .. call.id, me)

if me.holder and not (limits.per_key and me.key_generation == totals.key_generation) then
  drop_holder(me, now)
  drop_wants(me)
end
if limits.per_key and not me.holder then
  me.holder, me.key_generation = string.format('%.0f', next_number()), totals.key_generation
end
-- Under a new holder, the caller first has to report every key that it has.
if me.loss_serial or (limits.per_key and call.held > 0 and call.holder ~= me.holder) then answer.ignores_wants = true end

for _, name in ipairs(call.cleared or NONE) do
  totals.cleared_at = max(now, (totals.cleared_at or 0) + 1)
  if name == '-' then totals.cooled_until = nil elseif limits.per_key then Keys.change(name).cooled_until = nil end
end
if call.cooldown then
  totals.cooled_until = max(totals.cooled_until or 0, now + min(call.cooldown, LONGEST))
  keep_until(totals.cooled_until)
end
if call.cooldown or call.cleared then alert_all() end

local declared = is_unspent and call.digest ~= settings.digest and declared_by_caller() or NONE
if is_unspent then me.spent_through = call.spent_through or me.spent_through end
if is_unspent and call.spent and Meter then
  Meter.spend(totals.meters, call.spent, declared.rates or NONE, false)
  if Fair then Fair.spend(nil, call.spent) end
end
if limits.per_key then
  Keys.prefetch(call.keys or NONE)
  Keys.prefetch(call.wants or NONE)
  for _, status in ipairs(call.keys or NONE) do Keys.report(status, is_unspent and ((declared.per_key or NONE).rates or NONE)) end
  for _, name in ipairs(call.asked_keys or NONE) do Keys.load(name).is_asked = true end
end
me.kept_until = max(me.kept_until, now + call.lease, Meter and Meter.spent_until or 0)

if call.handles == 0 or call.is_idle then
  if call.handles == 0 then me.kept_until = Meter and call.spent_serial and now + REPEATS_END or 0 end
  end_lease(me, now)
end
