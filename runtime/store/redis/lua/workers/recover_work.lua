#!lua flags=allow-oom
-- Takes a batch of work from a lost worker, and returns whether there is more. Tasks are fenced, so a silent worker may
-- lose them. Calls may still be having their effect, so they are taken only once the worker is `dead`.
-- args: worker, dead, blamed (its work may have caused the loss), unsure (its node is only out of reach)

local worker = records.worker(args.worker)
if not worker then return false end
worker.retired = true

local function recover_task(run, task)
  dispatch.notify(task, 'drop')
  -- A task that only waited for its calls cannot have killed the worker.
  if args.blamed and (task.open == 0 or task.workflow) and not dispatch.strike(task, worker) then
    local message = 'The process that ran task ' .. task.id .. ' died or froze three times without progress.'
    return tasks.finish(run, task, 'failed', nil, failure('poison_task', message))
  end
  tasks.release(run, task)
end

local function recover_call(run, task, call)
  calls.free_slot(call)
  call.may_run_on = call.may_run_on or (args.unsure and not call.reconciling) or nil
  local is_given_up = args.blamed and not dispatch.strike(call, worker)
  -- A `reconcile` hook that died with its process gave no answer, and asking it again is harmless.
  if call.reconciling and not call.stopped_by and not is_given_up then return calls.reconcile(run, task, call) end
  calls.lose(run, task, call, is_given_up and failure('tool_crashed', 'The process that ran ' .. call.tool .. ' died three times.') or nil)
end

local fate = args.unsure and 'is out of reach' or args.dead and 'died' or 'went silent'
local function recover(item)
  local run, task, call = records.find(item)
  if not run then return false end
  if (call or task).worker ~= worker.id then error(item .. ' is held, and its record says otherwise', 0) end
  run.has_faults = true
  journal.log(run, call or task, 'Its worker, ' .. worker.id .. ', ' .. fate .. '.', true)
  if call then recover_call(run, task, call) else recover_task(run, task) end
  return true
end

local held = key('held', worker.id)
local items = redis.call('SRANDMEMBER', held, BATCH)
table.sort(items) -- so that a simulation can repeat the order
for _, item in ipairs(items) do
  if damage.is_call(item) and not args.dead then return false end
  -- Recovering one task may have ended another.
  if redis.call('SISMEMBER', held, item) == 1 and not select(2, damage.guard(recover, item)) then damage.let_go(item) end
end
if redis.call('SCARD', held) > 0 then return true end

if args.dead then
  loaded[key('all', 'workers')][worker.id] = nil
  redis.call('HDEL', key('all', 'joined'), worker.id)
  redis.call('HDEL', key('all', 'workers'), worker.id)
  redis.call('UNLINK', key('inbox', worker.id))
end
return false
