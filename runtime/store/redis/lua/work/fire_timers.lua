#!lua flags=allow-oom
-- Fires the timers that are due, and returns whether more may be due. Each fires once, so a resend only finds the next.

-- Each handler is named after a kind of timer, and is given the timer's run, task, call and detail.
local fire = {sweep = runs.sweep, turn = runs.start_sweep, retry = tasks.enqueue, wake = waits.expire}

function fire.deadline(run)
  if run.stopping and run.undoing then return runs.stop_and_keep_writes(run) end
  local why = run.outage and 'It was waiting for a model: ' .. run.outage or 'Raise Limits(deadline=...), or ask for less.'
  runs.stop(run, 'failed', failure('deadline_exceeded', 'The run did not end within its deadline. ' .. why))
end

-- No task outlasts a stop for this long, so the count is wrong, and the run would never end.
function fire.overdue(run)
  if run.active > 0 and not run.undoing then error('it counts tasks that it does not have', 0) end
end

function fire.cancel(run, task)
  tasks.cancel(run, task, true)
end

function fire.decision(run, _, _, id)
  decisions.settle(run, decisions.find(run, id), 'expired')
end

function fire.call(run, task, call)
  if call.status ~= 'running' then return decisions.ask_outcome(run, task, call) end
  calls.stop(call, 'timeout')
  call.ms = math.max(call.ms, now - call.started_at)
  -- Nothing depends on how a read ends, so its task need not wait for that.
  if call.effect == 'read' then calls.answer(run, task, call, nil, calls.timed_out(call)) end
end

-- A call has waited for its tool's rate for as long as its timeout.
function fire.patience(run, task, call)
  local message = string.format('%s was not run: it stayed at its rate for %g s. Try later.', call.tool, call.timeout / 1000)
  calls.close(run, task, call, nil, failure('rate_limited', message))
end

local function fire_on(kind, item, detail)
  local run, task, call = records.find(item)
  if run then fire[kind](run, task, call, detail) end
end

-- Timers are read one at a time, since firing one timer may clear another.
for _ = 1, 20 do
  local timer = redis.call('ZRANGE', key('all', 'timers'), 0, now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not timer then return false end
  redis.call('ZREM', key('all', 'timers'), timer)
  local kind, item, detail = string.match(timer, '^(%S+) (%S+) ?(.*)$')
  if kind == 'rate' then
    rates.release_waiting(item)
    return true
  end
  damage.guard(fire_on, kind, item, detail)
  if kind == 'sweep' or kind == 'deadline' or kind == 'turn' then return true end -- each of these visits a whole batch
end
return true
