-- As much of Redis as the script uses, in virtual time. It knows only the commands that the manual's ACL line allows.

local data, expiries = {}, {}
local server = { now = 0, published = {}, commands = 0 }

local function format(value) return type(value) == 'number' and string.format('%.17g', value) or assert(value) end

local function copy(value)
  if type(value) ~= 'table' then return value end
  local result = {}
  for key, each in pairs(value) do result[key] = copy(each) end
  return result
end

local function read(key)
  if (expiries[key] or math.huge) <= server.now or not next(data[key] or {}) then data[key], expiries[key] = {}, nil end
  return data[key]
end

local function count(entries)
  local total = 0
  for _ in pairs(entries) do total = total + 1 end
  return total
end

local function remove(key, ...)
  local entries, removed = read(key), 0
  for _, field in ipairs({ ... }) do removed, entries[field] = removed + (entries[field] and 1 or 0), nil end
  return removed
end

local commands = { HDEL = remove, ZREM = remove }

function commands.TIME() return { format(math.floor(server.now / 1000)), format(server.now % 1000 * 1000) } end
function commands.HGET(key, field) return read(key)[field] or false end
function commands.ZCARD(key) return count(read(key)) end
function commands.ZSCORE(key, member) return read(key)[member] and format(read(key)[member]) or false end
function commands.PUBSUB(_, channel) return { channel, 1 } end
function commands.PUBLISH(channel, text) table.insert(server.published, { channel, text }) end

function commands.PEXPIREAT(key, at)
  assert(at:match('^%d+$'), at)
  expiries[key] = next(read(key)) and tonumber(at)
end

function commands.PERSIST(key)
  local had_expiry = next(read(key)) and expiries[key]
  expiries[key] = nil
  return had_expiry and 1 or 0
end

function commands.HMGET(key, ...)
  local values = {}
  for index, field in ipairs({ ... }) do values[index] = read(key)[field] or false end
  return values
end

function commands.HSET(key, ...)
  local entries, list = read(key), { ... }
  for index = 1, #list, 2 do entries[list[index]] = list[index + 1] end
end

function commands.ZADD(key, ...)
  local entries, list, added = read(key), { ... }, 0
  for index = 1, #list, 2 do
    added, entries[list[index + 1]] = added + (entries[list[index + 1]] and 0 or 1), assert(tonumber(list[index]))
  end
  return added
end

function commands.ZRANGE(key, from, to, ...)
  local scores, members, found, options = read(key), {}, {}, { ... }
  for member in pairs(scores) do table.insert(members, member) end
  table.sort(members, function(a, b) return scores[a] < scores[b] or (scores[a] == scores[b] and a < b) end)
  local by, left = options[1], tonumber(options[4]) or math.huge
  for rank, member in ipairs(members) do
    local is_within
    if by == 'BYLEX' then
      is_within = member >= from:sub(2) and member < to:sub(2)
    else
      local value = by == 'BYSCORE' and scores[member] or rank - 1
      is_within = value >= tonumber(from) and value <= tonumber(to)
    end
    if is_within and left > 0 then
      left, found[#found + 1] = left - 1, member
      found[#found + 1] = options[#options] == 'WITHSCORES' and format(scores[member]) or nil
    end
  end
  return found
end

local function call(name, ...)
  local arguments = { ... }
  for index = 1, select('#', ...) do arguments[index] = format(arguments[index]) end
  server.commands = server.commands + 1
  return commands[name](unpack(arguments))
end

redis = { call = call, pcall = call, error_reply = error }
KEYS, ARGV = {}, {}
setmetatable(_G, { __index = function(_, name) error(name) end, __newindex = function(_, name) error(name) end })

local function show(value)
  if type(value) ~= 'table' then return (tostring(value):gsub('[^%w%p ]', '')) end
  local parts = {}
  for key, each in pairs(value) do parts[#parts + 1] = key .. '=' .. show(each) end
  return '{' .. table.concat(parts, ' ') .. '}'
end

function server.describe()
  local lines = {}
  for field, packed in pairs(read(KEYS[1])) do
    lines[#lines + 1] = field ~= 'version' and field .. ' ' .. show({ cmsgpack.unpack(packed) }) or nil
  end
  for index = 2, #KEYS do lines[#lines + 1] = KEYS[index] .. ' ' .. show(read(KEYS[index])) end
  return table.concat(lines, '\n')
end

function server.dump() return copy({ data, expiries }) end
function server.restore(dump) data, expiries = unpack(dump or { {}, {} }) end

-- The sum of a function of every record whose field matches.
local function sum(pattern, of_record)
  local total = 0
  for field, packed in pairs(read(KEYS[1])) do
    if field:match(pattern) then total = total + of_record(cmsgpack.unpack(packed)) end
  end
  return total
end

local function total_of(meters, window) return meters and meters[window] and meters[window].total or 0 end

function server.spent(window) return sum('^totals', function(it) return total_of(it.meters, window) end) end
function server.spent_by_keys(window) return sum('^k', function(_, _, _, _, _, meters) return total_of(meters, window) end) end

-- Whatever is still held, reserved or waited for.
function server.taken()
  local of_totals = sum('^totals', function(it) return it.members + it.held + it.queued + (it.held_by_keys or 0) + count(it.reserved) end)
  local of_keys = sum('^k', function(_, weight, at_work, waiting, reserved) return weight + at_work + waiting + count(reserved or {}) end)
  return of_totals + of_keys + sum('^h', function() return 1 end)
end

function server.keys_without_expiry()
  local total = 0
  for _, key in ipairs(KEYS) do total = total + (next(read(key)) and not expiries[key] and 1 or 0) end
  return total
end

return server
