#!lua flags=allow-oom
-- Records a workflow's new events, gives up the steps that it has cancelled, and requests its next ones.
-- args: op, item, fence, events, spends, answered, calls, seen (the last event that its code has been given),
--   cancelled (calls), withdrawn (approvals), park (it has nothing to do until one of its calls is answered)
-- Returns its events since `seen`, newest first, or 'gone' if the task is no longer this worker's.

local run, task = records.find(args.item)
local answer = records.once(run, function()
  if task.fence ~= args.fence then return 'gone' end
  local has_seen_all, open = task.last == args.seen, task.open
  tasks.record(run, task, args)
  if tasks.is_stopping(run, task) then
    tasks.cancel(run, task, true)
    return 'gone'
  end
  for _, id in ipairs(args.cancelled) do calls.abandon(run, task, calls.get(run, task, id)) end
  for _, id in ipairs(args.withdrawn) do
    if decisions.find(run, id) then
      decisions.withdraw(run, id)
      task.open = task.open - 1
    end
  end
  for _, call in ipairs(args.calls) do
    if call.approval then decisions.ask_approval(run, task, call) else calls.create(run, task, call) end
  end
  if task.fence ~= args.fence then return 'done' end -- an answer in a paused run has released it
  local has_no_answer = has_seen_all and task.open == open + #args.calls
  if args.park and has_no_answer then
    tasks.set_down(run, task)
  elseif run.paused then
    tasks.release(run, task)
  end
  return 'done'
end)
if answer == 'gone' or task.fence ~= args.fence then return 'gone' end
return (journal.conversation(run, task.last, args.seen))
