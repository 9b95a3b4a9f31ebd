#!lua flags=allow-oom
-- Ends a task if the fence still holds, and adds the tasks that follow from it. Returns 'done' or 'gone'.
-- args: op, item, fence, events, spends, answered, output (JSON) or error, answers, tasks, run_error, stops_run,
--   keeps_writes (the run fails at once, and nothing is undone)

local run, task = records.find(args.item)

-- Returns the task that the work now depends on: a plan's inspection, a replan, or the agent of a handoff.
local function successor()
  for _, given in ipairs(args.tasks) do
    if given.vital then return given end
  end
end

local function finish(reason)
  if args.stops_run then runs.stop(run, 'failed', reason) end
  run.keeps_writes = run.keeps_writes or args.keeps_writes or nil
  tasks.finish(run, task, reason and 'failed' or 'succeeded', not reason and args.output or nil, reason)
  if args.keeps_writes then runs.stop_and_keep_writes(run, reason) end
end

return records.once(run, function()
  if task.fence ~= args.fence then return 'gone' end
  tasks.record(run, task, args)
  local is_stopping = tasks.is_stopping(run, task)
  if task.workflow and is_stopping and not args.keeps_writes then
    tasks.cancel(run, task, true) -- nobody will get its output, so its writes must be undone
    return 'gone'
  end
  if tasks.has_unread_messages(run, task) and not (args.error or task.workflow or is_stopping) then
    tasks.release(run, task) -- its model wrote that answer before it could read the message
    return 'gone'
  end
  -- A child's result is for its caller, and says nothing of the run's. Its successor answers in its place.
  local caller, heir = task.caller, successor()
  local reason = args.error or (caller and args.run_error)
  if caller and heir then task.caller, heir.vital = nil, nil end
  if task.vital or not task.scopes then task.answers = args.answers end
  if not (reason or (heir and heir.continues)) then steering.mark_read(run, task) end
  finish(reason)
  if tasks.is_stopping(run, task) then return 'done' end
  run.error = run.error or not caller and args.run_error or nil
  tasks.create(run, args.tasks, task.untrusted, task.scopes)
  if caller and heir then tasks.get(run, heir.id).caller = caller end
  return 'done'
end)
