-- Handles runs whose version cannot be served. Such a run waits for a person, who may move it to the current version.
-- `run.moved_at` is the last event before the move. No call that was allowed by then is run after it.

function versions.ask(run, reason)
  if not runs.goes_on(run) or run.version_decision then return end
  run.version_decision = decisions.ask_version(run, reason)
  alerts.raise(run, 'version', 'A run waits for a decision, since its version ' .. run.version .. ' cannot be served.')
end

function versions.withdraw(run)
  if run.version_decision then decisions.withdraw(run, run.version_decision) end
  run.version_decision = nil
end

function versions.current()
  local releases = records.get(key('all', 'cursors'), 'releases') or {}
  return releases.visitor or releases.current
end

function versions.count_runs(version, amount)
  if redis.call('HINCRBY', key('all', 'versions'), version, amount) == 0 then
    redis.call('HDEL', key('all', 'versions'), version)
  end
end

function versions.settle(run, answer)
  run.version_decision = nil
  if answer == 'fail' then
    local message = 'Version ' .. run.version .. ' cannot be served, and a person chose to fail the run. Its writes so far stand.'
    return runs.stop_and_keep_writes(run, failure('version_mismatch', message))
  end
  versions.count_runs(run.version, -1)
  run.version, run.moved_at, run.rollout = versions.current(), run.seq, nil
  versions.count_runs(run.version, 1)
  runs.start_sweep(run)
end

function versions.predates_move(run, call)
  return call.request_seq <= (run.moved_at or 0)
end

-- Moves a task to its run's version, once for each move. The task then requests again the calls that had not started.
function versions.move_task(run, task)
  if not run.moved_at or task.moved_at == run.moved_at or task.finished_seq then return end
  task.moved_at = run.moved_at
  if task.status == 'running' then
    dispatch.notify(task, 'drop')
    tasks.release(run, task)
  elseif task.queued_in then
    queues.remove(task)
    dispatch.enqueue(run, task)
  elseif task.postponed and task.status == 'parked' and task.open == 0 then
    timers.set('retry', task.item, now)
  end
  for _ = 1, decisions.withdraw_approvals(run, task) do tasks.close_wait(run, task) end
  if task.attempt then journal.add_to_conversation(run, task, 'approval.voided', {}) end
  for position = #task.calls, 1, -1 do
    local call = calls.get(run, task, task.calls[position])
    if call.status == 'queued' and call.reconciling then
      timers.clear('call', call.item)
      decisions.ask_outcome(run, task, call)
    elseif call.status == 'queued' then
      calls.withdraw(run, task, call)
    end
  end
end
