-- Fans a task out over items. They are stored in batches, and each becomes a child task only when there is room for it.
-- So no change, not even a cancel, does work in proportion to the number of items.

local function can_start_more(fan)
  return fan.failed <= fan.tolerated and fan.begun < fan.stored
end

-- Creates child tasks from stored items, up to the fan-out's `parallel`.
function fan_outs.fill(run, task)
  local fan, hash = task.fan, key('run', run.id)
  for _ = 1, BATCH do
    if fan.begun - fan.ended >= fan.parallel or not can_start_more(fan) then break end
    fan.begun = fan.begun + 1
    local id = fan.prefix .. fan.begun
    local spec = redis.call('HGET', hash, 'item:' .. id)
    redis.call('HDEL', hash, 'item:' .. id)
    tasks.create(run, {{id = id, queue = 'execute', needs = {}, spec = spec}}, fan.untrusted, task.scopes)
    tasks.get(run, id).item_of = task.id
  end
end

function fan_outs.is_done(fan)
  return fan.stored == fan.size and fan.ended == fan.begun and not can_start_more(fan)
end

function fan_outs.count_finished(run, child)
  local task = tasks.get(run, child.item_of)
  if task.finished_seq then return end
  local fan = task.fan
  fan.ended, fan.failed = fan.ended + 1, fan.failed + (child.status == 'succeeded' and 0 or 1)
  tasks.taint(run, task, child.untrusted)
  fan_outs.fill(run, task)
  if task.status == 'parked' and fan_outs.is_done(fan) then
    task.open = 0
    tasks.enqueue(run, task)
  end
end
