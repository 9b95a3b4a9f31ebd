-- Derives a run's status from its counters: `active` tasks that have not ended, `unsettled` calls that have not closed,
-- and open `decisions`. A run ends with its last task, and settles (is ready for the archive) with its last call.

local STOP_WITHIN_MS = 2000 -- later than the timer that ends the last of a stopped run's tasks
local UNDO_WITHIN_MS = 2 * 3600000

-- Returns a run, or nil if it has left Redis. To a change, a damaged run has left already.
function runs.get(id)
  damage.suspect = id
  local run = records.get(key('run', id), 'run', 'run')
  if not run and redis.call('ZMSCORE', key('all', 'runs'), id)[1] then error('its record is missing', 0) end
  if not run or (run.damaged and is_change) then
    damage.suspect = nil
    return nil
  end
  if run.id ~= id then error('its record is that of another run', 0) end
  if not touched[id] then touched[id] = {run = run, seq = run.seq} end
  return run
end

-- Gives a damaged run a new record, from which it ends as any other run does.
function runs.replace(run)
  touched[run.id] = {run = records.put(key('run', run.id), 'run', run, 'run'), seq = 0, is_replaced = true}
end

function runs.create(run)
  damage.suspect = run.id
  redis.call('ZADD', key('all', 'runs'), 0, run.id)
  touched[run.id] = {run = records.put(key('run', run.id), 'run', run, 'run'), seq = 0}
  versions.count_runs(run.version, 1)
  redis.call('ZADD', key('owned', run.owner), 0, run.id)
  return run
end

-- Saves a task's output as the run's whole output, or as one key of it.
function runs.save_output(run, task, output)
  redis.call('HSET', key('run', run.id), 'output:' .. task.id, output)
  if task.answers == 'whole' then run.whole = task.id else table.insert(run.parts, task.id) end
end

local function output_of(run)
  local hash = key('run', run.id)
  if run.whole then return redis.call('HGET', hash, 'output:' .. run.whole) end
  local parts = {}
  for index, id in ipairs(run.parts) do
    parts[index] = cjson.encode(id) .. ':' .. redis.call('HGET', hash, 'output:' .. id)
  end
  return '{' .. table.concat(parts, ',') .. '}'
end

local function finish(run)
  decisions.withdraw_pause(run)
  versions.withdraw(run)
  local status = run.stopping or (run.error and 'failed' or 'succeeded')
  local output = status == 'succeeded' and output_of(run) or nil
  local unread = steering.unread(run)
  if unread and run.error then run.error = failure(run.error.code, run.error.message .. ' A message to it was not read.') end
  journal.append(run, nil, 'run.finished', journal.json({status = status, error = run.error, unread = unread}, 'output', output))
  run.finished_at, run.finished_seq = now, run.seq
  if run.stopping then timers.clear('overdue', run.id) end
  count('runs.' .. status)
  if status == 'succeeded' then alerts.update_baseline(run) end
  if run.rollout then tallies.add_run(run, status) end
  return status
end

-- Only an active run has its deadline's clock running, and a place in its session's queue.
local function set_active(run, is_active)
  if is_active and not run.deadline then
    run.deadline = now + run.time_left
    timers.set('deadline', run.id, run.deadline)
  elseif run.deadline and not is_active then
    run.time_left, run.deadline = run.deadline - now, nil
    timers.clear('deadline', run.id)
  end
  sessions.update_queue(run, is_active)
end

local function move(run, status)
  if status == 'queued' or run.status == 'queued' then
    local tenant = budgets.tenant(run)
    tenant.queued = tenant.queued + (status == 'queued' and 1 or -1)
  end
  records.move('run', run, status)
  if status ~= 'queued' and status ~= 'running' then publish('status', run.id, status) end
end

-- Queues a webhook notice when the run ends, and once each time that it waits for a new decision.
local function queue_webhook(run)
  if not run.finished_at and (run.status ~= 'waiting' or run.told == run.decided) then return end
  run.told = run.decided
  local notice = {
    url = run.webhook, id = run.id .. '-' .. run.seq, at = now, run_id = run.id, trace_id = run.trace_id,
    status = run.status, tenant = run.tenant,
  }
  if run.restored_at then notice.id = notice.id .. '-' .. now end -- the lost time may have used that ID
  redis.call('ZADD', key('all', 'webhooks'), now, cjson.encode(notice))
end

-- Only a workflow's run counts its busy tasks and calls, since only that can be idle without a decision.
function runs.is_workflow(run)
  return run.busy ~= nil
end

-- Returns whether the run has work left that may start.
function runs.goes_on(run)
  return not run.finished_at and (not run.stopping or run.undoing ~= nil)
end

local function update_status(run)
  if not run.finished_at then
    local status = run.started and 'running' or 'queued'
    if run.active == 0 then
      status = finish(run)
    elseif runs.goes_on(run) and (#run.decisions > 0 or (run.awaited_signals and waits.is_idle(run))) then
      status = 'waiting'
    end
    set_active(run, not (run.finished_at or status == 'waiting' or waits.is_idle(run)))
    if status ~= run.status then move(run, status) end
    if run.webhook then queue_webhook(run) end
  end
  if run.finished_at and run.unsettled == 0 then
    redis.call('ZADD', key('all', 'settled'), 'NX', now, run.id)
  end
end

-- Runs at the end of every script that writes: updates each run that was loaded, and wakes its readers.
function runs.update_statuses()
  for id, before in pairs(touched) do
    if before.is_replaced or not before.run.damaged then damage.guard_run(before.run, update_status, before.run) end
    if before.run.seq ~= before.seq then publish('events', id, '') end
  end
end

-- Visits the next batch of tasks: cancels those that are stopping, and wakes the others. A timer does the rest.
function runs.sweep(run)
  local last = math.min(run.tasks, run.swept + BATCH)
  for position = run.swept + 1, last do
    local task = tasks.get(run, records.get(key('run', run.id), 'nth:' .. position))
    if tasks.is_stopping(run, task) then tasks.cancel(run, task) else tasks.requeue_set_aside(run, task) end
  end
  run.swept = last
  if last < run.tasks then timers.set('sweep', run.id, now) else timers.clear('sweep', run.id) end
  if last == run.tasks and run.stopping and run.active > 0 then timers.set('overdue', run.id, now + STOP_WITHIN_MS) end
end

-- Visits all the run's tasks, or at least those from the given position on.
function runs.start_sweep(run, position)
  run.swept = position and math.min(run.swept or position, position - 1) or 0
  runs.sweep(run)
end

-- Stops a run: nothing more of it starts, and it ends as `status` once its tasks have stopped. A workflow's undo
-- then has a deadline of its own, unless there is no code to run it.
function runs.stop(run, status, reason)
  if run.finished_at or run.stopping then return end
  run.stopping, run.error = status, reason
  if runs.is_workflow(run) then
    decisions.withdraw_pause(run)
    timers.clear('deadline', run.id)
    run.deadline, run.time_left = nil, UNDO_WITHIN_MS
    run.keeps_writes = run.keeps_writes or run.version_decision and true
  end
  runs.start_sweep(run)
end

-- Fails a run with no undo or, if it is stopping already, stops its undo too.
function runs.stop_and_keep_writes(run, reason)
  run.keeps_writes = true
  if run.stopping then runs.start_sweep(run) else runs.stop(run, 'failed', reason) end
end
