#!lua flags=allow-oom
-- Ends a task if the fence still holds, and adds the tasks that follow from it. Returns 'done' or 'gone'.
-- args: op, item, fence, events, spends, answered, output (JSON) or error, answers, tasks, run_error, stops_run

local run, task = records.find(args.item)
return records.once(run, function()
  if task.fence ~= args.fence then return 'gone' end
  tasks.record(run, task, args)
  if tasks.has_unread_messages(run, task) and not args.error and not run.stopping then
    tasks.release(run, task) -- its model wrote that answer before it could read the message
    return 'gone'
  end
  task.answers = args.answers
  if args.stops_run then runs.stop(run, 'failed', args.error) end
  tasks.finish(run, task, args.error and 'failed' or 'succeeded', args.output, args.error)
  if not run.stopping then
    run.error = run.error or args.run_error
    tasks.create(run, args.tasks, task.untrusted)
  end
  return 'done'
end)
