-- As much of Redis as the script uses, in virtual time. It knows only the commands that the manual's ACL line allows.

local data, expiries, packed = {}, {}, {}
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

function commands.HMGET(key, ...)
  local values = {}
  for index, field in ipairs({ ... }) do values[index] = read(key)[field] or false end
  return values
end

function commands.HGETALL(key)
  local fields, flat = {}, {}
  for field in pairs(read(key)) do table.insert(fields, field) end
  table.sort(fields)
  for _, field in ipairs(fields) do flat[#flat + 1], flat[#flat + 2] = field, read(key)[field] end
  return flat
end

function commands.HSET(key, ...)
  local entries, list = read(key), { ... }
  for index = 1, #list, 2 do entries[list[index]] = list[index + 1] end
end

function commands.ZADD(key, ...)
  local entries, list = read(key), { ... }
  for index = 1, #list, 2 do entries[list[index + 1]] = assert(tonumber(list[index])) end
end

function commands.ZRANGE(key, from, to, option, _, _, most)
  local scores, members, found = read(key), {}, {}
  for member in pairs(scores) do table.insert(members, member) end
  table.sort(members, function(a, b) return scores[a] < scores[b] or (scores[a] == scores[b] and a < b) end)
  to = tonumber(to)
  for rank, member in ipairs(members) do
    if option == 'BYSCORE' then
      found[#found + 1] = scores[member] <= to and #found < tonumber(most) and member or nil
    elseif rank > tonumber(from) and (to < 0 or rank <= to + 1) then
      table.insert(found, member)
      found[#found + 1] = option and format(scores[member])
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
cmsgpack = {
  pack = function(value)
    table.insert(packed, copy(value))
    return format(#packed)
  end,
  unpack = function(text) return copy(packed[tonumber(text)]) end,
}
KEYS, ARGV = {}, {}
setmetatable(_G, { __index = function(_, name) error(name) end, __newindex = function(_, name) error(name) end })

local function total(window)
  local sum = 0
  for place = 2, #(window or {}), 2 do sum = sum + window[place] end
  return sum
end

local function unpacked(key, field) return read(key)[field] and cmsgpack.unpack(read(key)[field]) end

function server.starts() return count(read(KEYS[5])) + total(unpacked(KEYS[1], 'merged')) end
function server.spent(quota) return total(unpacked(KEYS[1], 'quotas').windows[quota]) end

function server.spent_by_keys(quota)
  local sum = 0
  for name in pairs(read(KEYS[9])) do sum = sum + total(unpacked(KEYS[8], name).windows[quota]) end
  return sum
end

function server.held_by_keys()
  local sum = 0
  for name in pairs(read(KEYS[9])) do
    for _, holder in pairs(unpacked(KEYS[8], name).holders) do sum = sum + holder.weight + count(holder.reserved) end
  end
  return sum
end

-- Those that still have a handle, a slot or a reservation.
function server.members()
  local sum = 0
  for id, record in pairs(read(KEYS[2])) do
    sum = sum + ((id == 'merged' or record:match('^%S+ %S+ %S+ 0 0 %S+ %S+ 0 ')) and 0 or 1)
  end
  return sum
end

function server.keys_without_expiry()
  local sum = 0
  for _, key in ipairs(KEYS) do sum = sum + (next(read(key)) and not expiries[key] and 1 or 0) end
  return sum
end

return server
