-- One member's whole exchange with a limit: it states all that it holds and wants, and hears what it was granted.
-- Stating totals, not changes, makes a lost, late or repeated call harmless, and rebuilds whatever Redis has lost.
-- docs/redis.md describes the layout.

local VERSION = '1'
local UPDATE_KEPT = 7 * 24 * 3600 * 1000

local STATE, MEMBERS, LEASES, ROTATION, STARTS = unpack(KEYS)
local me, channels, declaration, last_declaration = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local function numbers(text)
  local list = {}
  for word in string.gmatch(text, '%S+') do list[#list + 1] = tonumber(word) end
  return list
end

local function text(list)
  local words = {}
  for index, number in ipairs(list) do words[index] = string.format('%.17g', number) end
  return table.concat(words, ' ')
end

local last_limits, update = numbers(ARGV[5]), numbers(ARGV[6])
local serial, lease, seen_weight, seen_starts, held, reserved, started, queued, waited, handles, pause, wants_totals,
  last_changed = unpack(numbers(ARGV[7]))
local wants = numbers(ARGV[8])

local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000

local version, declared, stored_limits, changed_at, stored_sums =
  unpack(redis.call('HMGET', STATE, 'version', 'declared', 'limits', 'changed', 'sums'))
if version and version ~= VERSION then
  return redis.error_reply('SPILLWAY the limit is stored in layout version ' .. version:gsub('%c', ' ') ..
    ', and this release of spillway knows version ' .. VERSION)
end
changed_at = tonumber(changed_at) or 0
-- After a loss, the first member to call may not be the one that heard the latest change.
local restores = not version or (last_changed > changed_at and (changed_at > 0 or last_declaration == declared))
if restores then declared, changed_at = last_declaration, last_changed end
local concurrency, rate_limit, interval = unpack(restores and last_limits or numbers(stored_limits))
local all_held, all_reserved, active, counter, paused_until, kept_until =
  unpack(version and numbers(stored_sums) or { 0, 0, 0, 0, 0, 0 })

-- Members

local FIELDS = { 'serial', 'granted_weight', 'granted_starts', 'held', 'reserved', 'queued', 'since', 'handles', 'place' }
local loaded, changed, granted = {}, {}, {}

local function parse(record)
  local list, member = numbers(record), {}
  for index, field in ipairs(FIELDS) do member[field] = list[index] end
  member.wants = { unpack(list, #FIELDS + 1) }
  return member
end

local function find(id)
  if loaded[id] == nil then
    local record = redis.call('HGET', MEMBERS, id)
    loaded[id] = record and parse(record)
  end
  return loaded[id]
end

local function tally(member, sign)
  all_held = all_held + sign * member.held
  all_reserved = all_reserved + sign * member.reserved
  if member.held > 0 or member.wants[1] then active = active + sign end
end

local function forget(id)
  if find(id) then tally(loaded[id], -1) end
  loaded[id], changed[id] = false, nil
  redis.call('HDEL', MEMBERS, id)
  redis.call('ZREM', LEASES, id)
  redis.call('ZREM', ROTATION, id)
end

-- Retries go first: they hold the very permits that the member in front may be waiting for.
local function line_up(id, member)
  changed[id] = member
  if member.wants[1] then
    redis.call('ZADD', ROTATION, member.wants[1] == 0 and 0 or member.place, id)
    redis.call('PEXPIREAT', ROTATION, kept_until)
  else
    redis.call('ZREM', ROTATION, id)
  end
end

local function next_number()
  counter = counter + 1
  return counter
end

local function everyone()
  local records, members = redis.call('HGETALL', MEMBERS), {}
  for index = 1, #records, 2 do members[records[index]] = parse(records[index + 1]) end
  return members
end

local earliest = redis.call('ZRANGE', LEASES, 0, 0, 'WITHSCORES')
while earliest[1] and tonumber(earliest[2]) <= now do
  forget(earliest[1])
  earliest = redis.call('ZRANGE', LEASES, 0, 0, 'WITHSCORES')
end

local before = find(me)
if before and before.serial >= serial then return redis.error_reply('SPILLWAY a later call has overtaken this one') end

local is_new = not (before and version and earliest[1])
if is_new then
  -- Redis may have lost some keys and not others, so count again.
  all_held, all_reserved, active = 0, 0, 0
  local unrecorded = redis.call('ZCARD', LEASES)
  for id, member in pairs(everyone()) do
    tally(member, 1)
    if redis.call('ZSCORE', LEASES, id) then
      unrecorded = unrecorded - 1
    elseif id ~= me then
      forget(id)
    end
  end
  -- The others that this member remembers are running tasks that are not counted yet.
  if pause > 0 and (unrecorded > 0 or not earliest[1]) then paused_until = now + pause end
end

-- Limits

local redeclares = declaration ~= '' and declaration ~= declared
if redeclares or update[1] >= 0 or update[2] >= 0 then changed_at = math.max(math.floor(now), changed_at + 1) end
if redeclares then
  declared = declaration
  concurrency, rate_limit, interval = unpack(numbers(declaration))
end
if update[1] >= 0 then concurrency = update[1] end
if update[2] >= 0 then rate_limit, interval = update[2], update[3] end
local limits = text({ concurrency, rate_limit, interval })

local needed_for = math.min(lease + interval, 2 ^ 42)
local extends = is_new or limits ~= stored_limits or declaration ~= '' or kept_until < now + needed_for
if extends then kept_until = math.max(kept_until, math.ceil(now + lease + needed_for)) end

-- This member

if handles == 0 then
  forget(me)
else
  if before then tally(before, -1) end
  -- What was granted while this call was on its way is held as well, and is no longer wanted.
  local unseen_weight = before and math.max(0, before.granted_weight - seen_weight) or 0
  local unseen_starts = before and math.max(0, before.granted_starts - seen_starts) or 0
  local member = {
    serial = serial,
    granted_weight = seen_weight + unseen_weight,
    granted_starts = seen_starts + unseen_starts,
    held = held + unseen_weight,
    reserved = reserved + unseen_starts,
    queued = math.max(0, queued - unseen_starts),
    since = math.floor(now - waited),
    handles = handles,
    place = before and before.wants[1] and before.place or next_number(),
    wants = { unpack(wants, unseen_starts + 1) },
  }
  loaded[me] = member
  tally(member, 1)
  line_up(me, member)
  redis.call('ZADD', LEASES, now + lease, me)
end

local recent_starts = 0
if rate_limit > 0 then
  for _ = 1, math.min(started, rate_limit) do redis.call('ZADD', STARTS, now, next_number()) end
  if started > 0 then redis.call('PEXPIREAT', STARTS, kept_until) end
  redis.call('ZREMRANGEBYSCORE', STARTS, '-inf', now - interval)
  recent_starts = redis.call('ZCARD', STARTS)
end

-- Grants, one at a time, round robin. A want that does not fit holds back the rest, so that it is never starved.

local function is_listening(id)
  return id == me or granted[id] or redis.call('PUBSUB', 'NUMSUB', channels .. id)[2] > 0 or
    (ARGV[9] == '1' and redis.call('PUBSUB', 'SHARDNUMSUB', channels .. id)[2] > 0)
end

local first, opens_at
while true do
  first = redis.call('ZRANGE', ROTATION, 0, 0)[1]
  if not first then break end
  local member = find(first)
  local weight = member and member.wants[1]
  if not weight then
    redis.call('ZREM', ROTATION, first)
  elseif not is_listening(first) then
    -- It would keep what it is given until its lease ends.
    tally(member, -1)
    member.wants = {}
    tally(member, 1)
    line_up(first, member)
  elseif now < paused_until then
    opens_at = paused_until
    break
  elseif rate_limit > 0 and recent_starts + all_reserved >= rate_limit then
    local excess = recent_starts + all_reserved - rate_limit
    local start = redis.call('ZRANGE', STARTS, excess, excess, 'WITHSCORES')[2]
    opens_at = start and tonumber(start) + interval
    break
  elseif weight > 0 and all_held > 0 and all_held + weight > concurrency then
    break
  else
    tally(member, -1)
    table.remove(member.wants, 1)
    member.granted_weight, member.granted_starts = member.granted_weight + weight, member.granted_starts + 1
    member.held, member.reserved = member.held + weight, member.reserved + 1
    if weight > 0 then member.queued, member.place = math.max(0, member.queued - 1), next_number() end
    tally(member, 1)
    line_up(first, member)
    granted[first] = member
  end
end

-- Time alone will free something, so the member in front must call again then.
if opens_at then granted[first] = loaded[first] end
for id, member in pairs(granted) do
  if id ~= me then
    local delay = id == first and opens_at and opens_at - now or -1
    local is_sharded = ARGV[9] == '1' and redis.call('PUBSUB', 'NUMSUB', channels .. id)[2] == 0
    redis.call(is_sharded and 'SPUBLISH' or 'PUBLISH', channels .. id, text({ member.granted_weight, member.granted_starts, delay }))
  end
end

for id, member in pairs(changed) do
  local list = {}
  for index, field in ipairs(FIELDS) do list[index] = member[field] end
  for _, weight in ipairs(member.wants) do list[#list + 1] = weight end
  redis.call('HSET', MEMBERS, id, text(list))
end
redis.call('HSET', STATE, 'version', VERSION, 'declared', declared, 'limits', limits, 'changed', text({ changed_at }),
  'sums', text({ all_held, all_reserved, active, counter, paused_until, kept_until }))
if extends then
  redis.call('PEXPIREAT', STATE, kept_until + (limits == text(numbers(declared)) and 0 or UPDATE_KEPT))
  for index = 2, #KEYS do redis.call('PEXPIREAT', KEYS[index], kept_until) end
end

-- The answer

-- Up to its share, a member may pass a freed permit to its own next task without asking.
local share = concurrency / math.max(1, active)
if first and first ~= me and loaded[first].wants[1] > math.ceil(share) then share = 0 end

local mine = loaded[me] or { granted_weight = seen_weight, granted_starts = seen_starts, wants = {} }
local call_again_at = math.min(first == me and opens_at or math.huge, mine.wants[1] and earliest[2] and tonumber(earliest[2]) or math.huge)

local all_queued, oldest, all_handles = 0, now, 0
if wants_totals == 1 then
  for _, member in pairs(everyone()) do
    all_queued, all_handles = all_queued + member.queued, all_handles + member.handles
    if member.queued > 0 then oldest = math.min(oldest, member.since) end
  end
end

return {
  text({ mine.granted_weight, mine.granted_starts, call_again_at < math.huge and call_again_at - now or -1 }),
  limits,
  declared,
  text({ share, redis.call('ZCARD', LEASES), all_held, all_queued, now - oldest, all_handles, changed_at }),
}
