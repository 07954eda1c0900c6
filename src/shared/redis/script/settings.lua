-- Which limits are in force: the newest declaration that a living member makes, with the updates since.

local settings = packed_settings and decode(packed_settings)
local declaration, is_changed

local function declared_by_caller()
  declaration = declaration or decode(packed_declaration)
  return declaration
end

-- The limits by which the caller has made its wants, unless those are sure to be in force.
local believed
if known_settings ~= packed_settings then
  local known = known_settings ~= '' and decode(known_settings)
  believed = known and known.limits or declared_by_caller()
  -- After a loss, the first member to call may not be the one that heard of the latest change.
  if known and (not settings or
      (known.changed_at > settings.changed_at and (settings.changed_at > 0 or known.digest == settings.digest))) then
    settings, is_changed = known, true
  elseif not settings then
    settings, is_changed = { declared = believed, digest = call.digest, limits = believed, changed_at = 0 }, true
  end
end

if call.digest ~= settings.digest or call.update then
  -- True also while there are too many dead members for one call to tell.
  local function is_declared(digest)
    if totals.declarers[digest] then return true end
    local living, _, has_more = visit_resting(digest * MOST_HANDLES, (digest + 1) * MOST_HANDLES - 1, 'BYSCORE',
      'LIMIT', 0, MEMBERS_AT_ONCE, 'WITHSCORES')
    if has_more and not living[1] then call_again_at(now) end
    return living[1] or has_more
  end

  -- An update that a new declaration has set aside names the declaration that it was made under.
  local function change()
    local declared, update, rates = settings.declared, not settings.update_of and settings.update or NONE, {}
    for name, rate in pairs(update.quotas or declared.rates) do rates[name] = rate end
    rates.rate = (update.rate or declared.rates).rate
    believed = believed or settings.limits
    settings.limits = { concurrency = update.concurrency or declared.concurrency, rates = rates,
      per_key = (update.per_key or declared).per_key }
    settings.changed_at, is_changed = max(math.floor(now), settings.changed_at + 1), true
  end

  -- The caller counts for the declaration that it makes now.
  if had_lease then count(me, -1) end
  if call.digest == settings.digest then
    -- Only the update is new.
  elseif call.declares and same(declared_by_caller(), settings.declared) then
    settings.digest, is_changed = call.digest, true
  elseif call.declares or not (call.is_regrouping or (totals.paused_until or 0) > now or is_declared(settings.digest)) then
    if settings.update_of == call.digest and (not call.declares or is_declared(call.digest)) then
      settings.update_of = nil
    elseif call.declares and settings.update then
      settings.update_of = settings.update_of or settings.digest
    end
    settings.declared, settings.digest = declared_by_caller(), call.digest
    change()
  end
  if had_lease then count(me, 1) end

  if call.update then
    if settings.update_of or not settings.update then settings.update, settings.update_of = {}, nil end
    for part, value in pairs(call.update) do settings.update[part] = value end
    change()
    for name in pairs(totals.meters) do
      if call.update[name == 'rate' and 'rate' or 'quotas'] and not settings.limits.rates[name] then totals.meters[name] = nil end
    end
  end
end

local limits = settings.limits
if is_changed then
  packed_settings, extends = encode(settings), true
  if version then alert_all() end
end
if known_settings ~= packed_settings then answer.settings = packed_settings end
-- Wants that were made under other limits may lack a key or a cost.
answer.ignores_wants = believed and not same(believed, limits) or nil

-- Members say nothing of their keys while the limit has none, so what they held before then is void.
if limits.per_key and not totals.has_keys then
  totals.key_generation, totals.held_by_keys = next_number(), 0
  index(INDEX, '-', 0)
end
totals.has_keys = limits.per_key and true

local needs_meters = next(limits.rates) or next(totals.meters) or totals.key_generation or call.digest ~= settings.digest
