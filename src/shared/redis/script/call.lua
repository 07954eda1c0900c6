-- One member's whole exchange with a limit: it states all that it holds and wants, and hears what it is granted.
-- Stating totals, not changes, makes a lost or late call harmless, and rebuilds whatever Redis has lost.
-- report.rs and answer.rs define the fields of `call` and `answer`.

local call, known_settings, packed_declaration = decode(ARGV[1]), ARGV[2], ARGV[3]
local answer = { now = now }
-- What a want costs if it names no cost.
local ONE_START = { rate = 1 }

local version, packed_settings, packed_totals, packed_me =
  unpack(redis.call('HMGET', STATE, 'version', 'settings', 'totals', 'm' .. call.id))
if version and version ~= VERSION and version ~= '1' and version ~= '1.1' then
  return redis.error_reply('SPILLWAY the limit is stored in layout version ' .. version:gsub('%c', ' ') ..
    ', and this release of spillway knows version ' .. VERSION)
end
-- No answer tells the caller to run the migration.
if version and not packed_totals then return false end

totals = packed_totals and decode(packed_totals) or new_totals()
local me = packed_me and decode(packed_me) or { id = call.id, serial = 0, kept_until = 0 }
records['m' .. call.id] = me
if me.serial >= call.serial then return redis.error_reply('SPILLWAY a later call has overtaken this one') end

-- Whether the keys need a new expiry.
local extends = false

local function keep_until(at)
  if at > totals.kept_until then totals.kept_until, extends = math.ceil(at + call.lease), true end
end

local function call_again_at(at)
  if at < NEVER then answer.call_in = min(answer.call_in or NEVER, max(0, at - now)) end
end

-- Says how long time keeps a want waiting. Only a quota can open sooner, by a running task's refund.
local function closure_of(at, window, cost, cooled_until, may_refund)
  if cooled_until > now and (cooled_until >= (at or 0) or at == NEVER) then at, window = cooled_until, 'rate' end
  if not at or at == NEVER then return nil end
  return { window = window, span = at - now, is_certain = window == 'rate' or not may_refund, amount = cost[window] or 1 }
end
