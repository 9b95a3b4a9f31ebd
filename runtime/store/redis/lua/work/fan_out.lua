#!lua flags=allow-oom
-- Stores the next items of a task's fan-out, and starts those that there is room for. The last batch parks the task.
-- args: op, item, fence, fan (stage, prefix, size, parallel, tolerated), specs (JSON, one for each item)
-- Returns 'held', or 'gone' if the task is no longer this worker's.

local run, task = records.find(args.item)
return records.once(run, function()
  if task.fence ~= args.fence then return 'gone' end
  if tasks.is_stopping(run, task) then
    tasks.cancel(run, task, true)
    return 'gone'
  end
  if not task.fan or task.fan.stage ~= args.fan.stage then
    local fan = args.fan
    fan.stored, fan.begun, fan.ended, fan.failed = 0, 0, 0, 0
    fan.size_before, fan.untrusted = task.fan and task.fan.size, task.untrusted
    task.fan = fan
    journal.append(run, task, 'task.spread', {stage = fan.stage, items = fan.size})
  end
  local fan = task.fan
  for _, spec in ipairs(args.specs) do
    fan.stored = fan.stored + 1
    redis.call('HSET', key('run', run.id), 'item:' .. fan.prefix .. fan.stored, spec)
  end
  task.strikes, task.alone = nil, nil
  fan_outs.fill(run, task)
  if fan.stored < fan.size then return 'held' end
  task.open = fan_outs.is_done(fan) and 0 or 1
  tasks.release(run, task)
  return 'gone'
end)
