-- A rate is {limit, period}: at most so many in any stretch of so many ms. Its window logs what was taken,
-- in slices, each of which counts until a whole period after its last use.

local SLICES, LOOK_AGAIN = 50, 100
local SAMPLES, QUICK_ENOUGH, LEAST_SHARE = 10, 100, 0.1

-- What an operator has set wins over what the app declares.
function rates.of(name, declared)
  return records.get(key('all', 'rates'), name) or declared
end

local function window_of(name)
  return records.get(key('all', 'windows'), name) or records.put(key('all', 'windows'), name, {log = {}})
end

-- The ms until `amount` fits, and how much fits now. More than the limit fits only an empty window.
function rates.wait_for(name, rate, amount)
  local window, used = window_of(name), 0
  local log, limit = window.log, math.max(1, math.floor(rate.limit * (window.share or 1)))
  while log[1] and log[1][1] + rate.period <= now do table.remove(log, 1) end
  for _, slice in ipairs(log) do used = used + slice[2] end
  local over = used + math.min(amount, limit) - limit
  if over <= 0 then return 0, limit - used end
  for _, slice in ipairs(log) do
    over = over - slice[2]
    if over <= 0 then return slice[1] + rate.period - now, 0 end
  end
end

function rates.take(name, rate, amount)
  local log, length = window_of(name).log, rate.period / SLICES
  local last = log[#log]
  if last and math.floor(last[1] / length) == math.floor(now / length) then
    last[1], last[2] = now, last[2] + amount
  else
    log[#log + 1] = {now, amount}
  end
end

-- Whether the work may start now. If not it stands in the rate's own line, and holds up nothing else.
function rates.admit(name, declared, run, work)
  local rate, line, was_called = rates.of(name, declared), 'rate/' .. name, work.called_up
  work.called_up = nil
  if not rate then return true end
  local wait = rates.wait_for(name, rate, 1)
  if wait == 0 and (was_called or queues.depth(line) == 0) then
    rates.take(name, rate, 1)
    return true
  end
  window_of(name).declared = declared
  queues.add(line, run, work, was_called)
  redis.call('ZADD', key('all', 'timers'), 'NX', now + wait, 'rate ' .. name)
  return false
end

-- Sends as much of a line back to its queues as has room. Only its start counts, so it is checked again.
function rates.release_waiting(name)
  local rate, line, wait, room = rates.of(name, window_of(name).declared), 'rate/' .. name, 0, BATCH
  if rate then wait, room = rates.wait_for(name, rate, 1) end
  for _ = 1, math.min(room, BATCH, queues.depth(line)) do
    local run, task, call = queues.pop(line)
    local work = call or task
    work.called_up = true
    dispatch.enqueue(run, work)
  end
  if queues.depth(line) > 0 then timers.set('rate', name, now + (wait > 0 and wait or LOOK_AGAIN)) end
end

-- Once recent calls take over twice what is usual, the rate falls in proportion. What is usual follows
-- slowly, so that a tool that has become slower for good gets its rate back.
function rates.observe(name, declared, ms)
  if not rates.of(name, declared) then return end
  local window = window_of(name)
  window.samples = math.min((window.samples or 0) + 1, SAMPLES + 1)
  local usual, recent = window.usual or ms, window.recent or ms
  window.usual = usual + (ms - usual) * (window.samples > SAMPLES and 0.005 or 1 / window.samples)
  window.recent = recent + (ms - recent) * 0.2
  local share = 2 * math.max(window.usual, QUICK_ENOUGH) / math.max(window.recent, 1)
  window.share = window.samples > SAMPLES and share < 1 and math.max(share, LEAST_SHARE) or nil
end
