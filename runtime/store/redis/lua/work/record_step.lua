#!lua flags=allow-oom
-- Records a task's new events and requests its next calls, if the fence still holds.
-- args: op, item, fence, events, spends, answered, calls, release, outage (model, code, message, ms)
-- Returns 'held', or 'gone' if the task is no longer this worker's.

local run, task = records.find(args.item)
return records.once(run, function()
  if task.fence ~= args.fence then return 'gone' end
  tasks.record(run, task, args)
  if tasks.is_stopping(run, task) then
    tasks.cancel(run, task, true)
    return 'gone'
  end
  if args.outage then
    tasks.postpone(run, task, args.outage)
    return 'gone'
  end
  local release = args.release or tasks.must_yield(run, task)
  for _, call in ipairs(args.calls) do
    if call.approval then decisions.ask_approval(run, task, call) else calls.create(run, task, call) end
    -- A parent that kept its worker's slot could starve its own children.
    release = release or call.child or call.question or call.approval
  end
  if not release then return 'held' end
  tasks.release(run, task)
  return 'gone'
end)
