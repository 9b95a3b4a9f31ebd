-- A workflow's sleeps and its waits for signals. Each is a call that a timer or a signal answers.

-- Returns the record of a signal's name: how many have been `kept` and `taken`, and the calls that wait, oldest first.
local function line_of(run, name)
  local hash, field = key('run', run.id), 'signal:' .. name
  return records.get(hash, field) or records.put(hash, field, {kept = 0, taken = 0, waiters = {}})
end

local function list_waiters(run, name, line)
  local awaited = run.awaited_signals or {}
  awaited[name] = #line.waiters > 0 or nil
  run.awaited_signals = next(awaited) and awaited
end

-- Returns whether all that the run has left to do waits for a timer or a signal.
function waits.is_idle(run)
  return run.waits and run.busy == 0 and not run.outage
end

-- `wait` has `ms`, a `signal`, or both. A signal that was sent early answers it at once.
function waits.begin(run, task, call, wait)
  local line = wait.signal and line_of(run, wait.signal)
  call.wakes_at, call.signal = now + (wait.ms or run.patience), wait.signal
  run.waits = (run.waits or 0) + 1
  if line and line.taken < line.kept then
    line.taken = line.taken + 1
    local hash, field = key('run', run.id), 'kept:' .. line.taken .. ' ' .. wait.signal
    local value = assert(redis.call('HGET', hash, field), 'a signal is missing')
    redis.call('HDEL', hash, field)
    return calls.close(run, task, call, value)
  end
  if wait.ms == 0 then return waits.expire(run, task, call) end
  timers.set('wake', call.item, call.wakes_at)
  if line then
    table.insert(line.waiters, call.item)
    list_waiters(run, wait.signal, line)
    run.told = nil -- to a webhook's receiver, this wait is new
  end
end

function waits.expire(run, task, call)
  if not call.signal then return calls.close(run, task, call, 'null') end
  calls.close(run, task, call, nil, failure('signal_timeout', 'The signal "' .. call.signal .. '" did not come in time.'))
end

-- Forgets a wait whose call is closing.
function waits.finish(run, call)
  timers.clear('wake', call.item)
  run.waits = run.waits > 1 and run.waits - 1 or nil
  if not call.signal then return end
  local line = line_of(run, call.signal)
  remove_from(line.waiters, call.item)
  list_waiters(run, call.signal, line)
end

-- Records a signal, and gives it to the call that has waited longest for it, or keeps it for the next. `signal` has its
-- name, value (JSON) and event (JSON).
function waits.deliver(run, signal)
  local name, value = signal.name, signal.value
  local line = line_of(run, name)
  run.signals = (run.signals or 0) + 1
  journal.append(run, nil, 'signal.received', signal.event)
  if line.waiters[1] then
    local _, task, call = records.find(line.waiters[1])
    return calls.close(run, task, call, value)
  end
  line.kept = line.kept + 1
  redis.call('HSET', key('run', run.id), 'kept:' .. line.kept .. ' ' .. name, value)
end
