-- Reaching the other members. A message only asks a member to call, so one that is frozen or cut off is given nothing.

-- A message is a delay after which to call, and then the keys that have opened. Any other delay means "call now".
local publishers, messages = {}, {}

local function channel_of(id) return STATE:sub(1, -#'state' - 1) .. id end

-- The command that reaches this member, or false. In a cluster, members listen on the node that has the limit's keys.
local function publisher(id)
  if publishers[id] == nil then
    local function count(kind)
      local reply = redis.pcall('PUBSUB', kind, channel_of(id))
      -- Some services do not allow the question.
      return reply.err and 1 or reply[2]
    end
    publishers[id] = call.is_sharded and count('SHARDNUMSUB') > 0 and 'SPUBLISH' or count('NUMSUB') > 0 and 'PUBLISH'
  end
  return publishers[id]
end

local function send_messages()
  for id, message in pairs(messages) do
    if id ~= call.id and publisher(id) then redis.call(publisher(id), channel_of(id), message) end
  end
end

-- An idle member's score holds the digest of its declaration, and below that the number of its handles.
local MOST_HANDLES = 2 ^ 20
local MEMBERS_AT_ONCE = 32

-- Looks at the idle members that these arguments of ZRANGE choose. They make no calls, so only their connections tell
-- whether they live. Returns the living ones, the sum of their handles, and whether a whole page was read.
local function visit_resting(...)
  local entries, living, handles = range(RESTING, ...), {}, 0
  for place = 1, #entries, 2 do
    local id = entries[place]
    if id == call.id or publisher(id) then
      living[#living + 1], handles = id, handles + entries[place + 1] % MOST_HANDLES
    else
      index(RESTING, id, false)
      totals.resting = nil
    end
  end
  return living, handles, #entries == 2 * MEMBERS_AT_ONCE
end

-- Asks the members that hold a lease to call now. Any that are left out call within a second, to renew it.
local function alert_leaseholders()
  for _, id in ipairs(range(LEASES, 0, MEMBERS_AT_ONCE - 1)) do messages[id] = '!' end
end

-- Asks every member to call now. Each call from now on tells some of the idle ones.
local function alert_all()
  alert_leaseholders()
  totals.alerts_from = 0
end

local function alert_resting()
  local living, _, has_more = visit_resting(totals.alerts_from, totals.alerts_from + MEMBERS_AT_ONCE - 1, 'WITHSCORES')
  for _, id in ipairs(living) do messages[id] = '!' end
  totals.alerts_from = has_more and totals.alerts_from + #living or nil
  if has_more then call_again_at(now) end
end
