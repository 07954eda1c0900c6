-- A meter counts one rate or quota, of the whole limit or of a key. It follows `Window` and `Buckets` in
-- src/scheduler/limits, which give the reasons.
--
-- Its log is a string of times and amounts, oldest first, since a list would have to be unpacked at every call. A meter
-- whose rate is no longer in force blocks nothing, and is kept until its log has passed.

local Meter
if needs_meters then
  Meter = { spent_until = 0 }
  local ENTRY, ENTRY_SIZE = '<dd', 16
  -- A larger limit, or a longer log, has one entry for each cell of its interval, which counts from its latest time.
  local MOST_EXACT, CELLS = 256, 128
  local UNLIMITED = 2 ^ 61
  local TOLERANCE, FADING, MOST_PEAKS = 0.01, 0.99, 16
  -- What is spent in a longer window than this must not be evicted.
  local LONG_WINDOW = 60000

  local function subtract(meter, amount)
    meter.total = meter.total - amount
    if amount <= meter.total then return end
    -- The sum has lost its precision to a large amount.
    meter.total = 0
    for from = 1, #meter.log, ENTRY_SIZE do meter.total = meter.total + struct.unpack('<d', meter.log, from + 8) end
  end

  -- The length of the part of the log that is older than `at`.
  local function length_before(log, at)
    local length = #log
    while length > 0 and struct.unpack('<d', log, length - ENTRY_SIZE + 1) >= at do length = length - ENTRY_SIZE end
    return length
  end

  function Meter.log(meter, at, amount)
    if at + meter.interval <= now then return end
    local log, width = meter.log, meter.interval / CELLS
    local is_exact = meter.limit <= MOST_EXACT and #log < MOST_EXACT * ENTRY_SIZE
    local before = length_before(log, is_exact and at or (math.floor(at / width) + 1) * width)
    local after, sum = before + 1, amount
    if before > 0 and not is_exact then
      local other_at, other = struct.unpack(ENTRY, log, before - ENTRY_SIZE + 1)
      if at - other_at < width and other_at >= math.floor(at / width) * width then
        before, at, sum = before - ENTRY_SIZE, max(at, other_at), amount + other
      end
    end
    meter.log, meter.total = log:sub(1, before) .. struct.pack(ENTRY, at, sum) .. log:sub(after), meter.total + amount
    Meter.spent_until = max(Meter.spent_until, at + meter.interval)
    if meter.interval > LONG_WINDOW then totals.persists_until = max(totals.persists_until or 0, at + meter.interval) end
  end

  local function time_to_earn(meter, amount) return amount * meter.interval / meter.limit end
  local function missing(meter, full_at) return max(0, (full_at or 0) - now) * meter.limit / meter.interval end
  -- Fair shares spread a meter that has no burst. They mark it in each call, for the time until the next.
  local function burst_of(meter) return meter.burst or (meter.is_paced and meter.limit / 10) end

  local function paced_full_at(meter)
    return meter.owes and (meter.full_at or 0) or min(meter.full_at or 0, (meter.taken_at or 0) + meter.interval)
  end

  local function own_full_at(meter) return (meter.owes or burst_of(meter)) and paced_full_at(meter) or 0 end

  local function take_own(meter, at, amount)
    if meter.burst and at > (meter.taken_at or 0) then
      local time_to_fill, peaks = max(0, own_full_at(meter) - at), {}
      for _, peak in ipairs(meter.peaks or NONE) do
        if peak[2] < time_to_fill and #peaks < MOST_PEAKS - 1 then peaks[#peaks + 1] = peak end
      end
      peaks[#peaks + 1], meter.peaks = { at, time_to_fill }, peaks
    end
    meter.full_at, meter.taken_at = max(paced_full_at(meter), at) + time_to_earn(meter, amount), max(meter.taken_at or 0, at)
  end

  function Meter.take(meter, at, amount)
    take_own(meter, at, amount)
    meter.large_take = meter.large_take and meter.large_take * FADING
    if (meter.reported_full_at or 0) > at then meter.reported_full_at = meter.reported_full_at + time_to_earn(meter, amount) end
    Meter.log(meter, at, amount)
  end

  -- Until `at` the window had only this much room, so the bucket keeps no more than that, or than two large tasks need.
  local function spill(meter, burst, at, room)
    local lacking = max(0, paced_full_at(meter) - at) * meter.limit / meter.interval
    local excess = burst - lacking - max(room, 2 * (meter.large_take or 0))
    if excess > 0 then take_own(meter, at, excess) end
  end

  local function expire(meter)
    local log, burst, from, passed = meter.log, burst_of(meter), 1, 0
    while from < #log do
      local at, amount = struct.unpack(ENTRY, log, from)
      if at + meter.interval > now then break end
      if burst then spill(meter, burst, at + meter.interval, meter.limit - meter.total + passed) end
      from, passed = from + ENTRY_SIZE, passed + amount
    end
    if from == 1 then return end
    meter.log = log:sub(from)
    subtract(meter, passed)
  end

  -- Gives back something that was logged at `earliest` or later. To take it from an earlier entry than its own is safe.
  function Meter.refund(meter, earliest, amount)
    local log, span = meter.log, time_to_earn(meter, amount) * (1 + 2 ^ -50)
    local before = length_before(log, earliest)
    local is_logged = earliest + meter.interval > now and before < #log
    local taken_at, own = is_logged and struct.unpack('<d', log, before + 1) or earliest, span
    for _, peak in ipairs(meter.peaks or NONE) do own = peak[1] > taken_at and min(own, peak[2]) or own end
    for _, peak in ipairs(meter.peaks or NONE) do peak[2] = peak[2] - (peak[1] > taken_at and own or 0) end
    meter.full_at = meter.full_at and meter.full_at - own
    if meter.reported_full_at and earliest > meter.reported_as_of then meter.reported_full_at = meter.reported_full_at - span end
    if not is_logged then return end

    local after, left, rest = before + 1, amount, ''
    while left > 0 and after < #log do
      local at, logged = struct.unpack(ENTRY, log, after)
      rest, left, after = logged > left and struct.pack(ENTRY, at, logged - left) or '', left - logged, after + ENTRY_SIZE
    end
    meter.log = log:sub(1, before) .. rest .. log:sub(after)
    subtract(meter, amount - max(0, left))
  end

  -- Follows what a server said was left, unless the figure of a later call has come.
  local function follow_reading(meter, reading)
    local called_at, size, since = now - reading.age, meter.burst or meter.limit, -reading.cost
    if called_at < (meter.reported_as_of or 0) then return end
    for from = length_before(meter.log, called_at) + 1, #meter.log, ENTRY_SIZE do
      since = since + struct.unpack('<d', meter.log, from + 8)
    end
    since = max(0, since)
    local earned = reading.age * meter.limit / meter.interval
    local reported = max(0, min(reading.left - since + earned, 2 * meter.limit))
    local off_window = meter.limit - meter.total - (reading.left - since)
    local off_bucket = size - missing(meter, paced_full_at(meter)) - min(reported, size)
    meter.large_cost = max(reading.cost, min((meter.large_cost or 0) * FADING, size / 2))
    meter.doubt = max(min(math.abs(off_window), math.abs(off_bucket)), (meter.doubt or 0) * FADING)
    local level = reported - min(meter.large_cost + earned, size, meter.doubt + since)
    meter.reported_full_at, meter.reported_as_of = now + time_to_earn(meter, meter.limit - level), called_at
  end

  local function set_rate(meter, rate)
    local from = { limit = meter.limit, interval = meter.interval, burst = meter.burst }
    local full_at, lacking = own_full_at(meter), missing(meter, meter.reported_full_at) - max(0, meter.limit - rate.limit)
    meter.limit, meter.interval, meter.burst = rate.limit, min(rate.interval, LONGEST), rate.burst
    local spare = from.burst and 0 or from.interval
    local debt = (full_at - now - spare) * min(1, time_to_earn(meter, 1) / time_to_earn(from, 1))
    meter.full_at, meter.taken_at, meter.peaks = nil, nil, nil
    if debt > TOLERANCE and (meter.owes or meter.burst) then
      meter.full_at = now + min(min(spare, meter.interval) + debt, time_to_earn(meter, missing(from, full_at)))
      meter.taken_at = now
    end
    meter.reported_full_at = lacking > 0 and now + time_to_earn(meter, lacking) or nil
    expire(meter)
  end

  function Meter.new(rate, owes)
    return rate and rate.limit < UNLIMITED and { limit = rate.limit, interval = min(rate.interval, LONGEST),
      burst = rate.burst, owes = owes or nil, log = '', total = 0 } or nil
  end

  -- When the meter will have forgotten everything.
  function Meter.empties_at(meter)
    local last = meter.log ~= '' and struct.unpack('<d', meter.log, #meter.log - ENTRY_SIZE + 1) + meter.interval or 0
    return min(max(last, own_full_at(meter), meter.reported_full_at or 0), now + LONGEST)
  end

  -- Brings the meters up to now and to these rates. A key's quotas owe what is spent beyond them.
  function Meter.follow(meters, rates, are_of_key)
    for name, meter in pairs(meters) do
      expire(meter)
      meter.is_paced = nil
      local rate = rates[name]
      if not rate then
        meters[name] = Meter.empties_at(meter) > now and meter or nil
      elseif rate.limit >= UNLIMITED then
        meters[name] = nil
      elseif rate.limit ~= meter.limit or min(rate.interval, LONGEST) ~= meter.interval or rate.burst ~= meter.burst then
        set_rate(meter, rate)
      end
    end
    for name, rate in pairs(rates) do meters[name] = meters[name] or Meter.new(rate, are_of_key and name ~= 'rate') end
  end

  -- Counts what a member has spent. It is also counted against the rates that the member declares, which are not in
  -- force just now.
  function Meter.spend(meters, spent, declared_rates, are_of_key)
    for _, entry in ipairs(spent.entries or NONE) do
      local name = entry.window
      meters[name] = meters[name] or Meter.new(declared_rates[name], are_of_key and name ~= 'rate')
      if meters[name] and entry.age then Meter.take(meters[name], now - entry.age, entry.amount) end
      if meters[name] and entry.date then Meter.refund(meters[name], entry.date, -entry.amount) end
    end
    for _, reading in ipairs(spent.readings or NONE) do
      if meters[reading.window] then follow_reading(meters[reading.window], reading) end
    end
  end

  -- Takes or refunds an amount for each meter.
  function Meter.each(change, meters, at, amounts)
    for name, amount in pairs(amounts) do
      if meters[name] then change(meters[name], at, amount) end
    end
  end

  -- When the amount fits beside `promised`, which is never if that has to be reported first. The second result is true
  -- if such a report may bring the time forward.
  local function opens_for(meter, promised, amount)
    local excess = meter.total + promised + min(amount, meter.limit) - meter.limit - min(meter.limit * 1e-12, 1e-3)
    local at, from = 0, 1
    while excess > 0 do
      if from > #meter.log then return NEVER, true end
      local logged_at, logged = struct.unpack(ENTRY, meter.log, from)
      at, excess, from = logged_at + meter.interval, excess - logged, from + ENTRY_SIZE
    end
    local size, of_bucket = burst_of(meter) or (meter.owes and meter.limit), 0
    -- A report merges what several tasks took, so only a want shows how large one is.
    if burst_of(meter) then meter.large_take = max(meter.large_take or 0, min(amount, size)) end
    if size then of_bucket = max(paced_full_at(meter), now) + time_to_earn(meter, promised - max(0, size - amount)) end
    if (meter.reported_full_at or 0) > now then
      of_bucket = max(of_bucket, meter.reported_full_at + time_to_earn(meter, promised - max(0, meter.limit - amount)))
    end
    return max(at, min(of_bucket - TOLERANCE, now + LONGEST)), of_bucket > at
  end

  -- Nil if the cost fits in every meter of `scope` that has a rate. Otherwise when it will, the name of the meter that
  -- is last, and the second result of `opens_for`.
  function Meter.block(scope, rates, promised, cost)
    local latest, tightest, awaits_report = now, nil, nil
    for name, meter in pairs(scope.meters) do
      local amount = cost[name] or 1
      if rates[name] and amount > 0 then
        local at, is_early = opens_for(meter, (scope.reserved[name] or 0) + (promised[name] or 0), amount)
        if at > latest then latest, tightest, awaits_report = at, name, is_early end
      end
    end
    return tightest and latest, tightest, awaits_report
  end

  Meter.follow(totals.meters, limits.rates, false)
end
