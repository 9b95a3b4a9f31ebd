#!lua flags=allow-oom
-- Hands queued tasks to a worker, each under a new fence and with its conversation so far.
-- args: op, worker, number (of this request), room, spare (from a full worker: its spare places that are `left`, and
--   how many tasks of each tenant it `holds`). Returns {claims, backlog}.

local STEERED = failure('steered', 'It was not started, since the user had sent a message.')
local LATEST_EVENTS = 10 -- of a workflow, whose worker may have all the earlier ones

-- Applies the entry's rate. One task waits for it on the run's behalf, and the others are set aside until it passes.
local function may_start(run, task)
  if run.started then return true end
  if run.in_line_as and run.in_line_as ~= task.id then
    task.set_aside = true
    return false
  end
  if not rates.admit('entry:' .. run.entry, run.rate, run, task) then
    run.in_line_as = task.id
    return false
  end
  if run.in_line_as then timers.set('turn', run.id, now) end
  return true
end

local function try_start(fence, run, task)
  if tasks.is_stopping(run, task) then return tasks.cancel(run, task) end
  if steering.holds_back(run, task) then return tasks.finish(run, task, 'skipped', nil, STEERED) end
  task.set_aside = (run.paused or sessions.must_wait(run)) and true or nil
  if task.set_aside or not may_start(run, task) then return false end
  versions.move_task(run, task) -- the sweep may not have reached it yet
  dispatch.assign(task, args.worker, fence)
  run.started, task.heard, task.told = true, run.messages and #run.messages, run.sent and #run.sent
  journal.append(run, task, 'task.started', {attempt = task.attempt, worker = args.worker})
  return true
end

-- A tenant gets a spare place while it holds fewer tasks than there are such places left, so some stay for the next.
local function pop_for_spare_place(queue)
  local spare = args.spare
  local run, task = queues.pop_wanted(queue, function(tenant) return (spare.holds[tenant] or 0) < spare.left end)
  if run then spare.left, spare.holds[run.tenant] = spare.left - 1, (spare.holds[run.tenant] or 0) + 1 end
  return run, task
end

return dispatch.claim(args.room, try_start, function(run, task)
  local messages = {}
  for position, seq in ipairs(run.messages or {}) do messages[position] = (journal.read(run, seq)) end
  local first = scopes.innermost(run, task)
  local claim = {
    item = task.item, fence = task.fence, attempt = task.attempt, trace_id = run.trace_id, fan_out = task.fan,
    has_setbacks = run.has_setbacks, restored_at = run.restored_at, messages = messages,
    submitted = (journal.read(run, 1)), sent = steering.for_claim(run, task),
    start = first and first ~= task and (journal.read(run, first.created_seq)) or nil,
  }
  if task.workflow then
    local events, earlier = journal.conversation(run, task.last, task.created_seq, LATEST_EVENTS)
    claim.replay = {events = events, earlier = earlier, after = task.created_seq, open = task.calls}
  end
  claim.conversation = journal.conversation(run, task.workflow and task.created_seq or task.last, 0)
  return claim
end, args.spare and pop_for_spare_place)
